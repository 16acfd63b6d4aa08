"""Spans and moments as text. Inside, both are whole milliseconds."""

import math
import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from .errors import MusterError, quoted

MAX_DURATION_MS = (2**63 - 1) // 10**6  # Go's limit, about 292 years.

_WHOLE_UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_UNITS_MS: dict[str, int | Fraction] = {
    **_WHOLE_UNITS_MS,
    **dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), Fraction(1, 10**3)),
    "ns": Fraction(1, 10**6),
}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(sorted(_UNITS_MS, key=len, reverse=True))})")
_DURATION = re.compile(rf"\+?(?:0|(?:{_PART.pattern})+)")
_MAX_CHARACTERS = 100
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_MS, _LAST_MS = -62_135_596_800_000, 253_402_300_799_000  # The years 1 to 9999.


def parse_duration(text: str) -> int:
    """Go's syntax (`90s`, `1h30m`, `1.5h`, `0`) and `d` for days. Never negative; rounds up to a millisecond."""
    if len(text) > _MAX_CHARACTERS or not _DURATION.fullmatch(text.strip()):
        raise MusterError(f"{quoted(text)} is not a duration: write numbers with units, like 90s, 1h30m or 2d")
    total = math.ceil(sum(Fraction(number) * _UNITS_MS[unit] for number, unit in _PART.findall(text)))
    if total > MAX_DURATION_MS:
        raise MusterError(f"{quoted(text)} is too long: a duration must be under 292 years")
    return total


def format_duration(ms: int) -> str:
    """Exact, such as `1h30m` or `2s500ms`. Round first for a rougher figure."""
    parts, left = [], abs(ms)
    for unit, size in _WHOLE_UNITS_MS.items():
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return ("-" if ms < 0 else "") + ("".join(parts) or "0s")


def format_time(ms: int) -> str:
    """RFC 3339 in UTC, with milliseconds only where there are any. A time that it cannot hold becomes its limit."""
    ms = max(_FIRST_MS, min(ms, _LAST_MS))
    moment = _EPOCH + timedelta(milliseconds=ms)
    return moment.isoformat(timespec="milliseconds" if ms % 1000 else "seconds").replace("+00:00", "Z")
