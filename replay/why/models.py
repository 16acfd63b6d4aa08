"""Waits that turn on which nodes a unit gets: the quota of a model or of a claim, and a gang's one model."""

from collections.abc import Iterator
from typing import NamedTuple

from ...events.resources import GPU, Amount, Resources, within
from ...policy.index import Ledger
from ...policy.index.accounts import NodeAccount
from ...policy.index.devices import Tenancy, has_claims, with_claims
from ...policy.index.sketch import Emptied, Sketch
from ...policy.rules import claims, gates, models, racks
from ...policy.rules.node_choice import could_hold, may_use
from ...policy.rules.seating import Seats, seat
from ...policy.rules.units import Miss, Placements, Unit
from ..wording import amounts, listed
from .holders import who_holds
from .limits import Limits
from .reasons import WaitCode, WaitReason
from .sketches import NONE_FOUND, bound_by, can_never_fit, is_proven_too_large


class _Way(NamedTuple):
    """The unit on one model, or on any."""

    variant: Unit
    has_room: bool
    charge: Resources  # In the types that depend on the nodes.
    blockers: list[gates.Blocker]

    @property
    def is_hopeless(self) -> bool:
        return any(each.meter and not within(self.charge, {}, each.meter.max) for each in self.blockers)


def _ways(unit: Unit, sketch: Sketch) -> Iterator[_Way]:
    """Those that empty nodes could hold."""
    ledger, unlimited = sketch.ledger, bound_by(sketch, sketch.binds)
    unlimited.limits_claims = False
    for variant in models.variants(ledger, unit):
        found = racks.pack_tightly(variant, unlimited)
        if not isinstance(found, Miss):
            charge = _charge(unit, sketch, found)
        elif is_proven_too_large(ledger, variant):
            continue
        elif variant.model is not None:
            charge = {variant.model: variant.total[GPU]} if variant.model else {}
        else:  # It may mix models, or has none.
            empty = Emptied(ledger, unit.account)
            charge = {} if isinstance(then := racks.pack_tightly(variant, empty), Miss) else _charge(unit, empty, then)
        yield _Way(variant, not isinstance(found, Miss), charge, list(models.limits_passed(unit, sketch, charge)))


def _charge(unit: Unit, sketch: Sketch, placements: Placements) -> Resources:
    """The least on those nodes, unless no one limit rules that out. Then that of the devices that it would prefer."""
    least = claims.beyond_its_total(unit, claims.least_charge(unit, sketch, placements))
    if not claims.is_affordable(unit, sketch, least):
        return least
    loads = claims.specs_by_node(placements).items()
    seats = {node: way for node, load in loads if (way := seat(load, sketch.tenancies(node)))}
    return claims.beyond_its_total(unit, claims.charge_for(placements, seats))


def quota_reason(unit: Unit, sketch: Sketch, limits: Limits, cut_short: bool) -> WaitReason | None:
    """For a unit that found no place. None unless a limit keeps it off nodes with room, or off all that would do."""
    ways = list(_ways(unit, sketch))
    barred = [way for way in ways if way.blockers]
    mixes = bool(sketch.ledger.models) and _may_mix(unit, ways) and not unit.has_claims
    if mixes:  # Then the sum of its quotas may settle what a search could not.
        others = _has_quota_in_all(unit, sketch.ledger, [meter.spare() for meter in unit.account.meters])
    else:
        others = cut_short or len(barred) < len(ways)
    if not barred or (others and not any(way.has_room for way in barred)):
        return None
    barred.sort(key=lambda way: (not way.has_room, way.is_hopeless, len(way.blockers)))
    told = [limits.reason(way.blockers[0], unit.account, way.charge) for way in barred]
    texts = dict.fromkeys(reason.text for reason in told)
    lead = "A limit keeps it off the nodes that have room" if barred[0].has_room else "A limit keeps it off every node"
    text = ". ".join([lead + " that would do" * (not barred[0].has_room), *texts])
    if others and cut_short:
        text += f". On the nodes that it has quota for, {NONE_FOUND}"
    elif others:
        text += ". The nodes that it has quota for have no room"
    never = not others and _can_never_have_quota(unit, sketch.ledger, ways)
    details = {**told[0].details, "limit": told[0].code.value, "other_nodes": others}
    return WaitReason(WaitCode.DEVICE_QUOTA, text, never, details)


def _may_mix(unit: Unit, ways: list[_Way]) -> bool:
    return len(unit.members) > 1 and GPU in unit.total and any(way.variant.model is None for way in ways)


def _has_quota_in_all(unit: Unit, ledger: Ledger, rooms: list[Resources]) -> bool:
    need, offered = unit.total[GPU], {node.model for node in ledger.nodes.by_id.values() if _is_usable(unit, node)}
    return need <= sum(max(min([need, *(room[model] for room in rooms if model in room)]), 0) for model in offered)


def _is_usable(unit: Unit, node: NodeAccount) -> bool:
    return any(GPU in run[0].spec.resources and could_hold(node, run[0].spec) for run in unit.runs)


def _can_never_have_quota(unit: Unit, ledger: Ledger, ways: list[_Way]) -> bool:
    """Only where that is proven: other nodes might charge a gang or a claim differently."""
    if len(unit.members) == 1 and has_claims(spec := unit.lead.spec):
        usable = (node for node in ledger.nodes.by_id.values() if could_hold(node, spec))
        return not any(_could_afford_its_claims(unit, node) for node in usable)
    if _may_mix(unit, ways):
        return not _has_quota_in_all(unit, ledger, [meter.max for meter in unit.account.meters])
    return all(way.variant.model and gates.too_large_for(unit.account, way.variant.total) for way in ways)


def _could_afford_its_claims(unit: Unit, node: NodeAccount) -> bool:
    def is_within_limits(way: Seats) -> bool:
        charge = node.charge_for(with_claims(unit.lead.spec, way[0], node.devices))
        return gates.too_large_for(unit.account, charge) is None

    return seat([unit.lead.spec], [(Tenancy(node.devices), ())], None, is_within_limits) is not None


def tie_reason(unit: Unit, sketch: Sketch, cut_short: bool) -> WaitReason | None:
    """For a unit that found no place. None unless its gang would do better if it could mix models."""
    ledger, variants = sketch.ledger, models.variants(sketch.ledger, unit)
    if any(variant.model is None for variant in variants) or (len(unit.members) == 1 and not unit.account.models):
        return None
    never = can_never_fit(ledger, unit)
    if isinstance(racks.pack_tightly(unit, sketch), Miss) and not (never and not is_proven_too_large(ledger, unit)):
        return None
    own, need = sorted(unit.account.models or ()), {GPU: unit.total[GPU]}
    nodes = {each.model: [n for n in ledger.nodes.in_id_order() if n.model == each.model] for each in variants}
    rooms = {
        model: sum(max(n.spec.capacity.get(GPU, 0) if never else _free_gpus(n), 0) for n in some)
        for model, some in nodes.items()
    }
    names = [f"{_named(model)} has {amounts({GPU: gpus})}" for model, gpus in rooms.items()]
    text = f"Its gang keeps to {f'{_named(own[0])}, which its other members have' if own else 'one model of GPU'}"
    if cut_short and not never:
        text += f", and for {amounts(need)} on such nodes {NONE_FOUND}"
    else:
        text += f", and no such nodes {'could hold' if never else 'have room for'} {amounts(need)}"
    text += f": {listed(names)}{' in all' if never else ' free'}" * bool(names)
    details = {"need": unit.total, "members": len(unit.members), "models": {m or "": n for m, n in rooms.items()}}
    if rooms and not never:
        in_use, holders = who_holds([node for some in nodes.values() for node in some], need)
        text, details = text + in_use, details | holders
    return WaitReason(WaitCode.SAME_MODEL, text, never, details)


def _free_gpus(node: NodeAccount) -> Amount:
    if node.block is None:
        return 0
    if not node.devices.gpus:
        return node.free.get(GPU, 0)
    return len(node.tenancy.free_gpus()) + sum(rest for rest, _ in node.tenancy.shared_gpus())


def _named(model: str | None) -> str:
    return model or "the GPUs of no model"


def nodes_to_add_to(unit: Unit, ledger: Ledger) -> list[NodeAccount]:
    """Those whose like would serve it: of the models that it has quota for, and of one if its gang keeps to one."""
    nodes, variants = ledger.nodes.in_id_order(), models.variants(ledger, unit)
    allowed = [each for each in variants if each.model is not None and not models.lacks_quota(each, Sketch(ledger))]
    by_model = [[node for node in nodes if node.model == each.model and GPU in node.spec.capacity] for each in allowed]
    by_model = [some for some in by_model if any(may_use(node, unit.lead.spec) for node in some)]
    if not by_model:
        return nodes
    if len(unit.members) > 1 and all(each.model is not None for each in variants):
        return max(by_model, key=lambda some: sum(map(_free_gpus, some)))
    return [node for some in by_model for node in some]
