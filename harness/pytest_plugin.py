"""The `muster_chaos` fixture. pytest loads this module at every start, so the harness is imported only on use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .chaos import FlakyScheduler, Report


class Chaos:
    def __init__(self, folder: Path, opened: ExitStack) -> None:
        self._folder = folder
        self._opened = opened

    def check(self, config: Path | str | None = None, seeds: int | Iterable[int] = 100) -> Report:
        """Run seeds against a queues.yaml. The first to break a promise fails the test, with a short scenario."""
        from .chaos import Report, run_seed

        __tracebackhide__ = True
        text, total = _read(config), Report()
        for seed in range(1, seeds + 1) if isinstance(seeds, int) else seeds:
            total.add(run_seed(seed, text))
            if total.failures:
                failure = total.failures[0].shrunk()
                pytest.fail(f"{failure}\nTo see it again: muster simulate {failure.save(self._folder)}", pytrace=False)
        return total

    def scheduler(self, seed: int, config: Path | str | None = None) -> FlakyScheduler:
        """A scheduler with faults for your own client to talk to. It is closed after the test."""
        from .chaos import FlakyScheduler

        text = _read(config)
        return self._opened.enter_context(FlakyScheduler(seed) if text is None else FlakyScheduler(seed, text))


def _read(config: Path | str | None) -> str | None:
    from ..config import read_config_file

    return None if config is None else read_config_file(Path(config))


@pytest.fixture
def muster_chaos(tmp_path: Path) -> Iterator[Chaos]:
    """Muster's fault harness: `.check(config)` tests a configuration, and `.scheduler(seed)` a client."""
    with ExitStack() as opened:
        yield Chaos(tmp_path, opened)
