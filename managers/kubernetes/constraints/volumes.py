"""Where a pod's claims let it run, and which volumes they should get once a node is chosen."""

from collections.abc import Iterable, Sequence

from ....events.commands import AddNode
from ....events.constraints import NodeTerm, Volume
from ....policy.constraints.selectors import node_matches
from .pods import ClaimUse
from .selectors import Unsupported, merged, named
from .storage import Capacity, Claim, ClaimKey, Driver, PersistentVolume, StorageClass

_Terms = tuple[NodeTerm, ...]


class Volumes:
    def __init__(self) -> None:
        self.claims: dict[ClaimKey, Claim] = {}
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, Driver] = {}
        self.capacities: dict[tuple[str, str], Capacity] = {}
        self.held: dict[ClaimKey, str] = {}  # Volumes chosen for claims, before the API server says so.
        self._volumes: dict[str, PersistentVolume] = {}
        self._by_claim: dict[ClaimKey | None, dict[str, PersistentVolume]] = {}  # None has the unclaimed.

    def set_volume(self, name: str, volume: PersistentVolume | None) -> list[ClaimKey | None]:
        """Returns whose it was and whose it is."""
        owners = []
        if old := self._volumes.pop(name, None):
            owners.append(owner := _owner(old))
            del self._by_claim[owner][name]
            if not self._by_claim[owner]:
                del self._by_claim[owner]
        if volume:
            owners.append(owner := _owner(volume))
            self._volumes[name] = self._by_claim.setdefault(owner, {})[name] = volume
        return owners

    def attachment(self, use: ClaimUse, shared: bool) -> Volume | None:
        """A claim that only one pod uses goes unnamed, so that a job's pods keep equal constraints."""
        claim = self.claims.get(use.key)
        if claim is None:
            return None
        source = self._volumes.get(claim.spec.volume_name) or self.classes.get(claim.storage_class)
        driver = source.driver if source else ""
        exclusive = shared and "ReadWriteOncePod" in claim.spec.access_modes
        return Volume(driver, "/".join(use.key) if shared else "", exclusive) if driver or exclusive else None

    def affinity(self, pod_uid: str, uses: Sequence[ClaimUse]) -> tuple[_Terms, ...]:
        """Raises `Unsupported` while a claim keeps the pod off every node."""
        needs: list[_Terms] = []
        unbound: dict[str, list[Claim]] = {}
        for claim in self._usable(pod_uid, uses):
            if claim.bound:
                volume = self._volumes[claim.spec.volume_name]
                needs += [volume.nodes(), *volume.places()]
            elif claim.selected_node:
                needs.append((named(claim.selected_node),))
            else:
                unbound.setdefault(claim.storage_class, []).append(claim)
        needs += map(self._nodes_for, unbound.values())
        return tuple(dict.fromkeys(terms for terms in needs if NodeTerm() not in terms))

    def plan(self, pod_uid: str, uses: Sequence[ClaimUse], node: AddNode) -> dict[ClaimKey, str] | None:
        """The volume for each unbound claim, or "" for one to be provisioned. None if the node will not do."""
        try:
            if not all(node_matches(terms, node) for terms in self.affinity(pod_uid, uses)):
                return None
        except Unsupported:
            return None
        unbound = [claim for claim in self._usable(pod_uid, uses) if not claim.bound]
        choosing = [claim for claim in unbound if not claim.selected_node]
        nearby = [volume for volume in self._candidates(choosing) if node_matches(volume.nodes(), node)]
        chosen = self._assign(choosing, nearby)
        if any(each.key not in chosen and not node_matches(self._provisionable(each), node) for each in choosing):
            return None
        return {claim.key: chosen.get(claim.key, "") for claim in unbound}

    def _usable(self, pod_uid: str, uses: Sequence[ClaimUse]) -> list[Claim]:
        claims = []
        for use in uses:
            claim = self.claims.get(use.key)
            problem = "does not exist" if claim is None else self._problem(claim, pod_uid if use.ephemeral else "")
            if claim is None or problem:
                raise Unsupported(f"PersistentVolumeClaim {use.name} {problem}")
            claims.append(claim)
        return claims

    def _problem(self, claim: Claim, owner_uid: str) -> str:
        if claim.metadata.deletion_timestamp:
            return "is being deleted"
        if owner_uid and not any(each.controller and each.uid == owner_uid for each in claim.metadata.owner_references):
            return "has the name of this pod's ephemeral volume, but was not made for this pod"
        if claim.bound:
            lost = claim.status.phase == "Lost" or claim.spec.volume_name not in self._volumes
            return f"is bound to PersistentVolume {claim.spec.volume_name}, which does not exist" if lost else ""
        storage_class = self.classes.get(claim.storage_class)
        if storage_class is None and claim.storage_class:
            return f"is not bound, and its StorageClass {claim.storage_class} does not exist"
        if storage_class is None or storage_class.volume_binding_mode == "Immediate" or claim.spec.volume_name:
            return "is not bound to a volume yet"
        return ""

    def _nodes_for(self, claims: list[Claim]) -> _Terms:
        """Claims of one class compete for its volumes, so a place must have one for each."""
        by_place: dict[_Terms, list[PersistentVolume]] = {}
        for volume in self._candidates(claims):
            by_place.setdefault(volume.nodes(), []).append(volume)
        anywhere = by_place.get((NodeTerm(),), [])
        terms = list(self._provisionable(max(claims, key=lambda claim: claim.size)))
        for place, volumes in by_place.items():
            if len(self._assign(claims, [*volumes, *anywhere])) == len(claims):
                terms += place
        if not terms:
            names, storage_class = ", ".join(claim.metadata.name for claim in claims), claims[0].storage_class
            raise Unsupported(f"StorageClass {storage_class} has no volume to offer PersistentVolumeClaim {names}")
        return merged(terms)

    def _provisionable(self, claim: Claim) -> _Terms:
        storage_class = self.classes[claim.storage_class]
        allowed = storage_class.nodes()
        driver = self.drivers.get(storage_class.provisioner)
        if driver is None or not driver.spec.storage_capacity:
            return tuple(allowed)
        roomy = [term for capacity in self.capacities.values() for term in capacity.nodes_for(claim)]
        return tuple(NodeTerm(first.labels + second.labels) for first in allowed for second in roomy)

    def _candidates(self, claims: list[Claim]) -> list[PersistentVolume]:
        keys: list[ClaimKey | None] = [claim.key for claim in claims]
        classes = {claim.storage_class for claim in claims}
        taken = {name for key, name in self.held.items() if key not in keys}
        return [
            volume
            for owner in (*keys, None)
            for name, volume in self._by_claim.get(owner, {}).items()
            if name not in taken and volume.storage_class in classes
        ]

    def _assign(self, claims: list[Claim], volumes: Iterable[PersistentVolume]) -> dict[ClaimKey, str]:
        """Small claims choose first, and take the smallest volume, unless one is already meant for them."""
        ranked = sorted(volumes, key=lambda each: (each.spec.claim_ref is None, each.size, each.metadata.name))
        chosen: dict[ClaimKey, str] = {}
        for claim in sorted(claims, key=lambda each: each.size):
            reserved = any(each.suits(claim) for each in self._by_claim.get(claim.key, {}).values())
            for volume in ranked:
                name = volume.metadata.name
                if name not in chosen.values() and volume.suits(claim) and (volume.spec.claim_ref or not reserved):
                    chosen[claim.key] = name
                    break
        return chosen


def _owner(volume: PersistentVolume) -> ClaimKey | None:
    reference = volume.spec.claim_ref
    return None if reference is None else (reference.namespace, reference.name)
