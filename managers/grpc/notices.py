"""From notices to the items of responses."""

from collections.abc import Sequence

from ...events import events as e
from ...events.commands import Reason
from ...events.config import DEFAULT_PARTITION
from ...events.events import AppState, Notice
from ...state.model import FINISHED
from ..read_only import ReadOnlyApp, ReadOnlyAsk, ReadOnlyState
from . import si
from .outbox import Outbox
from .requests import CONFIRMED_REASONS

_USUAL_MESSAGES = {
    AppState.COMPLETING: "completeApplication",
    AppState.COMPLETED: "completeApplication",
    AppState.FAILING: "failApplication",
    AppState.FAILED: "failApplication",
}
_ENDINGS = {
    Reason.STOPPED: "the resource manager stopped it",
    Reason.TIMEOUT: "its placeholders' time ran out",
    Reason.PREEMPTED: "it is preempted",
    Reason.REPLACED: "a real allocation replaces it",
    Reason.NODE_REMOVED: "its node was removed",
    Reason.APP_REMOVED: "its application was removed",
    Reason.NOT_REPORTED: "it was not reported after registering",
}
_REQUESTED = "requested"


class Notices:
    """All that one registration is to be told."""

    def __init__(self, manager_id: str, state: ReadOnlyState) -> None:
        self.nodes = Outbox(si.NodeResponse)
        self.applications = Outbox(si.ApplicationResponse)
        self.allocations = Outbox(si.AllocationResponse)
        self._manager_id = manager_id
        # An application may have left the state by the time that the end of its allocations is told.
        self._partitions = {name: app.spec.partition for name, app in state.apps.items()}

    def take(self, notices: Sequence[Notice], state: ReadOnlyState) -> None:
        for notice in notices:
            match notice:
                case e.Allocated():
                    if (ask := state.asks.get(notice.key)) is not None and ask.use == notice.use:
                        self.allocated(ask)
                case e.ReleaseRequested():
                    self._released(notice, notice.reason, _REQUESTED)
                case e.AskEnded() | e.AskRequeued():
                    self._ended(notice, state)
                case e.AppStateChanged():
                    message = notice.cause or _USUAL_MESSAGES.get(notice.state, "runApplication")
                    self._updated(notice.app, notice.state, state.time, message)
                case e.AppAdded():
                    self._partitions[notice.app] = notice.spec.partition
                    self.app_accepted(notice.app)
                case e.AppRemoved():
                    self._partitions.pop(notice.app, None)
                    if notice.expired:
                        self._updated(notice.app, "Expired", state.time, "expireApplication")
                case e.NodeAdded():
                    self.node_accepted(notice.node.id)

    def rejected(self, refusal: e.Rejected) -> None:
        name, reason = refusal.id, refusal.reason
        if refusal.kind == "node":
            self.nodes.put("rejected", name, {"nodeID": name, "reason": reason})
        elif refusal.kind == "app":
            self.applications.put("rejected", name, {"applicationID": name, "reason": reason})
        else:
            item = {"allocationKey": name, "applicationID": refusal.app, "reason": reason}
            self.allocations.put("rejectedAllocations", name, item)

    def node_accepted(self, name: str) -> None:
        self.nodes.put("accepted", name, {"nodeID": name})

    def app_accepted(self, name: str) -> None:
        self.applications.put("accepted", name, {"applicationID": name})

    def app_state(self, app: ReadOnlyApp) -> None:
        if app.state is not AppState.NEW:
            message = app.cause or _USUAL_MESSAGES.get(app.state, "runApplication")
            self._updated(app.spec.id, app.state, app.state_since, message)

    def allocated(self, ask: ReadOnlyAsk) -> None:
        spec = ask.spec
        item = {
            "allocationKey": spec.key,
            "applicationID": spec.app,
            "nodeID": ask.node,
            "resourcePerAlloc": si.resource(spec.resources),
            "taskGroupName": spec.task_group,
            "placeholder": spec.placeholder,
            "originator": spec.originator,
            "preemptionPolicy": {"allowPreemptSelf": spec.preempt_self, "allowPreemptOther": spec.preempt_other},
        }
        self.allocations.put("new", spec.key, item)

    def _ended(self, notice: e.AskEnded | e.AskRequeued, state: ReadOnlyState) -> None:
        self.allocations.withdraw("new", notice.key)
        self.allocations.withdraw("released", notice.key, _REQUESTED)
        if isinstance(notice, e.AskRequeued):
            return
        if notice.reason in CONFIRMED_REASONS:
            if not notice.node:  # Else this is the manager's own confirmation, which has no echo.
                self._released(notice, notice.reason)
        elif notice.node or (notice.reason is Reason.APP_REMOVED and _has_finished(state, notice.app)):
            self._released(notice, Reason.STOPPED)

    def _released(self, notice: e.AskEnded | e.ReleaseRequested, kind: Reason, variant: str = "") -> None:
        item = {
            "partitionName": f"[{self._manager_id}]{self._partitions.get(notice.app, DEFAULT_PARTITION)}",
            "applicationID": notice.app,
            "allocationKey": notice.key,
            "terminationType": kind.value,
            "message": _ENDINGS[notice.reason],
        }
        self.allocations.put("released", notice.key, item, variant)

    def _updated(self, name: str, state: str, time: int, message: str) -> None:
        item = {"applicationID": name, "state": state, "stateTransitionTimestamp": time * 10**6, "message": message}
        self.applications.put("updated", name, item, state)


def _has_finished(state: ReadOnlyState, name: str) -> bool:
    """Which means that its partition went, rather than that the manager removed it."""
    return name in state.apps and state.apps[name].state in FINISHED
