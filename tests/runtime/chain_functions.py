"""The functions of which generated chains are made. The file also serves as a project's `operators/mine.py`.

Each notes its calls in `CALLS`. Several keep something between calls, so that a repeated call changes the output.
"""

import dataclasses
import json

import msgspec
import pydantic

import tamis

CALLS = []
SEEN, CUSTOMER, REUSED, MATCHES, PATH = set(), {}, {}, [], []


def reset():
    for kept in (CALLS, SEEN, CUSTOMER, REUSED, MATCHES, PATH):
        kept.clear()
    CUSTOMER.update(tier="gold", phones=[])


reset()


def note(name, *arguments):
    CALLS.append((name, json.dumps(arguments, default=float, sort_keys=True)))


def odd(order: dict):
    CALLS.append(("odd", str(order.get("id"))))  # without `note`, only the fields that it reads are decoded
    return order["n"] % 2 == 1


def large(order: dict):
    CALLS.append(("large", str(order.get("id"))))
    return order.get("größe") == "XL" or "数量" in order


def first_seen(order: dict):
    note("first_seen", order)
    is_new = (order["id"], order["n"]) not in SEEN
    SEEN.add((order["id"], order["n"]))
    return is_new


def careless(order: dict):
    note("careless", order)
    order["lines"].append({"qty": -1})
    return order.pop("n") != 2


def careless_record(record: tamis.Record[dict]):
    note("careless_record", record.value, record.key)
    record.headers.append(("spoilt", b"yes"))
    if isinstance(record.key, list):
        record.key.append("spoilt")
    return record.value.pop("n") != 4


def matches(order: dict):
    note("matches", order)
    MATCHES[:] = [line for line in order["lines"] if line["qty"] > 1]
    return MATCHES


def attach(order: dict):
    note("attach", order)
    return order | {"customer": CUSTOMER, "payer": CUSTOMER}


def add_phone(order: dict):
    note("add_phone", order)
    if "customer" in order and order["id"] % 3 == 0:
        order["customer"]["phones"].append(order["id"])
    return order


def reuse(order: dict):
    note("reuse", order)
    REUSED.setdefault("calls", {"count": 0})["count"] += 1
    REUSED.update({name: value for name, value in order.items() if name != "calls"})
    return REUSED


def divide(order: dict):
    note("divide", order)
    order["доля"] = "edited before the failure"
    order["доля"] = 12 // order["n"]
    return order


def forgetful(order: dict):
    note("forgetful", order)
    return None if order["n"] == 4 else order


def delete(order: dict):
    note("delete", order)
    return tamis.TOMBSTONE if order["n"] == 3 else order


async def increment(order: dict):
    note("increment", order)
    return order | {"n": order["n"] + 1, "big": 2**70}


def not_one(order: dict):
    note("not_one", order)
    return None if order["n"] == 1 else {**order, "copy": order.get("x")}


def repeat(order: dict):
    note("repeat", order)
    return [order] * (order["n"] % 3)


def unroll(order: dict):
    note("unroll", order)
    for position, line in enumerate(order["lines"]):
        order["position"] = position
        yield tamis.TOMBSTONE if line["qty"] == 3 else order
        order["ratio"] = 6 // line["qty"]


def stamp(record: tamis.Record[dict]):
    note("stamp", record.value, record.key, record.offset)
    return record.replace(headers=[*record.headers, ("stamp", b"%d" % record.value["id"])])


def describe(record: tamis.Record[dict]):
    note("describe", record.value, record.key)
    return record.replace(value=record.value | {"from": {"key": record.key, "offset": record.offset}})


def by_size(record: tamis.Record[dict]):
    note("by_size", record.value, record.key)
    return record.replace(key=record.value["größe"])


def by_path(record: tamis.Record[dict]):
    note("by_path", record.value, record.key)
    PATH[:] = ["orders", record.value["id"]]
    return record.replace(key=PATH)


def sometimes_rekey(record: tamis.Record[dict]):
    note("sometimes_rekey", record.value, record.key)
    return record.replace(key=max("a", "b")) if record.value["n"] == 2 else record


@dataclasses.dataclass
class DataclassLine:
    qty: int


@dataclasses.dataclass
class DataclassOrder:
    id: int
    n: int
    größe: str
    lines: list[DataclassLine]


class StructLine(msgspec.Struct):
    qty: int


class StructOrder(msgspec.Struct):
    id: int
    n: int
    größe: str
    lines: list[StructLine]


class PydanticLine(pydantic.BaseModel):
    qty: int


class PydanticOrder(pydantic.BaseModel):
    id: int
    n: int
    größe: str
    lines: list[PydanticLine]


def edit_model(name, order):
    note(name, order.id, order.n, order.größe, [line.qty for line in order.lines])
    order.lines.reverse()
    for line in order.lines:
        line.qty += 1
    order.n = 12 // (order.n - 5) % 5
    return order


def edit_dataclass(order: DataclassOrder):
    return edit_model("edit_dataclass", order)


def edit_struct(order: StructOrder):
    return edit_model("edit_struct", order)


def edit_pydantic(order: PydanticOrder):
    return edit_model("edit_pydantic", order)


def careless_struct(order: StructOrder):
    return edit_model("careless_struct", order).n != 1


def careless_pydantic(order: PydanticOrder):
    return edit_model("careless_pydantic", order).n != 2
