"""Field names in any script reach functions and expressions, whichever decoder reads them.

Each case runs in a new process: whether msgspec finds a name depends on what else has used that string.
"""

import json

import pytest

OPERATORS = """
    from dataclasses import dataclass
    from typing import TypedDict

    import msgspec

    class Inner(TypedDict, total=False):
        尺寸: str

    @dataclass
    class Shirt:
        größe: str = "S"

    class Parcel(msgspec.Struct):
        inner: Inner

    def on_dict(row: dict):
        return row.get("größe") == "XL"

    def on_dataclass(shirt: Shirt):
        return shirt.größe == "XL"

    def on_nested(parcel: Parcel):
        return parcel.inner.get("尺寸") == "XL"
"""


@pytest.mark.parametrize(
    "test",
    [
        {"uses": "on_dict"},
        {"uses": "on_dataclass"},
        {"uses": "on_nested"},
        {"expression": '$["größe"] == "XL"'},
    ],
)
def test_every_matching_row_passes(local, test):
    local.operators(OPERATORS)
    rows = [{"n": n, "größe": "XL", "inner": {"尺寸": "XL"}} for n in range(10_000)]
    local.write("in.jsonl", "".join(json.dumps(row, ensure_ascii=row["n"] % 2) + "\n" for row in rows))
    files = {
        side: [{"type": "file", "path": path}] for side, path in (("sources", "in.jsonl"), ("sinks", "-"))
    }
    local.service([{"operator": "filter", **test}], **files)
    assert len(local.tamis("run").stdout.splitlines()) == len(rows)
