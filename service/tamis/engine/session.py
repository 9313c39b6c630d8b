"""Starts the main loop, with the topics open."""

import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

import uvloop

from tamis.dataflow.modules import make_importable
from tamis.settings import Settings
from tamis.topics import open_topics
from tamis.topics.contract import Topics

T = TypeVar("T")


def with_topics(settings: Settings, use: Callable[[Topics], Awaitable[T]]) -> T:
    if settings.kafka_oauth_provider and "operators" not in sys.modules:  # not every command loads them
        make_importable(settings.operators_folder)

    async def main() -> T:
        topics = await open_topics(settings)
        try:
            return await use(topics)
        finally:
            await topics.close()

    return uvloop.run(main())
