"""Find the task groups that hold for each pod template, which another manifest of its application may define."""

from collections.abc import Iterable, Iterator

from ..annotations import TASK_GROUPS
from ..task_groups import GangSpec
from .fields import WARNING, Finding, Remark
from .gangs import application_of, check_member, check_whole, gang_of
from .templates import PodTemplate
from .workloads import Workload


def check_annotated_gangs(workloads: list[Workload]) -> Iterator[Finding]:
    by_application: dict[str, list[Workload]] = {}
    for workload in workloads:
        for app in dict.fromkeys(filter(None, map(application_of, _not_native(workload)))):
            by_application.setdefault(app, []).append(workload)
    definitions = {app: _definitions(sharing) for app, sharing in by_application.items()}
    for workload in workloads:
        own, templates = _definitions([workload]), _not_native(workload)
        apps = [application_of(template) for template in templates]
        for template, app in zip(templates, apps, strict=True):
            gangs = own[:1] or definitions.get(app, [])
            if len(gangs) > 1:
                message = f"the manifests given define {len(gangs)} different gangs for application {app}"
                remarks: Iterable[Remark] = [Remark(template.at.line, WARNING, f"{message}; check them apart")]
            elif not gangs and _has_broken_definition(workload, template):
                continue
            else:
                remarks = check_member(template, gangs[0] if gangs else None)
            yield from workload.source.locate(remarks, template.role)
        # Bare pods, and objects that share an id, may well be only a part of their application.
        if workload.source.kind != "Pod" and all(len(by_application[app]) == 1 for app in apps if app):
            yield from workload.source.locate(check_whole(templates))


def _not_native(workload: Workload) -> list[PodTemplate]:
    return [template for template in workload.templates if template.membership is None]


def _definitions(workloads: list[Workload]) -> list[GangSpec]:
    gangs = (gang_of(template) for workload in workloads for template in workload.templates)
    return list({gang.annotations[TASK_GROUPS]: gang for gang in gangs if gang}.values())


def _has_broken_definition(workload: Workload, template: PodTemplate) -> bool:
    """That is reported where it stands, and once is enough."""
    return any(TASK_GROUPS in other.annotations for other in workload.templates if other is not template)
