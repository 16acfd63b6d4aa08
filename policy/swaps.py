"""Which placeholder each real ask of a gang replaces."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..events.events import AppState
from ..events.resources import fits
from .decisions import Decision, DropPlaceholder, Swap, Unreserve
from .jobs import label_choices, restricted
from .order import ask_rank

if TYPE_CHECKING:
    from .books.accounts import AppAccount, Booking
    from .books.ledger import Ledger
    from .books.nodes import NodeAccount


def next_swaps(ledger: Ledger, account: AppAccount) -> Decision:
    """As many as can be decided at once. No quota is checked: it is held already."""
    imagined: list[tuple[Booking, Booking]] = []
    try:
        return _next_swaps(ledger, account, imagined)
    finally:
        for real, placeholder in imagined:
            ledger.topology.remove(real.spec.key)
            ledger.topology.add(placeholder.spec.key, placeholder.ask.node, placeholder.spec.constraints)


def _next_swaps(ledger: Ledger, account: AppAccount, imagined: list[tuple[Booking, Booking]]) -> Decision:
    """Each swap is tried out on the topology and noted in `imagined`, so that later ones see its constraints."""
    app = account.app
    if app.set_aside or app.state is AppState.FAILING or app.state is AppState.RESUMING:
        return []
    awaiting = sorted(account.awaiting, key=ask_rank)
    # One that reserved a node before its placeholder came would keep that node from the placeholder.
    decision: Decision = [Unreserve(app.spec.id, real.spec.key) for real in awaiting if real.ask.reserved]
    if decision:
        return decision
    unused = {task_group: list(placeholders) for task_group, placeholders in account.unused.items()}
    for real in awaiting:
        spec = real.spec
        placeholders = unused.get(spec.task_group, [])
        for position in range(len(placeholders) - 1, -1, -1):
            placeholder = placeholders[position]
            if not fits(spec.resources, placeholder.spec.resources):
                decision.append(DropPlaceholder(spec.app, placeholders.pop(position).spec.key, spec.key))
            elif _may_take_its_node(ledger, real, placeholder):
                decision.append(Swap(spec.app, spec.key, placeholders.pop(position).spec.key, placeholder.ask.node))
                if spec.constraints is not None or placeholder.spec.constraints is not None:
                    imagined.append((real, placeholder))
                    ledger.topology.remove(placeholder.spec.key)
                    ledger.topology.add(spec.key, placeholder.ask.node, spec.constraints)
                break
        else:
            if placeholders:
                if (node := _other_node(ledger, real, placeholders[-1])) is not None:
                    return [*decision, Swap(spec.app, spec.key, placeholders[-1].spec.key, node.id)]
                ledger.waiting.stuck_swappers[account] = None
    return decision


def is_unused(booking: Booking) -> bool:
    return booking.spec.placeholder and booking.node is not None and booking.ask.release is None


def could_replace(ledger: Ledger, real: Booking, unused: list[Booking]) -> bool:
    """Whether it would get one of these placeholders' room, or room elsewhere, if it were served first."""
    oldest = min(unused, key=lambda placeholder: placeholder.ask.use)
    here = any(_may_take_its_node(ledger, real, placeholder) for placeholder in unused)
    return here or _other_node(ledger, real, oldest) is not None


def _may_take_its_node(ledger: Ledger, real: Booking, placeholder: Booking) -> bool:
    spec, node = real.spec, placeholder.node
    if node is None or (spec.required_node and spec.required_node != node.id):
        return False
    if spec.constraints is None and not node.spec.taints:
        return True
    return ledger.topology.node_filter(spec.constraints, (placeholder.spec.key,))(node.spec) is None


def _other_node(ledger: Ledger, real: Booking, placeholder: Booking) -> NodeAccount | None:
    spec = real.spec
    mismatch = ledger.topology.node_filter(spec.constraints, (placeholder.spec.key,))
    pinned = ledger.nodes.by_id.get(spec.required_node)
    for allowed in label_choices(ledger, real.account):
        unsuitable = mismatch if allowed is None else restricted(mismatch, allowed)
        if not spec.required_node:
            if (node := ledger.nodes.first_fit(spec.resources, unsuitable)) is not None:
                return node
        elif pinned and not pinned.holders and fits(spec.resources, pinned.free) and not unsuitable(pinned.spec):
            return pinned
    return None
