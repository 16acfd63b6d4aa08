"""What the manager keeps of a pod: the facts that it acts on, and how far it has got with it."""

import sys
from collections.abc import Collection, Iterator
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec

from ...events.commands import Outcome
from ...events.resources import Resources
from . import annotations
from .annotations import PodOwnership
from .groups.membership import Membership, read_attempt, read_membership, read_run
from .objects import Pod
from .resources import pod_resources
from .task_groups import GangSpec, read_gang

_KEEPERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")


class PodVerdict(msgspec.Struct, frozen=True):
    """Why a pod will not be scheduled."""

    reason: str
    message: str
    final: bool = True  # The pod is to be marked Failed. Otherwise it waits for another configuration.
    not_before: int = 0  # Until then, a final verdict too waits for another configuration.


class NamedClaim(NamedTuple):
    """One of a pod's ResourceClaims."""

    name: str  # Empty until it has been made from its template.
    template: str


class Progress(msgspec.Struct, gc=False):
    """Saves repeating a write before the watch shows its effect. Losing it in a restart changes no result."""

    reported: bool = False  # The scheduler has had it as an ask.
    cleared_use: int = 0  # The allocation that was found bindable together with the rest of its gang.
    bound: bool = False
    marked_as_disrupted: bool = False
    deleted: bool = False
    failed: bool = False
    provisioning_use: int = 0  # The allocation for which its volumes have been asked for.
    allocating: object = None  # How far the writing of its ResourceClaims has got.
    verdict: PodVerdict | None = None
    warned: bool = False
    warned_of_app: bool = False
    surveyed: object = None  # Its standing when the reason for its wait was last worked out,
    surveyed_at: int = 0
    told: object = None  # and the reason that its latest event gives.
    told_at: int = 0
    in_condition: object = None  # The reason that its condition gives.
    warned_of_limit: int | None = None  # The updated limit that its own deadline cuts short.


class PodFacts(msgspec.Struct, kw_only=True, gc=False):
    uid: str
    namespace: str
    name: str
    version: str
    created: int
    node: str  # Or the one for which another scheduler has nominated it.
    finished: bool
    deleting: bool
    resources: Resources
    priority: int
    static: bool
    progress: Progress
    claims: tuple[NamedClaim, ...] = ()
    unscheduled_for: str = ""  # The reason in its PodScheduled condition.
    identity: PodOwnership | None = None  # Only our own pods have one, or any of what follows.
    gates: tuple[str, ...] = ()
    placeholder: bool = False
    task_group: str = ""
    gang: GangSpec | None = None
    membership: Membership | None = None  # Of a native gang.
    attempt: int = 0
    run: str = ""  # The same for the pods of one attempt at a JobSet, or else of one controller.
    bound_at: int = 0  # For a member of a native gang, if its condition says.
    owner_pod: str = ""  # The UID of a placeholder's first pod, or of a Spark executor's driver.
    controller: str = ""  # The UID of its Job, or of whatever else made it.
    controller_name: str = ""  # With its kind.
    is_driver: bool = False  # It makes the rest of its gang once it runs.
    nominated: str = ""
    replaced_at_once: bool = False  # If it fails, its controller makes another, without end.
    required_node: str = ""
    allow_preemption: bool | None = None
    preempts: bool = True
    time_limit_ms: int = 0
    started: int = 0  # When the kubelet took it on, from which its deadline counts.
    priority_class: str = ""
    scheduler: str = ""
    pull_secrets: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    gang_warnings: tuple[str, ...] = ()

    @property
    def unschedulable(self) -> bool:
        """It has the condition that autoscalers look for."""
        return self.unscheduled_for == "Unschedulable"

    @property
    def makers(self) -> Iterator[tuple[object, str]]:
        """The name and UID of its controller, and of its native gang's Job or JobSet."""
        yield self.controller_name, self.controller
        for each in (self.membership, self.membership.workload) if self.membership else ():
            if each and each.uid:
                yield each.key, each.uid

    @property
    def waiting(self) -> bool:
        """It is ready to be given a node."""
        return not (self.node or self.finished or self.deleting or self.gates or self.progress.verdict)


def read_facts(
    pod: Pod, scheduler_names: Collection[str], unique_ids: bool = False, namespaced_ids: bool = False
) -> PodFacts:
    meta, spec = pod.metadata, pod.spec
    owners = {owner.kind: owner.uid for owner in meta.owner_references}
    facts = PodFacts(
        uid=meta.uid,
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        version=meta.resource_version,
        created=parse_time(meta.creation_timestamp),
        node=sys.intern(spec.node_name),
        finished=pod.status.phase in ("Succeeded", "Failed"),
        deleting=meta.deletion_timestamp is not None,
        resources=_shared(tuple(pod_resources(pod).items())),
        priority=spec.priority,
        static="Node" in owners,
        progress=Progress(),
    )
    if spec.resource_claims:
        facts.claims = _claims(pod)
        facts.unscheduled_for = next((each.reason for each in pod.status.conditions if each.type == "PodScheduled"), "")
    if spec.scheduler_name not in scheduler_names or facts.static:
        if not (facts.node or facts.deleting):
            facts.node = pod.status.nominated_node_name  # Its victims are leaving, and the room is not ours to give.
        return facts
    facts.identity, warnings = annotations.read_identity(meta, unique_ids, namespaced_ids)
    facts.gang, gang_warnings = read_gang(meta.annotations)
    facts.gates = tuple(gate.name for gate in spec.scheduling_gates)
    facts.placeholder = annotations.is_placeholder(meta)
    facts.task_group = meta.annotations.get(annotations.TASK_GROUP_NAME, "")
    if not facts.placeholder and (membership := read_membership(pod, gang_warnings)):
        facts.membership, facts.gang, facts.task_group = membership, None, membership.task
    facts.attempt = read_attempt(meta)
    facts.owner_pod = owners.get("Pod", "")
    for owner in meta.owner_references:
        if owner.controller:
            facts.controller, facts.controller_name = owner.uid, sys.intern(f"{owner.kind}/{owner.name}")
    facts.run = read_run(meta) or facts.controller
    facts.is_driver = meta.labels.get("spark-role") == "driver"
    facts.nominated = pod.status.nominated_node_name
    facts.replaced_at_once = not owners.keys().isdisjoint(_KEEPERS)
    facts.required_node = _pinned_node(pod) if "DaemonSet" in owners else ""
    facts.allow_preemption = annotations.allows_preemption(meta)
    facts.preempts = spec.preemption_policy != "Never"
    facts.time_limit_ms = spec.active_deadline_seconds * 1000
    facts.started = parse_time(pod.status.start_time)
    facts.priority_class = spec.priority_class_name
    facts.scheduler = sys.intern(spec.scheduler_name)
    facts.pull_secrets = tuple(secret.name for secret in spec.image_pull_secrets)
    for condition in pod.status.conditions:
        if condition.type == "PodScheduled":
            facts.unscheduled_for = condition.reason
            facts.bound_at = parse_time(condition.last_transition_time) if facts.node and facts.membership else 0
    if not facts.node and not facts.placeholder:
        facts.warnings = (*warnings, *annotations.spelling_warnings(meta))
        facts.gang_warnings = tuple(gang_warnings)
    return facts


def read_outcome(pod: Pod) -> tuple[int, Outcome]:
    """When and how a finished pod ended."""
    ends = [each.state.terminated for each in pod.status.container_statuses if each.state and each.state.terminated]
    ended_at = max((parse_time(end.finished_at) for end in ends), default=parse_time(pod.metadata.creation_timestamp))
    if pod.status.phase == "Succeeded":
        return ended_at, Outcome("succeeded")
    failure = next((end for end in ends if end.exit_code), None)
    status = "cancelled" if pod.metadata.deletion_timestamp else "failed"
    reason = pod.status.reason or (failure.reason if failure else "")
    return ended_at, Outcome(
        "timed-out" if reason == "DeadlineExceeded" else status, failure.exit_code if failure else 0, reason[:100]
    )


def parse_time(text: str | None) -> int:
    return int(datetime.fromisoformat(text).timestamp() * 1000) if text else 0


@lru_cache(maxsize=4096)
def _shared(amounts: tuple[tuple[str, int], ...]) -> Resources:
    return dict(amounts)


def _claims(pod: Pod) -> tuple[NamedClaim, ...]:
    """A status that names no claim says that the pod needs none for that entry."""
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    return tuple(
        NamedClaim(each.resource_claim_name or made.get(each.name, ""), each.resource_claim_template_name)
        for each in pod.spec.resource_claims
        if each.resource_claim_name or made.get(each.name) != ""
    )


def _pinned_node(pod: Pod) -> str:
    """The DaemonSet controller names each pod's node in its affinity."""
    affinity = pod.spec.affinity and pod.spec.affinity.node_affinity
    required = affinity and affinity.required_during_scheduling_ignored_during_execution
    fields = [match for term in required.node_selector_terms for match in term.match_fields] if required else []
    names = [each.values[0] for each in fields if (each.key, each.operator) == ("metadata.name", "In") and each.values]
    return names[-1] if names else ""
