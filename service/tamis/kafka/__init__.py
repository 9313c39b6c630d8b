"""The topics contract on Apache Kafka 2.5 and later, over aiokafka's protocol and record codecs."""

from tamis.kafka.broker import KafkaBroker

__all__ = ["KafkaBroker"]
