"""Booking one ask: its charge while it is placed, and its demand while it is pending."""

from __future__ import annotations

from bisect import bisect_left, insort
from typing import TYPE_CHECKING, TypeVar

from ...events.commands import Reason
from ...events.resources import add_to, take_from
from .. import order
from .accounts import AppAccount, Booking, QueueAccount
from .holds import book_extras, unbook_extras
from .nodes import NodeAccount
from .occupancy import depart, occupy, vacate

if TYPE_CHECKING:
    from .ledger import Ledger

_Key = TypeVar("_Key")


def refresh_ask(ledger: Ledger, account: AppAccount, key: str) -> None:
    ask = account.app.asks.get(key)
    booking = account.bookings.get(key)
    if booking is not None and booking.ask is not ask:
        _close(ledger, booking)
        booking = None
    if ask is None:
        return
    spec = ask.spec
    if booking is None:
        booking = ledger.bookings[key] = account.bookings[key] = Booking(account, ask)
        if spec.placeholder:
            _count_placeholder(ledger, account, spec.task_group, 1)
    else:
        if booking.extras is not None:
            unbook_extras(ledger, booking, booking.extras)
        if booking.pending:
            _unbook_pending(ledger, booking)
        elif booking.node is not None and booking.spec is not spec:
            _uncharge(ledger, booking, booking.node)
        booking.spec = spec
    if ask.node:
        if booking.node is None:
            _charge(ledger, booking, ledger.nodes.by_id[ask.node])
        if spec.placeholder:
            _book_as_unused(booking, ask.release is None)
            if account.awaiting:
                ledger.waiting.swappers.add(account)
        if ask.release is not None:
            if ask.release.reason is Reason.PREEMPTED:
                book_extras(ledger, booking)
            elif ask.release.reason is Reason.REPLACED and spec.constraints is not None:
                depart(ledger, key)  # To its neighbours, its heir is here already.
            if booking.node is not None and booking.node.holders:
                ledger.changed.nodes.setdefault(booking.node, False)  # They count on room that is on its way.
    else:
        if ask.reserved or ask.swap_placeholder:
            book_extras(ledger, booking)
        if not ask.swap_placeholder:
            _book_pending(ledger, booking)


def _close(ledger: Ledger, booking: Booking) -> None:
    account, spec = booking.account, booking.spec
    del ledger.bookings[spec.key], account.bookings[spec.key]
    if booking.pending:
        _unbook_pending(ledger, booking)
    elif booking.node is not None:
        _uncharge(ledger, booking, booking.node)
    if (extras := booking.extras) is not None:
        unbook_extras(ledger, booking, extras)
        claimant = ledger.bookings.get(extras.preempted_for or "")
        if claimant is not None and claimant.ask.victims:
            refresh_ask(ledger, claimant.account, claimant.spec.key)
    if spec.placeholder:
        _book_as_unused(booking, False)
        _count_placeholder(ledger, account, spec.task_group, -1)


def _book_as_unused(placeholder: Booking, unused: bool) -> None:
    if unused != placeholder.unused:
        placeholder.unused = unused
        group = placeholder.account.unused.setdefault(placeholder.spec.task_group, [])
        if unused:
            insort(group, placeholder, key=_newest_first)
        else:
            del group[-1 if group[-1] is placeholder else bisect_left(group, -placeholder.ask.use, key=_newest_first)]


def _newest_first(booking: Booking) -> int:
    return -booking.ask.use


def _charge(ledger: Ledger, booking: Booking, node: NodeAccount) -> None:
    account, resources = booking.account, booking.spec.resources
    booking.node = node
    occupy(ledger, node, booking)
    for meter in account.meters:
        used = meter.used
        for kind, amount in resources.items():
            used[kind] = used.get(kind, 0) + amount
    ledger.changed.queues[account.queue] = None
    if account.queue.rules.sort == "fair" and not booking.spec.placeholder:
        add_to(account.used, resources)
        ledger.changed.apps[account] = None


def _uncharge(ledger: Ledger, booking: Booking, node: NodeAccount) -> None:
    account, spec = booking.account, booking.spec
    booking.node = None
    del node.bookings[booking]
    vacate(ledger, node, spec.key, spec.resources, spec.constraints is not None)
    for meter in account.meters:
        take_from(meter.used, spec.resources)
        if meter.waits:
            ledger.changed.fallen[meter] = None
    ledger.changed.queues[account.queue] = None
    if account.queue.rules.sort == "fair" and not spec.placeholder:
        take_from(account.used, spec.resources)
        ledger.changed.apps[account] = None


def _book_pending(ledger: Ledger, booking: Booking) -> None:
    booking.pending = True
    _count_pending(ledger, booking, 1)
    ledger.waiting.join(booking)
    ledger.reviews.untimed[booking] = None


def _unbook_pending(ledger: Ledger, booking: Booking) -> None:
    booking.pending = False
    ledger.waiting.leave(booking)
    _count_pending(ledger, booking, -1)
    ledger.reviews.untimed.pop(booking, None)


def _count_pending(ledger: Ledger, booking: Booking, sign: int) -> None:
    account, spec = booking.account, booking.spec
    weight = sign * sum(spec.resources.values())
    for queue in account.queue.chain:
        queue.pending_weight += weight
    ledger.changed.queues[account.queue] = None
    if _count(account.priorities, spec.priority, sign):
        before, now = account.priority, max(account.priorities) if account.priorities else None
        if now != before:
            account.priority = now
            ledger.changed.apps[account] = None
            _pass_priority_up(account.queue, before, now)


def _count_placeholder(ledger: Ledger, account: AppAccount, task_group: str, sign: int) -> None:
    if _count(account.placeholders, task_group, sign):
        # The group's first placeholder holds its real asks back, and its last lets them go.
        for booking in list(account.bookings.values() if sign > 0 else account.awaiting):
            if booking.spec.task_group == task_group and not booking.spec.placeholder:
                ledger.waiting.rejoin(booking)
                if booking.pending:
                    ledger.reviews.untimed[booking] = None


def _count(counts: dict[_Key, int], key: _Key, sign: int) -> bool:
    """Returns whether the key came or went."""
    count = counts.get(key, 0) + sign
    if count:
        counts[key] = count
        return count == sign
    del counts[key]
    return True


def _pass_priority_up(leaf: QueueAccount, before: int | None, now: int | None) -> None:
    for queue in leaf.chain:
        if before is not None:
            _count(queue.priorities, before, -1)
        if now is not None:
            _count(queue.priorities, now, 1)
        before, now = queue.priority, order.shown_priority(queue)
        if now == before:
            return
        queue.priority = now
