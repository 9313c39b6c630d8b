# `tamis test` runs these cases with no broker. A sink that `expect` leaves out must get nothing.
cases:
  - name: paid orders get their tax, and the others are dropped
    service: billing
    given:
      - {id: 1, status: paid, amount: 100}
      - {id: 2, status: open, amount: 50}
    expect:
      paid-orders:
        - {id: 1, status: paid, amount: 100, tax: 20.0}
