"""The scheduling pass over one partition: what to decide next.

It reads the state and changes none of it. It does tidy the agenda, by parking what it finds blocked.
"""

from ..state.deadlines import earliest
from . import backoff, gates, node_choice, planner, reservations
from .books.accounts import Booking
from .books.agenda import Agenda, Group, Stage, WaitList
from .books.ledger import Ledger
from .books.reviews import Review
from .decisions import Decision, Place, Reserve, Unreserve
from .jobs import whole_job
from .order import overall_rank
from .preemption import gangs, pinned, quota
from .preemption.plans import plan_preemption
from .preemption.queues import only_room_is_lacking
from .swaps import next_swaps


class SchedulingPass:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._planned_in_vain = -1  # The ledger's version when the planner last found nothing.
        self._preempted_in_vain: tuple[int, int, set[object]] = (-1, -1, set())

    def resume(self) -> None:
        """After a time with no passes, go on as a scheduler that had just started would."""
        self.ledger.version += 1
        self.ledger.reviews.start_afresh()

    def begin(self, now: int) -> None:
        ledger = self.ledger
        ledger.now, ledger.focus = now, ""
        ledger.reviews.collect_due(now)
        if ledger.replan_at is not None and ledger.replan_at <= now:
            ledger.replan_at = None
            self._planned_in_vain = -1

    def next_decision(self) -> Decision:
        """Empty when there is nothing more to do."""
        ledger, waiting = self.ledger, self.ledger.waiting
        ledger.focus = ""
        ledger.settle()
        if waiting.reserved.hopeful and (found := self._search(waiting.reserved)):
            return found[1]
        if waiting.swappers and (decision := self._swaps()):
            return decision
        found = self._search(waiting.ordinary)
        if waiting.planned.hopeful and (planned := self._plan()):
            if (
                not found
                or planned[0].account in waiting.repairing
                or overall_rank(planned[0]) < overall_rank(found[0])
            ):
                return planned[1]
        if found:
            booking, decision = found
            if booking.account.queue.rules.backoff_asks:
                return backoff.back_off(ledger, booking.account, booking.entry) or decision
            return decision
        if decision := self._review() or backoff.next_back_off(ledger):
            return decision
        ledger.focus = ""
        if decision := quota.next_quota_step(ledger):
            return decision
        ledger.reviews.arm()
        return []

    def next_deadline(self) -> int | None:
        ledger = self.ledger
        due = earliest(ledger.reviews.next_time(), ledger.replan_at)
        for queue in ledger.quota_queues:
            due = earliest(due, quota.quota_deadline(ledger, queue))
        return due

    def _search(self, agenda: Agenda) -> tuple[Booking, Decision] | None:
        while agenda.hopeful:
            group = agenda.first()
            demand, booking = group.demand, group.first
            self.ledger.focus = booking.spec.app
            if demand.missed:
                agenda.miss(group)
                continue
            if demand.stage is Stage.REVOKED:
                return booking, [Unreserve(booking.spec.app, booking.spec.key)]
            if demand.stage is Stage.CLAIMED:
                if decision := gangs.use_claim(self.ledger, whole_job(group.account, group.bookings())):
                    return booking, decision
                agenda.park(group, None)
                continue
            blocker = gates.first_blocker(group.account, demand.resources, booking)
            if blocker is None:
                if decision := self._find_node(group, booking):
                    return booking, decision
                demand.crowded = node_choice.depends_on_neighbours(self.ledger, demand.constraints)
                agenda.miss(group)
            elif demand.stage is Stage.LAPSED and blocker.code != gates.SET_ASIDE:
                return booking, [Unreserve(booking.spec.app, booking.spec.key)]
            elif blocker.meter is None:
                agenda.park(group, None)
            else:
                agenda.park(group, blocker.meter.waits.setdefault((blocker.code, demand), WaitList()))
        return None

    def _find_node(self, group: Group, booking: Booking) -> Decision:
        ledger, demand, spec = self.ledger, group.demand, booking.spec
        stage = demand.stage
        if stage is Stage.RIPE:
            return [Place(spec.app, [(spec.key, booking.ask.reserved)])]
        if spec.required_node:
            return self._use_required_node(booking, stage)
        if stage is Stage.LAPSED:
            own = ledger.nodes.by_id[booking.ask.reserved]
            if not own.spec.drained and node_choice.has_room(ledger, own, spec.resources, spec.constraints):
                return [Place(spec.app, [(spec.key, own.id)])]
        node = node_choice.first_open_node(ledger, demand.resources, demand.constraints, demand)
        if node is not None:
            return [Place(spec.app, [(spec.key, node.id)])]
        if stage is Stage.LAPSED:
            return [Unreserve(spec.app, spec.key)]
        if stage is Stage.MATURE and (node := reservations.node_to_reserve(ledger, demand)) is not None:
            return [Reserve(spec.app, spec.key, node.id)]
        return []

    def _use_required_node(self, booking: Booking, stage: Stage) -> Decision:
        """A drained node will do, and reservations of asks that could run elsewhere give way."""
        ledger, spec = self.ledger, booking.spec
        node = ledger.nodes.by_id.get(spec.required_node)
        give_up: Decision = [Unreserve(spec.app, spec.key)] if stage is Stage.LAPSED else []
        if node is None or not node_choice.could_hold(node, spec.resources, spec.constraints):
            return give_up
        displaced = sorted((h for h in node.holders if not h.spec.required_node), key=lambda holder: holder.ask.use)
        decision: Decision = [Unreserve(holder.spec.app, holder.spec.key) for holder in displaced]
        if reservations.may_use_required_node(ledger, booking, node):
            return [*decision, Place(spec.app, [(spec.key, node.id)])]
        if stage is Stage.PINNED:
            return [*decision, Reserve(spec.app, spec.key, node.id)]
        return give_up if give_up or booking.ask.victims else pinned.preempt_on_required_node(ledger, booking, node)

    def _swaps(self) -> Decision:
        swappers = self.ledger.waiting.swappers
        while swappers:
            account = swappers.first()
            self.ledger.focus = account.app.spec.id
            if account.awaiting and (decision := next_swaps(self.ledger, account)):
                return decision
            swappers.drop_first()
        return []

    def _plan(self) -> tuple[Booking, Decision] | None:
        ledger = self.ledger
        self.ledger.focus = ""
        if self._planned_in_vain == ledger.version:
            return None
        if (chosen := planner.next_job(ledger)) is None:
            self._planned_in_vain = ledger.version
            return None
        job, placements = chosen
        return job.first, [Place(job.first.spec.app, [(member.spec.key, node.id) for member, node in placements])]

    def _review(self) -> Decision:
        while (due := self.ledger.reviews.take_due()) is not None:
            review, booking = due
            self.ledger.focus = booking.spec.app
            if booking.group is None or booking.ask.victims or booking.ask.claim_lead or booking.account.app.set_aside:
                continue
            if decision := self._drop_stale(booking) if review is Review.STALE else self._preempt(booking):
                return decision
        return []

    def _drop_stale(self, booking: Booking) -> Decision:
        blocked = gates.first_blocker(booking.account, booking.spec.resources, booking) is not None
        return [Unreserve(booking.spec.app, booking.spec.key)] if blocked and booking.ask.reserved else []

    def _preempt(self, booking: Booking) -> Decision:
        ledger, account = self.ledger, booking.account
        if self._preempted_in_vain[:2] != (ledger.version, ledger.now):
            self._preempted_in_vain = (ledger.version, ledger.now, set())
        in_vain = self._preempted_in_vain[2]
        # Like asks of one queue would search alike, unless something about their application tells them apart.
        alike = account.app.spec.gang is None and not account.queue.rules.preempt_within
        demand = booking.group and booking.group.demand
        kind = (account.queue if alike else account, demand, booking.spec.priority, booking.ask.reserved)
        if kind in in_vain or not only_room_is_lacking(booking, booking.spec.resources):
            return []
        if not (decision := plan_preemption(ledger, booking)):
            in_vain.add(kind)
        return decision
