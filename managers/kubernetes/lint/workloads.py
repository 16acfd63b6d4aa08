"""The objects that lint has read, and the gangs that their pods would join."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from ..groups.definitions import Definition, read_definition
from ..groups.kinds import GroupKey, GroupKind
from ..groups.membership import Membership
from ..groups.registry import Groups, NativeGang
from .fields import Field, Finding, Remark
from .templates import PodTemplate

UNNAMED = "unnamed"  # For a manifest that leaves its name to a tool.


@dataclass(frozen=True, eq=False)
class Manifest:
    file: str
    kind: str
    name: str
    namespace: str  # Empty if it is left to kubectl.
    document: Field

    @property
    def subject(self) -> str:
        return f"{self.kind} {self.name}".strip()

    @property
    def is_owned(self) -> bool:
        """A controller made it, so it comes from a cluster and is only a part of what is there."""
        return bool(self.document["metadata"]["ownerReferences"])

    def may_share_namespace(self, other: "Manifest") -> bool:
        return self.namespace == other.namespace or not (self.namespace and other.namespace)

    def locate(self, remarks: Iterable[Remark], role: str = "") -> Iterator[Finding]:
        subject = f"{self.subject}, {role}" if role else self.subject
        return (Finding(self.file, line, severity, subject, message) for line, severity, message in remarks)


@dataclass(eq=False)
class GroupManifest:
    source: Manifest
    kind: GroupKind
    at: Field  # Its spec.
    definition: Definition
    members: list["LintedPods"] = field(default_factory=list)

    @property
    def is_pod_group(self) -> bool:
        """One that was written out, and not made by a controller."""
        return self.source.kind == "PodGroup"

    @property
    def key(self) -> GroupKey:
        return GroupKey(self.kind, self.source.namespace, self.source.name)


@dataclass(frozen=True, eq=False)
class Workload:
    source: Manifest
    templates: list[PodTemplate]
    own_group: GroupManifest | None


class LintedPods(NamedTuple):
    """One template, and its native gang if the manifests given say enough."""

    workload: Workload
    template: PodTemplate
    gang: NativeGang | None = None

    def finding(self, line: int, severity: str, message: str) -> Finding:
        return next(self.workload.source.locate([Remark(line, severity, message)], self.template.role))

    def __str__(self) -> str:
        role = self.template.role
        return f"{self.workload.source.subject}{f' ({role})' if role else ''}"


def read_group(source: Manifest, kind: GroupKind, at: Field, spec: Any) -> GroupManifest:
    return GroupManifest(source, kind, at, read_definition(kind, msgspec.json.encode({"spec": spec or None})))


def join_groups(workloads: list[Workload], groups: list[GroupManifest]) -> list[LintedPods]:
    """Every template. This also fills in each group's members."""
    by_name: dict[tuple[GroupKind, str], list[GroupManifest]] = {}
    for group in groups:
        group.members = []
        if group.is_pod_group:
            by_name.setdefault((group.kind, group.source.name), []).append(group)
    found = []
    for workload in workloads:
        for template in workload.templates:
            membership = template.membership
            joined = _group_of(workload, membership, by_name) if membership else None
            found.append(LintedPods(workload, template, _gang(membership, joined) if membership and joined else None))
            if joined:
                joined.members.append(found[-1])
    return found


def _group_of(
    workload: Workload, membership: Membership, by_name: dict[tuple[GroupKind, str], list[GroupManifest]]
) -> GroupManifest | None:
    """Of several with one name, as in a folder of overlays, the nearest."""
    source, own, wanted = workload.source, workload.own_group, (membership.key.kind, membership.key.name)
    if own and (own.kind, source.name or UNNAMED) == wanted:
        return own
    return max(
        (group for group in by_name.get(wanted, ()) if group.source.may_share_namespace(source)),
        key=lambda group: (
            group.source.file == source.file,
            group.source.namespace == source.namespace,
            group.source.file.rpartition("/")[0] == source.file.rpartition("/")[0],
        ),
        default=None,
    )


def _gang(membership: Membership, group: GroupManifest) -> NativeGang:
    registry = Groups()
    registry.definitions[group.key] = group.definition
    return registry.gang_of(membership._replace(key=group.key))
