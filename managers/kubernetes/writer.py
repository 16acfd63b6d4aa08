"""Everything that the scheduler does to the cluster: bindings, deletions, placeholders, deadlines and failures.

A worker takes a key and only then works out what it needs, so nothing that has waited in the queue is stale.
"""

import asyncio
import logging

from ...events.commands import Reason
from ..port import Port
from ..read_only import ReadOnlyAsk
from . import evictions, gangs
from .announcer import Announcer
from .binding import TRIES, Binder
from .cache import Cache
from .claim_allocator import Allocator
from .client import STRATEGIC_PATCH, KubeClient, KubeError, path_of
from .gangs import Slot
from .lease import Lease
from .optional_watch import OptionalWatch
from .placeholders import placeholder_pod
from .pods import PodFacts, PodVerdict
from .time_limits import DeadlineSetter
from .work_queue import WorkQueue

WORKERS = 96  # With fewer, etcd commits smaller batches at more cost for each pod. Many more are answered with 429.
_CLASH_YIELD_MS = 5 * 60_000  # A pod that has had its devices for longer than this was clearly there first.

logger = logging.getLogger(__name__)


class Writer:
    def __init__(
        self, port: Port, cache: Cache, client: KubeClient, lease: Lease, announcer: Announcer, claims: OptionalWatch
    ) -> None:
        self.queue: WorkQueue[gangs.Write] = WorkQueue()
        self._port = port
        self._cache = cache
        self._client = client
        self._lease = lease
        self._announcer = announcer
        self._allocator = Allocator(port, cache, client, claims)
        self._binder = Binder(port, cache, client, announcer, self.queue, self._allocator)
        self._deadlines = DeadlineSetter(port, cache, client, announcer)

    async def run(self) -> None:
        await asyncio.gather(self._deadlines.run(), *(self._work() for _ in range(WORKERS)))

    async def _work(self) -> None:
        while True:
            key = await self.queue.take()
            await self._lease.held()
            try:
                if isinstance(key, str):
                    await self._serve_pod(key)
                else:
                    await (self._make_placeholder(key) if isinstance(key, Slot) else self._binder.start_gang(key))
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
        is_unplaced = not (pod.node or pod.progress.bound or (ask and ask.node))
        if is_unplaced and self._allocator.may_hold_claims(pod) and await self._binder.free_claims(pod):
            return
        if ask and ask.release and not pod.placeholder and not pod.node:
            if not await self._binder.is_bound(pod):  # It never ran, so its room can be had without deleting it.
                await self._binder.give_back((pod, ask.use))
        elif (ask and ask.release) or (pod.placeholder and self._is_spare(pod, ask)):
            await self._delete(pod, ask)
        elif pod.node or pod.progress.bound:
            if ask and ask.node and not (pod.claims and await self._yields_its_devices(pod, ask)):
                await self._deadlines.keep(pod, ask)
        elif (verdict := pod.progress.verdict) and verdict.final:
            await self._fail(pod, verdict)
        elif ask and ask.node:
            await self._binder.place(pod, ask)
        elif pod.nominated != (node := evictions.nominee_node(ask)):
            await evictions.nominate(self._client, pod, node)

    def _is_spare(self, placeholder: PodFacts, ask: ReadOnlyAsk | None) -> bool:
        assert placeholder.identity
        state, members = self._port.state, self._cache.apps[placeholder.identity.app]
        app = gangs.live_app(state, placeholder.identity.app)
        if placeholder.finished or (placeholder.node and placeholder.node not in self._cache.nodes):
            return True
        if app and (not gangs.has_placeholder_pods(app) or gangs.is_given_up(app, members)):
            return True
        return ask is None and not placeholder.node and not gangs.is_gathering(state, app, members)

    async def _delete(self, pod: PodFacts, ask: ReadOnlyAsk | None) -> None:
        release = ask.release if ask else None
        if release and not pod.placeholder:
            cause = "preempted" if release.reason is Reason.PREEMPTED else "its gang has timed out"
            await evictions.mark_as_disrupted(self._client, pod, cause, self._port.now())
        await evictions.delete(self._client, pod)
        if release:
            self._announcer.evicted(pod, release)

    async def _yields_its_devices(self, pod: PodFacts, ask: ReadOnlyAsk) -> bool:
        """Another scheduler has written a decision late, and will not take it back."""
        if not (clash := self._allocator.clash_of(pod)):
            return False
        if yields := self._port.now() - ask.placed_at < _CLASH_YIELD_MS:
            await evictions.mark_as_disrupted(self._client, pod, clash, self._port.now())
            await evictions.delete(self._client, pod)
        self._announcer.devices_clash(pod, clash, deleted=yields)
        return yields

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
        state, members = self._port.state, self._cache.apps.get(slot.app)
        app = gangs.live_app(state, slot.app)
        if app and members and gangs.is_gathering(state, app, members):
            members.gang_refused = True
            self._announcer.placeholder_refused(first, reason, gangs.never_starts_in_part(state, app))
            self._cache.touch_app(slot.app)


def _path(pod: PodFacts, *subresource: str) -> str:
    return path_of("Pod", pod.namespace, pod.name, *subresource)
