"""The jobs' actor: it makes an application for each attempt at each element, and opens its gate when it may start.

Of an array's elements that have not started, only the first has an application. The next is made in the turn in which
that one is given room, so the pass sees no difference, and an array of any length costs the books one waiting job.
"""

from msgspec.structs import astuple, replace

from ..events import commands as c
from ..events import events as e
from ..events.bounds import MAX_ELEMENTS
from ..events.config import DEFAULT_PARTITION
from ..policy.rules import dependencies
from ..policy.rules import jobs as rules
from ..policy.rules.controls import bad_signature
from ..state.model import FINISHED, NEW, App, Cluster, Job, app_id_of, element_name
from . import messages as m
from .base import Actor, Directory, handles

# Beyond either, the jobs that ended first are left to the log.
KEPT_ENDED_JOBS, KEPT_ENDED_ELEMENTS = 10_000, 2 * MAX_ELEMENTS


class JobsActor(Actor):
    def __init__(self, directory: Directory, state: Cluster) -> None:
        super().__init__(directory)
        self.state = state  # It reads applications, and changes only jobs.
        self._entering: set[int] = set()  # An application of theirs is on its way, and nothing else is begun meanwhile.
        self._dependants: dict[int, set[int]] = {}  # Singletons are under 0.
        self._namesakes: dict[tuple[str, str], dict[int, Job]] = {}  # Of those that have not ended.
        self._ended_jobs = self._ended_elements = 0
        for job in state.jobs.values():
            if job.outcome is None:
                self._await(job)
            else:
                self._count_as_ended(job, 1)

    @handles(c.AddJob)
    def _add(self, spec: c.AddJob) -> None:
        known = self.state.jobs.get(spec.number)
        if known is not None and _is_the_same(known.spec.app, spec.app):
            return
        index = spec.indexes[0] if spec.indexes else c.NO_INDEX
        app = self._unfinished_app(app_id_of(spec, index))
        if (problem := rules.bad_job(spec, self.state)) is not None:
            self.reject("job", str(spec.number), problem)
        elif app is not None and not app.job and _is_the_same(app.spec, spec.app):
            number = app.spec.tags.get(c.ATTEMPT_TAG, "")
            attempt = e.Attempt(int(number) if number.isascii() and number.isdigit() and len(number) < 10 else 1)
            self.tell(m.Entered(spec, index, attempt, True, app, ""))
        elif _is_under_way(app):
            self.reject("job", str(spec.number), "an application with its name has not finished")
        elif spec.app.partition not in self.state.partitions:
            self.reject("job", str(spec.number), f"the configuration has no partition {spec.app.partition}")
        else:
            self._enter(m.Entered(spec, index, e.Attempt(), True, None, ""))

    def _enter(self, entry: m.Entered) -> None:
        """With no partition to enter, it waits for the next configuration."""
        state, follows, template = self.state, entry.follows, entry.spec.app
        wanted = (
            follows.spec.partition if follows else template.partition,
            DEFAULT_PARTITION,
            *state.config.partitions,
        )
        if (
            partition := next((each for each in wanted if each in state.config.partitions), "")
        ) not in state.partitions:
            return
        tags = template.tags | {c.ATTEMPT_TAG: str(entry.attempt.number)}
        if entry.spec.number in state.jobs:
            tags.pop(c.FORCE_TAG, None)
        spec = replace(template, id=app_id_of(entry.spec, entry.index), tags=tags, created=0, partition=partition)
        if entry.node:
            spec = replace(spec, gang=None, tags=tags | {c.FORCE_TAG: "true"})
        self._entering.add(entry.spec.number)
        if (before := self._unfinished_app(spec.id)) is not None:
            if _is_under_way(before) and before.job != entry.spec.number:
                self.reject("job", str(entry.spec.number), "another application has its name now")
                self.tell(entry)
                return
            self.directory.application(spec.id).tell(c.RemoveApp(spec.id))
        if follows is not None and follows.spec.partition == partition:
            was = follows.spec
            spec = replace(spec, user=was.user, groups=was.groups, time_limit_ms=was.time_limit_ms)
            self.directory.partition(partition).tell(m.AddSuccessor(spec, follows.queue, follows.rule))
        else:
            self.directory.partition(partition).tell(spec)
        self.tell(entry)

    @handles(m.Entered)
    def _take_up(self, entry: m.Entered) -> None:
        number, index, follows = entry.spec.number, entry.index, entry.follows
        app = self._unfinished_app(app_id_of(entry.spec, index))
        self._entering.discard(number)
        is_known = number in self.state.jobs
        if app is None or (is_known and (app.job or app.state is not NEW)):
            if is_known:
                self.emit(e.ElementsDropped(number, () if entry.in_line else (index,), self._latest_refusal()))
                self._after_an_end(self.state.jobs[number], None)
            return
        if not is_known:
            self.emit(e.JobAdded(number, entry.spec))
            self._await(self.state.jobs[number])
        job, application = self.state.jobs[number], self.directory.application(app.spec.id)
        self.emit(e.AttemptQueued(number, index, entry.attempt, entry.in_line))
        application.tell(_binding(app, number, index, follows))
        if app is not follows:
            self._entering.add(number)
            asks = (replace(ask, key=f"{app.spec.id}:{ask.key}", app=app.spec.id) for ask in job.spec.asks)
            application.tell(m.AddAsks([replace(ask, node=entry.node, created=job.submitted) for ask in asks]))
            self.tell(m.Asked(app))
        else:
            self.tell(m.Advance(number))

    @handles(m.Asked)
    def _check_asks(self, message: m.Asked) -> None:
        """A reload can rule out asks that were sound when the job was submitted."""
        app = message.app
        self._entering.discard(app.job)
        if len(app.asks) == len(self.state.jobs[app.job].spec.asks):
            self.tell(m.Advance(app.job))
        else:
            application = self.directory.application(app.spec.id)
            application.tell(c.SetOutcome(app.spec.id, self._latest_refusal()))
            application.tell(c.RemoveApp(app.spec.id))

    def _latest_refusal(self) -> c.Outcome:
        return rules.refusal(next(each.reason for each in reversed(self.directory.events) if type(each) is e.Rejected))

    @handles(m.AttemptChanged)
    def _follow(self, message: m.AttemptChanged) -> None:
        app = message.app
        job = self.state.jobs.get(app.job)
        if job is None or app.index not in job.live or app.job in self._entering:
            return
        if self.state.apps.get(app.spec.id) is not app or app.state in FINISHED or not _is_under_way(app):
            outcome = app.outcome or (c.Outcome(c.SUCCEEDED) if message.ran_to_its_end and app.gang_complete else None)
            self._conclude(job, app.index, job.live[app.index], outcome, app.gang_complete, app)
        elif job.in_line == app.index and app.started_at is not None:
            self.emit(e.ElementStarted(app.job, app.index))
            if app.gate is not None or app.begin is not None:  # It was found running.
                self._waive_dependencies(job)
                self.directory.application(app.spec.id).tell(e.GateSet(app.spec.id, None, None))
            self._advance(job, app)
            self._wake_dependants(job)

    def _conclude(
        self, job: Job, index: int, attempt: e.Attempt, outcome: c.Outcome | None, had_room: bool, app: App | None
    ) -> None:
        number, was_in_line = job.spec.number, job.in_line == index
        following = rules.next_attempt(job, attempt, outcome, had_room)
        if following is None and (outcome is None or outcome.status == c.PREEMPTED):
            outcome = replace(rules.cancellation(), at=outcome.at if outcome else 0)
        self.emit(e.AttemptEnded(number, index, attempt.number - (not had_room), outcome, following))
        if following is None:
            self._after_an_end(job, app if was_in_line else None)
        elif was_in_line and dependencies.first_ready_in_backlog(job, self.state.jobs) is not None:
            self._advance(job, app)
        else:
            self._enter(m.Entered(job.spec, index, following, was_in_line, app, ""))

    def _after_an_end(self, job: Job, was_in_line: App | None) -> None:
        self._advance(job, was_in_line)
        self._wake_dependants(job)
        if self._ended_jobs > KEPT_ENDED_JOBS or self._ended_elements > KEPT_ENDED_ELEMENTS:
            self.tell(m.Sweep())

    def _wake_dependants(self, job: Job) -> None:
        for dependant in sorted(self._dependants.get(job.spec.number, ())):
            self.tell(m.Advance(dependant))
        self._wake_singleton(dependencies.name_of(job))

    def _wake_singleton(self, name: tuple[str, str]) -> None:
        """Only the oldest can be free to start."""
        if self._dependants.get(0) and (oldest := min(self._namesakes.get(name, ()), default=0)) in self._dependants[0]:
            self.tell(m.Advance(oldest))

    @handles(m.Advance)
    def _look_again(self, message: m.Advance) -> None:
        if not message.job:
            for number in [number for number, job in self.state.jobs.items() if job.backlog and job.in_line is None]:
                self.tell(m.Advance(number))
        elif (job := self.state.jobs.get(message.job)) is not None and job.outcome is None:
            self._entering.discard(message.job)
            if job.backlog or job.live:
                self._advance(job, None)
            else:
                self._after_an_end(job, None)

    def _advance(self, job: Job, was_in_line: App | None) -> None:
        """Take the next step that its state allows."""
        number = job.spec.number
        if not (job.backlog or job.live):
            self.emit(e.JobEnded(number, rules.outcome_of(job)))
            self._stop_awaiting(job)
            self._count_as_ended(job, 1)
        elif job.awaits and not self._may_yet_start(job):
            return
        elif job.in_line is not None:
            self._set_gate(job, self.state.apps[job.app_id(job.in_line)])
        elif job.backlog:
            ready = dependencies.first_ready_in_backlog(job, self.state.jobs) if job.awaits else None
            index = next(iter(job.backlog)) if ready is None else ready
            self._enter(m.Entered(job.spec, index, job.backlog[index], True, was_in_line, ""))

    def _set_gate(self, job: Job, in_line: App) -> None:
        jobs, name, begin = self.state.jobs, in_line.spec.id, job.spec.begin
        gate = e.GateSet(name, rules.gate_of(job, jobs), begin if begin > self.state.time else None)
        is_awaiting = gate.kind in (e.GateKind.DEPENDENCY, e.GateKind.DEPENDENCY_NEVER)
        if is_awaiting and dependencies.first_ready_in_backlog(job, jobs) is not None:
            self.directory.application(name).tell(c.ReleaseAll(name))  # It gives that one its place in line.
        elif (gate.kind, gate.begin) != (in_line.gate, in_line.begin):
            self.directory.application(name).tell(gate)

    def _may_yet_start(self, job: Job) -> bool:
        jobs, number = self.state.jobs, job.spec.number
        if met := tuple(each for each in job.awaits if self._is_met(each, job)):
            self._note_met(job, job.awaits if job.spec.either else met, dependencies.begin_after(met, job, jobs))
        if job.spec.keeps_waiting:
            return True
        if dependencies.readiness(job, None, jobs) is False:
            unstarted = (*job.backlog, *([] if job.in_line is None else [job.in_line]))
            index, lost = None, unstarted if len(job.live) > (job.in_line is not None) else ()
        elif job.in_line is not None and dependencies.readiness(job, job.in_line, jobs) is False:
            index, lost = job.in_line, (job.in_line,)
        else:
            return True
        if job.backlog or job.in_line is not None:
            self._cancel(c.CancelJob(number, lost, reason=dependencies.why_never(job, index, jobs)))
        return False

    def _is_met(self, dependency: c.Dependency, job: Job) -> bool:
        if dependency.on is not dependencies.SINGLETON:
            return bool(dependencies.verdict(dependency, job, None, self.state.jobs))
        return not any(dependencies.namesakes_in_the_way(job, self._namesakes[dependencies.name_of(job)].values()))

    def _note_met(self, job: Job, met: tuple[c.Dependency, ...], begin: int = 0) -> None:
        self._stop_awaiting(job)
        self.emit(e.DependenciesMet(job.spec.number, met, begin))
        self._await(job)

    @handles(c.UpdateJob)
    def _update(self, update: c.UpdateJob) -> None:
        if (job := self._addressed(update.job, (), update.by)) is None:
            return
        if (problem := rules.bad_update(update, job, self.state.jobs)) is not None:
            self.reject("job", str(update.job), problem)
            return
        name = dependencies.name_of(job)
        self._stop_awaiting(job)
        self.emit(e.JobUpdated(*astuple(update)))
        self._await(job)
        self._advance(job, None)
        self._wake_singleton(name)

    @handles(c.SignalJob)
    def _note_signal(self, command: c.SignalJob) -> None:
        if (problem := rules.bad_title(command.signal, command.target)) is not None:
            self.reject("job", str(command.job), problem)
        elif self._addressed(command.job, command.indexes, command.by) is not None:
            self.emit(e.SignalSent(*astuple(command)))

    @handles(c.NoteStep)
    def _note_step(self, command: c.NoteStep) -> None:
        if (problem := rules.bad_title(command.name)) is not None:
            self.reject("job", str(command.job), problem)
        elif self._addressed(command.job, (command.index,), "") is not None:
            self.emit(e.StepRecorded(*astuple(command)))

    @handles(c.CancelJob)
    def _cancel(self, command: c.CancelJob) -> None:
        if (job := self._addressed(command.job, command.indexes, command.by, command.reason)) is None:
            return
        indexes, outcome = dict.fromkeys(command.indexes), rules.cancellation(command.reason)
        dropped = tuple(index for index in indexes if index in job.backlog)
        if is_shorter := bool(dropped or (job.backlog and not indexes)):
            self.emit(e.ElementsDropped(command.job, dropped, outcome, command.by))
        named = [index for index in job.live if index in indexes or not indexes]
        stopped = [index for index in named if job.live[index].stop is not e.Stop.CANCEL]
        for index in stopped:
            self.emit(e.StopRequested(command.job, index, e.Stop.CANCEL, command.by))
        for app in [self.state.apps[job.app_id(index)] for index in stopped]:
            if not app.gang_complete:
                self._end_app(app, outcome)
        if is_shorter:
            self.tell(m.Advance(command.job))
            self._wake_dependants(job)

    @handles(c.RequeueJob)
    def _requeue(self, command: c.RequeueJob) -> None:
        if (job := self._addressed(command.job, command.indexes, command.by)) is None:
            return
        indexes = list(dict.fromkeys(command.indexes)) if job.spec.indexes else [c.NO_INDEX]
        indexes = indexes or sorted(index for index, end in job.ended.items() if end.outcome.status != c.SUCCEEDED)
        ended = tuple(index for index in indexes if index in job.ended)
        live = [index for index in indexes if index in job.live and job.live[index].stop is None]
        running = [index for index in live if self.state.apps[job.app_id(index)].gang_complete]
        if not (ended or running):
            what = "none of its elements has ended badly" if job.spec.indexes and not command.indexes else None
            self.reject("job", str(command.job), what or "it is neither running nor ended, or is being stopped")
        elif ended and _is_under_way(self._unfinished_app(job.app_id(ended[0]))):
            self.reject("job", str(command.job), "another job has its name now")
        else:
            for index in running:
                self.emit(e.StopRequested(command.job, index, e.Stop.REQUEUE, command.by))
            if ended:
                if job.outcome is not None:
                    self._count_as_ended(job, -1)
                self.emit(e.ElementsRequeued(command.job, ended, command.by))
                self._await(job)
                self._advance(job, None)
                self._wake_dependants(job)

    @handles(c.EndAttempt)
    def _end_attempt(self, command: c.EndAttempt) -> None:
        if (found := self._not_yet_over(command)) is None:
            return
        job, attempt, app = found
        if app is not None and attempt is job.live[command.index] and app.gang_complete:
            self._end_app(app, command.outcome)
            return
        self._waive_dependencies(job)
        if app is not None:
            self._entering.add(command.job)
            self._end_app(app, command.outcome)
        self.tell(m.Conclude(command.job, command.index, attempt, command.outcome, app))

    @handles(m.Conclude)
    def _conclude_as_reported(self, message: m.Conclude) -> None:
        self._entering.discard(message.job)
        job = self.state.jobs[message.job]
        self._conclude(job, message.index, message.attempt, message.outcome, True, message.app)

    @handles(c.ReportAttempt)
    def _report_attempt(self, command: c.ReportAttempt) -> None:
        if (found := self._not_yet_over(command)) is None:
            return
        job, attempt, app = found
        if app is not None and attempt is job.live[command.index] and app.gang_complete:
            return
        node = self.state.nodes.get(command.node)
        if node is None or node.partition != (app.spec if app else job.spec.app).partition:
            self.reject("job", str(command.job), f"its node {command.node} is unknown in its partition")
            return
        self._waive_dependencies(job)
        if app is not None:
            self.emit(e.AttemptEnded(command.job, command.index, attempt.number - 1, None, attempt))
        self._enter(m.Entered(job.spec, command.index, attempt, False, app, command.node))

    @handles(m.Sweep)
    def _forget(self, message: m.Sweep) -> None:
        while self._ended_jobs > KEPT_ENDED_JOBS or self._ended_elements > KEPT_ENDED_ELEMENTS:
            job = next(job for job in self.state.jobs.values() if job.outcome is not None)
            self._count_as_ended(job, -1)
            self.emit(e.JobForgotten(job.spec.number))

    def _not_yet_over(self, report: c.EndAttempt | c.ReportAttempt) -> tuple[Job, e.Attempt, App | None] | None:
        """If the attempt is later than the log's, those in between are taken to have failed."""
        job = self.state.jobs.get(report.job)
        attempt = None if job is None else job.live.get(report.index) or job.backlog.get(report.index)
        if job is None or attempt is None or not attempt.number <= report.attempt <= rules.MAX_NUMBER:
            return None
        if skipped := report.attempt - attempt.number:
            attempt = replace(attempt, number=report.attempt, failures=attempt.failures + skipped)
        return job, attempt, self.state.apps[job.app_id(report.index)] if report.index in job.live else None

    def _waive_dependencies(self, job: Job) -> None:
        """It has run, so they were met in the part of the log that is gone."""
        if met := tuple(each for each in job.awaits if not dependencies.is_by_element(each, job, self.state.jobs)):
            self._note_met(job, met)

    def _addressed(self, number: int, indexes: tuple[int, ...], by: str, reason: str = "") -> Job | None:
        job = self.state.jobs.get(number)
        missing = next((index for index in indexes if job and not job.has(index)), None)
        is_known = job is not None and missing is None
        if problem := bad_signature(by, reason) if is_known else f"there is no job {element_name(number, missing)}":
            self.reject("job", str(number), problem)
        return None if problem else job

    def _end_app(self, app: App, outcome: c.Outcome) -> None:
        application = self.directory.application(app.spec.id)
        application.tell(c.SetOutcome(app.spec.id, outcome))
        application.tell(c.ReleaseAll(app.spec.id))

    def _unfinished_app(self, app_id: str) -> App | None:
        app = self.state.apps.get(app_id)
        return None if app is None or app.state in FINISHED else app

    def _await(self, job: Job) -> None:
        self._namesakes.setdefault(dependencies.name_of(job), {})[job.spec.number] = job
        for each in job.awaits:
            self._dependants.setdefault(each.job, set()).add(job.spec.number)

    def _stop_awaiting(self, job: Job) -> None:
        del self._namesakes[name := dependencies.name_of(job)][job.spec.number]
        if not self._namesakes[name]:
            del self._namesakes[name]
        for awaited in {each.job for each in job.awaits}:
            self._dependants[awaited].discard(job.spec.number)
            if not self._dependants[awaited]:
                del self._dependants[awaited]

    def _count_as_ended(self, job: Job, sign: int) -> None:
        self._ended_jobs += sign
        self._ended_elements += sign * len(job.ended)


def _binding(app: App, job: int, index: int, follows: App | None) -> e.AppBoundToJob:
    if follows is None:
        return e.AppBoundToJob(app.spec.id, job, index)
    gathers_again = (
        follows.index == index and not follows.gang_complete and (follows.gang_timed_out or follows.was_requeued)
    )
    return e.AppBoundToJob(
        app.spec.id, job, index, follows.held, follows.priority, follows.limit_updated, gathers_again
    )


def _is_under_way(app: App | None) -> bool:
    """One that has been emptied only lingers."""
    return app is not None and (bool(app.asks) or app.state is NEW)


def _is_the_same(one: c.AddApp, other: c.AddApp) -> bool:
    return c.JOB_TAG in one.tags and one.tags[c.JOB_TAG] == other.tags.get(c.JOB_TAG)
