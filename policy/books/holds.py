"""Booking what is held for later: reservations, claims, swaps and victims."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...events.resources import add_to, shortfall, take_from, total_of
from .accounts import Booking, Extras
from .occupancy import arrive, depart, occupy, vacate

if TYPE_CHECKING:
    from .ledger import Ledger


def book_extras(ledger: Ledger, booking: Booking) -> None:
    ask, resources, chain = booking.ask, booking.spec.resources, booking.account.queue.chain
    extras = Extras()
    if ask.release is not None:
        extras.preempted_for = ask.release.for_key
        for queue in chain:
            add_to(queue.preempting, resources)
    elif ask.swap_placeholder:
        if ask.swap_node != booking.account.app.asks[ask.swap_placeholder].node:
            extras.swap_node = ledger.nodes.by_id[ask.swap_node]
            occupy(ledger, extras.swap_node, booking)
        elif booking.spec.constraints is not None:
            extras.swaps_in_place = True
            arrive(ledger, booking.spec.key, ask.swap_node, booking.spec.constraints)
        else:
            return
    else:
        node = extras.reserved = ledger.nodes.by_id[ask.reserved]
        node.holders[booking] = ledger.holders[booking] = None
        ledger.changed.nodes.setdefault(node, False)
        if ask.victims:
            _book_claim(ledger, booking, extras)
    booking.extras = extras


def _book_claim(ledger: Ledger, booking: Booking, extras: Extras) -> None:
    lead, asks = booking.ask.claim_lead, booking.account.app.asks.values()
    members = [ask for ask in asks if ask.claim_lead == lead] if lead else [booking.ask]
    resources = extras.claimed = total_of(member.spec.resources for member in members)
    victims = [(ledger.queues[ledger.state.apps[v.spec.app].queue], v) for v in ledger.state.live_victims(booking.ask)]
    for queue in booking.account.queue.chain:
        leaving = total_of(victim.spec.resources for leaf, victim in victims if queue in leaf.chain)
        hold = shortfall(resources, leaving)
        extras.holds.append((queue, hold))
        add_to(queue.held, hold)
        add_to(queue.claimed, resources)


def unbook_extras(ledger: Ledger, booking: Booking, extras: Extras) -> None:
    spec = booking.spec
    booking.extras = None
    if extras.preempted_for is not None:
        for queue in booking.account.queue.chain:
            take_from(queue.preempting, spec.resources)
    if (node := extras.swap_node) is not None:
        del node.bookings[booking]
        vacate(ledger, node, spec.key, spec.resources, spec.constraints is not None)
    if extras.swaps_in_place:
        depart(ledger, spec.key)
    if (node := extras.reserved) is not None:
        del node.holders[booking], ledger.holders[booking]
        ledger.changed.nodes[node] = True
    for queue, hold in extras.holds:
        take_from(queue.held, hold)
        take_from(queue.claimed, extras.claimed)
        ledger.changed.fallen[queue] = None
