"""`muster simulate`: play a scenario or a workload trace on a virtual clock."""

import gc
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from ..config import check_config
from ..events.durations import format_duration
from ..events.errors import MusterError
from ..replay.wording import counted
from ..simulate.scenario.expect import Expectations
from ..simulate.scenario.format import Scenario
from ..simulate.scenario.player import START, BasePlayer, ScenarioPlayer, StepFailed
from ..simulate.scenario.port import LocalPort
from ..simulate.scenario.reader import read_scenario
from ..simulate.scenario.requests import load_config
from ..store.log import Log
from .config_warnings import show_warnings
from .options import FILE, json_option, shared_log_option
from .output import print_json, print_json_line, print_note
from .simulate_trace import check_cluster_options, simulate_trace, trace_options

_PROBLEMS_SHOWN = 4
_SCENARIO_START = re.compile(r"^(\{|---\s*$|(config|steps):)", re.MULTILINE)


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Leave the log in this folder, which must not hold one yet. [default: keep nothing]",
)
@shared_log_option("Commit to this empty PostgreSQL database first, as a replica would.")
@click.option("--observe", is_flag=True, help="After each step of a scenario, print the cluster as a line of JSON.")
@click.option("--timings", is_flag=True, help="After each step of a scenario, print its seconds and allocations.")
@trace_options
@json_option
def simulate(
    file: Path, data: Path | None, shared_log: str, observe: bool, timings: bool, as_json: bool, **for_traces: Any
) -> None:
    """Play a scenario or a workload trace through the real scheduler, on a virtual clock.

    A scenario is a YAML or JSON file with a queue configuration and steps. Its `expect` blocks are
    checked, and the exit status is 1 if one is not met.

    A trace is in the Standard Workload Format, Alibaba's openb CSV, Slurm's `sacct --parsable2`, or any
    CSV of jobs, and may be gzipped. Its waits, slowdown and utilisation are reported for each queue.

    \b
    Examples:
      muster simulate gang-timeout.yaml
      muster simulate gang-timeout.yaml --observe --data run1
      muster simulate KTH-SP2.swf.gz --config queues.yaml --data run2
      muster simulate openb_pods.csv --nodes openb_nodes.csv
      muster simulate sacct.txt --capacity vcore=512,memory=2Ti
      muster simulate jobs.csv --nodes 22 --capacity gpu=8 --columns submit=sent:us,run=seconds,gpu=gpus
    """
    if not _is_scenario(file):
        if observe or timings:
            raise click.UsageError("--observe and --timings are for scenarios, not traces")
        check_cluster_options(for_traces["nodes"], for_traces["capacity"])
        simulate_trace(file, _new_log(data, shared_log, sync=False), as_json, **for_traces)
        return
    if given := next((name for name, value in for_traces.items() if value), None):
        flag = given.replace("_", "-")
        raise click.UsageError(f"--{flag} is for traces: a scenario has its own configuration and nodes")
    scenario = read_scenario(file)
    _check_configs(file, scenario)
    if shared_log and scenario.needs_harness:
        raise click.UsageError("--shared-log cannot go with a scenario that has faults or checks")
    with _player_for(scenario, data, shared_log) as player:
        _play(file, scenario, player, observe, timings, as_json)


def _check_configs(file: Path, scenario: Scenario) -> None:
    """Only the first must be valid: a step may load a bad one to see it refused."""
    first = check_config(load_config(scenario.config).text)
    if first.errors:
        raise MusterError(f"{file}: config: {first.errors[0].detail}")
    show_warnings(file, first.warnings, "config")
    for number, step in enumerate(scenario.steps, 1):
        if step.config is not None:
            show_warnings(file, check_config(load_config(step.config).text).warnings, f"step {number}: config")


@contextmanager
def _player_for(scenario: Scenario, data: Path | None, shared_log: str) -> Iterator[BasePlayer]:
    if scenario.needs_harness:
        from ..harness.chaos.player import ChaosPlayer
        from ..harness.chaos.rig import Rig

        with new_folder(data) as folder, Rig(folder) as rig:
            yield ChaosPlayer(rig)
    else:
        with _new_log(data, shared_log) as log:
            yield ScenarioPlayer(LocalPort(log))


@contextmanager
def _new_log(data: Path | None, shared_log: str, sync: bool = True) -> Iterator[Log]:
    with new_folder(data) as folder:
        if shared_log:
            from ..store.shared.joining import begin_alone

            log: Log = begin_alone(folder, shared_log, "a simulation", sync=sync)
        else:
            log = Log.open(folder, sync=sync)
        with log:
            yield log


def _is_scenario(file: Path) -> bool:
    if file.suffix.lower() in (".yaml", ".yml", ".json") or file.is_fifo():
        return True
    try:
        with open(file, "rb") as opened:
            start = opened.read(8192)
    except OSError:
        return False  # The reader of traces says why.
    return not start.startswith(b"\x1f\x8b") and bool(
        _SCENARIO_START.search(start.decode(json.detect_encoding(start), errors="replace"))
    )


@contextmanager
def new_folder(data: Path | None) -> Iterator[Path]:
    if data is None:
        with tempfile.TemporaryDirectory(prefix="muster-") as scratch:
            yield Path(scratch)
    elif any(data.rglob("*.mdb")):
        raise MusterError(f"{data} already holds a log: give --data a new or empty folder")
    else:
        yield data


def _play(file: Path, scenario: Scenario, player: BasePlayer, observe: bool, timings: bool, as_json: bool) -> None:
    # A file with no `expect` block is only played. In any other, a fact that is never named must be absent.
    blocks = sum(step.expect is not None for step in scenario.steps)
    expectations = Expectations(scenario.partial)
    allocations = 0
    refusals: list[str] = []
    gc.freeze()
    gc.set_threshold(500_000)  # A pass makes many objects that last, and next to no garbage.
    try:
        for number, step in enumerate(player.run(scenario), 1):
            allocations += player.played.allocations
            refusals += (f"step {number}: {refusal.reason}" for refusal in player.played.rejected)
            observation = player.observe() if observe or blocks else {}
            timing = {"seconds": round(player.played.seconds, 6), "allocations": player.played.allocations}
            if observe or timings:
                print_json_line((observation if observe else {}) | (timing if timings else {}))
            if blocks and (unmet := expectations.unmet(step.expect, observation, player.manager)):
                more = f"; and {len(unmet) - _PROBLEMS_SHOWN} more" if len(unmet) > _PROBLEMS_SHOWN else ""
                why = "".join(f"; a refusal says: {refusal.reason}" for refusal in player.played.rejected[:1])
                raise StepFailed(f"step {number} ({step.action}): {'; '.join(unmet[:_PROBLEMS_SHOWN])}{more}{why}")
    except MusterError as error:
        raise MusterError(f"{file}: {error}") from None
    if observe or timings:
        return
    if refusals and not blocks:  # Else they were expected.
        print_note(f"warning: {counted(len(refusals), 'refusal')}; the first was in {refusals[0]}")
    steps, elapsed = len(scenario.steps), max(player.now - START, 0)
    if as_json:
        print_json(
            {"steps": steps, "expect_blocks": blocks, "allocations": allocations, "virtual_seconds": elapsed / 1000}
        )
    else:
        click.echo(f"Steps: {steps}. Virtual time: {format_duration(elapsed)}. Allocations: {allocations}.")
        click.echo(f"Every `expect` block was met ({blocks})." if blocks else "There is no `expect` block to check.")
