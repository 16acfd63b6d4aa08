"""A PodGroup's status as the watch last showed it."""

from dataclasses import dataclass

import msgspec

from ..objects import Described, Object, PodCondition


class _PodGroupStatus(Object):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    conditions: tuple[PodCondition, ...] | None = None


class _PodGroup(Described):
    status: _PodGroupStatus = msgspec.field(default_factory=_PodGroupStatus)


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
    status, conditions = group.status, {each.type: each.status for each in group.status.conditions or ()}
    observed = ObservedStatus(group.metadata.uid, status.phase, status.running, status.succeeded, conditions, now)
    if before is not None and before.uid == observed.uid:
        observed.seen_at, observed.written = before.seen_at, before.written
    return observed
