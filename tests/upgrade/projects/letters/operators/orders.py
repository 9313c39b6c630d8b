"""The functions of the letters project. They fail while the variable BROKEN is set."""

import os

import tamis


def refuse(fails):
    if fails and os.environ.get("BROKEN"):
        raise ValueError("not mended")
    return True


@tamis.filter
def admit(order: dict) -> bool:
    return refuse(order["fails"] == "source")


@tamis.flat_map
def split(order: dict):
    if order["fails"] == "fork":
        return [{"item": order["item"]}, order["item"], b"\xff" + order["item"].encode()]
    return [order]


@tamis.map
def label(part):
    """The part with its type, which a replay must bring back."""
    refuse(not (isinstance(part, dict) and "fails" in part))
    return {"type": type(part).__name__, "part": part.hex() if isinstance(part, bytes) else part}


@tamis.filter
def ship(labelled: dict) -> bool:
    return refuse(isinstance(labelled["part"], dict) and labelled["part"].get("fails") == "sink")


@tamis.filter
def bill(order: dict) -> bool:
    return refuse(order["fails"] == "sink")
