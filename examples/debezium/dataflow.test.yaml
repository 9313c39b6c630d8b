cases:
  - name: a row comes out under its key, with its address masked
    given:
      - $key: {id: 1}
        $value: {op: c, before: null, after: {id: 1, name: Ana, email: Ana@Example.com}}
    expect:
      customers:
        - $key: {id: 1}
          $value: {id: 1, name: Ana, email: 909511b84cbd6be870dda1779c553c64}

  - name: an event that carries its schema is unwrapped too
    given:
      - {schema: {type: struct}, payload: {op: u, after: {id: 3, name: Cy, email: null}}}
    expect:
      customers:
        - {id: 3, name: Cy, email: null}

  - name: a delete becomes a tombstone, and Debezium's own tombstone stays one
    given:
      - {$key: {id: 2}, $value: {op: d, before: {id: 2}, after: null}}
      - {$key: {id: 2}, $value: null}
    expect:
      customers:
        - {$key: {id: 2}, $value: null}
        - {$key: {id: 2}, $value: null}

  - name: a truncate deletes nothing, and what is no change event is a dead letter
    given:
      - {op: t}
      - {$key: {id: 1}, $value: {id: 1, name: Ana}}
    dead_letters: 1
