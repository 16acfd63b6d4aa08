"""The pods that hold a gang's room until its own pods take it."""

import hashlib
import re
from typing import Any

from . import annotations
from .pods import PodFacts
from .settings import ClusterSettings
from .task_groups import GangSpec, GroupSpec

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_NOT_IN_A_NAME = re.compile(r"[^a-z0-9]")


def placeholder_name(app_id: str, group: str, index: int) -> str:
    """Always the same, so that creating it a second time, after a crash, makes no second pod."""
    suffix = hashlib.blake2b(repr((app_id, group, index)).encode(), digest_size=5).hexdigest()
    return _NOT_IN_A_NAME.sub("-", f"tg-{app_id[:28]}-{group[:20]}-{suffix}".lower())


def placeholder_pod(
    name: str, first: PodFacts, gang: GangSpec, group: GroupSpec, settings: ClusterSettings
) -> dict[str, Any]:
    """It is owned by the application's first pod, so it is collected with that pod even if no scheduler runs."""
    assert first.identity
    ids = {annotations.APP_ID: first.identity.app, annotations.QUEUE: first.identity.queue}
    resources = {kind: str(amount) for kind, amount in group.min_resource.items()}
    container = {
        "name": "pause",
        "image": settings.placeholder_image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {
            "privileged": False,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    # The scheduler creates these pods, so a user could otherwise have it vouch for any identity or application.
    labels, notes = (_without_ours(values) for values in (group.labels, group.annotations))
    affinity = group.affinity
    if gang.gang.same_label_required:
        labels[annotations.PLACEHOLDER_OF] = hashlib.blake2b(first.identity.app.encode(), digest_size=8).hexdigest()
        affinity = _kept_together(affinity, gang.gang.same_label, labels[annotations.PLACEHOLDER_OF])
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": labels | {key: value for key, value in ids.items() if _LABEL_VALUE.fullmatch(value)},
            "annotations": {
                **notes,
                **gang.annotations,
                **ids,
                annotations.PLACEHOLDER: "true",
                annotations.OLD_PLACEHOLDER: "true",  # For going back to an older YuniKorn.
                annotations.TASK_GROUP_NAME: group.name,
            },
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": first.name, "uid": first.uid}],
        },
        "spec": {
            "schedulerName": first.scheduler,
            "containers": [container],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "priorityClassName": first.priority_class,
            "imagePullSecrets": [{"name": secret} for secret in first.pull_secrets],
            "nodeSelector": group.node_selector,
            "tolerations": group.tolerations,
            "affinity": affinity,
            "topologySpreadConstraints": group.topology_spread_constraints,
            "securityContext": {
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
                **settings.placeholder_ids,
            },
        },
    }


def _kept_together(affinity: dict[str, Any], topology_key: str, gang_label: str) -> dict[str, Any]:
    """So that an autoscaler sees what the gang needs. The scheduler itself has it from the gang."""
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    term = {"labelSelector": {"matchLabels": {annotations.PLACEHOLDER_OF: gang_label}}, "topologyKey": topology_key}
    own = affinity.get("podAffinity") or {}
    if not isinstance(own, dict) or not isinstance(terms := own.get(required) or [], list):
        return affinity  # The API server will say what is wrong with it.
    return {**affinity, "podAffinity": {**own, required: [*terms, term]}}


def _without_ours(values: dict[str, str]) -> dict[str, str]:
    reserved = (annotations.USER_INFO, annotations.USERNAME, annotations.APP_ID, annotations.QUEUE)
    return {key: value for key, value in values.items() if key not in reserved}
