"""Required-node preemption: an ask that can run on one node only clears room there, whatever the guarantees."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...events.resources import add_to, shortfall, take_from
from ..decisions import Decision
from .queues import claim
from .victims import may_be_victim

if TYPE_CHECKING:
    from ..books.accounts import Booking
    from ..books.ledger import Ledger
    from ..books.nodes import NodeAccount


def preempt_on_required_node(ledger: Ledger, booking: Booking, node: NodeAccount) -> Decision:
    spec = booking.spec
    room = dict(node.free)
    for tenant in node.bookings:
        if tenant.ask.release is not None and tenant.account.app.asks.get(tenant.ask.release.for_key) is None:
            add_to(room, tenant.spec.resources)
    for holder in node.holders:
        if holder.ask.victims:
            take_from(room, holder.spec.resources)
    short = shortfall(spec.resources, room)
    victims = []
    candidates = (other for other in node.bookings if may_be_victim(other) and other.spec.priority <= spec.priority)
    for candidate in sorted(candidates, key=_order):
        if not short.keys().isdisjoint(candidate.spec.resources):
            victims.append(candidate)
            short = shortfall(short, candidate.spec.resources)
    if short or not victims:
        return []
    mismatch = ledger.topology.node_filter(spec.constraints, [victim.spec.key for victim in victims])
    return claim(booking, node, victims) if mismatch(node.spec) is None else []


def _order(booking: Booking) -> tuple[int, int, int, int]:
    spec = booking.spec
    kind = 2 if spec.originator else 0 if spec.preempt_self else 1
    return (kind, spec.priority, -booking.ask.created, -booking.ask.use)
