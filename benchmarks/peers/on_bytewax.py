"""Bytewax, with no recovery store. Its consumers commit offsets only so that progress can be seen."""

import sys

from bytewax import operators
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.run import cli_main
from orjson import dumps, loads
from work import CONSUMER, JOBS, PRODUCER

brokers, job, group, source, sink = sys.argv[1:]
keep, change = JOBS[job]


def process(message):
    event = loads(message.value)
    if not keep(event):
        return None
    return KafkaSinkMessage(message.key, dumps(change(event)) if change else message.value)


commits = {"group.id": group, "enable.auto.commit": "true", "auto.commit.interval.ms": 250}
flow = Dataflow(job)
messages = operators.input("in", flow, KafkaSource([brokers], [source], add_config=CONSUMER | commits))
results = operators.filter_map("work", messages, process)
# The sink flushes after every batch, so lingering would only hold it up.
operators.output("out", results, KafkaSink([brokers], sink, add_config=PRODUCER | {"linger.ms": 5}))
cli_main(flow)
