"""Two kinds of topics behind one contract."""

from tamis.errors import ConfigError
from tamis.settings import Settings
from tamis.topics.contract import Topics


async def open_topics(settings: Settings) -> Topics:
    """Kafka's topics if there are brokers, else embedded ones. The broker need not be up yet."""
    if settings.brokers:
        from tamis.topics.kafka import KafkaTopics

        return KafkaTopics(settings)
    if not settings.embedded:
        raise ConfigError(
            "TAMIS_BROKERS is not set. Set it to Kafka's host:port, or set TAMIS_EMBEDDED=true to keep "
            "topics in a local file"
        )
    from tamis.topics.embedded import EmbeddedTopics

    return await EmbeddedTopics.open(settings.data_folder)
