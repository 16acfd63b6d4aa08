"""Whether one node would do for some asks."""

from collections.abc import Collection, Sequence

from ...events.commands import AddAsk
from ...events.resources import GPU, Amount, Resources, fits, shortfall, total_of
from ..constraints import static_mismatch
from ..index.accounts import Booking, NodeAccount
from ..index.devices import Tenancy, has_claims, needs_specific_devices, with_claims
from ..index.ledger import Ledger
from ..index.sketch import Sketch
from .models import limits_passed
from .seating import Seats, seat
from .units import Unit


def may_use(node: NodeAccount, spec: AddAsk) -> bool:
    """Whatever its room and its neighbours."""
    return spec.required_node in ("", node.id) and static_mismatch(spec.constraints, node.spec) is None


def could_hold(node: NodeAccount, spec: AddAsk) -> bool:
    """Whether it would do if it were empty."""
    if not (fits(spec.resources, node.spec.capacity) and may_use(node, spec)) or node.model in spec.resources:
        return False
    if node.drained_devices or node.devices.claimable or has_claims(spec):
        return seat([spec], [(Tenancy(node.devices, node.drained_devices), ())]) is not None
    return True


def has_room(ledger: Ledger, node: NodeAccount, spec: AddAsk) -> bool:
    if not fits(spec.resources, node.free) or ledger.topology.node_filter(spec.constraints)(node.spec) is not None:
        return False
    return not ledger.checks_devices or seat([spec], [(node.tenancy, ())]) is not None


def has_devices(
    unit: Unit, sketch: Sketch, node: NodeAccount, load: Sequence[AddAsk], also_gone: Collection[Booking] = ()
) -> bool:
    """For these members of the unit together, once sums have shown room for them."""
    if not sketch.ledger.checks_devices:
        return True
    gpus = sum(spec.resources.get(GPU, 0) for spec in load)
    if gpus and (unit.model not in (None, node.model) or (unit.most_gpus and gpus > unit.most_gpus.get(node, gpus))):
        return False
    if unit.models_for and any(node.model not in unit.models_for.get(spec.key, (node.model,)) for spec in load):
        return False
    if node.model and any(node.model in spec.resources for spec in load):
        return False  # It asked before that was a model's name, and would be given no GPU.
    if not (gpus or node.devices.claimable or any(map(has_claims, load))):
        return True
    return seats_for(unit, sketch, node, load, also_gone) is not None


def seats_for(
    unit: Unit,
    sketch: Sketch,
    node: NodeAccount,
    load: Sequence[AddAsk],
    also_gone: Collection[Booking] = (),
    favoured: Amount | None = None,
    unlike: Collection[Resources] = (),
) -> Seats | None:
    """A claim may take more than the least, which is all that the unit's total counts, if its limits allow that.

    What it takes beyond the least is `unlike` each of those amounts.
    """
    moments = sketch.tenancies(node, also_gone)

    def is_affordable(way: Seats) -> bool:
        if (more := beyond_the_least(node, load, way)) in unlike:
            return False
        if any(n + sum(spec.resources.get(k, 0) for spec in load) > moments[0][0].room_for(k) for k, n in more.items()):
            return False  # Reported work has overfilled the node.
        charge = node.charge_for({kind: unit.total.get(kind, 0) + n for kind, n in more.items()})
        if unit.model is None and node.model in charge:  # Its other members may be on other models.
            charge[node.model] = more[GPU] + sum(spec.resources.get(GPU, 0) for spec in load)
        is_over = bool(charge) and sketch.limits_claims and any(limits_passed(unit, sketch, charge))
        sketch.met_quota |= is_over
        return not is_over

    return seat(load, moments, favoured, is_affordable if node.devices.claimable else None)


def beyond_the_least(node: NodeAccount, load: Sequence[AddAsk], way: Seats) -> Resources:
    whole = total_of(with_claims(spec, names, node.devices) for spec, names in zip(load, way, strict=True))
    return shortfall(whole, total_of(spec.resources for spec in load))


def devices_matter(node: NodeAccount, load: Sequence[AddAsk]) -> bool:
    """Whether it can matter to these which work leaves the node, and not only how much."""
    if node.devices.claimable or any(map(needs_specific_devices, load)):
        return True
    return any(GPU in spec.resources for spec in load) and bool(node.drained_devices or node.tenancy.parts)
