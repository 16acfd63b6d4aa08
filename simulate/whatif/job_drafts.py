"""The jobs of a log, gathered with each element's runs until they can be written down to be played."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import median_low

from msgspec.structs import replace

from ...events import commands as c
from ...events import events as e
from ...policy.rules.dependencies import verdict
from ...replay.intervals import Interval
from ...state.jobs import apply_to_job
from ...state.model import Cluster, Job
from ..traces.workload import AlikeMembers, Intervention, JobScript, ScriptedRun, TraceJob
from .drafts import ASSUMED_RUN, Draft

_SUCCEEDED = c.Outcome(c.SUCCEEDED)


@dataclass(slots=True)
class _Element:
    draft: Draft  # Of its latest application.
    runs: list[ScriptedRun] = field(default_factory=list)
    interrupted_after: list[int] = field(default_factory=list)  # The attempts at the run that is to come.
    started_at: int | None = None
    lost_its_room: bool = False

    def end_attempt(self, now: int, outcome: c.Outcome, is_last: bool) -> None:
        run_ms = 0 if self.started_at is None else now - self.started_at
        if self.lost_its_room and outcome.status == c.PREEMPTED:
            self.interrupted_after.append(run_ms)
        else:
            limit = self.draft.limit_ms
            self.runs.append(ScriptedRun(run_ms, replace(outcome, at=0), is_last, limit, tuple(self.interrupted_after)))
            self.interrupted_after = []
        self.started_at, self.lost_its_room = None, False


@dataclass(slots=True, eq=False)
class JobDraft:
    spec: c.AddJob
    arrival: int
    indexes: frozenset[int]
    carried: bool = False
    so_far: list[c.Command] = field(default_factory=list)
    elements: dict[int, _Element] = field(default_factory=dict)  # Those that have had an application.
    interventions: list[Intervention] = field(default_factory=list)
    has_ended: bool = False

    @property
    def first(self) -> Draft:
        return next(iter(self.elements.values())).draft

    def job(self, usual_run_ms: int, doubts: Counter[str]) -> TraceJob:
        first, spec = self.first, self.spec
        own = [run.run_ms for element in self.elements.values() for run in element.runs]
        usual = median_low(own) if own else usual_run_ms
        assumed = ScriptedRun(min(usual, first.limit_ms or usual), _SUCCEEDED, True, first.limit_ms)
        runs = {index: tuple(each.runs) for index, each in self.elements.items() if each.runs}
        for index, each in self.elements.items():
            if each.interrupted_after:
                unfinished = ScriptedRun(
                    assumed.run_ms, _SUCCEEDED, True, first.limit_ms, tuple(each.interrupted_after)
                )
                runs[index] = (*each.runs, unfinished)
        doubts[ASSUMED_RUN] += len(self.indexes) - sum(bool(each.runs) for each in self.elements.values())
        name = first.record.name if spec.app.id and not spec.indexes else ""
        tags = {tag: value for tag, value in spec.app.tags.items() if tag != c.FORCE_TAG}
        spec = replace(spec, app=replace(spec.app, id=name, tags=tags))
        names = tuple(each.draft.record.name for each in self.elements.values())
        return TraceJob(
            replace(spec.app, id=names[0]),
            self.arrival,
            tuple(AlikeMembers(ask, 1) for ask in spec.asks),
            controls=tuple(command for each in self.elements.values() for command in each.draft.controls),
            waiting_since=spec.app.created if self.carried else 0,
            script=JobScript(spec, names, runs, assumed, tuple(self.interventions), tuple(self.so_far)),
        )


class JobDrafts:
    """An application is played by itself if its job began as an earlier release's, or had ended before the period."""

    def __init__(self) -> None:
        self.by_number: dict[int, JobDraft] = {}
        self.by_name: dict[str, JobDraft] = {}  # By the names of its elements' records.
        self._state = Cluster()  # With jobs only.
        self._by_app: dict[str, _Element] = {}

    def resume(self, state: Cluster, now: int) -> None:
        for number, job in sorted(state.jobs.items()):
            parts = {"backlog": dict(job.backlog), "live": dict(job.live), "ended": dict(job.ended)}
            self._state.jobs[number] = replace(job, **parts)
            if job.outcome is None and job.live:
                self._carry(job, now)

    def _carry(self, job: Job, now: int) -> None:
        """Elements that ended badly are kept, since they decide how the array ends and may be requeued."""
        number = job.spec.number
        bad = tuple(index for index, end in job.ended.items() if end.outcome.status != c.SUCCEEDED)
        indexes = tuple(sorted((*job.backlog, *job.live, *bad))) if job.spec.indexes else ()
        app = replace(job.spec.app, created=job.submitted)
        draft = self._add(replace(job.spec, app=app, indexes=indexes, after=job.awaits), now)
        draft.carried = True
        draft.so_far += [c.CancelJob(number, bad)] * bool(bad)

    def _add(self, spec: c.AddJob, now: int) -> JobDraft:
        after = tuple(each for each in spec.after if self._is_played(each))
        draft = JobDraft(replace(spec, after=after), now, frozenset(spec.indexes or (c.NO_INDEX,)))
        self.by_number[spec.number] = draft
        return draft

    def _is_played(self, dependency: c.Dependency) -> bool:
        draft = self.by_number.get(dependency.job)
        return draft is not None and (dependency.index is None or dependency.index in draft.indexes)

    def in_line(self) -> dict[str, str]:
        """For the application that stands for each array's backlog, what a control calls that array in the play."""
        jobs = (self._state.jobs.get(number) for number, each in self.by_number.items() if not each.has_ended)
        arrays = (job for job in jobs if job and job.spec.indexes)
        return {job.app_id(job.in_line): f"#{job.spec.number}" for job in arrays if job.in_line is not None}

    def bind(self, event: e.AppBoundToJob, draft: Draft) -> None:
        if (job := self.by_number.get(event.job)) is not None and event.index in job.indexes:
            element = self._by_app[event.app] = job.elements.setdefault(event.index, _Element(draft))
            element.draft, self.by_name[draft.record.name] = draft, job

    def unbind(self, app: str) -> None:
        self._by_app.pop(app, None)

    def follow(self, interval: Interval, now: int) -> None:
        if (element := self._by_app.get(interval.app)) is None:
            return
        if interval.end is not None:
            is_lost = interval.preempted or interval.ending is c.Reason.NODE_REMOVED
            element.lost_its_room |= is_lost and not interval.placeholder
        elif not interval.placeholder and element.started_at is None:
            element.started_at = now
            if interval.ask.node and (job := self.by_name[element.draft.record.name]).arrival == now:
                job.so_far += _as_found_running(job, element, interval)

    def see(self, event: e.JobEvent, now: int, is_adopted: bool = False) -> None:
        if isinstance(event, e.JobAdded):
            if not is_adopted:
                self._add(event.spec, now)
        elif (draft := self.by_number.get(event.job)) is not None:
            self._see(draft, self._state.jobs[event.job], event, now)
        self._state.time = now
        apply_to_job(self._state, event)

    def _see(self, draft: JobDraft, job: Job, event: e.JobEvent, now: int) -> None:
        match event:
            case e.AttemptEnded() if event.index in draft.indexes:
                element = draft.elements.get(event.index)
                if element is not None and element.started_at is not None:
                    is_retry = event.next is None or event.next.failures > job.live[event.index].failures
                    outcome = event.outcome if is_retry and event.outcome else c.Outcome(c.PREEMPTED)
                    element.end_attempt(now, outcome, event.next is None)
                elif event.next is None and event.outcome and event.last_started and now == draft.arrival:
                    draft.so_far.append(c.EndAttempt(event.job, event.index, event.last_started, event.outcome))
                elif event.next is None:
                    self._withdraw(draft, job, (event.index,), now)
            case e.ElementsDropped():
                self._withdraw(draft, job, event.indexes or job.backlog, now)
            case e.ElementsRequeued():
                draft.has_ended = False
                _intervene(draft, True, event.indexes, now)
            case e.DependenciesMet() if not all(map(self._is_played, event.met)) and now > draft.arrival:
                draft.spec = replace(draft.spec, begin=max(draft.spec.begin, now))
            case e.JobEnded():
                draft.has_ended = True

    def _withdraw(self, draft: JobDraft, job: Job, indexes: Iterable[int], now: int) -> None:
        """Unless it was for a dependency, which the play judges for itself."""
        verdicts = (verdict(each, job, job.in_line, self._state.jobs) for each in job.awaits if self._is_played(each))
        if job.spec.keeps_waiting or False not in verdicts:
            _intervene(draft, False, indexes, now)

    def end_running_work(self, now: int) -> None:
        for element in self._by_app.values():
            if element.started_at is not None:
                element.end_attempt(now + 1, _SUCCEEDED, True)  # After all that did end at that instant.


def _as_found_running(job: JobDraft, element: _Element, interval: Interval) -> Iterator[c.Command]:
    index = next(index for index, each in job.elements.items() if each is element)
    yield c.ReportAttempt(job.spec.number, index, 1, interval.node)
    if interval.ask.time_limit_ms:  # What it has left.
        yield c.UpdateApp(element.draft.record.name, time_limit_ms=interval.ask.time_limit_ms, as_operator=True)


def _intervene(draft: JobDraft, requeues: bool, indexes: Iterable[int], now: int) -> None:
    elements, all_so_far = draft.elements, draft.interventions
    runs = {index: len(elements[index].runs) if index in elements else 0 for index in indexes if index in draft.indexes}
    if not (all_so_far and (all_so_far[-1].time, all_so_far[-1].requeues) == (now, requeues)):
        all_so_far.append(Intervention(now, requeues, {}))
    all_so_far[-1].runs_before.update(runs)
