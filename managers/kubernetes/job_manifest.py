"""A job as Kubernetes objects: an Indexed Job that is a gang, and the Service by which its members find rank 0."""

import math
import re
from typing import Any

import msgspec
import yaml

from ...events.errors import MusterError, quoted
from ...events.resources import GPU, MEMORY, VCORE, Resources
from ..local.environment import MASTER_ADDR, inheritable, rank_variables
from ..local.spec import JobSpec, MemberGroup
from .annotations import GANG, QUEUE
from .quantities import CPU

SCHEDULER_NAME = "muster"
MASTER_PORT = 29500  # PyTorch's usual one. Each pod has an address of its own.
MAX_NAME_CHARACTERS = 59  # A pod's host name adds a hyphen and its rank, and may have 63.

Manifest = dict[str, Any]

_NAME = re.compile(r"[a-z]([a-z0-9-]*[a-z0-9])?")
_JOB_PREFIX = "batch.kubernetes.io/"
_RANK = f"metadata.annotations['{_JOB_PREFIX}job-completion-index']"
_FAILURES = f"metadata.annotations['{_JOB_PREFIX}job-index-failure-count']"
_UID = f"metadata.labels['{_JOB_PREFIX}controller-uid']"
# Kubernetes counts failures from 0, and cannot add.
_COUNT_ATTEMPT = ("/bin/sh", "-c", 'export MUSTER_ATTEMPT=$((MUSTER_ATTEMPT + 1)); exec "$@"', "sh")

# Any other field is refused, so that a new one is never dropped in silence.
_CARRIED = ("name", "groups", "directory", "queue", "time_limit_seconds", "grace_seconds", "retries")
_NEEDLESS = ("gather_timeout_seconds", "signal_seconds")  # The gang holds nothing while it waits; `signal` is refused.
_NO_DEPENDENCIES = "a Job cannot wait for another; use `kubectl wait` first"
_NO_FILES = "output goes to the pods' logs"
_REASONS = {
    "array": "submit each element as a job",
    "after": _NO_DEPENDENCIES,
    "after_any": _NO_DEPENDENCIES,
    "after_failure": _NO_DEPENDENCIES,
    "begin": "a Job starts as soon as it has room",
    "priority": "pods take theirs from a PriorityClass",
    "signal": "a pod gets only TERM, and then its grace period",
    "output": _NO_FILES,
    "error": _NO_FILES,
}


def job_manifests(spec: JobSpec, image: str, namespace: str = "") -> list[Manifest]:
    """The Job comes first. An empty `spec.directory` leaves it to the image."""
    if refusals := _refusals(spec):
        raise MusterError(f"this cannot carry over to Kubernetes. {'. '.join(refusals)}")
    (group,) = spec.groups
    metadata = {"name": spec.name, **({"namespace": namespace} if namespace else {})}
    job = {
        "completionMode": "Indexed",
        "completions": group.count,
        "parallelism": group.count,
        "backoffLimit": spec.retries,
        **({"backoffLimitPerIndex": spec.retries} if spec.retries else {}),  # It gives each pod the count so far.
        # Being preempted uses up no retry.
        "podFailurePolicy": {
            "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
        },
        "template": {
            "metadata": {"annotations": {GANG: "true", **({QUEUE: spec.queue} if spec.queue else {})}},
            "spec": _pod(spec, group, image),
        },
    }
    manifests = [{"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job}]
    if group.count > 1:
        service = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {f"{_JOB_PREFIX}job-name": spec.name},
        }
        manifests.append({"apiVersion": "v1", "kind": "Service", "metadata": dict(metadata), "spec": service})
    return manifests


def as_yaml(manifests: list[Manifest]) -> str:
    return yaml.dump_all(manifests, Dumper=_KubectlDumper, sort_keys=False, width=116)


class _KubectlDumper(yaml.SafeDumper):
    def represent_data(self, data: object) -> yaml.Node:
        """kubectl reads more words as numbers and truth values than PyYAML quotes, such as 1e-3 and y."""
        if isinstance(data, str) and re.fullmatch(r"[yYnN]|[-+.]*[0-9].*", data):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style="'")
        return super().represent_data(data)


def _refusals(spec: JobSpec) -> list[str]:
    plain = JobSpec()
    found = [
        f"{field.name}: {_REASONS.get(field.name, 'a Job has nothing like it')}"
        for field in msgspec.structs.fields(spec)
        if field.name not in (*_CARRIED, *_NEEDLESS) and getattr(spec, field.name) != getattr(plain, field.name)
    ]
    if not _NAME.fullmatch(spec.name) or len(spec.name) > MAX_NAME_CHARACTERS:
        found.append(
            f"name: {quoted(spec.name)} becomes a host name, so give a --name of up to {MAX_NAME_CHARACTERS} "
            "small letters, digits and inner hyphens that starts with a letter"
        )
    if len(spec.groups) > 1:
        found.append("groups: a Job's pods are all alike, so use one group, or write a JobSet")
    if spec.retries and len(spec.members) > 1:
        found.append("retries: a Job would start again only the member that failed, not the gang")
    if spec.directory and not spec.directory.startswith("/"):
        found.append(f"directory: {quoted(spec.directory)} is on this machine, so give an absolute path in the image")
    if any(group.need.get(GPU, 0) % 1 for group in spec.groups):
        found.append("gpu: Kubernetes gives a pod whole GPUs, so ask for 1; only local jobs can share one")
    for kind in dict.fromkeys(kind for group in spec.groups for kind in group.need):
        if kind not in (VCORE, MEMORY, "ephemeral-storage") and "/" not in kind and not kind.startswith("hugepages-"):
            found.append(f"resources: {kind} needs a domain, as in example.com/{kind}")
    return found


def _pod(spec: JobSpec, group: MemberGroup, image: str) -> Manifest:
    requests = _quantities(group.need)
    limits = {kind: amount for kind, amount in requests.items() if kind != CPU}
    container = {
        "name": "main",
        "image": image,
        "command": [_literal(word) for word in (*(_COUNT_ATTEMPT if spec.retries else ()), *group.command)],
        **({"workingDir": spec.directory} if spec.directory else {}),
        "env": _env(spec, group),
        "resources": {"requests": requests, **({"limits": limits} if limits else {})},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    return {
        "schedulerName": SCHEDULER_NAME,
        "restartPolicy": "Never",
        **({"subdomain": spec.name} if group.count > 1 else {}),
        # The Job's own deadline would count the wait for room.
        **({"activeDeadlineSeconds": math.ceil(spec.time_limit_seconds)} if spec.time_limit_seconds else {}),
        "terminationGracePeriodSeconds": math.ceil(spec.grace_seconds),
        "containers": [container],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],  # The usual 64 MiB is too little for PyTorch.
    }


def _env(spec: JobSpec, group: MemberGroup) -> list[Manifest]:
    gpus = int(group.need.get(GPU, 0))
    own = {
        **rank_variables(_RANK, group.count, gpus, own_node=True),
        "MASTER_ADDR": f"{spec.name}-0.{spec.name}" if group.count > 1 else MASTER_ADDR,
        "MASTER_PORT": str(MASTER_PORT),
        **({} if gpus else {"CUDA_VISIBLE_DEVICES": ""}),
        "MUSTER_JOB": spec.name,
        "MUSTER_JOB_ID": _UID,
        "MUSTER_GROUP": group.name,
        "MUSTER_GROUP_RANK": _RANK,
        "MUSTER_ATTEMPT": _FAILURES if spec.retries else "1",
    }
    return [
        {"name": name, "value": _literal(value)}
        for name, value in inheritable(group.env).items()
        if name not in (*own, "CUDA_VISIBLE_DEVICES")
    ] + [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": value}}}
        if value in (_RANK, _FAILURES, _UID)
        else {"name": name, "value": value}
        for name, value in own.items()
    ]


def _quantities(need: Resources) -> dict[str, str]:
    return {CPU if kind == VCORE else kind: _quantity(kind, int(amount)) for kind, amount in need.items()}


def _quantity(kind: str, amount: int) -> str:
    if kind == VCORE:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    units = {"Gi": 1 << 30, "Mi": 1 << 20} if kind == MEMORY else {}
    return next((f"{amount // size}{unit}" for unit, size in units.items() if amount % size == 0), str(amount))


def _literal(text: str) -> str:
    """The kubelet would replace $(NAME) by a variable, and $$ by $."""
    return re.sub(r"\$(?=[$(])", "$$", text)
