"""A turn: a cause goes in, the actors and the scheduling pass run, and events come out. No I/O and no clock."""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import Any

from ..events import commands as c
from ..events.events import MemoryLimitsSet, Rejected
from ..events.format import FORMAT
from ..events.turn import Cause, Request, Timer, Turn
from ..policy.index import Books
from ..policy.rules import decisions as d
from ..state.apply import apply_cause
from ..state.deadlines import earliest
from ..state.model import FINISHED, Cluster
from . import messages as m
from .application import ApplicationActor
from .base import Actor
from .cluster import MEMORY_LIMITS
from .partition import PartitionActor
from .system import System

# A long pass is cut by count, never by the clock, so that one input gives one log.
DECISIONS_PER_TURN = 2_000
# They can change what the books were built on, though that is rare.
_MAY_OUTDATE_BOOKS = (c.UpdateApp, c.PauseQueue, c.DrainNode, c.AddNode, c.UpdateNode)


class Engine:
    def __init__(self, state: Cluster, books: Books | None = None) -> None:
        self.state = state
        self.system = System(state, books)
        self.books = self.system.books
        self.unfinished = True  # A pass may have more to decide; one always follows recovery.
        self.deciding = False  # Past the cause's commands, so what raises now is not their doing.
        self._passes_stopped = False  # Time has gone by in turns that ran no pass.
        self._focus: PartitionActor | None = None
        self._deadline: tuple[int | None] | None = None  # Only a turn moves it, and it is asked for between all.

    def turn(self, time: int, cause: Cause, decide: bool = True) -> Turn:
        """A turn with no request and no events leaves the state as it was, and is not to be logged."""
        state, system = self.state, self.system
        seq, earlier = state.seq, state.time
        state.seq, state.time = seq + 1, max(time, earlier)
        events = system.events = []
        self.deciding = False
        self._deadline = None
        for partition in system.partitions.values():
            partition.ledger.now = state.time
        if isinstance(cause, Request):
            if state.memory != MEMORY_LIMITS:
                system.deliver(system.cluster, MemoryLimitsSet(MEMORY_LIMITS))
            self._deliver(cause.commands)
        self.deciding = True
        self._passes_stopped |= state.reconciling or state.shadow or not decide
        if state.reconciling:
            self.unfinished = False
        elif decide:
            self._fire_timers()
            self._count_usage()
            self.unfinished = not state.shadow and self._schedule(type(cause) is Timer)
        else:
            self.unfinished = True
        if self._passes_stopped or self.unfinished:  # A pass leaves the books in order for their readers. So must this.
            for partition in system.partitions.values():
                partition.scheduling.catch_up()
        turn = Turn(state.seq, state.time, cause, events, FORMAT)
        if isinstance(cause, Request):
            apply_cause(state, turn)
        elif not events:
            state.seq, state.time = seq, earlier
        return turn

    def next_deadline(self) -> int | None:
        if self._deadline is None:
            self._deadline = (None if self.state.reconciling else self._find_deadline(),)
        return self._deadline[0]

    def culprit(self) -> str:
        """After an exception: the application that was being dealt with, if any."""
        actor = self.system.post.handling
        if isinstance(actor, ApplicationActor):
            return actor.id
        return "" if self._focus is None else self._focus.scheduling.focus

    def _find_deadline(self) -> int | None:
        due = self.system.timers.next_time()
        for partition in self.system.partitions.values():
            of_its_pass = None if self.state.shadow else partition.scheduling.next_deadline()
            next_count = partition.scheduling.usage.next_time()
            due = earliest(due, partition.sweep_at, partition.drains.next_time, next_count, of_its_pass)
        return due

    def _deliver(self, commands: Iterable[c.Command]) -> None:
        """Each has had all its effects before the next, but one application's asks or confirmations go as one."""
        system = self.system
        runs: Iterable[tuple[type, Iterable[Any]]] = groupby(commands, type)
        for kind, run in runs:
            if kind is c.AddAsk:
                for app_id, asks in groupby(run, attrgetter("app")):
                    self._deliver_asks(app_id, list(asks))
            elif kind is c.Confirm:
                for owner, confirmations in groupby(run, self._owner_of):
                    if owner is not None:
                        system.deliver(system.application(owner), m.Confirms(list(confirmations)))
            else:
                for command in run:
                    if (actor := self._recipient(command)) is not None:
                        system.deliver(actor, command)
                if kind in _MAY_OUTDATE_BOOKS:
                    for partition in [each for each in system.partitions.values() if each.is_outdated]:
                        system.deliver(partition, m.Reopen())

    def _owner_of(self, command: c.Confirm) -> str | None:
        ask = self.state.asks.get(command.key)
        return None if ask is None else ask.spec.app

    def _deliver_asks(self, app_id: str, asks: list[c.AddAsk]) -> None:
        app = self.state.apps.get(app_id)
        if app is not None and app.state not in FINISHED:
            self.system.deliver(self.system.application(app_id), m.AddAsks(asks))
            return
        for ask in asks:
            self._refuse("ask", ask.key, f"application {app_id} is {'unknown' if app is None else app.state}", app_id)

    def _recipient(self, command: c.Command) -> Actor | None:
        """None if the command concerns something unknown: it is then refused, or a harmless repeat."""
        state, system = self.state, self.system
        match command:
            case c.Release() | c.ReturnAsk() | c.ForceRelease():
                if (ask := state.asks.get(command.key)) is not None:
                    return system.application(ask.spec.app)
                if isinstance(command, c.Release) and command.key in state.foreign:
                    return self._partition_of_node(state.foreign[command.key].node)
                if isinstance(command, c.ForceRelease):
                    self._refuse("ask", command.key, "there is no such allocation")
            case c.AddApp() | c.AddNode() | c.SetBudget():
                if command.partition in state.partitions:
                    return system.partitions[command.partition]
                kind = {c.AddApp: "app", c.AddNode: "node", c.SetBudget: "budget"}[type(command)]
                self._refuse(kind, command.id, f"the configuration has no partition {command.partition}")
            case c.UpdateNode() | c.RemoveNode():
                return self._partition_of_node(command.id)
            case c.RemoveBudget():
                budget = state.budgets.get(command.id)
                return None if budget is None else system.partitions[budget.partition]
            case c.AddForeign():
                if command.node in state.nodes:
                    return self._partition_of_node(command.node)
                self._refuse("ask", command.key, f"its node {command.node} is unknown")
            case c.RemoveApp() | c.SetOutcome() | c.ReleaseAll() | c.SetAside():
                app_id = command.id if isinstance(command, c.RemoveApp) else command.app
                return system.application(app_id) if app_id in state.apps else None
            case c.HoldApp() | c.UpdateApp() | c.PauseQueue() | c.DrainNode() | c.EndDrain():
                return self._controlled(command)
            case c.DrainDevice():
                return self._partition_of_device(command)
            case c.AddJob() | c.CancelJob() | c.RequeueJob() | c.EndAttempt() | c.ReportAttempt():
                return system.jobs
            case c.UpdateJob() | c.SignalJob() | c.NoteStep():
                return system.jobs
            case _:
                return system.cluster
        return None

    def _controlled(self, command: c.HoldApp | c.UpdateApp | c.PauseQueue | c.DrainNode | c.EndDrain) -> Actor | None:
        state, system = self.state, self.system
        match command:
            case c.HoldApp() | c.UpdateApp():
                if command.app in state.apps:
                    return system.application(command.app)
                self._refuse("control", command.app, "there is no such job")
            case c.PauseQueue():
                if command.partition in state.partitions and command.path in state.partitions[command.partition].queues:
                    return system.partitions[command.partition].queue(command.path)
                self._refuse("control", command.path, f"there is no such queue in partition {command.partition}")
            case c.DrainNode():
                if command.node in state.nodes:
                    return self._partition_of_node(command.node)
                self._refuse("control", command.node, "there is no such node")
            case c.EndDrain():
                # A partition that the node has left may remember a drain too.
                partitions = filter(None, (self._partition_of_node(command.node), *system.partitions.values()))
                return next((each for each in partitions if command.node in each.drains.by_node), None)
        return None

    def _partition_of_device(self, command: c.DrainDevice) -> PartitionActor | None:
        """A node that is away can still have its device undrained."""
        remembering = (p for p in self.system.partitions.values() if command.node in p.ledger.partition.drained_devices)
        if (partition := self._partition_of_node(command.node) or next(remembering, None)) is None:
            self._refuse("control", command.node, "there is no such node")
        return partition

    def _partition_of_node(self, node_id: str) -> PartitionActor | None:
        node = self.state.nodes.get(node_id)
        return None if node is None else self.system.partitions[node.partition]

    def _refuse(self, kind: str, name: str, reason: str, app: str = "") -> None:
        self.system.deliver(self.system.cluster, Rejected(kind, name, reason, app))

    def _fire_timers(self) -> None:
        system, now = self.system, self.state.time
        # Sweeps go first: a queue that empties now waits for the next, whether or not this one was planned.
        for partition in system.partitions.values():
            if partition.sweep_at is not None and partition.sweep_at <= now:
                system.deliver(partition, m.Sweep())
            if (due := partition.drains.next_time) is not None and due <= now:
                system.deliver(partition, m.KeepDrains())
        while (app_id := system.timers.first_due(now)) is not None:
            before = len(system.events)
            system.deliver(system.application(app_id), m.Wake())
            if len(system.events) == before:
                raise RuntimeError(f"a deadline of application {app_id} came and changed nothing")
        while (app_id := system.timers.one_too_many()) is not None:
            system.deliver(system.application(app_id), m.Expire())

    def _count_usage(self) -> None:
        """Before a pass, so that it goes by what has just ended. In shadow mode too."""
        for name in sorted(self.system.partitions):
            partition = self.system.partitions[name]
            for order in partition.scheduling.usage.count():
                self.system.deliver(partition, order)

    def _schedule(self, by_a_timer: bool) -> bool:
        """Decide, with every mailbox empty, and deliver. Returns whether it was cut short."""
        system, left = self.system, DECISIONS_PER_TURN
        if self._passes_stopped:
            self._passes_stopped = False
            for partition in system.partitions.values():
                partition.scheduling.resume()
        for name in sorted(system.partitions):
            partition = self._focus = system.partitions[name]
            scheduling = partition.scheduling
            scheduling.begin(self.state.time, by_a_timer)
            while decision := scheduling.next_decision(left):
                for order in decision:
                    if type(order) is d.SetQuotaTimer or type(order) is d.EnforceQuota:
                        partition.queue(order.path).tell(order)
                    elif type(order) is d.CountUsage or type(order) is d.LearnMix:
                        partition.tell(order)
                    else:
                        scheduling.focus = order.app
                        system.application(order.app).tell(order)
                system.post.drain()
                if not (left := left - scheduling.steps_taken):
                    return True
        self._focus = None
        return False
