"""Every way of giving a node's devices to some asks. It shares no code with the scheduler's search, on purpose."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from ...events.commands import AddAsk, AddNode
from ...events.devices import ALL_DEVICES, MOST_NUMBERED_GPUS, Device, DeviceChoice, DeviceRequest
from ...events.resources import GPU, Amount, Resources

Names = tuple[str, ...]
Tenant = tuple[Resources, Names]  # What some work asked for, and the devices that it has.
_Chosen = list[tuple[DeviceChoice, tuple[Device, ...]]]


def devices_on(node: AddNode) -> tuple[Device, ...]:
    if node.devices is not None:
        return node.devices
    count = int(node.capacity.get(GPU, 0))
    return tuple(Device(str(number)) for number in range(count if count <= MOST_NUMBERED_GPUS else 0))


def claims_of(spec: AddAsk) -> tuple[DeviceRequest, ...]:
    return spec.constraints.devices if spec.constraints else ()


def plain_need(spec: AddAsk) -> Resources:
    """What it needs besides its claims."""
    claimed = dict(spec.constraints.claimed) if spec.constraints else {}
    return {kind: n - claimed.get(kind, 0) for kind, n in spec.resources.items() if n > claimed.get(kind, 0)}


def needs_seats(node: AddNode, specs: Iterable[AddAsk]) -> bool:
    kinds = {GPU, *(device.kind for device in node.devices or ())}
    return any(claims_of(spec) or not kinds.isdisjoint(spec.resources) for spec in specs)


def held(spec: AddAsk, node: AddNode, names: Names) -> Resources:
    """Its claims may have taken more than the least that they could."""
    if not claims_of(spec):
        return spec.resources
    kinds = [each.kind for each in node.devices or () if each.claimable and each.kind and each.name in names]
    plain = plain_need(spec)
    return spec.resources | {k: max(spec.resources.get(k, 0), plain.get(k, 0) + kinds.count(k)) for k in kinds}


class Seating(NamedTuple):
    """One node at one moment."""

    node: AddNode
    drained: Collection[str]
    tenants: tuple[Tenant, ...]

    def beside(self, spec: AddAsk, names: Names) -> "Seating":
        return self._replace(tenants=(*self.tenants, (held(spec, self.node, names), names)))

    def rests(self) -> dict[str, Amount]:
        """What can still be given of each device."""
        rests: dict[str, Amount] = {each.name: 1 for each in devices_on(self.node)}
        for resources, names in self.tenants:
            shared = self._shared(resources, names)
            for name in rests.keys() & names:
                rests[name] -= resources[GPU] % 1 if name == shared else 1
        return {name: 0 if name in self.drained else max(rest, 0) for name, rest in rests.items()}

    def whole_gpus(self) -> int:
        """How many named ones can be given whole. Work whose GPUs have no names, or the wrong ones, still has some."""
        gpus, rests = self.gpus(), self.rests()
        whole = [tenant for tenant in self.tenants if self._shared(*tenant) is None]
        needed = sum(math.ceil(self._plain(GPU, *tenant)) for tenant in whole)
        named = {name for _, names in whole for name in names if name in gpus}
        return max(sum(rests[name] == 1 for name in gpus) - max(needed - len(named), 0), 0)

    def gpus(self) -> list[str]:
        return [each.name for each in devices_on(self.node) if not each.claimable]

    def unnamed_room(self, kind: str) -> Amount:
        """Of a type that counts claimable devices, only the rest can be had without a claim."""
        claimable = sum(each.claimable and each.kind == kind for each in devices_on(self.node))
        return self.node.capacity.get(kind, 0) - claimable - sum(self._plain(kind, *each) for each in self.tenants)

    def has_unnamed_room(self, spec: AddAsk) -> bool:
        kinds = {each.kind for each in devices_on(self.node) if each.claimable} - ({GPU} if self.gpus() else set())
        return all(amount <= self.unnamed_room(kind) for kind, amount in plain_need(spec).items() if kind in kinds)

    def _plain(self, kind: str, resources: Resources, names: Names) -> Amount:
        claimed = sum(each.claimable and each.kind == kind and each.name in names for each in self.node.devices or ())
        return max(resources.get(kind, 0) - claimed, 0)

    def _shared(self, resources: Resources, names: Names) -> str | None:
        return next((name for name in names if name in self.gpus()), None) if resources.get(GPU, 0) % 1 else None


def can_seat(now: Seating, specs: Sequence[AddAsk], later: Seating | None = None, due: Sequence[AddAsk] = ()) -> bool:
    """With `later`, they must keep their devices until then, and leave some for those that are `due`."""
    if not needs_seats(now.node, specs):
        return True
    dead_ends: set[object] = set()

    def completes(now: Seating, later: Seating | None, rest: Sequence[AddAsk]) -> bool:
        if not rest:
            return later is None or can_seat(later, due)
        rests = now.rests(), later and later.rests()
        if (key := (len(rest), *(tuple(each.values()) for each in rests if each))) in dead_ends:
            return False
        dead_ends.add(key)
        spec, tried = rest[0], set()
        likeness = {
            d.name: (d.claimable, d.kind, d.tags, d.attributes, *(r[d.name] for r in rests if r))
            for d in devices_on(now.node)
        }
        for names in ways(now, spec):
            if (sort := tuple(sorted(likeness[name] for name in names))) not in tried:
                tried.add(sort)
                if completes(now.beside(spec, names), later and later.beside(spec, names), rest[1:]):
                    return True
        return False

    return completes(now, later, specs)


def ways(seating: Seating, spec: AddAsk) -> Iterator[Names]:
    """Each set of devices that one ask could be given."""
    if seating.has_unnamed_room(spec):
        for gpus in _gpu_ways(seating, plain_need(spec).get(GPU, 0)):
            found = ((*gpus, *names) for names in claim_ways(seating.node, claims_of(spec), _free(seating)))
            yield from (names for names in found if not overfills(seating, spec, names))


def overfills(seating: Seating, spec: AddAsk, names: Names) -> bool:
    """With more than its least, where reported work has taken more than the node's other devices."""
    more = {kind: n for kind, n in held(spec, seating.node, names).items() if n > spec.resources.get(kind, 0)}
    used = {kind: sum(resources.get(kind, 0) for resources, _ in seating.tenants) for kind in more}
    return any(used[kind] + amount > seating.node.capacity.get(kind, 0) for kind, amount in more.items())


def claim_ways(node: AddNode, requests: Sequence[DeviceRequest], free: Collection[str]) -> Iterator[Names]:
    def extend(chosen: _Chosen, left: set[str]) -> Iterator[Names]:
        if len(chosen) == len(requests):
            if _agree(chosen):
                yield tuple(device.name for _, some in chosen for device in some)
            return
        for choice in requests[len(chosen)]:
            tagged = [each for each in devices_on(node) if each.claimable and choice.tag in each.tags]
            for some in combinations(tagged, len(tagged) if choice.count == ALL_DEVICES else choice.count):
                if (names := {each.name for each in some}) and names <= left:
                    yield from extend([*chosen, (choice, some)], left - names)

    return extend([], set(free))


def _free(seating: Seating) -> list[str]:
    return [name for name, rest in seating.rests().items() if rest == 1]


def _agree(chosen: _Chosen) -> bool:
    values: dict[str, set[str | None]] = {}
    for choice, some in chosen:
        for group, attribute in choice.same:
            values.setdefault(group, set()).update(dict(each.attributes).get(attribute) for each in some)
    return all(len(seen) == 1 and None not in seen for seen in values.values())


def _gpu_ways(seating: Seating, need: Amount) -> Iterator[Names]:
    if not (need and (gpus := seating.gpus())):
        yield ()
        return
    rests = seating.rests()
    if need < 1:
        yield from ((name,) for name in gpus if need <= rests[name] < 1)
    if math.ceil(need) <= seating.whole_gpus():
        yield from combinations([name for name in gpus if rests[name] == 1], math.ceil(need))
