"""Who held what, where, and from when to when: the one fold over allocations' lives."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from ..actors.recovery import load_state, read_turns
from ..events import events as e
from ..events.commands import AddApp, AddAsk, AddNode, Outcome, Reason
from ..events.config import Config, PartitionSettings
from ..events.resources import GPU, Resources
from ..state.model import Cluster
from ..store.log import Log
from .charges import charge_on
from .job_facts import true_end
from .moments import Moment


class Transition(StrEnum):
    """How an interval ends, other than with its ask."""

    REQUEUED = "REQUEUED"  # The ask is pending again.
    RESIZED = "RESIZED"  # After these two, the allocation goes on in another interval.
    GANG_STARTED = "GANG_STARTED"


class Interval(msgspec.Struct, gc=False):
    """A stretch in which one allocation kept its size and its charge, and either ran or only held room."""

    job: AddApp
    queue: str
    ask: AddAsk
    use: int  # The same in all the intervals of one allocation, and in no other.
    node: str
    placeholder: bool  # It only holds room: a placeholder, or a member of a gang that is still gathering.
    start: int
    devices: tuple[str, ...]
    charge: Resources  # What quotas count: with its GPUs' model, and all that its claims took.
    end: int | None = None
    ending: Reason | Transition | None = None
    preempted: bool = False  # Its allocation has been chosen as a victim.
    earlier: "Interval | None" = None

    @property
    def app(self) -> str:
        return self.job.id

    @property
    def key(self) -> str:
        return self.ask.key

    @property
    def user(self) -> str:
        return self.job.user

    @property
    def resources(self) -> Resources:
        return self.ask.resources

    @property
    def goes_on(self) -> bool:
        return self.ending in (Transition.RESIZED, Transition.GANG_STARTED)

    def with_earlier(self) -> list["Interval"]:
        """Its allocation's intervals so far, oldest first."""
        found, each = [self], self
        while each.earlier is not None:
            found.append(each := each.earlier)
        return found[::-1]


class IntervalFold:
    """Give it every event. It needs no state but the one that it starts from."""

    def __init__(self) -> None:
        self.open: dict[str, Interval] = {}  # By key.
        self._apps: dict[str, tuple[AddApp, str]] = {}
        self._asks: dict[str, AddAsk] = {}
        self._outcomes: dict[str, Outcome] = {}  # Those that say when.
        self._gathering: dict[str, dict[str, None]] = {}  # Direct gangs that have not started, and their keys.
        self._nodes: dict[str, AddNode] = {}
        self._settings: dict[str, PartitionSettings] = {}
        self._overruling: dict[str, PartitionSettings] = {}

    @classmethod
    def starting_from(cls, state: Cluster, models_from: Config | None = None) -> Self:
        """With `models_from`, work is charged under that configuration's GPU models, and not the recorded ones."""
        fold = cls()
        if models_from is not None:
            fold._overruling = {name: partition.settings for name, partition in models_from.partitions.items()}
        fold._nodes = dict(state.nodes)
        fold._settings = {name: partition.settings for name, partition in state.partitions.items()}
        for name, app in state.apps.items():
            fold._add_app(app.spec, app.queue, app.gang_complete)
            for key, ask in app.asks.items():
                fold._asks[key] = ask.spec
                if ask.node:
                    start = ask.placed_at if app.only_holds_room(ask) else app.start_of(ask)
                    [interval] = fold.see(e.Allocated(name, key, ask.use, ask.node, devices=ask.devices), start)
                    interval.preempted = ask.release is not None and ask.release.reason is Reason.PREEMPTED
        return fold

    def see(self, event: e.Event, now: int) -> Sequence[Interval]:
        """The intervals that it ends, then those that it begins, which have no `end` yet."""
        match event:
            case e.AskAdded():
                self._asks[event.spec.key] = event.spec
            case e.Allocated():
                return [self._open(event, now)]
            case e.AskEnded():
                del self._asks[event.key]
                if (interval := self.open.get(event.key)) is not None and event.app in self._outcomes:
                    now = true_end(self._outcomes[event.app], interval.start, now)
                return self._close(event.key, now, event.reason)
            case e.OutcomeRecorded() if event.outcome.at:
                self._outcomes[event.app] = event.outcome
            case e.AskRequeued():
                return self._close(event.key, now, Transition.REQUEUED)
            case e.AskChanged(spec=spec):
                self._asks[spec.key] = spec
                if (before := self.open.get(spec.key)) is not None and before.resources != spec.resources:
                    charge = self._charge(spec, before.node, before.devices)
                    return [before, self._go_on(before, now, Transition.RESIZED, ask=spec, charge=charge)]
            case e.DevicesChanged() if event.key in self.open:
                self.open[event.key].devices = event.devices
                return self._recharge([self.open[event.key]], now)
            case e.ReleaseRequested():
                for interval in self.open[event.key].with_earlier():
                    interval.preempted = event.reason is Reason.PREEMPTED
            case e.GangCompleted() | e.StandingSet(gang_complete=True):
                held = [self.open[key] for key in self._gathering.pop(event.app, ())]
                return held + [self._go_on(each, now, Transition.GANG_STARTED, placeholder=False) for each in held]
            case e.AppAdded():
                self._add_app(event.spec, event.queue, gang_complete=False)
            case e.AppUpdated():
                job, queue = self._apps[event.app]
                job = job if event.time_limit_ms is None else replace(job, time_limit_ms=event.time_limit_ms)
                self._apps[event.app] = job, event.queue or queue
            case e.AppRemoved():
                self._apps.pop(event.app, None)
                self._outcomes.pop(event.app, None)
                self._gathering.pop(event.app, None)
            case e.NodeAdded(node=node) | e.NodeChanged(node=node):
                was, self._nodes[node.id] = self._nodes.get(node.id), node
                if was is not None and (was.devices != node.devices or self.model_of(was) != self.model_of(node)):
                    return self._recharge([each for each in self.open.values() if each.node == node.id], now)
            case e.NodeRemoved():
                self._nodes.pop(event.node, None)
            case e.PartitionConfigured():
                self._settings[event.partition] = event.settings
                return self._recharge(list(self.open.values()), now)
        return ()

    def model_of(self, node: AddNode) -> str:
        settings = self._overruling.get(node.partition) or self._settings.get(node.partition)
        return settings.model_of(node.labels) if settings else ""

    def _charge(self, ask: AddAsk, node_id: str, devices: tuple[str, ...]) -> Resources:
        if not (devices or GPU in ask.resources) or (node := self._nodes.get(node_id)) is None:
            return ask.resources
        return charge_on(node, self.model_of(node), ask, devices)

    def _recharge(self, held: list[Interval], now: int) -> list[Interval]:
        charges = ((each, self._charge(each.ask, each.node, each.devices)) for each in held)
        changed = [(each, charge) for each, charge in charges if charge != each.charge]
        begun = [self._go_on(each, now, Transition.RESIZED, charge=charge) for each, charge in changed]
        return [each for each, _ in changed] + begun

    def _add_app(self, spec: AddApp, queue: str, gang_complete: bool) -> None:
        self._apps[spec.id] = spec, queue
        self._gathering.pop(spec.id, None)
        self._outcomes.pop(spec.id, None)
        if spec.gang is not None and spec.gang.direct and not gang_complete:
            self._gathering[spec.id] = {}

    def _open(self, event: e.Allocated, now: int) -> Interval:
        (job, queue), ask, gang = self._apps[event.app], self._asks[event.key], self._gathering.get(event.app)
        if gang is not None and not ask.placeholder:
            gang[ask.key] = None
        holds_room, charge = ask.placeholder or gang is not None, self._charge(ask, event.node, event.devices)
        self.open[ask.key] = Interval(job, queue, ask, event.use, event.node, holds_room, now, event.devices, charge)
        return self.open[ask.key]

    def _close(self, key: str, now: int, ending: Reason | Transition) -> Sequence[Interval]:
        if (interval := self.open.pop(key, None)) is None:
            return ()
        interval.end, interval.ending = now, ending
        self._gathering.get(interval.app, {}).pop(key, None)
        return (interval,)

    def _go_on(self, before: Interval, now: int, change: Transition, **changed: Any) -> Interval:
        after = self.open[before.key] = replace(before, start=now, earlier=before, **changed)
        before.end, before.ending = now, change
        return after


def intervals(log: Log, start: Moment, stop: Moment) -> Iterator[Interval]:
    """Those of a period from `find_period`, read from the snapshot before it. They are not cut to the period.

    One that began earlier has its true start, though with the size that it had when the period began. One that
    lasts beyond the period has no `end`, and those come last.
    """
    state = load_state(log, start.seq if log.first == 1 else max(start.seq, log.first))
    fold = IntervalFold.starting_from(state)
    for turn in read_turns(log, state.seq + 1, stop.seq):
        for event in turn.events:
            for interval in fold.see(event, turn.time):
                if interval.end is not None and not interval.goes_on:  # Only now is it known whether it was preempted.
                    yield from interval.with_earlier()
    for interval in fold.open.values():
        yield from interval.with_earlier()
