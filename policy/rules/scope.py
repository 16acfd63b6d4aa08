"""Whom a unit may preempt: scope, priority, guarantees and disruption budgets."""

import math
from typing import NamedTuple

from ...events.commands import ATTEMPT_TAG
from ...events.resources import LEAST_PART, Resources, add_to, shortfall, take_from, total_of, within
from ..index.accounts import Booking, QueueAccount
from ..index.ledger import Ledger
from .budgets import Spending
from .units import Unit

RETRY_MS = 15_000

Freed = dict[QueueAccount, Resources]  # What the victims chosen so far would give back to each queue.


class _Exposure(NamedTuple):
    """How one leaf's allocations stand towards the asker."""

    highest_priority: float
    guards: tuple[QueueAccount, ...]  # Guaranteed queues that must not fall below their guarantee.


def may_be_victim(booking: Booking) -> bool:
    return booking.node is not None and booking.ask.release is None and not booking.spec.required_node


def is_too_young(booking: Booking, now: int) -> bool:
    return now - booking.account.app.start_of(booking.ask) < booking.account.queue.rules.min_runtime_ms


def may_ever_preempt(ledger: Ledger, booking: Booking) -> bool:
    leaf, spec = booking.account.queue, booking.spec
    if not (ledger.partition.settings.preemption and spec.preempt_other) or spec.required_node:
        return False
    return leaf.rules.preempt_within or any(queue.guaranteed for queue in leaf.chain)


def scopes(ledger: Ledger, unit: Unit, enforce_budgets: bool = True) -> list["PreemptionScope"]:
    """Other queues first; then, where the queue allows it, its own."""
    sides = (False, True) if unit.account.queue.rules.preempt_within else (False,)
    return [scope for inside in sides if (scope := PreemptionScope(ledger, unit, inside, enforce_budgets)).exposed]


class PreemptionScope:
    """The rules for one preemptor. `inside` means lower priorities of its own queue, not other queues."""

    def __init__(self, ledger: Ledger, unit: Unit, inside: bool, enforce_budgets: bool = True) -> None:
        self._ledger = ledger
        self._asker = unit.lead
        self._need = unit.total
        self.inside = inside
        self.spending = Spending(ledger, enforce_budgets)  # With nobody chosen.
        self._leaf = leaf = unit.account.queue
        self._whole_need = _need_of_its_whole_gang(unit)
        app = unit.account.app
        # A gang that ends up over its guarantee can be evicted in turn, and would then do the same again. YuniKorn
        # lets it take from anyone. Here it takes from no other gang, and from nobody where it may have been evicted.
        is_a_retry = app.was_requeued or app.spec.tags.get(ATTEMPT_TAG, "1") != "1"
        self._all_of_it_must_fit = (
            leaf.rules.kind_preemption or is_a_retry or bool(app.spec.gang and app.spec.gang.direct)
        )
        self.exposed: dict[QueueAccount, _Exposure] = {}
        if inside:
            if not leaf.rules.preemption_disabled:
                self.exposed[leaf] = _Exposure(unit.priority - 1, ())
        elif leaf.guaranteed and not self.justified({}):
            pass  # Victims lie outside the leaf, so none would bring it within its guarantee.
        elif any(queue.guaranteed for queue in leaf.chain) and not _is_guaranteed_other_models(ledger, unit):
            self._expose_other_queues()
        self._spares_gangs = bool(leaf.guaranteed) and not self.justified({}, takes_from_a_gang=True)

    def is_candidate(self, booking: Booking) -> bool:
        exposure = self.exposed.get(booking.account.queue)
        return (
            exposure is not None
            and booking.spec.priority <= exposure.highest_priority
            and booking.account is not self._asker.account
            and may_be_victim(booking)
            and not (self._spares_gangs and booking.account.app.spec.gang)
            and not is_too_young(booking, self._ledger.now)
        )

    def candidates(self) -> list[Booking]:
        accounts = (account for queue in self.exposed for account in queue.apps.values())
        return [booking for account in accounts for booking in account.bookings.values() if self.is_candidate(booking)]

    def guarantees_allow(self, leaf: QueueAccount, taken: Resources, freed: Freed, is_a_gang: bool = False) -> bool:
        """Without `taken`, each guard must still reach its guarantee in a type that all three name.

        A gang cannot be cut to size, so it need only be what has taken its queue over.
        """
        for queue in self.exposed[leaf].guards:
            gone = freed.get(queue, {})
            if not any(
                queue.used[kind] - queue.preempting.get(kind, 0) - gone.get(kind, 0) - promised
                >= (LEAST_PART if is_a_gang else taken[kind])
                for kind, promised in queue.guaranteed.items()
                if kind in self._need and kind in taken
            ):
                return False
        return True

    def justified(self, freed: Freed, takes_from_a_gang: bool = False) -> bool:
        """With the victims gone, the asker must be within its own guarantee, or else all those above it."""
        need = self._whole_need if takes_from_a_gang or self._all_of_it_must_fit else self._need
        return self.inside or is_within_guarantee(self._leaf, need, freed)

    def _expose_other_queues(self) -> None:
        chain = self._leaf.chain
        nearest_guaranteed = next(queue for queue in chain if queue.guaranteed)
        priority: float = self._asker.spec.priority
        below = None
        for queue in chain:
            rules = queue.rules
            priority = rules.priority_offset if rules.priority_fence else priority + rules.priority_offset
            for child in queue.children.values():
                if child is not below:
                    self._descend(child, priority, (), sheltered=nearest_guaranteed in queue.chain)
            if rules.preemption_fence or self._exceeds_a_max(queue):
                return
            below = queue

    def _descend(self, queue: QueueAccount, priority: float, guards: tuple[QueueAccount, ...], sheltered: bool) -> None:
        rules = queue.rules
        if not any(queue.used.get(kind) for kind in self._need):
            return
        if rules.priority_fence:
            if rules.priority_offset > priority:
                return
            priority = math.inf
        else:
            priority -= rules.priority_offset
        if queue.guaranteed:
            if not self._is_over_guarantee(queue):
                return
            guards += (queue,)
        if queue.apps and not rules.preemption_disabled and (guards or not sheltered):
            self.exposed[queue] = _Exposure(priority, guards)
        for child in queue.children.values():
            self._descend(child, priority, guards, sheltered)

    def _is_over_guarantee(self, queue: QueueAccount) -> bool:
        return any(
            queue.used.get(kind, 0) - queue.preempting.get(kind, 0) > promised
            for kind, promised in queue.guaranteed.items()
            if kind in self._need
        )

    def _exceeds_a_max(self, queue: QueueAccount) -> bool:
        maxima = (self._ledger.nodes.capacity, *(above.max for above in queue.chain))
        return not all(within(self._need, queue.used, most) for most in maxima)


def _is_guaranteed_other_models(ledger: Ledger, unit: Unit) -> bool:
    """A guarantee that names only some models of GPU gives no title to anything else."""
    nearest = next(queue.guaranteed for queue in unit.account.queue.chain if queue.guaranteed)
    return nearest.keys() <= set(ledger.models) and nearest.keys().isdisjoint(unit.total)


def is_within_guarantee(leaf: QueueAccount, need: Resources, freed: Freed) -> bool:
    for queue in (leaf,) if leaf.guaranteed else leaf.chain:
        usage = dict(queue.used)
        add_to(usage, queue.claimed)
        take_from(usage, queue.preempting)
        take_from(usage, freed.get(queue, {}))
        if not within(need, usage, queue.guaranteed):
            return False
    return True


def _need_of_its_whole_gang(unit: Unit) -> Resources:
    """Its own, or all that its gang still lacks if it is one of several members that are placed one by one."""
    account, gang = unit.account, unit.account.app.spec.gang
    if gang is None or account.gang is not None or not unit.lead.spec.task_group:
        return unit.total
    own = (b for b in account.bookings.values() if b.ask.victims or (b.node is not None and b.ask.release is None))
    asked = (b.spec.resources for b in account.bookings.values() if b.spec.task_group and b.ask.release is None)
    whole = gang.total or total_of(asked)  # One that states no size may need all that it has asked for.
    lacking = shortfall(whole, total_of(booking.spec.resources for booking in own))
    return {kind: max(unit.total.get(kind, 0), lacking.get(kind, 0)) for kind in unit.total | lacking}
