"""Compare each native gang's definition with the pods that join it."""

from collections.abc import Iterator

from ....events.errors import quoted
from ....events.resources import Resources, times, total_of
from ..annotations import GANG, suggestion
from ..groups.kinds import JOB, JOB_SET, LEADER_WORKER_SET, UPSTREAM
from ..groups.registry import NativeGang
from ..quantities import PODS
from .fields import ERROR, WARNING, Field, Finding, Remark
from .gangs import amounts
from .templates import JOINED_BY, api_group, same_queue
from .workloads import GroupManifest, LintedPods

# Their controllers make no PodGroup. Any other operator may, and names it after its own object.
_MAKE_NO_GROUPS = ("", "apps", JOB.api_group, JOB_SET.api_group)


def gangs_of(group: GroupManifest) -> list[tuple[NativeGang, list[LintedPods]]]:
    """More than one for a JobSet with stages. A workload that is given twice, as in overlays, counts once."""
    gangs: dict[str, tuple[NativeGang, dict[object, LintedPods]]] = {}
    for pods in group.members:
        source = pods.workload.source
        if pods.gang and pods.gang.members:
            is_named = source.document["metadata"]["name"]
            identity = (source.kind, source.name, pods.template.at.path) if is_named else id(pods)
            gangs.setdefault(pods.gang.app, (pods.gang, {}))[1][identity] = pods
    return [(gang, list(members.values())) for gang, members in gangs.values()]


def least_need(group: GroupManifest, gang: NativeGang, members: list[LintedPods]) -> Resources:
    """Of each resource, what the smallest pods that make up its number need."""
    need: Resources = {}
    for kind in dict.fromkeys(kind for pods in members for kind in pods.template.size):
        left = gang.members
        for pods in sorted(members, key=lambda pods: pods.template.size.get(kind, 0)):
            taken = left if pods.template.count is None else min(left, _at_once(group, pods))
            need[kind] = need.get(kind, 0) + taken * pods.template.size.get(kind, 0)
            left -= taken
    return need


def check_missing_group(pods: LintedPods, groups: list[GroupManifest]) -> Iterator[Finding]:
    source, membership = pods.workload.source, pods.template.membership
    if pods.gang or membership is None or membership.key.kind.kind != "PodGroup" or source.is_owned:
        return
    kind, _, name = membership.key
    if api_group(source.document) not in _MAKE_NO_GROUPS and source.name in name:
        return
    message = f"no file given has its PodGroup {quoted(name)} of {kind.api_group}, and the pods wait until that exists"
    others = [group for group in groups if group.is_pod_group]
    if twin := next((group for group in others if group.source.name == name and not group.members), None):
        differs = f"of {twin.kind.api_group}" if twin.kind is not kind else f"in namespace {twin.source.namespace}"
        hint = f"; the one in {twin.source.file} is {differs}"
    else:
        hint = suggestion(name, [group.source.name for group in others if group.kind is kind and not group.members])
    yield pods.finding(
        pods.template.joins_at.line, WARNING, message + (hint or "; add it, unless an operator makes it")
    )


def check_unjoined(group: GroupManifest) -> Iterator[Finding]:
    if group.is_pod_group and not group.members and not group.source.is_owned:
        message = f"no pod template given joins it; give its pods {_how_to_join(group)}"
        yield from group.source.locate([Remark(group.source.document.line, WARNING, message)])


def check_counts(group: GroupManifest) -> Iterator[Finding]:
    for gang, members in gangs_of(group):
        is_a_part = group.source.is_owned or any(pods.workload.source.is_owned for pods in members)
        if not is_a_part and any(pods.template.count for pods in members):
            yield from group.source.locate(_compare_number(group, gang, members))
            yield from group.source.locate(_compare_resources(group, gang, members))


def check_agreement(group: GroupManifest) -> Iterator[Finding]:
    for gang, members in gangs_of(group):
        yield from _compare_schedulers(members)
        yield from _compare_queues(gang, members)
        wanted = group.at["priorityClassName"] if group.is_pod_group else None
        if wanted and not wanted.is_mapping and not wanted.is_list:
            if lacking := next((pods for pods in members if not pods.template.priority_class), None):
                message = f"spec.priorityClassName is ignored, since priority is the pods' own; set it in {lacking}"
                yield from group.source.locate([Remark(wanted.line, WARNING, message)])


def check_opt_in(pods: LintedPods) -> Iterator[Finding]:
    template, own = pods.template, pods.workload.own_group
    if own is None or own.kind is not JOB or pods.workload.source.is_owned or (template.count or 0) < 2:
        return
    has_chosen = template.membership or template.has_task_groups or GANG in {*template.annotations, *template.labels}
    if template.is_indexed and not has_chosen:
        message = f"its {template.count} indexed pods are no gang, so some may run while the rest wait"
        advice = f'annotate the pod template with {GANG}: "true", or with "false" if they are independent'
        yield pods.finding(own.at["completionMode"].line, WARNING, f"{message}; {advice}")


def _how_to_join(group: GroupManifest) -> str:
    return f"{JOINED_BY[group.kind]}: {group.source.name}"


def _at_once(group: GroupManifest, pods: LintedPods) -> int:
    """The pods of one gang that exist before any of them runs."""
    template = pods.template
    count = (template.count or 0) - (0 if group.kind is JOB_SET else template.later)
    return count // max(template.copies, 1) if group.kind is LEADER_WORKER_SET else count


def _size_field(group: GroupManifest) -> tuple[Field, str]:
    if group.kind is UPSTREAM:
        return group.at["schedulingPolicy"]["gang"]["minCount"], "minCount"
    name = "minMember" if group.is_pod_group else "minAvailable"
    return (group.at[name], name) if group.kind.kind == "PodGroup" else (group.at, "")


def _compare_number(group: GroupManifest, gang: NativeGang, members: list[LintedPods]) -> Iterator[Remark]:
    if any(pods.template.count is None and not pods.template.later for pods in members):
        return
    field, name = _size_field(group)
    made = sum(max(_at_once(group, pods), 0) for pods in members)
    # Bare pods may well be only a part of their gang.
    severity = WARNING if all(pods.workload.source.kind == "Pod" for pods in members) else ERROR
    if made < gang.members and not name:
        message = f"the gang counts {gang.members} pods but only {made} join it, so it never starts"
        yield Remark(field.line, ERROR, f"{message}; make all its templates join it, or none")
    elif made < gang.members:
        staged = " before one of them runs" * any(pods.template.later for pods in members)
        message = f"{name} is {gang.members} but the manifests given make only {made} of its pods{staged}"
        yield Remark(field.line, severity, f"{message}, so the gang never starts; lower it, or add the pods")
    elif tasks := next((pods.gang.tasks for pods in members if pods.gang and pods.gang.tasks), ()):
        for task, least in tasks:
            of_task = [pods for pods in members if pods.template.membership and pods.template.membership.task == task]
            if (count := sum(_at_once(group, pods) for pods in of_task)) < least:
                message = f"task {quoted(task)} needs {least} pods but the manifests given make only {count} at once"
                yield Remark(group.at["minTaskMember"].line, severity, f"{message}, so the gang never starts")
    elif group.is_pod_group and made > gang.members:
        ranks = sum(_at_once(group, pods) for pods in members if pods.template.is_indexed)
        if not field:
            message = f"{name} is not set, so one of its {made} pods counts as the whole gang; set it"
            yield Remark(field.line, WARNING, message)
        elif ranks > gang.members and not _holds_all(group, members):
            message = (
                f"{name} is {gang.members} but {ranks} indexed pods run at once, so some may start without the rest"
            )
            yield Remark(field.line, WARNING, f"{message}; raise it to {made}")


def _everyone(members: list[LintedPods]) -> Resources:
    return total_of(times(pods.template.size, pods.template.count or 0) for pods in members)


def _holds_all(group: GroupManifest, members: list[LintedPods]) -> bool:
    least, everyone = group.definition.size.least, _everyone(members)
    return bool(least) and all(amount >= everyone.get(kind, 0) for kind, amount in least.items())


def _compare_resources(group: GroupManifest, gang: NativeGang, members: list[LintedPods]) -> Iterator[Remark]:
    # With no requests, a LimitRange or an operator may fill them in.
    if not group.is_pod_group or any(pods.template.size.keys() <= {PODS} for pods in members):
        return
    least, line = group.definition.size.least, group.at["minResources"].line
    need, everyone = least_need(group, gang, members), _everyone(members)
    if short := [kind for kind, amount in least.items() if amount < need.get(kind, 0)]:
        message = f"minResources has {amounts(least, short)} but the gang's pods need {amounts(need, short)}"
        yield Remark(line, WARNING, f"{message}; it is the total for the gang, so raise it")
    is_counted = everyone[PODS] >= gang.members and all(pods.template.count is not None for pods in members)
    if is_counted and (spare := [kind for kind, amount in least.items() if amount > everyone.get(kind, 0)]):
        message = f"minResources has {amounts(least, spare)} but all its pods need only {amounts(everyone, spare)}"
        yield Remark(line, WARNING, f"{message}, so the gang waits for room that it will not use; lower it")


def _compare_schedulers(members: list[LintedPods]) -> Iterator[Finding]:
    named = [pods for pods in members if pods.template.scheduler]
    for pods in members if named else ():
        first, template = named[0].template.scheduler, pods.template
        if template.scheduler != first and (template.scheduler or not template.finds_scheduler):
            own = f"the scheduler {template.scheduler}" if template.scheduler else "no scheduler"
            message = f"it names {own}, but {named[0]} of the same gang names {first}; give them one schedulerName"
            yield pods.finding(template.at["spec"]["schedulerName"].line, ERROR, message)


def _compare_queues(gang: NativeGang, members: list[LintedPods]) -> Iterator[Finding]:
    if (first := next((pods for pods in members if pods.template.queue), None)) is None:
        return
    queue = first.template.queue
    for pods in members:
        template, own = pods.template, pods.template.queue or gang.queue
        if own and not same_queue(own, queue):
            message = f"its queue is {own}, but {first} of the same gang names {queue}, and the first pod's counts"
            yield pods.finding(template.queue_at.line, ERROR, f"{message}; give them one queue")
        elif not own and template.may_be_first and not template.later:
            message = f"it names no queue, so if its pod comes first the gang does not go to {queue}, as {first} asks"
            yield pods.finding(template.at.line, WARNING, f"{message}; name the queue here too")
    if gang.queue and all(pods.template.queue for pods in members) and not same_queue(gang.queue, queue):
        message = f"its own queue, {queue}, wins over its PodGroup's, {gang.queue}; remove one"
        yield first.finding(first.template.queue_at.line, WARNING, message)
