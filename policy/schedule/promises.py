"""Backfill: who is promised a start, and keeping those promises true.

A promise is a hold on particular nodes and quota. Every attempt sees it, so nothing here decides who may pass. It is
made for the earliest time that running work and older promises allow, is brought forward when work ends early, and
moves later only when it can no longer be kept.

All that is remembered here only saves work: what is decided follows from the state alone.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from ...events.resources import Resources, add_to, fits, nonnegative, shortfall, total_of
from ...state.deadlines import earliest
from ...state.model import Promise
from ..index.accounts import Allowance, AppAccount, Booking, Hold, NodeAccount, Pool, QueueAccount
from ..index.devices import has_claims
from ..index.durations import time_limit
from ..index.endings import AFTER_ALL_RUNNING_WORK, UNKNOWN
from ..index.ledger import Changes, Ledger
from ..index.order import is_behind_by_usage
from ..index.sketch import Sketch, Window, has_slack, room_at
from ..rules import gates, models
from ..rules.attempt import attempt_now, binds, hold_of, is_as_planned
from ..rules.choices import unit_of
from ..rules.decisions import Decision, PromiseStart, WithdrawPromise
from ..rules.earliest import EarliestStart, earliest_start
from ..rules.packing import minds_neighbours
from ..rules.starts import placing
from ..rules.units import Unit
from .agenda import Applicant, Stage, Tier
from .waiting import Waiting

# A queue that is ahead of its share waits for its turn, but only as long as its first job would run, and this at most.
LONGEST_PATIENCE_MS = 24 * 3_600_000
_KEPT_DESPITE = frozenset({gates.QUEUE_MAX, gates.USER_LIMIT, gates.GROUP_LIMIT})  # The hold covers these.
_REMEMBERED_KINDS = 4096
# Better nodes for a promise are sought before this many decisions of a pass, and at its end. Each look costs a search.
_EARLY_LOOKS = 6
FIRST_SPELL_MS = 15 * 60_000
_END_OF_TIME = 2 * AFTER_ALL_RUNNING_WORK


class Promises:
    def __init__(self, ledger: Ledger, waiting: Waiting) -> None:
        self._ledger = ledger
        self._waiting = waiting
        self._doubtful = dict(ledger.holds)
        self._soonest_anywhere: set[Hold] = set()
        self._soonest_at_home: set[Hold] = set()
        self._stalled: set[QueueAccount] = set()  # None of their jobs is owed a start.
        self._stalled_on_neighbours: set[QueueAccount] = set()
        self._stalled_on_limits: set[QueueAccount] = set()  # Of a user or a group.
        self._possible: dict[object, bool] = {}  # By kind of unit,
        self._possible_for_now: dict[object, bool] = {}  # and for those whose neighbours matter.
        self._chance_passes: int | None = None  # When one of those may next lose its last chance of a neighbour.
        self._patience_ends: int | None = None
        self._looked_at = ledger.now
        self._early_looks = 0
        self._just_promised: AppAccount | None = None  # The search that found its start need not be repeated.
        self._chose_its_nodes = False  # Nor that for better nodes, if it looked at all of them.
        self._best_homes: tuple[Hold, int] | None = None  # It had no better nodes, at this version of the ledger.

    def catch_up(self, changed: Changes) -> None:
        suspects, gained = list(changed.holds), False
        if changed.capacity:  # A node's labels matter to promises on other nodes too, through racks and domains.
            suspects += self._ledger.holds
        if changed.fixtures:
            suspects += filter(None, (account.hold for account in self._waiting.have_a_choice))
        if changed.neighbours or changed.arrivals:
            suspects += filter(self._minds_neighbours, self._ledger.holds)
            self._stalled.difference_update(self._stalled_on_neighbours)
            self._stalled_on_neighbours.clear()
        if self._stalled_on_limits and any(isinstance(meter, Allowance) for meter in changed.meters):
            self._stalled.difference_update(self._stalled_on_limits)
            self._stalled_on_limits.clear()
        if changed.fixtures or len(self._possible) > _REMEMBERED_KINDS:
            self._possible.clear()
        if changed.nodes or changed.neighbours:
            self._possible_for_now.clear()
        may_be_sooner = list(suspects)
        if self._ledger.holds:
            may_be_sooner += filter(None, (booking.account.hold for booking in changed.asks))
            for node in changed.nodes:
                suspects += node.holds if node.holders or self._ledger.checks_devices else ()
                # One with no time cannot be seen to slip, but other nodes may now be sooner than its own.
                may_be_sooner += (hold for hold in node.holds if hold.start == UNKNOWN)
            if changed.meters and self._ledger.checks_devices:  # Its claims may need more quota there than it holds.
                suspects += (
                    hold
                    for hold in self._ledger.holds
                    if any(has_claims(member.spec) for member in hold.homes)
                    and not changed.meters.keys().isdisjoint(hold.account.meters)
                )
        for pools in changed.nodes, changed.meters:
            for pool, more in pools.items():
                gained |= more
                if pool.holds:
                    may_be_sooner += pool.holds if more else ()
                    suspects += pool.holds if _is_overbooked(pool) else ()
        self._doubtful.update(dict.fromkeys(suspects))
        self._soonest_at_home.difference_update(may_be_sooner)
        if any(map(self._minds_neighbours, suspects)):  # It has a say in where any other promise may be.
            self._soonest_anywhere.clear()
            self._soonest_at_home.clear()
        if gained:
            self._soonest_anywhere.clear()
            self._stalled.clear()
            # One whose time has come is tried in two ways, and sleeps on what blocked only the first.
            changed.holds.update({hold: None for hold in self._ledger.holds if hold.start <= self._ledger.now})
        else:
            self._soonest_anywhere.difference_update(may_be_sooner)
            self._stalled.difference_update(changed.queues, (app.queue for app in (*changed.apps, *changed.gangs)))
        hold = None if self._just_promised is None else self._just_promised.hold
        # Among promised neighbours, a search of fewer nodes may find what a search of all did not.
        if hold is not None and not any(map(self._minds_neighbours, self._ledger.holds)):
            self._soonest_anywhere.add(hold)
            self._soonest_at_home.add(hold)
            self._best_homes = (hold, self._ledger.version) if self._chose_its_nodes else None
        self._just_promised = None

    def begin(self) -> None:
        """Those whose time has come may now pass later promises."""
        ledger, since = self._ledger, self._looked_at
        self._looked_at, self._patience_ends, self._early_looks = ledger.now, None, _EARLY_LOOKS
        for hold in ledger.holds:
            due = hold.start if hold.start < UNKNOWN else _spell_of_waiting(hold, ledger.now).begins
            if any(time is not None and since < time <= ledger.now for time in (due, self._too_late_from(hold))):
                ledger.changed.holds[hold] = None
        if self._chance_passes is not None and self._chance_passes <= ledger.now:
            self._chance_passes, ledger.changed.neighbours = None, True

    def next_time(self) -> int | None:
        ledger = self._ledger
        due = earliest(*map(self._next_look_at, ledger.holds))
        outrun = ledger.predictions[0][0] + 1 if ledger.predictions and self._waiting.groups else None
        overdue = ledger.patience_ends[0][0] if ledger.patience_ends else None
        return earliest(due, outrun, overdue, self._patience_ends, self._chance_passes)

    def _next_look_at(self, hold: Hold) -> int | None:
        if hold.start < UNKNOWN:
            times = (hold.start, self._too_late_from(hold))
            return min((time for time in times if time is not None and self._looked_at < time), default=None)
        spell, ends = _spell_of_waiting(hold, self._looked_at), self._ledger.ends
        return spell.ends if ends and ends[-1][0] >= UNKNOWN + spell.begins else None  # Else all work has lasted.

    def _too_late_from(self, hold: Hold) -> int | None:
        """When overdue work will have kept it waiting so long that its time limit reaches into maintenance."""
        nodes = hold.homes.values() if self._ledger.maintained else ()
        closes = min(
            (n.maintenance.start for n in nodes if n.maintenance and n.maintenance.start > hold.start), default=0
        )
        limit = max(time_limit(member) or 0 for member in hold.homes) if closes else 0
        return closes - limit + 1 if limit else None

    def repair(self) -> Decision:
        """Move or withdraw a promise that cannot be kept as it is. The one with the best title goes first."""
        for hold in sorted(self._doubtful, key=lambda hold: hold.precedence):
            if hold in self._ledger.holds and (decision := self._repair(hold)):
                return decision
            del self._doubtful[hold]
        return []

    def for_first_claims(self) -> Decision:
        """Once none of them can start."""
        for applicant in sorted(self._waiting.first_claims, key=lambda each: each.account.app.serial):
            unit, account = applicant.gang, applicant.account
            if unit is None or not account.queue.rules.backfill:
                continue
            if (hold := hold_of(unit)) is not None:
                if decision := self._bring_forward(hold, anywhere=True):
                    return decision
            elif self._is_owed_a_start(unit) and (decision := self._promise(unit, account.hold)):
                return decision
        return []

    def ahead_of(self, upcoming: Unit | None) -> Decision:
        """What is owed to the queues that the pass has gone through to reach this unit, and to its own."""
        self._patience_ends = None
        ahead: list[QueueAccount] = []  # Those with a job that waits for room.
        may_move, self._early_looks = self._early_looks > 0 or upcoming is None, self._early_looks - 1
        oldest = min(self._ledger.holds, key=lambda hold: hold.promise.serial, default=None)
        for queue, line in self._waiting.lines():
            in_turn, is_last = not ahead, upcoming is not None and queue is upcoming.account.queue
            hold = next((each for each in queue.promised if each.level != math.inf), None)
            if (first := self._first_job(queue, line, hold)) is not None:
                is_next = upcoming is not None and first.lead is upcoming.lead
                is_passed = is_last or (upcoming is not None and bool(first.account.sharers))
                if queue.rules.backfill and not is_next and (is_passed or hold or self._is_due(first, ahead)):
                    if decision := self._serve(first, hold):
                        return decision
            elif hold is not None and not (upcoming is not None and hold_of(upcoming) is hold):
                if decision := self._bring_forward(hold, anywhere=in_turn or hold is oldest):
                    return decision
                if in_turn and may_move and (decision := self._make_way(hold)):
                    return decision
            if first is not None or hold is not None:
                ahead.append(queue)
            if is_last:
                break
        return []

    def pass_over(self, decisions: int) -> None:
        """In each of these, the job that came first was placed."""
        self._patience_ends, self._early_looks = None, self._early_looks - decisions

    def _first_job(self, queue: QueueAccount, line: Iterator[Applicant], hold: Hold | None) -> Unit | None:
        """The first that waits only for room. A promise that is not soft is kept against all but a higher priority."""
        is_kept = hold is not None and not hold.is_soft
        if queue in self._stalled or (is_kept and not queue.rules.priority_first):
            return None
        to_beat = hold.priority if hold is not None and is_kept else None
        if to_beat is not None and not queue.children and max(queue.priorities) <= to_beat:
            return None
        is_full = any(each.max_apps and each.running >= each.max_apps for each in queue.chain)
        refused_from: dict[object, int] = {}  # A serial, since within a limit an older job may be owed more.
        for applicant in line:
            account, app = applicant.account, applicant.account.app
            if to_beat is not None and (account.priority or 0) <= to_beat:
                break
            if (is_full and not app.queue_slot) or account.hold not in (None, hold):
                continue
            for group in sorted(applicant.groups.values(), key=lambda group: group.asks[0][:-1]):
                demand = group.demand
                likeness = (demand, account.allowances, app.user_slot)
                is_refused = app.serial >= refused_from.get(likeness, math.inf)
                if is_refused or demand.stage in _OUT_OF_LINE or demand.tree.tier is Tier.FIRST_CLAIM:
                    continue
                unit = applicant.unit(group.first)
                if hold is not None and hold_of(unit) is hold:
                    return None
                if hold_of(unit) or self._is_owed_a_start(unit):
                    return unit if to_beat is None or unit.priority > to_beat else None
                is_its_own = app.set_aside or app.is_gated or app.backoff_until or app.requeuing or app.gang_timed_out
                if not (is_its_own or queue.accepted):
                    refused_from[likeness] = app.serial if account.allowances else 0
        self._stalled.add(queue)
        return None

    def _is_owed_a_start(self, unit: Unit) -> bool:
        """In a queue with no backfill: whether it competes for nodes."""
        ledger, account, now = self._ledger, unit.account, Sketch(self._ledger)
        blockers = list(gates.blockers(unit, now))
        if blockers and not (account.queue.rules.backfill and all(each.code in _KEPT_DESPITE for each in blockers)):
            return False
        if allowances := [each.meter for each in blockers if isinstance(each.meter, Allowance)]:
            return self._is_passed_within(allowances, unit)
        if ledger.models and (allowances := self._in_the_way_of_every_model(unit)):
            return self._is_passed_within(allowances, unit)
        if gates.too_large_for(account, unit.total):
            return False
        kind: object
        kind, binding = (unit.kind(), ledger.checks_devices and models.quota_key(ledger, unit)), None
        is_tied = unit.labelled_gang is not None and unit.account.app.started_at is not None
        is_closing = any(node.maintenance and node.maintenance.end is None for node in ledger.maintained)
        known = self._possible_for_now if is_tied or is_closing or minds_neighbours(unit, now) else self._possible
        if known is self._possible_for_now:
            # Behind older promises, the neighbours that it needs may have ended, or its nodes have closed for good.
            length = (unit.promised_duration(ledger), unit.time_limit())
            kind, binding = (kind, unit.account.meters, unit.level, length), binds(unit)
            self._stalled_on_neighbours.add(unit.account.queue)
        if kind not in known:
            known[kind] = earliest_start(ledger, unit, binding) is not None
            if known[kind] and binding is not None:
                self._chance_passes = earliest(self._chance_passes, _next_loss_of_a_chance(ledger, unit))
        return known[kind]

    def _in_the_way_of_every_model(self, unit: Unit) -> list[Allowance]:
        """Users' and groups' limits, if there is no model that they leave it."""
        by_model = [
            [each.meter for each in gates.blockers(variant, Sketch(self._ledger)) if isinstance(each.meter, Allowance)]
            for variant in models.variants(self._ledger, unit)
        ]
        return [allowance for some in by_model for allowance in some] if all(by_model) else []

    def _is_passed_within(self, allowances: list[Allowance], unit: Unit) -> bool:
        """Younger jobs could keep a user's or group's limit from it for ever. Older ones are only waited for.

        A promise with no time would keep others off idle nodes, which is what the limit is there to prevent.
        """
        self._stalled_on_limits.add(unit.account.queue)
        if minds_neighbours(unit, Sketch(self._ledger)):
            self._stalled_on_neighbours.add(unit.account.queue)
        if not any(max(allowance.served, default=0) > unit.account.app.serial for allowance in allowances):
            return False
        return earliest_start(self._ledger, unit, binds(unit), latest=UNKNOWN - 1) is not None

    def _is_due(self, first: Unit, ahead: list[QueueAccount]) -> bool:
        """Whether it is promised a start though nothing is about to pass it.

        That would undo fair shares if it came too easily: a promise is kept, however the order changes afterwards.
        """
        ledger, account, queue = self._ledger, first.account, first.account.queue
        # One whose usage is growing may no longer be at the front by the time that there is room.
        if (accruing := next((each for each in account.sharers if each.is_accruing), None)) is not None:
            patience = max(accruing.rules.halflife_ms, LONGEST_PATIENCE_MS)
            return self._has_waited(first, ledger.queues[accruing.path].subtree(), patience)
        if queue.sharers and any(is_behind_by_usage(queue, other) for other in reversed(ahead)):
            return False
        if not ahead or not fits(first.total, queue.used):
            return True  # Else smaller jobs would pass it for ever, however little its queue used.
        patience = min(first.duration(ledger) or LONGEST_PATIENCE_MS, LONGEST_PATIENCE_MS)
        return self._has_waited(first, (queue,), patience)

    def _has_waited(self, first: Unit, queues: Iterable[QueueAccount], patience: int) -> bool:
        """Since it arrived, and since the latest start of these queues' running work."""
        ends = max(first.lead.ask.created, *(max(queue.starts, default=0) for queue in queues)) + patience
        if ends > self._ledger.now:
            self._patience_ends = earliest(self._patience_ends, ends)
        return ends <= self._ledger.now

    def _serve(self, first: Unit, outranked: Hold | None) -> Decision:
        if not isinstance(found := attempt_now(self._ledger, first), gates.Blocker):
            return [placing(self._ledger, first, found)]
        return self._promise(first, outranked)

    def _promise(self, unit: Unit, outranked: Hold | None) -> Decision:
        if outranked is not None:
            return [WithdrawPromise(outranked.account.app.spec.id)]
        return self._promising(unit, earliest_start(self._ledger, unit, binds(unit)))

    def _promising(self, unit: Unit, start: EarliestStart | None, is_the_soonest: bool = True) -> Decision:
        """Nothing if that is what it has been promised already."""
        app = unit.account.app
        if start is None:
            return [] if app.promise is None else [WithdrawPromise(app.spec.id)]
        if (promise := self._promise_of(unit, start, app.promise.serial if app.promise else 0)) == app.promise:
            return []
        self._just_promised = unit.account if promise.start is not None and is_the_soonest else None
        self._chose_its_nodes = True
        return [PromiseStart(app.spec.id, promise.start, promise.lasts_ms, promise.nodes, promise.firm)]

    def _moving(self, hold: Hold, unit: Unit, start: EarliestStart) -> Decision:
        """Only to where it could be kept. A search may assume more than a repair does, which would move it back."""
        moved = Hold(hold.account, self._promise_of(unit, start, hold.promise.serial), hold.level)
        moved.homes = dict(start.placements)
        return self._promising(unit, start) if self._can_be_kept(moved, unit) else []

    def _promise_of(self, unit: Unit, start: EarliestStart, serial: int) -> Promise:
        nodes = {member.spec.key: node.id for member, node in start.placements}
        time = start.time if start.time < UNKNOWN else None
        return Promise(serial, time, unit.promised_duration(self._ledger), nodes, unit.account.is_overdue)

    def _repair(self, hold: Hold) -> Decision:
        ledger, account, unit = self._ledger, hold.account, _unit_held_for(self._ledger, hold)
        blockers = gates.blockers(unit, Sketch(ledger))
        is_taken_up = unit.lead in account.awaiting or unit.lead.ask.reserved
        if not account.queue.rules.backfill or is_taken_up or any(b.code not in _KEPT_DESPITE for b in blockers):
            return [WithdrawPromise(account.app.spec.id)]
        if hold.is_soft and account.is_overdue and self._is_outranked(hold):  # Once firm, it would keep its place.
            return [WithdrawPromise(account.app.spec.id)]
        is_the_same = hold.promise.nodes.keys() == {member.spec.key for member in unit.members}
        if is_the_same and self._can_be_kept(hold, unit):
            return [] if hold.promise.firm == account.is_overdue else self._restated(hold, unit)
        start = earliest_start(ledger, unit, binds(unit, hold))
        if is_the_same and hold.start < UNKNOWN and (start is None or start.time > hold.start):
            # It has lost its room through no fault of its own, so younger promises make way.
            sooner = earliest_start(ledger, unit, lambda other: other.precedence < hold.precedence)
            start = sooner if start is None or (sooner is not None and sooner.time < start.time) else start
        return self._promising(unit, start, is_the_soonest=False)

    def _restated(self, hold: Hold, unit: Unit) -> Decision:
        """As firm, or as firm no more. Room may have been freed since it was last looked at."""
        sooner, kept = earliest_start(self._ledger, unit, binds(unit, hold), latest=hold.start - 1), hold.promise
        same = PromiseStart(unit.lead.spec.app, kept.start, kept.lasts_ms, kept.nodes, unit.account.is_overdue)
        return (self._moving(hold, unit, sooner) if sooner else []) or [same]

    def _is_outranked(self, hold: Hold) -> bool:
        lines = (line for queue, line in self._waiting.lines() if queue is hold.account.queue)
        return any(self._first_job(hold.account.queue, line, hold) is not None for line in lines)

    def _can_be_kept(self, hold: Hold, unit: Unit) -> bool:
        if len(hold.homes) < len(unit.members):
            return False
        if hold.start == UNKNOWN:
            return earliest_start(self._ledger, unit, None, hold.homes) is not None
        nodes = [node for node in dict.fromkeys(hold.homes.values()) if self._may_be_open_for(hold, node)]
        if maintained := [node.maintenance for node in nodes if node.maintenance]:
            now = self._ledger.now
            if any(map(unit.window(self._ledger).moved_to(max(hold.start, now), now).crosses, maintained)):
                return False
        window = Window(hold.start, min(hold.end, UNKNOWN), True)
        then = Sketch(self._ledger, window, lambda other: other.precedence < hold.precedence, nodes, only_first=True)
        return not any(gates.promised_quota(unit, then)) and is_as_planned(unit, then, hold.homes)

    def _may_be_open_for(self, hold: Hold, node: NodeAccount) -> bool:
        """Whoever has reserved it may be gone in time, so that is judged when they start. A claim is soon settled."""
        is_claimed = all(holder.ask.victims or holder.ask.claim_lead for holder in node.holders)
        return not node.spec.drained and (is_claimed or self._ledger.now < hold.start)

    def _bring_forward(self, hold: Hold, anywhere: bool) -> Decision:
        """Searching the whole cluster for every promise after every release would cost too much.

        So that is done for the queue whose turn it is and for the oldest promise, and for the others only when
        their own nodes are ready sooner.
        """
        ledger, known = self._ledger, self._soonest_anywhere if anywhere else self._soonest_at_home
        if hold.start <= ledger.now or hold in known:
            return []
        if (anywhere or any(pool.holds[0] is hold for pool in hold.amounts)) and self._has_room_before(hold, anywhere):
            unit = _unit_held_for(ledger, hold)
            binding, lasting, latest = binds(unit, hold), 0, hold.start - 1
            if hold.start == UNKNOWN:
                lasting = _spell_of_waiting(hold, ledger.now).lasting_before
                latest = AFTER_ALL_RUNNING_WORK - 1 if lasting else _END_OF_TIME
            at_home = elsewhere = None
            if hold.start == UNKNOWN or not anywhere:
                at_home = earliest_start(ledger, unit, binding, hold.homes, latest, lasting)
            if anywhere or (at_home is not None and at_home.time < hold.start):
                latest = at_home.time - 1 if at_home else latest
                elsewhere = earliest_start(ledger, unit, binding, None, latest, lasting)
            if (best := elsewhere or at_home) is not None and (decision := self._moving(hold, unit, best)):
                self._chose_its_nodes = best is elsewhere
                return decision
        known.add(hold)
        return []

    def _has_room_before(self, hold: Hold, anywhere: bool) -> bool:
        """A quick test that is necessary: all that is free before its start adds up to enough."""
        if hold.start == UNKNOWN:
            return True
        nodes = dict.fromkeys(hold.homes.values())
        if anywhere:
            rooms = [self._ledger.nodes.open_room(), self._ledger.endings.freed_by(hold.start - 1)]
        else:
            rooms = [nonnegative(room_at(node, node.free, hold.start - 1, ())) for node in nodes]
        return fits(total_of(hold.amounts[node] for node in nodes), total_of(rooms))

    def _make_way(self, hold: Hold) -> Decision:
        """Move a promise, at the same time, to nodes that keep less free room from backfill."""
        ledger = self._ledger
        is_known = self._best_homes == (hold, ledger.version)
        if is_known or not ledger.now < hold.start < UNKNOWN or len(self._waiting.groups) < 2:
            return []
        if kept := _free_room_kept(hold.homes.items(), hold.start):
            unit = _unit_held_for(ledger, hold)
            other = earliest_start(ledger, unit, binds(unit, hold))
            if other is not None and other.time == hold.start and _free_room_kept(other.placements, hold.start) < kept:
                return self._moving(hold, unit, other)
        self._best_homes = (hold, ledger.version)
        return []

    def _minds_neighbours(self, hold: Hold) -> bool:
        depends = self._ledger.topology.depends_on_neighbours
        return any(depends(rules) for rules in {member.spec.constraints for member in hold.homes})


_OUT_OF_LINE = frozenset(Stage) - {Stage.MAY_PLACE, Stage.MAY_RESERVE}


class _Spell(NamedTuple):
    begins: int
    ends: int
    lasting_before: int


def _spell_of_waiting(hold: Hold, now: int) -> _Spell:
    """A promise with no time may be waiting for a notebook that will stay for weeks, while other nodes turn over.

    So work that has run through a whole spell is no longer waited for, if younger work would do. Each spell is twice
    as long as the last, so that in the end one is long enough for the nodes to drain.
    """
    since = min(hold.account.bookings[key].ask.created for key in hold.promise.nodes)
    length = FIRST_SPELL_MS << (max(now - since, 0) // FIRST_SPELL_MS).bit_length()
    if length == FIRST_SPELL_MS:
        return _Spell(since, since + length, 0)
    return _Spell(since + length // 2, since + length, since + length // 4)


def _unit_held_for(ledger: Ledger, hold: Hold) -> Unit:
    return unit_of(ledger, hold.account.bookings[next(iter(hold.promise.nodes))])


def _next_loss_of_a_chance(ledger: Ledger, unit: Unit) -> int | None:
    """Time alone can end a chance: a neighbour is due to end, or the unit would now reach a promise or maintenance."""
    soon, duration = ledger.now + 1, unit.promised_duration(ledger) or UNKNOWN
    first = bisect_left(ledger.ends, (soon,))
    moments = [end for end, _ in ledger.ends[first : first + 1]]
    moments += [hold.start - duration + 1 for hold in ledger.holds if hold.start < UNKNOWN]
    limit = unit.time_limit() or UNKNOWN
    moments += [hold.start - limit + 1 for hold in ledger.holds if hold.promise.firm]
    moments += [node.maintenance.start - limit + 1 for node in ledger.maintained if node.maintenance]
    return min((moment for moment in moments if soon <= moment < UNKNOWN), default=None)


def _free_room_kept(homes: Iterable[tuple[Booking, NodeAccount]], start: int) -> Fraction:
    """The part of its room that will not come from work ending, added up over the types."""
    by_node: dict[NodeAccount, Resources] = {}
    for member, node in homes:
        add_to(by_node.setdefault(node, {}), member.spec.resources)
    total = total_of(by_node.values())
    kept = total_of(
        shortfall(need, node.endings.freed_by(start) if node.endings else {}) for node, need in by_node.items()
    )
    return sum((Fraction(amount) / Fraction(total[kind]) for kind, amount in kept.items()), Fraction())


def _is_overbooked(pool: Pool) -> bool:
    """Whether, at some time that has been promised, more is held than will be there."""
    holds, spare = [hold for hold in pool.holds if hold.start < UNKNOWN], pool.spare()
    if has_slack(pool, {}):
        return False
    return any(min(room_at(pool, spare, start, holds).values()) < 0 for start in {hold.start for hold in holds})
