"""A lookup join against a large table."""

import random
import statistics
import time

from msgspec import json

from benchmarks.checks import check_rows
from benchmarks.environments import PEERS, programs
from benchmarks.jobs.files import read_rows, start_file_run
from benchmarks.processes import finish
from benchmarks.report import Table
from tests.support.postgres import Postgres

PEER = "One query per record"


def join(lab):
    """Orders from a file, joined with a PostgreSQL table on the other core, by the wall clock"""
    products, count = (500_000, 200_000) if lab.quick else (5_000_000, 500_000)
    note = f"The table has {products:,} rows, in the server's memory, and is on loopback, where a query costs least."
    table = Table("join", ["Contender", "Records a second", "MiB"], note, raw={"tamis": [], PEER: []})
    draw = random.Random(1)
    orders = [{"order": n, "product": draw.randrange(products * 11 // 10)} for n in range(count)]
    with Postgres(buffers="1GB") as database:
        database.execute(
            "create unlogged table products as select n as id, 'product ' || n as name, n % 10000 as cents "
            f"from generate_series(0, {products - 1}) as n; alter table products add primary key (id); "
            "analyze products; select sum(cents) from products; create extension pg_prewarm; "
            "select pg_prewarm('products'), pg_prewarm('products_pkey')"
        )
        peaks = {}
        for _ in range(lab.rounds):  # in turn, since each would wait for the other's queries
            for name, start, given in ("tamis", _tamis, orders), (PEER, _per_record, orders[: count // 10]):
                with lab.scope():
                    rate, peaks[name] = _round(lab, name, start, database.url, given, products)
                table.raw[name].append(rate)
    for name, rates in table.raw.items():
        table.row(name, statistics.median(rates), peaks[name])
    ratios = [ours / theirs for ours, theirs in zip(*table.raw.values())]
    table.at_least("tamis ÷ one query per record", statistics.median(ratios), 10)
    return table


def _tamis(lab, url, source, sink):
    step = {"operator": "join", "lookup": "products", "on": {"product": "id"}, "how": "inner"}
    lookups = {"products": {"type": "sql", "url": url, "table": "products"}}
    return start_file_run(lab, source, [step], sink, lookups=lookups)


def _per_record(lab, url, source, sink):
    return lab.start(PEER, [programs("loops") / "python", PEERS / "query_per_record.py", url, source, sink])


def _round(lab, name, start, url, orders, products):
    """Start-up counts. The peer gets a tenth of the orders, which takes it about as long."""
    folder = lab.folder("orders")
    source, sink = folder / "orders.jsonl", folder / "joined.jsonl"
    source.write_bytes(json.Encoder().encode_lines(orders))
    finish(process := start(lab, url, source, sink))
    seconds = time.monotonic() - process.started
    due = (
        order | {"id": number, "name": f"product {number}", "cents": number % 10_000}
        for order in orders
        if (number := order["product"]) < products
    )
    check_rows(name, read_rows(sink), due)
    return len(orders) / seconds, process.peak_mib()
