"""Starts the main loop, with the topics open."""

import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

import uvloop

from tamis.settings import Settings
from tamis.topics import open_topics
from tamis.topics.contract import Topics

T = TypeVar("T")


def with_topics(settings: Settings, use: Callable[[Topics], Awaitable[T]]) -> T:
    if settings.kafka_oauth_provider:  # it may live in operators/, which not every command loads
        sys.path.append(str(settings.operators_folder))

    async def main() -> T:
        topics = await open_topics(settings)
        try:
            return await use(topics)
        finally:
            await topics.close()

    return uvloop.run(main())
