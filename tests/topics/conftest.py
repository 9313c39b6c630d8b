from tests.support.brokers import admin, connect, kafka, names  # noqa: F401
