"""Booking what is held for later: reservations, claims, swaps, victims and promises."""

from bisect import insort

from ...events.commands import AddAsk
from ...events.resources import Resources, add_to, shortfall, take_from, total_of
from . import order
from .accounts import AppAccount, Booking, Extras, Hold, Meter, NodeAccount, Pool
from .devices import least_on
from .ledger import Ledger
from .occupancy import arrive, depart, occupy, vacate


def book_extras(ledger: Ledger, booking: Booking) -> None:
    ask, account = booking.ask, booking.account
    is_in_place = ask.swap_placeholder and ask.swap_node == account.app.asks[ask.swap_placeholder].node
    if is_in_place and booking.spec.constraints is None:
        return  # Its placeholder holds all that it needs.
    extras = Extras()
    if ask.release is not None:
        extras.preempted_for = ask.release.for_key
        for queue in account.queue.chain:
            add_to(queue.preempting, booking.spec.resources)
    elif ask.swap_placeholder:
        if not is_in_place:
            extras.swap_node = ledger.nodes.by_id[ask.swap_node]
            occupy(ledger, extras.swap_node, booking, {})
            ledger.changed.fixtures = True  # It has no end until it has started.
        elif booking.spec.constraints is not None:
            extras.swaps_in_place = True
            arrive(ledger, booking.spec.key, ask.swap_node, booking.spec.constraints)
    else:
        node = extras.reserved = ledger.nodes.by_id[ask.reserved]
        node.holders[booking] = ledger.holders[booking] = None
        ledger.changed.nodes.setdefault(node, False)
        ledger.changed.holds.update(dict.fromkeys(node.holds))
        if ask.victims:
            _book_claim(ledger, booking, extras)
        elif ask.claim_lead:
            ledger.changed.claims[ask.claim_lead] = None
    booking.extras = extras


def _book_claim(ledger: Ledger, booking: Booking, extras: Extras) -> None:
    lead, asks = booking.ask.claim_lead, booking.account.app.asks.values()
    members = [ask for ask in asks if ask.claim_lead == lead] if lead else [booking.ask]
    resources = extras.claimed = total_of(_charge_on(ledger, each.reserved, each.spec) for each in members)
    victims = [(ledger.queues[ledger.state.apps[v.spec.app].queue], v) for v in ledger.state.live_victims(booking.ask)]
    for queue in booking.account.queue.chain:
        leaving = total_of(_charge_on(ledger, each.node, each.spec) for leaf, each in victims if queue in leaf.chain)
        hold = shortfall(resources, leaving)
        extras.quota_held.append((queue, hold))
        add_to(queue.held, hold)
        add_to(queue.claimed, resources)


def _charge_on(ledger: Ledger, node_id: str, spec: AddAsk) -> Resources:
    node = ledger.nodes.by_id.get(node_id) if ledger.models else None
    return spec.resources if node is None else node.charge_for(spec.resources)


def unbook_extras(ledger: Ledger, booking: Booking, extras: Extras) -> None:
    spec = booking.spec
    booking.extras = None
    if extras.preempted_for is not None:
        for queue in booking.account.queue.chain:
            take_from(queue.preempting, spec.resources)
    if (node := extras.swap_node) is not None:
        del node.bookings[booking]
        ledger.changed.fixtures = True
        vacate(ledger, node, spec.key, spec.resources, spec.constraints is not None, {})
    if extras.swaps_in_place:
        depart(ledger, spec.key)
    if (node := extras.reserved) is not None:
        del node.holders[booking], ledger.holders[booking]
        ledger.changed.nodes[node] = True
    for queue, hold in extras.quota_held:
        take_from(queue.held, hold)
        take_from(queue.claimed, extras.claimed)
        ledger.changed.meters[queue] = True


def refresh_hold(ledger: Ledger, account: AppAccount, afresh: bool = False) -> None:
    """Book the application's promise. A node that has gone is left out, until the pass moves the promise."""
    hold, promise = account.hold, account.app.promise
    members = [account.bookings[key] for key in promise.nodes] if promise is not None else []
    level = order.level_of(account, members) if members else 0
    if hold is not None:
        ledger.changed.holds[hold] = None
        if hold.promise is promise and hold.level == level and not afresh:
            return
        _unbook_hold(ledger, hold)
    if promise is None:
        return
    hold = account.hold = Hold(account, promise, level)
    for member in members:
        if (node := ledger.nodes.by_id.get(promise.nodes[member.spec.key])) is not None:
            hold.homes[member] = node
            add_to(hold.amounts.setdefault(node, {}), node.charge_for(member.spec.resources))
    at_home = (node.charge_for(least_on(member.spec, node.devices)) for member, node in hold.homes.items())
    total = total_of((*at_home, *(member.spec.resources for member in members if member not in hold.homes)))
    hold.amounts.update({meter: part for meter in account.meters if (part := meter.limited_part(total))})
    for pool in hold.amounts:
        pool.holds = tuple(sorted((*pool.holds, hold), key=lambda each: each.turn))
        _note_change(ledger, pool, False)
    insort(account.queue.promised, hold, key=lambda each: each.promise.serial)
    ledger.holds[hold] = ledger.changed.holds[hold] = None


def _unbook_hold(ledger: Ledger, hold: Hold) -> None:
    hold.account.hold = None
    hold.account.queue.promised.remove(hold)
    del ledger.holds[hold]
    for pool in hold.amounts:
        pool.holds = tuple(other for other in pool.holds if other is not hold)
        _note_change(ledger, pool, True)
    ledger.changed.neighbours |= any(member.spec.constraints for member in hold.homes)


def _note_change(ledger: Ledger, pool: Pool, gained: bool) -> None:
    if isinstance(pool, NodeAccount):
        ledger.changed.nodes[pool] = gained or ledger.changed.nodes.get(pool, False)
    elif isinstance(pool, Meter):
        ledger.changed.meters[pool] = gained or ledger.changed.meters.get(pool, False)
