"""The topics contract on Apache Kafka 2.5 and later, over aiokafka's protocol and record codecs."""

from tamis.topics.kafka.topics import KafkaTopics

__all__ = ["KafkaTopics"]
