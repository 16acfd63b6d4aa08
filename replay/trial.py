"""The real engine on a copy of a state, to see what would happen. Nothing is logged."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import astuple, replace

from ..actors.engine import Engine
from ..events.commands import Command, Confirm
from ..events.events import Event, ReleaseRequested
from ..events.turn import Cause, Continuation, Request, Timer
from ..policy.index import Books, Ledger
from ..policy.schedule.usage import UsageCounter
from ..state.deadlines import earliest
from ..state.model import FINISHED, App, Cluster, Job

MOST_TURNS = 10_000

_SCALARS = frozenset({int, str, bool, type(None)})


def _copied(value: Any) -> Any:
    """A deep copy that shares what is frozen, such as specs and settings, and so takes a fraction of the time."""
    if type(value) is App:  # With their asks, these are most of a state.
        asks = {
            key: replace(ask, release=replace(ask.release)) if ask.release else replace(ask)
            for key, ask in value.asks.items()
        }
        return replace(value, asks=asks, promise=value.promise and _copied(value.promise))
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, Job):  # An array's elements are many, and frozen.
        return replace(value, backlog=dict(value.backlog), live=dict(value.live), ended=dict(value.ended))
    if isinstance(value, Struct) and not value.__struct_config__.frozen:
        return type(value)(*[field if type(field) in _SCALARS else _copied(field) for field in astuple(value)])
    if isinstance(value, (list, set)):
        return type(value)(map(_copied, value))
    return value


def _forget_the_past(state: Cluster) -> Cluster:
    """Finished applications, past answers, and ended jobs that none awaits: no decision depends on those."""
    state.apps = {name: app for name, app in state.apps.items() if app.state not in FINISHED}
    awaited = {each.job for job in state.jobs.values() for each in job.awaits}
    state.jobs = {number: job for number, job in state.jobs.items() if job.outcome is None or number in awaited}
    state.answers = {}
    return state


def _copy_of(state: Cluster) -> Cluster:
    needed = _forget_the_past(dataclasses.replace(state, asks={}))
    copy = Cluster(*(_copied(getattr(needed, field.name)) for field in dataclasses.fields(needed)))
    for app in copy.apps.values():
        copy.asks.update(app.asks)
    return copy


class _CounterWithoutTimer(UsageCounter):
    """It counts what is due in a turn that something else causes."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._clock = ledger

    def next_time(self) -> int | None:
        due = super().next_time()
        return due if due is not None and due <= self._clock.now else None


class Trial:
    """Its resource manager at once acknowledges the new releases that `acknowledges` accepts.

    `state` may be edited until the engine is first used. With `spare`, which are the state's books as they were
    opened, nothing is copied: the trial uses up both. An edit that the books would show must then drop `spare`.
    """

    def __init__(
        self, state: Cluster, now: int, acknowledges: Callable[[ReleaseRequested], bool], spare: Books | None = None
    ) -> None:
        self.state = _copy_of(state) if spare is None else _forget_the_past(state)
        self.spare = spare
        self.now = max(now, self.state.time)
        self.events: list[tuple[int, Event]] = []  # Each with its time.
        self._acknowledges = acknowledges
        self._confirmations: list[Confirm] = []

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.state, self.spare)

    def opened(self) -> Self:
        """Start the engine now, rather than when it is first used."""
        _ = self.engine
        return self

    def acknowledge_outstanding(self) -> None:
        """Also acknowledge the releases that were asked for before the trial, after its next turn."""
        self._confirmations += [Confirm(key, ask.use) for key, ask in self.state.asks.items() if ask.release]

    def stop_usage_timers(self) -> None:
        """They never end while anything waits. Usage is still brought up to date before every pass."""
        for partition in self.engine.system.partitions.values():
            if not isinstance(partition.scheduling.usage, _CounterWithoutTimer):
                partition.scheduling.usage = _CounterWithoutTimer(partition.ledger)

    def last_count_by(self, time: int) -> int | None:
        """Where usage timers are stopped, this one must still go off, or near ties would be settled otherwise."""
        counters = (partition.scheduling.usage for partition in self.engine.system.partitions.values())
        return earliest(*(each.last_round_by(time) for each in counters if isinstance(each, _CounterWithoutTimer)))

    def send(self, commands: Sequence[Command]) -> None:
        self._run(Request(tuple(commands)))

    def pass_time(self, until: int) -> None:
        for _ in range(MOST_TURNS):
            if (due := self.engine.next_deadline()) is None or due > until:
                break
            self.now = max(self.now, due)
            self._run(Timer())

    def turns(self, cause: Cause) -> Iterator[list[Event]]:
        """The events of the cause's turn, and of each that follows at that instant: the pass, then acknowledgements."""
        while True:
            events = self.engine.turn(self.now, cause).events
            self.events += [(self.now, event) for event in events]
            requests = (event for event in events if isinstance(event, ReleaseRequested))
            self._confirmations += [Confirm(each.key, each.use) for each in requests if self._acknowledges(each)]
            yield events
            if self.engine.unfinished:
                cause = Continuation()
            elif self._confirmations:
                cause = Request(tuple(sorted(self._confirmations, key=attrgetter("use"))))
                self._confirmations = []
            else:
                return

    def _run(self, cause: Cause) -> None:
        for _ in islice(self.turns(cause), MOST_TURNS):
            pass
