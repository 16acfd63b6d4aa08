"""Booking one ask: its charge while it is placed, and its demand while it is pending."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from ...events.commands import AddAsk, Reason
from ...events.resources import GPU, add_to, take_from
from ...state.model import Ask
from . import order
from .accounts import AppAccount, Booking, Extras, GangAccount, NodeAccount, QueueAccount
from .devices import keeps_to_one_model, needs_specific_devices, with_claims
from .durations import promised_end
from .holds import book_extras, unbook_extras
from .ledger import Ledger
from .occupancy import book_end, count, depart, occupy, unbook_end, vacate

_PREEMPTED = Reason.PREEMPTED


def refresh_asks(ledger: Ledger, account: AppAccount, keys: Collection[str]) -> None:
    """What they change in the totals above the application is posted once for all."""
    if not keys:
        return
    may_be_plain = account.gang is None and ledger.stranding is None and not account.placeholders
    for key in _book_plain_asks(ledger, account, keys) if may_be_plain else keys:
        _refresh_ask(ledger, account, key)
    queue = account.queue
    ledger.changed.queues[queue] = None
    if weight := account.unposted_weight:
        account.unposted_weight = 0
        for each in queue.chain:
            each.pending_weight += weight
    if account.unposted:
        amounts = tuple(account.unposted.items())
        account.unposted.clear()
        for meter in account.meters:
            used = meter.used
            for kind, amount in amounts:
                used[kind] = used.get(kind, 0) + amount
            if account.has_freed and meter.max:
                ledger.changed.meters[meter] = True
        account.has_freed = False
        if account.sharers:
            ledger.uncounted.update(dict.fromkeys(account.sharers))
            if account.user is not None:
                add_to(account.user.used, dict(amounts))


def _book_plain_asks(ledger: Ledger, account: AppAccount, keys: Iterable[str]) -> Iterator[str]:
    """Most have only arrived or been placed, which needs no comparing. Yields the keys that are not so simple."""
    asks, bookings = account.app.asks, account.bookings
    for key in keys:
        if (ask := asks.get(key)) is None or ask.release or (spec := ask.spec).placeholder or account.placeholders:
            yield key
            continue
        if (booking := bookings.get(key)) is None and not (ask.reserved or ask.swap_placeholder):
            booking = ledger.bookings[key] = bookings[key] = Booking(account, ask)
        elif booking and ask.node and booking.pending and booking.ask is ask and not booking.extras:
            booking.pending = False
            _count_pending(ledger, booking, -1)
            booking.spec = spec
        else:
            yield key
            continue
        if GPU in spec.resources or spec.constraints is not None or ask.devices:
            booking.spec = _as_charged(ledger, ask, None)
        if ask.node:
            _charge(ledger, booking, ledger.nodes.by_id[ask.node])
        else:
            booking.pending = True
            _count_pending(ledger, booking, 1)


def _refresh_ask(ledger: Ledger, account: AppAccount, key: str) -> None:
    ask = account.app.asks.get(key)
    booking = account.bookings.get(key)
    if booking is not None and booking.ask is not ask:
        _close(ledger, booking)
        booking = account.bookings.get(key) if ask is not None else None
    if ask is None:
        return
    spec = ask.spec
    if GPU in spec.resources or spec.constraints is not None or ask.devices:
        spec = _as_charged(ledger, ask, booking)
    resized_for = booking.extras if booking is not None and booking.spec is not spec else None
    if booking is None:
        booking = ledger.bookings[key] = account.bookings[key] = Booking(account, ask)
        booking.spec = spec
    else:
        if booking.pending or booking.extras or booking.counted_in:
            _unbook_waiting(ledger, booking)
        if booking.node is not None and booking.spec is not spec:
            _uncharge(ledger, booking, booking.node)
        booking.spec = spec
    if ledger.stranding is not None:
        ledger.outdating_the_mix.pop(booking, None)
        if GPU in ask.spec.resources and ask.use >= ledger.stranding.outdated_by_use:
            ledger.outdating_the_mix[booking] = None
    if ask.node:
        _book_placed(ledger, booking)
    else:
        if ask.reserved or ask.swap_placeholder:
            book_extras(ledger, booking)
        if not ask.swap_placeholder:
            booking.pending = True
            _count_pending(ledger, booking, 1)
            if spec.task_group in account.placeholders and not spec.placeholder:
                account.awaiting[booking] = ledger.changed.swappers[account] = None
    if account.gang is not None:
        _book_member(account.gang, booking)
    if spec.placeholder:
        # The members of a gang that starts whole do not wait for placeholders that are going without them.
        going = account.gang is not None and ask.release is not None and ask.release.reason is not Reason.REPLACED
        if going == booking.stands_in:
            _book_as_standing_in(ledger, booking, not going)
    if resized_for is not None:
        _refresh_claimant(ledger, resized_for)


def _as_charged(ledger: Ledger, ask: Ask, booking: Booking | None) -> AddAsk:
    spec = ask.spec
    ledger.checks_devices = (
        ledger.checks_devices or needs_specific_devices(spec) or len(ask.devices) > spec.resources.get(GPU, 0)
    )
    if not (ledger.checks_devices and (node := ledger.nodes.by_id.get(ask.node or ask.swap_node))):
        return spec
    if (resources := node.charge_for(with_claims(spec, ask.devices, node.devices))) == spec.resources:
        return spec
    charged = replace(spec, resources=resources)
    return booking.spec if booking is not None and booking.spec == charged else charged


def _refresh_claimant(ledger: Ledger, of_victim: Extras) -> None:
    """The quota that it holds is what its victims do not cover."""
    claimant = ledger.bookings.get(of_victim.preempted_for or "")
    if claimant is not None and claimant.ask.victims:
        refresh_asks(ledger, claimant.account, [claimant.spec.key])


def _book_placed(ledger: Ledger, booking: Booking) -> None:
    ask, spec, account = booking.ask, booking.spec, booking.account
    if (node := booking.node) is None:
        _charge(ledger, booking, node := ledger.nodes.by_id[ask.node])
    else:
        if booking.devices is not ask.devices:
            booking.devices, node.known_tenancy = ask.devices, None
            ledger.changed.nodes[node] = True
        if booking.end is not None and booking.end != promised_end(booking, ledger.now):
            unbook_end(ledger, booking)
            book_end(ledger, booking)
    if spec.placeholder:
        if booking.unused == (ask.release is not None):
            _book_as_unused(booking, not booking.unused)
        if account.awaiting:
            ledger.changed.swappers[account] = None
    if ask.release is not None:
        if spec.key in ledger.state.covered:
            ledger.note_budgets()
        if ask.release.reason is _PREEMPTED:
            book_extras(ledger, booking)
        elif spec.constraints is not None and ask.release.reason is Reason.REPLACED:
            depart(ledger, spec.key)  # Affinity counts the replacement from now on, and not the placeholder.
        if node.holders:
            ledger.changed.nodes.setdefault(node, False)  # They count on room that is on its way.


def _unbook_waiting(ledger: Ledger, booking: Booking) -> None:
    """All but its charge."""
    if booking.extras is not None:
        unbook_extras(ledger, booking, booking.extras)
    if (headcount := booking.counted_in) is not None and (gang := booking.account.gang) is not None:
        booking.counted_in = None
        headcount.add(booking.spec, -1)
        if headcount is gang.asked:
            del gang.pending[booking]
            gang.placeholders_asked -= booking.spec.placeholder
    if booking.pending:
        booking.pending = False
        if booking.account.awaiting:
            booking.account.awaiting.pop(booking, None)
        _count_pending(ledger, booking, -1)


def _close(ledger: Ledger, booking: Booking) -> None:
    account, spec, extras = booking.account, booking.spec, booking.extras
    del ledger.bookings[spec.key], account.bookings[spec.key]
    if ledger.outdating_the_mix:
        ledger.outdating_the_mix.pop(booking, None)
    if booking.pending or extras or booking.counted_in:
        _unbook_waiting(ledger, booking)
    if booking.node is not None:
        _uncharge(ledger, booking, booking.node)
        if ledger.state.budgets and booking.ask.release is not None:
            ledger.note_budgets()
    if extras is not None:
        _refresh_claimant(ledger, extras)
    if spec.placeholder:
        if booking.unused:
            _book_as_unused(booking, False)
        if booking.stands_in:
            _book_as_standing_in(ledger, booking, False)


def _book_member(gang: GangAccount, booking: Booking) -> None:
    ask, spec = booking.ask, booking.spec
    if not (spec.placeholder or gang.spec.has_member(spec.task_group)):
        return
    if booking.pending and booking not in booking.account.awaiting:
        booking.counted_in = gang.asked
        gang.pending[booking] = None
        gang.placeholders_asked += spec.placeholder
    elif ask.node and (ask.release is None or ask.release.reason is Reason.REPLACED):
        if spec.constraints is None or not spec.constraints.terminating:
            booking.counted_in = gang.held
    if booking.counted_in is not None:
        booking.counted_in.add(spec)


def _book_as_standing_in(ledger: Ledger, placeholder: Booking, stands_in: bool) -> None:
    """A group's first placeholder holds its real asks back, and its last lets them go."""
    placeholder.stands_in = stands_in
    account, task_group = placeholder.account, placeholder.spec.task_group
    if count(account.placeholders, task_group, 1 if stands_in else -1):
        for other in list(account.bookings.values() if stands_in else account.awaiting):
            if other.pending and other.spec.task_group == task_group and not other.spec.placeholder:
                _refresh_ask(ledger, account, other.spec.key)


def _book_as_unused(placeholder: Booking, unused: bool) -> None:
    placeholder.unused = unused
    group = placeholder.account.unused.setdefault(placeholder.spec.task_group, [])
    if not unused:
        del group[-1 if group[-1] is placeholder else bisect_left(group, -placeholder.ask.use, key=_newest_first)]
    elif not group or group[0].ask.use < placeholder.ask.use:
        group.insert(0, placeholder)
    else:
        insort(group, placeholder, key=_newest_first)


def _newest_first(booking: Booking) -> int:
    return -booking.ask.use


def _charge(ledger: Ledger, booking: Booking, node: NodeAccount) -> None:
    account, resources = booking.account, booking.spec.resources
    booking.node = node
    occupy(ledger, node, booking, account.unposted)
    if account.queue.rules.sort == "fair" and not booking.spec.placeholder:
        add_to(account.used, resources)
        ledger.changed.apps.setdefault(account, False)
    if ledger.backfills:
        book_end(ledger, booking)
    if ledger.models:
        _count_model(ledger, booking, node, 1)


def _count_model(ledger: Ledger, booking: Booking, node: NodeAccount, sign: int) -> None:
    """The rest of its gang must have the same."""
    account, changed = booking.account, ledger.changed
    if not keeps_to_one_model(account.app.spec.gang, booking.spec):
        return
    account.models = account.models or {}
    if count(account.models, node.model, sign):
        changed.asks.update({other: None for other in account.bookings.values() if other.pending})
        changed.apps[account] = True
        if account.hold is not None:
            changed.holds[account.hold] = None


def _uncharge(ledger: Ledger, booking: Booking, node: NodeAccount) -> None:
    account, spec = booking.account, booking.spec
    if booking.end is not None:
        unbook_end(ledger, booking)
    if ledger.models:
        _count_model(ledger, booking, node, -1)
    booking.node = None
    del node.bookings[booking]
    vacate(ledger, node, spec.key, spec.resources, spec.constraints is not None, account.unposted)
    account.has_freed = True
    if account.queue.rules.sort == "fair" and not spec.placeholder:
        take_from(account.used, spec.resources)
        ledger.changed.apps.setdefault(account, False)


def _count_pending(ledger: Ledger, booking: Booking, sign: int) -> None:
    account, spec, changed = booking.account, booking.spec, ledger.changed
    if sign > 0:
        booking.weight = sum(spec.resources.values())
    account.unposted_weight += sign * booking.weight
    changed.asks[booking] = None
    if (backlog := account.backlog) is not None:
        (add_to if sign > 0 else take_from)(backlog.total, spec.resources)
        count(backlog.by_age, booking.ask.created, sign)
        count(backlog.by_limit, spec.time_limit_ms, sign)
        changed.apps.setdefault(account, False)
    if (like_it := account.priorities.get(spec.priority, 0)) > 1:
        account.priorities[spec.priority] = like_it + sign
    elif count(account.priorities, spec.priority, sign):
        before, now = account.priority, max(account.priorities) if account.priorities else None
        if now != before:
            account.priority = now
            changed.apps.setdefault(account, False)
            _pass_priority_up(account.queue, before, now)


def _pass_priority_up(leaf: QueueAccount, before: int | None, now: int | None) -> None:
    for queue in leaf.chain:
        one_went = before is not None and count(queue.priorities, before, -1)
        one_came = now is not None and count(queue.priorities, now, 1)
        if not (one_went or one_came):
            return
        before, now = queue.priority, order.shown_priority(queue)
        if now == before:
            return
        queue.priority = now
