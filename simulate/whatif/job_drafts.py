"""The jobs of a log, gathered with each element's runs until they can be written down to be played."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import median_low

from msgspec.structs import replace

from ...events import commands as c
from ...events import events as e
from ...policy.rules.dependencies import CORRESPONDING, SINGLETON, START, begin_after, readiness, verdict
from ...policy.rules.jobs import cancellation
from ...replay.intervals import Interval
from ...state.jobs import apply_to_job
from ...state.model import Cluster, ElementEnd, Job, app_id_of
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
    changed_at: int = 0  # When it was last given dependencies.
    left_out: tuple[int, ...] = ()  # Elements that succeeded before the period, until one is needed.
    ended_before: int = 0  # How many of `indexes` did.

    @property
    def first(self) -> Draft:
        return next(iter(self.elements.values())).draft

    @property
    def name(self) -> str:
        return self.first.record.name if self.elements else app_id_of(self.spec, min(self.indexes))

    @property
    def queue(self) -> str:
        return self.first.record.queue if self.elements else self.spec.app.queue

    def bring_back_all(self) -> None:
        """Last first, so that none has to be in line before it is ended."""
        back, self.left_out = self.left_out, ()
        if self.spec.indexes:
            self.spec = replace(self.spec, indexes=tuple(sorted({*self.spec.indexes, *back})))
        self.so_far[:0] = (c.EndAttempt(self.spec.number, index, 1, _SUCCEEDED) for index in sorted(back, reverse=True))
        self.ended_before += len(set(back) - self.indexes)
        self.indexes |= set(back)

    def job(self, usual_run_ms: int, doubts: Counter[str]) -> TraceJob:
        if not self.elements:
            return self._as_ended()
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
        ran = sum(bool(each.runs) for each in self.elements.values())
        doubts[ASSUMED_RUN] += len(self.indexes) - self.ended_before - ran
        name = first.record.name if spec.app.id and not spec.indexes else ""
        tags = {tag: value for tag, value in spec.app.tags.items() if tag != c.FORCE_TAG}
        spec = replace(spec, app=replace(spec.app, id=name, tags=tags), title=spec.title or spec.app.id)
        names = tuple(each.draft.record.name for each in self.elements.values())
        return TraceJob(
            replace(spec.app, id=names[0]),
            self.arrival,
            tuple(AlikeMembers(ask, 1) for ask in spec.asks),
            controls=tuple(command for each in self.elements.values() for command in each.draft.controls),
            waiting_since=spec.app.created if self.carried else 0,
            script=JobScript(spec, names, runs, assumed, tuple(self.interventions), tuple(self.so_far)),
        )

    def _as_ended(self) -> TraceJob:
        """It ended before the period, and is there only to be awaited."""
        app = replace(self.spec.app, id="", tags=self.spec.app.tags | {c.FORCE_TAG: "true"})
        script = JobScript(
            replace(self.spec, app=app), (), {}, ScriptedRun(0, _SUCCEEDED, True, 0), (), (*self.so_far,)
        )
        return TraceJob(
            replace(app, id=f"#{self.spec.number}"), self.arrival, (), waiting_since=app.created, script=script
        )


class JobDrafts:
    """An application is played by itself if its job began as an earlier release's."""

    def __init__(self) -> None:
        self.by_number: dict[int, JobDraft] = {}
        self.by_name: dict[str, JobDraft] = {}  # By the names of its elements' records.
        self._state = Cluster()  # With jobs only.
        self._by_app: dict[str, _Element] = {}
        self._updates: list[c.UpdateJob] = []
        self._start = 0  # Of the period.
        self._ended_before: dict[int, Job] = {}  # Each is played only if it is awaited or requeued.
        self.added_now: set[int] = set()  # In this turn.

    def resume(self, state: Cluster, now: int) -> None:
        self._start = now
        for number, job in sorted(state.jobs.items()):
            parts = {"backlog": dict(job.backlog), "live": dict(job.live), "ended": dict(job.ended)}
            self._state.jobs[number] = replace(job, **parts)
            if job.outcome is not None:
                self._ended_before[number] = job
            elif job.live:
                self._carry(job)
        for number, draft in list(self.by_number.items()):
            self._set_dependencies(draft, self._state.jobs[number])
            # It may await later jobs, and a singleton must see them: so it waits until all are there.
            if any(each.on is SINGLETON or each.job > number for each in draft.spec.after):
                self._updates.append(self._put_off(draft))

    def take_updates(self) -> list[c.UpdateJob]:
        """Those since the last call, as they are played."""
        updates, self._updates = self._updates, []
        return updates

    def _carry(self, job: Job) -> JobDraft:
        """Elements that ended badly are kept, since they decide how the array ends and may be requeued."""
        number = job.spec.number
        bad = tuple(index for index, end in job.ended.items() if end.outcome.status != c.SUCCEEDED)
        indexes = tuple(sorted((*job.backlog, *job.live, *bad))) if job.spec.indexes else ()
        app = replace(job.spec.app, created=job.submitted)
        draft = self._add(replace(job.spec, app=app), self._start)
        if job.spec.indexes and indexes:
            draft.spec, draft.indexes = replace(draft.spec, indexes=indexes), frozenset(indexes)
        draft.carried, draft.ended_before = True, len(bad)
        draft.left_out = tuple(job.ended.keys() - bad)
        draft.so_far += [c.CancelJob(number, bad if job.spec.indexes else ())] * bool(bad)
        return draft

    def _add(self, spec: c.AddJob, now: int) -> JobDraft:
        draft = JobDraft(replace(spec, after=()), now, frozenset(spec.indexes or (c.NO_INDEX,)))
        self.by_number[spec.number] = draft
        return draft

    def _put_off(self, draft: JobDraft) -> c.UpdateJob:
        """It cannot start as it arrives. This update, at the same instant, gives it what it really waits for."""
        spec = draft.spec
        draft.spec = replace(spec, after=(), begin=max(spec.begin, draft.arrival + 1))
        return c.UpdateJob(spec.number, begin=spec.begin, after=spec.after, either=spec.either)

    def _set_dependencies(self, draft: JobDraft, job: Job) -> None:
        draft.changed_at = draft.arrival
        after, begin = self._dependencies_of(job)
        draft.spec = replace(draft.spec, after=after, begin=begin or draft.spec.begin)

    def _dependencies_of(self, job: Job) -> tuple[tuple[c.Dependency, ...], int]:
        """Those that the play is to judge, and any later start that the others bring."""
        jobs = self._state.jobs
        met = [each for each in job.awaits if verdict(each, job, None, jobs)]
        settled = [each for each in met if not self._is_played(each) or self._started_before(each)]
        if settled and job.spec.either:
            return (), begin_after(met, job, jobs)
        rest = (self._made_playable(each, job) for each in job.awaits if each not in settled)
        return tuple(filter(self._is_played, rest)), begin_after(settled, job, jobs) if settled else 0

    def _started_before(self, dependency: c.Dependency) -> bool:
        """In the play it starts again, so a delay would run from too late."""
        if dependency.on is not START or not self.by_number[dependency.job].carried:
            return False
        return (self._state.jobs[dependency.job].last_start or 0) < self._start

    def _made_playable(self, dependency: c.Dependency, job: Job) -> c.Dependency:
        """Brings into the play what it awaits from before the period."""
        number = dependency.job
        if dependency.on is SINGLETON:
            return dependency
        if number not in self._state.jobs and number not in self.by_number:  # Forgotten, so it is never met.
            spec = replace(job.spec, number=number, indexes=(), throttle=0)
            self._carry(Job(spec, job.submitted, (), {}, ended={c.NO_INDEX: ElementEnd(cancellation(), 0, 0)}))
        if number not in self._state.jobs:
            return c.Dependency(number)
        if number in self._ended_before or dependency.on is CORRESPONDING or dependency.index is not None:
            self._bring_back(number)
        return dependency

    def _bring_back(self, number: int) -> None:
        """The job, or those of its elements, that ended before the period."""
        if (ended := self._ended_before.pop(number, None)) is not None:
            self._carry(ended).has_ended = True
        if (draft := self.by_number.get(number)) is not None:
            draft.bring_back_all()

    def _is_played(self, dependency: c.Dependency) -> bool:
        if (draft := self.by_number.get(dependency.job)) is None:
            return dependency.on is SINGLETON
        return dependency.index is None or dependency.index in draft.indexes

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

    def keep_devices(self, ask: c.AddAsk, now: int) -> None:
        """Of a member that was found running."""
        if (element := self._by_app.get(ask.app)) and (job := self.by_name[element.draft.record.name]).arrival == now:
            name = element.draft.record.name
            job.so_far.append(replace(ask, key=name + ask.key.removeprefix(ask.app), app=name))

    def see(self, event: e.JobEvent, now: int, is_adopted: bool = False) -> None:
        if isinstance(event, e.ElementsRequeued):
            self._bring_back(event.job)
        if (draft := self.by_number.get(event.job)) is not None:
            self._see(draft, self._state.jobs[event.job], event, now)
        self._state.time = now
        apply_to_job(self._state, event)
        if isinstance(event, e.JobAdded) and not is_adopted:
            self.added_now.add(event.job)
            self._set_dependencies(self._add(event.spec, now), self._state.jobs[event.job])
        elif isinstance(event, e.JobUpdated) and draft is not None:
            self._update(draft, self._state.jobs[event.job], event)

    def _update(self, draft: JobDraft, job: Job, event: e.JobUpdated) -> None:
        if event.job in self.added_now and all(each.job != event.job for each in self._updates):
            self._updates.append(self._put_off(draft))  # It must not start between the two.
        after, begin = None, 0
        if event.after is not None:
            draft.changed_at = self._state.time
            after, begin = self._dependencies_of(job)
        title = None if event.title is None else event.title or job.spec.app.id
        self._updates.append(c.UpdateJob(event.job, title, event.throttle, begin or event.begin, after, event.either))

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
            case e.DependenciesMet() if now > draft.changed_at and self._is_met_outside_the_play(job, event):
                after = () if job.spec.either else draft.spec.after
                draft.spec = replace(draft.spec, after=after, begin=max(draft.spec.begin, event.begin, now))
            case e.JobEnded():
                draft.has_ended = True

    def _is_met_outside_the_play(self, job: Job, event: e.DependenciesMet) -> bool:
        """By a job that began under an earlier release. Those from before the period are settled at once."""
        others = [each for each in event.met if not self._is_played(each)]
        return any(verdict(each, job, None, self._state.jobs) for each in others)

    def _withdraw(self, draft: JobDraft, job: Job, indexes: Iterable[int], now: int) -> None:
        """Unless it was for a dependency, which the play judges for itself."""
        played = replace(job, awaits=tuple(filter(self._is_played, job.awaits)))
        if played.awaits and not job.spec.keeps_waiting:
            indexes = [index for index in indexes if readiness(played, index, self._state.jobs) is not False]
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
