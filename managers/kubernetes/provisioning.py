"""WaitForFirstConsumer claims get their volumes once a node is chosen, and the pod is bound only after that."""

import msgspec

from ...events.durations import format_duration
from ..port import Port
from ..read_only import ReadOnlyAsk
from .cache import Cache
from .client import MERGE_PATCH, KubeClient, KubeError, path_of
from .constraints.storage import SELECTED_NODE, Reference
from .objects import Described, Object
from .pods import PodFacts

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class NodeFailed(KubeError):
    """Not on this node, or not now: the pod is to be scheduled again."""

    event_reason: str

    def __init__(self, message: str) -> None:
        super().__init__(409, message)


class VolumesFailed(NodeFailed):
    event_reason = "PodVolumesBindFailure"


class _ReservableSpec(Object):
    claim_ref: Reference | None = None


class _ReservableVolume(Described):
    spec: _ReservableSpec = msgspec.field(default_factory=_ReservableSpec)


class Provisioning:
    def __init__(self, port: Port, cache: Cache, client: KubeClient) -> None:
        self._port = port
        self._cache = cache
        self._client = client

    async def ready(self, pod: PodFacts, ask: ReadOnlyAsk) -> bool:
        """Whether all its claims are bound. If not they are asked for, and a change to one brings the pod back."""
        node, use, timeout_ms = self._port.state.nodes[ask.node], ask.use, self._cache.settings.volume_timeout_ms
        plan = self._cache.translator.plan_volumes(pod.uid, node)
        if plan is None:
            raise VolumesFailed("its volumes can no longer be had there")
        if not plan:
            return True
        left_ms = ask.placed_at + timeout_ms - self._port.now()
        if left_ms <= 0:
            raise VolumesFailed(f"the claim {plan[0][0]} was not bound within {format_duration(timeout_ms)}")
        asked_before = pod.progress.provisioning_use == use
        for claim_name, volume in plan:
            path = path_of("PersistentVolumeClaim", pod.namespace, claim_name)
            claim = msgspec.json.decode(await self._client.get(path), type=Described)
            if volume:
                await self._reserve(volume, claim)
            elif SELECTED_NODE not in claim.metadata.annotations:
                if asked_before:  # A provisioner takes the annotation away to ask for another node.
                    raise VolumesFailed(f"the provisioner could not make a volume there for the claim {claim_name}")
                metadata = {"resourceVersion": claim.metadata.resource_version, "annotations": {SELECTED_NODE: node.id}}
                await self._client.send("PATCH", path, {"metadata": metadata}, MERGE_PATCH)
        if not asked_before:
            pod.progress.provisioning_use = use
            self._cache.touch_pod_in(left_ms, pod.uid)
        return False

    async def _reserve(self, name: str, claim: Described) -> None:
        """Point an existing volume at the claim. The volume controller then binds the two."""
        path, meta = path_of("PersistentVolume", "", name), claim.metadata
        volume = msgspec.json.decode(await self._client.get(path), type=_ReservableVolume)
        if (owner := volume.spec.claim_ref) is None:
            reference = {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
            patch = {
                "metadata": {
                    "resourceVersion": volume.metadata.resource_version,
                    "annotations": {_BOUND_BY_CONTROLLER: "yes"},
                },
                "spec": {"claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **reference}},
            }
            await self._client.send("PATCH", path, patch, MERGE_PATCH)
        elif (owner.namespace, owner.name) != (meta.namespace, meta.name):
            raise VolumesFailed(f"the volume {name} has gone to another claim")
