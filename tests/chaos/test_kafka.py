"""The short run on three brokers, and the proof that it can fail."""

import random
from contextlib import closing

import pytest

from tests.chaos import faults
from tests.chaos.link import LinkedCluster
from tests.chaos.storm import Storm
from tests.support.job import Job

pytestmark = pytest.mark.timeout(900)
SEED = 1


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LinkedCluster(tmp_path_factory.mktemp("three-brokers"), size=3, links=4) as cluster:
        yield cluster


@pytest.fixture
def job(tmp_path, cluster):
    with closing(Job(tmp_path, cluster.brokers)) as job:
        yield job


def test_no_fault_loses_repeats_or_reorders_a_record(job, cluster):
    dice = random.Random(SEED)
    chosen = [*faults.CRASHES.values(), faults.FREEZES["before-begin"], faults.ADD, faults.REMOVE]
    chosen += [faults.CUT, faults.LOSE, faults.DELAY]
    dice.shuffle(chosen)
    chosen.insert(3, dice.choice(faults.RESTARTS))
    outcome = Storm(job, cluster, seed=SEED).run(chosen, rate=2000)
    assert outcome.is_clean, str(outcome)
    assert outcome.faults == len(chosen)
    assert all(each.expected for each in outcome.findings.values()), str(outcome)


def test_without_the_fence_a_woken_worker_repeats_records(job, cluster):
    storm = Storm(job, cluster, seed=SEED, workers=2, UNFENCED="1")
    outcome = storm.run([faults.FREEZES["before-begin"]], rate=2000, services=["relay"])
    assert outcome.findings["output"].repeated and not outcome.is_clean, str(outcome)
