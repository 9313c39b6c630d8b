"""The `Broker` implementation for Apache Kafka 2.5 and later, on aiokafka's protocol types."""

from tamis.kafka.broker import KafkaBroker

__all__ = ["KafkaBroker"]
