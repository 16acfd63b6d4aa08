"""Slurm's accounting, as `sacct --parsable2` prints it."""

import re
from pathlib import Path

from ...events.errors import MusterError, quoted
from ...events.resources import GPU, MEMORY, VCORE, Resources
from .rows import NEVER_STARTED, NO_RUN_TIME, NO_SIZE, NO_SUBMIT_TIME, NOT_ENDED, Row, Trace, outcome_named, share_of
from .text import Cells, Table
from .values import MEBIBYTE, SECOND, clock_span, moment, number

EXPORT = (
    "sacct --allusers --parsable2 --format=JobID,User,Account,Partition,Submit,Start,End,Elapsed,Timelimit,State,"
    "NNodes,NCPUS,ReqTRES"
)

# With --noheader the columns cannot be known, except for this order, which Open XDMoD asks sites to export.
_XDMOD = (
    "jobid,jobidraw,cluster,partition,qos,account,group,gid,user,uid,submit,eligible,start,end,elapsed,exitcode,state,"
    "nnodes,ncpus,reqcpus,reqmem,reqtres,alloctres,timelimit,nodelist,jobname"
)
_CPU_COLUMNS = ("ncpus", "alloccpus", "reqcpus")
_NOT_KNOWN = frozenset({"unknown", "none", "invalid", "unlimited", "partition_limit"})
_LIVE_STATES = frozenset({"running", "suspended", "completing", "configuring"})
_SCALED = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)", re.ASCII | re.IGNORECASE)
_EPOCH_SECONDS = re.compile(r"[0-9]{9,10}")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT.*|\d{9,10}")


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
        ("Submit", "submit" in has),
        ("Elapsed", has & {"elapsed", "elapsedraw"} or has >= {"start", "end"}),
        ("NCPUS", has & {*_CPU_COLUMNS, "reqtres", "alloctres"}),
    ):
        if not present:
            raise MusterError(f"the column {what} is missing: export the jobs with `{EXPORT}`")
    trace = Trace("sacct")
    for cells in table.rows(free_text="jobname"):
        trace.add(_job(cells))
    return trace


def _job(cells: Cells) -> Row | str:
    name, state = cells.text("jobid", "jobidraw"), cells.text("state")
    if "." in name:
        return "a step of a job"
    submit, start, end = (cells.read(column, _time) for column in ("submit", "start", "end"))
    run = _span(cells, "elapsed", SECOND)
    if run is None and start is not None and end is not None:
        run = end - start
    if submit is None:
        return NO_SUBMIT_TIME
    # A job that is cancelled while it waits gets a start equal to its end, or none, by Slurm's version.
    if (start is None and cells.text("start")) or (not run and state.lower().startswith(("cancelled", "pending"))):
        return NEVER_STARTED
    if (end is None and cells.text("end")) or state.lower() in _LIVE_STATES:
        return NOT_ENDED
    if run is None or run < 0:
        return NO_RUN_TIME
    asked = (cells.read("alloctres", _tres) or {}) | (cells.read("reqtres", _tres) or {})
    nodes = _first_count(cells, ("nnodes", "allocnodes", "reqnodes")) or asked.get("node") or 1
    cpus = _first_count(cells, _CPU_COLUMNS) or asked.get("cpu", 0)
    memory = asked.get("mem") or cells.read("reqmem", lambda text: _memory(text, nodes, cpus)) or 0
    resources = share_of({VCORE: cpus * 1000, MEMORY: memory, GPU: _gpus(asked)}, nodes)
    if not resources:
        return NO_SIZE
    return Row(
        id=name or f"line-{cells.line}",
        submit=submit,
        run_ms=run,
        resources=resources,
        members=nodes,
        limit_ms=_span(cells, "timelimit", 60 * SECOND) or 0,
        user=cells.text("user", "uid"),
        group=cells.text("account", "group"),
        queue=cells.text("partition").partition(",")[0],
        outcome=outcome_named(state),
    )


def _time(text: str) -> int | None:
    if text.lower() in _NOT_KNOWN:
        return None
    return (
        int(text) * SECOND if _EPOCH_SECONDS.fullmatch(text) else moment(text)
    )  # SLURM_TIME_FORMAT=%s gives a number.


def _span(cells: Cells, column: str, raw_unit_ms: int) -> int | None:
    if cells.text(column, f"{column}raw").lower() in _NOT_KNOWN:
        return None
    if cells.text(column):
        return cells.read(column, clock_span)
    return cells.read(f"{column}raw", lambda text: round(number(text) * raw_unit_ms))


def _first_count(cells: Cells, columns: tuple[str, ...]) -> int:
    # A request for 2 to 4 nodes reads 2-4.
    counts = (cells.read(column, lambda text: _scaled(text.partition("-")[0] or text)) for column in columns)
    return next(filter(None, counts), 0)


def _scaled(text: str, bare_unit: int = 1) -> int:
    """Slurm shortens counts as well as sizes: 2048 CPUs read `2K`."""
    match = _SCALED.fullmatch(text)
    if not match:
        raise MusterError(f"{quoted(text)} is not an amount: write it like 16 or 62.50G")
    return round(float(match[1]) * (1024 ** ("KMGTP".index(match[2].upper()) + 1) if match[2] else bare_unit))


def _tres(text: str) -> Resources:
    pairs = (part.partition("=") for part in text.split(","))
    wanted = {name: amount for name, _, amount in pairs if name.partition(":")[0] in ("cpu", "node", "mem", "gres/gpu")}
    return {name: _scaled(amount, MEBIBYTE if name == "mem" else 1) for name, amount in wanted.items()}


def _gpus(asked: Resources) -> int:
    return asked.get("gres/gpu") or sum(count for name, count in asked.items() if name.startswith("gres/gpu:"))


def _memory(text: str, nodes: int, cpus: int) -> int:
    """Before Slurm 21.08, ReqMem ends in `n` (a node) or `c` (a CPU)."""
    amount = _scaled(text.rstrip("nc?") or "0", MEBIBYTE)
    per_cpu_flag = 2**31 * MEBIBYTE  # Some versions print the bit that means "a CPU" as part of the number.
    if text.endswith("n") and amount >= per_cpu_flag:
        return (amount - per_cpu_flag) * cpus
    return amount * {"n": nodes, "c": cpus}.get(text[-1], 1)
