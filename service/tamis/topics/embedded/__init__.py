"""The embedded broker: topics in one SQLite file, for machines without Kafka."""

from tamis.topics.embedded.broker import EmbeddedBroker
from tamis.topics.embedded.store import remove

__all__ = ["EmbeddedBroker", "remove"]
