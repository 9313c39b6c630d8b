import os
import uuid
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.cluster import Cluster
from tests.support.job import Job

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


@pytest.fixture
def local(tmp_path):
    """A project on embedded topics."""
    with closing(Job(tmp_path)) as job:
        yield job


@pytest.fixture
def kafka(tmp_path, brokers):
    """A project on Kafka."""
    with closing(Job(tmp_path, brokers)) as job:
        yield job


@pytest.fixture(params=["local", "kafka"])
def job(request):
    """Each of the two."""
    return request.getfixturevalue(request.param)
