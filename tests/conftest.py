import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.support.cluster import Cluster

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def brokers(tmp_path_factory):
    """The address of a one-node Kafka that all tests share. Tests that harm a broker start their own.

    KAFKA_FOR_TESTS names a broker that is running already, which saves its start while you work.
    """
    if running := os.environ.get("KAFKA_FOR_TESTS"):
        yield running
    else:
        with Cluster(tmp_path_factory.mktemp("kafka")) as cluster:
            yield cluster.brokers


@pytest.fixture
def unique():
    """A prefix for topics and groups that no other test uses."""
    return f"t{uuid.uuid4().hex[:10]}"
