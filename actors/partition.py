"""The partition actor: owns nodes, drains, foreign work, budgets and usage, places jobs, and keeps the books."""

from collections.abc import Iterable

from msgspec.structs import astuple, replace

from ..config.dynamic import after_reload
from ..events import commands as c
from ..events import events as e
from ..events.config import RECOVERY_QUEUE, ROOT, PartitionConfig
from ..events.errors import quoted
from ..events.resources import nonzero
from ..policy.index import Books, Ledger, bookkeeping
from ..policy.index.accounts import NodeAccount, QueueAccount
from ..policy.rules import placement
from ..policy.rules.admission import bad_amounts, bad_app, bad_name, bad_node, bad_request
from ..policy.rules.controls import bad_drain, bad_signature
from ..policy.rules.decisions import CountUsage, LearnMix
from ..policy.schedule import quota
from ..policy.schedule.scheduling import SchedulingPass
from ..state.model import FINISHED
from . import messages as m
from .base import Actor, Directory, handles
from .drains import Drains
from .queue import QueueActor

SWEEP_EVERY_MS = 10_000


class PartitionActor(Actor):
    ledger: Ledger
    scheduling: SchedulingPass

    def __init__(self, directory: Directory, books: Books, name: str) -> None:
        super().__init__(directory)
        self._books = books
        self.state = books.state  # Ids and keys are unique across partitions, so it looks beyond its own.
        self.name = name
        self.sweep_at: int | None = None
        self._queues: dict[str, QueueActor] = {}
        self._reloading = False
        self.is_outdated = False
        self.drains = Drains(self.state, name, self.emit)
        if name in books.ledgers:
            self._use(books.ledgers[name])

    def queue(self, path: str) -> QueueActor:
        if path not in self._queues:
            self._queues[path] = QueueActor(self.directory, self.name, path, self.state.partitions[self.name].queues)
        return self._queues[path]

    def _use(self, ledger: Ledger) -> None:
        self.ledger = self._books.ledgers[self.name] = ledger
        self.scheduling = SchedulingPass(ledger)
        if any(_is_idle(queue) and queue.queue.settings.dynamic for queue in ledger.queues.values()):
            self._plan_sweep()

    @handles(m.AppChanged)
    def _book(self, message: m.AppChanged) -> None:
        app, ledger = message.app, self.ledger
        was_live = app.spec.id in ledger.accounts
        bookkeeping.refresh_app(ledger, app, message.keys)
        if was_live and app.spec.id not in ledger.accounts:
            self._retire(ledger.queues[app.queue])

    @handles(m.QueueChanged)
    def _book_queue(self, message: m.QueueChanged) -> None:
        ledger, path = self._books.ledgers.get(self.name), message.path
        if path not in self.state.partitions[self.name].queues:
            self._queues.pop(path, None)
        if ledger is None or self._reloading:
            return
        parent = ledger.queues.get(path.rpartition(".")[0])
        bookkeeping.refresh_queue(ledger, path)
        if path in ledger.queues:
            self._plan_sweep()  # The application that it was made for may yet be refused.
        elif parent is not None:
            self._retire(parent)

    def _retire(self, queue: QueueAccount) -> None:
        """A drained queue goes at once. A dynamic one lingers, since the next application may be near."""
        if not _is_idle(queue) or queue.path not in self.state.partitions[self.name].queues:
            return
        if queue.queue.draining:
            self.queue(queue.path).tell(m.Dissolve())
        elif queue.queue.settings.dynamic:
            self._plan_sweep()

    def _plan_sweep(self) -> None:
        if self.sweep_at is None:
            self.sweep_at = (self.state.time // SWEEP_EVERY_MS + 1) * SWEEP_EVERY_MS

    @handles(m.Sweep)
    def _sweep(self, message: m.Sweep) -> None:
        self.sweep_at = None
        self._dissolve_unused(self.ledger.root, dynamic_too=True)

    def _dissolve_unused(self, queue: QueueAccount, dynamic_too: bool, doomed: bool = False) -> bool:
        """Children first. Returns whether the queue goes."""
        doomed = doomed or queue.queue.draining
        children_go = [
            self._dissolve_unused(queue.children[path], dynamic_too, doomed) for path in sorted(queue.children)
        ]
        is_spare = dynamic_too and queue.queue.settings.dynamic and queue.queue.paused is None
        goes = all(children_go) and not queue.apps and (doomed or is_spare)
        if goes:
            self.queue(queue.path).tell(m.Dissolve())
        return goes

    @handles(m.Reconfigure)
    def _reconfigure(self, message: m.Reconfigure) -> None:
        if message.config is None:
            self._abandon()
        else:
            self._take_config(message.config)

    def _take_config(self, config: PartitionConfig) -> None:
        before = self.state.partitions.get(self.name)
        switched_on = before is not None and config.settings.preemption and not before.settings.preemption
        if before is None or before.settings != config.settings:
            self.emit(e.PartitionConfigured(self.name, config.settings))
        self._reloading = True
        for path, queue in self.state.partitions[self.name].queues.items():
            if path in config.queues or queue.draining:
                continue
            if not queue.settings.dynamic:
                self.queue(path).tell(m.DrainQueue())
            elif path != RECOVERY_QUEUE:
                self.queue(path).tell(m.Configure(after_reload(path, queue.settings, config.queues)))
        for path, settings in config.queues.items():
            self.queue(path).tell(m.Configure(settings))
        self.tell(m.Reopen(switched_on))

    @handles(m.Outdated)
    def _note_outdated(self, message: m.Outdated) -> None:
        self.is_outdated = True

    @handles(m.Reopen)
    def _reopen(self, message: m.Reopen) -> None:
        self._reloading = self.is_outdated = False
        self._use(bookkeeping.open_ledger(self.state, self.name))
        if message.preemption_switched_on:
            self.scheduling.preempt_at_once()
        self._dissolve_unused(self.ledger.root, dynamic_too=False)

    def _abandon(self) -> None:
        for app_id in self.ledger.accounts:
            self.directory.application(app_id).tell(m.Abandon())
        self.tell(m.Forget())

    @handles(m.Forget)
    def _forget(self, message: m.Forget) -> None:
        for node_id in [message.node] if message.node else list(self.ledger.nodes.by_id):
            for key in [key for key, (foreign, _) in self.ledger.foreign.items() if foreign.node == node_id]:
                self._remove_foreign(c.Release(key))
            self.emit(e.NodeRemoved(node_id))
            bookkeeping.refresh_node(self.ledger, node_id)
        if not message.node:
            for name in [name for name, budget in self.state.budgets.items() if budget.partition == self.name]:
                self.emit(e.BudgetRemoved(name))
            self.emit(e.PartitionRemoved(self.name))
            del self._books.ledgers[self.name]
            self.directory.forget_partition(self.name)

    @handles(c.AddApp)
    def _add_app(self, spec: c.AddApp) -> None:
        known = self.state.apps.get(spec.id)
        if known is not None and known.state not in FINISHED:
            if not self.state.reconciling:
                self.reject("app", spec.id, "an application with this id has not finished")
            return
        if (problem := bad_app(spec)) is not None:
            self.reject("app", spec.id, problem)
            return
        partition = self.ledger.partition
        identified = placement.identify(placement.with_recent_groups(spec, partition, self.state.time))
        if isinstance(identified, placement.Refused):
            self.reject("app", spec.id, identified.reason)
            return
        placed = placement.place(identified, partition.settings.rules, partition.queues)
        if isinstance(placed, placement.Refused):
            self.reject("app", spec.id, placed.reason)
            return
        for path, settings in placed.create.items():
            self.queue(path).tell(m.Configure(settings))
        self.queue(placed.path).tell(m.Admit(identified, placed.rule, bool(spec.groups)))

    @handles(m.AddSuccessor)
    def _add_successor(self, message: m.AddSuccessor) -> None:
        queue = self.ledger.partition.queues.get(message.queue)
        if queue is None or not queue.settings.leaf or message.queue == RECOVERY_QUEUE:
            self._add_app(message.spec)
        else:
            self.queue(message.queue).tell(m.Admit(message.spec, message.rule, False, is_a_successor=True))

    @handles(c.AddNode)
    def _add_node(self, spec: c.AddNode) -> None:
        known = self.state.nodes.get(spec.id)
        problem = bad_node(spec)
        if known is not None and not (self.state.reconciling and known.partition == self.name):
            problem = "a node with this id is registered already"
        if problem is not None:
            self.reject("node", spec.id, problem)
            return
        if not all(spec.capacity.values()):
            spec = replace(spec, capacity=nonzero(spec.capacity))
        if (spec := self.drains.overruling(spec)) != known:
            self.emit(e.NodeAdded(spec) if known is None else e.NodeChanged(spec))
            self._book_node(spec, known)

    def _book_node(self, spec: c.AddNode, before: c.AddNode | None) -> None:
        model_of, node = self.ledger.partition.settings.model_of, self.ledger.nodes.by_id.get(spec.id)
        if before is not None and node is not None and (node.bookings or node.holders or node.foreign):
            if model_of(spec.labels) != node.model or _claimed_kinds(node, spec) != _claimed_kinds(node, before):
                self.is_outdated = True  # What is there is charged differently now.
                return
        bookkeeping.refresh_node(self.ledger, spec.id)

    @handles(c.UpdateNode)
    def _update_node(self, command: c.UpdateNode) -> None:
        known = self.state.nodes[command.id]
        given = {name: getattr(command, name) for name in command.__struct_fields__}
        changes = {name: value for name, value in given.items() if value is not None}
        spec = replace(self.drains.as_reported(known), **changes)
        if (problem := bad_node(spec)) is not None:
            self.reject("node", command.id, problem)
            return
        spec = self.drains.overruling(replace(spec, capacity=nonzero(spec.capacity)))
        if spec != known:
            self.emit(e.NodeChanged(spec))
            self._book_node(spec, known)

    @handles(c.DrainDevice)
    def _drain_device(self, command: c.DrainDevice) -> None:
        node, name = self.ledger.nodes.by_id.get(command.node), command.device
        is_drained = name in self.ledger.partition.drained_devices.get(command.node, ())
        problem = bad_signature(command.by, command.reason)
        if not is_drained and (node is None or name not in node.devices.names):
            problem = f"it has no device {quoted(name)}"
        if problem is not None:
            self.reject("control", command.node, problem)
        elif command.on or is_drained:
            self.emit(e.DeviceDrained(self.name, *astuple(command)))
            self._book_drains([command.node])

    @handles(LearnMix)
    def _learn_mix(self, order: LearnMix) -> None:
        self.emit(e.MixLearned(self.name, order.mix))
        bookkeeping.refresh_mix(self.ledger)

    @handles(c.DrainNode)
    def _drain(self, command: c.DrainNode) -> None:
        if (problem := bad_drain(command, self.state.time)) is not None:
            self.reject("control", command.node, problem)
            return
        self.drains.set(command)
        bookkeeping.refresh_node(self.ledger, command.node)
        self.is_outdated |= bool(self.ledger.maintained) and not self.ledger.backfills

    @handles(c.EndDrain)
    def _undrain(self, command: c.EndDrain) -> None:
        if (problem := bad_signature(command.by, command.reason)) is not None:
            self.reject("control", command.node, problem)
            return
        self.drains.end(e.DrainEnded(self.name, command.node, command.by, command.reason))
        self._book_drains([command.node])

    @handles(m.KeepDrains)
    def _keep_drains(self, message: m.KeepDrains) -> None:
        self._book_drains(self.drains.keep())

    def _book_drains(self, nodes: list[str]) -> None:
        for node_id in nodes:
            if node_id in self.ledger.nodes.by_id:
                bookkeeping.refresh_node(self.ledger, node_id)

    @handles(CountUsage)
    def _count_usage(self, order: CountUsage) -> None:
        self.emit(counted := e.UsageCounted(self.name, order.usage))
        bookkeeping.refresh_standings(self.ledger, counted)

    @handles(c.RemoveNode)
    def _remove_node(self, command: c.RemoveNode) -> None:
        node = self.ledger.nodes.by_id[command.id]
        keys: dict[str, list[str]] = {}
        for booking in sorted((*node.bookings, *node.holders), key=lambda booking: booking.ask.use):
            keys.setdefault(booking.spec.app, []).append(booking.spec.key)
        for app_id, lost in keys.items():
            self.directory.application(app_id).tell(m.NodeLost(node.id, lost))
        self.tell(m.Forget(node.id))

    @handles(c.AddForeign)
    def _add_foreign(self, spec: c.AddForeign) -> None:
        known = self.state.foreign.get(spec.key)
        problem = bad_name("key", spec.key) or bad_request(spec.resources)
        if spec.key in self.state.asks or (known is not None and known.node not in self.ledger.nodes.by_id):
            problem = "its key is in use"
        if problem is not None:
            self.reject("ask", spec.key, problem)
        elif spec != known:
            self.emit(e.ForeignAdded(spec))
            bookkeeping.refresh_foreign(self.ledger, spec.key)

    @handles(c.Release)
    def _remove_foreign(self, command: c.Release) -> None:
        self.emit(e.ForeignRemoved(command.key))
        bookkeeping.refresh_foreign(self.ledger, command.key)

    @handles(c.SetBudget)
    def _set_budget(self, command: c.SetBudget) -> None:
        known = self.state.budgets.get(command.id)
        problem = bad_name("id", command.id) or bad_amounts({"number of disruptions": command.allowed})
        if known is not None and known.partition != self.name:
            problem = f"its id is in use in partition {known.partition}"
        if problem is not None:
            self.reject("budget", command.id, problem)
            return
        had, given = known.keys if known else {}, dict.fromkeys(command.added)
        added = tuple(key for key in given if key not in had and key in self.ledger.bookings)
        leaving = had if command.whole else dict.fromkeys(command.dropped)
        dropped = tuple(key for key in leaving if key in had and key not in given)
        if known is None or known.allowed != command.allowed or added or dropped:
            eased = known is not None and (command.allowed > known.allowed or bool(dropped))
            self._budget_changes(had if eased else ())
            self.emit(e.BudgetSet(self.name, command.id, command.allowed, added, dropped))

    @handles(c.RemoveBudget)
    def _remove_budget(self, command: c.RemoveBudget) -> None:
        self._budget_changes(self.state.budgets[command.id].keys)
        self.emit(e.BudgetRemoved(command.id))

    def _budget_changes(self, less_protected: Iterable[str]) -> None:
        self.ledger.note_budgets()
        for order in quota.second_tries(self.ledger, less_protected):
            self.queue(order.path).tell(order)


def _claimed_kinds(node: NodeAccount, spec: c.AddNode) -> dict[str, str]:
    held = {name for booking in node.bookings for name in booking.devices}
    return {device.name: device.kind for device in spec.devices or () if device.claimable and device.name in held}


def _is_idle(queue: QueueAccount) -> bool:
    return not queue.apps and not queue.children and queue.path != ROOT
