"""Everything that the scheduler's decisions do to the cluster: bindings, deletions, placeholders and failures.

A worker takes a key and only then works out what it needs, so nothing that has waited in the queue is stale.
"""

import asyncio
import logging

import msgspec

from ...events.commands import ReturnAsk
from ...policy.constraints import static_mismatch
from ..port import Port
from ..read_only import ReadOnlyAsk
from . import gangs
from .announcer import Announcer
from .cache import Cache
from .client import STRATEGIC_PATCH, KubeClient, KubeError, path_of
from .gangs import Slot
from .lease import Lease
from .objects import Pod
from .placeholders import placeholder_pod
from .pods import PodFacts, PodVerdict
from .provisioning import Provisioning, VolumesFailed
from .work_queue import WorkQueue

WORKERS = 32  # Fewer leave the API server idle, and many more are answered with 429.
TRIES = 4  # Of a binding before its room is given back, and of a placeholder before its gang is given up.

logger = logging.getLogger(__name__)


class Writer:
    def __init__(self, port: Port, cache: Cache, client: KubeClient, lease: Lease, announcer: Announcer) -> None:
        self.queue: WorkQueue[str | Slot] = WorkQueue()
        self._port = port
        self._cache = cache
        self._client = client
        self._lease = lease
        self._announcer = announcer
        self._provisioning = Provisioning(port, cache, client)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(WORKERS)))

    async def _work(self) -> None:
        while True:
            key = await self.queue.take()
            await self._lease.held()
            try:
                await (self._make_placeholder(key) if isinstance(key, Slot) else self._serve_pod(key))
            except KubeError as error:
                if error.passing:  # Any other key would fare no better, so the worker pauses too.
                    self.queue.failed(key, error.retry_seconds)
                    await asyncio.sleep(error.retry_seconds)
                else:
                    logger.warning("a write failed, and will be tried again", extra={"reason": str(error)})
                    self.queue.failed(key)
            else:
                self.queue.done(key)

    async def _serve_pod(self, uid: str) -> None:
        pod, ask = self._cache.pods.get(uid), self._port.state.asks.get(uid)
        if pod is None or pod.deleting or pod.progress.deleted:
            return
        if ask and ask.release and not pod.placeholder and not pod.node:
            if not await self._is_bound(pod):  # It never ran, so its room can be had without deleting it.
                await self._give_back(pod, ask.use)
        elif (ask and ask.release) or (pod.placeholder and self._is_spare(pod, ask)):
            await self._delete(pod, ask)
        elif pod.node or pod.progress.bound:
            return
        elif (verdict := pod.progress.verdict) and verdict.final:
            await self._fail(pod, verdict)
        elif ask and ask.node:
            await self._place(pod, ask)

    def _is_spare(self, placeholder: PodFacts, ask: ReadOnlyAsk | None) -> bool:
        assert placeholder.identity
        state, members = self._port.state, self._cache.apps[placeholder.identity.app]
        app = gangs.live_app(state, placeholder.identity.app)
        if placeholder.finished or (placeholder.node and placeholder.node not in self._cache.nodes):
            return True
        if app and (app.spec.gang is None or gangs.is_given_up(app, members)):
            return True
        return ask is None and not placeholder.node and not gangs.is_gathering(state, app, members)

    async def _delete(self, pod: PodFacts, ask: ReadOnlyAsk | None) -> None:
        """The scheduler hears nothing of it until the watch shows that the pod has gone."""
        release = ask.release if ask else None
        try:
            await self._client.send("DELETE", _path(pod), {"preconditions": {"uid": pod.uid}})
        except KubeError as error:
            if error.code not in (404, 409):  # It has gone, and perhaps another pod has its name.
                raise
        pod.progress.deleted = True
        if release:
            self._announcer.evicted(pod, release)

    async def _fail(self, pod: PodFacts, verdict: PodVerdict) -> None:
        if pod.progress.failed:
            return
        if (early_ms := verdict.not_before - self._port.now()) > 0:
            return self._cache.touch_pod_in(early_ms, pod.uid)
        # With the version, a pod that someone has just bound is left alone.
        patch = {
            "metadata": {"uid": pod.uid, "resourceVersion": pod.version},
            "status": {"phase": "Failed", "reason": verdict.reason, "message": verdict.message},
        }
        try:
            await self._client.send("PATCH", _path(pod, "status"), patch, STRATEGIC_PATCH)
        except KubeError as error:
            if error.code not in (404, 409):  # The watch will bring what has changed.
                raise
        else:
            pod.progress.failed = True
            self._announcer.failed(pod, verdict)

    async def _place(self, pod: PodFacts, ask: ReadOnlyAsk) -> None:
        node, use = ask.node, ask.use
        try:
            if self._node_has_changed(ask):
                if not await self._is_bound(pod):
                    await self._give_back(pod, use)
            elif await self._provisioning.ready(pod, ask):
                await self._bind(pod, node)
        except VolumesFailed as error:
            self._announcer.not_bound(pod, node, "PodVolumesBindFailure", error)
            await self._give_back(pod, use)
            raise
        except KubeError as error:
            if error.passing:
                raise
            # A conflict may be our own earlier binding, whose answer was lost, and a timeout may have bound it too.
            if await self._is_bound(pod):
                return
            if (self.queue.failures(pod.uid) + 1) % TRIES == 0:
                self._announcer.not_bound(pod, node, "PodBindFailure", error)
                await self._give_back(pod, use)
            raise

    def _node_has_changed(self, ask: ReadOnlyAsk) -> bool:
        """The decision may be old: from before a restart, an outage or the wait for a volume."""
        spec, node = ask.spec, self._port.state.nodes[ask.node]
        closed = ask.node not in self._cache.nodes or (node.drained and not spec.required_node)
        overfull = self._port.is_overfull(ask.node, spec.resources)
        return closed or overfull or static_mismatch(spec.constraints, node) is not None

    async def _bind(self, pod: PodFacts, node: str) -> None:
        binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": node}}
        await self._client.send("POST", _path(pod, "binding"), binding)
        pod.progress.bound = True
        self._announcer.bound(pod, node)

    async def _is_bound(self, pod: PodFacts) -> bool:
        """Or gone. Either way, the watch will bring the truth."""
        try:
            actual = msgspec.json.decode(await self._client.get(_path(pod)), type=Pod)
        except KubeError as error:
            if error.code != 404:
                raise
            return True
        pod.progress.bound = bool(actual.spec.node_name) or actual.metadata.uid != pod.uid
        return pod.progress.bound

    async def _give_back(self, pod: PodFacts, use: int) -> None:
        await self._port.submit([ReturnAsk(pod.uid, use)], wait=True)

    async def _make_placeholder(self, slot: Slot) -> None:
        state, members = self._port.state, self._cache.apps.get(slot.app)
        app = gangs.live_app(state, slot.app)
        if members is None or slot.name in members.being_made or not gangs.is_gathering(state, app, members):
            return
        first = members.real.get(slot.owner)
        if first is None or (first.namespace, slot.name) in self._cache.uids:
            return
        gang = first.gang or next((pod.gang for pod in members if pod.gang), None)
        group = next((each for each in gang.groups if each.name == slot.group), None) if gang else None
        if gang is None or group is None:
            return self._refuse_gang(slot, first, f"no pod defines the task group {slot.group} any longer")
        members.being_made.add(slot.name)
        placeholder = placeholder_pod(slot.name, first, gang, group, self._cache.settings)
        try:
            await self._client.send("POST", path_of("Pod", first.namespace), placeholder)
        except KubeError as error:
            members.being_made.discard(slot.name)
            if error.code not in (400, 403, 422) or self.queue.failures(slot) + 1 < TRIES:
                raise  # Also if it exists: by the next try the watch has shown it.
            self._refuse_gang(slot, first, str(error))

    def _refuse_gang(self, slot: Slot, first: PodFacts, reason: str) -> None:
        if (members := self._cache.apps.get(slot.app)) and not members.gang_refused:
            members.gang_refused = True
            self._announcer.placeholder_refused(first, reason)
            self._cache.touch_app(slot.app)


def _path(pod: PodFacts, *subresource: str) -> str:
    return path_of("Pod", pod.namespace, pod.name, *subresource)
