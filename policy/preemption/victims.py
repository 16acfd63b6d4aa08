"""Whom an ask may preempt: scope, priority and guarantees."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from ...events.constraints import Constraints
from ...events.resources import Resources, add_to, take_from, within

if TYPE_CHECKING:
    from ..books.accounts import Booking, QueueAccount
    from ..books.ledger import Ledger
    from ..books.nodes import NodeAccount

Freed = dict["QueueAccount", Resources]  # What the victims chosen so far would give back to each queue.


class _Exposure(NamedTuple):
    """How one leaf's allocations stand towards the asker."""

    highest_priority: float
    guards: tuple[QueueAccount, ...]  # Guaranteed queues that must not fall below their guarantee.


def may_be_victim(booking: Booking) -> bool:
    return booking.node is not None and booking.ask.release is None and not booking.spec.required_node


def is_too_young(booking: Booking, now: int) -> bool:
    return now - booking.ask.placed_at < booking.account.queue.rules.min_runtime_ms


def count_as_freed(freed: Freed, victim: Booking) -> None:
    for queue in victim.account.queue.chain:
        add_to(freed.setdefault(queue, {}), victim.spec.resources)


def in_the_way(
    ledger: Ledger, rules: Constraints | None, node: NodeAccount, candidates: list[Booking], gone: Iterable[Booking]
) -> list[Booking] | None:
    """The candidates without whose going a port or an anti-affinity would bar the node. None if it stays barred."""
    gone_keys = [booking.spec.key for booking in gone]

    def suits(without: list[Booking]) -> bool:
        keys = gone_keys + [booking.spec.key for booking in without]
        return ledger.topology.node_filter(rules, keys)(node.spec) is None

    if suits([]):
        return []
    if not suits(candidates):
        return None
    for booking in candidates[::-1]:
        rest = [other for other in candidates if other is not booking]
        if suits(rest):
            candidates = rest
    return candidates


class Scope:
    """The rules for one preemptor. `inside` means lower priorities of its own queue, not other queues."""

    def __init__(self, ledger: Ledger, asker: Booking, need: Resources, inside: bool) -> None:
        self._ledger = ledger
        self._asker = asker
        self._need = need
        self._inside = inside
        self._leaf = asker.account.queue
        self.exposed: dict[QueueAccount, _Exposure] = {}
        if inside:
            if not self._leaf.rules.preemption_disabled:
                self.exposed[self._leaf] = _Exposure(asker.spec.priority - 1, ())
        elif self._leaf.guaranteed and not self.justified({}):
            pass  # Victims lie outside the leaf, so none would bring it within its guarantee.
        elif any(queue.guaranteed for queue in self._leaf.chain):
            self._expose_other_queues()

    def is_candidate(self, booking: Booking) -> bool:
        exposure = self.exposed.get(booking.account.queue)
        return (
            exposure is not None
            and booking.spec.priority <= exposure.highest_priority
            and booking.account is not self._asker.account
            and may_be_victim(booking)
            and not is_too_young(booking, self._ledger.now)
        )

    def candidates(self) -> list[Booking]:
        accounts = (account for queue in self.exposed for account in queue.apps.values())
        return [booking for account in accounts for booking in account.bookings.values() if self.is_candidate(booking)]

    def guarantees_allow(self, leaf: QueueAccount, taken: Resources, freed: Freed) -> bool:
        """Without `taken`, each guard must still reach its guarantee in a type that all three name."""
        for queue in self.exposed[leaf].guards:
            gone = freed.get(queue, {})
            if not any(
                queue.used[kind] - queue.preempting.get(kind, 0) - gone.get(kind, 0) - taken[kind] >= promised
                for kind, promised in queue.guaranteed.items()
                if kind in self._need and kind in taken
            ):
                return False
        return True

    def justified(self, freed: Freed) -> bool:
        """With the victims gone, the asker must be within its own guarantee, or else all those above it."""
        if self._inside:
            return True
        for queue in (self._leaf,) if self._leaf.guaranteed else self._leaf.chain:
            usage = dict(queue.used)
            add_to(usage, queue.claimed)
            take_from(usage, queue.preempting)
            take_from(usage, freed.get(queue, {}))
            if not within(self._need, usage, queue.guaranteed):
                return False
        return True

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
