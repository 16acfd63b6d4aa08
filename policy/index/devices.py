"""A node's devices, and who has which at one moment. Sums of resources are only a first test of fitting."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from ...events.commands import AddAsk, AddNode, Gang
from ...events.devices import ALL_DEVICES, MOST_NUMBERED_GPUS, Device
from ...events.resources import GPU, Amount, Resources


class NodeDevices(NamedTuple):
    gpus: tuple[str, ...]  # Those that an ask for GPUs may get, if they have names.
    claimable: dict[str, Device]
    unclaimable: Resources  # For each type that has any named device: the capacity that needs no claim.

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.gpus, *self.claimable)


def devices_of(node: AddNode) -> NodeDevices:
    if node.devices is None:
        count = node.capacity.get(GPU, 0)
        return _numbered(int(count) if count <= MOST_NUMBERED_GPUS else 0)
    claimable = {device.name: device for device in node.devices if device.claimable}
    unclaimable = {device.kind: node.capacity.get(device.kind, 0) for device in node.devices if device.kind}
    for device in claimable.values():
        if device.kind:
            unclaimable[device.kind] -= 1
    return NodeDevices(tuple(device.name for device in node.devices if not device.claimable), claimable, unclaimable)


@lru_cache(maxsize=MOST_NUMBERED_GPUS + 1)
def _numbered(count: int) -> NodeDevices:
    return NodeDevices(tuple(map(str, range(count))), {}, {GPU: count} if count else {})


def has_claims(spec: AddAsk) -> bool:
    return spec.constraints is not None and bool(spec.constraints.devices)


def needs_specific_devices(spec: AddAsk) -> bool:
    """Whether it can matter to it which devices are free, and not only how many."""
    return bool(spec.resources.get(GPU, 0) % 1) or has_claims(spec)


def keeps_to_one_model(gang: Gang | None, spec: AddAsk) -> bool:
    if gang is None or gang.mixes_models or GPU not in spec.resources:
        return False
    return spec.placeholder or gang.has_member(spec.task_group)


def unclaimed_need(spec: AddAsk) -> Resources:
    if spec.constraints is None or not spec.constraints.claimed:
        return spec.resources
    claimed = dict(spec.constraints.claimed)
    return {kind: max(amount - claimed.get(kind, 0), 0) for kind, amount in spec.resources.items()}


def with_claims(spec: AddAsk, names: tuple[str, ...], devices: NodeDevices) -> Resources:
    """Its resources, with any more that its claims have taken than the least that they could."""
    if spec.constraints is None or not spec.constraints.devices:
        return spec.resources
    taken = Counter(devices.claimable[name].kind for name in names if name in devices.claimable)
    more = taken - Counter(dict(spec.constraints.claimed))
    return spec.resources | {kind: spec.resources.get(kind, 0) + count for kind, count in more.items() if kind}


def least_on(spec: AddAsk, devices: NodeDevices) -> Resources:
    """Its resources count one device for a claim for all, which on this node may be more."""
    least = spec.resources
    for choice, *alternatives in spec.constraints.devices if spec.constraints else ():
        if choice.count == ALL_DEVICES and not alternatives:
            kinds = Counter(each.kind for each in devices.claimable.values() if each.kind and choice.tag in each.tags)
            least = least | {kind: least.get(kind, 0) + count - 1 for kind, count in kinds.items() if count > 1}
    return least


class Tenancy:
    """Which of a node's devices are in use at one moment, and how much of each.

    Work that came with no names, as from an old log, still takes its number of GPUs.
    """

    __slots__ = ("devices", "drained", "parts", "spare", "taken")

    def __init__(
        self,
        devices: NodeDevices,
        drained: Collection[str] = (),
        tenants: Iterable[tuple[Resources, tuple[str, ...]]] = (),
    ) -> None:
        self.devices = devices
        self.drained = drained
        self.taken: set[str] = set()  # Whole.
        self.parts: dict[str, Amount] = {}  # How much of each shared GPU is in use.
        self.spare = dict(devices.unclaimable)  # The capacity that needs no claim, less what is used whole.
        for resources, names in tenants:
            self.add(resources, names)

    def add(self, resources: Resources, names: tuple[str, ...]) -> None:
        claimable, spare = self.devices.claimable, self.spare
        need = {kind: resources[kind] for kind in spare if kind in resources}
        for name in names:
            if name in claimable and need.get(claimable[name].kind):
                need[claimable[name].kind] -= 1
        if self.devices.gpus and need.get(GPU, 0) % 1:
            if (shared := next((name for name in names if name in self.devices.gpus), None)) is not None:
                self.parts[shared] = self.parts.get(shared, 0) + need.pop(GPU)
                names = tuple(name for name in names if name != shared)
            else:
                need[GPU] = math.ceil(need[GPU])
        self.taken.update(names)
        for kind, amount in need.items():
            spare[kind] -= amount

    def with_more(self, tenants: Iterable[tuple[Resources, tuple[str, ...]]]) -> "Tenancy":
        other = Tenancy(self.devices, self.drained)
        other.taken, other.parts, other.spare = set(self.taken), dict(self.parts), dict(self.spare)
        for resources, names in tenants:
            other.add(resources, names)
        return other

    def room_for(self, kind: str) -> Amount:
        """By sums alone."""
        unclaimed = sum(each.kind == kind and name not in self.taken for name, each in self.devices.claimable.items())
        return self.spare[kind] + unclaimed - (sum(self.parts.values()) if kind == GPU else 0)

    def is_free(self, name: str) -> bool:
        return not (name in self.taken or name in self.parts or name in self.drained)

    def free_gpus(self) -> list[str]:
        """Those that are wholly free."""
        free = [name for name in self.devices.gpus if self.is_free(name)]
        return free[: max(len(free) - self.gpus_without_names(), 0)]

    def gpus_without_names(self) -> int:
        """How many of the named GPUs are taken by work that does not say which."""
        gpus = self.devices.gpus
        return max(len(gpus) - int(self.spare.get(GPU, 0)) - len(self.taken.intersection(gpus)), 0)

    def shared_gpus(self) -> list[tuple[Amount, str]]:
        """What is left of each that can take more, least first."""
        usable = (name for name in self.parts if name not in self.taken and name not in self.drained)
        return sorted((1 - self.parts[name], name) for name in usable if self.parts[name] < 1)
