"""Filters and maps, against every peer."""

from msgspec import json

from benchmarks.contenders import (
    BYTEWAX,
    ENRICH,
    FASTSTREAM,
    KEEP,
    LOOP,
    MOST_MIB,
    QUIX,
    STREAMS,
    Tamis,
    Tapped,
    uses,
)
from benchmarks.inputs import Input
from benchmarks.race import race, standings
from tests.support.machine import shared

EXPRESSION = {"operator": "filter", "expression": '$.status == "success" and $.response_time < 500'}


def enrich(lab):
    """Keep 30% of the events and add two fields, with Python functions"""
    dicts = Tamis("tamis, dicts", ENRICH)
    structs = Tamis("tamis, Structs", [uses("filter", "is_quick_success_typed"), uses("map", "enrich_typed")])
    results = race(lab, "enrich", lab.events, [dicts, structs, STREAMS, LOOP, QUIX, BYTEWAX, FASTSTREAM])
    targets = {
        (dicts.name, STREAMS.name): 2,
        (dicts.name, LOOP.name): 1.3,
        (dicts.name, QUIX.name): 4,
        (structs.name, STREAMS.name): 2,
        (structs.name, LOOP.name): 1.3,
    }
    return standings("enrich", results, targets, most_mib=MOST_MIB)


def filter_events(lab):
    """Keep 30% of the events, with a function and with an expression"""
    function, expression = Tamis("tamis, function", [KEEP]), Tamis("tamis, expression", [EXPRESSION])
    results = race(lab, "filter", lab.events, [function, expression, STREAMS, LOOP, QUIX])
    targets = {(expression.name, STREAMS.name): 2.3, (expression.name, LOOP.name): 1.8}
    return standings("filter", results, targets, most_mib=MOST_MIB)


def watched(lab):
    """enrich as usual, with the live page's tap open, and after an error that was retried"""
    usual, tapped = Tamis("tamis", ENRICH), Tapped("tamis, tap open", ENRICH)
    retried = Tamis("tamis, after a retry", [KEEP, uses("map", "enrich_after_an_error")])
    results = race(lab, "enrich", lab.events, [usual, tapped, retried], seconds=3)
    return standings("watched", results, {(tapped.name, usual.name): 0.9, (retried.name, usual.name): 0.9})


def earthquakes(lab):
    """Keep the strong ones among real earthquake records (US Geological Survey), repeated"""
    lines = shared("data/earthquakes.jsonl").read_bytes().splitlines()
    source = Input(lab, [(json.decode(line)["id"].encode(), line) for line in lines])
    function = Tamis("tamis, function", [uses("filter", "is_strong")])
    expression = Tamis("tamis, expression", [{"operator": "filter", "expression": "$.mag >= 4.5"}])
    results = race(lab, "earthquakes", source, [function, expression, STREAMS, LOOP, QUIX], seconds=4)
    return standings("earthquakes", results, {})
