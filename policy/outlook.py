"""The cluster as it would be once some work has ended and other work has started."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ..events.resources import Resources, total_of, within

if TYPE_CHECKING:
    from .books.accounts import Booking, Meter
    from .books.ledger import Ledger
    from .books.nodes import NodeAccount


class Batch(NamedTuple):
    """Like allocations of one application on one node."""

    booking: Booking
    node: NodeAccount
    size: int


class Ending(NamedTuple):
    time: float  # Infinite if it is not known.
    started: int  # Work with no known end is taken to end oldest first, so newcomers cannot put a promise off.
    batch: Batch


@dataclass(slots=True)
class Outlook:
    """Amounts are replaced, never changed in place, so an outlook shares them with the books and with its copies."""

    rooms: dict[NodeAccount, Resources]
    usage: dict[Meter, Resources]  # Where it differs from the books.

    @classmethod
    def of(cls, ledger: Ledger) -> Outlook:
        return cls({node: node.free for node in usable_nodes(ledger)}, {})

    def copy(self) -> Outlook:
        return Outlook(dict(self.rooms), dict(self.usage))

    def start(self, batch: Batch) -> None:
        self._charge(batch, batch.size)

    def end(self, batch: Batch) -> None:
        self._charge(batch, -batch.size)

    def allows(self, meters: tuple[Meter, ...], need: Resources) -> bool:
        return all(within(need, self.usage.get(meter, meter.used), meter.max) for meter in meters if meter.max)

    def total_room(self) -> Resources:
        return total_of({kind: amount for kind, amount in room.items() if amount > 0} for room in self.rooms.values())

    def _charge(self, batch: Batch, count: int) -> None:
        booking, node, _ = batch
        resources = booking.spec.resources
        if node in self.rooms:
            self.rooms[node] = plus(self.rooms[node], resources, -count)
        for meter in booking.account.meters:
            if meter.max:
                self.usage[meter] = plus(self.usage.get(meter, meter.used), resources, count)


def usable_nodes(ledger: Ledger) -> list[NodeAccount]:
    return [node for node in ledger.nodes.in_id_order() if not node.spec.drained]


def endings(ledger: Ledger, now: int, end_of: Callable[[Booking], int | None]) -> list[Ending]:
    """Of all running work, soonest first. What is overdue may end at any moment, which counts as now."""
    found = []
    for node in ledger.nodes.in_id_order():
        for batch in _batches(node) if node.bookings else ():
            end = end_of(batch.booking)
            started = batch.booking.ask.placed_at
            found.append(Ending(math.inf, started, batch) if end is None else Ending(max(end, now), 0, batch))
    found.sort(key=moment_of)
    return found


def moment_of(ending: Ending) -> tuple[float, int]:
    return ending[:2]


def plus(amounts: Resources, each: Resources, count: int) -> Resources:
    result = dict(amounts)
    for kind, amount in each.items():
        result[kind] = result.get(kind, 0) + amount * count
    return result


def _batches(node: NodeAccount) -> Iterator[Batch]:
    first, size = None, 0
    for booking in node.bookings:
        if (
            first is not None
            and booking.account is first.account
            and booking.ask.placed_at == first.ask.placed_at
            and booking.spec.resources == first.spec.resources
            and booking.spec.time_limit_ms == first.spec.time_limit_ms
            and (booking.ask.release is None) == (first.ask.release is None)
            and booking.node is not None
        ):
            size += 1
        elif booking.node is not None:  # Without one it is a swap, whose placeholder stands for it.
            if first is not None:
                yield Batch(first, node, size)
            first, size = booking, 1
    if first is not None:
        yield Batch(first, node, size)
