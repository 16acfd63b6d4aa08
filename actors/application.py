"""The application actor: the one owner of an application's state, pending asks and allocations."""

from typing import Any

from msgspec.structs import replace

from ..events import commands as c
from ..events import events as e
from ..events.commands import Reason
from ..events.resources import GPU, fits, nonzero
from ..policy.rules import decisions as d
from ..policy.rules.controls import bad_hold
from ..policy.rules.placement import Refused
from ..state.lifecycle import Trigger, state_deadline
from ..state.model import ACCEPTED, COMPLETING, FAILING, FINISHED, NEW, STARTING, App, Ask
from . import messages as m
from . import saga
from .app_editor import AppEditor
from .base import Actor, Directory, handles
from .surroundings import Surroundings

_REPLACED = Reason.REPLACED


class ApplicationActor(Actor):
    edit: AppEditor

    def __init__(self, directory: Directory, surroundings: Surroundings, app_id: str) -> None:
        super().__init__(directory)
        self.id = app_id
        self._surroundings = surroundings

    def own(self, app: App) -> None:
        self.app = app
        self.edit = AppEditor(app, self.emit, self._surroundings)

    def on_receive(self, message: Any) -> None:
        directory, kind = self.directory, type(message)
        before = len(directory.events)
        self.handlers[kind](self, message)
        if len(directory.events) != before and not (kind is d.Place and message.more_follows):
            touched, self.edit.touched = self.edit.touched, []
            directory.app_changed(self.app, touched)
            if self.app.job:
                directory.jobs.tell(m.AttemptChanged(self.app, self.edit.ran_to_its_end))

    @handles(m.Start)
    def _start(self, message: m.Start) -> None:
        self.emit(e.AppAdded(self.id, message.spec, message.queue, message.rule, message.groups_given))
        self.own(self._surroundings.newest_app())

    @handles(m.AddAsks)
    def _add_asks(self, message: m.AddAsks) -> None:
        self._unbooked: dict[str, list[Ask]] = {}  # By node: reports that the books have yet to hear of.
        sound, surroundings = None, self._surroundings
        for spec in message.specs:
            if sound is not None and (use := surroundings.use_for_like(spec, sound)):
                self.emit(e.AskAdded(self.id, spec, use))
                self.edit.touched.append(spec.key)
            else:
                is_new = spec.key not in self.app.asks
                self._add_ask(spec)
                is_taken_as_it_is = (ask := self.app.asks.get(spec.key)) is not None and ask.spec is spec
                sound = spec if is_new and is_taken_as_it_is and not spec.node else None
        del self._unbooked

    def _add_ask(self, spec: c.AddAsk) -> None:
        app, surroundings = self.app, self._surroundings
        if app.priority is not None or app.limit_updated:
            spec = self._as_updated(spec)
        if (problem := surroundings.refusal_of(spec, app)) is not None:
            self.reject("ask", spec.key, problem, self.id)
            return
        if 0 in spec.resources.values():
            spec = replace(spec, resources=nonzero(spec.resources))
        if (known := app.asks.get(spec.key)) is not None:
            self._update_ask(known, spec)
            return
        self.emit(e.AskAdded(self.id, replace(spec, devices=()) if spec.devices else spec, surroundings.next_serial))
        self.edit.touched.append(spec.key)
        if app.state is NEW or (app.state is COMPLETING and not (spec.placeholder and spec.node)):
            self.edit.move(Trigger.ASKED)
        if spec.node:
            self._take_report(app.asks[spec.key], spec)

    def _as_updated(self, spec: c.AddAsk) -> c.AddAsk:
        app = self.app
        priority = spec.priority if app.priority is None else app.priority
        return replace(spec, priority=priority, time_limit_ms=0 if app.limit_updated else spec.time_limit_ms)

    def _update_ask(self, ask: Ask, spec: c.AddAsk) -> None:
        before = ask.spec
        constraints = spec.constraints or before.constraints
        if spec.resources != before.resources or constraints != before.constraints:
            if ask.swap_placeholder and not self._swap_survives(ask, spec):
                self.edit.cancel_swap(ask)
            elif ask.claim_lead:
                self.edit.unreserve(ask)
            self.edit.withdraw_promise(spec.key)
            self.emit(e.AskChanged(self.id, replace(before, resources=spec.resources, constraints=constraints)))
            self.edit.touched.append(spec.key)
            if ask.node and spec.resources.get(GPU) != before.resources.get(GPU):
                self._set_devices(ask, self._devices_of(ask, ask.node, spec.devices))
            if ask.node and (before.placeholder or self.app.gathers_members):
                self.edit.note_if_gathered()
                self.edit.start_if_ready(reported=True)
        if not spec.node:
            if ask.node and ask.release is None:
                self.directory.repeated.append(e.Allocated(self.id, spec.key, ask.use, ask.node, devices=ask.devices))
        elif not ask.node:
            if ask.claim_lead:
                self.edit.unreserve(ask)
            self._take_report(ask, spec)
        elif (
            spec.node != ask.node
            and (self._surroundings.reconciling or self._surroundings.shadow)
            and ask.release is None
        ):
            saga.requeue(self.edit, ask)
            self._take_report(self.app.asks[spec.key], spec)
        elif spec.node == ask.node and spec.devices:
            self._set_devices(ask, self._devices_of(ask, ask.node, spec.devices))

    def _take_report(self, ask: Ask, report: c.AddAsk) -> None:
        self.edit.allocate(ask, report.node, self._devices_of(ask, report.node, report.devices), reported=True)
        saga.release_if_unwanted(self.edit, ask)

    def _devices_of(self, ask: Ask, node: str, named: tuple[str, ...] = ()) -> tuple[str, ...]:
        if GPU not in ask.spec.resources and not (named or ask.devices):
            return ()
        unbooked = self._unbooked.setdefault(node, [])
        unbooked.append(ask)
        return named or self._surroundings.guess_devices(self.app, ask, node, unbooked)

    def _set_devices(self, ask: Ask, devices: tuple[str, ...]) -> None:
        if devices != ask.devices:
            self.emit(e.DevicesChanged(self.id, ask.spec.key, devices))
            self.edit.touched.append(ask.spec.key)

    def _swap_survives(self, ask: Ask, spec: c.AddAsk) -> bool:
        """An ask that outgrows the room set aside for it needs room like any other."""
        placeholder = self.app.asks[ask.swap_placeholder]
        room = placeholder.spec.resources if placeholder.node == ask.swap_node else ask.spec.resources
        claims = [
            rules.devices if rules else () for rules in (spec.constraints or ask.spec.constraints, ask.spec.constraints)
        ]
        keeps_its_devices = not ask.devices or spec.resources.get(GPU) == ask.spec.resources.get(GPU)
        is_new_to_gpus = GPU in spec.resources and GPU not in ask.spec.resources
        return fits(spec.resources, room) and keeps_its_devices and not is_new_to_gpus and claims[0] == claims[1]

    def _current(self, key: str, use: int) -> Ask | None:
        ask = self.app.asks.get(key)
        return ask if ask is not None and use in (0, ask.use) else None

    @handles(c.Release)
    def _release(self, command: c.Release) -> None:
        if (ask := self._current(command.key, command.use)) is not None:
            saga.end(self.edit, ask, Reason.STOPPED)

    @handles(c.ReleaseAll)
    def _release_all(self, command: c.ReleaseAll) -> None:
        self._drop(m.Drop(list(self.app.asks), Reason.STOPPED))

    @handles(m.Drop)
    def _drop(self, message: m.Drop) -> None:
        # Pending ones first, so that none is placed by a swap on the way.
        for ask in sorted((self.app.asks[key] for key in message.keys), key=lambda ask: bool(ask.node)):
            saga.end(self.edit, ask, message.reason)

    @handles(m.Confirms)
    def _confirm(self, message: m.Confirms) -> None:
        for command in message.commands:
            ask = self._current(command.key, command.use)
            if ask is not None and (release := ask.release) is not None and command.reason in (None, release.reason):
                saga.acknowledge(self.edit, ask, release.reason)

    @handles(c.ForceRelease)
    def _force_release(self, command: c.ForceRelease) -> None:
        ask = self.app.asks[command.key]
        if ask.release is None:
            self.reject("ask", command.key, "no release of it is outstanding, so there is none to force", self.id)
        else:
            self.emit(e.ReleaseForced(self.id, command.key, command.operator))
            saga.acknowledge(self.edit, ask, ask.release.reason)

    @handles(c.ReturnAsk)
    def _return_ask(self, command: c.ReturnAsk) -> None:
        ask = self._current(command.key, command.use)
        if ask is None or not ask.node:
            return
        if ask.release is None:
            saga.requeue(self.edit, ask)
        else:
            saga.acknowledge(self.edit, ask, ask.release.reason)

    @handles(c.SetOutcome)
    def _set_outcome(self, command: c.SetOutcome) -> None:
        if command.outcome != self.app.outcome:
            self.emit(e.OutcomeRecorded(self.id, command.outcome))

    @handles(c.SetAside)
    def _set_aside(self, command: c.SetAside) -> None:
        if command.error != self.app.set_aside:
            self.emit(e.AppSetAside(self.id, command.error))
            if command.error:
                self.edit.unreserve_all()

    @handles(e.AppBoundToJob)
    def _bind_to_job(self, event: e.AppBoundToJob) -> None:
        self.emit(event)

    @handles(e.GateSet)
    def _set_gate(self, event: e.GateSet) -> None:
        self.emit(event)
        if self.app.is_gated:
            self.edit.unreserve_all()
            self.edit.withdraw_promise()

    @handles(c.HoldApp)
    def _hold(self, command: c.HoldApp) -> None:
        if (problem := bad_hold(self.app, command)) is not None:
            self.reject("control", self.id, problem, self.id)
        elif command.on or self.app.held is not None:
            self.emit(e.AppHeld(self.id, command.on, command.by, command.reason, command.as_operator))
            if command.on:
                self.edit.unreserve_all()
                self.edit.withdraw_promise()

    @handles(c.UpdateApp)
    def _update(self, command: c.UpdateApp) -> None:
        update = self._surroundings.update_of(self.app, command)
        if isinstance(update, Refused):
            self.reject("control", self.id, update.reason, self.id)
        elif update is not None:
            self.directory.partition(self.app.spec.partition).tell(m.Outdated())
            self.edit.withdraw_promise()
            if update.queue is not None:
                self.edit.unreserve_all()
                self.edit.set_standing(queue_slot=False, user_slot=False)
            self.emit(update)
            for ask in self.app.asks.values():
                if (spec := self._as_updated(ask.spec)) != ask.spec:
                    self.emit(e.AskChanged(self.id, spec))

    @handles(c.RemoveApp)
    def _remove(self, command: c.RemoveApp) -> None:
        self._discard_all()
        self.emit(e.AppRemoved(self.id))

    @handles(m.LeaveShadow)
    def _leave_shadow(self, message: m.LeaveShadow) -> None:
        self.edit.start_gang_timer()

    @handles(m.Abandon)
    def _abandon(self, message: m.Abandon) -> None:
        if self.app.state is not FAILING:
            self.edit.move(Trigger.ABANDONED, "PartitionRemoved")
        self._discard_all()
        if self.app.gang_deadline is not None:
            self.emit(e.GangTimerSet(self.id, None))
        self.edit.move(Trigger.RELEASED, "PartitionRemoved")

    def _discard_all(self) -> None:
        for ask in list(self.app.asks.values()):
            self.edit.discard(ask, Reason.APP_REMOVED)

    @handles(m.Expire)
    def _expire(self, message: m.Expire) -> None:
        self.emit(e.AppRemoved(self.id, expired=True))

    @handles(m.NodeLost)
    def _lose_node(self, message: m.NodeLost) -> None:
        asks = [self.app.asks[key] for key in message.keys]
        for ask in asks:
            if ask.reserved:
                self.edit.unreserve(ask)
            elif ask.swap_placeholder:
                self.edit.cancel_swap(ask)
        for ask in asks:
            if ask.node:
                saga.end(self.edit, ask, Reason.NODE_REMOVED)

    @handles(m.Wake)
    def _wake(self, message: m.Wake) -> None:
        app, now = self.app, self._surroundings.time
        if app.gang_deadline is not None and app.gang_deadline <= now and not self._surroundings.shadow:
            saga.time_out_gang(self.edit)
        if app.backoff_until is not None and app.backoff_until <= now:
            self.emit(e.BackOffSet(self.id, None))
        if app.begin is not None and app.begin <= now and app.asks:
            self.emit(e.GateSet(self.id, app.gate, None))
        deadline = state_deadline(app)
        if deadline is None or deadline > now:
            return
        if app.state in FINISHED:
            self._expire(m.Expire())
        elif app.state is STARTING:
            self.edit.move(Trigger.SETTLED)
        elif app.state is ACCEPTED:
            self.edit.move(Trigger.EMPTIED)
        elif not app.asks:
            self.edit.move(Trigger.FINISHED)
        else:
            for placeholder in app.asks.values():
                saga.request_release(self.edit, placeholder, Reason.TIMEOUT, detail="left over")

    @handles(d.Place)
    def _place(self, order: d.Place) -> None:
        asks, devices = self.app.asks, order.devices
        for key, node in order.placements:
            self.edit.allocate(asks[key], node, devices.get(key, ()) if devices else (), order.predicted_ms)

    @handles(d.Reserve)
    def _reserve(self, order: d.Reserve) -> None:
        self.edit.withdraw_promise(order.key)
        self.emit(e.Reserved(self.id, order.key, order.node, order.victims, order.lead))
        self.edit.set_standing(queue_slot=True)
        self.edit.touched.append(order.key)

    @handles(d.Unreserve)
    def _unreserve(self, order: d.Unreserve) -> None:
        if (ask := self.app.asks[order.key]).reserved:  # Else it went with the rest of its job's claim.
            self.edit.unreserve(ask)

    @handles(d.PromiseStart)
    def _promise(self, order: d.PromiseStart) -> None:
        before = self.app.promise
        same_nodes = before is not None and before.nodes == order.nodes
        self.emit(e.StartPromised(self.id, order.start, order.lasts_ms, {} if same_nodes else order.nodes, order.firm))
        self.edit.set_standing(queue_slot=True, user_slot=True)  # Or a later job could take the last one.

    @handles(d.WithdrawPromise)
    def _withdraw_promise(self, order: d.WithdrawPromise) -> None:
        self.edit.withdraw_promise()

    @handles(d.BackOff)
    def _back_off(self, order: d.BackOff) -> None:
        self.emit(e.BackOffSet(self.id, order.until))

    @handles(d.Evict)
    def _evict(self, order: d.Evict) -> None:
        saga.request_release(self.edit, self.app.asks[order.key], Reason.PREEMPTED, order.for_key, order.detail)

    @handles(d.Replace)
    def _replace(self, order: d.Replace) -> None:
        for step in order.steps:
            if isinstance(step, d.Swap):
                self._swap(step)
            else:
                smaller = self.app.asks[step.key]
                saga.request_release(self.edit, smaller, Reason.TIMEOUT, detail=f"smaller than {step.for_key}")

    def _swap(self, order: d.Swap) -> None:
        if (ask := self.app.asks[order.key]).claim_lead:
            self.edit.unreserve(ask)
        if self.app.promise is not None:
            self.edit.withdraw_promise(order.key)
        self.emit(e.SwapBegan(self.id, order.key, order.placeholder, order.node, order.devices))
        self.edit.touched.append(order.key)
        saga.request_release(self.edit, self.app.asks[order.placeholder], _REPLACED, order.key)
