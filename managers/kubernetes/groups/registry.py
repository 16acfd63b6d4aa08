"""The objects that define gangs, as the watches last showed them, and what they mean for a pod. No I/O."""

from typing import NamedTuple

from ....events.constraints import Constraints
from ....events.resources import Resources
from ....replay.names import native_gang_id
from ..quantities import PODS
from .definitions import ChildJob, Definition, GangSize
from .kinds import JOB, JOB_SET, LEADER_WORKER_SET, GroupKey, GroupKind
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
    workers: Constraints | None = None  # The nodes that its later pods may have, if that is known.
    problem: str = ""  # Why its pods cannot be scheduled.
    warnings: tuple[str, ...] = ()
    mixes_models: bool = False


def possible_ids(membership: Membership) -> list[str]:
    """Its gang has one of these, but only the objects say which. The most particular comes first."""
    return [
        native_gang_id(each.key.namespace, each.key.kind.kind, each.key.name, part)
        for each in filter(None, (membership, membership.workload))
        for part in dict.fromkeys((each.part, ""))
    ]


class Groups:
    def __init__(self) -> None:
        self.definitions: dict[GroupKey, Definition] = {}
        self.unreadable: dict[GroupKind, str] = {}  # Why, for each kind that is.
        self.sought_in_vain: set[GroupKey] = set()  # Their kind was still unreadable after a pod had named them.
        self.pods: dict[GroupKey, dict[str, None]] = {}  # The UIDs of those that name each.
        self._children: dict[GroupKey, dict[GroupKey, ChildJob]] = {}  # By JobSet.

    def define(self, key: GroupKey, definition: Definition | None) -> list[GroupKey]:
        """None if the object has gone. Returns the objects whose gangs may have changed."""
        if (before := self.definitions.get(key)) == definition:
            return []
        changed = [key]
        if before and (child := before.child):
            del self._children[child.job_set][key]
            if not self._children[child.job_set]:
                del self._children[child.job_set]
        if definition is None:
            del self.definitions[key]
        else:
            self.definitions[key] = definition
            if child := definition.child:
                self._children.setdefault(child.job_set, {})[key] = child
                changed += [child.job_set] * bool(child.shrunk_by)
        return changed

    def shrinkage(self, membership: Membership, run: str) -> int | None:
        """How many of its gang's members will not be made again in this run. None if no Job tells."""
        if membership.key.kind is JOB:
            return 0  # Its size has counted them.
        workload = membership.workload or membership
        definition = self.definitions.get(workload.key) or Definition()
        jobs = [job for job in self._children.get(workload.key, {}).values() if job.run == run]
        jobs = [job for job in jobs if definition.size_of(job.part) is definition.size_of(workload.part)]
        return sum(job.shrunk_by for job in jobs) if jobs else None

    def join(self, membership: Membership, uid: str) -> None:
        for key in membership.keys:
            self.pods.setdefault(key, {})[uid] = None

    def leave(self, membership: Membership, uid: str) -> None:
        for key in membership.keys:
            del self.pods[key][uid]
            if not self.pods[key]:
                del self.pods[key]

    def gang_of(self, membership: Membership) -> NativeGang:
        key, definition, workload = membership.key, self._definition_of(membership), membership.workload
        of_workload = (workload and self._definition_of(workload)) or Definition()
        if workload is not None and of_workload.stages is not None:
            # Kubeflow's PodGroup counts every stage, although a later one is not made until the earlier has ended.
            staged = membership._replace(key=workload.key, uid=workload.uid, part=workload.part, workload=None)
            return self.gang_of(staged)._replace(queue=definition.queue if definition else "")
        is_a_part = key.kind is LEADER_WORKER_SET or (definition is not None and definition.stages is not None)
        app = native_gang_id(key.namespace, key.kind.kind, key.name, membership.part if is_a_part else "")
        warnings: tuple[str, ...] = ()
        if definition is None:
            if not (key.kind is LEADER_WORKER_SET and membership.size):
                return self._without_its_object(app, key)
            definition = Definition(size=GangSize(membership.size))
            if reason := self.unreadable.get(key.kind):
                warnings = (f"Its leader waits for its workers even under LeaderReady, since {key.kind.name} {reason}",)
        if definition.problem:
            return NativeGang(app, problem=f"its {key} is faulty: {definition.problem}")
        size = definition.size_of(membership.part)
        # In a rolling update the object already has the next size.
        everyone = membership.size or max(size.members, int(size.least.get(PODS, 0)))
        members = everyone if key.kind is LEADER_WORKER_SET and not size.least else size.members
        leaders = of_workload.size_of(workload.part).leaders if workload else size.leaders
        members = min(members, leaders or membership.leaders or members)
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
            definition.workers or of_workload.workers,
            warnings=(*warnings, *(f"{key}: {field} is ignored" for field in definition.ignored)),
            mixes_models=membership.mixes_models,
        )

    def _definition_of(self, membership: Membership) -> Definition | None:
        """None too if the pod is another's of the same name."""
        definition = self.definitions.get(membership.key)
        return None if definition and membership.uid and definition.uid not in ("", membership.uid) else definition

    def _without_its_object(self, app: str, key: GroupKey) -> NativeGang:
        if (reason := self.unreadable.get(key.kind)) is None:
            return NativeGang(app, problem=f"its {key} does not exist")
        # Nobody has asked for a gang, and the labels may only have been copied.
        if key.kind is JOB_SET and key in self.sought_in_vain:
            return NativeGang(app, warnings=(f"The pods are scheduled one by one, since {key.kind.name} {reason}",))
        return NativeGang(app, problem=f"its {key} cannot be read, since {key.kind.name} {reason}")
