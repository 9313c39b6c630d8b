"""A join that asks PostgreSQL once for each record, with a prepared statement."""

import sys
from pathlib import Path

import psycopg
from orjson import OPT_APPEND_NEWLINE, dumps, loads


def main(url, source, sink):
    query = "select id, name, cents from products where id = %s"
    with (
        psycopg.connect(url, autocommit=True) as database,
        Path(source).open("rb") as orders,
        Path(sink).open("wb") as joined,
    ):
        cursor = database.cursor()
        for line in orders:
            order = loads(line)
            if row := cursor.execute(query, [order["product"]], prepare=True).fetchone():
                order["id"], order["name"], order["cents"] = row
                joined.write(dumps(order, option=OPT_APPEND_NEWLINE))


main(*sys.argv[1:])
