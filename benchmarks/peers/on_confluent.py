"""A hand-written loop on confluent-kafka and orjson, with no delivery guarantee."""

import signal
import sys
import threading

from confluent_kafka import Consumer, Producer
from orjson import dumps, loads
from work import CONSUMER, JOBS, PRODUCER


def main(brokers, job, group, source, sink):
    keep, change = JOBS[job]
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    cluster = {"bootstrap.servers": brokers}
    consumer = Consumer(cluster | CONSUMER | {"group.id": group, "auto.commit.interval.ms": 250})
    producer = Producer(cluster | PRODUCER | {"delivery.report.only.error": True})
    produce, dead_letters = producer.produce, f"{group}.dead-letters"
    consumer.subscribe([source])
    while not stop.is_set():
        for message in consumer.consume(2000, 0.1):
            value = message.value()
            try:
                event = loads(value)
                if keep(event):
                    produce(sink, dumps(change(event)) if change else value, message.key())
            except (TypeError, ValueError) as error:
                origin = f"{source}:{message.partition()}:{message.offset()}"
                produce(dead_letters, value, message.key(), headers={"error": repr(error), "origin": origin})
        producer.poll(0)
    producer.flush()
    consumer.close()


main(*sys.argv[1:])
