"""Plays the jobs that the scheduler itself carries through elements, gates and attempts, as their manager would."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from ...events import commands as c
from ...events import events as e
from ...state.model import App, Cluster, app_id_of
from .rows import TIMED_OUT
from .unplayed import Unplayed
from .workload import Intervention, JobScript, ScriptedRun


@dataclass(slots=True, eq=False)
class _JobInPlay:
    script: JobScript
    runs_done: Counter[int] = field(default_factory=Counter)  # By element, as are the rest.
    interruptions: Counter[int] = field(default_factory=Counter)  # Of its present run.
    running: dict[int, int] = field(default_factory=dict)  # The attempt whose end is planned.
    due: dict[int, deque[tuple[bool, int]]] = field(default_factory=dict)  # Interventions that it is not ready for.


class JobPlayer:
    def __init__(
        self,
        state: Callable[[], Cluster],
        send: Callable[..., None],
        at: Callable[[int, Callable[[], None]], None],
        unplayed: Unplayed,
    ) -> None:
        self._state, self._send, self._at, self._unplayed = state, send, at, unplayed
        self._jobs: dict[int, _JobInPlay] = {}
        self.unfinished: dict[int, None] = {}

    @property
    def ended(self) -> int:
        return len(self._jobs) - len(self.unfinished)

    def submit(self, script: JobScript) -> None:
        progress = self._jobs[script.spec.number] = _JobInPlay(script)
        self.unfinished[script.spec.number] = None
        self._send(script.spec, *script.so_far)
        for each in script.interventions:
            self._at(each.time, partial(self._intervene, progress, each))

    def addressed(self, command: c.Command) -> c.Command:
        """A control on an array, `#17`, is for whichever element is in line."""
        if isinstance(command, c.HoldApp | c.UpdateApp) and command.app[:1] == "#" and command.app[1:].isdecimal():
            job = self._state().jobs.get(int(command.app[1:]))
            if job is not None and job.spec.indexes and job.in_line is not None:
                return replace(command, app=job.app_id(job.in_line))
        return command

    def latest_begin(self) -> int:
        jobs = self._state().jobs
        return max((jobs[number].spec.begin for number in self.unfinished if number in jobs), default=0)

    def waiting_apps(self) -> Iterator[str]:
        jobs = [self._state().jobs[number] for number in self.unfinished]
        return (job.app_id(index) for job in jobs for index in job.live)

    def react(self, events: list[e.Event], now: int) -> None:
        """The state is already past these events."""
        apps, ready = self._state().apps, dict[_JobInPlay, dict[int, None]]()
        for event in events:
            if isinstance(event, e.Allocated | e.GangCompleted):
                if (app := apps.get(event.app)) is not None and app.job and app.gang_complete and app.running:
                    self._start(app, now)
            elif isinstance(event, e.ReleaseRequested | e.AskEnded) and event.reason is not c.Reason.STOPPED:
                if (app := apps.get(event.app)) is not None and app.job and app.gang_complete:
                    self._stop_the_rest(app, event.key)
            elif isinstance(event, e.JobEvent):
                progress = self._jobs[event.job]
                ready.setdefault(progress, {}).update(dict.fromkeys(self._follow(progress, event)))
            elif isinstance(event, e.Rejected) and event.kind in ("app", "job"):
                self._see_refusal(event)
        for progress, indexes in ready.items():
            self._act(progress, indexes)

    def _follow(self, progress: _JobInPlay, event: e.JobEvent) -> Iterable[int]:
        """Gives the elements that may be ready for an intervention now."""
        match event:
            case e.AttemptEnded():
                if progress.running.get(event.index) == event.last_started:
                    del progress.running[event.index]
                    progress.interruptions[event.index] += 1
                return (event.index,)
            case e.ElementsDropped():
                return event.indexes or list(progress.due)
            case e.ElementsRequeued():
                self.unfinished[event.job] = None
                for index in event.indexes:
                    self._unplayed.rejected.pop(app_id_of(progress.script.spec, index), None)
                return event.indexes
            case e.JobEnded():
                self.unfinished.pop(event.job, None)
                if not progress.due and not progress.runs_done and event.outcome.status == c.CANCELLED:
                    never_ran = (app_id_of(progress.script.spec, index) for index in progress.script.runs)
                    self._unplayed.rejected.update(dict.fromkeys(never_ran, event.outcome.message))
        return ()

    def _see_refusal(self, event: e.Rejected) -> None:
        for number in [number for number in self.unfinished if number not in self._state().jobs]:
            spec = self._jobs[number].script.spec
            names = [app_id_of(spec, index) for index in spec.indexes or (c.NO_INDEX,)]
            if event.id == (str(number) if event.kind == "job" else names[0]):
                del self.unfinished[number]
                self._unplayed.rejected.update(dict.fromkeys(names, event.reason))

    def _start(self, app: App, now: int) -> None:
        progress, index = self._jobs[app.job], app.index
        attempt = int(app.spec.tags[c.ATTEMPT_TAG])
        if progress.running.get(index) == attempt:
            return
        if index in progress.running:  # Its end has yet to be seen.
            progress.interruptions[index] += 1
        progress.running[index] = attempt
        run = progress.script.run(index, progress.runs_done[index])
        run_ms, limit = run.length(progress.interruptions[index]), app.spec.time_limit_ms
        is_new_limit = not (progress.script.spec.app.time_limit_ms or app.limit_updated) and limit != run.limit_ms
        is_cut = is_new_limit and 0 < limit < run_ms
        self._at(
            now + (limit if is_cut else run_ms), partial(self._end, progress, index, attempt, None if is_cut else run)
        )

    def _end(self, progress: _JobInPlay, index: int, attempt: int, run: ScriptedRun | None) -> None:
        """With no `run`, it has reached a time limit that it did not have in the log."""
        if progress.running.get(index) != attempt:
            return
        spec = progress.script.spec
        del progress.running[index]
        if run is None:
            if (name := app_id_of(spec, index)) not in self._unplayed.cut:
                self._unplayed.cut.append(name)
        else:
            progress.runs_done[index] += 1
            progress.interruptions.pop(index, None)
            if run.is_last and run.outcome.status != c.SUCCEEDED and spec.retries:
                self._send(c.CancelJob(spec.number, (index,)))  # That takes only the retries that it has left.
        self._send(c.EndAttempt(spec.number, index, attempt, TIMED_OUT if run is None else run.outcome))

    def _stop_the_rest(self, app: App, lost: str) -> None:
        if any(key != lost for key in app.asks) and (lost not in app.asks or app.asks[lost].release):
            attempt = int(app.spec.tags[c.ATTEMPT_TAG])
            self._send(c.EndAttempt(app.job, app.index, attempt, c.Outcome(c.PREEMPTED)))

    def _intervene(self, progress: _JobInPlay, intervention: Intervention) -> None:
        for index, runs in intervention.runs_before.items():
            progress.due.setdefault(index, deque()).append((intervention.requeues, runs))
        self._act(progress, intervention.runs_before)

    def _act(self, progress: _JobInPlay, indexes: Iterable[int]) -> None:
        """A requeue waits for its element's end, and a cancellation for the runs that came before it."""
        if (job := self._state().jobs.get(progress.script.spec.number)) is None:
            return
        cancelled, requeued = list[int](), list[int]()
        for index in [index for index in indexes if index in progress.due]:
            due, has_ended = progress.due[index], index in job.ended
            while due and (has_ended or (not due[0][0] and progress.runs_done[index] >= due[0][1])):
                requeues, _ = due.popleft()
                if requeues or not (has_ended or index in progress.running):
                    (requeued if requeues else cancelled).append(index)
                    break
            if not due:
                del progress.due[index]
        if cancelled:
            self._send(c.CancelJob(job.spec.number, tuple(cancelled)))
            self._unplayed.withdrawn += [job.app_id(index) for index in cancelled if index not in progress.script.runs]
        if requeued:
            self._send(c.RequeueJob(job.spec.number, tuple(requeued)))
