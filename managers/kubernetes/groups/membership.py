"""Which object a pod names as its gang."""

from typing import NamedTuple

from ....events.errors import quoted
from ..annotations import (
    GANG,
    PARAMETERS,
    PREFER_SAME_LABEL,
    REQUIRE_SAME_LABEL,
    TASK_GROUP_NAME,
    TASK_GROUPS,
    is_count,
)
from ..objects import Meta, Pod
from ..task_groups import read_parameters
from .kinds import COSCHEDULING, JOB, JOB_SET, LEADER_WORKER_SET, UPSTREAM, VOLCANO, GroupKey, GroupKind

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
VOLCANO_TASK = "volcano.sh/task-spec"
OF_JOB_SET = "jobset.sigs.k8s.io/"
OF_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/"
ANY_TASK = "members"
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


def read_membership(pod: Pod, warnings: list[str]) -> Membership | None:
    meta, notes = pod.metadata, pod.metadata.annotations
    if (wish := notes.get(GANG)) not in (None, "true", "false"):
        warnings.append(f"{GANG}: {quoted(notes[GANG])} is neither true nor false, and is ignored")
    # A LeaderWorkerSet's groups share one template, so task groups would make one gang of them all.
    has_task_groups = TASK_GROUPS in notes or TASK_GROUP_NAME in notes
    if wish == "false" or (has_task_groups and OF_LEADER_WORKER_SET + "name" not in meta.labels):
        return None
    if (found := _named_by(pod, wish == "true")) is None:
        if wish == "true":
            warnings.append(f"{GANG} is ignored: it belongs on the pod template of a Job")
        return None
    return found._replace(
        task=notes.get(VOLCANO_TASK) or meta.labels.get(VOLCANO_TASK) or ANY_TASK,
        size=_count(notes.get(OF_LEADER_WORKER_SET + "size", "")),
        leaders=_leaders(meta),
        same_label=notes.get(REQUIRE_SAME_LABEL) or notes.get(PREFER_SAME_LABEL, ""),
        same_label_required=bool(notes.get(REQUIRE_SAME_LABEL)),
        hold_ms=read_parameters(notes.get(PARAMETERS, ""), [])[1],
    )


def read_attempt(meta: Meta) -> int:
    """How often its JobSet has been restarted."""
    return _count(meta.labels.get(OF_JOB_SET + "restart-attempt", ""))


def _named_by(pod: Pod, opts_in: bool) -> Membership | None:
    """A PodGroup comes first, since whoever made one has said what the gang is."""
    meta, labels = pod.metadata, pod.metadata.labels

    def of(kind: GroupKind, name: str, uid: str = "", part: str = "") -> Membership:
        return Membership(GroupKey(kind, meta.namespace, name), uid, part)

    if pod.spec.scheduling_group and (name := pod.spec.scheduling_group.pod_group_name):
        return of(UPSTREAM, name)
    if name := labels.get(COSCHEDULING_LABEL, ""):
        return of(COSCHEDULING, name)
    if name := next(filter(None, map(meta.annotations.get, VOLCANO_ANNOTATIONS)), ""):
        return of(VOLCANO, name[:253])
    if name := labels.get(OF_LEADER_WORKER_SET + "name", ""):
        return of(LEADER_WORKER_SET, name, part=labels.get(OF_LEADER_WORKER_SET + "group-index", "0"))
    if name := labels.get(OF_JOB_SET + "jobset-name", ""):
        uid, part = (labels.get(OF_JOB_SET + key, "") for key in ("jobset-uid", "replicatedjob-name"))
        return of(JOB_SET, name, uid, part)
    jobs = (owner for owner in meta.owner_references if (owner.kind, owner.api_version) == ("Job", "batch/v1"))
    return next((of(JOB, job.name, job.uid) for job in jobs), None) if opts_in else None


def _leaders(meta: Meta) -> int:
    """Under exclusive placement, the other pods follow a leader to its domain."""
    if OF_LEADER_WORKER_SET + "exclusive-topology" in meta.annotations:
        return 1
    if _JOB_SET_EXCLUSIVE in meta.annotations and _JOB_SET_BY_SELECTOR not in meta.annotations:
        return _count(meta.labels.get(OF_JOB_SET + "replicatedjob-replicas", "")) or 1
    return 0


def _count(text: str) -> int:
    return int(text) if is_count(text) else 0
