"""Where in an object its pods are described: in the object itself, in one template, or anywhere in a custom one."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..objects import Described, Meta
from .review import Json, NotAdmitted, Pointer, ReviewedKind

MAX_DEPTH = 64
_TEMPLATE = ("spec", "template")
BUILT_IN: dict[tuple[str, str], Pointer] = {
    ("", "Pod"): (),
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
    ("batch", "Job"): _TEMPLATE,
}


def metadata_of(item: Json) -> Meta:
    return msgspec.convert({"metadata": item.get("metadata") or {}}, Described).metadata


def pod_templates(kind: ReviewedKind, item: Json) -> dict[Pointer, Meta]:
    """The metadata of each. A pod is its own template."""
    pointer = BUILT_IN.get((kind.group, kind.kind))
    if pointer is None:
        return {at: metadata_of(part) for at, part in mappings_in(item) if at and _has_containers(part)}
    found: Any = item
    for key in pointer:
        found = found.get(key) if isinstance(found, dict) else None
    return {pointer: metadata_of(found)} if isinstance(found, dict) else {}


def mappings_in(item: Json) -> Iterator[tuple[Pointer, Json]]:
    """Every mapping at any depth, outside the status, which only reports."""
    return _walk((), {key: part for key, part in item.items() if key != "status"})


def _walk(pointer: Pointer, part: Json | list[Any]) -> Iterator[tuple[Pointer, Json]]:
    if len(pointer) > MAX_DEPTH:
        raise NotAdmitted(f"{pointer[0]} is nested more than {MAX_DEPTH} levels deep, which is too deep to check")
    if isinstance(part, dict):
        yield pointer, part
    for key, child in part.items() if isinstance(part, dict) else enumerate(part):
        if child and isinstance(child, dict | list):
            yield from _walk((*pointer, str(key)), child)


def _has_containers(part: Json) -> bool:
    return isinstance(spec := part.get("spec"), dict) and isinstance(spec.get("containers"), list)
