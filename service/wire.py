"""YuniKorn's units and its way of leaving things out."""

import math
from typing import Any

import msgspec

from ..config.names import QUEUE_NAME, QUEUE_NAME_RULE
from ..events.errors import quoted
from ..events.resources import Resources
from ..state.model import Cluster, Partition
from .errors import ApiError

MAX_PERCENT = 2**31 - 1

Json = dict[str, Any]

WHOLE_JSON = msgspec.json.Encoder(decimal_format=math.ceil)  # Its clients read integers, so parts are rounded up.


def sparse(**fields: Any) -> Json:
    """Only those that are not zero, false or empty."""
    return {name: value for name, value in fields.items() if value}


def nanoseconds(ms: int) -> int:
    return ms * 1_000_000


def percent(used: Resources, capacity: Resources) -> dict[str, int]:
    """Whole percent, rounded down, of the types that both name."""
    return {
        kind: min(int(100 * used[kind] // most), MAX_PERCENT) if most > 0 else 100 * (used[kind] > 0)
        for kind, most in capacity.items()
        if kind in used
    }


def go_duration(ms: int) -> str:
    if 0 < ms < 1000:
        return f"{ms}ms"
    hours, minutes, seconds = ms // 3_600_000, ms // 60_000 % 60, ms % 60_000 / 1000
    return f"{f'{hours}h' if hours else ''}{f'{minutes}m' if hours or minutes else ''}{seconds:g}s"


def find_partition(state: Cluster, name: str) -> Partition:
    if name not in state.partitions:
        raise ApiError(404, "Partition not found")
    return state.partitions[name]


def find_queue(state: Cluster, partition: str, name: str) -> str:
    """Its path."""
    queues = find_partition(state, partition).queues
    for part in name.split("."):
        if not QUEUE_NAME.fullmatch(part):
            raise ApiError(400, f"invalid queue name {quoted(part)}: {QUEUE_NAME_RULE}")
    if name.lower() not in queues:
        raise ApiError(404, "Queue not found")
    return name.lower()
