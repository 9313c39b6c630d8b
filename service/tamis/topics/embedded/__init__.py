"""Topics in one SQLite file, for machines without a broker."""

from tamis.topics.embedded.store import remove
from tamis.topics.embedded.topics import EmbeddedBroker

__all__ = ["EmbeddedBroker", "remove"]
