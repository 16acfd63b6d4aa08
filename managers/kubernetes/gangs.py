"""Where a gang stands. Every answer comes from its pods and the scheduler's state, so a restart changes none."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ...config.names import upwards
from ...config.properties import QueueRules, queue_rules
from ...events.commands import FORCE_TAG, Gang
from ...events.events import AppState
from ...state.model import FINISHED
from ..read_only import ReadOnlyApp, ReadOnlyState
from .cache import Cache
from .members import Members, Success
from .placeholders import placeholder_name
from .pods import PodFacts
from .quantities import PODS


class Slot(NamedTuple):
    """A placeholder that is to be made."""

    app: str
    group: str
    name: str
    owner: str  # The UID of the application's first pod.


class GangStart(NamedTuple):
    """The check before any of a gang's pods is bound."""

    app: str


Write = str | Slot | GangStart  # A string is a pod's UID.


class GangStage(NamedTuple):
    """While this stays the same, nothing changes for a pod that has not changed itself."""

    gathering: bool
    bare: bool  # It gathers, and has no placeholder pod.
    held: bool
    given_up: bool
    partly_done: bool
    between_runs: bool


def live_app(state: ReadOnlyState, app_id: str) -> ReadOnlyApp | None:
    app = state.apps.get(app_id)
    return None if app is None or app.state in FINISHED else app


def first_pod(members: Members) -> PodFacts | None:
    """The pod that speaks for the application, whatever order the pods were listed in.

    It is the one that owns others, else the oldest. Times are whole seconds, so ties are common.
    """
    owners = {pod.owner_pod for pod in members}
    return min(
        members.real.values() or members.placeholders.values(),
        key=lambda pod: (pod.deleting, bool(pod.gates), pod.uid not in owners, pod.created, pod.gang is None, pod.name),
        default=None,
    )


def is_abroad(pod: PodFacts, app: ReadOnlyApp) -> bool:
    """Another namespace began its application, so its readers may not be told that one's queue or user."""
    return app.spec.tags.get("namespace") != pod.namespace


def rules_of(state: ReadOnlyState, app: ReadOnlyApp) -> QueueRules:
    return queue_rules(state.partitions[app.spec.partition].queues[app.queue].settings.properties)


def is_halted(state: ReadOnlyState, app: ReadOnlyApp) -> bool:
    """It is held, or its queue or one above that is paused."""
    queues = state.partitions[app.spec.partition].queues
    return app.held is not None or any(queues[path].paused for path in upwards(app.queue))


def has_placeholder_pods(app: ReadOnlyApp) -> bool:
    return app.spec.gang is not None and not app.spec.gang.direct


def is_incomplete(app: ReadOnlyApp) -> bool:
    """It is yet to gather its placeholder pods."""
    return has_placeholder_pods(app) and not app.gang_complete and not app.gang_timed_out


def is_atomic(state: ReadOnlyState, app: ReadOnlyApp) -> bool:
    """The scheduler itself places it whole, every time."""
    gang = app.spec.gang
    return gang is not None and (gang.atomic or bool(gang.same_label) or rules_of(state, app).atomic)


def never_starts_in_part(state: ReadOnlyState, app: ReadOnlyApp) -> bool:
    return app.spec.gang is not None and (app.spec.gang.hard or is_atomic(state, app))


def is_given_up(app: ReadOnlyApp, members: Members) -> bool:
    """Its placeholders are of no use: the rest cannot be made, or the pods that they were for have gone."""
    if not is_incomplete(app):
        return False
    ended = members.gang_refused or members.superseded or app.state is AppState.COMPLETING
    return ended or not any(pod.waiting for pod in members.real.values())


def is_too_old(state: ReadOnlyState, app: ReadOnlyApp, members: Members) -> bool:
    """Its own timeout had passed before the scheduler first heard of it, so placeholders would expire at once."""
    gang = app.spec.gang
    if gang is None or app.state is not AppState.NEW or members.placeholders or FORCE_TAG in app.spec.tags:
        return False
    expired = 0 < gang.timeout_ms < app.added_at - app.spec.created - 1000  # Creation times are rounded down.
    return expired and not rules_of(state, app).requeue


def is_gathering(state: ReadOnlyState, app: ReadOnlyApp | None, members: Members) -> bool:
    """It should have all its placeholders."""
    if app is None or app.state is AppState.FAILING or not is_incomplete(app):
        return False
    return not is_given_up(app, members) and not is_too_old(state, app, members)


def holds_real_pods(app: ReadOnlyApp, members: Members) -> bool:
    """They are kept from the scheduler until every placeholder is bound, or the gang has timed out."""
    if app.state in (AppState.FAILING, AppState.RESUMING) or is_incomplete(app) or has_lost_placeholders(app, members):
        return True
    unbound = any(not pod.node and pod.uid in app.asks for pod in members.placeholders.values())
    return unbound and all(ask.spec.placeholder for ask in app.asks.values())


def is_partly_done(gang: Gang, since: int, members: Members, successes: Collection[Success]) -> bool:
    """Members of its present run have Succeeded, so the pods that are left may never make a whole gang again.

    Pods of an earlier run may linger under the same id. `since` is when the application's first pod was created.
    """
    if not successes:
        return False
    left = [pod for pod in members.real.values() if pod.task_group and not pod.deleting]
    if not {pod.controller for pod in left if pod.controller}.isdisjoint(each.controller for each in successes):
        return True
    # For bare pods, and gangs of several Jobs: a run is over once a gang's worth has Succeeded and left nobody behind.
    ends = [each.ended_at for each in successes if each.ended_at >= since]
    last_end, size = max(ends, default=0), size_of(gang)
    return 0 < len(ends) < size or any(pod.created < last_end for pod in left)


def size_of(gang: Gang) -> int:
    return sum(group.count for group in gang.groups) or int(gang.total.get(PODS, 0))


def staying(app: ReadOnlyApp, pods: Iterable[PodFacts]) -> Iterator[PodFacts]:
    """Those that have room, or are getting a placeholder's, and are not on their way out."""
    for pod in pods:
        ask = app.asks.get(pod.uid)
        has_room = pod.node or (ask is not None and (ask.node or ask.swap_placeholder))
        if has_room and not (pod.deleting or pod.finished or (ask is not None and ask.release)):
            yield pod


def is_between_runs(state: ReadOnlyState, app: ReadOnlyApp, members: Members) -> bool:
    """Its waiting pods belong to its next run, and must not be taken for replacements in the last."""
    if not (
        app.gang_complete and app.running_since and (waiting := [pod for pod in members.real.values() if pod.waiting])
    ):
        return False
    running = [pod for pod in staying(app, members.real.values()) if pod.node]
    if not running:
        return not (is_atomic(state, app) or app.gang_timed_out or any(staying(app, members)))
    makers = dict(maker for pod in running for maker in pod.makers)
    oldest = min(pod.attempt for pod in running)
    return any(pod.attempt > oldest or any(makers.get(name, uid) != uid for name, uid in pod.makers) for pod in waiting)


def shortages(app: ReadOnlyApp, members: Members) -> dict[str, int]:
    """By task group, how many placeholders do not exist."""
    counts = {group.name: group.count for group in app.spec.gang.groups} if app.spec.gang else {}
    for pod in members.placeholders.values():
        if not pod.finished and pod.task_group in counts:
            counts[pod.task_group] -= 1
    return {group: count for group, count in counts.items() if count > 0}


def has_lost_placeholders(app: ReadOnlyApp, members: Members) -> bool:
    """It was counted complete, but some have gone before any of its pods could ask for their room."""
    if not (has_placeholder_pods(app) and app.gang_complete) or app.gang_timed_out or app.running_since:
        return False
    return all(ask.spec.placeholder for ask in app.asks.values()) and bool(shortages(app, members))


def stage_of(state: ReadOnlyState, app: ReadOnlyApp, members: Members, successes: Collection[Success]) -> GangStage:
    gathering = is_gathering(state, app, members)
    bare = gathering and all(pod.finished for pod in members.placeholders.values())
    # While a placeholder pod is left, a member can take its room.
    gang = None if app.placeholders and has_placeholder_pods(app) else app.spec.gang
    partly_done = gang is not None and is_partly_done(gang, app.spec.created, members, successes)
    if partly_done and not has_placeholder_pods(app):  # Once none runs, those that are left are a smaller gang.
        partly_done = app.gang_complete and any(staying(app, members.real.values()))
    between_runs = not partly_done and is_between_runs(state, app, members)
    held = between_runs or holds_real_pods(app, members)
    return GangStage(gathering, bare, held, is_given_up(app, members), partly_done, between_runs)


def empty_slots(cache: Cache, app: ReadOnlyApp, members: Members) -> list[Slot]:
    """Always the lowest free numbers, so that asking again while some are being made names the same ones."""
    first = first_pod(members)
    if first is None or app.spec.gang is None:
        return []
    slots, missing = [], shortages(app, members)
    for group in app.spec.gang.groups:
        if group.name in missing:
            names = (placeholder_name(app.spec.id, group.name, index) for index in range(group.count))
            free = [name for name in names if (first.namespace, name) not in cache.uids]
            slots += [Slot(app.spec.id, group.name, name, first.uid) for name in free[: missing[group.name]]]
    return slots
