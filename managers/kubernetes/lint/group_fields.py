"""Check what an object says of its gang, apart from its pods."""

import re
from collections.abc import Iterator

from ....events.errors import quoted
from ..annotations import suggestion
from ..groups.kinds import COSCHEDULING, GROUP_KINDS, VOLCANO, GroupKind
from .fields import ERROR, WARNING, Field, Remark
from .templates import api_group
from .workloads import GroupManifest

# As their CRDs have them. The API server drops or refuses any other.
_FIELDS = {
    COSCHEDULING: ("minMember", "minResources", "scheduleTimeoutSeconds"),
    VOLCANO: (
        *("minMember", "minResources", "minTaskMember", "queue"),
        *("priorityClassName", "networkTopology", "subGroupPolicy"),
    ),
}
_POD_GROUPS = {kind.api_group: kind for kind in GROUP_KINDS.values() if kind.kind == "PodGroup"}


def pod_group_kind(document: Field) -> GroupKind | None:
    return _POD_GROUPS.get(api_group(document))


def check_unknown_api(document: Field) -> Iterator[Remark]:
    version = document["apiVersion"]
    message = f"Muster does not read PodGroups of {quoted(version.text())}, so this one makes no gang"
    yield Remark(version.line, WARNING, f"{message}; use one of {', '.join(_POD_GROUPS)}")


def check_fields(group: GroupManifest) -> Iterator[Remark]:
    definition, version = group.definition, group.source.document["apiVersion"]
    is_itself = group.source.kind == group.kind.kind and api_group(group.source.document) == group.kind.api_group
    where = "" if is_itself else f"in the {group.kind.kind} that is made of it, "
    if is_itself and version.text().partition("/")[2] not in group.kind.versions:
        message = (
            f"Muster does not read {quoted(version.text())}; write {group.kind.api_group}/{group.kind.versions[0]}"
        )
        yield Remark(version.line, ERROR, message)
    if definition.problem:
        message = f"{where}{definition.problem}; its pods stay pending until that is mended"
        yield Remark(_line_of(definition.problem, group.at), ERROR, message)
    for name in definition.ignored:
        yield Remark(_line_of(name, group.at), WARNING, f"{where}{name} is ignored")
    known = _FIELDS.get(group.kind) if group.is_pod_group and group.at.is_mapping else None
    for key, field in group.at.entries().items() if known else ():
        if known and key not in known:
            message = f"a PodGroup of {group.kind.api_group} has no field {quoted(key)}"
            yield Remark(field.line, ERROR, message + (suggestion(key, known) or "; remove it"))


def _line_of(message: str, spec: Field) -> int:
    """That of the field that the message names, as far as it is there."""
    path, field = re.search(r"\bspec((?:\.\w+|\[\d+\])+)", message), spec
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path[1] if path else ""):
        if key and field.is_mapping:
            field = field[key]
        elif index and field.is_list:
            field = field.items()[int(index)]
    return field.line
