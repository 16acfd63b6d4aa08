"""Allocations and asks."""

from collections.abc import Iterable

import msgspec

from ...events.commands import AddAsk, AddForeign, Reason
from ...events.resources import Resources
from ...replay.charges import charge_of
from ...replay.why import Explainer, WaitCode
from ...state.model import Ask
from ..chronicle.memory import AppHistory
from ..view import View
from ..wire import WHOLE_JSON, Json, nanoseconds, sparse

# What YuniKorn logs for the same causes, which scripts look for.
_USUAL_TEXTS = {
    WaitCode.QUEUE_MAX: "Not enough queue quota",
    WaitCode.USER_LIMIT: "Not enough user quota",
    WaitCode.GROUP_LIMIT: "Not enough user quota",
}


class _Encoded(dict[int, tuple[AddAsk, Resources, msgspec.Raw]]):
    """By use number, with the spec and the charge that each was made from."""


def allocations(view: View, asks: Iterable[Ask]) -> list[msgspec.Raw]:
    """Each is encoded once, since a list of nodes may hold a hundred thousand, and few change between two reads."""
    known, stories, found = view.kept(_Encoded), view.memory.stories, []
    if len(known) > 2 * len(view.state.asks):
        for ended in known.keys() - {ask.use for ask in view.state.asks.values()}:
            del known[ended]
    for ask in asks:
        entry, charge = known.get(ask.use), charge_of(view.state, ask)
        if entry is None or entry[0] is not ask.spec or entry[1] != charge or ask.release is not None:
            encoded = WHOLE_JSON.encode(_allocation(ask, stories[ask.spec.app]) | {"resource": charge})
            entry = known[ask.use] = ask.spec, charge, msgspec.Raw(encoded)
        found.append(entry[2])
    return found


def _allocation(ask: Ask, story: AppHistory) -> Json:
    spec, requested = ask.spec, story.heirs.get(ask.spec.key, ask.created)
    return {"allocationKey": spec.key, "requestTime": nanoseconds(requested), "resource": spec.resources} | sparse(
        allocationTime=nanoseconds(ask.created),  # So in YuniKorn too, whatever the name suggests.
        priority=str(spec.priority),
        nodeId=ask.node,
        applicationId=spec.app,
        allocationTags=spec.tags,
        allocationDelay=nanoseconds(ask.created - requested),
        taskGroupName=spec.task_group,
        placeholder=spec.placeholder,
        placeholderUsed=spec.key in story.heirs,
        preempted=ask.release is not None and ask.release.reason is Reason.PREEMPTED,
        originator=spec.originator,
    )


def foreign_allocation(work: AddForeign, added_at: int) -> Json:
    return sparse(
        allocationKey=work.key,
        allocationTags=work.tags,
        allocationTime=nanoseconds(added_at),
        resource=work.resources,
        priority=str(work.priority),
        nodeId=work.node,
        preemptable=not work.static,
    )


def request(ask: Ask, explainer: Explainer) -> Json:
    """Its log holds what blocks it now."""
    spec = ask.spec
    reasons = explainer.reasons(spec.key) if explainer.is_blocked(spec.key) else []
    texts = dict.fromkeys(_USUAL_TEXTS.get(reason.code, reason.text) for reason in reasons)
    return sparse(
        allocationKey=spec.key,
        allocationTags=spec.tags,
        requestTime=nanoseconds(ask.created),
        resource=spec.resources,
        priority=str(spec.priority),
        requiredNodeId=spec.required_node,
        applicationId=spec.app,
        placeholder=spec.placeholder,
        taskGroupName=spec.task_group,
        allocationLog=[{"message": text, "lastOccurrence": nanoseconds(explainer.now), "count": 1} for text in texts],
        triggeredPreemption=bool(ask.victims),
        originator=spec.originator,
        schedulingAttempted=bool(reasons),
        triggeredScaleUp=explainer.new_node_would_help(spec.key),
    )
