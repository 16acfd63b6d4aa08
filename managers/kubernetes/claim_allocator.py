"""Writing claims. The API server does not check that a device is free, so a pod is bound only after we have.

A claim gets its finalizer, then its allocation and the pod's reservation in one write. Once the watch has passed that
write it has shown every earlier one, so a second holder of a device is known. Each step starts from the claim as the
server has it, and each write names that version, so a restart or a lost answer at any point changes nothing.
"""

import logging
from dataclasses import dataclass

from ...policy.constraints.selectors import node_matches
from ..port import Port
from ..read_only import ReadOnlyAsk
from .cache import Cache
from .client import KubeClient, KubeError
from .constraints.selectors import Unsupported
from .devices.claim_writes import ClaimWrites
from .devices.claims import ObjectKey
from .devices.contest import LONGEST_MS, Contest
from .devices.needs import DeviceNeeds
from .devices.objects import DeviceId, ResourceClaim
from .devices.results import PlannedAllocation, plan_allocations
from .optional_watch import OptionalWatch
from .pods import PodFacts
from .provisioning import NodeFailed

_POLL_MS = 200
_PATIENCE_MS = 4 * LONGEST_MS
_FORGETS_DEVICE = "giving way on a device, which kube-scheduler may then take to be free: restart kube-scheduler"

logger = logging.getLogger(__name__)


class DevicesFailed(NodeFailed):
    event_reason = "PodDevicesFailure"


@dataclass(slots=True)
class _Allocating:
    """How far one placement has got."""

    use: int
    began: int
    before: Contest | None = None
    after: Contest | None = None
    is_uncontested: bool = False
    next_poll: int = 0


class Allocator:
    def __init__(self, port: Port, cache: Cache, client: KubeClient, watch: OptionalWatch) -> None:
        self._port = port
        self._cache = cache
        self._claims = cache.claims
        self._writes = ClaimWrites(client)
        self._watch = watch
        self._unseen: dict[DeviceId, tuple[ObjectKey, int | None]] = {}  # Our writes, with their versions once known.

    async def ready(self, pod: PodFacts, ask: ReadOnlyAsk) -> bool:
        """Whether its claims are reserved for it, and nobody else has their devices. If not, it is brought back."""
        if not pod.claims:
            return True
        step, now = pod.progress.allocating, self._port.now()
        if not isinstance(step, _Allocating) or step.use != ask.use:
            step = pod.progress.allocating = _Allocating(ask.use, now)
        try:
            if await self._advance(pod, ask, step):
                return True
            if now - step.began > _PATIENCE_MS:
                raise DevicesFailed("its claims could not be confirmed in time")
        except Unsupported as error:
            raise DevicesFailed(str(error)) from None
        except KubeError as error:
            if isinstance(error, DevicesFailed) or error.code != 409:  # Otherwise the claim has just changed.
                raise
        if (now := self._port.now()) >= step.next_poll:
            step.next_poll = now + _POLL_MS
            self._cache.touch_pod_in(_POLL_MS, pod.uid)
        return False

    def may_hold_claims(self, pod: PodFacts) -> bool:
        return pod.uid in self._claims.reserved or pod.progress.allocating is not None

    async def take_back(self, pod: PodFacts) -> None:
        """For a pod that is known to be unbound."""
        for known in self._claims.existing(pod):
            try:
                await self._writes.unreserve(await self._read(known), pod)
            except DevicesFailed:
                continue  # It has gone.
        pod.progress.allocating = None

    def clash_of(self, pod: PodFacts) -> str:
        """Which of a bound pod's devices another claim has been given as well."""
        for claim in filter(lambda claim: claim.is_ours, self._claims.existing(pod)):
            for device, other in self._claims.also_holding(claim.key, claim.held):
                if not self._claims.is_tentative(other):
                    return _taken(device)
        return ""

    async def _advance(self, pod: PodFacts, ask: ReadOnlyAsk, step: _Allocating) -> bool:
        node, names = ask.node, set(ask.devices)
        claims = [await self._read(known) for known in self._claims.of_pod(pod)]
        if not self._has_seen(claims):
            return False
        needs = DeviceNeeds(self._claims, self._port.state)
        open_ones = [claim for claim in claims if self._claims.is_open(claim)]
        own = [claim for claim in open_ones if (needs.carrier_of(claim) or pod).uid == pod.uid]
        others = [claim for claim in claims if claim not in own]
        names -= {device.name_on(node) for claim in others for device in claim.held}
        if (plans := plan_allocations(self._claims.inventory, own, node, names)) is None:
            raise DevicesFailed("the devices that were chosen no longer meet its claims")
        planned = list(zip(own, plans, strict=True))

        outdated = [
            claim for claim, plan in planned if claim.status.allocation and set(claim.held) != set(plan.devices)
        ]
        awaited = [claim for claim in others if claim in open_ones and not self._carrier_has(needs, claim, node)]
        if outdated or awaited:
            for claim in (*outdated, *awaited):
                await self._writes.unreserve(claim, pod)
            step.after, step.is_uncontested = None, False
            return False
        if not all(self._is_clear(claim, plan.devices) for claim, plan in planned):
            return False
        if not all(self._is_clear(claim, claim.held) for claim in others if claim.is_ours):
            return False

        devices = [device for plan in plans for device in plan.devices]
        if unwritten := [(claim, plan) for claim, plan in planned if claim.status.allocation is None]:
            step.before = step.before or Contest(self._claims, devices, self._port.now())
            step.after, step.is_uncontested = None, False
            if step.before.allows_writing(self._port.now()):
                await self._allocate(pod, unwritten, step.before)
            return False
        for claim in claims:
            _require_reach(claim, self._cache, node)
        if unreserved := [claim for claim in claims if pod.uid not in claim.consumers]:
            for claim in unreserved:
                await self._writes.reserve(claim, pod)
            return False
        held = [device for claim in open_ones for device in claim.held]
        step.after = step.after or Contest(self._claims, held, self._port.now())
        step.is_uncontested = step.is_uncontested or step.after.is_over(self._port.now())
        return step.is_uncontested

    def _has_seen(self, claims: list[ResourceClaim]) -> bool:
        """Whether the cache has these very versions, and so everything that was written before them."""
        return bool(self._watch.version) and all(self._claims.by_key.get(claim.key) == claim for claim in claims)

    def _carrier_has(self, needs: DeviceNeeds, claim: ResourceClaim, node: str) -> bool:
        """Whether the pod that carries a shared claim has allocated it here."""
        carrier = needs.carrier_of(claim)
        ask = self._port.state.asks.get(carrier.uid) if carrier else None
        if ask is None or ask.node != node:
            raise DevicesFailed(
                f"the pod that shares its ResourceClaim {claim.metadata.name} is no longer placed there"
            )
        return ask.spec.key in claim.consumers and needs.has_devices_of(ask.spec.key, claim)

    def _is_clear(self, claim: ResourceClaim, devices: list[DeviceId]) -> bool:
        """False while an allocation of ours that has one of them is yet to be taken back."""
        rivals = list(self._claims.also_holding(claim.key, devices))
        for device, other in rivals:
            if claim.status.allocation and not other.is_ours:
                logger.warning(_FORGETS_DEVICE, extra={"device": "/".join(device), "claim": "/".join(other.key)})
            if claim.status.allocation or not self._claims.is_tentative(other):
                raise DevicesFailed(_taken(device))
        seen = self._watch.version
        self._unseen = {each: write for each, write in self._unseen.items() if write[1] is None or write[1] > seen}
        return not rivals and all(self._unseen[each][0] == claim.key for each in devices if each in self._unseen)

    async def _allocate(
        self, pod: PodFacts, unwritten: list[tuple[ResourceClaim, PlannedAllocation]], contest: Contest
    ) -> None:
        in_flight = {device: (claim.key, None) for claim, plan in unwritten for device in plan.devices}
        self._unseen.update(in_flight)
        try:
            for claim, plan in unwritten:
                claim = await self._writes.protect(claim)
                is_taken = any(self._claims.also_holding(claim.key, plan.devices))
                if is_taken or not contest.allows_writing(self._port.now()):
                    return
                claim = await self._writes.allocate(claim, plan.body, pod)
                self._unseen.update(dict.fromkeys(plan.devices, (claim.key, int(claim.metadata.resource_version))))
        finally:
            for device, write in in_flight.items():
                if self._unseen.get(device) == write:
                    del self._unseen[device]

    async def _read(self, known: ResourceClaim) -> ResourceClaim:
        try:
            return await self._writes.read(known)
        except KubeError as error:
            if error.code == 404:
                raise DevicesFailed(f"the ResourceClaim {known.metadata.name} has gone") from None
            raise


def _require_reach(claim: ResourceClaim, cache: Cache, node: str) -> None:
    selector = claim.status.allocation.node_selector if claim.status.allocation else None
    if selector is not None and not (node in cache.nodes and node_matches(selector.terms(), cache.nodes[node])):
        raise DevicesFailed(f"the ResourceClaim {claim.metadata.name} has been allocated elsewhere")


def _taken(device: DeviceId) -> str:
    return f"another claim has been given the device {'/'.join(device)}"
