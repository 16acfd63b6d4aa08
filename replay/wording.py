"""Pieces of the sentences that the debugger writes."""

from collections.abc import Iterable, Sequence

from ..events.durations import format_duration, format_time
from ..events.quantities import format_resources
from ..events.resources import Resources

MOST_NAMED = 3
MOST_DEVICES_NAMED = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = MOST_NAMED, joiner: str = "and") -> str:
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most + 1 else list(names)
    return f" {joiner} ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def devices_named(names: Sequence[str]) -> str:
    if len(names) > 2 and names[0].isdecimal() and len(names[0]) < 9:
        if list(names) == [str(int(names[0]) + step) for step in range(len(names))]:
            return f"devices {names[0]} to {names[-1]}"
    return f"device{'s' * (len(names) > 1)} {listed(names, MOST_DEVICES_NAMED)}" if names else "no named device"


def time_or_none(ms: int | None) -> str | None:
    return None if ms is None else format_time(ms)


def span(ms: int) -> str:
    """To the second, once it is longer than one."""
    return format_duration(ms if ms < 1000 else ms // 1000 * 1000)


def cluster_time(seconds: float) -> str:
    """Usage, as a time of the whole cluster. To the minute, once it is longer than an hour."""
    return span(round(seconds / 60) * 60_000 if seconds >= 3600 else round(seconds * 1000))


def percentage(part: float) -> str:
    return "<0.1%" if 0 < part < 0.001 else f"{round(part * 100, 1):g}%"


def promised_time(start: int | None) -> str:
    return "once work with no time limit has ended" if start is None else f"at {format_time(start)}"


def signed(by: str, reason: str) -> str:
    """Such as ` by ada (disk swap)`, to follow what was done."""
    return (f" by {by}" if by else "") + (f" ({reason})" if reason else "")


def drain_period(start: int | None, end: int | None) -> str:
    until = "until further notice" if end is None else f"until {format_time(end)}"
    return until if start is None else f"from {format_time(start)} {until}"


def amounts(resources: Resources, kinds: Iterable[str] | None = None) -> str:
    """With `kinds`, those types only, zeros included."""
    return format_resources(resources if kinds is None else {kind: resources.get(kind, 0) for kind in kinds})


def gang_timeout(state: str | None, deadline: str) -> str:
    """Once a gang has started, its timer takes only the placeholders that no member has replaced."""
    if state == "Accepted":
        return f"The gang times out at {deadline} unless it has started by then."
    return f"Any placeholders left unused time out at {deadline}."
