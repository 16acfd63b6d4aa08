"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from pathlib import Path

from ...events.errors import MusterError
from ...events.resources import VCORE
from .rows import NEVER_STARTED, NO_RUN_TIME, NO_SIZE, NO_SUBMIT_TIME, UNDATED_START, Row, Trace, outcome_named
from .text import read_lines
from .values import SECOND, is_number, number

FIELDS = 18

_PROCESSOR = {VCORE: 1000}
_HEADER = re.compile(r";\s*(MaxProcs|MaxNodes|UnixStartTime)\s*:\s*(\d{1,11})\b", re.IGNORECASE)
_STATUSES: dict[float, str] = {0: "failed", 1: "completed", 5: "cancelled"}
_PARTIAL_RUNS = (2, 3, 4)  # Such lines repeat a part of a job that has a summary line too.


def looks_like_swf(lines: list[str]) -> bool:
    fields = next((line.split() for line in lines if line.strip() and not line.lstrip().startswith(";")), [])
    return any(_HEADER.match(line.strip()) for line in lines) or (len(fields) > 4 and all(map(is_number, fields[:5])))


def read_swf(path: Path) -> Trace:
    trace = Trace("swf")
    header: dict[str, int] = {}
    for line_number, line in enumerate(read_lines(path), 1):
        line = line.strip(" \t\n\x1a\ufeff")
        if match := _HEADER.match(line):
            header.setdefault(match[1].lower(), int(match[2]))
        elif line and not line.startswith(";"):
            try:
                trace.add(_job(line.partition(";")[0].split(), header.get("unixstarttime", 0) * SECOND))
            except MusterError as error:
                raise MusterError(f"line {line_number}: {error}") from None
    if processors := header.get("maxprocs") or header.get("maxnodes"):
        trace.capacity = {VCORE: processors * _PROCESSOR[VCORE]}
        # MaxNodes is too few where a node has several processors, and then the largest jobs would be left out.
        if not header.get("maxprocs") and any(row.members > processors for row in trace.rows):
            trace.capacity = None
    return trace


def _job(fields: list[str], start: int) -> Row | str:
    if len(fields) != FIELDS:
        raise MusterError(f"has {len(fields)} fields, but the Standard Workload Format has {FIELDS}")
    values = [number(field) for field in fields]
    _, submit, _, run, allocated, _, _, requested, limit, _, status, user, group, _, queue, partition, _, _ = values
    size = int(requested if requested > 0 else allocated)
    if status in _PARTIAL_RUNS:
        return "a part of a job that has its own line"
    if submit < 0:
        return NO_SUBMIT_TIME
    if run <= 0 and _STATUSES.get(status) == "cancelled":
        return NEVER_STARTED
    if run < 0:
        return NO_RUN_TIME
    if size <= 0:
        return NO_SIZE
    return Row(
        id=fields[0],
        submit=(start or UNDATED_START) + round(submit * SECOND),
        run_ms=round(run * SECOND),
        resources=_PROCESSOR,
        members=size,
        limit_ms=max(round(limit * SECOND), 0),
        user=_named("user", user),
        group=_named("group", group),
        queue=_named("queue", queue) or _named("partition", partition),
        outcome=outcome_named(_STATUSES.get(status, "")),
    )


def _named(kind: str, identifier: float) -> str:
    return f"{kind}{int(identifier)}" if identifier >= 0 else ""
