apiVersion: 0.5.0
meta: {name: upgrade-files}
topics:
  done: {name: upgrade-files.done, config: {retention.ms: "-1"}}
  grown: {name: upgrade-files.grown, config: {retention.ms: "-1"}}
  stopped: {name: upgrade-files.stopped, config: {retention.ms: "-1"}}
services:
  done:
    sources: [{type: file, path: done.jsonl}]
    sinks: [{type: topic, id: done}]
  grown:
    sources: [{type: file, path: grown.csv}]
    sinks: [{type: topic, id: grown}]
  stopped:
    sources: [{type: file, path: stopped.jsonl}]
    transforms:
      - {operator: coerce, fields: {number: int}}
      - {operator: filter, uses: halt, on_error: stop}
      - {operator: dedupe, key: $.number}
    sinks: [{type: topic, id: stopped}]
