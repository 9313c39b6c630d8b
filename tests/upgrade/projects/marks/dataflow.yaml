apiVersion: 0.5.0
meta: {name: upgrade-marks}
topics:
  in: {name: upgrade-marks.in, partitions: 1, config: {retention.ms: "-1"}}
  out: {name: upgrade-marks.out}
services:
  copy:
    sources: [{type: topic, id: in}]
    sinks: [{type: topic, id: out}]
