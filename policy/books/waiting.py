"""A partition's pending asks: which agenda each is on, and what brings a blocked one back."""

from __future__ import annotations

import heapq
from collections.abc import Collection
from typing import TYPE_CHECKING

from ...events.constraints import Constraints
from ...events.resources import Resources, fits
from .. import gates, order, reservations
from ..constraints import may_open_a_node
from .accounts import AppAccount, Booking, Meter, QueueAccount
from .agenda import Agenda, Demand, Stage
from .alike import Alike
from .nodes import NodeAccount

if TYPE_CHECKING:
    from .ledger import Ledger

# With more nodes freed at once than this, it is cheaper to search again than to test each.
FEW_NODES = 16
_WHOLE_JOB_STAGES = frozenset({Stage.WHOLE, Stage.CLAIMED})


class OldestFirst:
    """A set of applications, taken in order of arrival."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, AppAccount]] = []
        self._members: set[AppAccount] = set()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, account: AppAccount) -> None:
        if account not in self._members:
            self._members.add(account)
            heapq.heappush(self._heap, (account.app.serial, account))

    def first(self) -> AppAccount:
        return self._heap[0][1]

    def drop_first(self) -> None:
        self._members.remove(heapq.heappop(self._heap)[1])


class Waiting:
    def __init__(self, ledger: Ledger, root: QueueAccount) -> None:
        self._ledger = ledger
        self.reserved = Agenda(0, root)
        self.ordinary = Agenda(1, root)
        self.planned = Agenda(2, root)
        self.swappers = OldestFirst()  # They may have a placeholder to replace.
        self.stuck_swappers: dict[AppAccount, None] = {}  # They need room on another node for it.
        self.repairing: dict[AppAccount, None] = {}  # Whole gangs that lost members with a node.
        self.alike = Alike()
        self.least_planned: Resources = {}  # No ask that the planner holds is smaller in any type.
        self.may_back_off: dict[AppAccount, None] = {}
        self._demands: dict[object, Demand] = {}

    def join(self, booking: Booking) -> None:
        """Take in a pending ask."""
        account, spec = booking.account, booking.spec
        if spec.task_group and not spec.placeholder and spec.task_group in account.placeholders:
            account.awaiting[booking] = None
            self.swappers.add(account)
            return
        stage = self._stage(booking)
        ask = booking.ask
        key: tuple[object, ...]
        if stage in _WHOLE_JOB_STAGES:
            key = (stage, account, ask.claim_lead)
        elif spec.required_node or ask.victims:
            key = (stage, booking)  # Its answer is its own.
        else:
            key = (stage, spec.constraints, *spec.resources.items())
        demand = self._demands.get(key)
        if demand is None:
            planned = stage is Stage.PLANNED or stage is Stage.WHOLE
            agenda = self.reserved if ask.reserved else self.planned if planned else self.ordinary
            demand = self._demands[key] = Demand(key, agenda, stage, spec.resources, spec.constraints)
        if demand.agenda is self.planned:
            self.alike.add(booking, demand)
            if not self.planned.hopeful:
                self.least_planned = spec.resources
            elif not fits(self.least_planned, spec.resources):
                self.least_planned = {k: min(n, spec.resources.get(k, 0)) for k, n in self.least_planned.items()}
        demand.agenda.add(booking, demand)
        if ask.claim_lead:
            self.unpark(account)

    def leave(self, booking: Booking) -> None:
        if (group := booking.group) is None:
            booking.account.awaiting.pop(booking, None)
            return
        demand = group.demand
        if demand.agenda is self.planned:
            self.alike.remove(booking)
        demand.agenda.remove(booking, group)
        if not demand.groups:
            del self._demands[demand.key]

    def rejoin(self, booking: Booking) -> None:
        if booking.pending:
            self.leave(booking)
            self.join(booking)

    def unpark(self, account: AppAccount) -> None:
        self.ordinary.app_reranked(account, improved=True)

    def rerank_app(self, account: AppAccount) -> None:
        rank, before = order.app_rank(account), account.rank
        if rank != before:
            account.rank = rank
            for branch in account.branches:
                if branch is not None:
                    branch.rerank()
            if account.parked:
                self.ordinary.app_reranked(account, improved=rank < before)

    def meter_fell(self, meter: Meter) -> None:
        for (code, demand), waiting in list(meter.waits.items()):
            if not waiting:
                del meter.waits[code, demand]
            elif gates.may_pass(meter, code, demand.resources):
                demand.agenda.wake(waiting)

    def room_freed(self, nodes: list[NodeAccount]) -> None:
        """Bring back the demands that one of these nodes, or the cluster's larger total, may now serve."""
        self._retry_stuck_swaps()
        rooms = [node.free for node in nodes if node.block is not None]
        for agenda in self.reserved, self.ordinary:
            for demand in list(agenda.missed):
                if len(rooms) > FEW_NODES or self._may_be_served(demand, rooms):
                    agenda.revive(demand)

    def neighbours_changed(self, arrivals: Collection[Constraints] | None) -> None:
        """`arrivals` is the work that started, if nothing else changed."""
        self._retry_stuck_swaps()
        for booking in self._ledger.holders:
            if booking.spec.constraints is not None:
                self.rejoin(booking)
        for agenda in self.reserved, self.ordinary:
            for demand in list(agenda.missed):
                if demand.crowded and (
                    arrivals is None or any(may_open_a_node(demand.constraints, each) for each in arrivals)
                ):
                    agenda.revive(demand)

    def _retry_stuck_swaps(self) -> None:
        while self.stuck_swappers:
            self.swappers.add(self.stuck_swappers.popitem()[0])

    def _may_be_served(self, demand: Demand, rooms: list[dict[str, int]]) -> bool:
        need = demand.resources
        for room in rooms:
            if fits(need, room):
                return True
        if demand.stage is Stage.MATURE:
            return reservations.may_reserve(self._ledger, need)
        return demand.stage is Stage.PINNED

    def _stage(self, booking: Booking) -> Stage:
        ask, spec, account = booking.ask, booking.spec, booking.account
        rules, gang = account.queue.rules, account.app.spec.gang
        if ask.claim_lead:
            return Stage.CLAIMED
        if ask.reserved:
            if rules.atomic and gang is not None and spec.placeholder and not spec.required_node:
                return Stage.REVOKED
            return reservations.stage_of_holder(self._ledger, booking)
        if spec.required_node:
            return Stage.PINNED
        if gang is not None and (rules.atomic or gang.same_label):
            return Stage.WHOLE if spec.placeholder else Stage.PLANNED
        if rules.backfill:
            return Stage.PLANNED
        if self._ledger.now - ask.created < reservations.DELAY_MS or rules.atomic:
            return Stage.YOUNG
        return Stage.MATURE
