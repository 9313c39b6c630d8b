cases:
  - name: each order goes to its region, and says which shop it came from
    given:
      shop.web: [{id: 1, country: NO, amount: 40}]
      shop.app: [{id: 2, country: BR, amount: 15}]
    expect:
      orders.europe:
        - {$headers: {shop: shop.web}, $value: {id: 1, country: NO, amount: 40}}
      orders.world:
        - {$headers: {shop: shop.app}, $value: {id: 2, country: BR, amount: 15}}

  - name: a large order also goes to large-orders
    given:
      shop.web: [{id: 3, country: fr, amount: 1000}]
    expect:
      orders.europe: [{id: 3, country: fr, amount: 1000}]
      large-orders: [{id: 3, country: fr, amount: 1000}]

  - name: an order without a country is a dead letter
    given:
      shop.web: [{id: 4, amount: 5000}]
    dead_letters: 1
