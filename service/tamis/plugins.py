"""What a package needs to add an operator, a source, a sink or a format to tamis. See docs/plugins.md."""

from tamis.batch.batch import Batch
from tamis.connectors.reader import Reader, SourceSettings
from tamis.connectors.rows import Fault, Rows
from tamis.connectors.sink import Sink, SinkSettings
from tamis.errors import RecordError, RunError, Unavailable
from tamis.formats.registry import Format
from tamis.output import Output
from tamis.steps.base import Operator, OperatorContext, Step
from tamis.steps.traits import Traits

__all__ = [
    "Batch",
    "Fault",
    "Format",
    "Operator",
    "OperatorContext",
    "Output",
    "Reader",
    "RecordError",
    "Rows",
    "RunError",
    "Sink",
    "SinkSettings",
    "SourceSettings",
    "Step",
    "Traits",
    "Unavailable",
]
