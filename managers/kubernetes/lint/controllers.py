"""The pods of the controllers that make native gangs, with what each controller adds to its templates."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..groups.kinds import JOB, JOB_SET, LEADER_WORKER_SET, VOLCANO, GroupKind
from ..groups.membership import OF_JOB_SET, OF_LEADER_WORKER_SET, VOLCANO_ANNOTATIONS, VOLCANO_TASK
from .fields import Field
from .spark import spark_templates
from .templates import PodTemplate, api_group, read_template, templates_in, templates_under

# Whatever else has a pod template may well make a Job of it.
_MAKE_NO_JOBS = ("", "apps", "ray.io", "kubeflow.org")


class OwnGroup(NamedTuple):
    """The object that defines a workload's gang: the workload itself, or one that its controller makes."""

    kind: GroupKind
    at: Field
    spec: Any


def pods_of(document: Field, name: str) -> tuple[list[PodTemplate], OwnGroup | None]:
    group, kind, spec = api_group(document), document["kind"].text(), document["spec"]
    if kind in ("SparkApplication", "ScheduledSparkApplication"):
        return spark_templates(document, spec if kind == "SparkApplication" else spec["template"]), None
    if kind == "CronJob":
        kind, spec = "Job", spec["jobTemplate"]["spec"]
    if (group, kind) == (JOB.api_group, JOB.kind):
        return [replace(each, job=name) for each in templates_under(spec)], OwnGroup(JOB, spec, spec.data())
    if (group, kind) == (JOB_SET.api_group, JOB_SET.kind):
        return list(_of_job_set(spec, name)), OwnGroup(JOB_SET, spec, spec.data())
    if (group, kind) == (LEADER_WORKER_SET.api_group, LEADER_WORKER_SET.kind):
        return list(_of_leader_worker_set(spec, name)), OwnGroup(LEADER_WORKER_SET, spec, spec.data())
    if (group, kind) == ("batch.volcano.sh", "Job"):
        return list(_of_volcano_job(spec, name)), OwnGroup(VOLCANO, spec, _volcano_group(spec))
    templates = templates_in(document)
    if kind == "StatefulSet" and spec["podManagementPolicy"].text() != "Parallel":
        return [replace(each, later=max((each.count or 0) - 1, 0)) for each in templates], None
    return templates if group in _MAKE_NO_JOBS else [replace(each, job=name) for each in templates], None


def _of_job_set(spec: Field, name: str) -> Iterator[PodTemplate]:
    is_in_order = spec["startupPolicy"]["startupPolicyOrder"].text() == "InOrder"
    for number, job in enumerate(spec["replicatedJobs"].items()):
        role, waits = job["name"].text(), job["dependsOn"].items() or (is_in_order and number)
        labels = {OF_JOB_SET + "jobset-name": name, OF_JOB_SET + "replicatedjob-name": role}
        for each in templates_under(job, role):
            yield replace(each, added_labels=labels, later=(each.count or 0) if waits else 0)


def _of_leader_worker_set(spec: Field, name: str) -> Iterator[PodTemplate]:
    group, copies = spec["leaderWorkerTemplate"], spec["replicas"].count(1)
    workers = max(group["size"].count(1) - 1, 0)
    later = workers if spec["startupPolicy"].text() == "LeaderReady" else 0
    if not group["workerTemplate"]:
        raise group["workerTemplate"].error("it is missing; the workers need a pod template")
    parts = [("leader", "leaderTemplate", 1, 0), ("worker", "workerTemplate", workers, later)]
    for role, key, count, late in parts if group["leaderTemplate"] else [("", "workerTemplate", workers + 1, later)]:
        yield replace(
            read_template(role, group[key]),
            count=count * copies,
            later=late * copies,
            copies=copies,
            added_labels={OF_LEADER_WORKER_SET + "name": name},
        )


def _tasks(spec: Field) -> dict[str, Field]:
    tasks: dict[str, Field] = {}
    for number, task in enumerate(spec["tasks"].items()):
        if tasks.setdefault(task["name"].text() or f"default{number}", task) is not task:
            raise task["name"].error("another task has this name; rename one")
    return tasks


def _of_volcano_job(spec: Field, name: str) -> Iterator[PodTemplate]:
    for role, task in _tasks(spec).items():
        template, count = read_template(role, task["template"]), task["replicas"].count(0)
        scheduler = template.scheduler or spec["schedulerName"].text() or "volcano"
        yield replace(
            template,
            count=count,
            later=count if task["dependsOn"] else 0,
            scheduler=scheduler,
            finds_scheduler=scheduler != "default-scheduler",
            priority_class=template.priority_class or spec["priorityClassName"].text(),
            added_annotations={VOLCANO_ANNOTATIONS[0]: name, VOLCANO_TASK: role},
        )


def _volcano_group(spec: Field) -> dict[str, Any]:
    """With the defaults of Volcano's webhook."""
    tasks, least = _tasks(spec), {}
    for role, task in tasks.items():
        policy = task["partitionPolicy"]
        partitioned = policy["minPartitions"].count(0) * policy["partitionSize"].count(0)
        least[role] = task["minAvailable"].count(partitioned or task["replicas"].count(0))
    members = spec["minAvailable"].count(0) or sum(least.values())
    is_meant = members == sum(least.values()) or any(task["minAvailable"] for task in tasks.values())
    return {
        "minMember": members,
        "minTaskMember": least if is_meant else None,
        "queue": spec["queue"].text(),
        "networkTopology": spec["networkTopology"].data() or None,
        "subGroupPolicy": [task["partitionPolicy"].data() for task in tasks.values() if task["partitionPolicy"]],
    }
