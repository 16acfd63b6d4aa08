"""What took room on each node in the time before a moment, and how long the scheduler takes the rest to stay."""

from collections import deque
from collections.abc import Collection, Iterator
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from ..actors.recovery import collector_paused, load_state, read_turns
from ..events import events as e
from ..events.commands import AddForeign, AddNode
from ..events.resources import Resources
from ..policy.index.accounts import Booking
from ..policy.index.durations import promised_end
from ..policy.index.endings import UNKNOWN
from ..policy.index.ledger import Ledger
from ..state.model import Cluster, Drain
from ..store.log import Log
from .intervals import Interval, IntervalFold
from .moments import Moment

MOST_SNAPSHOTS_BACK = 3  # From one to the next is about half a second's reading.
MOST_ENDED = 200_000


class BarKind(StrEnum):
    RUNNING = "running"
    PLACEHOLDER = "placeholder"
    FOREIGN = "foreign"
    DRAINED = "drained"
    MAINTENANCE = "maintenance"  # A drain that is yet to begin.
    PROMISED = "promised"
    RESERVED = "reserved"
    CLAIMED = "claimed"
    SWAP = "swap"


class Until(StrEnum):
    """What a bar's end is. The first two have happened."""

    ENDED = "ended"
    PREEMPTED = "preempted"
    LIMIT = "limit"
    PREDICTION = "prediction"
    RELEASE = "release"  # When that was asked for. It holds its room until it is acknowledged.
    SCHEDULE = "schedule"  # The end that a drain was given.
    OPEN = "open"


class Bar(msgspec.Struct, gc=False):
    """Room on one node, from one time to another."""

    kind: BarKind
    node: str
    resources: Resources
    start: int | None  # None is at no set time if it is held for later, and otherwise since before the period.
    end: int | None = None
    until: Until = Until.OPEN
    job: str = ""
    run: int = 0  # The turn in which its job came, which tells it from others of the name.
    key: str = ""
    drain: Drain | None = None  # Where it is an operator who closes the node.

    @property
    def is_over(self) -> bool:
        return self.until in (Until.ENDED, Until.PREEMPTED)


def planned_end(booking: Booking, now: int) -> tuple[int | None, Until]:
    """Of an allocation: the end that promises count on. It is before `now` if the work is overdue."""
    ask, end = booking.ask, promised_end(booking, now)
    if end >= UNKNOWN:
        return None, Until.OPEN
    if ask.release is not None and end == ask.release.since:
        return end, Until.RELEASE
    return end, Until.PREDICTION if end == ask.predicted_end else Until.LIMIT


class RecentBars:
    """Follows the log up to a moment and no further. For a later moment, it reads only the turns between."""

    def __init__(self) -> None:
        self._start(Cluster())

    def _start(self, state: Cluster) -> None:
        self._first = self._seq = state.seq
        self.known_from = state.time  # What ended before then is not here.
        self.departed: dict[str, tuple[AddNode, int]] = {}  # Nodes, with when each left.
        self._fold = IntervalFold.starting_from(state)
        self._runs = {name: app.added_seq for name, app in state.apps.items()}
        self._nodes = dict(state.nodes)
        self._ended: deque[Bar] = deque()
        self._foreign = {key: _foreign_bar(work, None) for key, work in state.foreign.items()}
        self._drains = {name: drain for each in state.partitions.values() for name, drain in each.drains.items()}
        self._drained: dict[str, Bar] = {}
        for name in state.nodes:
            drain = self._drains.get(name)
            self._see_drain(name, drain.start if drain and drain.in_force else None)

    def read(self, log: Log, since: int, moment: Moment) -> None:
        """On a busy log it does not reach back as far as `since`: see `known_from`."""
        snapshots = sorted(seq for seq in log.snapshots.seqs() if seq <= moment.seq)
        wanted = min(log.seq_at(since), moment.seq) if since > log.time_at(log.first) else log.first
        first = max(wanted, snapshots[-MOST_SNAPSHOTS_BACK] if len(snapshots) >= MOST_SNAPSHOTS_BACK else 0)
        with collector_paused():
            if not 0 < self._first <= first <= self._seq <= moment.seq:
                self._start(load_state(log, first))
            seq, self._seq = self._seq, -1  # A read that fails part way must not be taken up again.
            for turn in read_turns(log, seq + 1, moment.seq) if seq < moment.seq else ():
                for event in turn.events:
                    self._see(event, turn.seq, turn.time)
        self._seq = moment.seq
        while len(self._ended) > MOST_ENDED:
            self.known_from = max(self.known_from, self._ended.popleft().end or 0)
        self.departed = {name: gone for name, gone in self.departed.items() if gone[1] >= self.known_from}

    def on(self, nodes: Collection[str], since: int, ledger: Ledger, now: int) -> Iterator[Bar]:
        """`ledger` is that of the moment that was read last."""
        for bar in (*self._ended, *self._foreign.values(), *self._drained.values()):
            if bar.node in nodes and (bar.end is None or bar.end > max(since, bar.start or since)):
                yield bar
        for name in nodes:
            if (drain := self._drains.get(name)) is not None and not drain.in_force:
                yield _closed_bar(BarKind.MAINTENANCE, name, drain.start, drain)
        for interval in self._fold.open.values():
            if interval.node in nodes:
                *earlier, bar = map(self._bar, interval.with_earlier())
                yield from (each for each in earlier if (each.end or 0) > max(since, each.start or since))
                bar.end, bar.until = planned_end(ledger.bookings[interval.key], now)
                yield bar

    def _see(self, event: e.Event, seq: int, now: int) -> None:
        for interval in self._fold.see(event, now):
            if interval.end is not None and not interval.goes_on:
                self._ended.extend(map(self._bar, interval.with_earlier()))
        if isinstance(event, e.AppAdded):
            self._runs[event.app] = seq
        elif isinstance(event, e.AppRemoved):
            self._runs.pop(event.app, None)
        elif not isinstance(event, e.AppEvent):
            self._see_of_nodes(event, now)

    def _see_of_nodes(self, event: e.Event, now: int) -> None:
        match event:
            case e.ForeignAdded(foreign=work):
                before = self._foreign.get(work.key)
                if before is None or (before.node, before.resources) != (work.node, work.resources):
                    self._end(self._foreign, work.key, now)
                    self._foreign[work.key] = _foreign_bar(work, now)
            case e.ForeignRemoved():
                self._end(self._foreign, event.key, now)
            case e.NodeAdded(node=node) | e.NodeChanged(node=node):
                self._nodes[node.id] = node
                self.departed.pop(node.id, None)
                self._see_drain(node.id, now)
            case e.NodeRemoved(node=name):
                self.departed[name] = self._nodes.pop(name), now
                self._see_drain(name, now)
            case e.DrainSet(node=name):
                self._drains[name] = Drain(event.start, event.end, event.by, event.reason)
                self._see_drain(name, now)
            case e.DrainInForce(node=name):
                self._drains[name].in_force = True
                self._see_drain(name, now)
            case e.DrainEnded(node=name):
                del self._drains[name]
                self._see_drain(name, now)

    def _see_drain(self, name: str, now: int | None) -> None:
        """A node's bar gives way to another when it is drained on other terms."""
        drain, bar = self._drains.get(name), self._drained.get(name)
        drain = drain if drain and drain.in_force else None
        is_drained = name in self._nodes and self._nodes[name].drained
        if bar is not None and not (is_drained and bar.drain is drain):
            self._end(self._drained, name, now)
        if is_drained and name not in self._drained:
            self._drained[name] = _closed_bar(BarKind.DRAINED, name, now, drain)

    def _end(self, bars: dict[str, Bar], key: str, now: int | None) -> None:
        if (bar := bars.pop(key, None)) is not None:
            self._ended.append(replace(bar, end=now, until=Until.ENDED))

    def _bar(self, of: Interval) -> Bar:
        kind = BarKind.PLACEHOLDER if of.placeholder else BarKind.RUNNING
        until = Until.PREEMPTED if of.preempted and not of.goes_on else Until.ENDED
        return Bar(kind, of.node, of.charge, of.start, of.end, until, of.app, self._runs[of.app], of.key)


def _closed_bar(kind: BarKind, node: str, start: int | None, drain: Drain | None) -> Bar:
    end = drain.end if drain else None
    return Bar(kind, node, {}, start, end, Until.OPEN if end is None else Until.SCHEDULE, drain=drain)


def _foreign_bar(work: AddForeign, start: int | None) -> Bar:
    return Bar(BarKind.FOREIGN, work.node, work.resources, start, key=work.key)
