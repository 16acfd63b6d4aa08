"""What claims add to a pod's ask, and which devices are held by claims that no ask accounts for. No I/O.

However many pods share a claim, one of them carries it: that pod asks for the devices, and is charged for them.
"""

from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ....events.commands import AddForeign, Command, Release
from ....events.constraints import Constraints, NodeTerm, PodSelector, PodTerm
from ....events.devices import ALL_DEVICES, DeviceChoice, DeviceRequest
from ....events.resources import Resources, total_of
from ...read_only import ReadOnlyState
from ..constraints.pods import shared
from ..constraints.selectors import Unsupported, equal_to
from ..pods import PodFacts
from .claims import Claims, ObjectKey
from .inventory import tag_of
from .objects import MOST_RESULTS, ClaimRequest, ExactRequest, ResourceClaim

_HELD_BY_CLAIMS = "resource-claims/"  # With a node's name, the key of a foreign allocation.
_HOSTNAME = "kubernetes.io/hostname"


class PodNeed(NamedTuple):
    resources: Resources
    constraints: Constraints
    devices: tuple[str, ...] = ()  # Those of a bound pod.


def node_held_by(key: str) -> str | None:
    return key.removeprefix(_HELD_BY_CLAIMS) if key.startswith(_HELD_BY_CLAIMS) else None


def requests_of(claims: Sequence[ResourceClaim]) -> tuple[DeviceRequest, ...]:
    """They name no claim, so that the pods of one template are alike."""
    return tuple(
        tuple(_choice(number, claim, name, choice) for name, choice in request.choices.items())
        for number, claim in enumerate(claims)
        for request in claim.spec.devices.requests
    )


class DeviceNeeds:
    """Good for one look: make another after the state or the cache has changed."""

    def __init__(self, claims: Claims, state: ReadOnlyState) -> None:
        self._claims = claims
        self._inventory = claims.inventory
        self._state = state
        self._carriers: dict[ObjectKey, PodFacts | None] = {}

    def of_pod(self, pod: PodFacts, own: Constraints) -> PodNeed:
        if not pod.claims:
            return PodNeed(pod.resources, own)
        if pod.node:
            return self._of_bound_pod(pod, own)
        try:
            claims = self._claims.of_pod(pod)
            for claim in claims:
                own = self._beside_its_devices(own, pod, claim)
            return self._asking(pod, own, [claim for claim in claims if self.carrier_of(claim) is pod])
        except Unsupported as error:
            return PodNeed(pod.resources, replace(own, unsupported=own.unsupported or str(error)))

    def of_node(self, node: str, reported: Container[str]) -> list[Command]:
        """It goes in one turn with the commands for pods, of which those in `reported` name their devices."""
        key = _HELD_BY_CLAIMS + node
        held = [
            offer
            for offer in (self._inventory.offers_on(node) if node in self._state.nodes else ())
            if any(
                self._is_uncharged(self._claims.by_key[each], reported)
                for each in self._claims.holders.get(offer.id, ())
            )
        ]
        if not (held := [offer for offer in held if offer.kind]):
            return [Release(key)] if key in self._state.foreign else []
        names = tuple(offer.id.name_on(node) for offer in held)
        actual = AddForeign(key, node, dict(Counter(offer.kind for offer in held)), devices=names)
        return [] if actual == self._state.foreign.get(key) else [actual]

    def is_still_leaving(self, uid: str) -> bool:
        """A victim's room is not free until its claims let go, or its preemptor would look for more victims."""
        ask = self._state.asks.get(uid)
        return bool(ask and ask.release and ask.devices and uid in self._claims.reserved)

    def carrier_of(self, claim: ResourceClaim) -> PodFacts | None:
        if claim.key not in self._carriers:
            self._carriers[claim.key] = self._choose_carrier(claim) if claim.spec.devices.requests else None
        return self._carriers[claim.key]

    def has_devices_of(self, uid: str, claim: ResourceClaim) -> bool:
        ask = self._state.asks.get(uid)
        return bool(ask and ask.node and all(each.name_on(ask.node) in ask.devices for each in claim.held))

    def _choose_carrier(self, claim: ResourceClaim) -> PodFacts | None:
        pods = sorted((pod for pod in self._claims.users(claim.key) if pod.identity), key=lambda p: (p.created, p.name))
        if not self._claims.is_open(claim):
            if any(self.is_still_leaving(uid) and self.has_devices_of(uid, claim) for uid in claim.consumers):
                pods = [pod for pod in pods if self.has_devices_of(pod.uid, claim)]
            having = (pod for pod in pods if pod.uid in claim.consumers and self.has_devices_of(pod.uid, claim))
            return next(having, None) or next((pod for pod in pods if pod.node), None)

        def fitness(pod: PodFacts) -> tuple[bool, ...]:
            ask = self._state.asks.get(pod.uid)
            is_marked = ask and ask.spec.constraints and _mark(claim) in ask.spec.constraints.labels
            return bool(pod.node), pod.waiting, bool(is_marked), bool(ask and ask.devices)

        return max(pods, key=fitness, default=None)

    def _is_uncharged(self, claim: ResourceClaim, reported: Container[str]) -> bool:
        if self._claims.is_tentative(claim):
            return False  # Its devices are an ask's, or are about to be taken back.
        if (carrier := self.carrier_of(claim)) is not None:
            return not (carrier.uid in reported or self.has_devices_of(carrier.uid, claim))
        return not any(self.is_still_leaving(uid) and self.has_devices_of(uid, claim) for uid in claim.consumers)

    def _beside_its_devices(self, own: Constraints, pod: PodFacts, claim: ResourceClaim) -> Constraints:
        allocation, carrier = claim.status.allocation, self.carrier_of(claim)
        if allocation is not None and not self._claims.is_tentative(claim):
            return own if allocation.node_selector is None else _kept_to(own, allocation.node_selector.terms())
        if carrier is None:
            return own
        if carrier is not pod:
            beside = PodTerm(PodSelector((pod.namespace,), equal_to(dict([_mark(claim)]))), _HOSTNAME)
            return own if beside in own.affinity else replace(own, affinity=(*own.affinity, beside))
        is_shared = len(self._claims.users(claim.key)) > 1
        return replace(own, labels=tuple(sorted((*own.labels, _mark(claim))))) if is_shared else own

    def _of_bound_pod(self, pod: PodFacts, own: Constraints) -> PodNeed:
        carried = [claim for claim in self._claims.existing(pod) if self.carrier_of(claim) is pod]
        offers = self._inventory.offers
        held = [each for claim in carried for each in claim.held if each not in offers or offers[each].node == pod.node]
        try:
            need = self._asking(pod, own, carried)  # As it asked, so that a stand-in for it would ask likewise.
        except Unsupported:
            need = _with(pod, own, Counter(offers[each].kind for each in held if each in offers))
        return need._replace(devices=tuple(dict.fromkeys(each.name_on(pod.node) for each in held)))

    def _asking(self, pod: PodFacts, own: Constraints, claims: list[ResourceClaim]) -> PodNeed:
        least: Counter[str] = Counter()
        for claim in claims:
            try:
                if refusal := claim.spec.devices.refusal():
                    raise Unsupported(refusal)
                for request in claim.spec.devices.requests:
                    least += self._least(request)
            except Unsupported as error:
                # By its template, so that a job's pods stay alike.
                template = next(use.template for use in pod.claims if use.name == claim.metadata.name)
                source = f"ResourceClaimTemplate {template}" if template else f"ResourceClaim {claim.metadata.name}"
                raise Unsupported(f"the {source}: {error}") from None
        return _with(pod, replace(own, devices=requests_of(claims)), least)

    def _least(self, request: ClaimRequest) -> Counter[str]:
        """What it takes whichever way it is met."""
        ways, obstacles = [], []
        for name, choice in request.choices.items():
            class_name, found = choice.device_class_name, self._inventory.finding(choice.selection)
            if class_name not in self._inventory.classes:
                raise Unsupported(f"the DeviceClass {class_name} does not exist")
            if found.error:
                raise Unsupported(f"request {name}: {found.error}")
            if found.obstacle and not found.kinds:
                obstacles.append(f"request {name} selects {found.obstacle}")
            kinds = found.kinds or set(filter(None, [self._inventory.kind_of_class(class_name)]))
            ways.append(Counter(dict.fromkeys(kinds if len(kinds) == 1 else (), _count(choice) or 1)))
        if len(obstacles) == len(ways):
            raise Unsupported(obstacles[0])
        return Counter({kind: count for kind in ways[0] if (count := min(way[kind] for way in ways))})


def _with(pod: PodFacts, rules: Constraints, least: Counter[str]) -> PodNeed:
    claimed = tuple(sorted((kind, count) for kind, count in least.items() if kind))
    return PodNeed(total_of((pod.resources, dict(claimed))), shared(replace(rules, claimed=claimed)))


def _choice(number: int, claim: ResourceClaim, name: str, choice: ExactRequest) -> DeviceChoice:
    same = tuple(
        (f"{number}.{group}", each.match_attribute)
        for group, each in enumerate(claim.spec.devices.constraints)
        if not each.requests or name in each.requests or name.partition("/")[0] in each.requests
    )
    return DeviceChoice(tag_of(choice.selection) if choice.count <= MOST_RESULTS else "", _count(choice), same)


def _count(choice: ExactRequest) -> int:
    return ALL_DEVICES if choice.selection.takes_all else min(choice.count, MOST_RESULTS)


def _mark(claim: ResourceClaim) -> tuple[str, str]:
    """A label in the log alone, which draws a claim's other pods to its carrier."""
    return f"resourceclaim/{claim.metadata.name}", "carrier"


def _kept_to(own: Constraints, terms: tuple[NodeTerm, ...]) -> Constraints:
    if own.spread:  # A spread counts only the nodes that node affinity allows, and must not be narrowed by this.
        return replace(own, volume_affinity=(*own.volume_affinity, terms))
    mine = (NodeTerm(),) if own.node_affinity is None else own.node_affinity
    return replace(
        own, node_affinity=tuple(NodeTerm(a.labels + b.labels, a.name + b.name) for a in mine for b in terms)
    )
