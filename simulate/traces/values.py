"""Numbers, moments and spans as traces write them."""

import re
from datetime import UTC, datetime

from ...events.errors import MusterError, quoted

SECOND = 1000
MEBIBYTE = 2**20
MAX_NUMBER = 10**19  # Nanoseconds since the epoch stay below it.

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,2}):(\d{1,2}(?:\.\d+)?)", re.ASCII)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def number(text: str) -> float:
    if not is_number(text):
        raise MusterError(f"{quoted(text)} is not a number: write it like 1234.5, with no thousands separator or unit")
    if abs(float(text)) > MAX_NUMBER:
        raise MusterError(f"{quoted(text)} is too large")
    return float(text)


def whole_number(text: str) -> int:
    value = number(text)
    if _THOUSANDS_POINT.fullmatch(text):
        raise MusterError(f"{quoted(text)} is ambiguous: write a whole number, with no thousands separator")
    if not value.is_integer():
        raise MusterError(f"{quoted(text)} is not a whole number")
    return int(value)


def moment(text: str) -> int:
    """ISO 8601. With no zone it is taken as UTC: only differences matter."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise MusterError(f"{quoted(text)} is not a time: write it like 2024-03-01T12:00:00") from None
    return round(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() * SECOND)


def clock_span(text: str) -> int:
    """`[D-][HH:]MM:SS`."""
    match = _CLOCK.fullmatch(text)
    if not match:
        raise MusterError(f"{quoted(text)} is not a span of time: write it like 02:30:00 or 1-12:00:00")
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return round((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * SECOND)
