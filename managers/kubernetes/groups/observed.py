"""A PodGroup's status as the watch last showed it."""

from dataclasses import dataclass

import msgspec

from ..objects import Described, Object, PodCondition


class _PodGroupStatus(Object):
    phase: str | None = None
    running: int | None = None
    succeeded: int | None = None
    conditions: tuple[PodCondition, ...] | None = None


class _PodGroup(Described):
    status: _PodGroupStatus | None = None


@dataclass(slots=True)
class ObservedStatus:
    uid: str
    phase: str
    running: int
    succeeded: int
    conditions: dict[str, str]  # The status of each type.
    seen_at: int  # For the first time.
    written: object = None  # What was last made known of it.


def observe(raw: bytes, before: ObservedStatus | None, now: int) -> ObservedStatus:
    group = msgspec.json.decode(raw, type=_PodGroup)
    status = group.status or _PodGroupStatus()
    conditions = {each.type: each.status for each in status.conditions or ()}
    counts = (status.running or 0, status.succeeded or 0)
    observed = ObservedStatus(group.metadata.uid, status.phase or "", *counts, conditions, now)
    if before is not None and before.uid == observed.uid:
        observed.seen_at, observed.written = before.seen_at, before.written
    return observed
