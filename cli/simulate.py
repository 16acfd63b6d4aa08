"""`muster simulate`: play a scenario or a workload trace on a virtual clock."""

import gc
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from ..events.durations import format_duration
from ..events.errors import MusterError
from ..harness.scenario.expect import Expectations
from ..harness.scenario.format import Scenario
from ..harness.scenario.player import START, Player, StepFailed
from ..harness.scenario.port import LocalPort
from ..harness.scenario.reader import read_scenario
from ..store.log import Log
from .options import json_option
from .output import print_json, print_json_line

_PROBLEMS_SHOWN = 4


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Leave the log in this folder, which must not hold one yet. [default: keep nothing]",
)
@click.option("--observe", is_flag=True, help="After each step of a scenario, print the cluster as a line of JSON.")
@click.option("--timings", is_flag=True, help="After each step of a scenario, print its seconds and allocations.")
@json_option
def simulate(file: Path, data: Path | None, observe: bool, timings: bool, as_json: bool) -> None:
    """Play a scenario or a workload trace through the real scheduler, on a virtual clock.

    A scenario is a YAML or JSON file with a queue configuration and steps. Its `expect` blocks are
    checked, and the exit status is 1 if one is not met.

    \b
    Examples:
      muster simulate gang-timeout.yaml
      muster simulate gang-timeout.yaml --observe --data run1
    """
    scenario = read_scenario(file)
    with _new_folder(data) as folder, Log.open(folder) as log:
        _play(file, scenario, Player(LocalPort(log)), observe, timings, as_json)


@contextmanager
def _new_folder(data: Path | None) -> Iterator[Path]:
    if data is None:
        with tempfile.TemporaryDirectory(prefix="muster-") as scratch:
            yield Path(scratch)
    elif any(data.rglob("*.mdb")):
        raise MusterError(f"{data} already holds a log: give --data a new or empty folder")
    else:
        yield data


def _play(file: Path, scenario: Scenario, player: Player, observe: bool, timings: bool, as_json: bool) -> None:
    # A file with no `expect` block is only played. In any other, a fact that is never named must be absent.
    blocks = sum(step.expect is not None for step in scenario.steps)
    expectations = Expectations(scenario.partial)
    allocations = 0
    gc.freeze()
    try:
        for number, step in enumerate(player.run(scenario), 1):
            allocations += player.played.allocations
            observation = player.observe() if observe or blocks else {}
            timing = {"seconds": round(player.played.seconds, 6), "allocations": player.played.allocations}
            if observe or timings:
                print_json_line((observation if observe else {}) | (timing if timings else {}))
            if blocks and (unmet := expectations.unmet(step.expect, observation, player.manager)):
                more = f"; and {len(unmet) - _PROBLEMS_SHOWN} more" if len(unmet) > _PROBLEMS_SHOWN else ""
                raise StepFailed(f"step {number} ({step.action}): {'; '.join(unmet[:_PROBLEMS_SHOWN])}{more}")
    except MusterError as error:
        raise MusterError(f"{file}: {error}") from None
    if observe or timings:
        return
    steps, elapsed = len(scenario.steps), max(player.now - START, 0)
    if as_json:
        print_json(
            {"steps": steps, "expect_blocks": blocks, "allocations": allocations, "virtual_seconds": elapsed / 1000}
        )
    else:
        click.echo(f"Steps: {steps}. Virtual time: {format_duration(elapsed)}. Allocations: {allocations}.")
        click.echo(f"Every `expect` block was met ({blocks})." if blocks else "There is no `expect` block to check.")
