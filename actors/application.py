"""The application actor: the one owner of an application's state, pending asks and allocations."""

from typing import Any

from msgspec.structs import replace

from ..events import commands as c
from ..events import events as e
from ..events.commands import Reason
from ..events.events import AppState
from ..events.resources import fits, nonzero
from ..policy import decisions as d
from ..policy.admission import bad_ask
from ..state.lifecycle import Trigger, state_deadline
from ..state.model import FINISHED, Ask
from . import messages as m
from .base import handles
from .saga import SagaActor


class ApplicationActor(SagaActor):
    def on_receive(self, message: Any) -> None:
        system = self.system
        before = len(system.events)
        getattr(self, self.handlers[type(message)])(message)
        if len(system.events) != before:
            app, touched = self.app, self.touched
            self.touched = []
            system.app_changed(app)
            if (partition := system.partitions.get(app.spec.partition)) is not None:
                partition.tell(m.AppChanged(app, touched))

    @handles(m.Start)
    def _start(self, message: m.Start) -> None:
        self.emit(e.AppAdded(self.id, message.spec, message.queue, message.rule, message.groups_given))
        self.app = self.state.apps[self.id]

    @handles(m.AddAsks)
    def _add_asks(self, message: m.AddAsks) -> None:
        for spec in message.specs:
            self._add_ask(spec)

    def _add_ask(self, spec: c.AddAsk) -> None:
        app, state = self.app, self.state
        if (problem := bad_ask(spec, app, state)) is not None:
            self.reject("ask", spec.key, problem, self.id)
            return
        if not all(spec.resources.values()):
            spec = replace(spec, resources=nonzero(spec.resources))
        if (known := app.asks.get(spec.key)) is not None:
            self._update_ask(known, spec)
            return
        self.emit(e.AskAdded(self.id, spec, state.next_serial))
        self.touched.append(spec.key)
        if app.state is AppState.NEW or (app.state is AppState.COMPLETING and not (spec.placeholder and spec.node)):
            self.move(Trigger.ASKED)
        if spec.node:
            self.allocate(app.asks[spec.key], spec.node, reported=True)

    def _update_ask(self, ask: Ask, spec: c.AddAsk) -> None:
        before = ask.spec
        constraints = spec.constraints or before.constraints
        if spec.resources != before.resources or constraints != before.constraints:
            if ask.swap_placeholder and not self._swap_survives(ask, spec):
                self.cancel_swap(ask)
            elif ask.claim_lead:
                self.unreserve(ask)
            self.emit(e.AskChanged(self.id, replace(before, resources=spec.resources, constraints=constraints)))
            self.touched.append(spec.key)
            if before.placeholder and ask.node:
                self.note_if_gathered()
                self.start_if_ready(reported=True)
        if not spec.node:
            if ask.node and ask.release is None:
                self.system.repeated.append(e.Allocated(self.id, spec.key, ask.use, ask.node))
        elif not ask.node:
            if ask.claim_lead:
                self.unreserve(ask)
            self.allocate(ask, spec.node, reported=True)
        elif spec.node != ask.node and (self.state.reconciling or self.state.shadow) and ask.release is None:
            self.requeue(ask)
            self.allocate(self.app.asks[spec.key], spec.node, reported=True)

    def _swap_survives(self, ask: Ask, spec: c.AddAsk) -> bool:
        """An ask that outgrows the room set aside for it needs room like any other."""
        placeholder = self.app.asks[ask.swap_placeholder]
        room = placeholder.spec.resources if placeholder.node == ask.swap_node else ask.spec.resources
        return fits(spec.resources, room)

    def _current(self, key: str, use: int) -> Ask | None:
        ask = self.app.asks.get(key)
        return ask if ask is not None and use in (0, ask.use) else None

    @handles(c.Release)
    def _release(self, command: c.Release) -> None:
        if (ask := self._current(command.key, command.use)) is not None:
            self.end(ask, Reason.STOPPED)

    @handles(c.ReleaseAll)
    def _release_all(self, command: c.ReleaseAll) -> None:
        self._drop(m.Drop(list(self.app.asks), Reason.STOPPED))

    @handles(m.Drop)
    def _drop(self, message: m.Drop) -> None:
        # Pending ones first, so that none is placed by a swap on the way.
        for ask in sorted((self.app.asks[key] for key in message.keys), key=lambda ask: bool(ask.node)):
            self.end(ask, message.reason)

    @handles(m.Confirms)
    def _confirm(self, message: m.Confirms) -> None:
        for command in message.commands:
            ask = self._current(command.key, command.use)
            if ask is not None and ask.release is not None and command.reason in (None, ask.release.reason):
                self.acknowledge(ask, ask.release.reason)

    @handles(c.ForceRelease)
    def _force_release(self, command: c.ForceRelease) -> None:
        ask = self.app.asks[command.key]
        if ask.release is None:
            self.reject("ask", command.key, "no release of it is outstanding, so there is none to force", self.id)
        else:
            self.emit(e.ReleaseForced(self.id, command.key, command.operator))
            self.acknowledge(ask, ask.release.reason)

    @handles(c.ReturnAsk)
    def _return_ask(self, command: c.ReturnAsk) -> None:
        ask = self._current(command.key, command.use)
        if ask is None or not ask.node:
            return
        if ask.release is None:
            self.requeue(ask)
        else:
            self.acknowledge(ask, ask.release.reason)

    @handles(c.SetOutcome)
    def _set_outcome(self, command: c.SetOutcome) -> None:
        if command.outcome != self.app.outcome:
            self.emit(e.OutcomeRecorded(self.id, command.outcome))

    @handles(c.SetAside)
    def _set_aside(self, command: c.SetAside) -> None:
        if command.error != self.app.set_aside:
            self.emit(e.AppSetAside(self.id, command.error))
            for ask in self.app.asks.values() if command.error else ():
                if ask.reserved:
                    self.unreserve(ask)

    @handles(c.RemoveApp)
    def _remove(self, command: c.RemoveApp) -> None:
        self._discard_all()
        self.emit(e.AppRemoved(self.id))

    @handles(m.LeaveShadow)
    def _leave_shadow(self, message: m.LeaveShadow) -> None:
        self.start_gang_timer()

    @handles(m.Abandon)
    def _abandon(self, message: m.Abandon) -> None:
        if self.app.state is not AppState.FAILING:
            self.move(Trigger.ABANDONED, "PartitionRemoved")
        self._discard_all()
        if self.app.gang_deadline is not None:
            self.emit(e.GangTimerSet(self.id, None))
        self.move(Trigger.RELEASED, "PartitionRemoved")

    def _discard_all(self) -> None:
        for ask in list(self.app.asks.values()):
            self.discard(ask, Reason.APP_REMOVED)

    @handles(m.Expire)
    def _expire(self, message: m.Expire) -> None:
        self.emit(e.AppRemoved(self.id, expired=True))

    @handles(m.NodeLost)
    def _lose_node(self, message: m.NodeLost) -> None:
        asks = [self.app.asks[key] for key in message.keys]
        for ask in asks:
            if ask.reserved:
                self.unreserve(ask)
            elif ask.swap_placeholder:
                self.cancel_swap(ask)
        for ask in asks:
            if ask.node:
                self.end(ask, Reason.NODE_REMOVED)

    @handles(m.Wake)
    def _wake(self, message: m.Wake) -> None:
        app, now = self.app, self.state.time
        if app.gang_deadline is not None and app.gang_deadline <= now and not self.state.shadow:
            self.time_out_gang()
        if app.backoff_until is not None and app.backoff_until <= now:
            self.emit(e.BackOffSet(self.id, None))
        deadline = state_deadline(app)
        if deadline is None or deadline > now:
            return
        if app.state in FINISHED:
            self._expire(m.Expire())
        elif app.state is AppState.STARTING:
            self.move(Trigger.SETTLED)
        elif app.state is AppState.ACCEPTED:
            self.move(Trigger.EMPTIED)
        elif not app.asks:
            self.move(Trigger.FINISHED)
        else:
            for placeholder in app.asks.values():
                self.request_release(placeholder, Reason.TIMEOUT, detail="left over")

    @handles(d.Place)
    def _place(self, order: d.Place) -> None:
        for key, node in order.placements:
            self.allocate(self.app.asks[key], node)

    @handles(d.Reserve)
    def _reserve(self, order: d.Reserve) -> None:
        self.emit(e.Reserved(self.id, order.key, order.node, order.victims, order.lead))
        self.set_standing(queue_slot=True)
        self.touched.append(order.key)

    @handles(d.Unreserve)
    def _unreserve(self, order: d.Unreserve) -> None:
        if (ask := self.app.asks[order.key]).reserved:  # Else it went with the rest of its job's claim.
            self.unreserve(ask)

    @handles(d.BackOff)
    def _back_off(self, order: d.BackOff) -> None:
        self.emit(e.BackOffSet(self.id, order.until))

    @handles(d.Evict)
    def _evict(self, order: d.Evict) -> None:
        self.request_release(self.app.asks[order.key], Reason.PREEMPTED, order.for_key, order.detail)

    @handles(d.Swap)
    def _swap(self, order: d.Swap) -> None:
        if (ask := self.app.asks[order.key]).claim_lead:
            self.unreserve(ask)
        self.emit(e.SwapBegan(self.id, order.key, order.placeholder, order.node))
        self.touched.append(order.key)
        self.request_release(self.app.asks[order.placeholder], Reason.REPLACED, order.key)

    @handles(d.DropPlaceholder)
    def _drop_placeholder(self, order: d.DropPlaceholder) -> None:
        self.request_release(self.app.asks[order.key], Reason.TIMEOUT, detail=f"smaller than {order.for_key}")
