"""Models of GPU. What a unit is charged depends on the nodes that it gets, so it is tried once for each model."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ...events.resources import GPU, Amount, Resources, add_to
from ..index.accounts import Booking, Meter, NodeAccount
from ..index.devices import keeps_to_one_model
from ..index.ledger import Ledger
from ..index.sketch import Sketch
from . import gates
from .units import Unit


def variants(ledger: Ledger, unit: Unit, always: bool = False) -> list[Unit]:
    """The unit on each model that it may have. It stands for itself where the model makes no difference to fitting."""
    if not ledger.models or unit.model is not None or GPU not in unit.total:
        return [unit]
    is_tied = _must_share_a_model(unit)
    if not (always or is_tied or _limits_on_models(ledger, unit)):
        return [unit]
    capacity, gpus = ledger.nodes.capacity, unit.total[GPU]
    models = [model for model in ledger.models if capacity.get(model)]
    models += [""] * (capacity.get(GPU, 0) > sum(capacity[model] for model in models))
    own = unit.account.models if is_tied else None
    if not own and (whole := _gpus_to_gather(unit)):
        room = {
            model: capacity.get(model) or capacity[GPU] - sum(capacity.get(m, 0) for m in models) for model in models
        }
        models = [m for m in models if whole <= room[m] and gates.too_large_for(unit.account, {m: whole}) is None]
    each = [
        replace(unit, model=model, total={**unit.total, model: gpus} if model else unit.total)
        for model in models
        if not own or model in own
    ]
    return each if is_tied or len(unit.members) == 1 else [*each, unit]


def quota_key(ledger: Ledger, unit: Unit) -> object:
    """Units of one kind fit the same nodes only if they have this in common too."""
    if unit.has_claims:
        limits = tuple(meter for meter in unit.account.meters if meter.max)
    elif ledger.models and GPU in unit.total:
        limits = _limits_on_models(ledger, unit)
    else:
        return None
    models_in_use = tuple(sorted(unit.account.models or ())) if _must_share_a_model(unit) else None
    return limits, models_in_use, _gpus_to_gather(unit)


def limits_passed(unit: Unit, sketch: Sketch, charge: Resources) -> Iterator[gates.Blocker]:
    """By that much of it, in some types only."""
    part = replace(unit, total=charge)
    blockers = gates.promised_quota(part, sketch) if sketch.is_future else gates.blockers(part, sketch)
    return (blocker for blocker in blockers if blocker.shortfall)


def lacks_quota(variant: Unit, sketch: Sketch) -> bool:
    return bool(variant.model) and any(limits_passed(variant, sketch, {variant.model or "": variant.total[GPU]}))


def allows(unit: Unit, sketch: Sketch, homes: Iterable[tuple[Booking, NodeAccount]]) -> bool:
    """Whether the members may have these nodes' models."""
    charge = _by_model(homes)
    if charge and not any(
        each.model is None or charge.keys() == {each.model} for each in variants(sketch.ledger, unit)
    ):
        return False
    return not any(limits_passed(unit, sketch, {model: gpus for model, gpus in charge.items() if model}))


def has_room_for_its_gang(variant: Unit, sketch: Sketch) -> bool:
    """A gang that gathers one by one should not begin on a model that could not take the rest of it."""
    gang = variant.account.app.spec.gang
    if gang is None or not variant.model or variant.account.models or not _must_share_a_model(variant):
        return True
    whole = {variant.model: gang.total.get(GPU, 0)}
    ledger = sketch.ledger
    nodes = filter(None, map(ledger.nodes.by_id.get, ledger.partition.drained_devices))
    drained = sum(len({*node.drained_devices} - node.tenancy.taken) for node in nodes if node.model == variant.model)
    has_room = whole[variant.model] + drained <= ledger.nodes.open_room().get(variant.model, 0)
    return has_room and not any(limits_passed(variant, sketch, whole))


def _by_model(homes: Iterable[tuple[Booking, NodeAccount]]) -> Resources:
    charge: Resources = {}
    for member, node in homes:
        if GPU in member.spec.resources:
            add_to(charge, {node.model: member.spec.resources[GPU]})
    return charge


def _gpus_to_gather(unit: Unit) -> Amount:
    """For a gang that gathers one by one, which must not begin on a model that could never hold all of it."""
    gang = unit.account.app.spec.gang
    gathers = gang is not None and unit.account.gang is None and (unit.lead.spec.placeholder or gang.direct)
    return gang.total.get(GPU, 0) if gang is not None and gathers and _must_share_a_model(unit) else 0


def _must_share_a_model(unit: Unit) -> bool:
    return any(keeps_to_one_model(unit.account.app.spec.gang, run[0].spec) for run in unit.runs)


def _limits_on_models(ledger: Ledger, unit: Unit) -> tuple[Meter, ...]:
    return tuple(meter for meter in unit.account.meters if not meter.max.keys().isdisjoint(ledger.models))
