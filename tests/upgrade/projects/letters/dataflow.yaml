# An order's `fails` says where it fails while BROKEN is set.
apiVersion: 0.5.0
meta: {name: upgrade-letters}
topics:
  orders: {name: upgrade-letters.orders, partitions: 1, config: {retention.ms: "-1"}}
  parts: {name: upgrade-letters.parts}
  shipped: {name: upgrade-letters.shipped}
  billed: {name: upgrade-letters.billed}
  admitted: {name: upgrade-letters.admitted}
services:
  feed:
    sources: [{type: file, path: orders.jsonl}]
    transforms: [{operator: map, key: $.item, timestamp: 1728000000000 + $.customer, headers: {città: $.item}}]
    sinks: [{type: topic, id: orders}]
  forks:
    sources: [{type: topic, id: orders}]
    transforms:
      - {operator: filter, uses: admit}
      - {operator: map, key: $.customer}
      - {operator: flat-map, uses: split}
      - {operator: map, uses: label}
      - {operator: map, set: {next: key + 1}} # an error, unless the key is still a number
    sinks:
      - {type: topic, id: parts}
      - {type: topic, id: shipped, transforms: [{operator: filter, uses: ship}]}
  stateful:
    sources: [{type: topic, id: orders}]
    transforms:
      - {operator: dedupe, name: once, key: key, within: 10h}
      - {operator: filter, uses: bill}
      - {operator: aggregate, name: totals, values: {count: count(), sum: sum($.customer)}}
    sinks: [{type: topic, id: billed}]
  filed:
    sources: [{type: topic, id: orders}]
    transforms: [{operator: filter, uses: admit}]
    sinks: [{type: topic, id: admitted}]
    dead_letters: filed.dead-letters.jsonl
