from contextlib import closing

import pytest

from tests.chaos.link import LinkedCluster
from tests.runtime.faults.support import SESSION_SECONDS
from tests.support.job import Job


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """One broker that allows short sessions, and that tests may harm."""
    with LinkedCluster(tmp_path_factory.mktemp("fragile-kafka")) as cluster:
        yield cluster


@pytest.fixture
def link(cluster):
    return cluster.links[0]


@pytest.fixture
def kafka(tmp_path, cluster):
    with closing(Job(tmp_path, cluster.brokers)) as job:
        job.env["TAMIS_KAFKA_SESSION_TIMEOUT_MS"] = str(SESSION_SECONDS * 1000)
        yield job
    if not cluster.processes:
        cluster.start()
        cluster.wait_until_up()
