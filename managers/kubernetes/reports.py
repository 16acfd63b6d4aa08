"""The commands that make the scheduler's state agree with the cluster. No I/O.

Each method compares one node, application or pod with the state. So start-up, a watch event and an audit are the
same thing, and an event that is late, repeated or merged with another does no harm.
"""

from msgspec.structs import replace

from ...events.commands import (
    NEVER,
    AddAsk,
    Command,
    Confirm,
    Gang,
    Reason,
    Release,
    RemoveNode,
    ReturnAsk,
    UpdateNode,
)
from ...events.events import AppState
from ..read_only import ReadOnlyApp, ReadOnlyAsk, ReadOnlyState
from . import gangs
from .applications import Applications, pod_tags
from .cache import Cache
from .constraints import CORDON
from .devices.needs import DeviceNeeds, PodNeed, node_held_by
from .groups.registry import NativeGang
from .held_room import hold_for_later_stages, is_held_room, stand_in_for_lost
from .members import Members
from .pods import PodFacts
from .quantities import PODS
from .time_limits import limit_to_ask

_NODE_FIELDS = ("capacity", "labels", "taints", "drained", "attach_limits", "devices")


class Reports:
    """Good for one look: make another after the state or the cache has changed."""

    def __init__(self, cache: Cache, state: ReadOnlyState) -> None:
        self._cache = cache
        self._state = state
        self._apps = Applications(cache, state)
        self._devices = DeviceNeeds(cache.claims, state)
        self.of_held_devices = self._devices.of_node
        self.of_app, self.stage = self._apps.of_app, self._apps.stage

    def of_node(self, name: str) -> list[Command]:
        actual, known = self._cache.nodes.get(name), self._state.nodes.get(name)
        if actual is None:
            return [RemoveNode(name)] if known else []
        if actual.drained and self._cache.tolerating_cordons:
            # A drained node is closed to all. While a pod waits that may go there, its taint keeps the others off.
            actual = replace(actual, drained=False, taints=tuple(dict.fromkeys((*actual.taints, CORDON))))
        if known is None:
            # A node that comes with pods is closed until the next look, by which time they have been reported.
            occupied = self._cache.has_pods_on(name) and not self._state.reconciling
            return [replace(actual, drained=True) if occupied else actual]
        drain = self._state.partitions[known.partition].drains.get(name)
        if drain and drain.in_force:  # An operator's drain is apart from the cordon, which is all that we report.
            known = replace(known, drained=drain.drained_by_manager)
        if actual.devices is None and known.devices is not None:  # In an update, None would mean no change.
            actual = replace(actual, devices=())
        changes = {field: getattr(actual, field) for field in _NODE_FIELDS}
        changes = {field: value for field, value in changes.items() if value != getattr(known, field)}
        return [UpdateNode(name, **changes)] if changes else []

    def of_pod(self, uid: str) -> list[Command]:
        pod, ask = self._cache.pods.get(uid), self._state.asks.get(uid)
        if ask is not None and is_held_room(ask.spec):
            return []
        if pod is None or pod.finished:
            if node_held_by(uid) is not None or self._devices.is_still_leaving(uid):
                return []
            return self._end(ask) if ask else [Release(uid)] if uid in self._state.foreign else []
        if pod.node and pod.node not in self._state.nodes:
            return [Release(uid, ask.use)] if ask else []  # It is looked at again if the node comes.
        if ask is None and (pod.identity is None or self._apps.is_remnant(pod)):
            return self._apps.as_foreign(pod)
        if ask is None:
            return self._first_report(pod)
        if pod.identity is None:  # It was ours under other scheduler names.
            return [Release(uid, ask.use), *self._apps.as_foreign(pod)]
        if ask.spec.app != pod.identity.app and not ask.release:  # An upgrade or a setting has changed its id.
            return [Release(uid, ask.use), *self._first_report(pod)]
        return self._update(pod, ask)

    def of_held_room(self, app_id: str) -> list[Command]:
        """It goes with the commands for the application's pods, and after them."""
        app = gangs.live_app(self._state, app_id)
        if app is None or app.spec.gang is None or not app.spec.gang.direct:
            return []
        gang, members, stage = app.spec.gang, self._cache.apps.get(app_id) or Members(), self.stage(app)
        pods = [pod for pod in members.real.values() if gang.has_member(pod.task_group) and not pod.deleting]
        pods = [pod for pod in pods if pod.node or (pod.waiting and not stage.held)]
        runs = any(pod.node for pod in gangs.staying(app, pods))
        lost = [ask for key, ask in app.asks.items() if key not in members.real and ask.node and not ask.release]
        lost = [ask for ask in lost if gang.has_member(ask.spec.task_group) and not ask.spec.placeholder]
        goes_on = app.gang_complete and runs and not (stage.partly_done or stage.held or self._state.shadow)
        missing = self._size_now(gang, pods[0]) - len(pods) if goes_on and gang.timeout_ms != NEVER else None
        commands = stand_in_for_lost(app, lost, missing, unbound=sum(not pod.node for pod in pods))
        if gang.groups:
            return commands
        is_over = self._state.shadow or (app.gang_complete and not any(gangs.staying(app, pods)))
        first = None if is_over else gangs.first_pod(members)
        native = self._cache.native_gang(first) or NativeGang(app_id, members=1)
        pods = [replace(pod, resources=self._need(pod).resources) if pod.claims else pod for pod in pods]
        return commands + hold_for_later_stages(app, first, pods, native.members, native.workers)

    def _need(self, pod: PodFacts) -> PodNeed:
        return self._devices.of_pod(pod, self._cache.constraints(pod))

    def _size_now(self, gang: Gang, member: PodFacts) -> int:
        """A workload that has shrunk since it started replaces fewer pods."""
        size, native = gangs.size_of(gang), self._cache.native_gang(member)
        return min(size, int(native.total.get(PODS, size))) if native else size

    def unmarked(self) -> list[Command]:
        """What is due for nodes and pods that nothing has marked as changed. Anything here is a fault."""
        cache, state, marked = self._cache, self._state, self._cache.peek_dirty()
        settled = dict.fromkeys((*state.asks, *state.foreign, *cache.pods))
        for app_id in marked.apps:
            asks = state.apps[app_id].asks if app_id in state.apps else {}
            for uid in (*asks, *(pod.uid for pod in cache.apps.get(app_id, ()))):
                settled.pop(uid, None)
        due = [self.of_node(name) for name in {**state.nodes, **cache.nodes} if name not in marked.nodes]
        due += [self.of_pod(uid) for uid in settled if uid not in marked.pods]
        return [command for commands in due for command in commands]

    def _end(self, ask: ReadOnlyAsk) -> list[Command]:
        key, app = ask.spec.key, self._state.apps[ask.spec.app]
        if ask.spec.placeholder and not self._state.shadow and self.stage(app).bare and key == next(iter(app.asks)):
            return []  # Or the gang would seem to have ended. It goes before it could be counted beside others.
        # Confirming would make a requeued placeholder pending again, though its pod has gone.
        return [Confirm(key, ask.use) if ask.release and not app.requeuing else Release(key, ask.use)]

    def _first_report(self, pod: PodFacts) -> list[Command]:
        assert pod.identity
        app = gangs.live_app(self._state, pod.identity.app)
        if app is None or self._outlives(pod, app) or (pod.placeholder and app.spec.gang and app.spec.gang.direct):
            return self._apps.as_foreign(pod)  # Even if its application was refused, it takes room.
        if not pod.node and not (pod.waiting and self._may_ask(pod, app)):
            return []
        was_foreign: list[Command] = [Release(pod.uid)] if pod.uid in self._state.foreign else []
        return [*was_foreign, self._add_ask(pod, app)]

    def _outlives(self, pod: PodFacts, app: ReadOnlyApp) -> bool:
        """Another scheduler runs it under the id of a gang that has timed out here. To join would get it deleted."""
        if pod.placeholder:
            return self._state.shadow and app.state in (AppState.FAILING, AppState.RESUMING)
        return app.state is AppState.FAILING

    def _may_ask(self, pod: PodFacts, app: ReadOnlyApp) -> bool:
        if self._state.shadow:
            return True
        if app.spec.gang is None and pod.membership is None:
            return not pod.placeholder
        return self.stage(app).gathering if pod.placeholder else not self.stage(app).held

    def _add_ask(self, pod: PodFacts, app: ReadOnlyApp) -> AddAsk:
        tags, need = pod_tags(pod), self._need(pod)
        protected = pod.priority_class in self._cache.protected_classes
        return AddAsk(
            pod.uid,
            app.spec.id,
            need.resources,
            task_group=self._task_group(pod, app),
            placeholder=pod.placeholder,
            priority=pod.priority,
            node=pod.node,
            required_node=pod.required_node,
            originator=not pod.placeholder and tags.items() <= app.spec.tags.items(),
            preempt_self=not protected if pod.allow_preemption is None else pod.allow_preemption,
            preempt_other=pod.preempts,
            created=pod.created,
            time_limit_ms=limit_to_ask(self._state, app, pod),
            tags=tags,
            constraints=need.constraints,
            devices=need.devices,
        )

    def _task_group(self, pod: PodFacts, app: ReadOnlyApp) -> str:
        """With none, the scheduler does not keep the pod waiting for the rest of its gang."""
        alone = app.spec.gang is not None and not (pod.node or pod.placeholder) and self.stage(app).partly_done
        return "" if alone else pod.task_group

    def _update(self, pod: PodFacts, ask: ReadOnlyAsk) -> list[Command]:
        pod.progress.reported = True
        if self._is_void(pod, ask):
            return [Release(pod.uid, ask.use)]  # The next look reports it afresh, if it is still due.
        if self._state.shadow and ask.node and not pod.node:
            return [ReturnAsk(pod.uid, ask.use)]
        app = self._state.apps[ask.spec.app]
        if not (ask.node or pod.node or ask.swap_placeholder) and self._must_ask_again(pod, ask, app):
            return [Release(pod.uid, ask.use), self._add_ask(pod, app)]
        resources, constraints, devices = self._need(pod)
        moved = bool(pod.node) and pod.node != ask.node
        has_its_devices = not devices or set(devices) == set(ask.devices)
        if not moved and has_its_devices and (resources, constraints) == (ask.spec.resources, ask.spec.constraints):
            return []
        actual = replace(ask.spec, node=pod.node, resources=resources, constraints=constraints, devices=devices)
        if moved and ask.node:  # Only a binding is a fact; where we meant it to go was not.
            return [Release(pod.uid, ask.use) if ask.release else ReturnAsk(pod.uid, ask.use), actual]
        return [actual]

    def _must_ask_again(self, pod: PodFacts, ask: ReadOnlyAsk, app: ReadOnlyApp) -> bool:
        """A live ask's task group and limit cannot change. One that a shadow made lacks its queue's limit."""
        if ask.spec.task_group != self._task_group(pod, app):
            return True
        lacks_limit = app.spec.time_limit_ms and not (ask.spec.time_limit_ms or app.limit_updated)
        return bool(self._state.reconciling and lacks_limit and limit_to_ask(self._state, app, pod))

    def _is_void(self, pod: PodFacts, ask: ReadOnlyAsk) -> bool:
        """What the log says of it may be from before a stop of any length, in which another scheduler ruled."""
        state = self._state
        if ask.release is None:
            # A shadow reports the pods of a gathering gang, which a scheduler must hold back.
            app = state.apps[ask.spec.app]
            held = not (state.shadow or pod.placeholder or (app.spec.gang is None and pod.membership is None))
            held = held and (gangs.is_incomplete(app) or (not ask.node and self.stage(app).between_runs))
            return not pod.node and (held or not pod.waiting)
        if state.shadow:
            return True
        if state.reconciling and ask.release.reason is Reason.PREEMPTED and ask.release.for_key and not pod.deleting:
            preemptor = self._cache.pods.get(ask.release.for_key)
            return preemptor is None or not preemptor.waiting
        return False
