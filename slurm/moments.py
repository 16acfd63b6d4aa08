"""Points in time, as Slurm reads and prints them. They are local, and in seconds since the epoch."""

import os
import re
import time

from ..events.errors import quoted
from .messages import SlurmError

_STANDARD = "%Y-%m-%dT%H:%M:%S"
_DAY = 86_400
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": _DAY, "week": 7 * _DAY}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_FROM_NOW = r"now(?: *([+-]) *([0-9]{1,9}) *(?:(second|minute|hour|day|week)s?)?)?"
_CLOCK = r"(?<![0-9])([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{1,2}))? *([ap]m)?|" + "|".join(_HOURS)
_DATES = (
    r"(?P<year>[0-9]{4})-(?P<month>[0-9]{1,2})-(?P<day>[0-9]{1,2})",
    r"(?P<month>[0-9]{1,2})[/.](?P<day>[0-9]{1,2})(?:[/.](?P<year>[0-9]{2}))?",
    r"(?P<month>[0-9]{2})(?P<day>[0-9]{2})(?P<year>[0-9]{2})?",
)


def parse_moment(name: str, text: str, ahead: bool, status: int = 1) -> int:
    """With `ahead`, a time with no date, or a date with no year, is the next to come."""
    try:
        return _moment(text.strip().lower(), int(time.time()), ahead)
    except (ValueError, OverflowError):
        forms = "16:00, 2030-01-20, 2030-01-20T12:34:00, 01/20, noon, tomorrow or now+2hours"
        raise SlurmError(f"{name}: {quoted(text)} is not a time: write one such as {forms}", status) from None


def _moment(text: str, now: int, ahead: bool) -> int:
    if match := re.fullmatch(_FROM_NOW, text):
        return now + (int(match[1] + match[2]) * _UNITS[match[3] or "second"] if match[1] else 0)
    if match := re.fullmatch(r"uts([0-9]{1,11})", text):
        return int(match[1])
    clock, date = (0, 0, 0), text
    if match := re.search(_CLOCK, text):
        clock = _clock(match)
        date = (text[: match.start()].removesuffix("t").rstrip(" -") + text[match.end() :]).strip()

    def at(year: int, month: int, day: int) -> int:
        return int(time.mktime((year, month, day, *clock, 0, 0, -1)))

    year, month, day = time.localtime(now)[:3]
    if text and date in ("", "today", "tomorrow"):
        passed = ahead and not date and at(year, month, day) <= now
        return at(year, month, day + (passed or date == "tomorrow"))
    if not (match := next(filter(None, (re.fullmatch(form, date) for form in _DATES)), None)):
        raise ValueError(text)
    month, day = int(match["month"]), int(match["day"])
    if match["year"]:
        year = int(match["year"]) + 2000 * (len(match["year"]) == 2)
    elif ahead:
        year += at(year, month, day) <= now
    else:
        year -= at(year, month, day) > now + _DAY
    if time.localtime(moment := at(year, month, day))[1:3] != (month, day):
        raise ValueError(text)
    return moment


def _clock(match: re.Match[str]) -> tuple[int, int, int]:
    if match[0] in _HOURS:
        return _HOURS[match[0]], 0, 0
    hour, minute, second = int(match[1]), int(match[2]), int(match[3] or 0)
    if hour > (12 if match[4] else 23) or minute > 59 or second > 59:
        raise ValueError(match[0])
    return (hour % 12 + 12 * (match[4] == "pm") if match[4] else hour), minute, second


def rfc3339(moment: int) -> str:
    return time.strftime(_STANDARD + "Z", time.gmtime(max(moment, 0)))


def format_moment(moment: int, none: str = "Unknown") -> str:
    """As $SLURM_TIME_FORMAT says."""
    if not moment:
        return none
    local, form = time.localtime(moment), os.environ.get("SLURM_TIME_FORMAT") or "standard"
    if form == "relative":
        form = _relative_form(_day_number(local) - _day_number(time.localtime()))
    return time.strftime(form if "%" in form else _STANDARD, local)


def _day_number(local: time.struct_time) -> int:
    return round(time.mktime((*local[:3], 12, 0, 0, 0, 0, 0)) // _DAY)


def _relative_form(days: int) -> str:
    if near := {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"}.get(days):
        return near
    return "%a %H:%M" if 1 < days < 7 else "%-d %b %H:%M" if abs(days) <= 365 else "%-d %b %Y"


def from_rfc3339(text: str) -> int:
    from datetime import datetime

    return int(datetime.fromisoformat(text).timestamp())
