"""Judges a placement or an eviction against the moment before it."""

from collections.abc import Iterator, Sequence
from itertools import combinations, takewhile

from msgspec.structs import replace

from ....events import events as e
from ....events.commands import Reason
from ....events.resources import fits, total_of
from ....state.model import App, Cluster
from ..tally import leaf_property
from .findings import Check, OracleFinding
from .jobs import (
    OracleJob,
    backfill_of,
    has_priority_rules,
    is_choosy,
    is_member,
    only_room_is_lacking,
    starts_whole,
    staying,
    waiting_jobs,
)
from .placements import can_be_packed, open_rooms, racks
from .promises import earliest_start, first_jobs, fits_without
from .victims import cheaper_victims


def findings_on_event(state: Cluster, events: Sequence[e.Event], position: int) -> Iterator[OracleFinding]:
    """`state` is as it was before the event at that position in its turn."""
    event = events[position]
    if isinstance(event, e.Allocated) and not event.reported and not state.asks[event.key].swap_placeholder:
        placed = _placed_with(state, event, events[position:])
        earlier = (each for each in reversed(events[:position]) if not isinstance(each, _ASIDES))
        if not _is_placement_for(next(earlier, None), event.app) or not starts_whole(state, state.apps[event.app]):
            yield from _judge_start(state, state.apps[event.app], placed)
    elif isinstance(event, e.ReleaseRequested) and event.reason is Reason.PREEMPTED and event.for_key:
        yield from _judge_eviction(state, event, events[position:])


_ASIDES = (e.StandingSet, e.GangTimerSet, e.GangCompleted, e.AppStateChanged)


def _is_placement_for(event: e.Event | None, app: str) -> bool:
    return isinstance(event, e.Allocated) and event.app == app and not event.reported


def _placed_with(state: Cluster, first: e.Allocated, events: Sequence[e.Event]) -> dict[str, str]:
    """The nodes of all that was placed in one go, by key."""
    if not starts_whole(state, state.apps[first.app]):
        return {first.key: first.node}
    decided = (event for event in events if not isinstance(event, _ASIDES))
    run = takewhile(lambda event: _is_placement_for(event, first.app), decided)
    return {event.key: event.node for event in run if isinstance(event, e.Allocated)}


def _judge_start(state: Cluster, app: App, placed: dict[str, str]) -> Iterator[OracleFinding]:
    asks = [app.asks[key] for key in placed]
    job = OracleJob(app, asks)
    if starts_whole(state, app):
        yield from _judge_gang(state, job, placed)
    if any(ask.reserved or ask.spec.required_node for ask in asks):
        return  # The room was its own already.
    if starts_whole(state, app) and staying(app):
        return  # It may have first claim itself.
    waiting = waiting_jobs(state)
    others = [
        other
        for other in waiting
        if other.app.spec.partition == app.spec.partition and other.asks[0].spec.key not in placed
    ]
    for other in others if not any(ask.victims for ask in state.asks.values()) else ():
        if (
            other.app is not app
            and other.replaces_lost_members
            and only_room_is_lacking(state, other)
            and fits_without(state, other, [])
        ):
            yield OracleFinding(Check.FIRST_CLAIM, f"{job.name} started, while a replacement for {other.name} had room")
    yield from _judge_backfill(state, job, placed, others)


def _judge_gang(state: Cluster, job: OracleJob, placed: dict[str, str]) -> Iterator[OracleFinding]:
    app, gang = job.app, job.app.spec.gang
    assert gang is not None
    members = [spec for spec in job.specs if spec.placeholder or is_member(gang, spec)]
    if not members or any(spec.required_node for spec in members) or staying(app):
        return
    by_count = all(sum(spec.task_group == group.name for spec in members) >= group.count for group in gang.groups)
    by_amount = fits(gang.total, total_of(spec.resources for spec in members))
    left_out = any(not ask.node and key not in placed and is_member(gang, ask.spec) for key, ask in app.asks.items())
    if not (by_amount or (gang.groups and by_count)) and (gang.groups or left_out or not app.gang_complete):
        first_time = members[0].placeholder and app.started_at is None and len(members) == len(placed)
        check = Check.WHOLE_AT_FIRST if first_time else Check.WHOLE_EVERY_TIME
        yield OracleFinding(check, f"only {[spec.key for spec in members]} of the gang {app.spec.id} started")
    elif gang.same_label and not app.placeholders + app.running and not job.asks[0].reserved:
        if len(members) == len(placed) <= (sum(group.count for group in gang.groups) or len(placed)):
            yield from _judge_racks(
                state, job, {state.nodes[node].labels.get(gang.same_label) for node in placed.values()}
            )


def _judge_racks(state: Cluster, job: OracleJob, taken: set[str | None]) -> Iterator[OracleFinding]:
    apps = (app for app in state.apps.values() if app.pending and app is not job.app)
    if any(backfill_of(state, app) for app in apps) or any(map(is_choosy, job.specs)):
        return  # Some of the room may be promised.
    by_rack = racks(state, job, open_rooms(state, job))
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
            if can_be_packed(state, job.specs, rooms):
                yield OracleFinding(
                    Check.FEWEST_RACKS, f"{job.name} took {sorted(map(str, taken))}, where {chosen} would do"
                )
                return


def _judge_backfill(
    state: Cluster, job: OracleJob, placed: dict[str, str], others: list[OracleJob]
) -> Iterator[OracleFinding]:
    """The first job of its own queue, or else the only job that is owed a start."""
    app = job.app
    apps = [each for each in state.apps.values() if each.asks and each.spec.partition == app.spec.partition]
    if any(backfill_of(state, each) == "predicted" or has_priority_rules(state, each) for each in apps):
        return
    if any(ask.reserved or ask.swap_placeholder for each in apps for ask in each.asks.values()):
        return
    firsts = first_jobs(state, [job, *others])
    owed = [first for first in firsts if first is not job]
    if len(owed := [first for first in owed if first.app.queue == app.queue] or owed) != 1:
        return
    (first,) = owed
    if job.priority > first.priority or first.asks[0].use > job.asks[0].use or first.specs[0].required_node:
        return
    if leaf_property(state, first.app, "application.sort.policy") not in ("", "fifo") or any(
        map(is_choosy, first.specs)
    ):
        return
    if len(first.asks) > 1 and not first.specs[0].placeholder:
        return
    before = earliest_start(state, first, state.time)
    if before is None or fits_without(state, first, []):
        return
    after = earliest_start(_with_placed(state, app, placed), first, state.time)
    if after is None or after > before:
        check = Check.PROMISE_BINDS_ITS_QUEUE if first.app.queue == app.queue else Check.PROMISE_BINDS_OTHERS
        yield OracleFinding(
            check, f"{job.name} started, and put off the start of {first.name}, first in {first.app.queue}"
        )


def _with_placed(state: Cluster, app: App, placed: dict[str, str]) -> Cluster:
    asks = {key: replace(app.asks[key], node=node, placed_at=state.time) for key, node in placed.items()}
    apps = state.apps | {app.spec.id: replace(app, asks=app.asks | asks)}
    return Cluster(
        partitions=state.partitions, nodes=state.nodes, foreign=state.foreign, apps=apps, asks=state.asks | asks
    )


def _judge_eviction(state: Cluster, first: e.ReleaseRequested, events: Sequence[e.Event]) -> Iterator[OracleFinding]:
    claims = [event for event in events if isinstance(event, e.Reserved)]
    claim = next((event for event in claims if event.key == first.for_key and first.key in event.victims), None)
    if claim is None or any(state.asks[key].release for key in claim.victims):
        return
    app = state.apps[claim.app]
    members = [event.key for event in claims if event.lead == claim.lead] if claim.lead else [claim.key]
    job = OracleJob(app, [app.asks[key] for key in dict.fromkeys(members)])
    if cheaper := cheaper_victims(state, job, [state.asks[key] for key in claim.victims]):
        yield OracleFinding(Check.LEAST_VICTIMS, f"{job.name} evicted {list(claim.victims)}, where {cheaper} would do")
