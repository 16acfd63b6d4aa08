"""Checks of labels and annotations, one object at a time."""

import re
from collections.abc import Iterator

from ....config.yaml_text import Scalar
from ....events.errors import quoted
from .. import annotations as names
from ..annotations import namespace_tags, read_identity, spelling_warnings, suggestion
from ..groups.membership import COSCHEDULING_LABEL, VOLCANO_ANNOTATIONS
from ..objects import Meta
from ..task_groups import read_gang
from .fields import ERROR, WARNING, Field, Remark, texts
from .joining import check_joining
from .templates import PodTemplate, api_group

_OLD_LABELS = ("applicationId", "queue")
_LABELS = (names.APP_ID, names.QUEUE, names.USERNAME, *_OLD_LABELS)
_ANNOTATIONS_ONLY = (
    names.TASK_GROUPS,
    names.TASK_GROUP_NAME,
    names.PARAMETERS,
    names.USER_INFO,
    names.ALLOW_PREEMPTION,
    names.GANG,
    names.MIX_GPU_MODELS,
    names.REQUIRE_SAME_LABEL,
    names.PREFER_SAME_LABEL,
)
_NAMESPACE_SETTINGS = ("quota", "guaranteed", "maxApps", "max.cpu", "max.memory", "enableYuniKorn", "generateAppId")
_NAMESPACE_KEYS = (*(f"{names.PREFIX}namespace.{name}" for name in _NAMESPACE_SETTINGS), names.PREFIX + "parentqueue")
_JOINING = (COSCHEDULING_LABEL, *VOLCANO_ANNOTATIONS)
_VOLCANO_SIZE = "scheduling.volcano.sh/group-min-member"
_NOT_TEXT = re.compile(r"true|false|yes|no|on|off|[+-]?[0-9]+(\.[0-9]*)?", re.IGNORECASE)


def check_template(template: PodTemplate) -> Iterator[Remark]:
    labels, annotations, meta = template.labels, template.annotations, template.meta
    for message in (*read_identity(meta)[1], *spelling_warnings(meta), *read_gang(meta.annotations)[1]):
        severity = WARNING if message.endswith("so there is no gang") else ERROR  # It may be scaled to zero.
        yield Remark(_line_of(message, {**labels, **annotations}, template.at), severity, message)
    yield from check_joining(template)
    yield from _unquoted(labels)
    yield from _unquoted(annotations)
    for key, field in labels.items():
        if key in _ANNOTATIONS_ONLY and key not in annotations:
            yield Remark(field.line, ERROR, f"{key} is ignored as a label; make it an annotation")
        elif key.startswith(names.PREFIX) and key not in (*_LABELS, *_ANNOTATIONS_ONLY):
            yield Remark(field.line, ERROR, f"the label {quoted(key)} is ignored{_hint(key, _LABELS)}")
    for key in _OLD_LABELS:
        if key in annotations and key not in labels:
            yield Remark(annotations[key].line, ERROR, f"{key} is ignored as an annotation; make it a label")
    if template.at.path.lower().endswith("template"):
        for misplaced in filter(None, (template.at["labels"], template.at["annotations"])):
            yield Remark(misplaced.line, ERROR, f"{misplaced.path} never reach the pods; put them under metadata")
    if (reason := template.constraints.unsupported) and template.finds_scheduler:
        yield Remark(template.at.line, ERROR, f"the pod will stay pending: {reason}")
    elif reason:
        yield Remark(template.at.line, WARNING, f"if a webhook gives the pod to Muster, it will stay pending: {reason}")
    is_ours = template.pod_group or any(map(_is_ours, {*labels, *annotations} - _opting_out(template)))
    if is_ours and not template.finds_scheduler:
        message = "no scheduler is named, so kube-scheduler gets the pod unless an admission webhook steps in"
        yield Remark(template.at.line, WARNING, f"{message}; set schedulerName")


def check_owner(document: Field, templates: list[PodTemplate]) -> Iterator[Remark]:
    """The scheduler sees only pods, and what is said on their owner is not passed on to them."""
    said = {key for template in templates for key in (*template.labels, *template.annotations)}
    for owner in _owners(document) if templates else ():
        for part in ("labels", "annotations"):
            for key, field in owner["metadata"][part].entries().items():
                # An operator may well pass on the name of a PodGroup.
                is_lost = _is_ours(key) and (key not in _JOINING or api_group(document) in ("apps", "batch"))
                if is_lost and not said.intersection(_synonyms(key)):
                    yield Remark(field.line, ERROR, f"{key} is not passed on to the pods; put it in the pod template")
                elif key == _VOLCANO_SIZE and not any(template.membership for template in templates):
                    message = f"Muster does not read {key}, so the pods may start one by one; give them a PodGroup"
                    yield Remark(field.line, WARNING, message)


def check_namespace(document: Field) -> Iterator[Remark]:
    annotations = document["metadata"]["annotations"].entries()
    yield from _unquoted(annotations)
    for message in namespace_tags(texts(annotations))[1]:
        yield Remark(_line_of(message, annotations, document), ERROR, message)
    for key, field in annotations.items():
        if key.startswith(names.PREFIX) and key not in _NAMESPACE_KEYS:
            yield Remark(field.line, ERROR, f"the annotation {quoted(key)} is ignored{_hint(key, _NAMESPACE_KEYS)}")


def check_priority_class(document: Field) -> Iterator[Remark]:
    annotations = document["metadata"]["annotations"].entries()
    yield from _unquoted(annotations)
    meta = Meta(annotations=texts(annotations))
    for message in spelling_warnings(meta):
        yield Remark(_line_of(message, annotations, document), ERROR, message)


def _owners(document: Field) -> list[Field]:
    """The object, and the templates of the Jobs that it makes."""
    if document["kind"].text() == "CronJob":
        return [document, document["spec"]["jobTemplate"]]
    if document["kind"].text() == "JobSet":
        return [document, *(job["template"] for job in document["spec"]["replicatedJobs"].items())]
    return [document]


def _opting_out(template: PodTemplate) -> set[str]:
    return {names.GANG} if template.meta.annotations.get(names.GANG) == "false" else set()


def _is_ours(key: str) -> bool:
    return key.startswith((names.PREFIX, "muster/")) or key in _OLD_LABELS or key in _JOINING


def _synonyms(key: str) -> tuple[str, ...]:
    return next((pair for pair in zip((names.APP_ID, names.QUEUE), _OLD_LABELS, strict=True) if key in pair), (key,))


def _hint(key: str, known: tuple[str, ...]) -> str:
    return suggestion(key.partition("/")[2], known)


def _unquoted(fields: dict[str, Field]) -> Iterator[Remark]:
    for key, field in fields.items():
        plain = isinstance(field.node, Scalar) and not field.node.style
        if _is_ours(key) and plain and _NOT_TEXT.fullmatch(field.text()):
            yield Remark(field.line, ERROR, f'{key}: Kubernetes takes only text here; write "{field.text()}" in quotes')


def _line_of(message: str, fields: dict[str, Field], otherwise: Field) -> int:
    """That of the first key that the message names; of two that start alike, the longer."""
    named = [
        (message.index(key), -len(key), field.line) for key, field in fields.items() if _is_ours(key) and key in message
    ]
    return min(named)[2] if named else otherwise.line
