"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...events.errors import MusterError
from ...events.resources import VCORE, Resources
from .rows import NEVER_STARTED, NO_RUN_TIME, NO_SIZE, NO_SUBMIT_TIME, UNDATED_START, Row, Trace, outcome_named
from .text import read_lines
from .values import SECOND, is_number, number

FIELDS = 18

_PROCESSOR: Resources = {VCORE: 1000}
_HEADER = re.compile(r";\s*(MaxProcs|MaxNodes|UnixStartTime)\s*:\s*(\d{1,11})\b", re.IGNORECASE)
_STATUSES: dict[float, str] = {0: "failed", 1: "completed", 3: "completed", 4: "failed", 5: "cancelled"}
_CONTINUED = 2
_PARTIAL_RUNS = (_CONTINUED, 3, 4)  # A job that was swapped out has a line for each run, and should have a summary.


class _SwfLine(NamedTuple):
    id: str
    submit: float
    run: float
    size: int
    limit: float
    status: float
    user: str
    group: str
    queue: str


def looks_like_swf(lines: list[str]) -> bool:
    fields = next((line.split() for line in lines if line.strip() and not line.lstrip().startswith(";")), [])
    return any(_HEADER.match(line.strip()) for line in lines) or (len(fields) > 4 and all(map(is_number, fields[:5])))


def read_swf(path: Path) -> Trace:
    trace = Trace("swf")
    header: dict[str, int] = {}
    lines: list[_SwfLine] = []
    for line_number, line in enumerate(read_lines(path), 1):
        line = line.strip(" \t\n\x1a\ufeff")
        if match := _HEADER.match(line):
            header.setdefault(match[1].lower(), int(match[2]))
        elif line and not line.startswith(";"):
            try:
                lines.append(_parsed(line.partition(";")[0].split()))
            except MusterError as error:
                raise MusterError(f"line {line_number}: {error}") from None
    for whole in _whole_jobs(lines, trace):
        trace.add(_job(whole, header.get("unixstarttime", 0) * SECOND))
    if processors := header.get("maxprocs") or header.get("maxnodes"):
        trace.capacity = {VCORE: processors * _PROCESSOR[VCORE]}
        # MaxNodes is too few where a node has several processors, and then the largest jobs would be left out.
        if not header.get("maxprocs") and any(row.members > processors for row in trace.rows):
            trace.capacity = None
    return trace


def _parsed(fields: list[str]) -> _SwfLine:
    if len(fields) != FIELDS:
        raise MusterError(f"has {len(fields)} fields, but the Standard Workload Format has {FIELDS}")
    values = [number(field) for field in fields]
    _, submit, _, run, allocated, _, _, requested, limit, _, status, user, group, _, queue, partition, _, _ = values
    size = int(requested if requested > 0 else allocated)
    where = _named("queue", queue) or _named("partition", partition)
    return _SwfLine(fields[0], submit, run, size, limit, status, _named("user", user), _named("group", group), where)


def _whole_jobs(lines: list[_SwfLine], trace: Trace) -> Iterator[_SwfLine]:
    """Each job's summary line, or its partial runs as one. Only the first of those need have a submit time."""
    summarised = {line.id for line in lines if line.status not in _PARTIAL_RUNS and line.submit >= 0}
    jobs: list[list[_SwfLine]] = []
    continued: dict[str, list[_SwfLine]] = {}
    for line in lines:
        if line.status in _PARTIAL_RUNS and line.id in summarised:
            trace.add("a part of a job that has its own line")
            continue
        runs = continued.pop(line.id, [])
        if not runs:
            jobs.append(runs)
        runs.append(line)
        if line.status == _CONTINUED:
            continued[line.id] = runs
    if joined := sum(len(runs) > 1 for runs in jobs):
        trace.notes.append(f"Jobs that have only partial runs ({joined:,}) are played as one run of their sum.")
    return map(_joined, jobs)


def _joined(runs: list[_SwfLine]) -> _SwfLine:
    return runs[0]._replace(
        run=sum(times) if (times := [line.run for line in runs if line.run >= 0]) else -1,
        size=max(line.size for line in runs),
        limit=max(line.limit for line in runs),
        status=runs[-1].status,
    )


def _job(line: _SwfLine, start: int) -> Row | str:
    if line.submit < 0:
        return NO_SUBMIT_TIME
    if line.run <= 0 and _STATUSES.get(line.status) == "cancelled":
        return NEVER_STARTED
    if line.run < 0:
        return NO_RUN_TIME
    if line.size <= 0:
        return NO_SIZE
    return Row(
        id=line.id,
        submit=(start or UNDATED_START) + round(line.submit * SECOND),
        run_ms=round(line.run * SECOND),
        resources=_PROCESSOR,
        members=line.size,
        limit_ms=max(round(line.limit * SECOND), 0),
        user=line.user,
        group=line.group,
        queue=line.queue,
        outcome=outcome_named(_STATUSES.get(line.status, "")),
    )


def _named(kind: str, identifier: float) -> str:
    return f"{kind}{int(identifier)}" if identifier >= 0 else ""
