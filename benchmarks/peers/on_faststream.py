"""FastStream on aiokafka and uvloop: a handler per record, with no validation and no wait for the broker."""

import sys

import uvloop
from faststream import FastStream
from faststream.kafka import KafkaBroker
from orjson import dumps, loads
from work import JOBS

brokers, job, group, source, sink = sys.argv[1:]
keep, change = JOBS[job]
broker = KafkaBroker(brokers, logger=None, apply_types=False, linger_ms=100, max_batch_size=256 * 1024)


async def raw(message):
    return message.raw_message


@broker.subscriber(
    source, group_id=group, auto_offset_reset="earliest", auto_commit_interval_ms=250, decoder=raw
)
async def process(record):
    event = loads(record.value)
    if keep(event):
        value = dumps(change(event)) if change else record.value
        await broker.publish(value, sink, key=record.key, no_confirm=True)


uvloop.run(FastStream(broker, logger=None).run())
