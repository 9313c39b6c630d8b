"""Filters and maps, against every peer."""

from msgspec import json

from benchmarks.contenders import BYTEWAX, ENRICH, FASTSTREAM, KEEP, LOOP, QUIX, STREAMS, Tamis, uses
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
        (dicts.name, LOOP.name): 1.2,
        (dicts.name, QUIX.name): 4,
        (structs.name, STREAMS.name): 2.2,
    }
    return standings("enrich", results, targets, most_mib=120)


def filter_events(lab):
    """Keep 30% of the events, with a function and with an expression"""
    function, expression = Tamis("tamis, function", [KEEP]), Tamis("tamis, expression", [EXPRESSION])
    results = race(lab, "filter", lab.events, [function, expression, STREAMS, LOOP, QUIX])
    targets = {(expression.name, STREAMS.name): 3, (expression.name, LOOP.name): 2}
    return standings("filter", results, targets, most_mib=120)


def earthquakes(lab):
    """Keep the strong ones among real earthquake records (US Geological Survey), repeated"""
    lines = shared("data/earthquakes.jsonl").read_bytes().splitlines()
    source = Input(lab, [(json.decode(line)["id"].encode(), line) for line in lines])
    function = Tamis("tamis, function", [uses("filter", "is_strong")])
    expression = Tamis("tamis, expression", [{"operator": "filter", "expression": "$.mag >= 4.5"}])
    results = race(lab, "earthquakes", source, [function, expression, STREAMS, LOOP, QUIX], seconds=4)
    return standings("earthquakes", results, {})
