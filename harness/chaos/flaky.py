"""A scheduler with seeded faults, for testing a resource manager's client against."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Self

from ...config import YUNIKORN_DEFAULT
from ...events.commands import BeginReconcile, Command, Confirm, LoadConfig
from ...events.errors import MusterError
from ...events.events import Notice, Rejected
from ...simulate.scenario.format import COMMON_FAULTS, StepFault, milliseconds
from ...simulate.scenario.player import START
from ...state.model import Cluster
from .broken import Broken, CheckedPromise, errors_as_broken
from .dice import Dice
from .rig import Exchange
from .runner import scratch_rig


class Disconnected(Exception):
    """The request may or may not have taken effect, and notices may be lost. Reconcile, then go on."""


class FlakyScheduler:
    """The real scheduler on a virtual clock. It raises `Broken` if the client leads it to break a promise."""

    def __init__(self, seed: int, config: str = YUNIKORN_DEFAULT, fault_rate: float = 0.15) -> None:
        self.now = START
        self._dice = Dice(seed)
        self._fault_rate = fault_rate
        self._inbox: list[Notice] = []
        self._connected = True
        with ExitStack() as opened:
            self._rig = opened.enter_context(scratch_rig())
            if refusals := self._rig.request([LoadConfig(config)], self.now).rejected:
                raise MusterError(f"the configuration is refused: {refusals[0].reason}")
            self._opened = opened.pop_all()

    @property
    def state(self) -> Cluster:
        """Read only."""
        return self._rig.state

    def submit(self, commands: Sequence[Command]) -> tuple[Rejected, ...]:
        """One request. After `Disconnected`, the next must begin with `BeginReconcile`."""
        self._connected |= bool(commands) and isinstance(commands[0], BeginReconcile)
        self._require_connection()
        only_acks = all(isinstance(command, Confirm) for command in commands)
        fault = self._fault(*COMMON_FAULTS, *[StepFault.ACKS_LOST] * (4 * only_acks))
        if fault is StepFault.ACKS_LOST:
            return ()
        with errors_as_broken():
            exchange = self._rig.request(commands, self.now, fault, self._dice.randrange(4))
        return self._take(exchange)

    def wait(self, seconds: float) -> None:
        self._require_connection()
        since, self.now = self.now, self.now + milliseconds(seconds)
        with errors_as_broken():
            exchange = self._rig.pass_time(since, self.now, self._fault(*COMMON_FAULTS), self._dice.randrange(4))
        self._take(exchange)

    def notices(self) -> list[Notice]:
        """Those that have arrived since the last call. They may be late, doubled or out of order."""
        if not self._dice.chance(self._fault_rate):
            self._inbox += self._rig.deliver()
        arrived, self._inbox = self._inbox, []
        return arrived

    def stop_faults(self) -> None:
        self._fault_rate = 0

    def check_agrees(self, running: Mapping[str, str]) -> None:
        """`running` is the node of each key that the client runs. Call it once the client has nothing left to do."""
        placed = {key: ask.node for key, ask in self.state.asks.items() if ask.node}
        for key in sorted(placed.keys() | running.keys()):
            if placed.get(key) != running.get(key):
                theirs, ours = running.get(key, "no node"), placed.get(key, "no node")
                raise Broken(CheckedPromise.AGREEMENT, f"the client has {key} on {theirs}, the scheduler on {ours}")
            if self.state.asks[key].release:
                raise Broken(CheckedPromise.ONE_FATE, f"the client has not acknowledged the release of {key}")

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fault(self, *faults: StepFault) -> StepFault | None:
        return self._dice.choice(faults) if self._dice.chance(self._fault_rate) else None

    def _require_connection(self) -> None:
        if not self._connected:
            raise Disconnected("reconcile first: send BeginReconcile, your reports and EndReconcile")

    def _take(self, exchange: Exchange) -> tuple[Rejected, ...]:
        self._inbox += exchange.notices
        if exchange.restarted or exchange.lost:
            self._connected = False
            raise Disconnected("the scheduler restarted" if exchange.restarted else "the stream of notices broke")
        with errors_as_broken():
            self._rig.check_at_rest(self.now)
        return exchange.rejected or ()
