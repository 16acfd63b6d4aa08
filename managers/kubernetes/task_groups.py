"""A gang, as a pod's annotations describe it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from ...events.commands import Gang, TaskGroup
from ...events.errors import MusterError, quoted
from ...events.resources import MAX_AMOUNT, VCORE, Resources, nonzero, times, total_of
from .annotations import (
    MIX_GPU_MODELS,
    PARAMETERS,
    PREFER_SAME_LABEL,
    REQUIRE_SAME_LABEL,
    TASK_GROUP_NAME,
    TASK_GROUPS,
    fold_keys,
    is_count,
    load_json,
    suggestion,
)
from .objects import Quantities
from .quantities import CPU, PODS, parse_resources

MAX_MEMBERS = 20_000  # Each is a pod that the scheduler creates on the word of one annotation.
_TIMEOUT = "placeholderTimeoutInSeconds"
_STYLE = "gangSchedulingStyle"
_DEFINING = (TASK_GROUPS, PARAMETERS, REQUIRE_SAME_LABEL, PREFER_SAME_LABEL, MIX_GPU_MODELS)


class GroupSpec(msgspec.Struct, rename="camel", frozen=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    min_member: Annotated[int, msgspec.Meta(ge=0)]
    min_resource: Annotated[Quantities, msgspec.Meta(min_length=1)]
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    affinity: dict[str, Any] = {}
    topology_spread_constraints: list[dict[str, Any]] = []

    @property
    def resources(self) -> Resources:
        """Of one placeholder."""
        return {**nonzero(parse_resources(self.min_resource)), PODS: 1}


class GangSpec(msgspec.Struct, frozen=True):
    gang: Gang  # What the scheduler is told.
    groups: tuple[GroupSpec, ...]  # What placeholders are made from.
    annotations: dict[str, str]  # Copied to placeholders, so that any one of them describes the gang.
    empty: tuple[str, ...] = ()  # Task groups of no members, as a Ray worker group that scales from zero is.


def read_gang(annotations: Mapping[str, str]) -> tuple[GangSpec | None, list[str]]:
    """No gang if the pod defines none, or a broken one."""
    if not annotations.get(TASK_GROUPS) and not annotations.get(PARAMETERS):
        return None, []
    spec, warnings = _read_gang(tuple((key, annotations[key]) for key in _DEFINING if annotations.get(key)))
    member_of = annotations.get(TASK_GROUP_NAME)
    if spec and member_of and member_of not in (names := [*(group.name for group in spec.groups), *spec.empty]):
        unknown = f"{TASK_GROUP_NAME}: {quoted(member_of)} is not among the task groups, so no room is held for the pod"
        return spec, [*warnings, unknown + suggestion(member_of, names)]
    return spec, list(warnings)


@lru_cache(maxsize=1024)  # Every member repeats the same text, and so shares one spec.
def _read_gang(defining: tuple[tuple[str, str], ...]) -> tuple[GangSpec | None, tuple[str, ...]]:
    annotations = dict(defining)
    warnings: list[str] = []
    hard, timeout_ms = read_parameters(annotations.get(PARAMETERS, ""), warnings)
    try:
        groups = _read_groups(annotations.get(TASK_GROUPS, "[]"), warnings)
    except MusterError as error:
        return None, (*warnings, f"{TASK_GROUPS}: {error}. The pods are scheduled one by one, not as a gang")
    empty, groups = tuple(g.name for g in groups if not g.min_member), tuple(g for g in groups if g.min_member)
    if not groups:
        return None, (*warnings, *[f"{TASK_GROUPS}: every minMember is 0, so there is no gang"] * bool(empty))
    gang = Gang(
        total=_total(groups),
        hard=hard,
        timeout_ms=timeout_ms,
        groups=tuple(TaskGroup(group.name, group.min_member, group.resources) for group in groups),
        same_label=annotations.get(REQUIRE_SAME_LABEL) or annotations.get(PREFER_SAME_LABEL, ""),
        same_label_required=REQUIRE_SAME_LABEL in annotations,
        mixes_models=annotations.get(MIX_GPU_MODELS) == "true",
    )
    return GangSpec(gang, groups, annotations, empty), tuple(warnings)


def read_parameters(text: str, warnings: list[str]) -> tuple[bool, int]:
    hard, timeout_ms = False, 0
    for word in text.split():
        key, _, value = word.partition("=")
        if key == _TIMEOUT and is_count(value):
            timeout_ms = int(value) * 1000
        elif key == _TIMEOUT:
            warnings.append(f"{PARAMETERS}: {quoted(word)} is ignored; give a whole number of seconds")
        elif key == _STYLE and value in ("Hard", "Soft"):
            hard = value == "Hard"
        elif key == _STYLE:
            warnings.append(f"{PARAMETERS}: {quoted(word)} is ignored; the style is exactly Hard or Soft")
        else:
            warnings.append(f"{PARAMETERS}: {quoted(key)} is ignored{suggestion(key, (_TIMEOUT, _STYLE))}")
    return hard, timeout_ms


def _read_groups(text: str, warnings: list[str]) -> tuple[GroupSpec, ...]:
    items = load_json(text)
    if not isinstance(items, list):
        raise MusterError("it must be a JSON list of task groups")
    groups = tuple(_read_group(number, item, warnings) for number, item in enumerate(items, 1))
    if len({group.name for group in groups}) < len(groups):
        raise MusterError("two task groups have the same name")
    if sum(group.min_member for group in groups) > MAX_MEMBERS:
        raise MusterError(f"a gang may have at most {MAX_MEMBERS:,} members")
    if any(amount >= MAX_AMOUNT for amount in _total(groups).values()):
        raise MusterError("the gang's total is too large: an amount must be below 2^63")
    return groups


def _read_group(number: int, item: object, warnings: list[str]) -> GroupSpec:
    names = GroupSpec.__struct_encode_fields__
    fields = fold_keys(item, names)
    if isinstance(fields, dict):
        warnings += [
            f"{TASK_GROUPS}: task group {number}: {quoted(key)} is ignored{suggestion(key, names)}"
            for key in fields
            if key not in names
        ]
    try:
        group = msgspec.convert(fields, GroupSpec)
        parse_resources(group.min_resource)
    except (msgspec.ValidationError, MusterError) as error:
        raise MusterError(f"task group {number}: {str(error).replace('`$.', '`')}") from None
    if PODS in group.min_resource:
        raise MusterError(f"task group {number}: minResource may not name {PODS}, which minMember counts")
    if CPU in group.min_resource and VCORE in group.min_resource:
        raise MusterError(f"task group {number}: minResource names both {CPU} and {VCORE}")
    return group


def _total(groups: tuple[GroupSpec, ...]) -> Resources:
    return total_of(times(group.resources, group.min_member) for group in groups)
