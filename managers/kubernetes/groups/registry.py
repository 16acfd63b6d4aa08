"""The objects that define gangs, as the watches last showed them, and what they mean for a pod. No I/O."""

from typing import NamedTuple

from ....events.resources import Resources
from ..quantities import PODS
from .definitions import Definition, GangSize
from .kinds import JOB_SET, LEADER_WORKER_SET, GroupKey, GroupKind
from .membership import Membership


class NativeGang(NamedTuple):
    """What a pod belongs to."""

    app: str
    members: int = 0  # Pods that must exist before any starts. 0 is no gang.
    total: Resources = {}
    tasks: tuple[tuple[str, int], ...] = ()
    queue: str = ""
    same_label: str = ""
    same_label_required: bool = False
    hold_ms: int = 0
    problem: str = ""  # Why its pods cannot be scheduled.
    warnings: tuple[str, ...] = ()


class Groups:
    def __init__(self) -> None:
        self.definitions: dict[GroupKey, Definition] = {}
        self.unreadable: dict[GroupKind, str] = {}  # Why, for each kind that is.
        self.pods: dict[GroupKey, dict[str, None]] = {}  # The UIDs of those that name each.

    def join(self, membership: Membership, uid: str) -> None:
        self.pods.setdefault(membership.key, {})[uid] = None

    def leave(self, membership: Membership, uid: str) -> None:
        del self.pods[membership.key][uid]
        if not self.pods[membership.key]:
            del self.pods[membership.key]

    def gang_of(self, membership: Membership) -> NativeGang:
        key = membership.key
        definition = self.definitions.get(key)
        if definition is not None and membership.uid and definition.uid not in ("", membership.uid):
            definition = None  # The pod is another's of the same name.
        is_a_part = key.kind is LEADER_WORKER_SET or (definition is not None and definition.stages is not None)
        app = ".".join((key.namespace, key.kind.kind.lower(), key.name, *[membership.part] * is_a_part))
        if definition is None and not membership.size * (key.kind is LEADER_WORKER_SET):
            return self._without_its_object(app, key)
        definition = definition or Definition(size=GangSize(membership.size))
        if definition.problem:
            return NativeGang(app, problem=f"its {key} is faulty: {definition.problem}")
        size = definition.size if definition.stages is None else definition.stages.get(membership.part, GangSize(0))
        # In a rolling update the object already has the next size.
        everyone = max(membership.size or size.members, size.least.get(PODS, 0) * (not membership.size))
        members = everyone if key.kind is LEADER_WORKER_SET and not size.least else size.members
        members = min(members, membership.leaders or members)
        least = size.least or (size.everyone if members < everyone else {})
        return NativeGang(
            app,
            members,
            {**least, PODS: max(everyone, members)},
            size.tasks if members == size.members and membership.task in dict(size.tasks) else (),
            definition.queue,
            definition.same_label or membership.same_label,
            bool(definition.same_label) or membership.same_label_required,
            membership.hold_ms,
            warnings=tuple(f"{key}: {field} is ignored" for field in definition.ignored),
        )

    def _without_its_object(self, app: str, key: GroupKey) -> NativeGang:
        if (reason := self.unreadable.get(key.kind)) is None:
            return NativeGang(app, problem=f"its {key} does not exist")
        if key.kind is JOB_SET:  # Nobody has asked for a gang, and the labels may only have been copied.
            return NativeGang(app, warnings=(f"The pods are scheduled one by one, since {key.kind.name} {reason}",))
        return NativeGang(app, problem=f"its {key} cannot be read, since {key.kind.name} {reason}")
