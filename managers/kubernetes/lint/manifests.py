"""Read manifests and run every check on them. One application's pods may be spread over several."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ....config.yaml_text import YamlError, parse_documents
from ..annotations import TASK_GROUPS
from ..task_groups import GangSpec
from .fields import ERROR, WARNING, Field, Finding
from .gangs import application_of, check_member, check_whole, gang_of
from .metadata import Remark, check_namespace, check_owner, check_priority_class, check_template
from .spark import spark_templates
from .templates import PodTemplate, templates_in


@dataclass(frozen=True)
class Workload:
    file: str
    kind: str
    subject: str
    templates: list[PodTemplate]


@dataclass
class Linter:
    workloads: list[Workload] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    _findings: list[Finding] = field(default_factory=list)

    def read(self, file: str, text: str) -> None:
        """Raises `YamlError` if it is not YAML at all."""
        repeats: list[YamlError] = []
        documents = parse_documents(text, repeats=repeats)
        self.files.append(file)
        self._note(file, "", (Remark(each.line, WARNING, f"{each.problem}; the last counts") for each in repeats))
        if not documents:
            self._note(file, "", [Remark(0, WARNING, "it is empty, so nothing was checked")])
        for node in documents:
            self._read_object(file, Field(node, node.line))

    def unreadable(self, file: str, line: int, problem: str) -> None:
        self.files.append(file)
        self._note(file, "", [Remark(line, ERROR, problem)])

    def findings(self) -> list[Finding]:
        """By file and line."""
        order = {file: number for number, file in enumerate(self.files)}
        found = dict.fromkeys((*self._findings, *self._gang_findings()))
        return sorted(found, key=lambda finding: (order[finding.file], finding.line))

    def _note(self, file: str, subject: str, remarks: Iterable[Remark]) -> None:
        self._findings += _located(file, subject, remarks)

    def _read_object(self, file: str, document: Field) -> None:
        subject = ""
        try:
            kind = document["kind"].text() if document.is_mapping else ""
            if not kind:
                raise YamlError(document.line, "this is not a Kubernetes object: it has no kind")
            subject = (
                f"{kind} {document['metadata']['name'].text() or document['metadata']['generateName'].text()}".strip()
            )
            if kind.endswith("List") and document["items"].is_list:
                for item in document["items"].items():
                    self._read_object(file, item)
            elif kind == "Namespace":
                self._note(file, subject, check_namespace(document))
            elif kind == "PriorityClass":
                self._note(file, subject, check_priority_class(document))
            elif kind != "CustomResourceDefinition":
                self._read_workload(Workload(file, kind, subject, _templates(kind, document)), document)
        except YamlError as error:
            self._note(file, subject, [Remark(error.line, ERROR, error.problem)])

    def _read_workload(self, workload: Workload, document: Field) -> None:
        self._note(workload.file, workload.subject, check_owner(document, workload.templates))
        for template in workload.templates:
            self._note(workload.file, _subject(workload, template), check_template(template))
        if workload.templates:
            self.workloads.append(workload)

    def _gang_findings(self) -> Iterator[Finding]:
        by_application: dict[str, list[Workload]] = {}
        for workload in self.workloads:
            for app in dict.fromkeys(filter(None, map(application_of, workload.templates))):
                by_application.setdefault(app, []).append(workload)
        definitions = {app: _definitions(workloads) for app, workloads in by_application.items()}
        for workload in self.workloads:
            own = _definitions([workload])
            apps = [application_of(template) for template in workload.templates]
            for template, app in zip(workload.templates, apps, strict=True):
                gangs = own[:1] or definitions.get(app, [])
                if len(gangs) > 1:
                    message = f"the manifests given define {len(gangs)} different gangs for application {app}"
                    remarks: Iterable[Remark] = [Remark(template.at.line, WARNING, f"{message}; check them apart")]
                elif not gangs and _has_broken_definition(workload, template):
                    continue
                else:
                    remarks = check_member(template, gangs[0] if gangs else None)
                yield from _located(workload.file, _subject(workload, template), remarks)
            # Bare pods, and objects that share an id, may well be only a part of their application.
            if workload.kind != "Pod" and all(len(by_application[app]) == 1 for app in apps if app):
                yield from _located(workload.file, workload.subject, check_whole(workload.templates))


def _templates(kind: str, document: Field) -> list[PodTemplate]:
    if kind == "SparkApplication":
        return spark_templates(document, document["spec"])
    if kind == "ScheduledSparkApplication":
        return spark_templates(document, document["spec"]["template"])
    return templates_in(document)


def _definitions(workloads: list[Workload]) -> list[GangSpec]:
    gangs = (gang_of(template) for workload in workloads for template in workload.templates)
    return list({gang.annotations[TASK_GROUPS]: gang for gang in gangs if gang}.values())


def _has_broken_definition(workload: Workload, template: PodTemplate) -> bool:
    """That is reported where it stands, and once is enough."""
    return any(TASK_GROUPS in other.annotations for other in workload.templates if other is not template)


def _subject(workload: Workload, template: PodTemplate) -> str:
    return f"{workload.subject}, {template.role}" if template.role else workload.subject


def _located(file: str, subject: str, remarks: Iterable[Remark]) -> Iterator[Finding]:
    return (Finding(file, line, severity, subject, message) for line, severity, message in remarks)
