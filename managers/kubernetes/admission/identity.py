"""Whose work it is: write the requester into it, and refuse the name of anyone else.

Controllers make pods from templates, so a template is stamped and checked when its author sends it, and a trusted
controller may then pass the name on.
"""

import json

from ....events.errors import quoted
from ..annotations import USER_INFO, USERNAME, read_identity
from ..objects import Meta
from .review import AdmissionRequest, Admitted, Json, NotAdmitted, Requester
from .settings import SECTION, AdmissionSettings
from .templates import BUILT_IN, mappings_in, metadata_of, pod_templates

_TO_TRUST = f"If it makes pods for others, add it to {SECTION}accessControl.externalUsers"


def refuse_changed_identity(old: Meta, new: Meta) -> None:
    """Of a pod. Nobody may change it, since a restart of the scheduler would read it again."""
    if _stated(old) != _stated(new):
        raise NotAdmitted(f"a pod's {USER_INFO} and {USERNAME} cannot be changed: make a new pod")


def refuse_identity_in_binding(binding: Meta) -> None:
    """The API server copies a binding's annotations to its pod."""
    if USER_INFO in binding.annotations or USERNAME in binding.labels:
        raise NotAdmitted(f"a binding may not have {USER_INFO} or {USERNAME}: remove it")


def settle_identity(request: AdmissionRequest, settings: AdmissionSettings, stamps: bool, answer: Admitted) -> None:
    """Without `stamps`, as in a namespace that is not handled, it only checks."""
    requester, trusted = request.user_info, settings.trusts(request.user_info)
    before = _stated_in(request, request.old_object) if request.old_object else []
    added = [each for each in _stated_in(request, request.object) if each not in before]
    for text in (text for key, text in added if key == USER_INFO):
        _check_annotation(text, requester, trusted)

    stamp = _stamp(request, trusted, before) if stamps else ""
    for pointer, meta in pod_templates(request.kind, request.object).items():
        label = meta.labels.get(USERNAME, "")
        passed_on = label and trusted and request.old_object is None
        if stamp and not meta.annotations.get(USER_INFO) and not passed_on:
            answer.put(request.object, (*pointer, "metadata", "annotations", USER_INFO), stamp)
            if label not in ("", requester.username) and (USERNAME, label) not in before:
                answer.warnings.append(f"the label {USERNAME} is ignored: the user comes from {USER_INFO}")

    # Only now, since a label under a stamp counts for nothing.
    for key, name in _stated_in(request, request.object):
        if key == USERNAME and (key, name) not in before and name != requester.username and not trusted:
            raise NotAdmitted(f"{USERNAME} may name only your own user, {requester.username}. {_TO_TRUST}")


def _stated(meta: Meta) -> tuple[str, str]:
    """The key that decides the user, and its value."""
    text = meta.annotations.get(USER_INFO)
    return (USER_INFO, text) if text else (USERNAME, meta.labels.get(USERNAME, ""))


def _stated_in(request: AdmissionRequest, item: Json) -> list[tuple[str, str]]:
    if (request.kind.group, request.kind.kind) in BUILT_IN:
        found = [_stated(meta) for meta in pod_templates(request.kind, item).values()]
    else:
        # An operator may copy from anywhere, and under a longer key, as from Spark's configuration.
        found = [
            (ours, value)
            for _, part in mappings_in(item)
            for key, value in part.items()
            for ours in (USER_INFO, USERNAME)
            if key.endswith(ours) and isinstance(value, str)
        ]
    return [(key, value) for key, value in found if value]


def _check_annotation(text: str, requester: Requester, trusted: bool) -> None:
    # By the scheduler's own reader, so that no text means one user here and another there.
    named, problems = read_identity(Meta(annotations={USER_INFO: text}))
    if problems:
        raise NotAdmitted(f'{USER_INFO} must have the form {{"user": "NAME", "groups": ["GROUP"]}}, or be left out')
    if trusted:
        return
    if named.user != requester.username:
        raise NotAdmitted(
            f"{USER_INFO} names {quoted(named.user)}, but may name only your own user, {requester.username}: "
            f"leave it out and it is filled in. {_TO_TRUST}"
        )
    if foreign := [group for group in named.groups if group not in requester.groups]:
        raise NotAdmitted(f"{USER_INFO} names the group {quoted(foreign[0])}, which you are not in: leave it out")


def _stamp(request: AdmissionRequest, trusted: bool, before: list[tuple[str, str]]) -> str:
    """What a template without the annotation gets. Empty if it is to be left alone."""
    if request.old_object is not None:
        # Any other value would restart a Deployment's pods, and a Job's template cannot change at all.
        return next((text for key, text in before if key == USER_INFO), "")
    owners = metadata_of(request.object).owner_references
    if request.kind.kind == "ReplicaSet" and any(owner.controller and owner.kind == "Deployment" for owner in owners):
        # A Deployment that finds its template altered makes another ReplicaSet, without end.
        if not trusted and not any(key == USER_INFO for key, _ in _stated_in(request, request.object)):
            raise NotAdmitted(f"{request.user_info.username} may not make a Deployment's ReplicaSet. {_TO_TRUST}")
        return ""
    return json.dumps({"user": request.user_info.username, "groups": request.user_info.groups}, ensure_ascii=False)
