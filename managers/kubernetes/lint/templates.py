"""The pods that an object stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from functools import cached_property
from typing import Any

import msgspec

from ....events.constraints import Constraints
from ....events.errors import MusterError
from ....events.resources import Resources
from ..annotations import APP_ID, QUEUE, TASK_GROUP_NAME, TASK_GROUPS, read_identity
from ..constraints import template_constraints
from ..groups.kinds import COSCHEDULING, UPSTREAM, VOLCANO
from ..groups.membership import COSCHEDULING_LABEL, VOLCANO_ANNOTATIONS, Membership, read_membership
from ..objects import Meta, Owner, Pod, PodSpec, SchedulingGroup
from ..resources import pod_resources
from .fields import Field, texts

RAY_GANG_LABEL = "ray.io/gang-scheduling-enabled"
JOINED_BY = {
    UPSTREAM: "spec.schedulingGroup.podGroupName",
    COSCHEDULING: f"the label {COSCHEDULING_LABEL}",
    VOLCANO: f"the annotation {VOLCANO_ANNOTATIONS[0]}",
}
_MULTIPLIERS = ("replicas", "parallelism", "numOfHosts")
_ROLES = {"headGroupSpec": "head", "submitterPodTemplate": "submitter", "masterSpec": "master", "workerSpec": "worker"}
_UNCOUNTED = ("DaemonSet", "PodTemplate", "TrainingRuntime", "ClusterTrainingRuntime")


@dataclass(frozen=True)
class PodTemplate:
    """Pods that are all alike."""

    role: str  # Such as "driver" or "Worker". Empty if the object has one kind of pod.
    at: Field
    count: int | None  # How many run at once, if the manifest says.
    labels: dict[str, Field]
    annotations: dict[str, Field]
    size: Resources
    constraints: Constraints
    finds_scheduler: bool  # It names a scheduler, or something will name one for it.
    size_note: str = ""  # How the size comes about, where that is not plain to see.
    has_own_id: bool = False  # Its framework gives each run an application id.
    may_be_first: bool = True  # An application's first pod defines its gang.
    groups_generated: bool = False  # Its operator writes the task groups.
    scheduler: str = ""
    priority_class: str = ""
    pod_group: str = ""  # The upstream PodGroup that its spec names.
    job: str = ""  # The Job that owns its pods.
    is_indexed: bool = False
    has_claims: bool = False
    later: int = 0  # How many of them are made only once another pod runs.
    copies: int = 1  # The groups of a LeaderWorkerSet, over which `count` is spread.
    added_labels: dict[str, str] = dataclass_field(default_factory=dict)  # By its controller.
    added_annotations: dict[str, str] = dataclass_field(default_factory=dict)

    @property
    def meta(self) -> Meta:
        return Meta(labels=texts(self.labels), annotations=texts(self.annotations))

    def pod(self, without: tuple[str, ...] = ()) -> Pod:
        """As much of it as says which gang it joins, without those annotations."""
        annotations = {key: value.text() for key, value in self.annotations.items() if key not in without}
        meta = Meta(
            labels=texts(self.labels) | self.added_labels,
            annotations=annotations | self.added_annotations,
            owner_references=(Owner("batch/v1", "Job", self.job),) if self.job else (),
        )
        return Pod(metadata=meta, spec=PodSpec(scheduling_group=SchedulingGroup(self.pod_group)))

    @cached_property
    def membership(self) -> Membership | None:
        return read_membership(self.pod(), [])

    @property
    def joins_at(self) -> Field:
        named = (self.labels.get(COSCHEDULING_LABEL), *map(self.annotations.get, VOLCANO_ANNOTATIONS))
        return next(filter(None, named), self.at)

    @cached_property
    def queue(self) -> str:
        return read_identity(self.meta)[0].queue

    @property
    def queue_at(self) -> Field:
        return self.labels.get(QUEUE) or self.annotations.get(QUEUE) or self.labels.get("queue") or self.at

    @property
    def has_task_groups(self) -> bool:
        return TASK_GROUPS in self.annotations or TASK_GROUP_NAME in self.annotations


def api_group(document: Field) -> str:
    return document["apiVersion"].text().rpartition("/")[0]


def same_queue(one: str, other: str) -> bool:
    """A short name is taken below a parent that depends on the placement rules."""
    one, other = sorted((one.lower(), other.lower()), key=len)
    return one == other or (not one.startswith("root.") and other.endswith(f".{one}"))


def measure(
    spec: dict[str, Any], at: Field, annotations: dict[str, str] | None = None
) -> tuple[Resources, Constraints]:
    try:
        size = pod_resources(msgspec.convert({"spec": spec}, Pod, strict=False))
        return size, template_constraints(spec, annotations)
    except (msgspec.ValidationError, MusterError) as error:
        raise at.error(str(error).replace("`$.", "`")) from None


def templates_in(document: Field) -> list[PodTemplate]:
    """Pod templates are known by their shape, which serves Kubernetes' own kinds, Ray, Kubeflow and most others."""
    kind = document["kind"].text()
    if kind == "Pod":
        owners = document["metadata"]["ownerReferences"].items()
        job = next((owner["name"].text() for owner in owners if owner["kind"].text() == "Job"), "")
        return [replace(read_template("", document), job=job)]
    found = list(templates_under(document["spec"] or document["template"]))
    if kind in _UNCOUNTED:
        found = [replace(template, count=None) for template in found]
    if document["apiVersion"].text().startswith("ray.io/"):
        found = [_as_kuberay_makes_it(template, document) for template in found]
    return found


def templates_under(field: Field, role: str = "") -> Iterator[PodTemplate]:
    if field.is_list:
        for item in field.items():
            name = (item["groupName"] or item["name"]) if item.is_mapping else None
            yield from templates_under(item, name.text() if name and not (name.is_mapping or name.is_list) else role)
    elif field.is_mapping:
        if field["spec"].is_mapping and "containers" in field["spec"].entries():
            yield read_template(role, field)
            return
        for key, child in field.entries().items():
            if child.is_mapping or child.is_list:
                named = key if field.path.endswith("ReplicaSpecs") else _ROLES.get(key, role)
                for template in templates_under(child, named):
                    is_indexed = template.is_indexed or field["completionMode"].data() == "Indexed"
                    yield replace(template, count=(template.count or 0) * _copies(field), is_indexed=is_indexed)


def _copies(field: Field) -> int:
    replicas, parallelism, hosts = (field[name].count(1) for name in _MULTIPLIERS)
    return replicas * min(parallelism, field["completions"].count(parallelism)) * hosts


def read_template(role: str, field: Field) -> PodTemplate:
    spec = field["spec"]
    containers = spec["containers"].items()
    size, constraints = measure(spec.data() or {}, spec, texts(field["metadata"]["annotations"].entries()))
    # Without an image it is a pod template for spark-submit, whose settings name the scheduler.
    partial = not any(container["image"] for container in containers)
    labels, annotations = field["metadata"]["labels"].entries(), field["metadata"]["annotations"].entries()
    scheduler = spec["schedulerName"].text()
    return PodTemplate(
        role,
        field,
        1,
        labels,
        annotations,
        size,
        constraints,
        finds_scheduler=partial or scheduler not in ("", "default-scheduler"),
        has_own_id=partial,
        scheduler=scheduler,
        has_claims=bool(spec["resourceClaims"].items()),
        priority_class=spec["priorityClassName"].text(),
        pod_group=spec["schedulingGroup"]["podGroupName"].text(),
    )


def _as_kuberay_makes_it(template: PodTemplate, document: Field) -> PodTemplate:
    labels = document["metadata"]["labels"].entries()
    copied = {key: labels[key] for key in (APP_ID, QUEUE) if key in labels}
    return replace(
        template,
        labels={**template.labels, **copied},
        finds_scheduler=True,
        may_be_first=template.role == "head",
        later=int(template.role == "submitter"),
        groups_generated=RAY_GANG_LABEL in labels,
    )
