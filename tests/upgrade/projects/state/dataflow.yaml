# Each result names its step in the header `step`. Periods are hours long and `idle` is a day, so that the
# time which a run takes closes no window and expires no key.
apiVersion: 0.5.0
meta: {name: upgrade-state}
topics:
  events: {name: upgrade-state.events, partitions: 2, config: {retention.ms: "-1"}}
  results: {name: upgrade-state.results, partitions: 1}
services:
  feed:
    sources: [{type: file, path: events.jsonl}]
    transforms:
      - {operator: map, key: $.city, timestamp: 1728000000000 + $.hour * 3600000, headers: {città: $.city}}
    sinks: [{type: topic, id: events}]
  per-partition:
    sources: [{type: topic, id: events}]
    sinks:
      - type: topic
        id: results
        transforms:
          - {operator: dedupe, name: first, key: key, within: 10h}
          - {operator: map, headers: {step: '"per-partition first"'}}
      - type: topic
        id: results
        transforms:
          - {operator: dedupe, name: latest, key: key, within: 10h, keep: latest}
          - {operator: map, headers: {step: '"per-partition latest"'}}
      - type: topic
        id: results
        transforms:
          - {operator: dedupe, name: largest, key: key, within: 10h, keep: latest, order_by: $.amount}
          - {operator: map, headers: {step: '"per-partition largest"'}}
      - type: topic
        id: results
        transforms:
          - operator: aggregate
            name: totals
            group_by: {city: key}
            values: {count: count(), sum: sum($.amount)}
          - {operator: map, headers: {step: '"per-partition totals"'}}
      - type: topic
        id: results
        transforms:
          - operator: aggregate
            name: tumbling
            group_by: {city: key}
            values: {count: count(), sum: sum($.amount), avg: avg($.amount), min: min($.amount), max: max($.amount)}
            window: {tumbling: 10h, idle: 1d}
          - {operator: map, headers: {step: '"per-partition tumbling"'}}
      - type: topic
        id: results
        transforms:
          - operator: aggregate
            name: sliding
            group_by: {city: key}
            values: {count: count(), sum: sum($.amount)}
            window: {sliding: {duration: 10h, slide: 5h}, idle: 1d}
          - {operator: map, headers: {step: '"per-partition sliding"'}}
      - type: topic
        id: results
        transforms:
          - operator: aggregate
            name: session
            group_by: {city: key}
            values: {count: count(), sum: sum($.amount)}
            window: {session: 4h, idle: 1d}
          - {operator: map, headers: {step: '"per-partition session"'}}
      - type: topic
        id: results
        transforms:
          - {operator: map, name: lasting, uses: remember, state: {key: key}}
          - {operator: map, headers: {step: '"per-partition lasting"'}}
      - type: topic
        id: results
        transforms:
          - {operator: map, name: expiring, uses: remember, state: {key: key, ttl: 150m}}
          - {operator: map, headers: {step: '"per-partition expiring"'}}
  one-owner:
    sources: [{type: topic, id: events}]
    sinks:
      - type: topic
        id: results
        transforms:
          - {operator: dedupe, name: first, key: $.city, within: 10h}
          - {operator: map, headers: {step: '"one-owner first"'}}
      - type: topic
        id: results
        transforms:
          - {operator: dedupe, name: latest, key: $.city, within: 10h, keep: latest}
          - {operator: map, headers: {step: '"one-owner latest"'}}
      - type: topic
        id: results
        transforms:
          - {operator: dedupe, name: largest, key: $.city, within: 10h, keep: latest, order_by: $.amount}
          - {operator: map, headers: {step: '"one-owner largest"'}}
      - type: topic
        id: results
        transforms:
          - operator: aggregate
            name: totals
            group_by: {city: $.city}
            values: {count: count(), sum: sum($.amount)}
          - {operator: map, headers: {step: '"one-owner totals"'}}
      - type: topic
        id: results
        transforms:
          - operator: aggregate
            name: tumbling
            group_by: {city: $.city}
            values: {count: count(), sum: sum($.amount), avg: avg($.amount), min: min($.amount), max: max($.amount)}
            window: {tumbling: 10h, idle: 1d}
          - {operator: map, headers: {step: '"one-owner tumbling"'}}
      - type: topic
        id: results
        transforms:
          - operator: aggregate
            name: sliding
            group_by: {city: $.city}
            values: {count: count(), sum: sum($.amount)}
            window: {sliding: {duration: 10h, slide: 5h}, idle: 1d}
          - {operator: map, headers: {step: '"one-owner sliding"'}}
      - type: topic
        id: results
        transforms:
          - operator: aggregate
            name: session
            group_by: {city: $.city}
            values: {count: count(), sum: sum($.amount)}
            window: {session: 4h, idle: 1d}
          - {operator: map, headers: {step: '"one-owner session"'}}
      - type: topic
        id: results
        transforms:
          - {operator: map, name: lasting, uses: remember, state: {key: $.city}}
          - {operator: map, headers: {step: '"one-owner lasting"'}}
      - type: topic
        id: results
        transforms:
          - {operator: map, name: expiring, uses: remember, state: {key: $.city, ttl: 150m}}
          - {operator: map, headers: {step: '"one-owner expiring"'}}
  after-record:
    sources: [{type: topic, id: events}]
    sinks:
      - type: topic
        id: results
        transforms:
          - {operator: map, uses: amount_only}
          - operator: aggregate
            name: totals
            group_by: {city: key}
            values: {count: count(), sum: sum($.amount)}
          - {operator: map, headers: {step: '"after-record totals"'}}
  after-window:
    sources: [{type: topic, id: events}]
    sinks:
      - type: topic
        id: results
        transforms:
          - operator: aggregate
            name: hours
            group_by: {city: key}
            values: {sum: sum($.amount)}
            window: {tumbling: 1h, idle: 1d}
          - operator: aggregate
            name: shifts
            group_by: {city: key}
            values: {count: count(), sum: sum($.sum)}
            window: {tumbling: 15h, idle: 1d}
          - {operator: map, headers: {step: '"after-window shifts"'}}
