"""Who held what for how long."""

from collections import defaultdict
from typing import Any

from ..events.config import DEFAULT_PARTITION
from ..events.errors import MusterError, quoted
from ..events.resources import Resources
from ..store.log import Log
from .intervals import intervals
from .moments import Moment

GROUPINGS = ("queue", "user")
KINDS = ("used", "placeholder", "preempted")


def usage(log: Log, by: str, start: Moment, stop: Moment) -> list[dict[str, Any]]:
    """A row for each holder and resource, in the resource's base unit times seconds. The three kinds add up."""
    if by not in GROUPINGS:
        raise MusterError(f"usage is by {' or '.join(GROUPINGS)}, not by {quoted(by)}")
    # In amount-milliseconds.
    spent: defaultdict[tuple[str, str], Resources] = defaultdict(lambda: dict.fromkeys(KINDS, 0))
    for each in intervals(log, start, stop):
        path = each.queue if each.job.partition == DEFAULT_PARTITION else f"{each.job.partition}/{each.queue}"
        kind = "placeholder" if each.placeholder else "preempted" if each.preempted else "used"
        ms = max((stop.time if each.end is None else each.end) - max(each.start, start.time), 0)
        for resource, amount in each.charge.items():
            spent[path if by == "queue" else each.user, resource][kind] += amount * ms
    return [
        {"name": holder, "resource": resource, **{f"{kind}_seconds": float(totals[kind] / 1000) for kind in KINDS}}
        for (holder, resource), totals in sorted(spent.items())
        if any(totals.values())
    ]
