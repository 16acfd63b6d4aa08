"""The figures by which a schedule is judged, for one queue, one user or the whole cluster."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import fmean

from ...events.durations import format_duration
from ...events.resources import MEMORY, VCORE, ratio, total_of
from .tally import JobRecord, JobTally, QueueRecord

SLOWDOWN_BOUND_MS = 10_000  # A shorter job counts as this long, or a few of them would decide the mean.

_HOUR_MS = 3_600_000
_HOUR_UNITS = {VCORE: ("core", 1000), MEMORY: ("GiB", 2**30)}


@dataclass(frozen=True, slots=True)
class Summary:
    """Waits are those of jobs that started, and slowdowns of those that finished. None means there were none."""

    jobs: int
    started: int
    finished: int
    mean_wait_seconds: float | None
    median_wait_seconds: float | None
    p95_wait_seconds: float | None
    max_wait_seconds: float | None
    mean_bounded_slowdown: float | None
    preemptions: int
    utilisation: dict[str, float]  # Of the whole cluster, from 0 to 1.
    partial_gang_hours: dict[str, float]  # In base units.


NO_JOBS = Summary(0, 0, 0, None, None, None, None, None, 0, {}, {})


@dataclass(frozen=True, slots=True)
class ScheduleReport:
    total: Summary
    queues: dict[str, Summary]
    users: dict[str, Summary]


def summarise(tally: JobTally, start: int, end: int, names: Collection[str] | None = None) -> ScheduleReport:
    """Of the named jobs, or all, with utilisation taken from `start` to `end`."""
    jobs = [job for job in tally.jobs.values() if names is None or job.name in names]
    capacity = {kind: area for kind, area in tally.capacity.area(start, end).items() if area}

    def summary(members: list[JobRecord], queues: Collection[QueueRecord]) -> Summary:
        waits = sorted(job.waited_ms / 1000 for job in members if job.started is not None)
        slowdowns = [_bounded_slowdown(job) for job in members if job.finished]
        used = total_of(queue.used.area(start, end) for queue in queues)
        partial = total_of(queue.partial.area(start, end) for queue in queues)
        return Summary(
            jobs=len(members),
            started=len(waits),
            finished=len(slowdowns),
            mean_wait_seconds=_mean(waits),
            median_wait_seconds=percentile(waits, 0.5),
            p95_wait_seconds=percentile(waits, 0.95),
            max_wait_seconds=percentile(waits, 1),
            mean_bounded_slowdown=_mean(slowdowns),
            preemptions=sum(job.preemptions for job in members),
            utilisation={kind: round(ratio(used.get(kind, 0), area), 6) for kind, area in capacity.items()},
            partial_gang_hours={kind: round(ratio(partial.get(kind, 0), _HOUR_MS), 6) for kind in capacity},
        )

    def of_each(records: dict[str, QueueRecord], name_of: Callable[[JobRecord], str]) -> dict[str, Summary]:
        members: dict[str, list[JobRecord]] = {name: [] for name in sorted(records)}
        for job in jobs:
            members[name_of(job)].append(job)
        summaries = {name: summary(own, [records[name]]) for name, own in members.items()}
        return {name: each for name, each in summaries.items() if each.jobs or any(each.utilisation.values())}

    return ScheduleReport(
        summary(jobs, tally.queues.values()),
        of_each(tally.queues, lambda job: job.queue),
        of_each(tally.users, lambda job: job.user),
    )


def percentile(ordered: list[float], fraction: float) -> float | None:
    """By nearest rank."""
    return ordered[max(math.ceil(fraction * len(ordered)), 1) - 1] if ordered else None


def _mean(values: list[float]) -> float | None:
    return round(fmean(values), 6) if values else None


def _bounded_slowdown(job: JobRecord) -> float:
    assert job.started is not None and job.ended is not None
    return max(1, (job.ended - job.arrival) / max(SLOWDOWN_BOUND_MS, job.ended - job.started))


def rough_span(seconds: float | None) -> str:
    """To two units, for tables and plots."""
    if seconds is None:
        return "-"
    if seconds < 10:
        return f"{round(seconds, 2):g}s"
    step = 1 if seconds < 3600 else 60 if seconds < 86_400 else 3600
    return format_duration(round(seconds / step) * step * 1000)


def rough_number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.2f}"


def short_kind(kind: str) -> str:
    return kind.rpartition("/")[2]


def describe_hours(hours: dict[str, float]) -> str:
    """Such as `12.5 core-hours, 3.0 gpu-hours`, or `none`."""
    units = {kind: _HOUR_UNITS.get(kind, (short_kind(kind), 1)) for kind, amount in hours.items() if amount}
    return ", ".join(f"{hours[kind] / size:,.1f} {name}-hours" for kind, (name, size) in units.items()) or "none"
