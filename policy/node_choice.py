"""Which node an ask gets now."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..events.constraints import Constraints
from ..events.resources import Resources, fits
from .constraints import static_mismatch

if TYPE_CHECKING:
    from .books.ledger import Ledger
    from .books.nodes import NodeAccount, NodeFilter


def node_filter(ledger: Ledger, constraints: Constraints | None) -> NodeFilter | None:
    """None where every node will do."""
    if constraints is None and not ledger.nodes.tainted:
        return None
    return ledger.topology.node_filter(constraints)


def depends_on_neighbours(ledger: Ledger, constraints: Constraints | None) -> bool:
    return constraints is not None and ledger.topology.depends_on_neighbours(constraints)


def has_room(ledger: Ledger, node: NodeAccount, need: Resources, constraints: Constraints | None) -> bool:
    if not fits(need, node.free):
        return False
    mismatch = node_filter(ledger, constraints)
    return mismatch is None or mismatch(node.spec) is None


def could_hold(node: NodeAccount, need: Resources, constraints: Constraints | None) -> bool:
    """Whether it would do if it were empty."""
    return fits(need, node.spec.capacity) and static_mismatch(constraints, node.spec) is None


def first_open_node(
    ledger: Ledger, need: Resources, constraints: Constraints | None, memo: object = None
) -> NodeAccount | None:
    if constraints is None and not ledger.nodes.tainted:
        return ledger.nodes.first_fit(need, None, memo)
    memo = None if depends_on_neighbours(ledger, constraints) else memo
    return ledger.nodes.first_fit(need, node_filter(ledger, constraints), memo)
