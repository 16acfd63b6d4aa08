"""The kinds of object that can make pods a gang."""

from typing import NamedTuple


class GroupKind(NamedTuple):
    kind: str
    api_group: str
    versions: tuple[str, ...]  # Those that are understood, the preferred first.

    @property
    def name(self) -> str:
        """As kubectl takes it, which tells the three PodGroups apart."""
        return f"{self.plural}.{self.api_group}"

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"


COSCHEDULING = GroupKind("PodGroup", "scheduling.x-k8s.io", ("v1alpha1",))
VOLCANO = GroupKind("PodGroup", "scheduling.volcano.sh", ("v1beta1",))
UPSTREAM = GroupKind("PodGroup", "scheduling.k8s.io", ("v1", "v1beta1", "v1alpha3", "v1alpha2"))
JOB_SET = GroupKind("JobSet", "jobset.x-k8s.io", ("v1alpha2",))
LEADER_WORKER_SET = GroupKind("LeaderWorkerSet", "leaderworkerset.x-k8s.io", ("v1",))
JOB = GroupKind("Job", "batch", ("v1",))

GROUP_KINDS = {kind.name: kind for kind in (COSCHEDULING, VOLCANO, UPSTREAM, JOB_SET, LEADER_WORKER_SET, JOB)}


class GroupKey(NamedTuple):
    kind: GroupKind
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.kind} {self.namespace}/{self.name}"
