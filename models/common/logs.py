"""Logs as one JSON object a line, on standard error, and the actor on whose behalf the code runs."""

import logging
import traceback
import warnings
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import NamedTuple

import orjson

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}
ANONYMOUS = "anonymous"


class Actor(NamedTuple):
    name: str
    request_id: str | None = None


ACTOR = ContextVar("actor", default=Actor("command line"))  # noqa: B039  A tuple cannot change.


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        actor = ACTOR.get()
        if actor.request_id:
            line |= {"request_id": actor.request_id, "actor": actor.name}
        line |= {name: value for name, value in vars(record).items() if name not in _STANDARD}
        error = record.exc_info and record.exc_info[1]
        if error:
            # Its type and place, but not its message, which may quote a user's rows.
            frames = "".join(traceback.format_tb(error.__traceback__))
            line["error"] = f"Traceback:\n{frames}{type(error).__name__}"
        printable = {name: _encodable(value) for name, value in line.items()}
        return orjson.dumps(printable, default=str, option=orjson.OPT_UTC_Z).decode()


def _encodable(value: object) -> object:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _log_warning(_message: object, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
    logging.getLogger("py.warnings").warning("%s at %s:%d", category.__name__, filename, lineno)


def configure_logging(level: str = "warning") -> None:
    """Log JSON lines. Other libraries stay at `warning`, since below it they name addresses and queries."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("modelkiln").setLevel(level.upper())
    logging.getLogger("dbos").addHandler(logging.NullHandler())  # else it adds one with a format of its own
    warnings.showwarning = _log_warning  # type: ignore[assignment]
