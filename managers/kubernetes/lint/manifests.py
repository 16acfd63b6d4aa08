"""Read manifests and run every check on them. One application's pods may be spread over several."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from ....config.yaml_text import YamlError, parse_documents
from ....events.config import PartitionConfig
from ....events.errors import MusterError
from ..annotations import TASK_GROUPS, namespace_tags
from ..groups.kinds import JOB
from ..objects import ConfigMap
from ..settings import CONFIG_MAPS, ClusterSettings, read_settings
from . import native_gangs
from .annotated_gangs import check_annotated_gangs
from .claims import CLAIM_KINDS, check_claim
from .controllers import pods_of
from .fields import ERROR, WARNING, Field, Finding, Remark, texts
from .gangs import application_of, gang_of
from .group_fields import check_fields, check_unknown_api, pod_group_kind
from .metadata import check_namespace, check_owner, check_priority_class, check_template
from .queues import queue_problem
from .shared_ids import check_shared_ids
from .workloads import UNNAMED, GroupManifest, LintedPods, Manifest, Workload, join_groups, read_group


@dataclass
class Linter:
    workloads: list[Workload] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    _groups: list[GroupManifest] = field(default_factory=list)
    _namespaces: dict[str, dict[str, str]] = field(default_factory=dict)  # The tags of each.
    _config_maps: dict[str, ConfigMap] = field(default_factory=dict)
    _settings: ClusterSettings = field(default_factory=ClusterSettings)
    _findings: list[Finding] = field(default_factory=list)
    _has_gaps: bool = False  # Something could not be read, so what seems to be missing may be in that.

    def read(self, file: str, text: str) -> None:
        """Raises `YamlError` if it is not YAML at all."""
        repeats: list[YamlError] = []
        documents = parse_documents(text, repeats=repeats)
        self.files.append(file)
        self._note(file, (Remark(each.line, WARNING, f"{each.problem}; the last counts") for each in repeats))
        if not documents:
            self._note(file, [Remark(0, WARNING, "it is empty, so nothing was checked")])
        for node in documents:
            self._read_object(file, Field(node, node.line))

    def unreadable(self, file: str, line: int, problem: str) -> None:
        self.files.append(file)
        self._has_gaps = True
        self._note(file, [Remark(line, ERROR, problem)])

    def findings(self, partition: PartitionConfig | None = None) -> list[Finding]:
        """By file and line. With `partition`, gangs are also compared with its queues."""
        everyone = join_groups(self.workloads, self._groups)
        found = [*self._findings, *check_annotated_gangs(self.workloads), *self._native_findings(everyone)]
        found += check_shared_ids(everyone, self._settings)
        found += self._queue_findings(everyone, partition) if partition else ()
        order = {file: number for number, file in enumerate(self.files)}
        return sorted(dict.fromkeys(found), key=lambda finding: (order[finding.file], finding.line))

    def _note(self, file: str, remarks: Iterable[Remark], subject: str = "") -> None:
        self._findings += (Finding(file, line, severity, subject, message) for line, severity, message in remarks)

    def _read_object(self, file: str, document: Field) -> None:
        subject = ""
        try:
            kind = document["kind"].text() if document.is_mapping else ""
            if not kind:
                raise YamlError(document.line, "this is not a Kubernetes object: it has no kind")
            metadata = document["metadata"]
            name = metadata["name"].text() or metadata["generateName"].text()
            source = Manifest(file, kind, name, metadata["namespace"].text(), document)
            subject = source.subject
            if kind.endswith("List") and document["items"].is_list:
                for item in document["items"].items():
                    self._read_object(file, item)
            elif kind == "Namespace":
                self._note(file, check_namespace(document), subject)
                self._namespaces[name] = namespace_tags(texts(metadata["annotations"].entries()))[0]
            elif kind == "PriorityClass":
                self._note(file, check_priority_class(document), subject)
            elif kind == "ConfigMap" and name in CONFIG_MAPS:
                self._read_settings(source)
            elif kind in CLAIM_KINDS:
                self._note(file, check_claim(document), subject)
            elif kind == "PodGroup":
                self._read_pod_group(source)
            elif kind != "CustomResourceDefinition":
                self._read_workload(source)
        except YamlError as error:
            self._has_gaps = True
            self._note(file, [Remark(error.line, ERROR, error.problem)], subject)

    def _read_settings(self, source: Manifest) -> None:
        """Some decide which pods share an application. What is wrong with one is for the service to say."""
        with suppress(MusterError, msgspec.ValidationError):
            data = {"data": source.document["data"].data() or {}}
            self._config_maps[source.name] = msgspec.convert(data, ConfigMap)
            self._settings = read_settings(self._config_maps)

    def _read_pod_group(self, source: Manifest) -> None:
        spec = source.document["spec"]
        if (kind := pod_group_kind(source.document)) is None:
            self._findings += source.locate(check_unknown_api(source.document))
        else:
            self._groups.append(read_group(source, kind, spec, spec.data()))
            self._findings += source.locate(check_fields(self._groups[-1]))

    def _read_workload(self, source: Manifest) -> None:
        templates, own = pods_of(source.document, source.name or UNNAMED)
        self._findings += source.locate(check_owner(source.document, templates))
        for template in templates:
            self._findings += source.locate(check_template(template), template.role)
        group = read_group(source, *own) if own else None
        joined = {template.membership.key.kind for template in templates if template.membership}
        if group and (group.kind in joined or (not templates and group.kind is not JOB)):
            self._groups.append(group)
            self._findings += source.locate(check_fields(group))
        if templates:
            self.workloads.append(Workload(source, templates, group))

    def _native_findings(self, everyone: list[LintedPods]) -> Iterator[Finding]:
        for pods in everyone:
            yield from native_gangs.check_opt_in(pods)
            if not self._has_gaps:
                yield from native_gangs.check_missing_group(pods, self._groups)
        for group in self._groups:
            yield from native_gangs.check_agreement(group)
            if not (self._has_gaps and group.is_pod_group):
                yield from native_gangs.check_unjoined(group)
                yield from native_gangs.check_counts(group)

    def _queue_findings(self, everyone: list[LintedPods], partition: PartitionConfig) -> Iterator[Finding]:
        for group in self._groups:
            for gang, members in native_gangs.gangs_of(group):
                need = native_gangs.least_need(group, gang, members)
                total = {kind: max(need.get(kind, 0), gang.total.get(kind, 0)) for kind in (*need, *gang.total)}
                first = next((pods for pods in members if pods.template.queue), members[0])
                if problem := queue_problem(first, total, partition, self._namespaces):
                    yield from group.source.locate([Remark(group.at.line, ERROR, f"{problem}, so it never starts")])
        told: set[tuple[object, str]] = set()
        for pods in everyone:
            source, spec = pods.workload.source, gang_of(pods.template)
            if spec and (problem := queue_problem(pods, spec.gang.total, partition, self._namespaces)):
                whole = application_of(pods.template) if source.kind == "Pod" else source
                if (whole, problem) not in told:
                    told.add((whole, problem))
                    yield pods.finding(pods.template.annotations[TASK_GROUPS].line, ERROR, f"it is rejected: {problem}")
