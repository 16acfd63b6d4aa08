"""Binding pods. Kubernetes binds one at a time, so a gang's bindings are all rehearsed before any is made."""

import asyncio
from collections.abc import Collection

import msgspec

from ...events.commands import FORCE_TAG, ReturnAsk
from ...policy.constraints import static_mismatch
from ...state.gangs import Headcount
from ..port import Port
from ..read_only import ReadOnlyApp, ReadOnlyAsk
from . import evictions, gangs
from .announcer import Announcer
from .cache import Cache
from .claim_allocator import Allocator
from .client import KubeClient, KubeError, path_of
from .held_room import is_held_room
from .objects import Pod
from .pods import PodFacts
from .provisioning import NodeFailed, Provisioning
from .time_limits import enforced_limit
from .work_queue import WorkQueue

TRIES = 4  # Of a binding before its room is given back, and of a placeholder before its gang is given up.
TRIES_BEFORE_UNDOING = 6  # Of a member's binding, once the rest of its gang is bound.
_REHEARSALS_AT_ONCE = 32


class UnfitNode(KubeError):
    def __init__(self) -> None:
        super().__init__(409, "the node has changed since it was chosen")


class Binder:
    def __init__(
        self,
        port: Port,
        cache: Cache,
        client: KubeClient,
        announcer: Announcer,
        queue: WorkQueue[gangs.Write],
        allocator: Allocator,
    ) -> None:
        self._port = port
        self._cache = cache
        self._client = client
        self._announcer = announcer
        self._queue = queue
        self._allocator = allocator
        self._provisioning = Provisioning(port, cache, client)
        self._rehearsals = asyncio.Semaphore(_REHEARSALS_AT_ONCE)

    async def place(self, pod: PodFacts, ask: ReadOnlyAsk) -> None:
        node, use, app = ask.node, ask.use, self._port.state.apps[ask.spec.app]
        if (
            pod.progress.cleared_use != use
            and _is_member(app, ask)
            and gangs.never_starts_in_part(self._port.state, app)
        ):
            return self._queue.add(gangs.GangStart(app.spec.id))
        try:
            if await self._bind(pod, ask):
                pod.progress.bound = True
                self._announcer.bound(pod, node, enforced_limit(app, ask, pod))
        except UnfitNode:
            if not await self.is_bound(pod):
                await self.give_back((pod, use))
        except NodeFailed as error:
            if pod.claims and await self.free_claims(pod):
                return
            self._announcer.not_bound(pod, node, error.event_reason, error)
            await self.give_back((pod, use))
            raise
        except KubeError as error:
            if error.passing:
                raise
            # A conflict may be our own earlier binding, whose answer was lost, and a timeout may have bound it too.
            if await self.is_bound(pod):
                return
            tries = self._queue.failures(pod.uid) + 1
            if tries >= TRIES_BEFORE_UNDOING:
                await self._undo_start(pod, error)
            if tries % TRIES == 0:
                self._announcer.not_bound(pod, node, "PodBindFailure", error)
                await self.give_back((pod, use))
            raise

    async def start_gang(self, key: gangs.GangStart) -> None:
        """Clear its members for binding, or else give back the room of them all."""
        app = gangs.live_app(self._port.state, key.app)
        if app is None or key.app not in self._cache.apps:
            return
        pods = gangs.staying(app, self._cache.apps[key.app].real.values())
        cohort = [(pod, app.asks[pod.uid]) for pod in pods if not pod.node and pod.uid in app.asks]
        cohort = [(pod, ask) for pod, ask in cohort if ask.node and _is_member(app, ask)]
        if all(pod.progress.cleared_use == ask.use for pod, ask in cohort):
            return
        uses = [(pod, ask.use) for pod, ask in cohort]
        if not self._is_yet_to_start(app):
            return self._clear(uses)
        if any(ask.swap_placeholder for ask in app.asks.values()):
            return
        answers = await asyncio.gather(*(self._rehearse(*each) for each in cohort)) if self._is_whole(app) else []
        app = gangs.live_app(self._port.state, key.app)
        if app is None or not self._is_yet_to_start(app):
            return self._queue.add(key)
        current = [(pod, use) for pod, use in uses if pod.uid in app.asks and app.asks[pod.uid].use == use]
        refused = {pod.uid: no for (pod, _), no in zip(uses, answers, strict=False) if isinstance(no, KubeError)}
        unready = {pod.uid for (pod, _), answer in zip(uses, answers, strict=False) if answer is False}
        if current != uses or (not answers and self._is_whole(app)):
            return self._queue.add(key)
        if self._is_whole(app, without={*refused, *unready}):
            self._clear(uses)
        elif not self._is_whole(app, without=refused.keys()):
            await self._fail_to_start(key, uses, refused)

    async def is_bound(self, pod: PodFacts) -> bool:
        """Or gone. Either way, the watch will bring the truth."""
        try:
            actual = msgspec.json.decode(await self._client.get(path_of("Pod", pod.namespace, pod.name)), type=Pod)
        except KubeError as error:
            if error.code != 404:
                raise
            return True
        pod.progress.bound = bool(actual.spec.node_name) or actual.metadata.uid != pod.uid
        return pod.progress.bound

    async def free_claims(self, pod: PodFacts) -> bool:
        """Take back what was written for it, unless it turns out to be bound. Returns whether it is."""
        if not (is_bound := await self.is_bound(pod)):
            await self._allocator.take_back(pod)
        return is_bound

    async def give_back(self, *uses: tuple[PodFacts, int]) -> None:
        await self._port.submit([ReturnAsk(pod.uid, use) for pod, use in uses], wait=True)

    def _clear(self, uses: list[tuple[PodFacts, int]]) -> None:
        for pod, use in uses:
            if pod.progress.cleared_use != use:
                pod.progress.cleared_use = use
                self._queue.add(pod.uid)

    async def _bind(self, pod: PodFacts, ask: ReadOnlyAsk, dry_run: bool = False) -> bool:
        """False while its volumes or its devices are not ready."""
        node = ask.node
        if pod.uid not in self._cache.pods or self._node_has_changed(ask):
            raise UnfitNode
        use = ask.use
        if not (await self._provisioning.ready(pod, ask) and await self._allocator.ready(pod, ask)):
            return False
        if pod.claims and (ask.node, ask.use) != (node, use):  # It lost its place while its claims were read.
            return False
        binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": node}}
        path = path_of("Pod", pod.namespace, pod.name, "binding")
        await self._client.send("POST", f"{path}?dryRun=All" if dry_run else path, binding)
        return True

    async def _rehearse(self, pod: PodFacts, ask: ReadOnlyAsk) -> bool | KubeError:
        async with self._rehearsals:
            try:
                return await self._bind(pod, ask, dry_run=True)
            except KubeError as error:
                if pod.claims and isinstance(error, NodeFailed):  # Another claim may have its devices as well.
                    await self.free_claims(pod)
                return error

    async def _fail_to_start(
        self, key: gangs.GangStart, uses: list[tuple[PodFacts, int]], refused: dict[str, KubeError]
    ) -> None:
        errors = [error for error in refused.values() if not isinstance(error, UnfitNode)]
        if passing := next((error for error in errors if error.passing), None):
            raise passing
        is_settled = not errors or len(errors) < len(refused) or any(isinstance(e, NodeFailed) for e in errors)
        if is_settled or (self._queue.failures(key) + 1) % TRIES == 0:
            app = self._port.state.apps[key.app]
            for pod, _ in uses:
                if (error := refused.get(pod.uid)) in errors:
                    self._announcer.not_bound(pod, app.asks[pod.uid].node, "PodBindFailure", error)
            if gangs.has_placeholder_pods(app):
                self._cache.apps[key.app].must_regather = True
                self._cache.touch_app(key.app)
            else:
                await self.give_back(*uses)
        if errors:
            raise errors[0]

    async def _undo_start(self, refused: PodFacts, error: KubeError) -> None:
        """The gang has never been whole, and will not be. Its controller can make it again."""
        assert refused.identity
        state, ask = self._port.state, self._port.state.asks.get(refused.uid)
        app = gangs.live_app(state, refused.identity.app)
        if app is None or ask is None or refused.uid not in self._cache.pods:
            return
        if not (_is_member(app, ask) and gangs.never_starts_in_part(state, app)):
            return
        is_a_replacement = refused.created > app.running_since or FORCE_TAG in app.spec.tags
        if is_a_replacement or self._is_whole(app, without={refused.uid}):
            return
        note = f"Its gang cannot start whole, since {refused.name} cannot be bound: {error}"
        for pod in list(gangs.staying(app, self._cache.apps[app.spec.id].real.values())):
            if pod.node and pod.task_group and not pod.progress.deleted:
                await evictions.mark_as_disrupted(self._client, pod, note, self._port.now())
                await evictions.delete(self._client, pod)
                self._announcer.start_undone(pod, note)
        refused.progress.cleared_use = 0

    def _is_yet_to_start(self, app: ReadOnlyApp) -> bool:
        """It must start whole, and none of its pods is bound."""
        members = self._cache.apps.get(app.spec.id)
        if members is None or app.gang_timed_out or not gangs.never_starts_in_part(self._port.state, app):
            return False
        pods = gangs.staying(app, members.real.values())
        if any((pod.node or pod.progress.bound) and not pod.progress.deleted for pod in pods):
            return False
        assert app.spec.gang
        successes = self._cache.successes.of_app(app.spec.id)
        return app.spec.gang.direct or not gangs.is_partly_done(app.spec.gang, app.spec.created, members, successes)

    def _is_whole(self, app: ReadOnlyApp, without: Collection[str] = ()) -> bool:
        assert app.spec.gang
        headcount = Headcount()
        keys = [pod.uid for pod in gangs.staying(app, self._cache.apps[app.spec.id]) if not pod.progress.deleted]
        keys += [key for key, ask in app.asks.items() if is_held_room(ask.spec) and not ask.release]
        for key in keys:
            ask = app.asks.get(key)
            if ask is not None and ask.node and key not in without and (ask.spec.placeholder or _is_member(app, ask)):
                headcount.add(ask.spec)
        return headcount.covers(app.spec.gang)

    def _node_has_changed(self, ask: ReadOnlyAsk) -> bool:
        """The decision may be old: from before a restart, an outage or the wait for a volume."""
        spec, node = ask.spec, self._port.state.nodes.get(ask.node)
        if node is None or ask.node not in self._cache.nodes or (node.drained and not spec.required_node):
            return True
        return self._port.is_overfull(ask.node, spec.resources) or static_mismatch(spec.constraints, node) is not None


def _is_member(app: ReadOnlyApp, ask: ReadOnlyAsk) -> bool:
    return app.spec.gang is not None and not ask.spec.placeholder and app.spec.gang.has_member(ask.spec.task_group)
