"""Which application the scheduler should have for a set of pods, and when it starts over. No I/O."""

from msgspec.structs import replace

from ...actors.app_index import NAMESPACE_TAG, POD_NAME_TAG
from ...actors.saga import GANG_TIMEOUT
from ...events.commands import (
    FORCE_TAG,
    NEVER,
    AddApp,
    AddForeign,
    Command,
    Gang,
    HoldApp,
    RemoveApp,
    SetOutcome,
    TaskGroup,
    UpdateApp,
)
from ...events.config import RECOVERY_QUEUE
from ...events.events import AppState
from ...events.resources import Resources
from ...state.lifecycle import DEFAULT_GANG_TIMEOUT_MS
from ..read_only import ReadOnlyApp, ReadOnlyState
from . import gangs
from .annotations import namespace_tags
from .cache import Cache
from .groups.registry import NativeGang
from .members import Members
from .pods import PodFacts, PodVerdict
from .quantities import PODS

NO_PLACEHOLDERS_TAG = "muster/placeholders-failed"


class Applications:
    """Good for one look: make another after the state or the cache has changed."""

    def __init__(self, cache: Cache, state: ReadOnlyState) -> None:
        self._cache = cache
        self._state = state
        self._stages: dict[str, gangs.GangStage] = {}

    def of_app(self, app_id: str) -> list[Command]:
        """This also passes verdicts on the pods of an application that has failed."""
        members = self._cache.apps.get(app_id) or Members()
        app = self._state.apps.get(app_id)
        if app is not None and app.state in (AppState.FAILING, AppState.FAILED):
            self._condemn(members, PodVerdict(app.cause or GANG_TIMEOUT, _failure(app)), _failed_at(app))
        app = gangs.live_app(self._state, app_id)
        if app is None:
            return [self._add_app(app_id, members)] if any(map(self._needs_app, members)) else []

        if not self._state.shadow and (anew := self._anew(app, members)):
            left_over = [pod for pod in members if pod.uid in app.asks]  # Their room is not free for a moment.
            foreign = (command for pod in left_over for command in self.as_foreign(pod))
            return [RemoveApp(app_id), *_with_controls_of(app, anew), *foreign]
        if app.state is AppState.NEW and not any(map(self._needs_app, members)):
            return [RemoveApp(app_id)]  # Its only pod went before it had an ask, and New has no timeout.
        if app.state is AppState.COMPLETING and members.outcome and members.outcome != app.outcome:
            return [SetOutcome(app_id, members.outcome)]
        return []

    def stage(self, app: ReadOnlyApp) -> gangs.GangStage:
        if app.spec.id not in self._stages:
            members = self._cache.apps.get(app.spec.id) or Members()
            successes = self._cache.successes.of_app(app.spec.id)
            stage = gangs.stage_of(self._state, app, members, successes)
            may_start_anew = not (self._state.shadow or any(gangs.staying(app, members.real.values())))
            if may_start_anew and self._is_outgrown(app, members):  # It does so once its last run has gone.
                stage = stage._replace(held=True, between_runs=True)
            self._stages[app.spec.id] = stage
        return self._stages[app.spec.id]

    def is_remnant(self, pod: PodFacts) -> bool:
        """An operator forced its release, yet it lingers: it fills its node, but no queue is charged for it again."""
        if not (pod.node and pod.deleting):
            return False
        return pod.uid in self._state.foreign or (pod.progress.reported and not self._state.reconciling)

    def as_foreign(self, pod: PodFacts) -> list[Command]:
        if not pod.node or pod.finished or pod.node not in self._state.nodes:
            return []
        constraints = self._cache.translator.constraints(pod.uid, foreign=True)
        actual = AddForeign(pod.uid, pod.node, pod.resources, pod.priority, pod.static, pod_tags(pod), constraints)
        return [] if actual == self._state.foreign.get(pod.uid) else [actual]

    def _anew(self, app: ReadOnlyApp, members: Members) -> AddApp | None:
        """What takes its place, once it can no longer be the application of the pods that wait."""
        if app.state is AppState.FAILING:
            return None
        if gangs.has_placeholder_pods(app) and (again := self._after_placeholders_failed(app, members)):
            return again
        if gangs.is_incomplete(app):
            return self._for_one_that_will_never_gather(app, members)
        if app.running or app.placeholders or not any(pod.waiting for pod in members.real.values()):
            return None
        return self._for_the_next_run(app, members)

    def _for_the_next_run(self, app: ReadOnlyApp, members: Members) -> AddApp | None:
        """It holds nothing, and pods wait."""
        app_id, gang, first = app.spec.id, app.spec.gang, gangs.first_pod(members)
        assert first
        if gang is None and first.membership is None:
            # It ran as no gang and has just emptied, and the pods that would revive it are one.
            is_over = app.state is AppState.COMPLETING and not app.asks
            return self._add_app(app_id, members) if is_over and self._gang_of(app_id, members) else None
        if self.stage(app).partly_done:
            return None
        if gang is not None and app.gang_complete:
            has_run = not app.asks or gang.direct or (app.running_since and not app.gang_timed_out)
            return self._add_app(app_id, members, not_before=self._state.time) if has_run else None
        if self._is_outgrown(app, members):
            return self._add_app(app_id, members, NO_PLACEHOLDERS_TAG in app.spec.tags, not_before=self._state.time)
        return None

    def _is_outgrown(self, app: ReadOnlyApp, members: Members) -> bool:
        """Its pods are another gang than the scheduler has, or want another queue."""
        if gangs.has_placeholder_pods(app) or (first := gangs.first_pod(members)) is None:
            return False
        gang = self._gang_of(app.spec.id, members, NO_PLACEHOLDERS_TAG in app.spec.tags)
        return (gang, self._queue_of(first)) != (app.spec.gang, app.spec.queue)

    def _after_placeholders_failed(self, app: ReadOnlyApp, members: Members) -> AddApp | None:
        """Where they are of no use, a gang that must not start in part has its pods themselves placed whole."""
        regathers, members.must_regather = members.must_regather, False
        is_short = gangs.has_lost_placeholders(app, members)
        needs_devices = not (app.gang_timed_out or app.running_since) and self._claims_devices(members)
        if not (regathers or is_short or needs_devices or gangs.is_incomplete(app)):
            return None
        if not any(pod.waiting for pod in members.real.values()):
            return None
        if any((pod.node or pod.progress.bound) and not pod.deleting for pod in members.real.values()):
            return None
        if regathers or is_short:
            failed, members.has_regathered = regathers and members.has_regathered, regathers or members.has_regathered
            return self._add_app(app.spec.id, members, failed, not_before=self._state.time)
        failed = members.gang_refused and gangs.never_starts_in_part(self._state, app)
        gang = self._gang_of(app.spec.id, members, failed)
        return self._add_app(app.spec.id, members, failed) if gang is not None and gang.direct else None

    def _for_one_that_will_never_gather(self, app: ReadOnlyApp, members: Members) -> AddApp | None:
        """Once it holds nothing."""
        assert app.spec.gang
        first = gangs.first_pod(members)
        members.superseded = bool(first and (first.membership or (first.gang and first.gang.gang != app.spec.gang)))
        too_old = gangs.is_too_old(self._state, app, members)
        if too_old and gangs.is_halted(self._state, app):  # It could not have gathered, so its timeout begins again.
            return self._add_app(app.spec.id, members, not_before=self._state.time)
        if too_old and app.spec.gang.hard:
            self._condemn(members, PodVerdict(GANG_TIMEOUT, "the gang's timeout passed before it could be scheduled"))
        if members.placeholders or app.asks or not any(map(self._needs_app, members)):
            return None
        if too_old or members.gang_refused:
            return replace(app.spec, gang=None)
        deleted_and_made_again = members.superseded or app.state is AppState.COMPLETING
        return self._add_app(app.spec.id, members) if deleted_and_made_again else None

    def _gang_of(self, app_id: str, members: Members, placeholders_failed: bool = False) -> Gang | None:
        """For a new application. The last pods of a run that is partly done need no room for a whole gang."""
        first = gangs.first_pod(members)
        if first is None or not self._cache.settings.gangs:
            return None
        native = self._cache.native_gang(first)
        if native and native.problem:  # It may be left from an object that has gone.
            pods = {pod.membership: pod for pod in members.real.values()}.values()
            first = next((pod for pod in pods if (its := self._cache.native_gang(pod)) and not its.problem), first)
            native = self._cache.native_gang(first)
        has_started = any(pod.node and not pod.deleting for pod in members.real.values())
        successes = self._cache.successes.of_app(app_id)
        if first.membership and native:
            succeeded = sum(each.run == first.run for each in successes) if first.run else 0
            shrinkage = self._cache.groups.shrinkage(first.membership, first.run)  # It outlasts the pods.
            if (succeeded or shrinkage) and native.members:
                left = max(native.members - (succeeded if shrinkage is None else shrinkage), 1)
                return _as_gang(native._replace(members=left, tasks=()), holds_no_room=True)
            if has_started and len(members.real) < native.members:
                # It was found running short. In a queue that requeues, a timeout would evict it.
                return _as_gang(native._replace(hold_ms=NEVER), holds_no_room=True)
            hold_ends = (first.bound_at or first.created) + (native.hold_ms or DEFAULT_GANG_TIMEOUT_MS)
            gang = _as_gang(native, self._state.shadow or (has_started and hold_ends < self._state.time))
        elif first.gang is None:
            return None
        elif self._claims_devices(members) or (not has_started and (placeholders_failed or self._cannot_run(members))):
            gang = _as_direct(first.gang.gang, first.is_driver)
        else:
            gang = first.gang.gang
        if gang is None or not gangs.is_partly_done(gang, first.created, members, successes):
            return gang
        return gang if not gang.direct and any(pod.node for pod in members) else None

    def _claims_devices(self, members: Members) -> bool:
        """A placeholder pod cannot hand its devices on, so the members themselves are placed whole."""
        if self._state.shadow or not self._cache.claims.pods:
            return False
        return any(pod.claims and pod.task_group for pod in members.real.values())

    def _cannot_run(self, members: Members) -> bool:
        waiting = (pod for pod in members.real.values() if pod.waiting and pod.task_group)
        return not self._state.shadow and any(self._cache.constraints(pod).unsupported for pod in waiting)

    def _queue_of(self, first: PodFacts) -> str:
        assert first.identity
        native = self._cache.native_gang(first)
        return first.identity.queue or (native.queue if native else "")

    def _condemn(self, members: Members, verdict: PodVerdict, created_by: int | None = None) -> None:
        """Pods that came after the failure are a new attempt under the same id."""
        for pod in () if self._state.shadow else members.real.values():
            if pod.waiting and (created_by is None or pod.created <= created_by):
                pod.progress.verdict = verdict
                self._cache.touch_pod(pod.uid)

    def _needs_app(self, pod: PodFacts) -> bool:
        assert pod.identity
        if pod.finished or ((ask := self._state.asks.get(pod.uid)) is not None and ask.spec.app == pod.identity.app):
            return False
        if pod.node:
            return pod.node in self._cache.nodes and not self.is_remnant(pod)
        return pod.waiting and (self._state.shadow or not pod.placeholder)

    def _add_app(self, app_id: str, members: Members, placeholders_failed: bool = False, not_before: int = 0) -> AddApp:
        """Time before `not_before` uses none of its timeout."""
        first = gangs.first_pod(members)
        assert first and first.identity
        members.outcome, members.stage, members.gang_refused, members.superseded = None, None, False, False
        gang = self._gang_of(app_id, members, placeholders_failed)
        is_direct = gang is not None and gang.direct
        tags = {"namespace": first.namespace, **pod_tags(first)}
        tags |= namespace_tags(self._cache.namespaces.get(first.namespace, {}))[0]
        if any(pod.node for pod in (members.real.values() if is_direct else members)):
            tags[FORCE_TAG] = "true"
        if is_direct:
            not_before = self._state.time  # Its timeout is for the room that it holds once it has started.
        if placeholders_failed:
            tags[NO_PLACEHOLDERS_TAG] = "true"
        if (before := self._state.apps.get(app_id)) is not None and before.state is AppState.FAILED:
            not_before = max(not_before, before.state_since)
        return AddApp(
            app_id,
            queue=self._queue_of(first),
            user=first.identity.user,
            groups=first.identity.groups,
            tags=tags,
            gang=gang,
            time_limit_ms=first.time_limit_ms if gang else 0,
            created=max(first.created, not_before),
        )


def pod_tags(pod: PodFacts) -> dict[str, str]:
    return {NAMESPACE_TAG: pod.namespace, POD_NAME_TAG: pod.name}


def _with_controls_of(old: ReadOnlyApp, new: AddApp) -> list[Command]:
    """To its owner it is still the same job, so it keeps its hold, its updates and its queue."""
    limit = old.spec.time_limit_ms if old.limit_updated else None
    commands: list[Command] = [new if limit is None else replace(new, time_limit_ms=0)]
    stays = (new.queue, new.user) == (old.spec.queue, old.spec.user) and old.queue != RECOVERY_QUEUE
    queue = old.queue if stays and old.queue != new.queue else None
    if (old.priority, limit, queue) != (None, None, None):
        commands.append(UpdateApp(new.id, old.priority, limit, queue, "muster", "as before", as_operator=True))
    if hold := old.held:
        commands.append(HoldApp(new.id, True, hold.by, hold.reason, hold.as_operator))
    return commands


def _as_gang(native: NativeGang, holds_no_room: bool) -> Gang | None:
    if not native.members:
        return None
    total: Resources = {PODS: native.members} if holds_no_room else native.total
    return Gang(
        total,
        timeout_ms=native.hold_ms,
        groups=tuple(TaskGroup(name, count, {PODS: 1}) for name, count in native.tasks),
        same_label=native.same_label,
        same_label_required=native.same_label_required,
        mixes_models=native.mixes_models,
        direct=True,
        atomic=True,
    )


def _as_direct(gang: Gang, comes_in_stages: bool) -> Gang:
    """With no task groups, room is held for the pods that do not exist yet."""
    gang = replace(gang, hard=False, direct=True, atomic=True)
    return replace(gang, groups=()) if comes_in_stages else gang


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
