"""Pods with one application id are one application, whose first pod fixes its queue and its gang for all."""

from collections.abc import Iterator

from ....events.commands import Gang
from ..annotations import read_identity
from ..objects import Meta
from ..settings import ClusterSettings
from .fields import WARNING, Finding
from .gangs import application_of, gang_of
from .templates import same_queue
from .workloads import LintedPods


def check_shared_ids(everyone: list[LintedPods], settings: ClusterSettings) -> Iterator[Finding]:
    by_id: dict[str, list[LintedPods]] = {}
    for pods in everyone:
        template = pods.template
        is_generated = not application_of(template)
        if template.membership or (is_generated and (template.has_own_id or settings.unique_ids)):
            continue
        if template.queue or not is_generated:
            meta = template.meta
            meta = Meta(namespace=pods.workload.source.namespace, labels=meta.labels, annotations=meta.annotations)
            by_id.setdefault(read_identity(meta, namespaced_ids=settings.namespaced_ids)[0].app, []).append(pods)
    for sharing in by_id.values():
        told: set[tuple[str, ...]] = set()  # Once is enough for many pods that are alike.
        first = next((pods for pods in sharing if pods.template.queue), sharing[0])
        for pods in sharing:
            if pods is not first and (differences := _differences(pods, first)) and differences not in told:
                told.add(differences)
                yield pods.finding(pods.template.at.line, WARNING, _message(pods, first, differences))


def _differences(pods: LintedPods, first: LintedPods) -> tuple[str, ...]:
    source, other = pods.workload.source, first.workload.source
    queue, first_queue = pods.template.queue, first.template.queue
    found = []
    if not source.may_share_namespace(other):
        found.append(f"namespace ({source.namespace}, not {other.namespace})")
    if queue and not same_queue(queue, first_queue):
        found.append(f"queue ({queue}, not {first_queue})")
    gang, first_gang = _gang(pods), _gang(first)
    if gang != first_gang and ((gang and first_gang) or _is_a_stranger(first if gang else pods)):
        found.append("gang")
    return tuple(found)


def _gang(pods: LintedPods) -> Gang | None:
    return next((spec.gang for spec in map(gang_of, pods.workload.templates) if spec), None)


def _is_a_stranger(pods: LintedPods) -> bool:
    """A bare pod with no task group is often a helper that a driver made."""
    workload = pods.workload
    return workload.source.kind != "Pod" and not any(each.has_task_groups for each in workload.templates)


def _message(pods: LintedPods, first: LintedPods, differences: tuple[str, ...]) -> str:
    app, file = application_of(pods.template), first.workload.source.file
    shared = f"the application id {app}" if app else "its namespace's generated application id"
    other = str(first) + f" in {file}" * (file != pods.workload.source.file)
    advice = "make them agree" if pods.workload is first.workload else "give each an applicationId of its own"
    return (
        f"it shares {shared} with {other} but differs in {' and '.join(differences)}; "
        f"while both run, the first pod decides for all, so {advice}"
    )
