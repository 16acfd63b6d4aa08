"""Runs seeds: one, or many on several cores."""

import math
import multiprocessing
import signal
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from pathlib import Path

from msgspec.structs import replace

from ...events.errors import MusterError
from ...simulate.scenario.format import Scenario, Step
from ...simulate.scenario.reader import format_scenario
from ...state.model import Cluster
from .broken import Broken, CheckedPromise, cpu_limit
from .configs import Configs, GivenConfig, RandomConfigs, Theme
from .coverage import Coverage
from .dice import Dice
from .extras import Extra, draw_extras
from .gpu_configs import GpuConfigs
from .mischief import Mischief
from .player import ChaosPlayer
from .rig import Rig
from .shrink import shrink
from .workload import ChaosWorkload

MOST_CPU_SECONDS = 60.0  # For one seed, which takes a fraction of a second.
_SEEDS_PER_TASK = 5
# These go by the seed's number, so that a test can choose them.
SEEDS_WITH_JOBS, SEEDS_WITH_WIDER_JOBS = range(0, sys.maxsize, 5), range(5, sys.maxsize, 10)
SEEDS_WITH_DEVICES, SEEDS_WITH_A_GPU_CONTEST = range(3, sys.maxsize, 4), range(7, sys.maxsize, 8)


@dataclass(frozen=True)
class Failure:
    seed: int
    promise: str
    detail: str
    scenario: Scenario = field(repr=False)  # It fails at its last step.

    def __str__(self) -> str:
        return f'seed {self.seed} broke "{self.promise}": {self.detail}'

    def shrunk(self) -> "Failure":
        """The same promise, broken in as few steps as can be found."""
        if self.promise == CheckedPromise.NO_HANG:
            return self  # Each try would take the whole time limit.

        def steps_to_fail(scenario: Scenario) -> int | None:
            steps, broken = _replay(scenario)
            return steps if broken and broken.promise == self.promise else None

        scenario = shrink(self.scenario, steps_to_fail)
        _, broken = _replay(scenario)
        return Failure(self.seed, self.promise, broken.detail, scenario) if broken else self

    def save(self, parent: Path) -> Path:
        """In a new folder, write `scenario.yaml`, which is returned, and `data`, the log that playing it leaves."""
        names = (f"seed-{self.seed}" + (f"-{number}" if number > 1 else "") for number in count(1))
        folder = next(parent / name for name in names if not (parent / name).exists())
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            raise MusterError(f"{self}; cannot save it in {parent}: {error.strerror}") from None
        file = folder / "scenario.yaml"
        file.write_text(format_scenario(replace(self.scenario, about=str(self))), encoding="utf-8")
        _replay(self.scenario, folder / "data")
        return file


@dataclass
class Report:
    seeds: int = 0
    failures: list[Failure] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)

    def add(self, other: "Report") -> None:
        self.seeds += other.seeds
        self.failures += other.failures
        self.coverage.add(other.coverage)


def run_seed(seed: int, config: str | None = None, data: Path | None = None) -> Report:
    """`config` is the text of a queues.yaml, which the seed otherwise makes up. The log is left in `data`."""
    dice = Dice(seed)
    theme = dice.choice([*Theme, Theme.BACKFILL])
    extras = draw_extras(dice, theme)
    wanted = Extra.PARTITIONS in extras, Extra.ATOMIC_GANGS in extras
    configs: Configs = RandomConfigs(dice, theme, *wanted) if config is None else GivenConfig(config, dice)
    if seed in SEEDS_WITH_DEVICES:
        extras.add(Extra.DEVICES)
        configs = GpuConfigs(configs, dice) if config is None else configs
    scenario = Scenario(checks=True, config=configs.first, steps=[])
    with scratch_rig(data) as rig, cpu_limit(MOST_CPU_SECONDS):
        player = ChaosPlayer(rig)
        try:
            player.start(scenario.config)
            workload = ChaosWorkload(dice, theme, extras, configs, player.manager)
            for step in map(workload.with_devices, _make_up_steps(dice, workload, player, seed)):
                scenario.steps.append(step)
                player.play(step)
        except Broken as broken:
            return Report(1, [Failure(seed, broken.promise.value, broken.detail, scenario)], rig.coverage)
        return Report(1, [], rig.coverage)


def run_seeds(seeds: Iterable[int], config: str | None = None, workers: int = 1) -> Report:
    total = Report()
    for report in reports(seeds, config, workers):
        total.add(report)
    return total


def reports(seeds: Iterable[int], config: str | None, workers: int) -> Generator[Report, None, None]:
    """One for each seed, in order. `seeds` may be endless."""
    run, remaining = partial(run_seed, config=config), iter(seeds)
    if workers == 1:
        yield from map(run, remaining)
        return
    # LMDB handles must not cross a fork, and the caller may have some open.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _leave_interrupts_to_the_parent)
    try:
        while batch := list(islice(remaining, 20 * _SEEDS_PER_TASK * workers)):
            yield from pool.map(run, batch, chunksize=_SEEDS_PER_TASK)
    finally:
        pool.shutdown(cancel_futures=True)


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def scratch_rig(data: Path | None = None) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="muster-chaos-") as scratch, Rig(data or Path(scratch, "data")) as rig:
        yield rig


def _make_up_steps(dice: Dice, workload: ChaosWorkload, player: ChaosPlayer, seed: int) -> Iterator[Step]:
    mischief = Mischief(dice)
    if seed in SEEDS_WITH_JOBS:
        workload.add_jobs(lambda: player.state, seed in SEEDS_WITH_WIDER_JOBS)
    yield workload.first_step()
    if seed in SEEDS_WITH_A_GPU_CONTEST:
        yield from workload.gpu_contest()
    for _ in range(10 if seed in SEEDS_WITH_A_GPU_CONTEST else dice.one_of(20, 35, 35, 60)):
        if player.calm and dice.chance(0.005):
            yield from workload.lose_partition()
        asks_wait = any(not ask.node for ask in player.state.asks.values()) or bool(player.manager.releasing())
        step = mischief.interruption(player.calm, asks_wait, _longest_jump(player.state)) or workload.next_step(
            player.calm
        )
        yield mischief.spoil(step, in_saga=bool(player.manager.releasing()))
    yield from workload.last_steps()
    yield Step(settle=True)
    yield Step(finish=True)


def _longest_jump(state: Cluster) -> float:
    """In seconds. Usage is counted a hundred times in each half-life that a jump passes, and each count is checked."""
    usage = (
        each for partition in state.partitions.values() for users in partition.usage.values() for each in users.values()
    )
    return min((max(each.halflife_ms / 1000, 100) for each in usage), default=math.inf)


def _replay(scenario: Scenario, data: Path | None = None) -> tuple[int, Broken | None]:
    """How many steps were begun, and what the last of them broke."""
    steps = 1
    with scratch_rig(data) as rig, cpu_limit(MOST_CPU_SECONDS):
        try:
            for _ in ChaosPlayer(rig).run(scenario):
                steps += 1
        except Broken as broken:
            return steps, broken
        except MusterError:
            pass  # Shrinking has spoilt the configuration.
    return steps, None
