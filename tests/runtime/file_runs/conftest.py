import pytest

from tamis.clock import SYSTEM_CLOCK
from tamis.dataflow.project import load_project
from tamis.runtime.bounded_run import run_files
from tamis.settings import Settings
from tests.support.postgres import postgres  # noqa: F401


@pytest.fixture
def here(local):
    """Runs the dataflow of `local` in this process, which saves a start. Gives the number of dead letters."""

    def run(*, again=False, clock=SYSTEM_CLOCK, **settings):
        settings = Settings(dataflow=local.folder / "dataflow.yaml", brokers=None, **settings)
        project = load_project(settings)
        return run_files(project, list(project.flow.services), again=again, clock=clock)

    return run
