"""What to tell the scheduler about a job, worked out afresh from its state. Nothing here remembers a notice.

The scheduler makes an application for each attempt. `JOB_TAG` ties them, and the job, to the spool.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ...events import commands as c
from ...events.config import DEFAULT_PARTITION
from ...events.events import AppState, Stop
from ...policy.rules.dependencies import never_met, satisfies
from ...state.model import FINISHED, Job, app_id_of, element_name
from ..read_only import ReadOnlyApp, ReadOnlyState
from .arrays import parse_array
from .environment import GpusByRank
from .spec import parse_instant
from .spool import CANCELLED_ELEMENT, RunResult, Ticket

NODE = c.LOCAL_NODE
JOB_TAG = c.JOB_TAG


def partition_of(state: ReadOnlyState) -> str:
    if NODE in state.nodes:
        return state.nodes[NODE].partition
    if DEFAULT_PARTITION in state.config.partitions:
        return DEFAULT_PARTITION
    return next(iter(state.config.partitions), DEFAULT_PARTITION)


def is_drained_by_manager(state: ReadOnlyState) -> bool:
    """An operator's drain must not be reported back as the manager's own, which no undrain would end."""
    if (node := state.nodes.get(NODE)) is None:
        return False
    drain = state.partitions[node.partition].drains.get(NODE)
    return drain.drained_by_manager if drain and drain.in_force else node.drained


def id_of(job: Job) -> str:
    return job.spec.app.tags.get(JOB_TAG, "")


def own_job(state: ReadOnlyState, ticket: Ticket) -> Job | None:
    job = state.jobs.get(ticket.number)
    return job if job is not None and id_of(job) == ticket.id else None


def own_app(state: ReadOnlyState, ticket: Ticket, index: int = c.NO_INDEX) -> ReadOnlyApp | None:
    """That of the element's latest attempt, while the state keeps it."""
    is_named = ticket.spec.name and index == c.NO_INDEX
    app = state.apps.get(ticket.spec.name if is_named else f"#{element_name(ticket.number, index)}")
    return app if app is not None and app.spec.tags.get(JOB_TAG) == ticket.id else None


def application(state: ReadOnlyState, ticket: Ticket) -> c.AddApp:
    spec, gang = ticket.spec, None
    if len(spec.members) > 1:
        groups = tuple(c.TaskGroup(group.name, group.count, group.need) for group in spec.groups)
        gang = c.Gang(spec.total, hard=True, timeout_ms=_ms(spec.gather_timeout_seconds), groups=groups, direct=True)
    return c.AddApp(
        spec.name,
        spec.queue,
        ticket.submitter.user,
        ticket.submitter.groups,
        {JOB_TAG: ticket.id},
        gang,
        _ms(spec.time_limit_seconds),
        created=ticket.submitted,
        partition=partition_of(state),
    )


def job_of(state: ReadOnlyState, ticket: Ticket, after: Iterable[c.Dependency]) -> c.AddJob:
    spec, members = ticket.spec, ticket.spec.members
    asks = tuple(
        c.AddAsk(str(rank), "", group.need, task_group=group.name if len(members) > 1 else "", priority=spec.priority)
        for rank, group in enumerate(members)
    )
    indexes, throttle = parse_array(spec.array)
    begin = parse_instant("begin", spec.begin) if spec.begin else 0
    app = application(state, ticket)
    job = c.AddJob(ticket.number, app, asks, indexes, throttle, tuple(after), begin, spec.retries, spec.title)
    if spec.batch is None:
        return job
    return replace(job, numbered=True, either=spec.batch.either, keeps_waiting=spec.batch.keeps_waiting)


def first_hold(job: c.AddJob) -> c.HoldApp:
    """It is its submitter's. The elements that follow take it from the first."""
    return c.HoldApp(app_id_of(job, job.indexes[0] if job.indexes else c.NO_INDEX), True, job.app.user)


def left_to_await(
    after: Iterable[c.Dependency], ended: Mapping[c.Dependency, str], either: bool
) -> tuple[list[c.Dependency], str]:
    """Without those on jobs whose status is in `ended`; and why it can never start, if they settle that."""
    left = [each for each in after if each not in ended]
    lost = [each for each, status in ended.items() if not satisfies(status, each.on)]
    if either and len(lost) < len(ended):
        return [], ""
    if not lost or (either and left):
        return left, ""
    return left, never_met(element_name(lost[0].job, lost[0].index), lost[0].on, ended[lost[0]])


def enter(state: ReadOnlyState, ticket: Ticket) -> list[c.Command]:
    """For a new job. Those that it awaits and the state lacks have ended, and were judged when it was submitted."""
    job = job_of(state, ticket, (each for each in ticket.after if each.job in state.jobs or not each.job))
    if ticket.never:
        return [job, c.CancelJob(ticket.number, reason=ticket.never)]
    return [job, first_hold(job)] if ticket.spec.hold else [job]


def holds_all(job: Job, app: ReadOnlyApp) -> bool:
    """Whether every member has an allocation that it may keep. A gang has none while it gathers."""
    kept = sum(bool(ask.node) and not ask.spec.placeholder and ask.release is None for ask in app.asks.values())
    return app.gang_complete and kept == len(job.spec.asks)


def gpus_of(job: Job, app: ReadOnlyApp) -> GpusByRank:
    """Those that the log gives the members of an attempt which holds all its room."""
    return tuple(app.asks[f"{app.spec.id}:{ask.key}"].devices for ask in job.spec.asks)


def report_gpus(app: ReadOnlyApp, held: GpusByRank) -> list[c.AddAsk]:
    """For the members of a run that have other GPUs than the log believes."""
    asks = ((app.asks.get(f"{app.spec.id}:{rank}"), gpus) for rank, gpus in enumerate(held) if gpus)
    return [
        replace(ask.spec, node=NODE, devices=gpus) for ask, gpus in asks if ask and ask.node and ask.devices != gpus
    ]


def while_gathering(job: Job, app: ReadOnlyApp) -> list[c.Command]:
    """For an attempt that has not had all its room."""
    if releasing := [(ask, ask.release.reason) for ask in app.asks.values() if ask.release is not None]:
        return [c.Confirm(ask.spec.key, ask.use, reason) for ask, reason in releasing]
    if app.state is AppState.FAILING or app.requeuing or len(app.asks) == len(job.spec.asks):
        return []
    # A gang that loses a member while it gathers keeps the others, and its timeout.
    name = app.spec.id
    asks = (replace(ask, key=f"{name}:{ask.key}", app=name, created=job.submitted) for ask in job.spec.asks)
    return [ask for ask in asks if ask.key not in app.asks]


def end_attempt(number: int, index: int, attempt: int, end: RunResult) -> c.EndAttempt:
    outcome = c.Outcome(end.status, end.exit_code, end.message, end.at, end.peak_memory, end.cpu_ms)
    return c.EndAttempt(number, index, attempt, outcome)


def cancel(job: Job, by: str) -> list[c.Command]:
    is_pending = job.backlog or any(attempt.stop is not Stop.CANCEL for attempt in job.live.values())
    return [c.CancelJob(job.spec.number, by=by)] if is_pending else []


def write_off(job: Job, end: RunResult) -> list[c.Command]:
    """End what is left of a job that has nothing running."""
    ends = (end_attempt(job.spec.number, index, attempt.number, end) for index, attempt in job.live.items())
    return [c.CancelJob(job.spec.number, reason=end.message), *ends]


def follow_orders(state: ReadOnlyState, job: Job, orders: Mapping[int, int], by: str = "") -> list[c.Command]:
    """What the log lacks of these orders: see `spool.Orders`."""
    cancelled, again = [], []
    for index, wanted in orders.items():
        attempt = job.live.get(index)
        if wanted == CANCELLED_ELEMENT:
            if index in job.backlog or (attempt and attempt.stop is not Stop.CANCEL):
                cancelled.append(index)
        elif index in job.ended:
            if job.ended[index].last_started < wanted:
                again.append(index)
        elif attempt and attempt.number < wanted and not attempt.stop and state.apps[job.app_id(index)].gang_complete:
            again.append(index)
    number = job.spec.number
    commands: list[c.Command] = [c.CancelJob(number, tuple(cancelled), by)] if cancelled else []
    return [*commands, c.RequeueJob(number, tuple(again) if job.spec.indexes else (), by)] if again else commands


def is_under_way(app: ReadOnlyApp | None) -> bool:
    return app is not None and app.state not in FINISHED and bool(app.asks)


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
