import pytest
from confluent_kafka.admin import AdminClient

from tamis.settings import Settings
from tamis.topics import open_topics
from tests.support.secure import SecureCluster


@pytest.fixture
async def connect(tmp_path):
    """Opens topics with the given settings, and closes them after the test."""
    opened = []

    async def connect(**settings):
        opened.append(await open_topics(Settings(_env_file=None, data_dir=tmp_path / "data", **settings)))
        return opened[-1]

    yield connect
    for topics in opened:
        await topics.close()


@pytest.fixture
async def kafka(connect, brokers):
    return await connect(brokers=brokers)


@pytest.fixture
def admin(brokers):
    return AdminClient({"bootstrap.servers": brokers, "log_level": 0})


@pytest.fixture
def names(unique):
    """A source, a sink and a group."""
    return f"{unique}-in", f"{unique}-out", unique


@pytest.fixture(scope="session")
def own_cluster(tmp_path_factory):
    """A secured broker that tests may harm, and whose clocks run fast."""
    hurried = {
        "group.min.session.timeout.ms": 1000,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
        "transactional.id.expiration.ms": 2000,
        "auto.create.topics.enable": "true",
    }
    with SecureCluster(tmp_path_factory.mktemp("secure"), hurried) as cluster:
        yield cluster
