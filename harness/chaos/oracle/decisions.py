"""Judges a placement or an eviction against the moment before it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from itertools import combinations, takewhile

from msgspec.structs import replace

from ....events import events as e
from ....events.commands import AddAsk, Gang, Reason
from ....events.resources import fits, total_of
from ....state.model import App, Cluster, Promise
from ..constraints import allows
from ..tally import path_of
from .attempts import jobs_on_event
from .budgets import overdraft
from .controls import controls_on_event
from .findings import Check, Objection
from .jobs import (
    Candidate,
    backfill_of,
    has_priority_rules,
    is_choosy,
    is_member,
    is_whole,
    only_room_is_lacking,
    starts_whole,
    staying,
    waiting_jobs,
)
from .order import goes_first_in_its_queue, has_had_less, is_predicted
from .packing import packing_on_event
from .placements import can_be_packed, open_rooms, racks
from .promises import Promised, earliest_start, fits_beside, fits_without, is_owed_a_start, promised, will_be_kept
from .victims import cheaper_victims, harmless_victim


def findings_on_event(state: Cluster, events: Sequence[e.Event], position: int) -> Iterator[Objection]:
    """`state` is as it was before the event at that position in its turn."""
    event = events[position]
    yield from controls_on_event(state, event)
    yield from jobs_on_event(state, event)
    yield from packing_on_event(state, event)
    if isinstance(event, e.Allocated) and not event.reported and not state.asks[event.key].swap_placeholder:
        placed = _placed_with(state, event, events[position:])
        earlier = (each for each in reversed(events[:position]) if not isinstance(each, _ASIDES))
        if not _is_placement_for(next(earlier, None), event.app) or not starts_whole(state, state.apps[event.app]):
            yield from _judge_start(state, state.apps[event.app], placed, event.predicted_ms)
    elif isinstance(event, e.StartPromised):
        yield from _judge_promise(state, state.apps[event.app], event)
    elif isinstance(event, e.ReleaseRequested) and event.reason is Reason.PREEMPTED:
        if overdraft(state, [state.asks[event.key]], only_enforced=True):
            yield Objection(Check.BUDGETS, f"{event.key} was evicted past a disruption budget that its queue enforces")
        yield from _judge_eviction(state, event, events[position:])


_ASIDES = (e.StandingSet, e.GangTimerSet, e.GangCompleted, e.AppStateChanged)


def _is_placement_for(event: e.Event | None, app: str) -> bool:
    return isinstance(event, e.Allocated) and event.app == app and not event.reported


def _placed_with(state: Cluster, first: e.Allocated, events: Sequence[e.Event]) -> dict[str, e.Allocated]:
    """All that was placed in one go, by key."""
    if not starts_whole(state, state.apps[first.app]):
        return {first.key: first}
    decided = (event for event in events if not isinstance(event, _ASIDES))
    run = takewhile(lambda event: _is_placement_for(event, first.app), decided)
    return {event.key: event for event in run if isinstance(event, e.Allocated)}


def _judge_start(state: Cluster, app: App, placed: dict[str, e.Allocated], predicted_ms: int) -> Iterator[Objection]:
    asks = [app.asks[key] for key in placed]
    job = Candidate(app, asks)
    if starts_whole(state, app):
        yield from _judge_gang(state, job, {key: event.node for key, event in placed.items()})
    if any(ask.reserved for ask in asks):
        return  # The room was its own already.
    if _may_have_first_claim(state, app):
        return
    waiting = () if _requires_a_node(job) else waiting_jobs(state)
    others = [
        other
        for other in waiting
        if other.app.spec.partition == app.spec.partition and other.asks[0].spec.key not in placed
    ]
    for other in others if not any(ask.victims for ask in state.asks.values()) else ():
        if other.app is not app and other.replaces_lost_members and _has_room_to_claim(state, other):
            yield Objection(Check.FIRST_CLAIM, f"{job.name} started, while a replacement for {other.name} had room")
    yield from _judge_passing(state, job, others)
    yield from _judge_sharing(state, job, others)
    until = state.time + predicted_ms if predicted_ms else None
    asks = [
        replace(app.asks[key], node=event.node, devices=event.devices, placed_at=state.time, predicted_end=until)
        for key, event in placed.items()
    ]
    promise = None if app.promise is None or _takes_up(state, job, app.promise) else app.promise
    is_due = app.promise is not None and promise is None and (app.promise.start or math.inf) <= state.time
    may_reclaim = (
        any(settings.guaranteed for settings in path_of(state, app).values()) and job.asks[0].created < state.time
    )
    if not is_due and not may_reclaim:
        after = replace(app, asks=app.asks | {ask.spec.key: ask for ask in asks}, promise=promise)
        yield from _judge_effect(state, job, after, spares_soft=not is_predicted(state, app))
        if until is not None:
            to_its_limit = {ask.spec.key: replace(ask, predicted_end=None) for ask in asks}
            yield from _judge_effect(state, job, replace(after, asks=app.asks | to_its_limit), outrun_after=until)


def _takes_up(state: Cluster, job: Candidate, promise: Promise) -> bool:
    """A gang may start with other members than those that it was promised room for."""
    app, gang = job.app, job.app.spec.gang
    if gang is not None and starts_whole(state, app):
        specs = (*job.specs, *(app.asks[key].spec for key in promise.nodes))
        if all(spec.placeholder or is_member(gang, spec) for spec in specs):
            if not is_whole(gang, [ask.spec for ask in staying(app)]):
                return True
    return any(spec.key in promise.nodes for spec in job.specs)


def _has_room_to_claim(state: Cluster, job: Candidate) -> bool:
    """Room that is promised to another gang's first claim is not there for it."""
    if not only_room_is_lacking(state, job) or not fits_without(state, job, []):
        return False
    everyone = promised(state, job.app.spec.partition)
    rivals = [each for each in everyone if each.job.app is not job.app and _may_have_first_claim(state, each.job.app)]
    return not rivals or fits_beside(state, job, rivals, state.time)


def _requires_a_node(job: Candidate) -> bool:
    return any(spec.required_node for spec in job.specs)


def _may_have_first_claim(state: Cluster, app: App) -> bool:
    if app.spec.gang is not None and app.spec.gang.atomic and staying(app):
        return True
    return starts_whole(state, app) and app.gang_complete and (bool(staying(app)) or not app.running_since)


def _judge_gang(state: Cluster, job: Candidate, placed: dict[str, str]) -> Iterator[Objection]:
    app, gang = job.app, job.app.spec.gang
    assert gang is not None
    members = [spec for spec in job.specs if spec.placeholder or is_member(gang, spec)]
    if not members or any(spec.required_node for spec in members):
        return
    if staying(app) and (app.gang_complete or not gang.atomic):
        return
    members += [ask.spec for ask in staying(app)]  # Found running: the rest must make it whole.
    by_count = all(sum(spec.task_group == group.name for spec in members) >= group.count for group in gang.groups)
    by_amount = fits(gang.total, total_of(spec.resources for spec in members))
    if not (by_amount or (by_count if gang.groups else 0 < app.gang_size <= len(members))):
        yield Objection(Check.WHOLE, f"only {[spec.key for spec in members]} of the gang {app.spec.id} started")
    elif gang.same_label and not app.placeholders + app.running and not job.asks[0].reserved:
        if len(members) == len(placed) and not _has_surplus(gang, members):
            yield from _judge_racks(
                state, job, {state.nodes[node].labels.get(gang.same_label) for node in placed.values()}
            )


def _has_surplus(gang: Gang, members: list[AddAsk]) -> bool:
    """Such members start singly, but in the same turn."""
    if gang.groups:
        return len(members) > sum(group.count for group in gang.groups)
    others = ([each for each in members if each is not member] for member in members if not member.placeholder)
    return any(rest and is_whole(gang, rest) for rest in others)


def _judge_racks(state: Cluster, job: Candidate, taken: set[str | None]) -> Iterator[Objection]:
    if any(promised(state, job.app.spec.partition)) or any(map(is_choosy, job.specs)):
        return  # Some of the room may be promised.
    by_rack = racks(state, job, open_rooms(state, job, at=state.time))
    for size in range(1, len(by_rack) + 1 if None in taken else len(taken) + 1):
        for chosen in combinations(by_rack, size):
            rooms = {node: room for rack in chosen for node, room in by_rack[rack].items()}
            if size == len(taken) and None not in taken:
                theirs = total_of(room for rack in taken if rack for room in by_rack[rack].values())
                ours = total_of(rooms.values())
                if not all(0 <= ours.get(kind, 0) < theirs.get(kind, 0) for kind in job.total):
                    continue
                if any(amount < 0 for some in by_rack.values() for room in some.values() for amount in room.values()):
                    continue
            if can_be_packed(state, job, rooms):
                yield Objection(
                    Check.FEWEST_RACKS, f"{job.name} took {sorted(map(str, taken))}, where {chosen} would do"
                )
                return


def _judge_passing(state: Cluster, job: Candidate, others: list[Candidate]) -> Iterator[Objection]:
    """Nothing passes an earlier job of its backfill queue until somebody there has been promised a start."""
    app = job.app
    if has_priority_rules(state, app):
        return
    if any(each.job.app.queue == app.queue for each in promised(state, app.spec.partition)):
        return
    urgency = max(ask.spec.priority for ask in app.asks.values() if not ask.node)
    for other in others:
        if (
            other.app.queue == app.queue
            and goes_first_in_its_queue(state, other.app, app)
            and other.priority >= urgency
            and not any(map(is_choosy, other.specs))
        ):
            if is_owed_a_start(state, other) and not _may_have_first_claim(state, other.app):
                yield Objection(Check.PROMISED, f"{job.name} passed {other.name}, which was promised nothing")


def _judge_sharing(state: Cluster, job: Candidate, others: list[Candidate]) -> Iterator[Objection]:
    """Whoever has had less starts first if it can, and under backfill is promised a start before it is passed."""
    app = job.app
    if app.promise is not None or any(ask.victims or ask.claim_lead for ask in state.asks.values()):
        return
    promises = list(promised(state, app.spec.partition))
    for other in others:
        if _requires_a_node(other) or any(map(is_choosy, other.specs)) or not has_had_less(state, other.app, app):
            continue
        if not promises and only_room_is_lacking(state, other) and fits_without(state, other, [], state.time):
            yield Objection(Check.LEAST_USAGE_FIRST, f"{job.name} started before {other.name}, which has had less")
        if all(each.job.app.queue != other.app.queue for each in promises) and is_owed_a_start(state, other):
            yield Objection(Check.PROMISED, f"{job.name} passed {other.name}, which has had less and has no promise")


def _judge_first_job(state: Cluster, job: Candidate) -> Iterator[Objection]:
    """A new promise goes to the first job of its queue."""
    app = job.app
    if has_priority_rules(state, app) or _may_have_first_claim(state, app):
        return
    urgency = max(ask.spec.priority for ask in app.asks.values() if not ask.node)
    for other in waiting_jobs(state):
        is_a_peer = (other.app.spec.partition, other.app.queue) == (app.spec.partition, app.queue)
        if not is_a_peer or other.app.promise or other.priority < urgency or any(map(is_choosy, other.specs)):
            continue
        if goes_first_in_its_queue(state, other.app, app) and not _may_have_first_claim(state, other.app):
            if is_owed_a_start(state, other):
                check = Check.SMALLEST_FIRST if backfill_of(state, app) == "smallest" else Check.PROMISED
                yield Objection(check, f"{job.name} was promised a start, though {other.name} comes first")


def _judge_promise(state: Cluster, app: App, event: e.StartPromised) -> Iterator[Objection]:
    promises = list(promised(state, app.spec.partition))
    old = next((each for each in promises if each.job.app is app), None)
    nodes = event.nodes or (old.nodes if old else {})
    job, start = Candidate(app, [app.asks[key] for key in nodes]), math.inf if event.start is None else event.start
    if old is None:
        yield from _judge_first_job(state, job)
    elif old.nodes.keys() == nodes.keys():
        if start > max(old.start, state.time) and _is_sound(state, old):
            yield Objection(Check.PROMISE_BINDS, f"the start of {job.name} was put off, though it could have been kept")
        if old.start < math.inf and not _is_sound(state, old):
            return  # Younger promises may have to make way.
    entangled = any(ask.reserved or ask.release or ask.swap_placeholder for ask in state.asks.values())
    if promises in ([], [old]) and not entangled and not any(map(is_choosy, job.specs)):
        if start > earliest_start(state, job, state.time):
            yield Objection(Check.PROMISED, f"{job.name} was promised a later start than it could have")
    if not _may_have_first_claim(state, app):
        yield from _judge_effect(state, job, replace(app, promise=Promise(0, event.start, event.lasts_ms, nodes)))


def _judge_effect(
    state: Cluster, job: Candidate, app: App, spares_soft: bool = True, outrun_after: int | None = None
) -> Iterator[Objection]:
    """`app` is the job's application as it will be. A prediction may pass a soft promise, but no firm one.

    With `outrun_after`, the job outruns that predicted end, and only firm promises are judged.
    """
    if has_priority_rules(state, app):
        return
    apps, asks = state.apps | {app.spec.id: app}, state.asks | app.asks
    after = Cluster(partitions=state.partitions, nodes=state.nodes, foreign=state.foreign, apps=apps, asks=asks)
    for each in promised(after, app.spec.partition):
        if each.start == math.inf or job.specs[0].key in each.nodes or has_priority_rules(state, each.job.app):
            continue
        is_firm = each.job.app.promise is not None and each.job.app.promise.firm
        if not is_firm and (outrun_after or (not spares_soft and backfill_of(state, each.job.app) == "smallest")):
            continue
        then = after if outrun_after is None else _without_those_that_yield(after, each, outrun_after)
        if (
            job.priority + _requires_a_node(job) <= each.job.priority
            and not will_be_kept(then, each, state.time, each.job.priority)
            and _is_sound(state, each)
        ):
            yield Objection(Check.PROMISE_BINDS, f"{job.name} took room that was promised to {each.job.name}")


def _without_those_that_yield(state: Cluster, firm: Promised, predicted_end: int) -> Cluster:
    """Once work has outrun its prediction, later promises move, unless they are firm, more urgent or under way."""
    serial = firm.job.app.promise.serial if firm.job.app.promise else 0
    moving = {
        each.job.app.spec.id: replace(each.job.app, promise=None)
        for each in promised(state, firm.job.app.spec.partition)
        if (terms := each.job.app.promise) and not terms.firm and terms.serial > serial
        if each.start > predicted_end and each.job.priority <= firm.job.priority
    }
    return dataclasses.replace(state, apps=state.apps | moving)


def _is_sound(state: Cluster, promise: Promised) -> bool:
    """Nothing has happened that could keep it from being kept."""
    job = promise.job
    if promise.start == math.inf or not will_be_kept(state, promise, state.time):
        return False
    others = (ask.spec for ask in state.asks.values())
    if any(spec.constraints for spec in job.specs) and any(map(is_choosy, others)):
        return False
    gang, nodes = job.app.spec.gang, [state.nodes[node] for node in promise.nodes.values()]
    if gang is not None and gang.same_label_required:
        return False  # Its nodes may have been labelled anew.
    return all(allows(spec, node, state.nodes, ()) for spec, node in zip(job.specs, nodes, strict=True))


def _judge_eviction(state: Cluster, first: e.ReleaseRequested, events: Sequence[e.Event]) -> Iterator[Objection]:
    claims = [event for event in events if isinstance(event, e.Reserved)]
    claim = next((event for event in claims if event.key == first.for_key and first.key in event.victims), None)
    if claim is None or any(state.asks[key].release for key in claim.victims):
        return
    app = state.apps[claim.app]
    members = [event.key for event in claims if event.lead == claim.lead] if claim.lead else [claim.key]
    job = Candidate(app, [app.asks[key] for key in dict.fromkeys(members)])
    taken = [state.asks[key] for key in claim.victims]
    if any(state.apps[ask.spec.app].queue == app.queue for ask in taken) and _may_be_bound_by_a_promise(state, job):
        return  # Within its own queue it claims no promised room, so other victims may not do.
    if harmless := harmless_victim(state, job, taken):
        yield Objection(Check.BUDGETS, f"{job.name} broke a budget with {claim.victims}, where {harmless} would do")
    if cheaper := cheaper_victims(state, job, taken):
        yield Objection(Check.LEAST_VICTIMS, f"{job.name} evicted {list(claim.victims)}, where {cheaper} would do")


def _may_be_bound_by_a_promise(state: Cluster, job: Candidate) -> bool:
    others = (each.job for each in promised(state, job.app.spec.partition) if each.job.app is not job.app)
    return any(
        other.priority >= job.priority or has_priority_rules(state, other.app) or has_priority_rules(state, job.app)
        for other in others
    )
