"""How a player reaches a scheduler."""

from collections.abc import Sequence
from typing import Protocol

from ...actors.scheduler import Scheduler
from ...events.commands import Command
from ...events.events import Notice
from ...state.model import Cluster
from ...store.log import Log


class ScenarioPort(Protocol):
    """Each call returns once the scheduler has nothing more to do, with the notices that it sent."""

    @property
    def state(self) -> Cluster: ...

    def send(self, commands: Sequence[Command], now: int) -> list[Notice]:
        """One request."""

    def wait(self, now: int, until: int) -> list[Notice]:
        """Let each timer fire at its own time."""

    def restart(self) -> None:
        """Lose all memory, and recover from the log."""


class LocalPort:
    """A scheduler in this process."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.scheduler = Scheduler(log)

    @property
    def state(self) -> Cluster:
        return self.scheduler.state

    def send(self, commands: Sequence[Command], now: int) -> list[Notice]:
        self.scheduler.submit(commands, now)
        self.scheduler.advance(now)
        return self.scheduler.commit()

    def wait(self, now: int, until: int) -> list[Notice]:
        run_timers(self.scheduler, now, until)
        return self.scheduler.commit()

    def restart(self) -> None:
        self.scheduler = Scheduler(self.log)


def run_timers(scheduler: Scheduler, now: int, until: int) -> None:
    while (deadline := scheduler.next_deadline()) is not None and deadline <= until:
        now = max(now, deadline)
        scheduler.advance(now)
        if scheduler.next_deadline() == deadline:
            raise RuntimeError(f"the timer for {deadline} did not go off")
