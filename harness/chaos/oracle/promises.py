"""Backfill's promises, judged by running work's time limits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ....events.commands import AddAsk, Reason
from ....events.resources import Resources, add_to, fits, take_from, total_of
from ....state.model import App, Ask, Cluster
from ..charges import Home, charge_of, keep_to_one_model, promised_charge, taken_by
from ..seats import can_seat, needs_seats
from ..tally import caps_of, free_room, meets_window, seating, time_limit, windows
from .jobs import Candidate, backfill_of, has_priority_rules, only_room_is_lacking, within_caps
from .placements import can_start, open_rooms


class Promised(NamedTuple):
    job: Candidate
    start: float  # Infinite if it names no time.
    end: float
    nodes: dict[str, str]

    @property
    def homes(self) -> list[Home]:
        return [(spec, self.nodes[spec.key]) for spec in self.job.specs]

    def load(self, node: str) -> list[AddAsk]:
        return [spec for spec, home in self.homes if home == node]

    def on(self, node: str) -> Resources:
        return total_of(spec.resources for spec in self.load(node))


def promised(state: Cluster, partition: str) -> Iterator[Promised]:
    for app in state.apps.values():
        if app.promise is not None and app.spec.partition == partition:
            start = math.inf if app.promise.start is None else app.promise.start
            asks = [app.asks[key] for key in app.promise.nodes]
            yield Promised(Candidate(app, asks), start, start + (app.promise.lasts_ms or math.inf), app.promise.nodes)


def end_of(state: Cluster, ask: Ask, now: int) -> float:
    """Infinite with no time limit."""
    app = state.apps[ask.spec.app]
    end = app.start_of(ask) + (time_limit(app, ask.spec) or math.inf)
    if ask.release is not None and ask.release.reason is not Reason.REPLACED:
        return min(end, ask.release.since)
    return ask.predicted_end if ask.predicted_end is not None and ask.predicted_end >= now else end


def ended_by(state: Cluster, app: App, time: float, now: int) -> list[str]:
    placed = (ask for ask in state.asks.values() if ask.node and state.nodes[ask.node].partition == app.spec.partition)
    return [ask.spec.key for ask in placed if (end := end_of(state, ask, now)) <= time and end < math.inf]


def fits_without(state: Cluster, job: Candidate, gone: list[str], at: float | None = None) -> bool:
    return within_caps(state, job, gone) and can_start(state, job, open_rooms(state, job, gone, at), gone)


def fits_beside(state: Cluster, job: Candidate, promises: list[Promised], now: int) -> bool:
    """Whether it could start now, even if all of these were due as soon as the first and none ever ended."""
    gone = ended_by(state, job.app, min((each.start for each in promises), default=0), now)
    rooms, later = open_rooms(state, job, at=now), open_rooms(state, job, gone, now)
    for node, room in rooms.items():
        take_from(later[node], total_of(each.on(node) for each in promises))
        rooms[node] = {kind: min(amount, later[node][kind]) for kind, amount in room.items()}
    caps = [
        (cap, promised_charge(state, (home for each in promises if each.job.app in cap.apps for home in each.homes)))
        for cap in caps_of(state, job.app)
    ]

    def leaves_quota(need: Resources) -> bool:
        return all(cap.excess(total_of((need, held)), gone).keys().isdisjoint(need) for cap, held in caps)

    def leaves_devices(homes: list[Home]) -> bool:
        node = homes[-1][1]
        load, due = [spec for spec, home in homes if home == node], [s for each in promises for s in each.load(node)]
        return leaves_quota(charge_of(state, homes)) and can_seat(
            seating(state, node), load, seating(state, node, gone), due
        )

    return within_caps(state, job) and leaves_quota(job.total) and can_start(state, job, rooms, (), leaves_devices)


def will_be_kept(state: Cluster, promise: Promised, now: int, lowest: float = -math.inf, by_sums: bool = False) -> bool:
    """Whether its nodes and quota have room all through its run, beside the promises of that priority or more."""
    app = promise.job.app
    everyone = [each for each in promised(state, app.spec.partition) if each.start < math.inf]
    if lowest > -math.inf:  # An offset or a fence may put a promise below it.
        everyone = [e for e in everyone if e.job.priority >= lowest and not has_priority_rules(state, e.job.app)]
    reserved = {ask.reserved for ask in state.asks.values()}
    if any(
        meets_window(state, app, promise.job.specs, node, max(promise.start, now)) for node in promise.nodes.values()
    ):
        return False
    for moment in {each.start for each in everyone if promise.start <= each.start < promise.end}:
        gone, due = ended_by(state, app, moment, now), [each for each in everyone if each.start <= moment < each.end]
        for node in set(promise.nodes.values()):
            if node not in state.nodes or state.nodes[node].drained or node in reserved:
                return False
            room = free_room(state, node)
            add_to(room, total_of(taken_by(state, state.asks[key]) for key in gone if state.asks[key].node == node))
            wanted = total_of(each.on(node) for each in due)
            if not fits({kind: wanted[kind] for kind in promise.on(node)}, room):
                return False
            if not by_sums and needs_seats(state.nodes[node], promise.load(node)):
                if not can_seat(seating(state, node, gone), [spec for each in due for spec in each.load(node)]):
                    return False
        for cap in caps_of(state, app):
            wanted = promised_charge(state, (home for each in due if each.job.app in cap.apps for home in each.homes))
            own = promise.job.total if by_sums else charge_of(state, promise.homes)
            if not cap.excess(wanted, gone).keys().isdisjoint(own):
                return False
    return all(node in state.nodes for node in promise.nodes.values()) and keep_to_one_model(state, app, promise.homes)


def earliest_start(state: Cluster, job: Candidate, now: int) -> float:
    """Were nothing promised to anyone else."""
    ends = [end_of(state, ask, now) for ask in state.asks.values() if ask.node]
    ends += (window.end or math.inf for window in windows(state, job.app.spec.partition).values())
    for time in sorted({now, *(max(end, now) for end in ends)} - {math.inf}):
        if fits_without(state, job, ended_by(state, job.app, time, now), time):
            return time
    return math.inf


def could_ever_start(state: Cluster, job: Candidate) -> bool:
    """For a job with no rules about neighbours, on the open nodes."""
    placed = (ask for ask in state.asks.values() if ask.node and ask.spec.app != job.app.spec.id)
    return fits_without(state, job, [ask.spec.key for ask in placed], math.inf)


def is_owed_a_start(state: Cluster, job: Candidate) -> bool:
    if not backfill_of(state, job.app) or any(ask.reserved or ask.spec.required_node for ask in job.asks):
        return False
    return only_room_is_lacking(state, job) and could_ever_start(state, job)


def is_passed_in_a_limit(state: Cluster, job: Candidate) -> bool:
    """It waits for a limit that a younger application is using, and time limits say when it could start."""
    if not backfill_of(state, job.app) or any(ask.reserved or ask.spec.required_node for ask in job.asks):
        return False
    users = (app for cap in caps_of(state, job.app) if cap.is_personal and cap.excess(job.total) for app in cap.apps)
    if not any(app.serial > job.app.serial and app.running + app.placeholders for app in users):
        return False
    return only_room_is_lacking(state, job, or_any_limit=True) and earliest_start(state, job, state.time) < math.inf
