"""The steps about jobs, whose applications the scheduler makes itself."""

from collections.abc import Iterator

from ...events import commands as c
from ...events.resources import times
from ...state.model import Cluster
from .format import DependencyItem, JobItem, Step, amounts, milliseconds
from .manager import SimulatedJob, SimulatedManager, Task

_GROUP = "main"


def job_commands(step: Step, now: int) -> Iterator[c.Command]:
    yield from (_add_job(item, now) for item in step.jobs or ())
    if step.cancel_job:
        yield c.CancelJob(step.cancel_job.job, step.cancel_job.indexes)
    if step.requeue_job:
        yield c.RequeueJob(step.requeue_job.job, step.requeue_job.indexes)
    if end := step.end_attempt:
        yield c.EndAttempt(end.job, c.NO_INDEX if end.index is None else end.index, end.attempt, c.Outcome(end.status))
    if change := step.update_job:
        begin = None if change.begin_in is None else _begin(change.begin_in, now)
        after = None if change.after is None else _dependencies(change.after)
        yield c.UpdateJob(change.job, change.title, change.throttle, begin, after, change.either, change.by)


def _begin(seconds: float, now: int) -> int:
    return now + milliseconds(seconds) if seconds else 0


def _dependencies(items: tuple[DependencyItem, ...]) -> tuple[c.Dependency, ...]:
    return tuple(c.Dependency(each.job, each.on_end, each.index, milliseconds(each.delay)) for each in items)


def _add_job(item: JobItem, now: int) -> c.AddJob:
    need, gang = amounts(item.resources), None
    if item.members > 1:
        groups = (c.TaskGroup(_GROUP, item.members, need),)
        gang = c.Gang(times(need, item.members), True, milliseconds(item.gather_timeout), groups, direct=True)
    app = c.AddApp(item.name, item.queue, item.user, gang=gang, time_limit_ms=milliseconds(item.time_limit))
    asks = (
        c.AddAsk(str(rank), "", need, _GROUP if gang else "", priority=item.priority) for rank in range(item.members)
    )
    return c.AddJob(
        item.number,
        app,
        tuple(asks),
        item.indexes,
        item.throttle,
        _dependencies(item.after),
        _begin(item.begin_in, now),
        item.retries,
        title=item.title,
        numbered=item.numbered,
        either=item.either,
        keeps_waiting=item.keeps_waiting,
    )


def read_attempts(manager: SimulatedManager, state: Cluster) -> None:
    """As the local manager does, it takes what a job's applications ask for from the state, and not from notices."""
    if not (state.jobs or manager.attempts):
        return
    apps = {id: app for id, app in state.apps.items() if app.job}
    ids, manager.attempts = manager.attempts | apps.keys(), set(apps)
    for id in ids - state.apps.keys():
        manager.forget_job(id)
    for key in [key for key, task in manager.tasks.items() if task.spec.app in apps and key not in state.asks]:
        del manager.tasks[key]
    for id, app in apps.items():
        manager.jobs[id] = SimulatedJob(app.spec, app.submitted, app.state, app.queue)
        for key, ask in app.asks.items():
            task = manager.tasks.get(key)
            if task is None or task.use != ask.use:
                manager.uncover(key, state.covered.get(key, ()))
                task = manager.tasks[key] = Task(
                    ask.spec, ask.created, use=ask.use, reason=ask.release.reason if ask.release else None
                )
            task.spec, task.node, task.devices = ask.spec, ask.node, ask.devices if ask.node else None
