"""`muster whatif`: play a log's jobs again under another configuration or on another cluster."""

from dataclasses import asdict
from pathlib import Path

import click

from ..events.durations import format_time
from ..events.errors import MusterError
from ..events.resources import Resources
from ..harness.whatif import page, wording
from ..harness.whatif.compare import Comparison, what_if
from ..policy.config import read_config_file
from ..store.log import Log
from .options import data_option, json_option
from .output import print_json, print_table, printable
from .simulate_trace import cluster_options, progress_bar

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@data_option
@click.option("--config", type=_FILE, metavar="FILE", help="The queues to try. [default: the recorded ones]")
@cluster_options
@click.option("--from", "since", metavar="WHEN", help="Compare jobs that arrived from then: a time, -2h, or a turn.")
@click.option("--to", "until", metavar="WHEN", help="Compare jobs that arrived up to then.")
@click.option("--html", type=_FILE, metavar="FILE", help="Also write a self-contained report with plots.")
@json_option
def whatif(
    data: Path,
    config: Path | None,
    nodes: Path | int | None,
    capacity: Resources | None,
    since: str | None,
    until: str | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Play the recorded jobs under another configuration or cluster size, and compare.

    Arrivals and run times come from the log, which is only read. --nodes COUNT alone makes that many
    nodes like the recorded ones. With nothing changed, it shows how closely the play follows what happened.

    \b
    Examples:
      muster whatif --config new.yaml
      muster whatif --nodes 40 --from -7d --html report.html
      muster whatif --data run1 --capacity vcore=128 --json
    """
    text = read_config_file(config) if config else None
    if html and not html.parent.is_dir():
        raise MusterError(f"{html}: cannot be written: there is no folder {html.parent}")
    with Log.read(data) as log, progress_bar() as on_progress:
        comparison = what_if(log, text, nodes, capacity, (since, until), on_progress)
    if as_json:
        print_json(_as_json(comparison))
    else:
        _print(comparison)
    if html:
        try:
            html.write_text(page.render(comparison), encoding="utf-8")
        except OSError as error:
            raise MusterError(f"{html}: cannot be written: {error.strerror}") from None
        click.echo(printable(f"Wrote {html}."), err=True)


def _as_json(comparison: Comparison) -> dict[str, object]:
    return {
        "from": format_time(comparison.start),
        "to": format_time(comparison.end),
        "jobs": comparison.recorded.report.total.jobs,
        "wait_less": comparison.sooner,
        "wait_longer": comparison.later,
        "largest_wait_change_seconds": comparison.largest_change_ms / 1000,
        "never_started_in_log": comparison.never_started,
        "of_which_start": comparison.now_start,
        "unfinished_by_reason": comparison.unplayed.counts(),
        "recorded": asdict(comparison.recorded.report.total),
        "whatif": asdict(comparison.whatif.report.total),
        "queues": {
            path: {"recorded": asdict(before), "whatif": asdict(after)}
            for path, (before, after) in wording.summaries(comparison).items()
        },
        "assumptions": comparison.assumptions,
    }


def _print(comparison: Comparison) -> None:
    click.echo(printable(wording.headline(comparison)) + " Changes read recorded -> what-if.\n")
    header, rows = wording.table(comparison)
    print_table(
        ["QUEUE", *(printable(name.upper()) for name in header)],
        ([path, *(old if old == new else f"{old} -> {new}" for old, new in pairs)] for path, pairs in rows),
    )
    click.echo()
    for line in wording.verdicts(comparison):
        click.echo(printable(line))
    click.echo("\nAssumed:")
    for line in comparison.assumptions:
        click.echo(f"- {line}")
