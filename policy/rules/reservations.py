"""YuniKorn's reservations: a whole node is held for an ask that has waited, so that smaller ones cannot starve it."""

from ...events.resources import GPU, Amount, Resources, fits, ratio, shortfall
from ..index.accounts import AppAccount, Booking, NodeAccount
from ..index.devices import has_claims
from ..index.durations import time_limit
from ..index.ledger import Ledger
from ..index.sketch import Sketch
from . import gates, models, node_choice
from .units import Unit

DELAY_MS = 2_000
STALE_MS = 120 * 60_000
REMEMBERED_ORDERS = 64


def is_for(account: AppAccount) -> bool:
    """Whether its asks may reserve nodes. Whole gangs and backfill have promises instead."""
    rules = account.queue.rules
    return not (rules.atomic or rules.backfill or account.gang)


def cluster_shortfall(ledger: Ledger, need: Resources) -> Resources:
    taken = gates.committed(ledger.root)
    return shortfall(need, {kind: ledger.nodes.capacity.get(kind, 0) - taken.get(kind, 0) for kind in need})


def may_reserve(ledger: Ledger, need: Resources) -> bool:
    """Only an ask that the cluster's free room would cover, were it on one node, holds a node."""
    return not cluster_shortfall(ledger, need) and ledger.nodes.any_open_could_hold(need)


def node_to_reserve(ledger: Ledger, unit: Unit, memo: object) -> NodeAccount | None:
    """The open node that would have the least to spare, among those that could hold it and are promised to nobody."""
    need = unit.total
    if not may_reserve(ledger, need):
        return None
    if (
        ledger.checks_devices
        and GPU in need
        and cluster_shortfall(ledger, {GPU: need[GPU] + _out_of_reach(ledger, unit)})
    ):
        return None
    orders = ledger.nodes.reservation_orders
    if memo not in orders:
        if len(orders) == REMEMBERED_ORDERS:
            orders.clear()
        large_enough = (node for node in ledger.nodes.open_nodes() if fits(need, node.spec.capacity))
        orders[memo] = sorted(large_enough, key=lambda node: _spare(node.free, need))
    mismatch = ledger.topology.node_filter(unit.lead.spec.constraints)
    for node in orders[memo]:
        if node.block is not None and mismatch(node.spec) is None and not is_promised_against(node, unit):
            if not ledger.checks_devices or would_gain_by(ledger, unit, node):
                return node
    return None


def _out_of_reach(ledger: Ledger, unit: Unit) -> Amount:
    """Free GPUs that it could not have on any node: drained, of a model that it may not have, or only for claims."""
    total: Amount = 0
    allowed: dict[str, bool] = {}
    for node in ledger.nodes.by_id.values():
        if node.model not in allowed:
            allowed[node.model] = models.allows(unit, Sketch(ledger), [(unit.lead, node)])
        if not allowed[node.model]:
            total += max(node.free.get(GPU, 0), 0)
        elif node.drained_devices or node.devices.claimable:
            tenancy, claimable = (
                node.tenancy,
                [each.name for each in node.devices.claimable.values() if each.kind == GPU],
            )
            barred = {name for name in (*node.devices.gpus, *claimable) if name in node.drained_devices}
            barred.update(() if has_claims(unit.lead.spec) else claimable)
            total += sum(1 - tenancy.parts.get(name, 0) for name in barred - tenancy.taken)
    return total


def may_have(ledger: Ledger, unit: Unit, node: NodeAccount) -> bool:
    """As far as its GPUs' model goes, and the quota for what it would claim there once the node was empty."""
    now, spec = Sketch(ledger), unit.lead.spec
    if has_claims(spec) and node_choice.seats_for(unit, now, node, [spec], node.bookings) is None:
        return False
    return not ledger.models or models.allows(unit, now, [(unit.lead, node)])


def would_gain_by(ledger: Ledger, unit: Unit, node: NodeAccount) -> bool:
    """Whether waiting for the node to empty could help. If it has room already, something else is in the way."""
    spec = unit.lead.spec
    is_only_busy = node_choice.could_hold(node, spec) and not node_choice.has_room(ledger, node, spec)
    return is_only_busy and may_have(ledger, unit, node)


def is_promised_against(node: NodeAccount, unit: Unit) -> bool:
    return any(hold.level >= unit.level for hold in node.holds) or _may_wait_into_maintenance(node, unit.lead)


def _may_wait_into_maintenance(node: NodeAccount, booking: Booking) -> bool:
    """It might then be too late for it to start there, and it would keep shorter work off meanwhile."""
    return node.maintenance is not None and time_limit(booking) is not None and not booking.spec.required_node


def own_nodes(ledger: Ledger, unit: Unit) -> list[NodeAccount]:
    """Those that it has reserved or requires, if it may use them."""
    if unit.is_pinned:
        return required_node_if_usable(ledger, unit.lead)
    members = set(unit.members)
    own = dict.fromkeys(ledger.nodes.by_id.get(member.ask.reserved) for member in unit.members)
    return [node for node in own if node and not node.spec.drained and members.issuperset(node.holders)]


def required_node_if_usable(ledger: Ledger, booking: Booking) -> list[NodeAccount]:
    """A drained node will do, and reservations of asks that could run elsewhere give way."""
    node = ledger.nodes.by_id.get(booking.spec.required_node)
    if node is None:
        return []
    return [node] if any(not holder.spec.required_node for holder in node.holders) or _goes_first(booking, node) else []


def fits_its_node(ledger: Ledger, booking: Booking) -> bool:
    node = ledger.nodes.by_id[booking.ask.reserved]
    return node_choice.has_room(ledger, node, booking.spec) and _goes_first(booking, node)


def has_expired(ledger: Ledger, booking: Booking) -> bool:
    """Its reservation or claim is of no more use: the ask is placed now, or gives that up."""
    ask, spec = booking.ask, booking.spec
    node = ledger.nodes.by_id.get(ask.reserved)
    if node is None or (node.spec.drained and not spec.required_node) or not node_choice.could_hold(node, spec):
        return True
    if booking.account.is_halted:
        return True
    if ask.victims:
        return not ledger.state.live_victims(ask)
    if _may_wait_into_maintenance(node, booking):
        return True
    # If its neighbours have changed, room alone would no longer help.
    return not spec.required_node and ledger.topology.node_filter(spec.constraints)(node.spec) is not None


def _goes_first(booking: Booking, node: NodeAccount) -> bool:
    """Asks that require one node share its reservation, but room that one has preempted for is its own."""
    if booking.ask.victims or len(node.holders) < 2:
        return True
    room = dict(node.free)
    for holder in node.holders:
        if holder.ask.victims:
            room = {kind: amount - holder.spec.resources.get(kind, 0) for kind, amount in room.items()}
    return fits(booking.spec.resources, room)


def _spare(free: Resources, need: Resources) -> float:
    return sum(ratio(max(0, n - need.get(kind, 0)), n) for kind, n in sorted(free.items()) if n > 0)
