"""When the first job of a backfill queue could start, by running work's time limits."""

from ....events.resources import fits
from ....state.model import Cluster
from .jobs import OracleJob, backfill_of, only_room_is_lacking, time_limit, within_caps
from .placements import can_start, open_rooms


def fits_without(state: Cluster, job: OracleJob, gone: list[str]) -> bool:
    return within_caps(state, job, gone) and can_start(state, job, open_rooms(state, job, gone), gone)


def ends_of_running_work(state: Cluster, job: OracleJob) -> dict[str, int | None]:
    """By key. None is no time limit."""
    ends = {}
    for key, ask in state.asks.items():
        app = state.apps[ask.spec.app]
        if ask.node and app.spec.partition == job.app.spec.partition:
            limit = time_limit(app, ask.spec)
            ends[key] = None if limit is None else ask.placed_at + limit
    return ends


def earliest_start(state: Cluster, job: OracleJob, now: int) -> int | None:
    """None if it waits for work with no time limit, or for ever."""
    ends = {key: max(end, now) for key, end in ends_of_running_work(state, job).items() if end is not None}
    for time in sorted({now, *ends.values()}):
        if fits_without(state, job, [key for key, end in ends.items() if end <= time]):
            return time
    return None


def could_ever_start(state: Cluster, job: OracleJob) -> bool:
    """At any point while the running work ends, since it may need some of it as a neighbour."""
    ends = ends_of_running_work(state, job)
    keys = sorted(ends, key=lambda key: (ends[key] is None, ends[key] or state.asks[key].placed_at))
    nodes = (node for node in state.nodes.values() if node.partition == job.app.spec.partition)
    if not any(fits(job.specs[0].resources, node.capacity) for node in nodes):
        return False
    return any(fits_without(state, job, keys[:count]) for count in range(len(keys), -1, -1))


def first_jobs(state: Cluster, jobs: list[OracleJob]) -> list[OracleJob]:
    """Of each first-come, first-served backfill queue among these jobs."""
    firsts: dict[str, OracleJob] = {}
    for job in sorted(jobs, key=_place_in_line):
        if backfill_of(state, job.app) and job.app.queue not in firsts and only_room_is_lacking(state, job):
            firsts[job.app.queue] = job
    return list(firsts.values())


def _place_in_line(job: OracleJob) -> tuple[int, ...]:
    urgency = max(ask.spec.priority for ask in job.app.asks.values() if not ask.node)
    return -urgency, job.app.submitted, job.app.serial, -job.priority, job.asks[0].created, job.asks[0].use
