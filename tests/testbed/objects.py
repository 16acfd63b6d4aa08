"""Kubernetes objects, as dicts, with only what a test cares about spelt out."""

import json

Y = "yunikorn.apache.org/"


def node(name, cpu="4", memory="16Gi", labels=None, extra=None, **spec):
    """A node with no kubelet behind it. `extra` is more allocatable resources."""
    room = {"cpu": cpu, "memory": memory, "pods": "110", **(extra or {})}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod(name, cpu="1", memory="128Mi", app="", queue="", labels=None, annotations=None, **spec):
    """Other keywords are fields of its spec, such as `nodeSelector` or `schedulerName`."""
    ours = {key: value for key, value in (("applicationId", app), ("queue", queue)) if value}
    container = {"name": "main", "image": "example", "resources": {"requests": {"cpu": cpu, "memory": memory}}}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "labels": {**ours, **(labels or {})}, "annotations": annotations or {}},
        "spec": {"schedulerName": "muster", "containers": [container], "automountServiceAccountToken": False, **spec},
    }


def gang(members, parameters="", cpu="1", memory="128Mi", group="workers", **more):
    """The annotations of a pod in a gang with one task group."""
    groups = [{"name": group, "minMember": members, "minResource": {"cpu": cpu, "memory": memory}, **more}]
    annotations = {Y + "task-group-name": group, Y + "task-groups": json.dumps(groups)}
    return {**annotations, Y + "schedulingPolicyParameters": parameters} if parameters else annotations


def queues(*children, create=False):
    """A `queues.yaml` with these queues below root. Anyone may submit, and a pod names its queue."""
    root = {"name": "root", "submitacl": "*", "queues": [{"name": c} if isinstance(c, str) else c for c in children]}
    rules = [{"name": "provided", "create": create}]
    return json.dumps({"partitions": [{"name": "default", "placementrules": rules, "queues": [root]}]}, indent=1)


def job(name, template, pods):
    spec = {**template["spec"], "restartPolicy": "Never"}
    metadata = {key: template["metadata"][key] for key in ("labels", "annotations")}
    return {
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"parallelism": pods, "completions": pods, "template": {"metadata": metadata, "spec": spec}},
    }
