"""The functions of the state project."""

import tamis


@tamis.map
def remember(event: dict, state: tamis.State) -> dict:
    ids = [*state.get([]), event["id"]]
    state.set(ids)
    return {"ids": ids}


@tamis.map
def amount_only(record: tamis.Record) -> tamis.Record:
    return record.replace(value={"amount": record.value["amount"]})
