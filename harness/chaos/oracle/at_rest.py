"""The scheduler says that it has nothing to do. Is that true?"""

import math
from collections.abc import Iterator

from ....events.resources import fits, total_of
from ....state.model import App, Ask, Cluster
from ..charges import is_tied, keep_to_one_model, taken_by
from ..seats import can_seat
from ..tally import seating, swaps_across_nodes, time_limit, windows
from .attempts import jobs_at_rest
from .controls import controls_at_rest
from .findings import Check, Objection
from .jobs import Candidate, is_choosy, only_room_is_lacking, other_choices, waiting_jobs
from .order import is_overdue, is_predicted, may_wait_for_its_share
from .placements import open_rooms
from .promises import (
    Promised,
    end_of,
    fits_beside,
    fits_without,
    is_owed_a_start,
    is_passed_in_a_limit,
    promised,
    will_be_kept,
)
from .victims import missed_eviction

_LONGEST_DELAY_MS = 45_000  # The default `preemption.delay`, and the pause between two tries.
_LONGEST_PATIENCE_MS = 24 * 3_600_000
_FIRST_SPELL_MS = 15 * 60_000


def findings_at_rest(state: Cluster, now: int) -> Iterator[Objection]:
    yield from jobs_at_rest(state, now)
    if state.reconciling or state.shadow:
        return
    yield from controls_at_rest(state, now)
    everyone = list(waiting_jobs(state))
    for partition in state.partitions:
        asks = [ask for ask in state.asks.values() if state.apps[ask.spec.app].spec.partition == partition]
        if any(ask.victims or ask.claim_lead or swaps_across_nodes(state, ask) for ask in asks):
            continue  # Quota or room may be held.
        jobs = [job for job in everyone if job.app.spec.partition == partition]
        promises = list(promised(state, partition))
        choices = [job for job in other_choices(state) if job.app.spec.partition == partition]
        kinds = {
            (job.app.spec.id, job.app.promise and id(job), is_tied(job.app, job.specs[0]), *_shapes(job)): job
            for job in (*choices, *jobs)
        }
        for job in kinds.values():
            yield from _idle(state, job, promises, now)
        yield from _unpromised(state, jobs, asks, promises, now)
        for promise in promises:
            yield from _promised_in_vain(state, promise, asks)
            yield from _promised_sums_only(state, promise, asks, now)
            yield from _wrongly_firm(state, promise.job.app, now)
        is_entangled = windows(state, partition) or any(ask.reserved or ask.release for ask in asks)
        if len(promises) == 1 and not is_entangled:
            yield from _waits_for_lasting_work(state, promises[0], asks, now)


def findings_when_settled(state: Cluster, now: int) -> Iterator[Objection]:
    if state.reconciling or state.shadow or now - state.time < _LONGEST_DELAY_MS:
        return
    for job in waiting_jobs(state):
        if victims := missed_eviction(state, job):
            yield Objection(Check.RECLAIM, f"{job.name} is within its guarantee and waits, but could evict {victims}")


def _shapes(job: Candidate) -> Iterator[object]:
    return ((spec.constraints, spec.required_node, *spec.resources.items()) for spec in job.specs)


def _idle(state: Cluster, job: Candidate, promises: list[Promised], now: int) -> Iterator[Objection]:
    if job.specs[0].required_node or not only_room_is_lacking(state, job) or not fits_without(state, job, [], now):
        return
    end = now + max(time_limit(job.app, spec) or math.inf for spec in job.specs)
    others = [each for each in promises if job.specs[0].key not in each.nodes]
    in_its_way = [each for each in others if each.start < end or end == math.inf]
    if in_its_way and any(map(is_choosy, (*job.specs, *(spec for each in in_its_way for spec in each.job.specs)))):
        return
    if not in_its_way or fits_beside(state, job, in_its_way, now):
        yield Objection(Check.FIT, f"{job.name} waits, but fits every limit and room that is held for nobody")


def _unpromised(
    state: Cluster, jobs: list[Candidate], asks: list[Ask], promises: list[Promised], now: int
) -> Iterator[Objection]:
    """A queue may be kept waiting for its turn, unless it is alone, holds little, or has waited long."""
    for queue in {job.app.queue for job in jobs} - {each.job.app.queue for each in promises}:
        own = [ask for ask in asks if state.apps[ask.spec.app].queue == queue]
        waiting = [job for job in jobs if job.app.queue == queue]
        plain = [job for job in waiting if not any(map(is_choosy, job.specs))]
        if not any(is_owed_a_start(state, job) or (not promises and is_passed_in_a_limit(state, job)) for job in plain):
            continue
        if may_wait_for_its_share(state, waiting[0].app, now):
            continue
        used = total_of(taken_by(state, ask) for ask in own if ask.node)
        is_alone = all(ask.node for ask in asks if ask not in own)
        holds_little = not any(fits(ask.spec.resources, used) for ask in own if not ask.node)
        longest = max(time_limit(state.apps[ask.spec.app], ask.spec) or math.inf for ask in own if not ask.node)
        since = max(ask.placed_at if ask.node else ask.created for ask in own)
        if is_alone or holds_little or state.time >= since + min(longest, _LONGEST_PATIENCE_MS):
            yield Objection(Check.PROMISED, f"jobs wait for room in {queue}, and none is promised a start")


def _promised_sums_only(state: Cluster, promise: Promised, asks: list[Ask], now: int) -> Iterator[Objection]:
    """Not where a promise may count on predictions that are not in the log."""
    if promise.start == math.inf or any(is_predicted(state, state.apps[ask.spec.app]) for ask in asks):
        return
    if not will_be_kept(state, promise, now) and will_be_kept(state, promise, now, by_sums=True):
        yield Objection(Check.PROMISE_BINDS, f"{promise.job.name} will have room, but not the devices or their quota")


def _wrongly_firm(state: Cluster, app: App, now: int) -> Iterator[Objection]:
    if app.promise is not None and app.promise.firm != is_overdue(state, app, now):
        how = "firm before" if app.promise.firm else "still soft after"
        yield Objection(Check.SMALLEST_FIRST, f"the promise to {app.spec.id} is {how} its patience has run out")


def _waits_for_lasting_work(state: Cluster, promise: Promised, asks: list[Ask], now: int) -> Iterator[Objection]:
    """Work from the first quarter of its wait is in its way, and work from the second half alone would do."""
    job, since = promise.job, min(ask.created for ask in promise.job.asks)
    if promise.start < math.inf or now - since < _FIRST_SPELL_MS or any(map(is_choosy, job.specs)):
        return

    def all_but_older_than(time: float) -> list[str]:
        placed = (ask for ask in asks if ask.node and ask.spec.app != job.app.spec.id)
        return [ask.spec.key for ask in placed if ask.placed_at >= time or end_of(state, ask, now) < math.inf]

    rooms = open_rooms(state, job, all_but_older_than(since + (now - since) / 4))
    if not all(fits(promise.on(node), rooms.get(node, {})) for node in promise.nodes.values()):
        if not any(ask.node for ask in job.app.asks.values()):
            if fits_without(state, job, all_but_older_than((since + now) / 2)):
                yield Objection(Check.PROMISED, f"{job.name} waits for work that lasts, while other nodes turn over")


def _promised_in_vain(state: Cluster, promise: Promised, asks: list[Ask]) -> Iterator[Objection]:
    """With every other rule set aside, its members could not even have their nodes if those were empty."""
    for node in set(promise.nodes.values()):
        if node not in state.nodes or not fits(promise.on(node), state.nodes[node].capacity):
            yield Objection(Check.NO_ROOM_KEPT_IN_VAIN, f"{promise.job.name} is promised {node}, which cannot hold it")
            return
        if not can_seat(seating(state, node)._replace(tenants=()), promise.load(node)):
            yield Objection(
                Check.NO_ROOM_KEPT_IN_VAIN, f"{promise.job.name} is promised {node}, which lacks its devices"
            )
    job = promise.job
    if not keep_to_one_model(state, job.app, promise.homes):
        yield Objection(Check.NO_ROOM_KEPT_IN_VAIN, f"{job.name} is promised GPUs of another model than its gang's")
    needs_company = all(spec.constraints is not None and spec.constraints.affinity for spec in job.specs)
    if needs_company and not any(ask.node for ask in asks) and not any(ask.reserved for ask in asks):
        if not any(fits_without(state, job, [], time) for time in (promise.start, math.inf)):
            yield Objection(
                Check.NO_ROOM_KEPT_IN_VAIN, f"{job.name} is promised a start, but cannot have an empty cluster"
            )
