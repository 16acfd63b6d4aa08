"""From the nodes that an attempt found to the order that starts a unit: with its devices, and any prediction."""

import math
from collections.abc import Iterable
from typing import TypeVar

from ...events.resources import GPU
from ..index.ledger import Ledger
from ..index.order import ask_rank
from ..index.sketch import Sketch, Window
from . import claims, gates, models
from .attempt import binds, sketch_now, upset_hold
from .decisions import Place
from .node_choice import seats_for
from .packing import fits_as_planned
from .units import Placements, Unit, loads_of, together

_Found = TypeVar("_Found")


def starting(unit: Unit, placements: Placements) -> Unit:
    """The members that these place, which are its own unless its gang had a choice."""
    return together(sorted((member for member, _ in placements), key=ask_rank)) if unit.has_a_choice else unit


def placing(ledger: Ledger, unit: Unit, placements: Placements) -> Place:
    """The order to place it. A prediction is logged with it where a promise has to count on one."""
    order = Place(unit.lead.spec.app, [])
    for member, node in placements:
        order.placements.append((member.spec.key, node.id))
    had_a_choice, unit = unit.has_a_choice, starting(unit, placements)
    if GPU in unit.total or ledger.checks_devices or had_a_choice:
        order.devices = _devices_for(ledger, unit, placements)
    if unit.account.queue.rules.predicts:
        duration, limit = unit.duration(ledger), unit.time_limit()
        if duration is not None and (limit is None or _is_in_the_way(ledger, unit, placements, duration, limit)):
            order.predicted_ms = duration
    return order


def _devices_for(ledger: Ledger, unit: Unit, placements: Placements) -> dict[str, tuple[str, ...]]:
    """By key. Promises are left their devices, but for one that the unit was allowed to pass."""
    loads, seats = loads_of(placements), {}
    sketches = [sketch_now(ledger, unit), Sketch(ledger)] if ledger.holds else [Sketch(ledger)]
    for node, load in loads.items():
        if node.devices.gpus or node.devices.claimable:
            specs, favoured = [member.spec for member in load], None
            if ledger.stranding is not None and unit.account.queue.rules.packs and len(load) == 1:
                favoured = ledger.stranding.favoured(node, specs[0].resources)
            seats[node] = _first(seats_for(unit, each, node, specs, (), favoured) for each in sketches)
    shares_quota = len(loads) > 1 and unit.has_claims
    if shares_quota and not claims.is_affordable(unit, sketches[0], claims.charge_for(placements, seats)):
        shared = _first(claims.seats_within_quota(unit, each, placements, math.inf) for each in sketches)
        seats = {node: shared[node] for node in seats}
    return {member.spec.key: names for node in seats for member, names in zip(loads[node], seats[node], strict=True)}


def _first(tries: Iterable[_Found | None]) -> _Found:
    found = next(filter(None, tries), None)
    assert found is not None, "the attempt found devices there"
    return found


def _is_in_the_way(ledger: Ledger, unit: Unit, placements: Placements, duration: int, limit: int) -> bool:
    """Whether it would hold up a promise by running to its limit. A soft one just moves."""
    now = ledger.now
    in_its_overrun = (hold for hold in ledger.holds if max(hold.start, now + duration) < min(hold.end, now + limit))
    if all(hold.is_soft for hold in in_its_overrun):
        return False
    to_its_limit = Sketch(ledger, Window(None, now + limit, True), binds(unit))
    if any(gates.promised_quota(unit, to_its_limit)) or upset_hold(placements, to_its_limit):
        return True
    if ledger.models and not models.allows(unit, to_its_limit, placements):
        return True
    return not fits_as_planned(dict(placements), unit, to_its_limit)
