"""YuniKorn's labels and annotations on pods and namespaces. What is wrong with them comes back as warnings."""

import difflib
import json
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from ...events.errors import MusterError, quoted
from ...events.resources import nonzero
from ...policy.rules.placement import GUARANTEE_TAG, MAX_APPS_TAG, QUOTA_TAG
from .objects import Meta
from .quantities import parse_resources

PREFIX = "yunikorn.apache.org/"
APP_ID = PREFIX + "app-id"
QUEUE = PREFIX + "queue"
USER_INFO = PREFIX + "user.info"
USERNAME = PREFIX + "username"
TASK_GROUPS = PREFIX + "task-groups"
TASK_GROUP_NAME = PREFIX + "task-group-name"
PARAMETERS = PREFIX + "schedulingPolicyParameters"
ALLOW_PREEMPTION = PREFIX + "allow-preemption"
PLACEHOLDER = "internal." + PREFIX + "placeholder"
OLD_PLACEHOLDER = PREFIX + "placeholder"
REQUIRE_SAME_LABEL = "muster/require-same-label"
PREFER_SAME_LABEL = "muster/prefer-same-label"
GANG = "muster/gang"
MIX_GPU_MODELS = "muster/mix-gpu-models"
PLACEHOLDER_OF = "muster/placeholder-of"  # A label.

NOBODY = "nobody"
_UNIQUE_SUFFIX = "-uniqueautogen"
_POD_ANNOTATIONS = (
    *(APP_ID, QUEUE, USER_INFO, TASK_GROUPS, TASK_GROUP_NAME, PARAMETERS, ALLOW_PREEMPTION, OLD_PLACEHOLDER),
    *(REQUIRE_SAME_LABEL, PREFER_SAME_LABEL, GANG, MIX_GPU_MODELS),
)


class PodOwnership(msgspec.Struct, frozen=True, gc=False):
    """Whose pod it is."""

    app: str
    queue: str
    user: str
    groups: tuple[str, ...]


class _UserInfo(msgspec.Struct):
    user: str = ""
    groups: tuple[str, ...] | None = None


def read_identity(meta: Meta, unique_ids: bool = False, namespaced_ids: bool = False) -> tuple[PodOwnership, list[str]]:
    """`unique_ids` gives each pod without an application id one of its own, in place of its namespace's.

    `namespaced_ids` puts the namespace before an id, unless it is there already.
    """
    warnings: list[str] = []
    app = _first_of(meta, APP_ID, ("applicationId", "spark-app-selector"), warnings)
    if app.endswith(_UNIQUE_SUFFIX):
        app = f"{app.removesuffix(_UNIQUE_SUFFIX)}-{meta.uid}"
    elif not app:
        app = f"{meta.namespace[:26]}-{meta.uid}" if unique_ids else f"yunikorn-{meta.namespace}-autogen"[:63]
    if namespaced_ids:
        app = f"{meta.namespace}.{app.removeprefix(f'{meta.namespace}.')}"
    queue = _first_of(meta, QUEUE, ("queue",), warnings)

    info = _UserInfo(meta.labels.get(USERNAME, ""))
    if text := meta.annotations.get(USER_INFO):
        try:
            info = msgspec.convert(fold_keys(load_json(text), ("user", "groups")), _UserInfo)
        except (MusterError, msgspec.ValidationError) as error:
            info = _UserInfo()
            warnings.append(f'{USER_INFO}: {error}; write {{"user": "NAME", "groups": [...]}}. The user is {NOBODY}')
    return PodOwnership(app, queue, info.user or NOBODY, info.groups or ()), warnings


def is_placeholder(meta: Meta) -> bool:
    flags = [meta.annotations.get(PLACEHOLDER), meta.annotations.get(OLD_PLACEHOLDER)]
    if meta.name.startswith("tg-"):  # The bare label is too common a word to be trusted alone: these pods get deleted.
        flags.append(meta.labels.get("placeholder"))
    return "true" in flags and bool(meta.annotations.get(TASK_GROUP_NAME))


def allows_preemption(meta: Meta) -> bool | None:
    """Of a pod or a priority class. None if it does not say."""
    return {"true": True, "false": False}.get(meta.annotations.get(ALLOW_PREEMPTION, ""))


def spelling_warnings(meta: Meta) -> list[str]:
    """Annotations of a pod that are ignored, though their author meant something by them."""
    warnings = [
        f"the annotation {quoted(key)} is ignored{suggestion(key.partition('/')[2], _POD_ANNOTATIONS)}"
        for key in meta.annotations
        if key.startswith((PREFIX, "muster/")) and key not in (*_POD_ANNOTATIONS, PREFIX + "ignore-application")
    ]
    for key in (ALLOW_PREEMPTION, MIX_GPU_MODELS):
        if meta.annotations.get(key, "true") not in ("true", "false"):
            warnings.append(f"{key}: {quoted(meta.annotations[key])} is neither true nor false")
    return warnings


def namespace_tags(annotations: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The application tags that a namespace's annotations stand for, with amounts in base units."""
    tags: dict[str, str] = {}
    warnings: list[str] = []
    old_quota = {kind: text for kind in ("cpu", "memory") if (text := annotations.get(f"{PREFIX}namespace.max.{kind}"))}
    for name, tag, fallback in (
        ("namespace.quota", QUOTA_TAG, old_quota),
        ("namespace.guaranteed", GUARANTEE_TAG, {}),
    ):
        try:
            quantities = load_json(text) if (text := annotations.get(PREFIX + name)) else fallback
            if amounts := nonzero(parse_resources(msgspec.convert(quantities, dict[str, str]))):
                tags[tag] = json.dumps({"resources": {kind: {"value": n} for kind, n in amounts.items()}})
        except (MusterError, msgspec.ValidationError) as error:
            warnings.append(f'{PREFIX}{name} is ignored: {error}; write it like {{"cpu": "8", "memory": "32Gi"}}')
    if text := annotations.get(PREFIX + "namespace.maxApps"):
        if is_count(text):
            tags[MAX_APPS_TAG] = text
        else:
            warnings.append(f"{PREFIX}namespace.maxApps is ignored: {quoted(text)} is not a whole number")
    if parent := annotations.get(PREFIX + "parentqueue"):
        tags["namespace.parentqueue"] = parent
    return tags, warnings


def is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10


def load_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise MusterError(f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')})") from None


def fold_keys(value: Any, names: Collection[str]) -> Any:
    """YuniKorn matches the names of JSON fields in any letter case, and reads null as absent."""
    if not isinstance(value, dict):
        return value
    proper = {name.lower(): name for name in names}
    return {proper.get(key.lower(), key): item for key, item in value.items() if item is not None}


def suggestion(word: str, known: Collection[str]) -> str:
    """Compares only what follows a slash, since a shared prefix would make everything look alike."""
    by_end = {name.rpartition("/")[2].lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:100], by_end, n=1)
    return f"; did you mean {by_end[close[0]]}?" if close else ""


def _first_of(meta: Meta, key: str, old_labels: tuple[str, ...], warnings: list[str]) -> str:
    sources = [("label", key, meta.labels), ("annotation", key, meta.annotations)]
    sources += [("label", label, meta.labels) for label in old_labels]
    found = [(f"{kind} {name}", values[name]) for kind, name, values in sources if values.get(name)]
    for source, value in found[1:]:
        # Spark sets its selector on every pod, so it is no mistake if an id of the user's differs from that.
        if value != found[0][1] and source != "label spark-app-selector":
            warnings.append(f"{source} is {quoted(value)}, but {found[0][0]} is {quoted(found[0][1])} and wins")
    return found[0][1] if found else ""
