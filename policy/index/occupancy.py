"""Booking work onto and off a node, and when it will leave."""

from bisect import bisect_left, insort
from typing import TypeVar

from ...events.constraints import Constraints
from ...events.resources import Resources
from .accounts import Booking, NodeAccount
from .durations import promised_end
from .endings import UNKNOWN, Endings
from .ledger import Ledger

_Key = TypeVar("_Key")


def occupy(ledger: Ledger, node: NodeAccount, booking: Booking, charges: Resources) -> None:
    """Its resources are added to `charges` too."""
    spec, free = booking.spec, node.free
    node.bookings[booking] = node.known_tenancy = None
    booking.devices = booking.ask.devices
    for kind, amount in spec.resources.items():
        free[kind] = free.get(kind, 0) - amount
        charges[kind] = charges.get(kind, 0) + amount
    ledger.changed.nodes.setdefault(node, False)
    if spec.constraints is not None:
        arrive(ledger, spec.key, node.id, spec.constraints)


def vacate(
    ledger: Ledger, node: NodeAccount, key: str, resources: Resources, constrained: bool, charges: Resources
) -> None:
    """The resources are taken from `charges` too."""
    free = node.free
    for kind, amount in resources.items():
        free[kind] = free.get(kind, 0) + amount
        charges[kind] = charges.get(kind, 0) - amount
    node.known_tenancy = None
    ledger.changed.nodes[node] = True
    if constrained:
        depart(ledger, key)


def arrive(ledger: Ledger, key: str, node_id: str, constraints: Constraints) -> None:
    ledger.topology.add(key, node_id, constraints)
    ledger.changed.arrivals[constraints] = None


def depart(ledger: Ledger, key: str) -> None:
    ledger.topology.remove(key)
    ledger.changed.neighbours = True


def book_end(ledger: Ledger, booking: Booking) -> None:
    ask, node, resources = booking.ask, booking.node, booking.spec.resources
    assert node is not None
    end = booking.end = promised_end(booking, ledger.now)
    ledger.endings.add(end, resources)
    if end >= UNKNOWN:  # A promise that names no time may now have better nodes to wait for.
        ledger.changed.holds.update(dict.fromkeys(node.holds))
    node.endings = node.endings or Endings()
    if node.endings.add(end, resources):
        insort(ledger.ends, (end, node.id))
    for meter in booking.account.meters:
        if meter.max:
            meter.endings = meter.endings or Endings()
            meter.endings.add(end, resources)
            ledger.changed.meters.setdefault(meter, False)
    if end == ask.predicted_end and end >= ledger.now:
        insort(ledger.predictions, (end, ask.use, booking))
    _count_start(booking, 1)


def unbook_end(ledger: Ledger, booking: Booking) -> None:
    node, end, resources = booking.node, booking.end, booking.spec.resources
    assert node is not None and end is not None
    booking.end = None
    ledger.endings.remove(end, resources)
    if node.endings is not None and node.endings.remove(end, resources):
        del ledger.ends[bisect_left(ledger.ends, (end, node.id))]
    changed = ledger.changed
    changed.nodes[node] = True
    for meter in booking.account.meters:
        if meter.max:
            changed.meters[meter] = True
            if meter.endings is not None:
                meter.endings.remove(end, resources)
    changed.neighbours |= booking.spec.constraints is not None
    if end == booking.ask.predicted_end:
        position = bisect_left(ledger.predictions, (end, booking.ask.use))
        if position < len(ledger.predictions) and ledger.predictions[position][2] is booking:
            del ledger.predictions[position]
    _count_start(booking, -1)


def _count_start(booking: Booking, sign: int) -> None:
    account = booking.account
    count(account.queue.starts, booking.ask.placed_at, sign)
    for allowance in account.allowances:
        count(allowance.served, account.app.serial, sign)


def count(counts: dict[_Key, int], key: _Key, sign: int) -> bool:
    """Returns whether the key came or went."""
    total = counts.get(key, 0) + sign
    if total:
        counts[key] = total
        return total == sign
    del counts[key]
    return True
