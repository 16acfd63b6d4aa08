"""The scheduling pass over one partition: what to decide next.

It reads the state and the books, and changes neither. It does tidy its agenda, by parking what it finds blocked.
"""

from ...state.deadlines import earliest
from ..index import bookkeeping
from ..index.accounts import Booking
from ..index.devices import has_claims
from ..index.ledger import Ledger
from ..index.order import ask_rank
from ..index.sketch import Sketch
from ..rules import gates, mix, node_choice, reservations
from ..rules.attempt import attempt_now
from ..rules.choices import unit_of
from ..rules.decisions import Decision, LearnMix, Place, Reserve, Unreserve
from ..rules.packing import minds_neighbours
from ..rules.starts import placing
from ..rules.swaps import next_swaps
from ..rules.units import Unit, is_gang_member, together
from . import backoff, preemption, quota, streak
from .agenda import MAY_PLACE, OPEN, Group, Stage, TierTree
from .promises import Promises
from .reviews import Review
from .usage import UsageCounter
from .waiting import Waiting

SHORT_STREAK, LONGEST_STREAK_PAUSE = 4, 256
_DESPITE_ROOM = (gates.NO_NODE, gates.DEVICE_QUOTA)


class SchedulingPass:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.waiting = Waiting(ledger)
        self.focus = ""  # The application under consideration, to be set aside if that raises.
        self._promises = Promises(ledger, self.waiting) if ledger.backfills else None
        self.steps_taken = 0  # By the last decision. A streak has one for each placement.
        self._until_a_streak = self._streak_pause = 1
        self.usage = UsageCounter(ledger)
        self._preempted_in_vain: tuple[int, int, set[object]] = (-1, -1, set())

    def catch_up(self) -> None:
        """Bring orders and wait lists up to date with the books."""
        changed = self.ledger.changed
        bookkeeping.rerank(self.ledger)
        if self._promises is not None:
            self._promises.catch_up(changed)
        self.waiting.catch_up(changed)
        changed.clear()

    def resume(self) -> None:
        """After a time with no passes, go on as a scheduler that had just started would."""
        self.catch_up()
        self.ledger.version += 1
        self.waiting.reviews.start_afresh()

    def preempt_at_once(self) -> None:
        self.waiting.reviews.preempt_now()

    def begin(self, now: int, by_a_timer: bool) -> None:
        self.focus, self._until_a_streak, self._streak_pause = "", 2, 1
        bookkeeping.advance(self.ledger, now)
        if self._promises is not None:
            self._promises.begin()
        self.catch_up()
        self.ledger.changed.asks.update(dict.fromkeys(self.waiting.reviews.collect_due(now, by_a_timer)))

    def next_decision(self, most_steps: int = 1) -> Decision:
        """Empty when there is nothing more to do."""
        ledger, waiting, promises = self.ledger, self.waiting, self._promises
        self.focus, self.steps_taken = "", 1
        self.catch_up()
        first_claims, reserved, others = waiting.tiers
        if ledger.outdating_the_mix:
            return [LearnMix(mix.with_later_asks(ledger.mix, ledger))]
        if promises is not None and (decision := promises.repair()):
            return decision
        if waiting.first_claims:
            if found := self._search(first_claims):
                return found[1]
            if promises is not None and (decision := promises.for_first_claims()):
                return decision
        if reserved.worth_trying and (found := self._search(reserved)):
            return found[1]
        if waiting.swappers.members and (decision := self._swaps()):
            return decision
        self._until_a_streak -= 1
        if self._until_a_streak < 0 and (decision := self._streak(most_steps)):
            return decision
        found = self._search(others)
        if promises is not None and (decision := promises.ahead_of(found[0] if found else None)):
            return decision
        if found:
            unit, decision = found
            if unit.account.queue.rules.backoff_asks:
                return backoff.back_off(ledger, waiting.applicants[unit.account], ask_rank(unit.lead)) or decision
            return decision
        if decision := self._review() or backoff.next_back_off(ledger, waiting):
            return decision
        self.focus = ""
        if decision := quota.next_quota_step(ledger):
            return decision
        if ledger.uncounted and (decision := self.usage.count()):
            return decision
        waiting.reviews.arm()
        return []

    def next_deadline(self) -> int | None:
        due = earliest(self.waiting.reviews.next_time(), self._promises.next_time() if self._promises else None)
        for queue in self.ledger.quota_queues:
            due = earliest(due, quota.quota_deadline(self.ledger, queue))
        return due

    def _streak(self, most: int) -> Decision:
        """One that comes to little was not worth trying, so the next is put off for longer."""
        waiting, orders = self.waiting, []
        if streak.is_possible(self.ledger) and waiting.is_unmoved_by_placements:
            orders = streak.streak(self.ledger, waiting.tiers[OPEN].root, most)
        if len(orders) < SHORT_STREAK:
            self._until_a_streak = self._streak_pause = min(2 * self._streak_pause, LONGEST_STREAK_PAUSE)
        else:
            self._streak_pause = 1
        if orders and self._promises is not None:
            self._promises.pass_over(len(orders))
        self.steps_taken = len(orders) or 1
        return [*orders]

    def _search(self, tree: TierTree) -> tuple[Unit, Decision] | None:
        """The first unit of a tier for which something can be decided."""
        while tree.worth_trying:
            group = tree.first()
            if group.demand.missed:
                tree.park(group, group.demand.for_node)
                continue
            unit = group.applicant.unit(group.asks[0][-1])
            self.focus = unit.lead.spec.app
            if decision := self._try(unit, group):
                return unit, decision
        return None

    def _try(self, unit: Unit, group: Group) -> Decision:
        """A decision, or else the group goes to sleep."""
        ledger, demand, lead = self.ledger, group.demand, unit.lead
        stage, spec = demand.stage, lead.spec
        if stage is not MAY_PLACE:
            if stage is Stage.CLAIMED:
                if not (decision := preemption.use_claim(ledger, unit_of(ledger, lead))):
                    demand.tree.park(group, None)
                return decision
            if stage is Stage.RESERVATION_EXPIRED and is_gang_member(lead):
                return [Unreserve(spec.app, spec.key)]
        found = attempt_now(ledger, unit, demand)
        if isinstance(found, list):
            place = placing(ledger, unit, found)
            return [*self._clear_reservations(lead), place] if spec.required_node and unit.is_pinned else [place]
        if found.code in gates.NODE_CODES and (decision := self._instead_of_a_node(unit, group)):
            return decision
        if stage is Stage.RESERVATION_EXPIRED and found.code != gates.SET_ASIDE:
            return [Unreserve(spec.app, spec.key)]
        if stage is Stage.RESERVATION_FITS and found.code in _DESPITE_ROOM and not unit.is_pinned:
            if ledger.models or has_claims(spec):  # It would keep the node idle.
                return [Unreserve(spec.app, spec.key)]
        gang = unit.account.gang
        crowded = found.code in gates.NODE_CODES and (
            found.code == gates.PROMISED_NEIGHBOURS
            or minds_neighbours(together([*gang.pending]) if gang and unit.has_a_choice else unit, Sketch(ledger))
            or (unit.labelled_gang is not None and unit.account.app.started_at is not None)
        )
        self.waiting.sleep(group, found, crowded)
        return []

    def _instead_of_a_node(self, unit: Unit, group: Group) -> Decision:
        ledger, stage, lead, spec = self.ledger, group.demand.stage, unit.lead, unit.lead.spec
        if stage is Stage.MAY_RESERVE:
            node = reservations.node_to_reserve(ledger, unit, group.demand)
            return [] if node is None else [Reserve(spec.app, spec.key, node.id)]
        node = ledger.nodes.by_id.get(spec.required_node) if unit.is_pinned else None
        if node is None or not node_choice.could_hold(node, spec) or stage is Stage.RESERVATION_EXPIRED:
            return []
        if not reservations.may_have(ledger, unit, node):
            return []
        if stage is Stage.PINNED:
            if reservations.is_promised_against(node, unit):
                return []
            return [*self._clear_reservations(lead), Reserve(spec.app, spec.key, node.id)]
        return [] if lead.ask.victims else preemption.preempt_on_required_node(ledger, lead, node)

    def _clear_reservations(self, pinned: Booking) -> Decision:
        """Those of asks that could run elsewhere give way to one that requires the node."""
        holders = self.ledger.nodes.by_id[pinned.spec.required_node].holders
        displaced = sorted((h for h in holders if not h.spec.required_node), key=lambda holder: holder.ask.use)
        return [Unreserve(holder.spec.app, holder.spec.key) for holder in displaced]

    def _swaps(self) -> Decision:
        swappers = self.waiting.swappers
        while swappers.members:
            account = swappers.first()
            self.focus = account.app.spec.id
            if account.awaiting:
                if decision := next_swaps(self.ledger, account):
                    return decision
                if any(account.unused.values()):
                    self.waiting.stuck_swappers[account] = None
            swappers.drop_first()
        return []

    def _review(self) -> Decision:
        while (due := self.waiting.reviews.take_due()) is not None:
            review, booking = due
            self.focus = booking.spec.app
            group = self.waiting.groups.get(booking)
            if group is None or booking.ask.victims or booking.ask.claim_lead or booking.account.app.set_aside:
                continue
            unit = group.applicant.unit(booking)
            if decision := self._drop_stale(unit) if review is Review.STALE else self._preempt(unit, group):
                return decision
        return []

    def _drop_stale(self, unit: Unit) -> Decision:
        ledger, lead = self.ledger, unit.lead
        if (node := ledger.nodes.by_id.get(lead.ask.reserved)) is None:
            return []
        is_blocked = any(gates.blockers(unit, Sketch(ledger))) or not reservations.may_have(ledger, unit, node)
        return [Unreserve(lead.spec.app, lead.spec.key)] if is_blocked else []

    def _preempt(self, unit: Unit, group: Group) -> Decision:
        ledger, account = self.ledger, unit.account
        if self._preempted_in_vain[:2] != (ledger.version, ledger.now):
            self._preempted_in_vain = (ledger.version, ledger.now, set())
        in_vain = self._preempted_in_vain[2]
        # Like units of one queue would search alike, unless something about their application tells them apart.
        alike = account.app.spec.gang is None and not account.queue.rules.preempt_within
        kind = (account.queue if alike else account, group.demand, unit.priority, unit.lead.ask.reserved)
        if kind in in_vain or not gates.only_room_is_lacking(unit, Sketch(ledger), despite=gates.BACK_OFF):
            return []
        if not (decision := preemption.plan_preemption(ledger, unit)):
            in_vain.add(kind)
        elif self._promises is not None and type(decision[0]) is Place:  # It takes promised room, ahead of older jobs.
            return self._promises.ahead_of(unit) or decision
        return decision
