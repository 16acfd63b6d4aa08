"""What became of each job, worked out from events alone, so that a recorded log and a play are measured alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...events.commands import AddAsk, Gang, Reason
from ...events.events import (
    Allocated,
    AppAdded,
    AppRemoved,
    AppState,
    AppStateChanged,
    AskAdded,
    AskChanged,
    AskEnded,
    AskRequeued,
    Event,
    GangCompleted,
    NodeAdded,
    NodeChanged,
    NodeRemoved,
    ReleaseRequested,
)
from ...events.resources import Resources, add_to, fits, take_from
from ...events.turn import Turn
from .workload import UniqueNames


@dataclass(slots=True, eq=False)
class JobRecord:
    name: str  # Unique, though applications' ids are reused.
    queue: str
    arrival: int
    waiting_since: int | None  # Until something of it runs, and again whenever an interruption leaves nothing.
    waited_ms: int = 0  # Apart from the present wait.
    started: int | None = None  # Its latest start.
    ended: int | None = None  # When it last came to have nothing running.
    running: int = 0
    interrupted_at: int | None = None
    preemptions: int = 0  # Of allocations.
    gathering: Gang | None = None  # Its gang, until that is complete.
    held: Resources = field(default_factory=dict)  # By that gang's placeholders or members.
    gathered: set[str] = field(default_factory=set)  # The keys of those members.

    @property
    def finished(self) -> bool:
        return self.ended is not None and not self.running and self.waiting_since is None


class Steps:
    """Amounts that change in steps, by type."""

    def __init__(self) -> None:
        self.changes: dict[str, dict[int, int]] = {}  # In order of time.

    def move(self, time: int, amounts: Resources, sign: int) -> None:
        for kind, amount in amounts.items():
            changes = self.changes.setdefault(kind, {})
            changes[time] = changes.get(time, 0) + sign * amount

    def area(self, start: int, end: int) -> Resources:
        """Amount times milliseconds."""
        return {
            kind: sum(change * (end - max(time, start)) for time, change in changes.items() if time < end)
            for kind, changes in self.changes.items()
        }


@dataclass(slots=True)
class QueueRecord:
    used: Steps = field(default_factory=Steps)
    partial: Steps = field(default_factory=Steps)  # Held by gangs that were not complete.


@dataclass(slots=True)
class _Ask:
    spec: AddAsk
    job: JobRecord
    placed: bool = False
    preempted: bool = False


def _runs(placed: _Ask) -> bool:
    return not placed.spec.placeholder and placed.spec.key not in placed.job.gathered


class JobTally:
    def __init__(self) -> None:
        self.jobs: dict[str, JobRecord] = {}
        self.by_app: dict[str, JobRecord] = {}  # The latest job under each application id.
        self.queues: dict[str, QueueRecord] = {}
        self.capacity = Steps()
        self.now = 0
        self.last_change = 0  # Of any job.
        self._names = UniqueNames()
        self._turn_events: list[Event] = []
        self._asks: dict[str, _Ask] = {}
        self._nodes: dict[str, Resources] = {}
        self._handlers: dict[type, Callable[[Any], None]] = {
            AppAdded: self._app_added,
            AppStateChanged: self._state_changed,
            AppRemoved: self._left,
            GangCompleted: self._gang_completed,
            AskAdded: self._ask_added,
            AskChanged: self._ask_changed,
            Allocated: self._allocated,
            ReleaseRequested: self._release_requested,
            AskEnded: self._ask_ended,
            AskRequeued: self._ask_requeued,
            NodeAdded: self._node_set,
            NodeChanged: self._node_set,
            NodeRemoved: self._node_removed,
        }

    def begin(self, turn: Turn) -> None:
        """Call before `see` is given the turn's events."""
        self.now, self._turn_events = turn.time, turn.events

    def see_turn(self, turn: Turn) -> None:
        self.begin(turn)
        for event in turn.events:
            self.see(event)

    def see(self, event: Event) -> None:
        if handler := self._handlers.get(type(event)):
            handler(event)

    def _app_added(self, event: AppAdded) -> None:
        job = self.by_app.get(event.app)
        if job is None or not self._is_submitted_again(job, event):
            job = JobRecord(self._names.claim(event.app), event.queue, self.now, waiting_since=self.now)
            self.jobs[job.name] = self.by_app[event.app] = job
        elif job.started is None:
            job.ended = None
        elif job.interrupted_at is not None and job.waiting_since is None:
            job.waiting_since = self.now
        job.queue = event.queue
        job.gathering = event.spec.gang
        if event.queue not in self.queues:
            self.queues[event.queue] = QueueRecord()
        self.last_change = self.now

    def _is_submitted_again(self, job: JobRecord, event: AppAdded) -> bool:
        """Then it keeps its age, on the application or on its asks. Any other use of a known id is a new job."""
        asks = (other.spec for other in self._turn_events if isinstance(other, AskAdded) and other.app == event.app)
        return any(0 < created <= job.arrival for created in (event.spec.created, *(ask.created for ask in asks)))

    def _state_changed(self, event: AppStateChanged) -> None:
        if event.state is AppState.FAILING:
            self._left(event)

    def _left(self, event: AppRemoved | AppStateChanged) -> None:
        job = self.by_app.get(event.app)
        if job is not None and job.started is None and job.ended is None:
            job.ended = self.now

    def _ask_added(self, event: AskAdded) -> None:
        self._asks[event.spec.key] = _Ask(event.spec, self.by_app[event.app])

    def _ask_changed(self, event: AskChanged) -> None:
        ask = self._asks[event.spec.key]
        if ask.placed:
            self._charge(ask, -1)
        ask.spec = event.spec
        if ask.placed:
            self._charge(ask, 1)

    def _allocated(self, event: Allocated) -> None:
        ask = self._asks[event.key]
        if ask.placed:
            return
        ask.placed = True
        job, gang = ask.job, ask.job.gathering
        if gang is not None and gang.direct and not ask.spec.placeholder:
            job.gathered.add(event.key)
        self._charge(ask, 1)
        if _runs(ask):
            self._start(job, 1)
        # With placeholders, gathering ends at their total or at the first real allocation.
        if gang is not None and not gang.direct and (_runs(ask) or fits(gang.total, job.held)):
            self._stop_gathering(job)

    def _gang_completed(self, event: GangCompleted) -> None:
        self._stop_gathering(self.by_app[event.app])

    def _stop_gathering(self, job: JobRecord) -> None:
        """What it held is no longer idle. The members that it has gathered start."""
        queue = self.queues[job.queue]
        queue.partial.move(self.now, job.held, -1)
        if job.gathered:
            queue.used.move(self.now, job.held, 1)
            self._start(job, len(job.gathered))
        job.gathering, job.held, job.gathered = None, {}, set()

    def _start(self, job: JobRecord, allocations: int) -> None:
        job.running += allocations
        if job.waiting_since is not None:
            job.waited_ms += self.now - job.waiting_since
            job.waiting_since, job.started, job.interrupted_at = None, self.now, None

    def _release_requested(self, event: ReleaseRequested) -> None:
        if event.reason is Reason.PREEMPTED and not (ask := self._asks[event.key]).preempted:
            ask.preempted = True
            ask.job.preemptions += 1

    def _ask_ended(self, event: AskEnded) -> None:
        ask = self._asks.pop(event.key)
        self._vacate(ask, interrupted=ask.preempted or event.reason is Reason.NODE_REMOVED)
        if not ask.placed and ask.job.started is None:
            ask.job.ended = self.now

    def _ask_requeued(self, event: AskRequeued) -> None:
        ask = self._asks[event.key]
        self._vacate(ask, interrupted=True)
        ask.placed = ask.preempted = False

    def _vacate(self, ask: _Ask, interrupted: bool) -> None:
        if not ask.placed:
            return
        self._charge(ask, -1)
        job = ask.job
        if not _runs(ask):
            job.gathered.discard(ask.spec.key)
        else:
            job.running -= 1
            if interrupted:
                job.interrupted_at = self.now
            if not job.running:
                job.ended = self.last_change = self.now
                if job.interrupted_at == self.now:
                    job.waiting_since = self.now

    def _charge(self, ask: _Ask, sign: int) -> None:
        job, resources = ask.job, ask.spec.resources
        if _runs(ask):
            self.queues[job.queue].used.move(self.now, resources, sign)
        elif job.gathering is not None:
            self.queues[job.queue].partial.move(self.now, resources, sign)
            (add_to if sign > 0 else take_from)(job.held, resources)

    def _node_set(self, event: NodeAdded | NodeChanged) -> None:
        self.capacity.move(self.now, self._nodes.get(event.node.id, {}), -1)
        self.capacity.move(self.now, event.node.capacity, 1)
        self._nodes[event.node.id] = event.node.capacity

    def _node_removed(self, event: NodeRemoved) -> None:
        self.capacity.move(self.now, self._nodes.pop(event.node, {}), -1)
