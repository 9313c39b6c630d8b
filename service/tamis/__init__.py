"""Stream processing for Kafka with plain Python functions."""

from tamis.decorators import State, filter, filter_map, flat_map, map, resource
from tamis.errors import Retry
from tamis.records import TOMBSTONE, Record

__all__ = ["TOMBSTONE", "Record", "Retry", "State", "filter", "filter_map", "flat_map", "map", "resource"]
