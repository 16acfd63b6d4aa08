"""Holding a node for an ask that has waited, so that smaller ones cannot starve it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..events.resources import Resources, fits, shortfall
from . import gates, node_choice
from .books.agenda import Demand, Stage

if TYPE_CHECKING:
    from .books.accounts import Booking
    from .books.ledger import Ledger
    from .books.nodes import NodeAccount

DELAY_MS = 2_000
STALE_MS = 120 * 60_000
REMEMBERED_ORDERS = 64


def cluster_shortfall(ledger: Ledger, need: Resources) -> Resources:
    taken = gates.committed(ledger.root)
    return shortfall(need, {kind: ledger.nodes.capacity.get(kind, 0) - taken.get(kind, 0) for kind in need})


def may_reserve(ledger: Ledger, need: Resources) -> bool:
    """Only an ask that the cluster's free room would cover, were it on one node, holds a node."""
    return not cluster_shortfall(ledger, need) and ledger.nodes.any_open_could_hold(need)


def node_to_reserve(ledger: Ledger, demand: Demand) -> NodeAccount | None:
    """The open node that would have the least to spare, among those that could hold it."""
    need = demand.resources
    if not may_reserve(ledger, need):
        return None
    orders = ledger.nodes.reservation_orders
    if demand not in orders:
        if len(orders) == REMEMBERED_ORDERS:
            orders.clear()
        large_enough = (node for node in ledger.nodes.open_nodes() if fits(need, node.spec.capacity))
        orders[demand] = sorted(large_enough, key=lambda node: _spare(node.free, need))
    mismatch = node_choice.node_filter(ledger, demand.constraints)
    still_open = (node for node in orders[demand] if node.block is not None)
    return next((node for node in still_open if mismatch is None or mismatch(node.spec) is None), None)


def stage_of_holder(ledger: Ledger, booking: Booking) -> Stage:
    ask, spec = booking.ask, booking.spec
    node = ledger.nodes.by_id.get(ask.reserved)
    if node is None or (node.spec.drained and not spec.required_node):
        return Stage.LAPSED
    if ask.victims and not ledger.state.live_victims(ask):
        return Stage.LAPSED
    if node_choice.has_room(ledger, node, spec.resources, spec.constraints) and goes_first(booking, node):
        return Stage.RIPE
    if spec.constraints is not None and not (ask.victims or spec.required_node):
        if ledger.topology.node_filter(spec.constraints)(node.spec) is not None:
            return Stage.LAPSED  # Its neighbours have changed, and room alone would no longer help.
    return Stage.RESERVED if node_choice.could_hold(node, spec.resources, spec.constraints) else Stage.LAPSED


def may_use_required_node(ledger: Ledger, booking: Booking, node: NodeAccount) -> bool:
    """Reservations of asks that could run elsewhere give way to it."""
    if not node_choice.has_room(ledger, node, booking.spec.resources, booking.spec.constraints):
        return False
    return any(not holder.spec.required_node for holder in node.holders) or goes_first(booking, node)


def goes_first(booking: Booking, node: NodeAccount) -> bool:
    """Asks that require one node share its reservation, but room that one has preempted for is its own."""
    if booking.ask.victims or len(node.holders) < 2:
        return True
    room = dict(node.free)
    for holder in node.holders:
        if holder.ask.victims:
            room = {kind: amount - holder.spec.resources.get(kind, 0) for kind, amount in room.items()}
    return fits(booking.spec.resources, room)


def _spare(free: Resources, need: Resources) -> float:
    return sum(max(0, free[kind] - need.get(kind, 0)) / free[kind] for kind in sorted(free) if free[kind] > 0)
