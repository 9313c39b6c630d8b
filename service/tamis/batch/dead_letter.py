"""A dead letter: a record that failed, with the error and with what a replay needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from tamis.batch.batch import Failure
from tamis.batch.metadata import key_json
from tamis.batch.record_batch import RecordBatch
from tamis.errors import RecordError
from tamis.formats.converters import BYTES
from tamis.records import PlainMessage, TopicPartition
from tamis.secrets import scrub

_MAX_ERROR = 2000


@dataclass(slots=True)
class DeadLetter:
    """A record as it was at the start of the segment `entry`, and why it got no further."""

    message: PlainMessage
    tp: TopicPartition
    """With the message's offset, the source record that it came from."""
    group: str
    """The service's consumer group, as several services may share a topic of dead letters."""
    step: str
    error: str
    entry: str
    source: str
    form: str
    """`source` for the source's own bytes; else `json`, `text` or `bytes`."""
    raised_at: str = ""
    omitted: str = ""
    """What had to be left out for the letter to fit its topic."""
    key_json: str = ""
    """The value of a key that a step has set."""

    @property
    def origin(self) -> str:
        return f"{self.tp}:{self.message.offset}"


class DescribedError(Exception):
    """An error as text. It holds no traceback, which would keep its batch alive, and can cross processes."""

    def __init__(self, cause: str, text: str, where: str) -> None:
        super().__init__(cause, text, where)


def described(error: BaseException) -> DescribedError:
    return (
        error
        if isinstance(error, DescribedError)
        else DescribedError(cause_of(error), error_text(error), raised_at(error))
    )


def cause_of(error: BaseException) -> str:
    """The kind of failure, which unlike its message says nothing of the record."""
    return "an unfit record" if isinstance(error, RecordError) else type(error).__name__


def error_text(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    if not isinstance(error, RecordError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    text = scrub(text[: 10 * _MAX_ERROR])
    return text if len(text) <= _MAX_ERROR else text[:_MAX_ERROR] + "..."


def raised_at(error: BaseException) -> str:
    """The innermost line of the user's own code, which is the first file below tamis."""
    frame, file, line = error.__traceback__, "", 0
    while frame:
        name = frame.tb_frame.f_code.co_filename
        if name == file or not (file or frame.tb_frame.f_globals.get("__name__", "").startswith("tamis.")):
            file, line = name, frame.tb_lineno
        frame = frame.tb_next
    return f"{'run' if file.startswith('<tamis_run') else file.rpartition('/')[2]}:{line}" if file else ""


def dead_letter(
    group: str, entry: str, records: RecordBatch, row: int, step: str, text: str, where: str
) -> DeadLetter:
    old, payload, form = records.messages[row], records.payloads[row], "source"
    if not records.original:
        form = "json"
        if (
            payload
            and payload[:1] in b'"\0'
            and isinstance(value := records.converter.decode(payload), str | bytes)
        ):
            payload, form = BYTES.encode(value), "text" if isinstance(value, str) else "bytes"
    key = old.key
    if type(old) is PlainMessage and type(key) is bytes and old.value == payload:
        message = old
    else:
        message = PlainMessage(
            None if key is None else bytes(key), payload, old.headers, old.timestamp, old.offset
        )
    return DeadLetter(
        message,
        records.partitions[row],
        group,
        step,
        text,
        entry,
        records.source,
        form,
        where,
        "",
        key_json(key),
    )


def _clear_tracebacks(error: BaseException) -> None:
    """Break the reference cycles between the batch and the frames of this error, or of one behind it."""
    error.__traceback__ = None
    if error.__cause__ is None and error.__context__ is None and not isinstance(error, BaseExceptionGroup):
        return
    errors: list[BaseException | None] = [error]
    seen = set()
    while errors:
        if (current := errors.pop()) is not None and id(current) not in seen:
            seen.add(id(current))
            current.__traceback__ = None
            errors += current.__cause__, current.__context__
            errors += current.exceptions if isinstance(current, BaseExceptionGroup) else ()


def describe_all(failures: Sequence[Failure]) -> list[Failure]:
    """The failures with `DescribedError`s. Several may share one error, so tracebacks are cleared last."""
    found, shared = list(failures), dict[tuple[str, ...], DescribedError]()
    new = [index for index, failure in enumerate(found) if type(failure.error) is not DescribedError]
    for index in new:
        row, step, error = failures[index]
        if (texts := (cause_of(error), error_text(error), raised_at(error))) not in shared:
            shared[texts] = DescribedError(*texts)
        found[index] = Failure(row, step, shared[texts])
    for index in new:
        _clear_tracebacks(failures[index].error)
    return found
