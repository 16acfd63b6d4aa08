"""ResourceClaims as the watch last showed them: who uses each, and what each holds. No I/O."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

from ..constraints.selectors import Unsupported
from ..pods import PodFacts
from .inventory import DeviceInventory
from .objects import (
    CLAIMS,
    CLASSES,
    MOST_CONSUMERS,
    TAINT_RULES,
    DeviceClass,
    DeviceId,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)

ObjectKey = tuple[str, str]  # Namespace and name.
_Key = TypeVar("_Key")
_SPARE_SELECTIONS = 32  # Kept after their last pod, since a tag that comes and goes rewrites every node in the log.


class Claims:
    def __init__(self, now: Callable[[], int]) -> None:
        self.inventory = DeviceInventory()
        self.by_key: dict[ObjectKey, ResourceClaim] = {}
        self.open_to_others: set[ObjectKey] = set()  # Unallocated, and not for our pods alone.
        self.holders: dict[DeviceId, set[ObjectKey]] = {}
        self.reserved: dict[str, set[ObjectKey]] = {}  # By the consumer's UID.
        self.unreadable: dict[str, str] = {}  # Why, for each kind that is.
        self.pods: dict[ObjectKey, PodFacts] = {}  # Every scheduler's unfinished pods that have claims.
        self.others_active_at = 0  # When another scheduler was last seen to write.
        self.stale_pods: set[str] = set()
        self.stale_nodes: set[str] = set()
        self._users: dict[ObjectKey, set[ObjectKey]] = {}
        self._most_selections = _SPARE_SELECTIONS
        self._now = now

    def put(self, kind: str, raw: bytes) -> None:
        if kind == CLAIMS:
            claim = msgspec.json.decode(raw, type=ResourceClaim)
            self._set(claim.key, claim)
        elif kind == CLASSES:
            device_class = msgspec.json.decode(raw, type=DeviceClass)
            self.inventory.set_class(device_class.metadata.name, device_class.spec)
            self.doubt_every_pod()
        elif kind == TAINT_RULES:
            rule = msgspec.json.decode(raw, type=DeviceTaintRule)
            self.inventory.set_taint_rule(rule.metadata.name, rule.spec)
        else:
            resource_slice = msgspec.json.decode(raw, type=ResourceSlice)
            self.inventory.set_slice(resource_slice.metadata.name, resource_slice.spec)

    def drop(self, kind: str, namespace: str, name: str) -> None:
        if kind == CLAIMS:
            self._set((namespace, name), None)
        elif kind == CLASSES:
            self.inventory.set_class(name, None)
            self.doubt_every_pod()
        elif kind == TAINT_RULES:
            self.inventory.set_taint_rule(name, None)
        else:
            self.inventory.set_slice(name, None)

    def set_readable(self, kind: str, why_not: str) -> None:
        if self.unreadable.pop(kind, "") != why_not:
            self.doubt_every_pod()
        if why_not:
            self.unreadable[kind] = why_not

    def set_pod(self, key: ObjectKey, pod: PodFacts | None) -> None:
        if (old := self.pods.pop(key, None)) is not None:
            for claim_key in _keys(old):
                _unlink(self._users, claim_key, key)
                self.doubt(claim_key)
        if pod is not None and pod.claims and not pod.finished:
            self.pods[key] = pod
            for claim_key in _keys(pod):
                self._users.setdefault(claim_key, set()).add(key)
                self.doubt(claim_key)
                self._want(claim_key)

    def doubt(self, key: ObjectKey) -> None:
        """What each of a claim's pods asks for, and who is charged for its devices, depends on them all."""
        users = self.users(key)
        self.stale_pods.update(pod.uid for pod in users if pod.identity)
        self.open_to_others.discard(key)
        if (claim := self.by_key.get(key)) is not None:
            if claim.status.allocation is None and not (users and all(pod.identity for pod in users)):
                self.open_to_others.add(key)
            self.stale_nodes.update(offer.node for each in claim.held if (offer := self.inventory.offers.get(each)))

    def doubt_claims_of(self, pods: Iterable[PodFacts]) -> None:
        for key in {key for pod in pods for key in _keys(pod)}:
            self.doubt(key)

    def doubt_every_pod(self) -> None:
        self.stale_pods.update(pod.uid for pod in self.pods.values() if pod.identity)

    def refresh(self, seconds: float) -> list[str]:
        """Test selectors for about so long. Returns the nodes whose devices may have changed."""
        if len(self.inventory.selections) > self._most_selections:
            used = [claim.spec.devices for key, claim in self.by_key.items() if self.is_wanted_by_us(key)]
            attributes = {each.match_attribute for devices in used for each in devices.constraints}
            self.inventory.want_only({each for devices in used for each in devices.selections()}, attributes)
            self._most_selections = len(self.inventory.selections) + _SPARE_SELECTIONS
        nodes, has_news = self.inventory.refresh(seconds)
        if has_news:
            self.doubt_every_pod()
        for offer in (offer for node in nodes for offer in self.inventory.offers_on(node)):
            for key in self.holders.get(offer.id, ()):
                self.doubt(key)
        return nodes

    def users(self, key: ObjectKey) -> list[PodFacts]:
        return [self.pods[each] for each in self._users.get(key, ())]

    def is_wanted_by_us(self, key: ObjectKey) -> bool:
        return any(self.pods[each].identity for each in self._users.get(key, ()))

    def existing(self, pod: PodFacts) -> list[ResourceClaim]:
        return [self.by_key[key] for key in _keys(pod) if key in self.by_key]

    def of_pod(self, pod: PodFacts) -> list[ResourceClaim]:
        """Raises `Unsupported` unless it could be given them all."""
        for kind, why_not in sorted(self.unreadable.items()):
            raise Unsupported(f"it has resource claims (DRA), and {kind} {why_not}")
        for use in pod.claims:
            if not use.name:
                raise Unsupported(
                    f"no claim has been made from the ResourceClaimTemplate {use.template}; check that it exists"
                )
            claim = self.by_key.get((pod.namespace, use.name))
            if claim is None or claim.metadata.deletion_timestamp:
                raise Unsupported(f"the ResourceClaim {use.name} {'is being deleted' if claim else 'does not exist'}")
            if use.template and pod.uid not in (owner.uid for owner in claim.metadata.owner_references):
                raise Unsupported(f"the ResourceClaim {use.name} was made for another pod")
            if len(claim.status.reserved_for) >= MOST_CONSUMERS and pod.uid not in claim.consumers:
                raise Unsupported(f"the ResourceClaim {use.name} has {MOST_CONSUMERS} pods, the most that it may")
        return self.existing(pod)

    def is_tentative(self, claim: ResourceClaim) -> bool:
        """Muster allocated it for pods of which none is bound yet, so it may still be taken back."""
        if not (claim.is_ours and claim.status.reserved_for):
            return False
        unbound = {pod.uid for pod in self.users(claim.key) if pod.identity and not (pod.node or pod.progress.bound)}
        return unbound.issuperset(claim.consumers)

    def is_open(self, claim: ResourceClaim) -> bool:
        """Its devices are the scheduler's to choose."""
        return claim.status.allocation is None or self.is_tentative(claim)

    def also_holding(self, key: ObjectKey, devices: Iterable[DeviceId]) -> Iterator[tuple[DeviceId, ResourceClaim]]:
        return ((each, self.by_key[other]) for each in devices for other in self.holders.get(each, ()) if other != key)

    def note_others_active(self) -> None:
        self.others_active_at = self._now()

    def _set(self, key: ObjectKey, claim: ResourceClaim | None) -> None:
        self.doubt(key)
        self.open_to_others.discard(key)
        if (old := self.by_key.pop(key, None)) is not None:
            for device in old.held:
                _unlink(self.holders, device, key)
            for uid in old.consumers:
                _unlink(self.reserved, uid, key)
            self.stale_pods.update(old.consumers)
        if claim is None:
            return
        self.by_key[key] = claim
        for device in claim.held:
            self.holders.setdefault(device, set()).add(key)
        for uid in claim.consumers:
            self.reserved.setdefault(uid, set()).add(key)
        for each in (claim, *(other for _, other in self.also_holding(key, claim.held))):
            self.doubt(each.key)
        if any(pod.identity is None for pod in self.users(key)):
            self.note_others_active()
        self._want(key)

    def _want(self, key: ObjectKey) -> None:
        if (claim := self.by_key.get(key)) is not None and self.is_wanted_by_us(key):
            devices = claim.spec.devices
            self.inventory.want(devices.selections(), (each.match_attribute for each in devices.constraints))


def _keys(pod: PodFacts) -> list[ObjectKey]:
    return list(dict.fromkeys((pod.namespace, use.name) for use in pod.claims if use.name))


def _unlink(table: dict[_Key, set[ObjectKey]], key: _Key, member: ObjectKey) -> None:
    table.get(key, set()).discard(member)
    if not table.get(key):
        table.pop(key, None)
