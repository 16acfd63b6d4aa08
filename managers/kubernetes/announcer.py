"""What users are told in events, under YuniKorn's reasons. Nothing depends on any of it being delivered."""

import logging
from collections.abc import Iterable, Sequence

from ...events.commands import Reason
from ...events.durations import format_duration
from ...events.errors import quoted
from ...events.events import GangTimedOut, Notice, Rejected
from ...state.model import FINISHED
from ..read_only import ReadOnlyApp, ReadOnlyRelease, ReadOnlyState
from . import gangs
from .annotations import namespace_tags
from .cache import Cache
from .members import Members
from .objects import Meta
from .pods import PodFacts, PodVerdict
from .recorder import EventRecorder
from .settings import BadSetting

GANG = "GangScheduling"
TIME_LIMIT = "TimeLimit"

logger = logging.getLogger(__name__)


class Announcer:
    def __init__(self, cache: Cache, recorder: EventRecorder) -> None:
        self._cache = cache
        self._recorder = recorder

    def pods_seen(self, uids: Iterable[str], state: ReadOnlyState) -> None:
        for uid in uids:
            pod = self._cache.pods.get(uid)
            if pod and pod.identity and not pod.progress.warned_of_app and pod.identity.app in state.apps:
                self._warn_of_its_application(pod, state.apps[pod.identity.app])
            if pod and pod.time_limit_ms and (ask := state.asks.get(uid)):
                self._warn_of_its_deadline(pod, state.apps[ask.spec.app])
            if pod and pod.identity and not pod.progress.warned:
                pod.progress.warned = True
                for warning in pod.gang_warnings:
                    self._recorder.warning(pod, GANG, warning, "TaskGroupsError")
                for warning in (*pod.warnings, *self._namespace_warnings(pod)):
                    self._recorder.warning(pod, "Scheduling", warning)

    def _warn_of_its_application(self, pod: PodFacts, app: ReadOnlyApp) -> None:
        """The first pod has fixed what a later one may want otherwise."""
        assert pod.identity
        native = self._cache.native_gang(pod)
        if pod.gates or app.state in FINISHED or (native and native.problem):
            return
        pod.progress.warned_of_app = True
        if pod.node or pod.placeholder:
            return
        for warning in native.warnings if native else ():
            self._recorder.warning(pod, GANG, warning)
        spec, queue, is_abroad = app.spec, pod.identity.queue, gangs.is_abroad(pod, app)
        lost = [f"the queue {quoted(queue)}"] if queue and queue.lower() not in (spec.queue.lower(), app.queue) else []
        if pod.gang and self._cache.settings.gangs and (first := self._first_pod(spec.id)):
            lost += ["its own task groups"] if first.gang is None or first.gang.gang != pod.gang.gang else []
        if lost or is_abroad:
            note = f"It joins application {spec.id}" + (
                " of another namespace" if is_abroad else f", in queue {app.queue}"
            )
            note += f", and so does not get {' or '.join(lost)}" if lost else ""
            self._recorder.warning(pod, "Scheduling", f"{note}. Give it an application id of its own", "SharedId")

    def _warn_of_its_deadline(self, pod: PodFacts, app: ReadOnlyApp) -> None:
        limit = app.spec.time_limit_ms
        if app.limit_updated and not 0 < limit <= pod.time_limit_ms and limit != pod.progress.warned_of_limit:
            pod.progress.warned_of_limit = limit
            change = f"is now {format_duration(limit)}" if limit else "has been lifted"
            note = f"Its job's time limit {change}, but this pod still ends after {format_duration(pod.time_limit_ms)}"
            self._recorder.warning(pod, TIME_LIMIT, f"{note}: Kubernetes lets nobody raise activeDeadlineSeconds")

    def limit_reached(self, pod: PodFacts, limit_ms: int) -> None:
        note = f"Its time limit of {format_duration(limit_ms)} has run out, so activeDeadlineSeconds is set to that"
        self._recorder.warning(pod, TIME_LIMIT, note)

    def notices(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            if isinstance(notice, GangTimedOut) and (first := self._first_pod(notice.app)):
                then = "the gang goes back in line" if notice.requeue else "its placeholders are released"
                if first.membership:
                    then = "room is no longer held for pods that have not been made"
                self._recorder.warning(first, GANG, f"The gang's timeout has passed: {then}", "PlaceholderTimeOut")

    def gang_moved(
        self, state: ReadOnlyState, app: ReadOnlyApp, members: Members, before: object, stage: gangs.GangStage
    ) -> None:
        first = gangs.first_pod(members)
        if first is None or first.node or app.spec.gang is None or app.spec.gang.direct:
            return
        if before is None and stage.bare:
            count = sum(group.count for group in app.spec.gang.groups)
            self._recorder.normal(
                first, GANG, f"Holding room for {count} pods with placeholders", "CreatingPlaceholders"
            )
        elif before is None and not stage.gathering and not stage.given_up and gangs.is_incomplete(app):
            note = "The gang's timeout passed before it could be scheduled, so no placeholders are made"
            if not gangs.is_halted(state, app):
                self._recorder.warning(first, GANG, note, "PlaceholderTimeout")
        elif isinstance(before, gangs.GangStage) and before.held and not (stage.held or before.between_runs):
            if app.gang_timed_out:
                self._recorder.warning(first, GANG, "The pods are now scheduled one by one", "GangSchedulingFailed")
            else:
                self._recorder.normal(first, GANG, "The whole gang has room", "GangReservationComplete")

    def placeholder_refused(self, first: PodFacts, reason: str, stays_whole: bool) -> None:
        how = "placed together once all of them exist" if stays_whole else "scheduled one by one"
        note = f"The pods are {how}, since a placeholder cannot be made: {reason}"
        self._recorder.warning(first, GANG, note, "PlaceholderCreateFailed")

    def bound(self, pod: PodFacts, node: str, limit_ms: int) -> None:
        """`limit_ms` is a limit that the pod does not show."""
        if not pod.placeholder:
            note = f"Successfully assigned {pod.namespace}/{pod.name} to {node}"
            limit = f", with a time limit of {format_duration(limit_ms)}" if limit_ms else ""
            self._recorder.normal(pod, "Scheduled", note + limit)

    def not_bound(self, pod: PodFacts, node: str, reason: str, error: Exception) -> None:
        self._recorder.warning(pod, reason, f"To be scheduled again, since it cannot be bound to {node}: {error}")

    def devices_clash(self, pod: PodFacts, clash: str, deleted: bool) -> None:
        logger.warning(
            "a device is allocated twice: restart kube-scheduler once only one claim has it",
            extra={"pod": f"{pod.namespace}/{pod.name}", "reason": clash},
        )
        self._recorder.warning(pod, "DeviceConflict", f"{'Deleted, since' if deleted else 'It runs on, but'} {clash}")

    def start_undone(self, pod: PodFacts, note: str) -> None:
        self._recorder.warning(pod, GANG, note, "GangStartUndone")

    def evicted(self, pod: PodFacts, release: ReadOnlyRelease) -> None:
        if release.reason is Reason.PREEMPTED:
            other = self._cache.pods.get(release.for_key)
            why = "by the scheduler" if other is None else "for a pod of another namespace"
            if other is not None and other.namespace == pod.namespace:
                why = f"for {other.namespace}/{other.name}"
            self._recorder.warning(pod, "Preempted", f"Preempted {why}")

    def failed(self, pod: PodFacts, verdict: PodVerdict) -> None:
        self._recorder.warning(pod, "ApplicationFailed", f"{verdict.reason}: {verdict.message}")

    def rejected(self, rejection: Rejected) -> None:
        logger.warning("a report was rejected", extra={rejection.kind: rejection.id, "reason": rejection.reason})
        if pod := self._cache.pods.get(rejection.id):
            self._recorder.warning(pod, "TaskRejected", rejection.reason)

    def queues_loaded(self, source: Meta) -> None:
        logger.info("queues loaded", extra={"config_map": source.name})
        self._recorder.normal(source, "ConfigLoaded", "These queues are now in force", kind="ConfigMap")

    def config_refused(self, error: BadSetting) -> None:
        logger.error("the old configuration stays in force", extra={"reason": str(error)})
        note = f"The old configuration stays in force. {error}"
        self._recorder.warning(error.source, "ConfigRefused", note, kind="ConfigMap")

    def _first_pod(self, app_id: str) -> PodFacts | None:
        members = self._cache.apps.get(app_id)
        return gangs.first_pod(members) if members else None

    def _namespace_warnings(self, pod: PodFacts) -> list[str]:
        annotations = self._cache.namespaces.get(pod.namespace)
        if not annotations or pod.node or pod.placeholder:
            return []
        return [f"Namespace {pod.namespace}: {warning}" for warning in namespace_tags(annotations)[1]]
