"""Logs go to standard error, as text or JSON, with no secrets."""

import json
import logging
import sys
from datetime import UTC, datetime

from tamis.secrets import scrub


class _Text(logging.Formatter):
    """A text formatter that masks secrets."""

    def format(self, record: logging.LogRecord) -> str:
        return scrub(super().format(record))


class _Json(logging.Formatter):
    """A JSON formatter that masks secrets."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": scrub(record.getMessage()),
        }
        if record.exc_info:
            entry["exception"] = scrub(self.formatException(record.exc_info))
        return json.dumps(entry, ensure_ascii=False)


def configure(log_format: str) -> None:
    """Set up logging.

    Other libraries log from WARNING up, as at INFO some quote URLs and data. `operators` is the user's
    logger.
    """
    handler = logging.StreamHandler(sys.stderr)
    text = _Text("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_Json() if log_format == "json" else text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("tamis", "operators"):
        logging.getLogger(name).setLevel(logging.INFO)


def last_words(message: str, prefix: str) -> None:
    """Print the error that ends a command: as bare text, unless logs are JSON."""
    if any(isinstance(handler.formatter, _Json) for handler in logging.getLogger().handlers):
        logging.getLogger("tamis").error("%s", message)
    else:
        print(scrub(prefix + message), file=sys.stderr)
