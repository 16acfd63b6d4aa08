"""What became of each job, worked out from events alone, so that a recorded log and a play are measured alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...events import events as e
from ...events.commands import ATTEMPT_TAG, Gang, Reason
from ...events.resources import Amount, Resources, add_to, fits, take_from
from ...events.turn import Turn
from ...replay.intervals import Interval, IntervalFold, Transition
from .workload import UniqueNames


@dataclass(slots=True, eq=False)
class JobRecord:
    name: str  # Unique, though applications' ids are reused.
    queue: str
    user: str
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

    @property
    def finished(self) -> bool:
        return self.ended is not None and not self.running and self.waiting_since is None


class Steps:
    """Amounts that change in steps, by type."""

    def __init__(self) -> None:
        self.changes: dict[str, dict[int, Amount]] = {}  # In order of time.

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
    """Or a user's."""

    used: Steps = field(default_factory=Steps)
    partial: Steps = field(default_factory=Steps)  # Held by gangs that were not complete.


class JobTally:
    def __init__(self) -> None:
        self.jobs: dict[str, JobRecord] = {}
        self.by_app: dict[str, JobRecord] = {}  # The latest job under each application id.
        self.queues: dict[str, QueueRecord] = {}
        self.users: dict[str, QueueRecord] = {}
        self.capacity = Steps()
        self.now = 0
        self.last_change = 0  # Of any job.
        self._names = UniqueNames()
        self._turn_events: list[e.Event] = []
        self._bindings: dict[str, tuple[int, int]] | None = None  # This turn's: each application's job and element.
        self._elements: dict[int, dict[int, JobRecord]] = {}  # One record stands for all the attempts at each.
        self.job_arrivals: dict[int, int] = {}
        self._fold = IntervalFold()
        self._nodes: dict[str, Resources] = {}

    def begin(self, turn: Turn) -> None:
        """Call before `see` is given the turn's events."""
        self.now, self._turn_events, self._bindings = turn.time, turn.events, None

    def see_turn(self, turn: Turn) -> None:
        self.begin(turn)
        for event in turn.events:
            self.see(event)

    def see(self, event: e.Event) -> Sequence[Interval]:
        """Returns the intervals that it ends and begins."""
        intervals = self._fold.see(event, self.now)
        for interval in intervals:
            (self._began if interval.end is None else self._ended)(interval, self.by_app[interval.app])
        match event:
            case e.AskAdded() | e.Allocated():  # The commonest, and the intervals have said all.
                pass
            case e.AskEnded() if not intervals and (job := self.by_app[event.app]).started is None:
                job.ended = self.now
            case e.AppAdded():
                self._app_added(event)
            case e.JobAdded():
                self.job_arrivals[event.job] = self.now
            case e.AppBoundToJob():
                self._bind(event)
            case e.AttemptEnded():
                self._set_waiting(event.job, (event.index,), event.next is not None)
            case e.ElementsRequeued():
                self._set_waiting(event.job, event.indexes, True)
            case e.ElementsDropped():
                self._set_waiting(event.job, event.indexes or list(self._elements.get(event.job, ())), False)
            case e.AppRemoved() | e.AppStateChanged(state=e.AppState.FAILING):
                if (left := self.by_app.get(event.app)) is not None and left.started is None and left.ended is None:
                    left.ended = self.now
            case e.AppUpdated(queue=str(path)):
                self._put_in(path, self.by_app[event.app])
            case e.GangCompleted():
                self._stop_gathering(self.by_app[event.app])
            case e.ReleaseRequested(reason=Reason.PREEMPTED):
                self.by_app[event.app].preemptions += 1
            case e.NodeAdded(node=node) | e.NodeChanged(node=node):
                self.capacity.move(self.now, self._nodes.get(node.id, {}), -1)
                self.capacity.move(self.now, node.capacity, 1)
                self._nodes[node.id] = node.capacity
            case e.NodeRemoved():
                self.capacity.move(self.now, self._nodes.pop(event.node, {}), -1)
        return intervals

    def _app_added(self, event: e.AppAdded) -> None:
        if (element := self._element_of(event)) is not None:
            job = self._elements.get(element[0], {}).get(element[1])
        elif (job := self.by_app.get(event.app)) is not None and not self._is_submitted_again(job, event):
            job = None
        if job is None:
            job = JobRecord(
                self._names.claim(event.app), event.queue, event.spec.user, self.now, waiting_since=self.now
            )
            self.jobs[job.name] = job
        elif job.started is None:
            job.ended = None
        elif job.interrupted_at is not None and job.waiting_since is None:
            job.waiting_since = self.now
        self.by_app[event.app] = job
        self._put_in(event.queue, job)
        job.gathering = event.spec.gang
        if job.user not in self.users:
            self.users[job.user] = QueueRecord()
        self.last_change = self.now

    def _element_of(self, event: e.AppAdded) -> tuple[int, int] | None:
        if ATTEMPT_TAG not in event.spec.tags:
            return None
        if self._bindings is None:
            bound = (each for each in self._turn_events if isinstance(each, e.AppBoundToJob))
            self._bindings = {each.app: (each.job, each.index) for each in bound}
        return self._bindings.get(event.app)

    def _bind(self, event: e.AppBoundToJob) -> None:
        """An element has waited since its array came, though it had no application."""
        job, elements = self.by_app[event.app], self._elements.setdefault(event.job, {})
        if event.index not in elements and job.started is None:
            job.arrival = job.waiting_since = min(job.arrival, self.job_arrivals.get(event.job, job.arrival))
        elements[event.index] = job

    def _set_waiting(self, number: int, indexes: Iterable[int], is_waiting: bool) -> None:
        for job in filter(None, map(self._elements.get(number, {}).get, indexes)):
            if job.started is not None and not job.running:
                job.waiting_since = (job.waiting_since or self.now) if is_waiting else None

    def _put_in(self, path: str, job: JobRecord) -> None:
        job.queue = path
        if path not in self.queues:
            self.queues[path] = QueueRecord()

    def _is_submitted_again(self, job: JobRecord, event: e.AppAdded) -> bool:
        """Then it keeps its age, on the application or on its asks. Any other use of a known id is a new job."""
        asks = (other.spec for other in self._turn_events if isinstance(other, e.AskAdded) and other.app == event.app)
        return any(0 < created <= job.arrival for created in (event.spec.created, *(ask.created for ask in asks)))

    def _began(self, interval: Interval, job: JobRecord) -> None:
        self._charge(interval, job, 1)
        if not interval.placeholder and (interval.earlier is None or interval.earlier.placeholder):
            job.running += 1
            if job.waiting_since is not None:
                job.waited_ms += self.now - job.waiting_since
                job.waiting_since, job.started, job.interrupted_at = None, self.now, None
        # With placeholders, gathering ends at their total or at the first real allocation.
        if (gang := job.gathering) is not None and not gang.direct and interval.earlier is None:
            if not interval.placeholder or fits(gang.total, job.held):
                self._stop_gathering(job)

    def _ended(self, interval: Interval, job: JobRecord) -> None:
        self._charge(interval, job, -1)
        if interval.placeholder or interval.goes_on:
            return
        job.running -= 1
        if interval.preempted or interval.ending in (Reason.NODE_REMOVED, Transition.REQUEUED):
            job.interrupted_at = self.now
        if not job.running:
            job.ended = self.last_change = self.now
            if job.interrupted_at == self.now:
                job.waiting_since = self.now

    def _charge(self, interval: Interval, job: JobRecord, sign: int) -> None:
        if not interval.placeholder:
            self.queues[job.queue].used.move(self.now, interval.resources, sign)
            self.users[job.user].used.move(self.now, interval.resources, sign)
        elif job.gathering is not None:
            self._hold_idle(job, interval.resources, sign)
            (add_to if sign > 0 else take_from)(job.held, interval.resources)

    def _stop_gathering(self, job: JobRecord) -> None:
        """What its placeholders hold no longer counts as idle."""
        self._hold_idle(job, job.held, -1)
        job.gathering, job.held = None, {}

    def _hold_idle(self, job: JobRecord, amounts: Resources, sign: int) -> None:
        for record in self.queues[job.queue], self.users[job.user]:
            record.partial.move(self.now, amounts, sign)
