"""The part of `muster simulate` that plays workload traces, and the options that it shares with `muster whatif`."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..events.errors import MusterError, quoted
from ..events.resources import Resources
from ..store.log import Log
from .config_warnings import read_config
from .options import FILE, Parsed, checked
from .output import print_json, print_table, printable

if TYPE_CHECKING:
    from ..simulate.traces.summary import ScheduleReport

_Command = TypeVar("_Command", bound=Callable[..., Any])
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*")


def _capacity(text: str) -> Resources:
    from ..managers.local.spec import parse_amount, resource_type

    capacity: Resources = {}
    for part in text.split(","):
        name, equals, amount = (piece.strip() for piece in part.partition("="))
        if not name or not equals:
            raise MusterError(f"{quoted(part)} is not TYPE=AMOUNT: write it like vcore=64,memory=256Gi")
        if (kind := resource_type(name)) in capacity:
            raise MusterError(f"{kind} is given twice")
        capacity[kind] = parse_amount(kind, amount)
    return capacity


def _nodes(text: str) -> Path | int:
    from ..simulate.traces.cluster import MAX_NODES

    if text and not _NUMBER.fullmatch(text):
        return Path(text)
    if not (text.isdigit() and len(text) < 20 and 1 <= int(text) <= MAX_NODES):
        raise MusterError(f"give a file, or a count from 1 to {MAX_NODES:,}")
    return int(text)


def _columns(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    """They are judged together, since several may be given."""
    from ..simulate.traces.jobs_csv import parse_columns

    if texts:
        checked(lambda text: parse_columns([text])).convert(",".join(texts), option, context)
    return texts


def check_cluster_options(nodes: Path | int | None, capacity: Resources | None) -> None:
    if capacity and isinstance(nodes, Path):
        raise click.UsageError("--capacity cannot be used with a file of nodes: give --nodes a count, or drop one")


def cluster_options(command: _Command) -> _Command:
    command = click.option(
        "--capacity",
        metavar="RESOURCES",
        type=Parsed(_capacity),
        help="The cluster as one pool, or with --nodes COUNT each node: vcore=64,memory=256Gi,gpu=8.",
    )(command)
    return click.option(
        "--nodes", metavar="FILE|COUNT", type=Parsed(_nodes), help="An openb CSV of nodes, or how many nodes there are."
    )(command)


def trace_options(command: _Command) -> _Command:
    command = click.option(
        "--share-gpus", is_flag=True, help="Jobs of a trace that ask for part of a GPU share one. [default: take it]"
    )(command)
    command = click.option(
        "--columns",
        metavar="FIELD=COLUMN[:UNIT],...",
        multiple=True,
        callback=_columns,
        help="Read the trace as a plain CSV. Fields: submit, run (or start and end), cpu, memory and gpu (a job's "
        "totals), members, limit, id, user, group, queue, priority, status. Times are in s unless a unit such as "
        "ms or us follows, and memory is in Mi.",
    )(command)
    return click.option(
        "--config",
        type=FILE,
        metavar="FILE",
        help="The queues for a trace. [default: the trace's own, with atomic gangs and EASY backfill]",
    )(cluster_options(command))


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """On standard error, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        task = progress.add_task("Playing jobs", total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


def simulate_trace(
    file: Path,
    new_log: AbstractContextManager[Log],
    as_json: bool,
    config: Path | None,
    nodes: Path | int | None,
    capacity: Resources | None,
    columns: tuple[str, ...],
    share_gpus: bool = False,
) -> None:
    """`new_log` is entered only once all the input has been found sound."""
    from ..simulate.traces.load import build_workload, cluster_for, read_trace
    from ..simulate.traces.player import play
    from ..simulate.traces.summary import describe_hours, summarise
    from ..simulate.traces.text import naming

    text = read_config(config).text if config else None
    trace = read_trace(file, columns, share_gpus)
    cluster = cluster_for(trace, nodes, capacity)
    with naming(file):
        workload = build_workload(trace, cluster, text)
    with new_log as log, progress_bar() as on_progress:
        tally, unplayed = play(log, workload, on_progress)
    report = summarise(tally, workload.start, tally.last_change)
    jobs, skipped = len(workload.jobs), trace.skipped.total()
    if as_json:
        print_json(
            {"format": trace.format, **asdict(report.total), "jobs": jobs, "skipped": skipped}
            | {"skipped_by_reason": dict(trace.skipped.most_common()), "unfinished_by_reason": unplayed.counts()}
            | {"virtual_seconds": (tally.last_change - workload.start) / 1000}
            | {"queues": {path: asdict(queue) for path, queue in report.queues.items()}}
            | {"users": {name: asdict(user) for name, user in report.users.items()}}
            | {"stopped_at_queue_limit": len(unplayed.cut)}
            | {"notes": trace.notes + unplayed.describe()}
        )
    else:
        click.echo(f"Jobs: {jobs:,}. Finished: {report.total.finished:,}. Rows skipped: {skipped:,}.")
        for reason, count in trace.skipped.most_common():
            click.echo(f"  {count:,} skipped: {reason}")
        click.echo()
        _print_queues(report)
        click.echo(f"\nHeld by partial gangs: {describe_hours(report.total.partial_gang_hours)}.")
        for line in trace.notes + unplayed.describe():
            click.echo(printable(line))
    if report.total.finished < jobs:
        raise MusterError(f"{jobs - report.total.finished:,} of {jobs:,} jobs cannot finish under this configuration")


def _print_queues(report: "ScheduleReport") -> None:
    from ..simulate.traces.summary import rough_number, rough_span, short_kind

    kinds = list(report.total.utilisation)
    summaries = report.queues if len(report.queues) == 1 else report.queues | {"(all)": report.total}
    header = ["QUEUE", "JOBS", "MEAN WAIT", "MEDIAN", "P95", "MAX", "SLOWDOWN", "PREEMPTED"]
    print_table(
        header + [printable(f"{short_kind(kind).upper()} USED") for kind in kinds],
        (
            [
                path,
                f"{row.jobs:,}",
                *map(rough_span, (row.mean_wait_seconds, row.median_wait_seconds, row.p95_wait_seconds)),
                rough_span(row.max_wait_seconds),
                rough_number(row.mean_bounded_slowdown),
                f"{row.preemptions:,}",
                *(f"{row.utilisation[kind]:.1%}" for kind in kinds),
            ]
            for path, row in summaries.items()
        ),
    )
