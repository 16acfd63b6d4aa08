"""Making the log agree with the spool at a start. It may be whole, lost, set back, or that of an earlier release.

Each stage looks at what the one before has done, and all may be repeated.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ...events import commands as c
from ...events.events import Rejected
from ...policy.rules import jobs as rules
from ...state.model import Job
from ...store.spool_files import RESULT
from ..port import Port
from ..read_only import ReadOnlyState
from . import steps
from .grants import Grants
from .job import UNKNOWN_LIMIT, Ending, LocalJob, as_result
from .job_runner import KEEPER, TICKET_DAMAGED, endings_of, loss_of_room
from .spool import CANCELLED_ELEMENT, JobResult, RunResult
from .standing import standing_of
from .supervisor import EXIT_LOST


class Reconciler:
    def __init__(
        self, port: Port, grants: Grants, finished: Sequence[LocalJob], unfinished: Sequence[LocalJob]
    ) -> None:
        """Both are in order of number."""
        self._port, self._grants = port, grants
        self._finished, self._unfinished = finished, unfinished
        self._by_number = {job.number: job for job in (*finished, *unfinished)}

    async def run(self, node: c.AddNode) -> list[LocalJob]:
        """The unfinished jobs that the queues would not take back. They have failed."""
        await self._send([node, *self._disown_the_unknown()])
        # Finished jobs go first, since their names may have been used again.
        for stage in (self._adopt_finished, self._reopen, self._report_finished, self._write_off):
            await self._send(command for job in self._finished for command in stage(job))
        await self._send(command for job in self._unfinished for command in self._reopen(job))
        adding = [command for job in self._unfinished for command in self._add(job)]
        rejected = await self._send(sorted(adding, key=lambda command: isinstance(command, c.UpdateJob)))
        refused = [job for job in self._unfinished if self._record(job) is None]
        for job in refused:
            self._fail(job, rejected)
        for stage in (self._report, self._report_gpus, self._restore_controls):
            await self._send(command for job in self._unfinished for command in stage(job))
        apps = [app for app in self._state.apps.values() if app.job or (c.JOB_TAG in app.spec.tags and not app.asks)]
        strays = list(self._grants.strays_on_gpus())
        keys = (*(key for app in apps for key in app.asks), *(stray.key for stray in strays))
        await self._send([*strays, c.EndReconcile((node.id,), tuple(app.spec.id for app in apps), keys)])
        return refused

    @property
    def _state(self) -> ReadOnlyState:
        return self._port.state

    def _record(self, job: LocalJob) -> Job | None:
        return steps.own_job(self._state, job.ticket)

    async def _send(self, commands: Iterable[c.Command]) -> tuple[Rejected, ...]:
        return (await self._port.submit(listed)).rejected if (listed := list(commands)) else ()

    def _disown_the_unknown(self) -> Iterator[c.Command]:
        gone = RunResult(c.FAILED, EXIT_LOST, "its folder is missing from the spool", self._port.now())
        for number, record in self._state.jobs.items():
            job = self._by_number.get(number)
            if record.outcome is None and (job is None or self._record(job) is None):
                yield from steps.write_off(record, gone)

    def _adopt_finished(self, job: LocalJob) -> Iterator[c.Command]:
        """An earlier release stopped before its log had the end."""
        app = steps.own_app(self._state, job.ticket)
        if app is not None and steps.is_under_way(app) and not app.job:
            yield steps.job_of(self._state, job.ticket, ())

    def _reopen(self, job: LocalJob) -> Iterator[c.Command]:
        """Elements that were requeued after the end that the log has."""
        if (record := self._record(job)) is not None and job.orders.attempts:
            wanted = {index: run.number for index, run in job.latest.items() if run.started}
            if not (job.cancelled or job.folder.has(RESULT)):
                wanted |= {index: each for index, each in job.orders.attempts.items() if each != CANCELLED_ELEMENT}
            ended = {index: attempt for index, attempt in wanted.items() if index in record.ended}
            yield from steps.follow_orders(self._state, record, ended, KEEPER)

    def _report_finished(self, job: LocalJob) -> Iterator[c.Command]:
        if (record := self._record(job)) is None or record.outcome is not None:
            return
        assert job.result is not None
        job.find_endings(job.latest, self._port.now())
        if not job.is_array and job.result.status != c.CANCELLED:
            attempt = standing_of(job, record).attempt
            job.endings[c.NO_INDEX] = Ending(max(attempt, job.result.attempt), job.result)
        yield from endings_of(job, record)

    def _write_off(self, job: LocalJob) -> list[c.Command]:
        record = self._record(job)
        return steps.write_off(record, job.result) if record and job.result and record.outcome is None else []

    def _add(self, job: LocalJob) -> Iterator[c.Command]:
        state, ticket = self._state, job.ticket
        if self._record(job) is not None:
            return
        if self._is_in_the_way(job):
            yield from (c.ReleaseAll(ticket.spec.name), c.RemoveApp(ticket.spec.name))
        after, never = ([], "") if job.latest else self._awaits(job)
        awaits_later = any(each.job > job.number for each in after)  # By an update. The log has yet to hear of those.
        added = steps.job_of(state, ticket, () if awaits_later else after)
        if job.runs:  # What runs is never refused.
            added = replace(added, app=replace(added.app, tags=added.app.tags | {c.FORCE_TAG: "true"}))
        yield added
        if never:
            yield c.CancelJob(job.number, reason=never)
            return
        if ticket.spec.hold and not job.latest:
            yield steps.first_hold(added)
        if awaits_later:
            yield c.UpdateJob(job.number, after=tuple(after), either=added.either, by=KEEPER)

    def _is_in_the_way(self, job: LocalJob) -> bool:
        """Whether an application that belongs to no job has its name, and cannot become its present attempt."""
        app = None if job.is_array else self._state.apps.get(job.ticket.spec.name)
        if app is None or app.job or not steps.is_under_way(app):
            return False
        if app.spec.tags.get(c.JOB_TAG) != job.ticket.id:
            return True
        run = job.latest.get(c.NO_INDEX)
        has_run = run is not None and run.started and str(run.number) == app.spec.tags.get(c.ATTEMPT_TAG, "1")
        return app.spec.gang is not None and not app.spec.gang.direct and not has_run  # It waits with placeholders.

    def _awaits(self, job: LocalJob) -> tuple[list[c.Dependency], str]:
        """What it may still wait for, and why it can never start, if so.

        A job that neither the log nor the spool has ended long ago, and did not end this one then.
        """
        after, ended = [], {}
        for each in job.ticket.after:
            awaited = self._by_number.get(each.job)
            if awaited is None:
                after += [each] * (each.job in self._state.jobs or not each.job)
            elif self._record(awaited) is not None or not awaited.folder.has(RESULT):
                after.append(each)
            else:
                awaited.find_runs(indexes := [] if each.index is None else [each.index])
                awaited.find_endings(indexes, self._port.now())
                ended[each] = standing_of(awaited, None, each.index).status
        after, never = steps.left_to_await(after, ended, bool(job.ticket.spec.batch and job.ticket.spec.batch.either))
        return after, never or ("" if job.orders.attempts else job.ticket.never)

    def _fail(self, job: LocalJob, rejected: Sequence[Rejected]) -> None:
        def is_its(each: Rejected) -> bool:
            return each.id == job.ticket.spec.name or each.id.lstrip("#").partition("_")[0] == str(job.number)

        outcome = rules.refusal(next((each.reason for each in rejected if is_its(each)), "it was refused"))
        ending = job.endings.get(c.NO_INDEX)
        has_ended = ending is not None and ending.result.status != c.PREEMPTED
        job.result = JobResult.of(ending.result if ending and has_ended else as_result(outcome, self._port.now()))

    def _report(self, job: LocalJob) -> Iterator[c.Command]:
        if (record := self._record(job)) is None:
            return
        yield from endings_of(job, record)
        for index, run in job.runs.items():
            attempt, app = record.live.get(index), steps.own_app(self._state, job.ticket, index)
            if attempt is None or app is None or attempt.number < run.number or not app.gang_complete:
                yield c.ReportAttempt(job.number, index, run.number, steps.NODE)
                limit_ms = job.limits_ms.get(index, UNKNOWN_LIMIT)
                if limit_ms not in (UNKNOWN_LIMIT, app and app.spec.time_limit_ms):
                    reason = "the limit that it was running under"
                    yield c.UpdateApp(record.app_id(index), None, limit_ms, None, KEEPER, reason, as_operator=True)

    def _report_gpus(self, job: LocalJob) -> Iterator[c.Command]:
        """What runs keeps its own. What was given one of those, and has not started, must be placed again."""
        if (record := self._record(job)) is None:
            return
        for index, attempt in record.live.items():
            app, run = self._state.apps[record.app_id(index)], job.runs.get(index)
            if run is not None and run.number == attempt.number:
                yield from steps.report_gpus(app, self._grants.held_by(run.grant))
            elif run is None and steps.holds_all(record, app):
                if not self._grants.are_free(job.ticket.spec, steps.gpus_of(record, app)):
                    yield steps.end_attempt(job.number, index, attempt.number, loss_of_room(self._port.now()))

    def _restore_controls(self, job: LocalJob) -> Iterator[c.Command]:
        if (record := self._record(job)) is None or job.is_stand_in:
            return
        if not job.cancelled:
            yield from steps.follow_orders(self._state, record, job.orders.attempts, KEEPER)
        for app in (self._state.apps[record.app_id(index)] for index in record.live):
            if app.held and (app.held.by, app.held.reason) == (KEEPER, TICKET_DAMAGED):
                yield c.HoldApp(app.spec.id, False, KEEPER, "its ticket is sound again")
