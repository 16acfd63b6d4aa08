"""Queue preemption: a plan that places one ask on one node, at the least cost in victims."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from ...events.resources import Resources, add_to, excess, shortfall, take_from, total_of
from .. import gates, node_choice
from ..constraints import is_drawn_to
from ..decisions import Decision, Evict, Reserve, Unreserve
from ..reservations import STALE_MS
from .victims import Freed, Scope, count_as_freed, in_the_way

if TYPE_CHECKING:
    from ..books.accounts import Booking, QueueAccount
    from ..books.ledger import Ledger
    from ..books.nodes import NodeAccount

RETRY_MS = 15_000

_Cost = tuple[bool, bool, int]
_CHEAPEST: _Cost = (False, False, 1)


def may_ever_preempt(ledger: Ledger, booking: Booking) -> bool:
    leaf, spec = booking.account.queue, booking.spec
    if not (ledger.partition.settings.preemption and spec.preempt_other) or spec.required_node:
        return False
    return leaf.rules.preempt_within or any(queue.guaranteed for queue in leaf.chain)


def only_room_is_lacking(booking: Booking, need: Resources) -> bool:
    """Victims can free nodes and queues' quota, but not a slot or a user's limit."""
    return all(blocker.code in (gates.QUEUE_MAX, gates.BACK_OFF) for blocker in gates.blockers(booking.account, need))


def scopes(ledger: Ledger, booking: Booking, need: Resources) -> Iterable[Scope]:
    """Other queues first; then, where the queue allows it, its own."""
    for inside in (False, True) if booking.account.queue.rules.preempt_within else (False,):
        scope = Scope(ledger, booking, need, inside)
        if scope.exposed:
            yield scope


def victim_order(booking: Booking) -> tuple[bool, bool, int, int]:
    return (not booking.spec.preempt_self, booking.spec.originator, -booking.ask.created, -booking.ask.use)


def evictions(victims: Iterable[Booking], preemptor: Booking) -> Decision:
    detail = f"for application {preemptor.spec.app} in {preemptor.account.queue.path}"
    return [Evict(victim.spec.app, victim.spec.key, preemptor.spec.key, detail) for victim in victims]


def claim(booking: Booking, node: NodeAccount, victims: list[Booking]) -> Decision:
    keys = tuple(victim.spec.key for victim in victims)
    return [*evictions(victims, booking), Reserve(booking.spec.app, booking.spec.key, node.id, keys)]


def preempt_for(ledger: Ledger, booking: Booking) -> Decision:
    for scope in scopes(ledger, booking, booking.spec.resources):
        if (plan := _Search(ledger, booking, scope).best_plan()) is not None:
            displaced = [holder for holder in plan[0].holders if holder is not booking]
            return [*(Unreserve(holder.spec.app, holder.spec.key) for holder in displaced), *claim(booking, *plan)]
    return []


class _Search:
    def __init__(self, ledger: Ledger, booking: Booking, scope: Scope) -> None:
        self._ledger = ledger
        self._booking = booking
        self._scope = scope
        self._need = booking.spec.resources
        self._crowded = node_choice.depends_on_neighbours(ledger, booking.spec.constraints)

    def best_plan(self) -> tuple[NodeAccount, list[Booking]] | None:
        booking = self._booking
        best: tuple[_Cost, NodeAccount, list[Booking]] | None = None
        for node in self._ledger.nodes.in_id_order():
            if node.block is None and (node.spec.drained or not self._may_take(node)):
                continue
            if best is not None and (False, False, self._fewest_victims(node)) >= best[0]:
                continue
            if not node_choice.could_hold(node, self._need, booking.spec.constraints):
                continue
            if victims := self._victims_for(node):
                opted_out = not all(victim.spec.preempt_self for victim in victims)
                cost = (opted_out, any(victim.spec.originator for victim in victims), len(victims))
                if best is None or cost < best[0]:
                    best = (cost, node, victims)
                    if cost == _CHEAPEST:
                        break
        return None if best is None else best[1:]

    def _may_take(self, node: NodeAccount) -> bool:
        """A reservation yields to a higher priority once it has grown stale, unless it has a stronger title."""
        priority, now = self._booking.spec.priority, self._ledger.now
        return all(
            holder is self._booking
            or (
                holder.spec.priority < priority
                and now - holder.ask.created >= STALE_MS
                and not (holder.spec.required_node or holder.ask.victims or holder.ask.claim_lead)
            )
            for holder in node.holders
        )

    def _fewest_victims(self, node: NodeAccount) -> int:
        """A quick lower bound, to pass over nodes that cannot beat the best plan so far."""
        if node.fewest_victims is not None and node.fewest_victims[0] == self._need:
            return node.fewest_victims[1]
        fewest = 1
        for kind, amount in self._need.items():
            if (short := amount - node.free.get(kind, 0)) > 0:
                largest = max([1] + [booking.spec.resources.get(kind, 0) for booking in node.bookings])
                fewest = max(fewest, -(-short // largest))
        node.fewest_victims = (self._need, fewest)
        return fewest

    def _victims_for(self, node: NodeAccount) -> list[Booking] | None:
        victims: list[Booking] = []
        freed: Freed = {}
        on_node = sorted(filter(self._scope.is_candidate, node.bookings), key=victim_order)
        short = shortfall(self._need, node.free)
        if self._crowded:
            rules = self._booking.spec.constraints
            wanted = [booking for booking in on_node if is_drawn_to(rules, booking.spec.constraints)]
            on_node = [booking for booking in on_node if booking not in wanted]
            # Those in its way must go anyway, and their room may be enough. Neighbours that it wants go last.
            barring = in_the_way(self._ledger, rules, node, on_node, ())
            if barring is None or not all(self._add(booking, victims, freed) for booking in barring):
                return None
            short = shortfall(short, total_of(victim.spec.resources for victim in victims))
            on_node += wanted
        if not self._take(short, on_node, victims, freed):
            return None
        for queue in self._booking.account.queue.chain:
            if queue.max and (short := quota_shortfall(queue, self._need, freed)):
                under = (booking for booking in self._everywhere if queue in booking.account.queue.chain)
                if not self._take(short, under, victims, freed):
                    return None
        if self._crowded and not self._suits(node, victims):
            return None  # A victim was the neighbour that the ask needs.
        return victims if self._scope.justified(freed) else None

    @cached_property
    def _everywhere(self) -> list[Booking]:
        return sorted(self._scope.candidates(), key=victim_order)

    def _take(self, short: Resources, candidates: Iterable[Booking], victims: list[Booking], freed: Freed) -> bool:
        """Add victims, in order, until nothing is short."""
        for candidate in candidates if short else ():
            held = candidate.spec.resources
            if not short.keys().isdisjoint(held) and self._add(candidate, victims, freed):
                if not (short := shortfall(short, held)):
                    break
        return not short

    def _add(self, candidate: Booking, victims: list[Booking], freed: Freed) -> bool:
        leaf = candidate.account.queue
        if candidate in victims or not self._scope.guarantees_allow(leaf, candidate.spec.resources, freed):
            return False
        victims.append(candidate)
        count_as_freed(freed, candidate)
        return True

    def _suits(self, node: NodeAccount, without: list[Booking]) -> bool:
        keys = [booking.spec.key for booking in without]
        return self._ledger.topology.node_filter(self._booking.spec.constraints, keys)(node.spec) is None


def quota_shortfall(queue: QueueAccount, need: Resources, freed: Freed) -> Resources:
    taken: Resources = {}
    add_to(taken, gates.committed(queue))
    take_from(taken, freed.get(queue, {}))
    return excess(need, taken, queue.max)
