"""Quix Streams, exactly once. Its JSON converter is orjson."""

import sys

from orjson import loads
from quixstreams import Application
from work import CONSUMER, JOBS, PRODUCER

brokers, job, group, source, sink = sys.argv[1:]
keep, change = JOBS[job]
app = Application(
    broker_address=brokers,
    consumer_group=group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1,
    consumer_extra_config=CONSUMER,
    producer_extra_config=PRODUCER,
    loglevel="WARNING",
)
if change:
    app.dataframe(app.topic(source)).filter(keep).apply(change).to_topic(app.topic(sink))
else:
    records = app.dataframe(app.topic(source, value_deserializer="bytes"))
    records.filter(lambda value: keep(loads(value))).to_topic(app.topic(sink, value_serializer="bytes"))
app.run()
