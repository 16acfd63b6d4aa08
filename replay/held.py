"""Room that the scheduler's books hold for later, and the work whose end each holder waits for."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from ..events.commands import AddAsk
from ..events.resources import Resources, add_to, shortfall, take_from
from ..policy.index.accounts import Allowance, AppAccount, Booking, Hold, NodeAccount, Pool, QueueAccount
from ..policy.index.durations import expected_duration, promised_end, time_limit
from ..policy.index.endings import UNKNOWN
from ..policy.index.ledger import Ledger
from ..policy.index.sketch import room_at
from ..policy.rules.node_choice import devices_matter
from ..policy.rules.seating import seat
from .bars import Bar, BarKind, Until, planned_end


class Awaited(NamedTuple):
    bar: Bar
    quota: str = ""  # The limit under which it makes room, if it is not on a node that it does.


def held_bars(ledger: Ledger, now: int) -> Iterator[Bar]:
    """One for each ask that has room held. A claim and a swap start as soon as a release is acknowledged."""
    for hold in ledger.holds:
        yield from _promised(hold)
    for booking in ledger.bookings.values():
        ask = booking.ask
        if ask.swap_placeholder:
            yield _held(BarKind.SWAP, booking, ask.swap_node, now, expected_duration(ledger, booking))
        elif ask.victims or (ask.reserved and ask.claim_lead):
            yield _held(BarKind.CLAIMED, booking, ask.reserved, now, expected_duration(ledger, booking))
        elif ask.reserved:
            yield _held(BarKind.RESERVED, booking, ask.reserved, None, None)


def _promised(hold: Hold) -> Iterator[Bar]:
    for booking, node in hold.homes.items():
        yield _held(BarKind.PROMISED, booking, node.id, hold.promise.start, hold.promise.lasts_ms)


def _held(kind: BarKind, booking: Booking, node: str, start: int | None, lasts_ms: int | None) -> Bar:
    if start is None or lasts_ms is None:
        return _bar(kind, booking, node, start, None, Until.OPEN)
    until = Until.LIMIT if lasts_ms == time_limit(booking) else Until.PREDICTION
    return _bar(kind, booking, node, start, start + lasts_ms, until)


def _bar(kind: BarKind, booking: Booking, node: str, start: int | None, end: int | None, until: Until) -> Bar:
    spec = booking.spec
    return Bar(kind, node, spec.resources, start, end, until, spec.app, booking.account.app.added_seq, spec.key)


def awaited_by(ledger: Ledger, account: AppAccount, now: int) -> list[Awaited]:
    """The allocations and earlier promises that must end before it can have the room that is held for it."""
    found: dict[str, Awaited] = {}

    def note(bookings: Iterable[Booking], quota: str = "") -> None:
        for each in bookings:
            bar = _bar(BarKind.RUNNING, each, each.ask.node, each.ask.placed_at, *planned_end(each, now))
            found.setdefault(bar.key, Awaited(bar, quota))

    for booking in account.bookings.values():
        ask = booking.ask
        if ask.swap_placeholder:
            note([account.bookings[ask.swap_placeholder]])
        elif ask.victims or ask.claim_lead:
            note(ledger.bookings[victim.spec.key] for victim in ledger.state.live_victims(ask))
        elif ask.reserved:
            node = ledger.nodes.by_id[ask.reserved]
            note(_in_the_way(node, ask.spec.resources, [ask.spec], now))
    if (hold := account.hold) is None:
        return list(found.values())
    for pool in sorted(hold.amounts, key=lambda pool: not isinstance(pool, NodeAccount)):
        earlier, need = [other for other in pool.holds if other.turn < hold.turn], dict(hold.amounts[pool])
        for other in earlier:
            if other.end > hold.start < UNKNOWN:
                add_to(need, other.amounts[pool])  # The two will run side by side.
            elif shortfall(hold.amounts[pool], room_at(pool, pool.spare(), other.end - 1, earlier)):
                for bar in _promised(other):
                    if not isinstance(pool, NodeAccount) or bar.node == pool.id:
                        found.setdefault(bar.key, Awaited(bar, _limit_of(pool)))
        load = [member.spec for member, home in hold.homes.items() if home is pool]
        note(_in_the_way(pool, need, load, now, hold.promise.start), _limit_of(pool))
    return list(found.values())


def awaited_maintenance(account: AppAccount) -> list[str]:
    """The nodes promised to it whose maintenance ends just as it is to start."""
    if (hold := account.hold) is None:
        return []
    nodes = dict.fromkeys(hold.homes.values())
    return [node.id for node in nodes if node.maintenance and node.maintenance.end == hold.start]


def _in_the_way(
    pool: Pool, need: Resources, load: list[AddAsk], now: int, start: int | None = None
) -> Iterator[Booking]:
    """In the order in which the scheduler takes them to end, until there is room, and devices for a node's `load`."""
    lacking = dict(need)
    take_from(lacking, pool.spare())
    ends = {booking: promised_end(booking, now) for booking in _charged_to(pool) if booking.ask.node}
    node = pool if isinstance(pool, NodeAccount) and devices_matter(pool, load) else None
    staying = set(ends)
    for end, together in groupby(sorted(ends, key=ends.__getitem__), key=ends.__getitem__):
        kinds = [kind for kind in need if lacking[kind] > 0]
        lacks_devices = node is not None and seat(load, [(node.tenancy_with(staying), ())]) is None
        if not (kinds or lacks_devices) or (start is not None and end > max(start, now)):
            return
        for booking in together:
            take_from(lacking, booking.spec.resources)
            staying.remove(booking)
            if any(booking.spec.resources.get(kind) for kind in kinds) or (lacks_devices and booking.devices):
                yield booking


def _charged_to(pool: Pool) -> Iterable[Booking]:
    if isinstance(pool, Allowance):
        return (booking for booking in pool.queue.bookings() if pool in booking.account.allowances)
    assert isinstance(pool, NodeAccount | QueueAccount)
    return pool.bookings if isinstance(pool, NodeAccount) else pool.bookings()


def _limit_of(pool: Pool) -> str:
    if isinstance(pool, Allowance):
        return f"{pool.kind} {pool.name} in {pool.queue.path}"
    return pool.path if isinstance(pool, QueueAccount) else ""
