"""Serves the API beside the workers, on their loop."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from tamis.api.app import create_app
from tamis.dataflow.project import Project
from tamis.engine.crew import Crew
from tamis.errors import RunError

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the workers' to answer: the probes stay up while they commit."""
        yield


@asynccontextmanager
async def http_api(project: Project, crew: Crew, *, ui: bool = False) -> AsyncIterator[None]:
    host, port = project.settings.http_host, project.settings.http_port
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise RunError(
            f"cannot serve HTTP on {host}:{port}: {reason}. Set TAMIS_HTTP_PORT; 0 takes a free port"
        ) from None
    config = uvicorn.Config(
        create_app(project, crew),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    log.info(
        "health and metrics at http://%s:%d/status",
        f"[{host}]" if ":" in host else host,
        listener.getsockname()[1],
    )
    try:
        yield
    finally:
        server.should_exit = True
        await serving
