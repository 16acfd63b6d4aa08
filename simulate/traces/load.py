"""From a trace file, in whichever format, to a workload."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path

import yaml

from ...config.names import GROUP_NAME, QUEUE_NAME, USER_NAME
from ...events.commands import NEVER, AddApp, AddAsk, AddNode, Gang, LoadConfig, TaskGroup
from ...events.config import DEFAULT_PARTITION, ROOT
from ...events.durations import MAX_DURATION_MS
from ...events.errors import MusterError, quoted
from ...events.resources import GPU, MAX_AMOUNT, Amount, Resources, times, total_of
from .cluster import EmptyCluster, choose_nodes
from .jobs_csv import read_jobs_csv
from .openb import NODE_COLUMNS, POD_COLUMNS, read_pods
from .rows import NO_SIZE, TIMED_OUT, Row, RowPart, Trace, shared_out
from .sacct import EXPORT, find_sacct, read_sacct
from .swf import looks_like_swf, read_swf
from .text import HEADER_WITHIN_LINES, Table, naming, read_lines
from .workload import AlikeMembers, TraceJob, TraceWorkload, UniqueNames

NEVER_FITS = "can never fit the cluster"
MAX_MEMBERS = 200_000

_LARGE_GANG = 128
_BUNDLES = 8
_TASK_GROUP = "task"
_LATEST_SUBMIT = 7_258_118_400_000  # The year 2200.
_MAX_NAME_CHARACTERS = 64
_DEFAULT_PROPERTIES = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}
_CLUSTER_HINTS = {
    "swf": "the header has no MaxProcs: give the cluster's size, such as --capacity vcore=128",
    "openb": "a list of pods needs its list of nodes: give --nodes FILE",
}


def read_trace(path: Path, columns: Sequence[str] = (), share_gpus: bool = False) -> Trace:
    """The format is told from the content, except that `columns` makes it a plain CSV."""
    with naming(path):
        lines = list(islice(read_lines(path), HEADER_WITHIN_LINES))
        if not any(line.strip() for line in lines):
            raise MusterError("is empty")
        trace = read_jobs_csv(path, columns, share_gpus) if columns else _read_known_format(path, lines, share_gpus)
        for row in trace.rows:
            if not 0 < row.submit < _LATEST_SUBMIT or max(_longest_run(row), row.limit_ms) > MAX_DURATION_MS:
                hint = ": name its unit, as in submit=COLUMN:ms" if columns else ""
                raise MusterError(f"job {quoted(row.id)} has a time that is centuries away{hint}")
        return trace


def _read_known_format(path: Path, lines: list[str], share_gpus: bool) -> Trace:
    if looks_like_swf(lines):
        return read_swf(path)
    if table := Table.find(path, POD_COLUMNS):
        return read_pods(table, share_gpus)
    if table := find_sacct(path, lines):
        return read_sacct(table)
    if Table.find(path, NODE_COLUMNS):
        raise MusterError("is a list of nodes: give it to --nodes, and play the list of pods")
    if table := Table.find(path, ["gpu_milli"]):
        raise MusterError(f"lacks the openb column {next(name for name in POD_COLUMNS if name not in table.columns)}")
    if any(line.count("|") > 2 or line.split()[:1] == ["JobID"] for line in lines[:5]):
        raise MusterError(f"the columns of this sacct output cannot be told: export it with `{EXPORT}`")
    raise MusterError(
        "is not a scenario or an SWF, openb or sacct trace; for a CSV of jobs, name its columns, "
        "as in --columns submit=COLUMN,run=COLUMN,cpu=COLUMN"
    )


def cluster_for(trace: Trace, nodes: Path | int | None, capacity: Resources | None) -> list[AddNode]:
    chosen = choose_nodes(nodes, capacity, choose_nodes(None, trace.capacity, []))
    if not chosen:
        general = "the trace does not describe its cluster: give its size, such as --capacity vcore=512,memory=2Ti"
        raise MusterError(_CLUSTER_HINTS.get(trace.format, general))
    return chosen


def build_workload(trace: Trace, nodes: list[AddNode], config: str | None) -> TraceWorkload:
    """What it leaves out or alters is added to the trace's `skipped` and `notes`."""
    kinds = {kind for node in nodes for kind in node.capacity}
    if ignored := sorted({kind for row in trace.rows for part in row.parts for kind in part.resources} - kinds):
        trace.notes.append(f"The cluster names no {' or '.join(ignored)}, so jobs' requests for that are ignored.")
    cluster, names = EmptyCluster(nodes), UniqueNames()
    jobs, overran, spanning = [], 0, 0
    if bundled := len(nodes) == 1 and any(_member_count(row) > _LARGE_GANG for row in trace.rows):
        trace.notes.append(f"For speed on one large pool, a job's members are bundled into at most {_BUNDLES}.")
    for row in sorted(trace.rows, key=lambda row: row.submit):
        name, queue = names.claim(row.id), _queue_path(row.queue, nested=config is not None)
        parts = _limited_to(kinds, row.parts)
        if not parts:
            trace.add(f"{NO_SIZE} that the cluster has")
            continue
        row = row.made_of(list(map(_bundled, parts)) if bundled else parts)
        fitting = next((form for form in _forms(row, cluster) if _fits(form, cluster)), None)
        if fitting is None:
            trace.add(NEVER_FITS)
        elif _member_count(fitting) > MAX_MEMBERS:
            trace.add(f"has more than {MAX_MEMBERS:,} members")
        else:
            jobs.append(_job(fitting, name, queue))
            overran += _overran(row)
            spanning += fitting is not row
    if not jobs:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in trace.skipped.most_common())
        raise MusterError(f"there is no job to play ({reasons})" if reasons else "there are no jobs in it")
    if spanning:
        trace.notes.append(f"Jobs with no node count that are larger than a node ({spanning:,}) span several nodes.")
    if overran:
        trace.notes.append(f"Jobs that ran past their time limit ({overran:,}) are stopped at it.")
    if config is None:
        config = default_config(job.app.queue for job in jobs)
        trace.notes.append("With no --config, each of the trace's queues has atomic gangs, EASY backfill and no quota.")
    return TraceWorkload(jobs[0].arrival, [LoadConfig(config), *nodes], jobs)


def default_config(queues: Iterable[str]) -> str:
    leaves = [{"name": path.removeprefix(f"{ROOT}.")} for path in sorted(set(queues))]
    root = {"name": ROOT, "submitacl": "*", "properties": _DEFAULT_PROPERTIES, "queues": leaves}
    return yaml.safe_dump({"partitions": [{"name": DEFAULT_PARTITION, "queues": [root]}]}, sort_keys=False)


def _limited_to(kinds: set[str], parts: Iterable[RowPart]) -> list[RowPart]:
    """Parts that differed only in what is left out become one."""
    members: Counter[tuple[tuple[tuple[str, Amount], ...], int]] = Counter()
    for part in parts:
        members[tuple((kind, n) for kind, n in part.resources.items() if kind in kinds), part.run_ms] += part.members
    return [RowPart(count, dict(amounts), run_ms) for (amounts, run_ms), count in members.items() if amounts]


def _bundled(part: RowPart) -> RowPart:
    """A pool has no node boundaries, so a whole gang starts at the same time however its total is cut up."""
    if part.resources.get(GPU, 0) % 1:  # Each GPU is a boundary to these.
        return part
    members = next(count for count in range(_BUNDLES, 0, -1) if part.members % count == 0)
    return replace(part, members=members, resources=times(part.resources, part.members // members))


def _forms(row: Row, cluster: EmptyCluster) -> Iterator[Row]:
    """The job as the trace has it; then, if its nodes are not known, shared out among more and more of them."""
    yield row
    if row.may_span:
        for counts in zip_longest(*(cluster.nodes_needed(part.resources) for part in row.parts), fillvalue=1):
            yield row.made_of(
                [share for part, count in zip(row.parts, counts, strict=True) for share in _spread(part, count)]
            )


def _spread(part: RowPart, nodes: int) -> list[RowPart]:
    return shared_out(times(part.resources, part.members), part.members * nodes, part.run_ms)


def _fits(row: Row, cluster: EmptyCluster) -> bool:
    return max(_total(row).values()) <= MAX_AMOUNT and cluster.holds_together(_members(row))


def _total(row: Row) -> Resources:
    return total_of(times(part.resources, part.members) for part in row.parts)


def _member_count(row: Row) -> int:
    return sum(part.members for part in row.parts)


def _longest_run(row: Row) -> int:
    return max(part.run_ms for part in row.parts)


def _overran(row: Row) -> bool:
    return 0 < row.limit_ms < _longest_run(row)


def _members(row: Row) -> tuple[AlikeMembers, ...]:
    """Each part is a task group of its own."""
    members = []
    for number, part in enumerate(row.parts):
        task_group = f"{_TASK_GROUP}{number or ''}" if row.gang else ""
        ask = AddAsk("", "", part.resources, task_group, priority=row.priority, constraints=row.constraints)
        members.append(AlikeMembers(ask, part.members, min(part.run_ms, row.limit_ms or part.run_ms)))
    return tuple(members)


def _job(row: Row, name: str, queue: str) -> TraceJob:
    members = _members(row)
    task_groups = tuple(TaskGroup(group.ask.task_group, group.count, group.ask.resources) for group in members)
    app = AddApp(
        name,
        queue=queue,
        user=_valid_name(row.user, USER_NAME) if row.user else "nobody",
        groups=(_valid_name(row.group, GROUP_NAME),) if row.group else (),
        gang=Gang(_total(row), timeout_ms=NEVER, groups=task_groups, direct=True) if row.gang else None,
        time_limit_ms=row.limit_ms,
    )
    outcome = TIMED_OUT if _overran(row) else row.outcome
    return TraceJob(app, row.submit, members, outcome=outcome)


def _queue_path(text: str, nested: bool) -> str:
    """With `nested`, a full path such as `root.eng.ml` keeps its levels. Any other name is one level."""
    text = unicodedata.normalize("NFKC", text)
    name = text.lower().removeprefix(f"{ROOT}.")
    levels = name.split(".") if nested and name != text.lower() else [name]
    return ".".join([ROOT, *(each if QUEUE_NAME.fullmatch(each) else _spelt(each) or "default" for each in levels)])


def _valid_name(text: str, rule: re.Pattern[str]) -> str:
    text = unicodedata.normalize("NFKC", text)
    return text if rule.fullmatch(text) else _spelt(text if text[0].isalpha() else f"_{text}")


def _spelt(text: str) -> str:
    """Within what a configuration can name. Odd characters are spelt by number, so that names stay apart."""
    spelt = re.sub(r"[^A-Za-z0-9_-]", lambda match: "-" if match[0] in " ." else f"_{ord(match[0]):x}", text)
    if len(spelt) <= _MAX_NAME_CHARACTERS:
        return spelt
    ending = f"-{zlib.crc32(spelt.encode()):08x}"
    return spelt[: _MAX_NAME_CHARACTERS - len(ending)] + ending
