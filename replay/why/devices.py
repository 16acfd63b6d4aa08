"""Why a node's devices will not do, and who has them. Whether they will is for the policy's seating to say."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ...events.commands import AddAsk
from ...events.quantities import format_amount
from ...events.resources import GPU, fits, total_of
from ...policy.index import Ledger
from ...policy.index.accounts import AppAccount, Booking, NodeAccount
from ...policy.index.devices import Tenancy, has_claims, unclaimed_need
from ...policy.rules.seating import seat
from ..views import plain_halt
from ..wording import MOST_NAMED, devices_named, listed, signed
from .holders import MOST_LISTED, holdings_on, plain_holders

NO_DEVICE, DEVICE_DRAINED, DEVICES_TAKEN, FRAGMENTED = "no-device", "device-drained", "devices-taken", "fragmented"
CAUSES = {
    NO_DEVICE: "without devices that it could have",
    DEVICE_DRAINED: "kept from it by a drained device",
    DEVICES_TAKEN: "with the devices that it needs in use",
    FRAGMENTED: "with enough GPU free only in pieces",
}


def seats(load: Sequence[AddAsk], tenancy: Tenancy, drained: Collection[str] | None = None) -> bool:
    """With `drained`, were only those drained."""
    if drained is not None:
        tenancy = tenancy.with_more(())
        tenancy.drained = drained
    return seat(load, [(tenancy, ())]) is not None


def lasting_cause(node: NodeAccount, spec: AddAsk) -> str | None:
    """On a node that is large enough, even if it were empty."""
    if not (node.drained_devices or node.devices.claimable or has_claims(spec)):
        return None
    if seats([spec], Tenancy(node.devices, node.drained_devices)):
        return None
    return DEVICE_DRAINED if seats([spec], Tenancy(node.devices)) else NO_DEVICE


def present_cause(ledger: Ledger, node: NodeAccount, spec: AddAsk) -> str | None:
    """On a node whose sums show room."""
    if not ledger.checks_devices or seats([spec], node.tenancy):
        return None
    if node.drained_devices and seats([spec], node.tenancy, drained=()):
        return DEVICE_DRAINED
    is_in_pieces = node.tenancy.parts and not seats([AddAsk("", "", unclaimed_need(spec))], node.tenancy)
    return FRAGMENTED if is_in_pieces else DEVICES_TAKEN


def describe_node(ledger: Ledger, node: NodeAccount, spec: AddAsk) -> tuple[str, dict[str, Any]]:
    """Words to follow the node's name: what is left of its GPUs, who has the devices it could use, and their drains."""
    wanted = _usable(node, spec)
    left = [(rest, name) for rest, name in reversed(node.tenancy.shared_gpus()) if name in wanted]
    lead = "has too few of its devices free"
    if left:
        whole = len(node.tenancy.free_gpus())
        rests = listed([f"{format_amount(GPU, rest)} of device {name}" for rest, name in left])
        lead = f"has {whole or 'no'} whole GPU{'s' * (whole > 1)} free, {'and' if whole else 'only'} {rests}"
    held: dict[AppAccount, dict[str, None]] = {}
    for booking in sorted(node.bookings, key=lambda each: (not each.spec.resources.get(GPU, 0) % 1, each.ask.use)):
        if names := [name for name in booking.devices if name in wanted]:
            held.setdefault(booking.account, {}).update(dict.fromkeys(names))
    tenants = [f"{account.app.spec.id} on {devices_named(list(names))}" for account, names in held.items()]
    if foreign := [name for work in node.foreign.values() for name in work.devices if name in wanted]:
        tenants.append(f"other schedulers on {devices_named(foreign)}")
    tenants[MOST_NAMED:] = [f"{len(tenants) - MOST_NAMED:,} more"] * (len(tenants) > MOST_NAMED)
    in_use = f" (in use: {'; '.join(tenants)})" if tenants else ""
    drains, rows = drains_on(ledger, [node], spec)
    used = holdings_on([node])
    return lead + in_use + drains, plain_holders([(account, used[account]) for account in held]) | rows


def drains_on(ledger: Ledger, nodes: Iterable[NodeAccount], spec: AddAsk) -> tuple[str, dict[str, Any]]:
    """A sentence to follow another, about the drained devices that it could use there. Nothing if there are none."""
    by_node = ledger.partition.drained_devices
    found = [(n.id, name, by_node[n.id][name]) for n in nodes for name in n.drained_devices if name in _usable(n, spec)]
    if not found:
        return "", {}
    names = [f"device {name} of {node}{signed(halt.by, halt.reason)}" for node, name, halt in found]
    rows = [{"node": node, "device": name, **plain_halt(halt)} for node, name, halt in found[:MOST_LISTED]]
    return f". Drained: {listed(names)}", {"drained_devices": rows}


def _usable(node: NodeAccount, spec: AddAsk) -> set[str]:
    tags = {choice.tag for request in (spec.constraints.devices if spec.constraints else ()) for choice in request}
    claimable = {name for name, device in node.devices.claimable.items() if tags.intersection(device.tags)}
    return claimable.union(node.devices.gpus if unclaimed_need(spec).get(GPU) else ())


def to_undrain(node: NodeAccount, load: Sequence[AddAsk], tenancy: Tenancy) -> list[str] | None:
    """Drained devices that would give the load its seats, and none that could be spared. None if all would not."""
    if not seats(load, tenancy, drained=()):
        return None
    staying: list[str] = []
    for name in reversed(list(node.drained_devices)):
        if seats(load, tenancy, [*staying, name]):
            staying.append(name)
    return [name for name in node.drained_devices if name not in staying]


def to_stop(
    node: NodeAccount, load: Sequence[AddAsk], candidates: Sequence[Sequence[Booking]], drained: Collection[str]
) -> list[Booking] | None:
    """Groups of work whose end would give the load its room and seats. The first are spared first. None if none do."""
    need = total_of(spec.resources for spec in load)

    def is_enough(groups: Iterable[Sequence[Booking]]) -> bool:
        gone = {booking for group in groups for booking in group}
        room = total_of((node.free, *(booking.spec.resources for booking in gone)))
        return fits(need, room) and seats(load, node.tenancy_with(b for b in node.bookings if b not in gone), drained)

    chosen = list(candidates)
    if not is_enough(chosen):
        return None
    for group in candidates:
        if is_enough(fewer := [each for each in chosen if each is not group]):
            chosen = fewer
    return [booking for group in chosen for booking in group]
