"""tamis's side of the benchmarks, written as a user would."""

import asyncio

import msgspec

import tamis


@tamis.filter
def is_quick_success(event: dict) -> bool:
    return event["status"] == "success" and event["response_time"] < 500


@tamis.map
def enrich(event: dict) -> dict:
    event["speed"] = "fast" if event["response_time"] < 100 else "normal"
    event["market"] = event["country"].upper()
    return event


_errors = [ConnectionError()]


@tamis.map
def enrich_after_an_error(event: dict) -> dict:
    if _errors:
        raise _errors.pop()
    event["speed"] = "fast" if event["response_time"] < 100 else "normal"
    event["market"] = event["country"].upper()
    return event


class Event(msgspec.Struct):
    event_id: str
    user_id: str
    timestamp: int
    status: str
    response_time: int
    country: str
    amount: float
    method: str
    path: str
    agent: str
    speed: str = ""
    market: str = ""


@tamis.filter
def is_quick_success_typed(event: Event) -> bool:
    return event.status == "success" and event.response_time < 500


@tamis.map
def enrich_typed(event: Event) -> Event:
    event.speed = "fast" if event.response_time < 100 else "normal"
    event.market = event.country.upper()
    return event


@tamis.map
def count_hop(event: dict) -> dict:
    event["hops"] = event.get("hops", 0) + 1
    return event


@tamis.filter(concurrency=256)
async def ask_slowly(event: dict) -> bool:
    await asyncio.sleep(0.05)
    return is_quick_success(event)


@tamis.filter
def is_strong(quake: dict) -> bool:
    return quake["mag"] >= 4.5
