"""A dataflow in code. The builder makes the data that YAML would hold, and the same rules check it."""

from tamis.flow.builder import Flow
from tamis.flow.failures import FailedRecords, Failure

__all__ = ["FailedRecords", "Failure", "Flow"]
