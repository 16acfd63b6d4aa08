"""Numbers, sizes, spans of time and signals, as Slurm spells them."""

import _signal  # type: ignore[import-not-found]  # `signal` builds enumerations, which is slow.
import re
from collections.abc import Mapping

from ..events.errors import quoted
from .messages import BAD_OPTION, SlurmError

MIB = 1 << 20
UNITS = "KMGTP"
WIDEST_COLUMN = 9999
_MOST_DIGITS = 18
_LAST_SIGNAL = 64


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS


def whole(options: Mapping[str, str], name: str, least: int = 1) -> int:
    """0 if it is not given."""
    if name not in options:
        return 0
    text = options[name].strip().removeprefix("+")
    if not is_number(text) or int(text) < least:
        raise SlurmError(f"--{name}: {quoted(options[name])} is not a whole number of {least} or more")
    return int(text)


def signed(name: str, text: str, status: int = BAD_OPTION) -> int:
    if not is_number(text[1:] if text.startswith(("+", "-")) else text):
        raise SlurmError(f"--{name}: {quoted(text)} is not a whole number", status)
    return int(text)


def minutes(text: str, name: str = "--time", status: int = BAD_OPTION) -> int:
    """Rounded up. 0 is no limit."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return 0
    days, has_days, clock = text.rpartition("-")
    parts = (clock or "0" * bool(days)).split(":")
    if len(parts) > 3 or not all(map(is_number, [*parts, days] if has_days else parts)):
        forms = "MINUTES, MM:SS, HH:MM:SS, DAYS-HH, DAYS-HH:MM or DAYS-HH:MM:SS"
        raise SlurmError(f"{name}: {quoted(text)} is not a time limit: write {forms}", status)
    scales = (3600, 60, 1) if has_days or len(parts) == 3 else (60, 1)
    seconds = int(days or 0) * 86_400 + sum(int(part) * scale for part, scale in zip(parts, scales, strict=False))
    return -(-seconds // 60)


def mebibytes(name: str, text: str) -> int:
    """Rounded up."""
    if not (match := re.fullmatch(r"([0-9]{1,18})(?:([KMGT])B?)?", text.upper())):
        fix = "write a whole number of MiB, or add K, M, G or T, as in 1500M or 8G"
        raise SlurmError(f"--{name}: {quoted(text)} is not a size: {fix}", BAD_OPTION)
    return -(-(int(match[1]) << 10 * UNITS.index(match[2] or "M")) // 1024)


def signal_number(text: str, status: int = BAD_OPTION) -> int:
    """Of `USR1`, `SIGUSR1` or `10`."""
    name = text.strip().upper().removeprefix("SIG")
    number = int(name) if is_number(name) else getattr(_signal, f"SIG{name}", 0) if name.isalnum() else 0
    if not 0 < number <= _LAST_SIGNAL:
        raise SlurmError(f"--signal: {quoted(text)} is not a signal: use a name such as USR1, or a number", status)
    return number


def format_size(kibibytes: int, unit: str = "") -> str:
    """In `unit`, or else in the largest that shows it exactly, by halves at worst."""
    if not kibibytes:
        return "0"
    power = UNITS.index(unit) if unit else 0
    if not unit:
        while power < len(UNITS) - 1 and (left := kibibytes / 1024**power) >= 1024 and left % 512 == 0:
            power += 1
    amount = kibibytes / 1024**power
    return f"{amount:.{0 if amount == int(amount) else 2}f}{UNITS[power]}"


def long_span(seconds: int) -> str:
    """`00:05:00`, or `1-02:00:00`."""
    days, rest = divmod(seconds, 86_400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def short_span(seconds: int) -> str:
    """`5:00`, `1:30:00`, or `1-02:00:00`."""
    if seconds < 3600:
        return f"{seconds // 60}:{seconds % 60:02}"
    return long_span(seconds).removeprefix("0")
