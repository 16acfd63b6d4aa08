"""`muster chaos`: look for a seed that makes the scheduler break a promise."""

import itertools
import math
import secrets
import sys
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from ..harness.chaos import Report, run_seed
from ..harness.chaos.runner import reports
from .config_warnings import read_config
from .options import FILE, json_option, usable_cores
from .output import print_json, print_table, printable
from .simulate import new_folder

_MOST_FAILURES = 20


@click.command()
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="Run N seeds. [default: 100]")
@click.option("--seed", type=click.IntRange(0), metavar="S", help="Run only this seed.")
@click.option("--minutes", type=click.FloatRange(0, 1e6, min_open=True), metavar="M", help="Run seeds for this long.")
@click.option(
    "--first", type=click.IntRange(0), metavar="S", help="Begin at this seed. [default: 1; random with --minutes]"
)
@click.option(
    "--config",
    type=FILE,
    metavar="FILE",
    help="Test this queue configuration. [default: each seed makes one up]",
)
@click.option("--workers", type=click.IntRange(1, 256), metavar="N", help="Processes to use. [default: one a core]")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="chaos-failures",
    metavar="DIR",
    show_default=True,
    help="Where a failure's scenario and log are left.",
)
@click.option(
    "--data", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="With --seed, keep its log here."
)
@json_option
def chaos(
    seeds: int | None,
    seed: int | None,
    minutes: float | None,
    first: int | None,
    config: Path | None,
    workers: int | None,
    out: Path,
    data: Path | None,
    as_json: bool,
) -> None:
    """Drive the real scheduler with made-up work and injected faults, checking every turn.

    A seed fixes the configuration, the workload and the faults, so it always plays the same way. A
    failure is shrunk to a short scenario that `muster simulate` reproduces, and the exit status is 1.

    \b
    Examples:
      muster chaos --seeds 1000
      muster chaos --minutes 10 --config queues.yaml
      muster chaos --seed 4711 --data run1
    """
    if sum(option is not None for option in (seeds, seed, minutes)) > 1:
        raise click.UsageError("give only one of --seeds, --seed and --minutes")
    if minutes is not None and math.isnan(minutes):
        raise click.UsageError("--minutes takes a number")
    if (data is not None and seed is None) or (first is not None and seed is not None):
        raise click.UsageError("--data goes only with --seed, and --first only without it")
    text = read_config(config).text if config else None
    began = time.monotonic()
    if seed is not None:
        first = seed
        with new_folder(data) as folder:
            report = run_seed(seed, text, folder)
    else:
        first = first if first is not None else secrets.randbelow(10**9) if minutes else 1
        chosen = itertools.count(first) if minutes else range(first, first + (seeds or 100))
        processes = min(workers or usable_cores(), seeds or 100)
        report = _gather(reports(chosen, text, processes), began + 60 * minutes if minutes else None)
    summary: dict[str, Any] = {"seeds": report.seeds, "first_seed": first, "turns": report.coverage.turns}
    summary |= {"failures": _explain_failures(report, out), "run_seconds": round(time.monotonic() - began, 1)}
    if as_json:
        print_json(summary | report.coverage.tables())
    else:
        _print(summary, report)
    sys.exit(1 if report.failures else 0)


def _gather(results: Generator[Report, None, None], deadline: float | None) -> Report:
    total, showing = Report(), sys.stderr.isatty()
    try:
        with closing(results):
            for result in results:
                total.add(result)
                if showing:
                    click.echo(f"\r{total.seeds:,} seeds, {len(total.failures)} failed", err=True, nl=False)
                if len(total.failures) >= _MOST_FAILURES or (deadline and time.monotonic() > deadline):
                    break
    except KeyboardInterrupt:
        click.echo("\nInterrupted; this is what ran.", err=True)
    if showing:
        click.echo("\r\033[K", err=True, nl=False)
    return total


def _explain_failures(report: Report, out: Path) -> list[dict[str, Any]]:
    """Shrinking is slow, so only the first failure of each promise gets a scenario."""
    explained: list[dict[str, Any]] = []
    for failure in report.failures:
        file = None
        if all(failure.promise != other["promise"] for other in explained):
            failure = failure.shrunk()
            file = str(failure.save(out))
        explained.append({"seed": failure.seed, "promise": failure.promise, "detail": failure.detail, "scenario": file})
    return explained


def _print(summary: dict[str, Any], report: Report) -> None:
    for name, counts in report.coverage.tables().items():
        print_table([name.upper(), "TIMES"], _rows(counts))
        click.echo()
    for failure in summary["failures"]:
        click.echo(printable(f'Seed {failure["seed"]} broke "{failure["promise"]}": {failure["detail"]}'))
        if failure["scenario"]:
            click.echo(f"  To see it again: muster simulate {failure['scenario']} (its log is beside it, in data/)")
    first, last = summary["first_seed"], summary["first_seed"] + report.seeds - 1
    verdict = f"{len(report.failures):,} failed" if report.failures else "all passed"
    ran = f"Seed {first}" if first == last else f"Seeds {first} to {last}"
    click.echo(f"{ran}: {verdict} ({summary['turns']:,} turns in {summary['run_seconds']} s).")


def _rows(counts: dict[str, int]) -> Iterable[tuple[str, str]]:
    return ((name, f"{times:,}" if times else "never") for name, times in counts.items())
