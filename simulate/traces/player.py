"""A resource manager on a virtual clock: it submits a workload's jobs, runs them for their time, and ends them."""

import dataclasses
import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from itertools import count

from msgspec.structs import replace

from ...actors.scheduler import Scheduler
from ...events.commands import (
    AddAsk,
    BeginReconcile,
    Command,
    Confirm,
    EndReconcile,
    LoadConfig,
    Reason,
    Release,
    ReleaseAll,
    RemoveApp,
    SetOutcome,
)
from ...events.errors import MusterError
from ...events.events import (
    Allocated,
    AppState,
    AppStateChanged,
    AskEnded,
    AskRequeued,
    GangCompleted,
    GateKind,
    MixLearned,
    Rejected,
    ReleaseRequested,
    UsageCounted,
)
from ...events.format import FORMAT
from ...events.resources import Resources, shortfall
from ...events.turn import Continuation, Turn, encode
from ...state.model import FINISHED, App
from ...store.log import Log, Record
from .controls import in_force_on
from .job_player import JobPlayer
from .rows import CANCELLED, TIMED_OUT
from .tally import JobTally
from .unplayed import Unplayed
from .workload import AlikeMembers, ControlRequest, TraceJob, TraceWorkload

TURNS_PER_COMMIT = 2000
# With nothing running and nothing to come, only a timer can start a job. This long without a start is a standstill.
STANDSTILL_MS = 24 * 3_600_000
WIND_DOWN_MS = 60_000  # Lets the last applications pass from Completing to Completed.

_INTERRUPTIONS = (Reason.PREEMPTED, Reason.NODE_REMOVED)


class _Phase(IntEnum):
    """Within one instant."""

    OPEN = 0
    END = 1
    CHANGE = 2
    ARRIVE = 3


@dataclass(slots=True, eq=False)
class _Attempt:
    """A job from when it is submitted until it ends or, being a gang, loses a member and must start again."""

    job: TraceJob
    created: int  # Its age goes on its asks: on the application it would shorten the gang's timeout.
    asks: dict[str, tuple[AddAsk, AlikeMembers]] = field(default_factory=dict)
    gathered: list[Allocated] = field(default_factory=list)  # Members that wait for the rest of their gang.
    unfinished: int = 0
    admitted: bool = False  # It has been given room, or has stopped waiting for its gang.
    started: bool = False
    over: bool = False
    timed_out: bool = False
    numbers: "count[int]" = field(default_factory=count)


def play(
    log: Log, workload: TraceWorkload, on_progress: Callable[[int, int], None] | None = None, snapshots: bool = True
) -> tuple[JobTally, Unplayed]:
    """Into an empty log. `on_progress` is told how many jobs are done, and of how many."""
    if workload.usage or workload.mixes:
        _log_what_was_learned(log, workload)
    scheduler, tally = Scheduler(log, snapshots=snapshots), JobTally()
    scheduler.on_turn.append(tally.see_turn)
    return tally, TracePlayer(scheduler, workload, on_progress).play()


def _log_what_was_learned(log: Log, workload: TraceWorkload) -> None:
    """No command sets usage or a mix, so the log begins as if the scheduler had counted them before a restart."""
    earlier = Scheduler(log, snapshots=False)
    earlier.submit([command for command in workload.setup if isinstance(command, LoadConfig)], workload.start)
    earlier.commit()
    learned: list[UsageCounted | MixLearned] = [*workload.usage, *workload.mixes]
    counts = (count for count in learned if count.partition in earlier.state.partitions)
    turn = Turn(earlier.state.seq + 1, workload.start, Continuation(), [*counts], FORMAT)
    log.append([Record(turn.seq, turn.time, encode(turn))])


class TracePlayer:
    """Each arrival and each job's end is a turn of its own, and the scheduler settles before the next."""

    def __init__(
        self, scheduler: Scheduler, workload: TraceWorkload, on_progress: Callable[[int, int], None] | None = None
    ) -> None:
        self._scheduler = scheduler
        self._workload = workload
        self._on_progress = on_progress
        self._done = 0
        self._has_scripts = any(job.script for job in workload.jobs)
        self._now = self._last_action = workload.start
        self._agenda: list[tuple[int, _Phase, int, _Attempt | None, Callable[[], None]]] = []
        self._serials = count()
        self._attempts: dict[str, _Attempt] = {}
        self._turns: list[Turn] = []
        self._outbox: list[Command] = []
        self._running: dict[str, int] = {}  # The use of each key whose end is on the agenda.
        self._controls_after: dict[str, list[ControlRequest]] = {}  # By the job whose arrival they follow.
        self._committed_seq = 0
        self._unplayed = Unplayed()
        self._jobs = JobPlayer(lambda: scheduler.state, self._send, self._at_its_end, self._unplayed)

    def play(self) -> Unplayed:
        scheduler = self._scheduler
        scheduler.on_turn.append(self._turns.append)
        self._set_up()
        while self._step():
            self._settle()
            if scheduler.state.seq - self._committed_seq >= TURNS_PER_COMMIT:
                scheduler.commit()
                self._committed_seq = scheduler.state.seq
        for name in (*self._attempts, *self._jobs.waiting_apps()):
            app = scheduler.state.apps.get(name)
            holds_part = app is not None and any(app.only_holds_room(ask) for ask in app.asks.values())
            (self._unplayed.deadlocked if holds_part else self._unplayed.stuck).append(name)
            if app is not None and not holds_part and self._is_halted(app):
                self._unplayed.halted.append(name)
            elif app is not None and app.gate in (GateKind.DEPENDENCY, GateKind.DEPENDENCY_NEVER):
                self._unplayed.awaiting.append(name)
        scheduler.advance(self._now + WIND_DOWN_MS)
        scheduler.commit()
        scheduler.on_turn.remove(self._turns.append)
        return self._unplayed

    def _set_up(self) -> None:
        self._scheduler.submit([BeginReconcile(), EndReconcile()], self._now)
        for rejected in self._scheduler.submit(self._workload.setup, self._now).rejected:
            what = f"{rejected.kind} {rejected.id}".strip()
            raise MusterError(f"the scheduler refused the {what}: {rejected.reason}")
        for time, command in self._workload.changes:
            self._at(time, _Phase.CHANGE, None, partial(self._send, command))
        names = {job.app.id for job in self._workload.jobs}
        for request in self._workload.controls:
            if request.after_job in names:
                self._controls_after.setdefault(request.after_job, []).append(request)
            else:
                self._plan_control(request)
        backlog = [job for job in self._workload.jobs if job.waiting_since]
        for job in self._workload.jobs:
            if not job.waiting_since:
                self._at(job.arrival, _Phase.ARRIVE, None, partial(self._arrive, job))
            elif job is backlog[0]:
                self._at(job.arrival, _Phase.ARRIVE, None, partial(self._arrive_together, backlog))

    def _plan_control(self, request: ControlRequest) -> None:
        phase = _Phase.OPEN if request.opens_its_instant else _Phase.CHANGE
        self._at(request.time, phase, None, partial(self._send_controls, request.commands))

    def _send_controls(self, commands: Iterable[Command]) -> None:
        self._send(*map(self._jobs.addressed, commands))

    def _is_halted(self, app: App) -> bool:
        queue = self._scheduler.books.ledgers[app.spec.partition].queues[app.queue]
        return app.held is not None or queue.paused_by is not None

    def _at(self, time: int, order: _Phase, attempt: _Attempt | None, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (time, order, next(self._serials), attempt, action))

    def _at_its_end(self, time: int, action: Callable[[], None]) -> None:
        self._at(time, _Phase.END, None, action)

    def _send(self, *commands: Command) -> None:
        self._outbox += commands

    def _step(self) -> bool:
        """Move to the next timer or action. False when nothing more can happen."""
        agenda = self._agenda
        while agenda and (attempt := agenda[0][3]) and attempt.over:
            heapq.heappop(agenda)
        if not (agenda or self._attempts or self._jobs.unfinished):
            return False
        deadline = self._scheduler.next_deadline()
        if deadline is not None and deadline <= (agenda[0][0] if agenda else self._standstill()):
            self._now = max(self._now, deadline)
            return True
        if not agenda:
            return False
        time, _, _, _, action = heapq.heappop(agenda)
        self._now = self._last_action = max(self._now, time)
        action()
        return True

    def _standstill(self) -> int:
        """Timers may never run out, as those that count usage. A window's end, or an earliest start, is awaited."""
        drains = (drain for each in self._scheduler.state.partitions.values() for drain in each.drains.values())
        return max(self._last_action, self._jobs.latest_begin(), *(drain.end or 0 for drain in drains)) + STANDSTILL_MS

    def _settle(self) -> None:
        while True:
            if self._outbox:
                commands, self._outbox = self._outbox, []
                self._scheduler.submit(commands, self._now)
            self._scheduler.advance(self._now)
            self._react()
            if not self._outbox:
                return

    def _react(self) -> None:
        """Answer the turns since the last call. Nothing leaves this process, so they need not be durable yet."""
        placed: dict[_Attempt, list[Allocated]] = {}
        for turn in self._turns:
            for event in turn.events:
                if type(event) is Allocated:
                    if attempt := self._attempts.get(event.app):
                        placed.setdefault(attempt, []).append(event)
                elif type(event) is GangCompleted:  # After a Soft timeout it comes with no allocation.
                    if attempt := self._attempts.get(event.app):
                        placed.setdefault(attempt, [])
                elif type(event) is ReleaseRequested:
                    self._running.pop(event.key, None)
                    self._send(Confirm(event.key, event.use, event.reason))
                elif type(event) is AskEnded:
                    if event.reason is not Reason.REPLACED and event.reason is not Reason.STOPPED:
                        self._lost(event)
                elif type(event) is AppStateChanged:
                    self._state_changed(event)
                elif type(event) is AskRequeued:
                    self._running.pop(event.key, None)
                elif type(event) is Rejected and (attempt := self._attempts.get(event.app or event.id)):
                    self._rejected(attempt, event)
        if self._has_scripts:
            ended = self._jobs.ended
            self._jobs.react([event for turn in self._turns for event in turn.events], self._now)
            if self._jobs.ended != ended:
                self._report_progress()
        self._turns.clear()
        for attempt, allocations in placed.items():
            if not attempt.over:
                self._run(attempt, allocations)

    def _arrive_together(self, jobs: list[TraceJob]) -> None:
        """In one turn, or each would be served before those behind it were known."""
        for job in jobs:
            self._arrive(job)

    def _arrive(self, job: TraceJob, again: bool = False) -> None:
        for request in self._controls_after.pop(job.app.id, ()):
            self._plan_control(request)
        if job.script is not None:
            self._jobs.submit(job.script)
            self._send(*job.controls)
            return
        created = job.waiting_since or (job.arrival if again else 0)
        attempt = _Attempt(job, created, unfinished=sum(group.count for group in job.members))
        self._attempts[job.app.id] = attempt
        self._send(job.app, *job.controls)
        at_first = () if job.members_follow else (group for group in job.members if not group.after_start)
        self._ask_in_time(attempt, (*job.placeholders, *at_first))
        if job.give_up_after_ms is not None and not again:
            self._at(self._now + job.give_up_after_ms, _Phase.END, attempt, partial(self._give_up, attempt))

    def _admit(self, attempt: _Attempt) -> None:
        attempt.admitted = True
        job = attempt.job
        self._ask_in_time(attempt, (group for group in job.members if group.after_start or job.members_follow))

    def _ask_in_time(self, attempt: _Attempt, groups: Iterable[AlikeMembers]) -> None:
        by_delay: dict[int, list[AlikeMembers]] = {}
        for group in groups:
            by_delay.setdefault(group.delay_ms, []).append(group)
        self._ask(attempt, by_delay.pop(0, []))
        for delay, later in by_delay.items():
            self._at(self._now + delay, _Phase.ARRIVE, attempt, partial(self._ask_later, attempt, later))

    def _ask_later(self, attempt: _Attempt, groups: list[AlikeMembers]) -> None:
        job = attempt.job
        app = self._scheduler.state.apps.get(job.app.id)
        if app is None or app.state in FINISHED:  # It stood empty for long enough to be completed.
            self._send(replace(job.app, created=job.arrival, gang=None))
        self._ask(attempt, groups)

    def _ask(self, attempt: _Attempt, groups: list[AlikeMembers]) -> None:
        app = attempt.job.app.id
        for group in groups:
            for _ in range(group.count):
                ask = replace(group.ask, key=f"{app}/{next(attempt.numbers)}", app=app, created=attempt.created)
                attempt.asks[ask.key] = (ask, group)
                self._outbox.append(ask)
                if attempt.admitted and attempt.job.placeholders and not attempt.job.members_follow:
                    self._hand_over(app, ask.resources)

    def _hand_over(self, app_id: str, need: Resources) -> None:
        """A direct gang's placeholders shrink by what a later member needs."""
        attempt, app = self._attempts[app_id], self._scheduler.state.apps.get(app_id)
        for key, (ask, group) in list(attempt.asks.items()):
            if need and ask.placeholder and ask.resources and app is not None and key in app.asks:
                left, need = shortfall(ask.resources, need), shortfall(need, ask.resources)
                attempt.asks[key] = (replace(ask, resources=left), group)
                self._send(attempt.asks[key][0] if left else Release(key))

    def _run(self, attempt: _Attempt, allocations: list[Allocated]) -> None:
        """Start what has been placed. The members of a direct gang start when it is complete."""
        app = self._scheduler.state.apps.get(attempt.job.app.id)
        if app is None:
            return
        if app.gang_complete:
            allocations, attempt.gathered = attempt.gathered + allocations, []
        ending: dict[int, list[Allocated]] = {}
        for allocation in allocations:
            live = app.asks.get(allocation.key)
            if live is None or live.use != allocation.use or live.release is not None or live.spec.placeholder:
                continue
            if app.gathers_members:
                attempt.gathered.append(allocation)
            else:
                self._running[allocation.key] = allocation.use
                ending.setdefault(attempt.asks[allocation.key][1].run_ms, []).append(allocation)
        for run_ms, together in ending.items():
            attempt.started = True
            self._at(self._now + run_ms, _Phase.END, attempt, partial(self._end, attempt, together))
            if 0 < (limit := _limit_from_queue(attempt.job, app)) < run_ms:
                self._at(self._now + limit, _Phase.END, attempt, partial(self._cut, attempt, together))
        if app.gang_complete and not attempt.admitted:
            self._admit(attempt)

    def _cut(self, attempt: _Attempt, allocations: list[Allocated]) -> None:
        """Unless its limit has been updated meanwhile, which its recorded run time allows for."""
        app = self._scheduler.state.apps.get(attempt.job.app.id)
        if app is None or app.limit_updated:
            return
        running = (each for each in allocations if self._running.get(each.key) == each.use)
        if bound := [each for each in running if not attempt.asks[each.key][0].time_limit_ms]:
            if not attempt.timed_out:
                self._unplayed.cut.append(app.spec.id)
            attempt.timed_out = True
            self._end(attempt, bound)

    def _end(self, attempt: _Attempt, allocations: list[Allocated]) -> None:
        ended = [allocation for allocation in allocations if self._running.get(allocation.key) == allocation.use]
        for allocation in ended:
            del self._running[allocation.key]
        attempt.unfinished -= len(ended)
        if attempt.unfinished:
            self._outbox.extend(Release(allocation.key, allocation.use) for allocation in ended)
        else:
            self._finish(attempt)

    def _finish(self, attempt: _Attempt) -> None:
        job = attempt.job
        if outcome := TIMED_OUT if attempt.timed_out else job.outcome:
            self._send(SetOutcome(job.app.id, outcome))
        self._send(ReleaseAll(job.app.id))
        self._close(attempt)

    def _lost(self, event: AskEnded) -> None:
        attempt = self._attempts.get(event.app)
        if attempt is None or event.key not in attempt.asks:
            return
        ask, group = attempt.asks[event.key]
        self._running.pop(event.key, None)
        if event.reason not in _INTERRUPTIONS or (ask.placeholder and attempt.admitted):
            return
        if not group.comes_back:
            attempt.unfinished -= 1
            if not attempt.unfinished:
                self._finish(attempt)
        elif attempt.admitted and self._breaks_its_gang(attempt, ask):
            self._stop(attempt)
            self._send(RemoveApp(event.app))
            job = dataclasses.replace(attempt.job, controls=in_force_on(self._scheduler.state, event.app))
            self._at(self._now, _Phase.CHANGE, None, partial(self._arrive, job, again=True))
        else:
            again = replace(ask, node="", devices=(), created=attempt.job.arrival)
            attempt.asks[event.key] = (again, group)
            self._send(again)

    def _breaks_its_gang(self, attempt: _Attempt, lost: AddAsk) -> bool:
        """Not if it was surplus: its group still has as many running as the gang needs."""
        group, minimum = lost.task_group, attempt.job.gang_minimum
        if not (group and minimum):
            return False
        needed = sum(some.count for some in minimum if some.ask.task_group == group)
        running = sum(key in self._running and ask.task_group == group for key, (ask, _) in attempt.asks.items())
        return lost.originator or running < needed

    def _state_changed(self, event: AppStateChanged) -> None:
        attempt = self._attempts.get(event.app)
        if attempt is None:
            return
        if event.state is AppState.FAILING:
            self._unplayed.failed.append(event.app)
            self._close(attempt)
        elif event.state is AppState.ACCEPTED and not attempt.admitted:
            app = self._scheduler.state.apps.get(event.app)
            if app is not None and app.gang_timed_out:  # A Soft gang goes on without its placeholders.
                self._admit(attempt)

    def _rejected(self, attempt: _Attempt, event: Rejected) -> None:
        if event.kind in ("app", "ask"):
            self._unplayed.rejected[attempt.job.app.id] = event.reason
            if event.kind == "ask":
                self._send(RemoveApp(attempt.job.app.id))
            self._close(attempt)

    def _give_up(self, attempt: _Attempt) -> None:
        if not attempt.started:
            name = attempt.job.app.id
            self._outbox += [SetOutcome(name, CANCELLED), RemoveApp(name)]
            self._unplayed.withdrawn.append(name)
            self._close(attempt)

    def _stop(self, attempt: _Attempt) -> None:
        attempt.over = True
        del self._attempts[attempt.job.app.id]

    def _close(self, attempt: _Attempt) -> None:
        self._stop(attempt)
        self._done += 1
        self._report_progress()

    def _report_progress(self) -> None:
        if self._on_progress:
            self._on_progress(self._done + self._jobs.ended, len(self._workload.jobs))


def _limit_from_queue(job: TraceJob, app: App) -> int:
    """0 unless it is one that the job's run times do not allow for yet."""
    limit = app.spec.time_limit_ms
    is_new = not job.app.time_limit_ms and (job.cut_below_ms is None or limit < job.cut_below_ms)
    return limit if is_new else 0
