"""What `tamis run` and `Flow.run` do with a project."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tamis.api.server import http_api
from tamis.dataflow.project import Project
from tamis.engine.catalog import Catalog
from tamis.engine.serve import serve, stop_on_signals
from tamis.engine.session import with_topics
from tamis.topics.contract import Topics


@dataclass(frozen=True)
class Options:
    service: str | None = None
    until_idle: bool = False
    reset_state: Sequence[str] = ()
    ui: bool = False


def launch(project: Project, options: Options) -> None:
    services = list(project.services(options.service))

    async def serve_all(topics: Topics) -> None:
        with stop_on_signals() as stop:
            api, catalog = partial(http_api, project, ui=options.ui), Catalog(project, topics)
            await serve(
                catalog, services, stop, api, until_idle=options.until_idle, reset_state=options.reset_state
            )

    with_topics(project.settings, serve_all)
