"""The service's own log on standard error: a fixed message and named fields, as text or as JSON lines.

Fields are passed as `extra`, so that any module can log with the standard library alone.
"""

import json
import logging

from ..events.durations import format_time

FORMATS = ("text", "json")
_BUILT_IN = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


class _Formatter(logging.Formatter):
    def __init__(self, style: str) -> None:
        super().__init__()
        self.name = style

    def format(self, record: logging.LogRecord) -> str:
        when, level = format_time(int(record.created * 1000)), record.levelname.lower()
        fields = {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self.name == "json":
            entry = {"time": when, "level": level, "logger": record.name, "message": record.getMessage(), **fields}
            return json.dumps({**entry, "traceback": trace} if trace else entry, default=str)
        message = record.getMessage()
        words = [when, level, message if message.isprintable() else json.dumps(message)]
        words += [f"{name}={_word(value)}" for name, value in fields.items()]
        return " ".join(words) + (f"\n{trace}" if trace else "")


def _word(value: object) -> str:
    text = str(value)
    return text if text and text.isprintable() and not any(char in text for char in ' "=') else json.dumps(text)


def configure(style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger(__name__.partition(".")[0]).setLevel(logging.INFO)
    logging.raiseExceptions = False  # Standard error may be on the disk that is full.


def current_format() -> str:
    formatters = (handler.formatter for handler in logging.getLogger().handlers)
    return next((formatter.name for formatter in formatters if isinstance(formatter, _Formatter)), FORMATS[0])
