"""Check how a pod template asks for a native gang."""

from collections.abc import Iterator

from ..annotations import GANG, TASK_GROUP_NAME, TASK_GROUPS
from ..groups.kinds import COSCHEDULING, VOLCANO
from ..groups.membership import COSCHEDULING_LABEL, VOLCANO_ANNOTATIONS, read_membership
from .fields import ERROR, WARNING, Remark
from .templates import PodTemplate

_FORMER_LABEL = "pod-group.scheduling.sigs.k8s.io"


def check_joining(template: PodTemplate) -> Iterator[Remark]:
    labels, annotations, membership = template.labels, template.annotations, template.membership
    warnings: list[str] = []
    read_membership(template.pod(), warnings)
    for message in warnings:
        yield Remark(annotations.get(GANG, template.at).line, ERROR, message)

    kind = membership.key.kind if membership else None
    if COSCHEDULING_LABEL in annotations and COSCHEDULING_LABEL not in labels:
        message = f"{COSCHEDULING_LABEL} is ignored as an annotation; make it a label"
        yield Remark(annotations[COSCHEDULING_LABEL].line, ERROR, message)
    for key in VOLCANO_ANNOTATIONS:
        if key in labels and key not in annotations and kind is not VOLCANO:
            yield Remark(labels[key].line, ERROR, f"{key} is ignored as a label; make it an annotation")
    if _FORMER_LABEL in labels and kind is not COSCHEDULING:
        yield Remark(labels[_FORMER_LABEL].line, ERROR, f"{_FORMER_LABEL} is ignored; write {COSCHEDULING_LABEL}")

    task_groups = annotations.get(TASK_GROUPS) or annotations.get(TASK_GROUP_NAME)
    if task_groups and membership:
        message = "task groups are ignored in a LeaderWorkerSet, each of whose groups is a gang already; remove them"
        yield Remark(task_groups.line, WARNING, message)
    elif task_groups and (lost := read_membership(template.pod(without=(TASK_GROUPS, TASK_GROUP_NAME)), [])):
        if lost.key.kind.kind == "PodGroup" or GANG in annotations:
            what = f"its PodGroup {lost.key.name}" if lost.key.kind.kind == "PodGroup" else GANG
            yield Remark(task_groups.line, WARNING, f"task groups win, so {what} is ignored; remove one or the other")
