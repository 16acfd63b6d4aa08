"""Slurm's accounting, as `sacct --parsable2` prints it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ...events.errors import MusterError
from .rows import NEVER_STARTED, NO_RUN_TIME, NO_SIZE, NO_SUBMIT_TIME, NOT_ENDED, Row, Trace, outcome_named, shared_out
from .sacct_lines import SacctLines
from .sacct_resources import RESOURCE_COLUMNS, held_by
from .text import Cells, Table
from .values import SECOND, clock_span, moment, number

EXPORT = (
    "sacct --allusers --allocations --duplicates --parsable2 --format=JobID,User,Account,Partition,Submit,Eligible,"
    "Start,End,Elapsed,Timelimit,State,NNodes,NCPUS,AllocTRES"
)

# With --noheader the columns cannot be known, except for this order, which Open XDMoD asks sites to export.
_XDMOD = (
    "jobid,jobidraw,cluster,partition,qos,account,group,gid,user,uid,submit,eligible,start,end,elapsed,exitcode,state,"
    "nnodes,ncpus,reqcpus,reqmem,reqtres,alloctres,timelimit,nodelist,jobname"
)
_NOT_KNOWN = frozenset({"unknown", "none", "invalid", "unlimited", "partition_limit"})
_LIVE_STATES = frozenset({"running", "suspended", "completing", "configuring"})
_EPOCH_SECONDS = re.compile(r"[0-9]{9,10}")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT.*|\d{9,10}")
_COMPONENT = re.compile(r"([0-9]+)\+([0-9]+)")


@dataclass(slots=True)
class _SacctRun:
    """One run of a job, or of a component of a heterogeneous one."""

    row: Row
    cluster: str
    start: int | None
    deferred: bool  # It was not eligible when it was submitted.


def find_sacct(path: Path, lines: list[str]) -> Table | None:
    table = Table.find(path, ["jobid"]) or Table.find(path, ["jobidraw"])
    if table:
        return table
    first = next((line.split("|") for line in lines if line.strip()), [])
    with_qos = _XDMOD.split(",")
    for columns in (with_qos, [name for name in with_qos if name != "qos"]):
        times = [columns.index("submit"), columns.index("elapsed")]
        if len(first) >= len(columns) and _TIME.fullmatch(first[times[0]]) and "T" not in first[times[1]]:
            return Table(path, 0, "|", columns)
    return None


def read_sacct(table: Table) -> Trace:
    has = set(table.columns)
    for what, present in (
        ("Submit", has & {"submit", "eligible"}),
        ("Elapsed", has & {"elapsed", "elapsedraw"} or has >= {"start", "end"}),
        ("NCPUS", has & RESOURCE_COLUMNS),
    ):
        if not present:
            raise MusterError(f"the column {what} is missing: export the jobs with `{EXPORT}`")
    trace = Trace("sacct")
    runs: dict[tuple[object, ...], _SacctRun] = {}
    for record in SacctLines(table).read(_record):
        if isinstance(record, str):
            trace.add(record)
        # A job that crosses the boundary of two exports is in both. A requeued one has other times.
        elif runs.setdefault(_identity(record), record) is not record:
            trace.add("repeats an earlier line")
    jobs = list(_components_together(list(runs.values())))
    trace.rows = list(map(_gang, jobs))
    if deferred := sum(any(record.deferred for record in job) for job in jobs):
        trace.notes.append(f"Jobs that became eligible after they were submitted ({deferred:,}) arrive only then.")
    if mixed := sum(len(job) > 1 for job in jobs):
        trace.notes.append(f"Heterogeneous jobs ({mixed:,}) are one gang each, in the queue of their first component.")
    return trace


def _identity(record: _SacctRun) -> tuple[object, ...]:
    row = record.row
    return record.cluster, row.id, row.user, row.submit, record.start, row.run_ms


def _record(cells: Cells) -> _SacctRun | str:
    name, state = cells.text("jobid", "jobidraw"), cells.text("state").lower()
    if "." in name:
        return "a step of a job"
    if state == "revoked":
        return "ran on another cluster of the federation"
    submit, eligible, start, end = (cells.read(column, _time) for column in ("submit", "eligible", "start", "end"))
    run = _span(cells, "elapsed", SECOND)
    if run is None and start is not None and end is not None:
        run = end - start
    arrival = _arrival(submit, eligible, start)
    if arrival is None:
        return NO_SUBMIT_TIME
    # A job that is cancelled while it waits gets a start equal to its end, or none, by Slurm's version.
    if (start is None and cells.text("start")) or (not run and state.startswith(("cancelled", "pending"))):
        return NEVER_STARTED
    if (end is None and cells.text("end")) or state in _LIVE_STATES:
        return NOT_ENDED
    if run is None or run < 0:
        return NO_RUN_TIME
    total, nodes = held_by(cells)
    if not (parts := shared_out(total, nodes or 1, run)):
        return NO_SIZE
    row = Row(
        id=name or f"line-{cells.line}",
        submit=arrival,
        run_ms=run,
        resources=total,
        limit_ms=_span(cells, "timelimit", 60 * SECOND) or 0,
        user=cells.text("user", "uid"),
        group=cells.text("account", "group"),
        queue=cells.text("partition").partition(",")[0],
        outcome=outcome_named(state),
        may_span=not nodes,
    )
    return _SacctRun(row.made_of(parts), cells.text("cluster"), start, deferred=submit not in (None, arrival))


def _arrival(submit: int | None, eligible: int | None, start: int | None) -> int | None:
    """Until it is eligible a job waits for a dependency, a hold or a begin time, and not for room."""
    if eligible is None:
        return submit
    return max(min(eligible, start or eligible), submit or 0)


def _components_together(records: list[_SacctRun]) -> Iterator[list[_SacctRun]]:
    """`7+0` and `7+1` are one job. If it was requeued, each of its runs has every component again."""
    jobs: list[dict[int, _SacctRun]] = []
    runs: dict[tuple[str, str], list[dict[int, _SacctRun]]] = {}
    for record in sorted(records, key=lambda record: record.row.submit):
        if not (component := _COMPONENT.fullmatch(record.row.id)):
            jobs.append({0: record})
            continue
        earlier, offset = runs.setdefault((record.cluster, component[1]), []), int(component[2])
        if not earlier or offset in earlier[-1]:
            earlier.append({})
            jobs.append(earlier[-1])
        earlier[-1][offset] = record
    return ([job[offset] for offset in sorted(job)] for job in jobs)


def _gang(components: list[_SacctRun]) -> Row:
    rows = [record.row for record in components]
    if len(rows) == 1:
        return rows[0]
    limits = [row.limit_ms for row in rows]
    mishaps = (row.outcome for row in rows if row.outcome != outcome_named("completed"))
    return replace(
        rows[0].made_of([part for row in rows for part in row.parts]),
        id=rows[0].id.partition("+")[0],
        submit=max(row.submit for row in rows),
        limit_ms=max(limits) if all(limits) else 0,
        outcome=next(mishaps, rows[0].outcome),
    )


def _time(text: str) -> int | None:
    if text.lower() in _NOT_KNOWN:
        return None
    # SLURM_TIME_FORMAT=%s gives a number.
    return int(text) * SECOND if _EPOCH_SECONDS.fullmatch(text) else moment(text)


def _span(cells: Cells, column: str, raw_unit_ms: int) -> int | None:
    if cells.text(column, f"{column}raw").lower() in _NOT_KNOWN:
        return None
    if cells.text(column):
        return cells.read(column, clock_span)
    return cells.read(f"{column}raw", lambda text: round(number(text) * raw_unit_ms))
