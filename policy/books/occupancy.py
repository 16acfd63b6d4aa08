"""Booking work onto and off a node."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...events.constraints import Constraints
from ...events.resources import Resources, add_to, take_from
from .accounts import Booking
from .nodes import NodeAccount

if TYPE_CHECKING:
    from .ledger import Ledger


def occupy(ledger: Ledger, node: NodeAccount, booking: Booking) -> None:
    spec = booking.spec
    node.bookings[booking] = None
    take_from(node.free, spec.resources)
    ledger.changed.nodes.setdefault(node, False)
    if spec.constraints is not None:
        arrive(ledger, spec.key, node.id, spec.constraints)


def vacate(ledger: Ledger, node: NodeAccount, key: str, resources: Resources, constrained: bool) -> None:
    add_to(node.free, resources)
    ledger.changed.nodes[node] = True
    if constrained:
        depart(ledger, key)


def arrive(ledger: Ledger, key: str, node_id: str, constraints: Constraints) -> None:
    ledger.topology.add(key, node_id, constraints)
    ledger.changed.arrivals[constraints] = None


def depart(ledger: Ledger, key: str) -> None:
    ledger.topology.remove(key)
    ledger.changed.neighbours = True
