"""Which object a pod names as its gang."""

from collections.abc import Mapping
from typing import NamedTuple

from ....events.errors import quoted
from ..annotations import (
    GANG,
    MIX_GPU_MODELS,
    PARAMETERS,
    PREFER_SAME_LABEL,
    REQUIRE_SAME_LABEL,
    TASK_GROUP_NAME,
    TASK_GROUPS,
    is_count,
)
from ..objects import Meta, Pod
from ..task_groups import read_parameters
from .kinds import COSCHEDULING, JOB, JOB_SET, LEADER_WORKER_SET, UPSTREAM, VOLCANO, GroupKey

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
VOLCANO_TASK = "volcano.sh/task-spec"
OF_JOB_SET = "jobset.sigs.k8s.io/"
OF_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/"
ANY_TASK = "members"
_LEADER_WORKER_SET_EXCLUSIVE = OF_LEADER_WORKER_SET + "exclusive-topology"
_JOB_SET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_JOB_SET_BY_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class Membership(NamedTuple):
    key: GroupKey
    uid: str = ""  # Of the object, where the pod says.
    part: str = ""  # A JobSet's replicated job, or the index of a LeaderWorkerSet's group.
    task: str = ANY_TASK
    size: int = 0  # Of the gang, where the pod says.
    leaders: int = 0  # If not 0, its controller makes no more than this many pods until they are bound.
    same_label: str = ""
    same_label_required: bool = False
    hold_ms: int = 0  # For how long room is held for pods that are yet to be made. 0 is the default.
    workload: "Membership | None" = None  # Beside a PodGroup: the JobSet or LeaderWorkerSet, which may know more.
    mixes_models: bool = False

    @property
    def keys(self) -> tuple[GroupKey, ...]:
        return (self.key,) if self.workload is None else (self.key, self.workload.key)


def read_membership(pod: Pod, warnings: list[str]) -> Membership | None:
    meta, notes = pod.metadata, pod.metadata.annotations
    if (wish := notes.get(GANG)) not in (None, "true", "false"):
        warnings.append(f"{GANG}: {quoted(notes[GANG])} is neither true nor false, and is ignored")
    # A LeaderWorkerSet's groups share one template, so task groups would make one gang of them all.
    has_task_groups = TASK_GROUPS in notes or TASK_GROUP_NAME in notes
    if wish == "false" or (has_task_groups and OF_LEADER_WORKER_SET + "name" not in meta.labels):
        return None
    pod_group, workload = _pod_group_of(pod), _workload_of(meta, wish == "true")
    if (found := pod_group or workload) is None:
        if wish == "true":
            warnings.append(f"{GANG} is ignored: it belongs on the pod template of a Job")
        return None
    required = notes.get(REQUIRE_SAME_LABEL) or notes.get(_LEADER_WORKER_SET_EXCLUSIVE, "")
    return found._replace(
        task=notes.get(VOLCANO_TASK) or meta.labels.get(VOLCANO_TASK) or ANY_TASK,
        size=_count(notes.get(OF_LEADER_WORKER_SET + "size", "")),
        leaders=_leaders(meta),
        same_label=required or notes.get(PREFER_SAME_LABEL, ""),
        same_label_required=bool(required),
        mixes_models=notes.get(MIX_GPU_MODELS) == "true",
        workload=workload if pod_group else None,
        hold_ms=read_parameters(notes.get(PARAMETERS, ""), [])[1],
    )


def read_attempt(meta: Meta) -> int:
    """How often its JobSet has been restarted."""
    return _count(meta.labels.get(OF_JOB_SET + "restart-attempt", ""))


def read_run(meta: Meta) -> str:
    """The same for the pods of one attempt at a JobSet. Empty for other pods."""
    job_set = meta.labels.get(OF_JOB_SET + "jobset-uid") or meta.labels.get(OF_JOB_SET + "jobset-name")
    return f"{job_set}/{read_attempt(meta)}" if job_set else ""


def read_job_set(meta: Meta) -> Membership | None:
    """Of a pod or a Job, which have the same labels."""
    if not (name := meta.labels.get(OF_JOB_SET + "jobset-name")):
        return None
    uid, part = (meta.labels.get(OF_JOB_SET + key, "") for key in ("jobset-uid", "replicatedjob-name"))
    return Membership(GroupKey(JOB_SET, meta.namespace, name), uid, part)


def places_jobs_by_leader(annotations: Mapping[str, str]) -> bool:
    """Of a JobSet, one of its Jobs or their pods: a Job's other pods are refused until its first is bound."""
    return _JOB_SET_EXCLUSIVE in annotations and _JOB_SET_BY_SELECTOR not in annotations


def _pod_group_of(pod: Pod) -> Membership | None:
    meta, upstream = pod.metadata, pod.spec.scheduling_group
    names = (
        (UPSTREAM, upstream.pod_group_name if upstream else ""),
        (COSCHEDULING, meta.labels.get(COSCHEDULING_LABEL)),
        *((VOLCANO, meta.annotations.get(key)) for key in VOLCANO_ANNOTATIONS),
    )
    for kind, name in names:
        if name:
            return Membership(GroupKey(kind, meta.namespace, name[:253]))
    return None


def _workload_of(meta: Meta, opts_in: bool) -> Membership | None:
    labels = meta.labels
    if name := labels.get(OF_LEADER_WORKER_SET + "name"):
        index = labels.get(OF_LEADER_WORKER_SET + "group-index", "0")
        return Membership(GroupKey(LEADER_WORKER_SET, meta.namespace, name), part=index)
    if job_set := read_job_set(meta):
        return job_set
    for owner in meta.owner_references if opts_in else ():
        if (owner.kind, owner.api_version) == ("Job", "batch/v1"):
            return Membership(GroupKey(JOB, meta.namespace, owner.name), owner.uid)
    return None


def _leaders(meta: Meta) -> int:
    """Under exclusive placement, the other pods follow a leader to its domain."""
    if _LEADER_WORKER_SET_EXCLUSIVE in meta.annotations:
        return 1
    if places_jobs_by_leader(meta.annotations):  # Only the JobSet itself tells of its other replicated jobs.
        return _count(meta.labels.get(OF_JOB_SET + "replicatedjob-replicas", "")) or 1
    return 0


def _count(text: str) -> int:
    return int(text) if is_count(text) else 0
