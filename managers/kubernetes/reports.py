"""The commands that make the scheduler's state agree with the cluster. No I/O.

Each method compares one node, application or pod with the state. So start-up, a watch event and an audit are the
same thing, and an event that is late, repeated or merged with another does no harm.
"""

from msgspec.structs import replace

from ...actors.app_index import NAMESPACE_TAG, POD_NAME_TAG
from ...actors.saga import GANG_TIMEOUT
from ...events.commands import (
    FORCE_TAG,
    AddApp,
    AddAsk,
    AddForeign,
    Command,
    Confirm,
    Gang,
    Reason,
    Release,
    RemoveApp,
    RemoveNode,
    ReturnAsk,
    SetOutcome,
    UpdateNode,
)
from ...events.events import AppState
from ..read_only import ReadOnlyApp, ReadOnlyAsk, ReadOnlyState
from . import gangs
from .annotations import namespace_tags
from .cache import Cache, Members
from .pods import PodFacts, PodVerdict

_NODE_FIELDS = ("capacity", "labels", "taints", "drained", "attach_limits")


class Reports:
    """Good for one look: make another after the state or the cache has changed."""

    def __init__(self, cache: Cache, state: ReadOnlyState) -> None:
        self._cache = cache
        self._state = state
        self._stages: dict[str, gangs.GangStage] = {}

    def of_node(self, name: str) -> list[Command]:
        actual, known = self._cache.nodes.get(name), self._state.nodes.get(name)
        if actual is None:
            return [RemoveNode(name)] if known else []
        if known is None:
            # A node that comes with pods is closed until the next look, by which time they have been reported.
            occupied = self._cache.has_pods_on(name) and not self._state.reconciling
            return [replace(actual, drained=True) if occupied else actual]
        changes = {field: getattr(actual, field) for field in _NODE_FIELDS}
        changes = {field: value for field, value in changes.items() if value != getattr(known, field)}
        return [UpdateNode(name, **changes)] if changes else []

    def of_app(self, app_id: str) -> list[Command]:
        """This also passes verdicts on the pods of an application that has failed."""
        members = self._cache.apps.get(app_id) or Members()
        app = self._state.apps.get(app_id)
        if app is not None and app.state in (AppState.FAILING, AppState.FAILED):
            self._condemn(members, PodVerdict(app.cause or GANG_TIMEOUT, _failure(app)), _failed_at(app))
        app = gangs.live_app(self._state, app_id)
        if app is None:
            return [self._add_app(app_id, members)] if any(map(self._needs_app, members)) else []

        if gangs.is_incomplete(app) and not self._state.shadow and (anew := self._start_gang_anew(app, members)):
            return [RemoveApp(app_id), anew]
        if self._is_new_run_of_a_gang(app, members):
            return [RemoveApp(app_id), self._add_app(app_id, members)]
        if app.state is AppState.NEW and not any(map(self._needs_app, members)):
            return [RemoveApp(app_id)]  # Its only pod went before it had an ask, and New has no timeout.
        if app.state is AppState.COMPLETING and members.outcome and members.outcome != app.outcome:
            return [SetOutcome(app_id, members.outcome)]
        return []

    def of_pod(self, uid: str) -> list[Command]:
        pod, ask = self._cache.pods.get(uid), self._state.asks.get(uid)
        if pod is None or pod.finished:
            return self._end(ask) if ask else [Release(uid)] if uid in self._state.foreign else []
        if pod.node and pod.node not in self._state.nodes:
            return [Release(uid, ask.use)] if ask else []  # It is looked at again if the node comes.
        if ask is None and (pod.identity is None or self._is_remnant(pod)):
            return self._foreign(pod)
        if ask is None:
            return self._first_report(pod)
        if pod.identity is None:  # It was ours under other scheduler names.
            return [Release(uid, ask.use), *self._foreign(pod)]
        return self._update(pod, ask)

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

    def stage(self, app: ReadOnlyApp) -> gangs.GangStage:
        if app.spec.id not in self._stages:
            members = self._cache.apps.get(app.spec.id) or Members()
            self._stages[app.spec.id] = gangs.stage_of(
                self._state, app, members, self._cache.successes.of_app(app.spec.id)
            )
        return self._stages[app.spec.id]

    def _start_gang_anew(self, app: ReadOnlyApp, members: Members) -> AddApp | None:
        """What takes the place of a gang that will never gather, once it holds nothing."""
        assert app.spec.gang
        first = gangs.first_pod(members)
        members.superseded = bool(first and first.gang and first.gang.gang != app.spec.gang)
        too_old = gangs.is_too_old(self._state, app, members)
        if too_old and app.spec.gang.hard:
            self._condemn(members, PodVerdict(GANG_TIMEOUT, "the gang's timeout passed before it could be scheduled"))
        if members.placeholders or app.asks or not any(map(self._needs_app, members)):
            return None
        if too_old or members.gang_refused:
            return replace(app.spec, gang=None)
        deleted_and_made_again = members.superseded or app.state is AppState.COMPLETING
        return self._add_app(app.spec.id, members) if deleted_and_made_again else None

    def _is_new_run_of_a_gang(self, app: ReadOnlyApp, members: Members) -> bool:
        """The application that has just emptied ran as no gang, and the pods that would revive it are one."""
        if app.spec.gang is not None or app.state is not AppState.COMPLETING or app.asks:
            return False
        return any(map(self._needs_app, members)) and self._gang_of(app.spec.id, members) is not None

    def _gang_of(self, app_id: str, members: Members) -> Gang | None:
        """For a new application. The last pods of a run that is partly done need no room for a whole gang."""
        first = gangs.first_pod(members)
        if first is None or first.gang is None or not self._cache.settings.gangs:
            return None
        gang, successes = first.gang.gang, self._cache.successes.of_app(app_id)
        is_remainder = gangs.is_partly_done(gang, first.created, members, successes)
        return None if is_remainder and not any(pod.node for pod in members) else gang

    def _condemn(self, members: Members, verdict: PodVerdict, created_by: int | None = None) -> None:
        """Pods that came after the failure are a new attempt under the same id."""
        for pod in () if self._state.shadow else members.real.values():
            if pod.waiting and (created_by is None or pod.created <= created_by):
                pod.progress.verdict = verdict
                self._cache.touch_pod(pod.uid)

    def _needs_app(self, pod: PodFacts) -> bool:
        if pod.finished or pod.uid in self._state.asks:
            return False
        if pod.node:
            return pod.node in self._cache.nodes and not self._is_remnant(pod)
        return pod.waiting and (self._state.shadow or not pod.placeholder)

    def _is_remnant(self, pod: PodFacts) -> bool:
        """An operator forced its release, yet it lingers: it fills its node, but no queue is charged for it again."""
        if not (pod.node and pod.deleting):
            return False
        return pod.uid in self._state.foreign or (pod.progress.reported and not self._state.reconciling)

    def _add_app(self, app_id: str, members: Members) -> AddApp:
        first = gangs.first_pod(members)
        assert first and first.identity
        members.outcome, members.stage, members.gang_refused, members.superseded = None, None, False, False
        tags = {"namespace": first.namespace, **_pod_tags(first)}
        tags |= namespace_tags(self._cache.namespaces.get(first.namespace, {}))[0]
        if any(pod.node for pod in members):
            tags[FORCE_TAG] = "true"
        gang = self._gang_of(app_id, members)
        before = self._state.apps.get(app_id)
        failed_at = before.state_since if before and before.state is AppState.FAILED else 0
        return AddApp(
            app_id,
            queue=first.identity.queue,
            user=first.identity.user,
            groups=first.identity.groups,
            tags=tags,
            gang=gang,
            time_limit_ms=first.time_limit_ms if gang else 0,
            created=max(first.created, failed_at),  # Waiting for the last attempt to end uses none of its timeout.
        )

    def _end(self, ask: ReadOnlyAsk) -> list[Command]:
        key, app = ask.spec.key, self._state.apps[ask.spec.app]
        if ask.spec.placeholder and not self._state.shadow and self.stage(app).short:
            return []  # Until its successor exists, or the gang would seem to have ended.
        # Confirming would make a requeued placeholder pending again, though its pod has gone.
        return [Confirm(key, ask.use) if ask.release and not app.requeuing else Release(key, ask.use)]

    def _foreign(self, pod: PodFacts) -> list[Command]:
        if not pod.node:
            return []
        constraints = self._cache.translator.constraints(pod.uid, foreign=True)
        actual = AddForeign(pod.uid, pod.node, pod.resources, pod.priority, pod.static, _pod_tags(pod), constraints)
        return [] if actual == self._state.foreign.get(pod.uid) else [actual]

    def _first_report(self, pod: PodFacts) -> list[Command]:
        assert pod.identity
        app = gangs.live_app(self._state, pod.identity.app)
        if app is None or self._outlives(pod, app):
            return self._foreign(pod)  # Even if its application was refused, it takes room.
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
        if app.spec.gang is None:
            return not pod.placeholder
        return self.stage(app).gathering if pod.placeholder else not self.stage(app).held

    def _add_ask(self, pod: PodFacts, app: ReadOnlyApp) -> AddAsk:
        tags = _pod_tags(pod)
        protected = pod.priority_class in self._cache.protected_classes
        return AddAsk(
            pod.uid,
            app.spec.id,
            pod.resources,
            task_group=self._task_group(pod, app),
            placeholder=pod.placeholder,
            priority=pod.priority,
            node=pod.node,
            required_node=pod.required_node,
            originator=not pod.placeholder and tags.items() <= app.spec.tags.items(),
            preempt_self=not protected if pod.allow_preemption is None else pod.allow_preemption,
            preempt_other=pod.preempts,
            created=pod.created,
            time_limit_ms=pod.time_limit_ms,
            tags=tags,
            constraints=self._cache.translator.constraints(pod.uid),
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
        if not (ask.node or pod.node or ask.swap_placeholder) and ask.spec.task_group != self._task_group(pod, app):
            return [Release(pod.uid, ask.use), self._add_ask(pod, app)]  # A live ask's task group cannot change.
        constraints = self._cache.translator.constraints(pod.uid)
        moved = bool(pod.node) and pod.node != ask.node
        if not moved and (pod.resources, constraints) == (ask.spec.resources, ask.spec.constraints):
            return []
        actual = replace(ask.spec, node=pod.node, resources=pod.resources, constraints=constraints)
        if moved and ask.node:  # Only a binding is a fact; where we meant it to go was not.
            return [Release(pod.uid, ask.use) if ask.release else ReturnAsk(pod.uid, ask.use), actual]
        return [actual]

    def _is_void(self, pod: PodFacts, ask: ReadOnlyAsk) -> bool:
        """What the log says of it may be from before a stop of any length, in which another scheduler ruled."""
        state = self._state
        if ask.release is None:
            # A shadow reports the pods of a gathering gang, which a scheduler must hold back.
            held = not (state.shadow or pod.placeholder) and gangs.is_incomplete(state.apps[ask.spec.app])
            return not pod.node and (held or not pod.waiting)
        if state.shadow:
            return True
        if state.reconciling and ask.release.reason is Reason.PREEMPTED and ask.release.for_key and not pod.deleting:
            preemptor = self._cache.pods.get(ask.release.for_key)
            return preemptor is None or not preemptor.waiting
        return False


def _pod_tags(pod: PodFacts) -> dict[str, str]:
    return {NAMESPACE_TAG: pod.namespace, POD_NAME_TAG: pod.name}


def _failed_at(app: ReadOnlyApp) -> int:
    """Less a second, since creation times are rounded down and a pod made just afterwards must be spared."""
    gang, failed_at = app.spec.gang, app.state_since
    if gang and gang.timeout_ms > 0 and app.started_at is not None:
        failed_at = min(failed_at, app.started_at + gang.timeout_ms)  # It may have been Failing for long.
    return max(failed_at - 1000, app.spec.created)


def _failure(app: ReadOnlyApp) -> str:
    if app.gang_timed_out:
        return f"the gang of application {app.spec.id} did not get all its room before its timeout"
    return f"application {app.spec.id} has failed"
