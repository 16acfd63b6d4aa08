"""Compare a gang's task groups with the pods that will take their placeholders' places."""

from collections.abc import Iterator

import msgspec

from ....events.quantities import format_amount
from ....events.resources import MEMORY, VCORE, Resources
from ..annotations import TASK_GROUP_NAME, TASK_GROUPS, read_identity, suggestion
from ..constraints import template_constraints
from ..quantities import CPU, PODS
from ..task_groups import GangSpec, GroupSpec, read_gang
from .fields import ERROR, WARNING, Remark
from .templates import PodTemplate

_WASTEFUL = 1.5  # A placeholder this many times its pod's size is more than rounding up.
# The API server has every pod tolerate these for a while, placeholders too.
_ALWAYS_TOLERATED = {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}


def gang_of(template: PodTemplate) -> GangSpec | None:
    return None if template.membership else read_gang(template.meta.annotations)[0]


def application_of(template: PodTemplate) -> str:
    """Empty if the manifest gives no id."""
    meta = template.meta
    app = read_identity(meta)[0].app
    return app if app in (*meta.labels.values(), *meta.annotations.values()) else ""


def check_member(template: PodTemplate, gang: GangSpec | None) -> Iterator[Remark]:
    """`gang` is its application's, which another template may define."""
    membership, defines = template.annotations.get(TASK_GROUP_NAME), TASK_GROUPS in template.annotations
    if template.groups_generated and defines:
        message = f"the operator writes {TASK_GROUPS} itself, and in its current versions replaces this one"
        yield Remark(template.annotations[TASK_GROUPS].line, WARNING, message)
    if (gang or template.groups_generated) and not template.has_own_id and not application_of(template):
        message = "the gang has no application id, so it shares one with the rest of its namespace; add applicationId"
        yield Remark(template.at.line, ERROR, message)
    if not membership:
        if gang and defines and not template.groups_generated:
            message = (
                f"there is no {TASK_GROUP_NAME}, so the pod takes no placeholder's place and needs room of its own"
            )
            yield Remark(template.annotations[TASK_GROUPS].line, WARNING, message)
        return
    name = membership.text()
    if gang is None:
        if not defines and not template.groups_generated:
            message = f"no manifest given defines task group {name} for this application, so it cannot be checked"
            yield Remark(membership.line, WARNING, message)
        return
    groups = {group.name: group for group in gang.groups}
    if name in groups:
        for severity, message in (*_compare_size(template, groups[name]), *_compare_place(template, groups[name])):
            yield Remark(membership.line, severity, message)
    elif not defines and name not in gang.empty:  # Otherwise reading its own annotations has already said so.
        yield Remark(membership.line, ERROR, f"its application has no task group {name}{suggestion(name, groups)}")


def check_whole(templates: list[PodTemplate]) -> Iterator[Remark]:
    """For all the templates of one object that makes every pod of its application."""
    defining = [(template, gang) for template in templates if (gang := gang_of(template))]
    if not defining:
        return
    first, gang = defining[0]
    line = first.annotations[TASK_GROUPS].line
    for template in templates:
        if template.may_be_first and not template.groups_generated and TASK_GROUPS not in template.annotations:
            message = f"only the first pod's task groups count, and the {template.role} may be first; give it them too"
            yield Remark(template.at.line, ERROR, message)
    for template, other in defining[1:]:
        if other.gang != gang.gang:
            message = f"the {template.role} and the {first.role} define different gangs; only the first pod's counts"
            yield Remark(template.annotations[TASK_GROUPS].line, ERROR, message)
    for group in gang.groups:
        counts = [each.count for each in templates if each.meta.annotations.get(TASK_GROUP_NAME) == group.name]
        members = sum(count or 0 for count in counts)
        if None not in counts and members < group.min_member:
            message = f"task group {group.name} has minMember {group.min_member} but only {members} can run at once"
            yield Remark(line, WARNING, f"{message}, so the gang waits for room that it will not use")


def _compare_size(template: PodTemplate, group: GroupSpec) -> Iterator[tuple[str, str]]:
    size, held = template.size, group.resources
    if template.has_claims:
        return  # Its gang has no placeholders.
    if size.keys() <= {PODS}:
        return  # Something else, such as spark-submit, will fill in its requests.
    short = [kind for kind, amount in size.items() if amount > held.get(kind, 0)]
    spare = [kind for kind, amount in held.items() if amount > float(size.get(kind, 0)) * _WASTEFUL]
    note = f" ({template.size_note})" if template.size_note else ""
    if short:
        needs = amounts(size, short) + (note if MEMORY in short else "")
        message = f"the pod needs {needs} but task group {group.name} holds {amounts(held, short)}"
        yield ERROR, f"{message}, so its placeholder is thrown away; raise minResource"
    if spare:
        needs = amounts(size, spare) + (note if MEMORY in spare else "")
        message = f"task group {group.name} holds {amounts(held, spare)} but the pod needs only {needs}"
        yield WARNING, f"{message}; lower minResource"


def amounts(resources: Resources, kinds: list[str]) -> str:
    return ", ".join(
        f"{CPU if kind == VCORE else kind}={format_amount(kind, resources.get(kind, 0))}" for kind in kinds
    )


def _compare_place(template: PodTemplate, group: GroupSpec) -> Iterator[tuple[str, str]]:
    """A placeholder has only the task group's constraints, never the pod's."""
    try:
        held = template_constraints(msgspec.to_builtins(group))
    except msgspec.ValidationError as error:
        yield ERROR, f"task group {group.name} cannot be made into a pod: {str(error).replace('`$.', '`')}"
        return
    if template.has_claims:
        return
    own = template.constraints
    missing = [
        f"nodeSelector {key}={value}" for key, value in own.node_selector if (key, value) not in held.node_selector
    ]
    if own.node_affinity is not None and own.node_affinity != held.node_affinity:
        missing.append("node affinity")
    if missing:
        message = f"task group {group.name} lacks the pod's {', '.join(missing)}"
        yield WARNING, f"{message}, so a placeholder may hold a node that the pod cannot use"
    keys = {each.key or "any taint" for each in set(own.tolerations) ^ set(held.tolerations)}
    if differing := sorted(keys - _ALWAYS_TOLERATED):
        message = f"task group {group.name} and the pod differ in their tolerations of {', '.join(differing)}"
        yield WARNING, f"{message}, so they do not fit the same nodes"
