"""What each kind of object says of its gang."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec

from ....events.constraints import Constraints
from ....events.errors import MusterError, quoted
from ....events.resources import MAX_AMOUNT, Resources, nonzero, times, total_of
from ..annotations import GANG, TASK_GROUP_NAME, TASK_GROUPS
from ..constraints import template_constraints
from ..objects import Described, Meta, Object, Pod, Quantities
from ..quantities import PODS, parse_resources
from ..resources import pod_resources
from ..task_groups import MAX_MEMBERS
from .kinds import COSCHEDULING, JOB, JOB_SET, LEADER_WORKER_SET, UPSTREAM, VOLCANO, GroupKey, GroupKind
from .membership import places_jobs_by_leader, read_job_set, read_run

_SpecType = TypeVar("_SpecType")
_Count = Annotated[int, msgspec.Meta(ge=0)]


class GangSize(NamedTuple):
    members: int  # Pods that must exist before any starts. 0 is no gang.
    least: Resources = {}
    everyone: Resources = {}  # noqa: RUF012. All its pods by their templates, in case they come in stages.
    tasks: tuple[tuple[str, int], ...] = ()
    leaders: int = 0  # If not 0, its controller makes no more than this many pods until they are bound.


class ChildJob(NamedTuple):
    """A Job that a JobSet has made."""

    job_set: GroupKey
    part: str
    run: str
    shrunk_by: int  # How many fewer pods it runs at once than at first.


class Definition(NamedTuple):
    uid: str = ""
    size: GangSize = GangSize(0)
    stages: dict[str, GangSize] | None = None  # By replicated job, where those start one after another.
    by_job: dict[str, GangSize] | None = None  # Likewise, where not all of them are one scheduler's gang.
    workers: Constraints | None = None  # The nodes that the pods after its leader may have.
    child: ChildJob | None = None
    queue: str = ""
    same_label: str = ""
    problem: str = ""  # Why its pods cannot be scheduled.
    ignored: tuple[str, ...] = ()  # Fields that have no effect here.

    def size_of(self, part: str) -> GangSize:
        """Of the gang that this replicated job is in. Those of one gang get the very same object."""
        by_part = self.stages or self.by_job
        return by_part.get(part, GangSize(0)) if by_part else self.size


def read_definition(kind: GroupKind, raw: bytes) -> Definition:
    """It also serves for a manifest that the API server has not filled in."""
    spec_type, read = _READERS[kind]
    try:
        item = msgspec.json.decode(raw, type=_GroupObject[spec_type], strict=False)  # type: ignore[valid-type]
        definition = read(item)
        for size in (definition.size, *(definition.stages or {}).values()):
            if max(size.members, size.least.get(PODS, 0), size.everyone.get(PODS, 0)) > MAX_MEMBERS:
                raise MusterError(f"a gang may have at most {MAX_MEMBERS:,} members")
            if max((*size.least.values(), *size.everyone.values()), default=0) >= MAX_AMOUNT:
                raise MusterError("the gang's total is too large: an amount must be below 2^63")
    except (msgspec.ValidationError, MusterError) as error:
        return Definition(problem=str(error).replace("`$.", "`"))
    return definition._replace(uid=item.metadata.uid)


class _Progress(Object):
    """A Job's status."""

    succeeded: int | None = None
    failed_indexes: str | None = None  # Such as "1,3-5". They have used up their retries.

    @property
    def pods_done(self) -> int:
        """Those that will not be made again."""
        ranges = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", self.failed_indexes or "")
        return (self.succeeded or 0) + sum(int(last or first) - int(first) + 1 for first, last in ranges)


class _GroupObject(Described, Generic[_SpecType], kw_only=True):
    spec: _SpecType | None = None
    status: _Progress | None = None


class _PodGroupSpec(Object):
    min_member: _Count = 1
    min_resources: Quantities | None = None
    min_task_member: dict[str, _Count] | None = None
    queue: str = ""
    network_topology: dict[str, Any] | None = None
    sub_group_policy: list[Any] | None = None


def _pod_group(item: _GroupObject[_PodGroupSpec]) -> Definition:
    """Coscheduling's and Volcano's."""
    spec = item.spec or _PodGroupSpec()
    tasks = spec.min_task_member or {}
    # Volcano's own Jobs name each resource up to three times, as a ResourceQuota would.
    wanted = {
        name.removeprefix("requests."): amount
        for name, amount in (spec.min_resources or {}).items()
        if not name.startswith(("limits.", "count/"))
    }
    try:
        least = nonzero(parse_resources(wanted))
    except MusterError as error:
        raise MusterError(f"spec.minResources: {error}") from None
    counts_by_task = sum(tasks.values()) == spec.min_member
    ignored = {
        "spec.networkTopology": spec.network_topology,
        "spec.subGroupPolicy": spec.sub_group_policy,
        "spec.minTaskMember, which does not add up to minMember,": tasks and not counts_by_task,
    }
    return Definition(
        size=GangSize(max(spec.min_member, 1), least, tasks=tuple(sorted(tasks.items())) if counts_by_task else ()),
        queue="" if spec.queue == "default" else spec.queue,  # Volcano fills that in.
        ignored=tuple(field for field, value in ignored.items() if value),
    )


class _GangPolicy(Object):
    min_count: Annotated[int, msgspec.Meta(ge=1)]


class _Policy(Object):
    basic: dict[str, Any] | None = None
    gang: _GangPolicy | None = None


class _TopologyKey(Object):
    key: str


class _GroupConstraints(Object):
    topology: tuple[_TopologyKey, ...] = ()


class _UpstreamSpec(Object):
    scheduling_policy: _Policy
    scheduling_constraints: _GroupConstraints = msgspec.field(default_factory=_GroupConstraints)
    resource_claims: list[Any] | None = None
    parent_composite_pod_group_name: str = ""


def _upstream(item: _GroupObject[_UpstreamSpec]) -> Definition:
    if (spec := item.spec) is None or ((policy := spec.scheduling_policy).gang is None and policy.basic is None):
        raise MusterError("spec.schedulingPolicy has neither `gang` nor `basic`")
    if spec.resource_claims:
        raise MusterError("spec.resourceClaims: Muster does not allocate a whole group's claims; name them in its pods")
    same_label = next((each.key for each in spec.scheduling_constraints.topology), "")
    members = policy.gang.min_count if policy.gang else int(bool(same_label))
    ignored = ("spec.parentCompositePodGroupName",) if spec.parent_composite_pod_group_name else ()
    return Definition(size=GangSize(members), same_label=same_label, ignored=ignored)


class _JobSpec(Object):
    parallelism: _Count = 1
    completions: _Count | None = None

    def at_once(self, done: int = 0) -> int:
        if self.completions is None:  # It makes no more pods once one has Succeeded.
            return 0 if done else self.parallelism
        return max(min(self.parallelism, self.completions - done), 0)


def _job(item: _GroupObject[_JobSpec]) -> Definition:
    spec, parent = item.spec or _JobSpec(), read_job_set(item.metadata)
    members = spec.at_once(item.status.pods_done if item.status else 0)
    child = ChildJob(parent.key, parent.part, read_run(item.metadata), spec.at_once() - members) if parent else None
    return Definition(size=GangSize(max(members, 1)), child=child)


class _JobSpecWithPod(_JobSpec):
    template: Pod = msgspec.field(default_factory=Pod)


class _JobTemplate(Object):
    metadata: Meta | None = None
    spec: _JobSpecWithPod = msgspec.field(default_factory=_JobSpecWithPod)


class _ReplicatedJob(Object):
    name: str
    replicas: _Count = 1
    template: _JobTemplate = msgspec.field(default_factory=_JobTemplate)
    depends_on: list[Any] | None = None

    def size_in(self, job_set: Meta) -> GangSize:
        job, members = self.template, self.replicas * self.template.spec.at_once()
        has_leaders = places_jobs_by_leader(job_set.annotations | (job.metadata.annotations if job.metadata else {}))
        everyone = nonzero(times(pod_resources(job.spec.template), members))
        return GangSize(members, everyone=everyone, leaders=min(self.replicas, members) if has_leaders else 0)

    @property
    def gang_scheduler(self) -> str | None:
        """None if its pods keep out of the gang."""
        pod = self.template.spec.template
        notes = pod.metadata.annotations
        keeps_out = notes.get(GANG) == "false" or TASK_GROUPS in notes or TASK_GROUP_NAME in notes
        return None if keeps_out else pod.spec.scheduler_name


class _StartupPolicy(Object):
    startup_policy_order: str = ""


class _JobSetSpec(Object):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _StartupPolicy | None = None


def _job_set(item: _GroupObject[_JobSetSpec]) -> Definition:
    if (spec := item.spec) is None or not spec.replicated_jobs:
        raise MusterError("spec.replicatedJobs is empty")
    sizes = {job.name: job.size_in(item.metadata) for job in spec.replicated_jobs}
    is_in_order = spec.startup_policy is not None and spec.startup_policy.startup_policy_order == "InOrder"
    if is_in_order or any(job.depends_on for job in spec.replicated_jobs):
        return Definition(stages=sizes)
    schedulers = {job.name: job.gang_scheduler for job in spec.replicated_jobs}

    def size_for(scheduler: str | None) -> GangSize:
        parts = [size for name, size in sizes.items() if schedulers[name] == scheduler]
        everyone = total_of(size.everyone for size in parts)
        leaders = sum(size.leaders or size.members for size in parts) if any(size.leaders for size in parts) else 0
        return GangSize(int(everyone.get(PODS, 0)), everyone=everyone, leaders=leaders)

    by_scheduler = {scheduler: size_for(scheduler) for scheduler in dict.fromkeys(schedulers.values())}
    by_job = {name: by_scheduler[scheduler] for name, scheduler in schedulers.items()}
    largest = max(by_scheduler.values(), key=lambda size: size.members)
    return Definition(size=largest, by_job=by_job if len(by_scheduler) > 1 else None)


class _LeaderWorkerTemplate(Object):
    size: Annotated[int, msgspec.Meta(ge=1)] = 1
    worker_template: dict[str, Any] = {}
    leader_template: Pod | None = None


class _LeaderWorkerSetSpec(Object):
    leader_worker_template: _LeaderWorkerTemplate = msgspec.field(default_factory=_LeaderWorkerTemplate)
    startup_policy: str = "LeaderCreated"


def _leader_worker_set(item: _GroupObject[_LeaderWorkerSetSpec]) -> Definition:
    spec = item.spec or _LeaderWorkerSetSpec()
    if spec.startup_policy not in ("LeaderCreated", "LeaderReady"):
        raise MusterError(f"spec.startupPolicy: {quoted(spec.startup_policy)} is neither LeaderCreated nor LeaderReady")
    group = spec.leader_worker_template
    try:
        worker = msgspec.convert(group.worker_template, Pod, strict=False)
        rules = template_constraints(group.worker_template.get("spec", {}))
    except msgspec.ValidationError as error:
        raise MusterError(f"spec.leaderWorkerTemplate.workerTemplate: {error}") from None
    workers = times(pod_resources(worker), group.size - 1)
    everyone = nonzero(total_of((pod_resources(group.leader_template or worker), workers)))
    size = GangSize(1, least=everyone) if spec.startup_policy == "LeaderReady" else GangSize(group.size, {}, everyone)
    nodes = Constraints(
        node_selector=rules.node_selector, tolerations=rules.tolerations, node_affinity=rules.node_affinity
    )
    return Definition(size=size, workers=nodes)


_READERS: dict[GroupKind, tuple[type, Callable[[Any], Definition]]] = {
    COSCHEDULING: (_PodGroupSpec, _pod_group),
    VOLCANO: (_PodGroupSpec, _pod_group),
    UPSTREAM: (_UpstreamSpec, _upstream),
    JOB: (_JobSpec, _job),
    JOB_SET: (_JobSetSpec, _job_set),
    LEADER_WORKER_SET: (_LeaderWorkerSetSpec, _leader_worker_set),
}
