"""The pods that an object stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from ....events.constraints import Constraints
from ....events.errors import MusterError
from ....events.resources import Resources
from ..annotations import APP_ID, QUEUE
from ..constraints import template_constraints
from ..objects import Meta, Pod
from ..resources import pod_resources
from .fields import Field, texts

RAY_GANG_LABEL = "ray.io/gang-scheduling-enabled"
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

    @property
    def meta(self) -> Meta:
        return Meta(labels=texts(self.labels), annotations=texts(self.annotations))


def measure(spec: dict[str, Any], at: Field) -> tuple[Resources, Constraints]:
    try:
        return pod_resources(msgspec.convert({"spec": spec}, Pod, strict=False)), template_constraints(spec)
    except (msgspec.ValidationError, MusterError) as error:
        raise at.error(str(error).replace("`$.", "`")) from None


def templates_in(document: Field) -> list[PodTemplate]:
    """Pod templates are known by their shape, which serves Kubernetes' own kinds, Ray, Kubeflow and most others."""
    kind = document["kind"].text()
    if kind == "Pod":
        return [_template("", document)]
    found = list(_search(document["spec"] or document["template"], ""))
    if kind in _UNCOUNTED:
        found = [replace(template, count=None) for template in found]
    if document["apiVersion"].text().startswith("ray.io/"):
        found = [_as_kuberay_makes_it(template, document) for template in found]
    return found


def _search(field: Field, role: str) -> Iterator[PodTemplate]:
    if field.is_list:
        for item in field.items():
            name = (item["groupName"] or item["name"]) if item.is_mapping else None
            yield from _search(item, name.text() if name and not (name.is_mapping or name.is_list) else role)
    elif field.is_mapping:
        if field["spec"].is_mapping and "containers" in field["spec"].entries():
            yield _template(role, field)
            return
        for key, child in field.entries().items():
            if child.is_mapping or child.is_list:
                named = key if field.path.endswith("ReplicaSpecs") else _ROLES.get(key, role)
                for template in _search(child, named):
                    yield replace(template, count=(template.count or 0) * _copies(field))


def _copies(field: Field) -> int:
    replicas, parallelism, hosts = (field[name].count(1) for name in _MULTIPLIERS)
    return replicas * min(parallelism, field["completions"].count(parallelism)) * hosts


def _template(role: str, field: Field) -> PodTemplate:
    spec = field["spec"]
    containers = spec["containers"].items()
    size, constraints = measure(spec.data() or {}, spec)
    # Without an image it is a pod template for spark-submit, whose settings name the scheduler.
    partial = not any(container["image"] for container in containers)
    labels, annotations = field["metadata"]["labels"].entries(), field["metadata"]["annotations"].entries()
    named = spec["schedulerName"].text() not in ("", "default-scheduler")
    return PodTemplate(role, field, 1, labels, annotations, size, constraints, named or partial, has_own_id=partial)


def _as_kuberay_makes_it(template: PodTemplate, document: Field) -> PodTemplate:
    labels = document["metadata"]["labels"].entries()
    copied = {key: labels[key] for key in (APP_ID, QUEUE) if key in labels}
    return replace(
        template,
        labels={**template.labels, **copied},
        finds_scheduler=True,
        may_be_first=template.role == "head",
        groups_generated=RAY_GANG_LABEL in labels,
    )
