"""Who held what for how long."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from ..actors.recovery import load_state, read_turns
from ..events import events as e
from ..events.commands import AddApp, AddAsk, Reason
from ..events.config import DEFAULT_PARTITION
from ..events.errors import MusterError, quoted
from ..store.log import Log
from .moments import Moment

GROUPINGS = ("queue", "user")
KINDS = ("used", "placeholder", "preempted")


@dataclass(slots=True)
class _Held:
    holder: str
    since: int
    preempted: bool = False
    gathered: bool = False  # It waits for the rest of its gang, so it counts as a placeholder would.
    earlier: list[tuple[AddAsk, int]] = field(default_factory=list)  # Its sizes before a resize, and for how long.


class _Meter:
    """An allocation is booked when it ends, since only then is it known whether it was preempted."""

    def __init__(self, by: str) -> None:
        self.totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # In amount-milliseconds.
        self.holders: dict[str, str] = {}
        self.specs: dict[str, AddAsk] = {}
        self.held: dict[str, _Held] = {}
        self.gathering: dict[str, list[str]] = {}  # Incomplete direct gangs, and the keys that were placed.
        self._by = by

    def add_app(self, spec: AddApp, queue: str, gang_complete: bool = False) -> None:
        path = queue if spec.partition == DEFAULT_PARTITION else f"{spec.partition}/{queue}"
        self.holders[spec.id] = path if self._by == "queue" else spec.user
        self.gathering.pop(spec.id, None)
        if spec.gang is not None and spec.gang.direct and not gang_complete:
            self.gathering[spec.id] = []

    def hold(self, app: str, key: str, now: int, preempted: bool = False) -> None:
        if gathered := app in self.gathering:
            self.gathering[app].append(key)
        self.held[key] = _Held(self.holders[app], now, preempted, gathered)

    def start_gang(self, app: str, now: int) -> None:
        for key in self.gathering.pop(app, []):
            if (held := self.held.get(key)) is not None and held.gathered:
                self.book(key, now)
                self.hold(app, key, now, held.preempted)

    def apply(self, event: e.Event, now: int) -> None:
        if type(event) is e.AskAdded:
            self.specs[event.spec.key] = event.spec
        elif type(event) is e.Allocated:
            self.hold(event.app, event.key, now)
        elif type(event) is e.GangCompleted:
            self.start_gang(event.app, now)
        elif type(event) is e.AskEnded:
            self.book(event.key, now)
            del self.specs[event.key]
        elif type(event) is e.AppAdded:
            self.add_app(event.spec, event.queue)
        elif type(event) is e.AppRemoved:
            del self.holders[event.app]
            self.gathering.pop(event.app, None)
        elif type(event) is e.AskRequeued:
            self.book(event.key, now)
        elif type(event) is e.ReleaseRequested:
            self.held[event.key].preempted = event.reason is Reason.PREEMPTED
        elif type(event) is e.AskChanged:
            if (held := self.held.get(event.spec.key)) is not None:
                held.earlier.append((self.specs[event.spec.key], now - held.since))
                held.since = now
            self.specs[event.spec.key] = event.spec

    def book(self, key: str, now: int) -> None:
        if (held := self.held.pop(key, None)) is not None:
            for spec, ms in (*held.earlier, (self.specs[key], now - held.since)):
                kind = "placeholder" if spec.placeholder or held.gathered else "preempted" if held.preempted else "used"
                for resource, amount in spec.resources.items():
                    self.totals[held.holder, resource][kind] += amount * ms


def usage(log: Log, by: str, start: Moment, stop: Moment) -> list[dict[str, Any]]:
    """A row for each holder and resource, in the resource's base unit times seconds. The three kinds add up."""
    if by not in GROUPINGS:
        raise MusterError(f"usage is by {' or '.join(GROUPINGS)}, not by {quoted(by)}")
    meter = _Meter(by)
    state = load_state(log, start.seq if log.first == 1 else max(start.seq, log.first))
    for app in state.apps.values():
        meter.add_app(app.spec, app.queue, app.gang_complete)
    for key, ask in state.asks.items():
        meter.specs[key] = ask.spec
        if ask.node:
            preempted = ask.release is not None and ask.release.reason is Reason.PREEMPTED
            meter.hold(ask.spec.app, key, start.time, preempted)
    for turn in read_turns(log, state.seq + 1, stop.seq):
        for event in turn.events:
            meter.apply(event, turn.time)
    for key in list(meter.held):
        meter.book(key, stop.time)
    return [
        {"name": holder, "resource": resource, **{f"{kind}_seconds": totals[kind] / 1000 for kind in KINDS}}
        for (holder, resource), totals in sorted(meter.totals.items())
        if totals.total()
    ]
