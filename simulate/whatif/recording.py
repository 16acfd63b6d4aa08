"""Reads from a log what was asked of the cluster and when, leaving out what the scheduler made of it."""

from collections import Counter
from collections.abc import Iterator
from statistics import median_low

from msgspec.structs import replace

from ...actors.recovery import load_state, read_turns
from ...events import events
from ...events.commands import (
    NO_INDEX,
    AddApp,
    AddAsk,
    AddNode,
    Command,
    DrainDevice,
    DrainNode,
    EndDrain,
    HoldApp,
    LoadConfig,
    PauseQueue,
    Reason,
    Release,
    RemoveNode,
    UpdateApp,
    UpdateNode,
)
from ...events.devices import Device
from ...events.turn import Request, Turn, encode
from ...policy.index.devices import devices_of
from ...state.model import FINISHED, App, Ask, Cluster, app_id_of
from ...store.log import Log
from ..traces.controls import in_force_on, pauses_and_drains
from ..traces.tally import JobTally
from ..traces.workload import ControlRequest, TraceJob
from .drafts import AskLife, Draft
from .job_drafts import JobDraft, JobDrafts

FALLBACK_RUN_MS = 3_600_000  # For a job that never ran, in a log in which none did.

_CONTROLS = (HoldApp, UpdateApp, PauseQueue, DrainNode, EndDrain, DrainDevice)


class Recording:
    def __init__(self, log: Log, since: int | None = None, until: int | None = None) -> None:
        """Reads on past `until` until the period's jobs have ended, since later ones can get in their way."""
        self.tally = JobTally()
        self.changes: list[tuple[int, Command]] = []
        self.controls: list[ControlRequest] = []
        self.mixes: list[events.MixLearned] = []  # What packing had learned where it starts.
        self.nodes: dict[str, AddNode] = {}  # As they last were, removed ones too.
        self.last_nodes: dict[str, AddNode] = {}  # Those present at the end of the period.
        self.drafts: dict[str, Draft] = {}
        self._jobs = JobDrafts()
        self._added_now: set[str] = set()  # Applications, in this turn.
        self.rejected = 0
        self.still_running = 0
        self.shadow = False
        self.has_budgets = False
        self.resumed_from: Cluster | None = None  # Unless it starts from the log's first record.
        self.start = 0  # The time of that state.
        self._until = until
        self._reconciling = False
        self._by_app: dict[str, Draft] = {}
        self._lives: dict[str, AskLife] = {}
        self._shapes: dict[bytes, AddAsk] = {}
        self._asked_limits: dict[str, int] = {}  # By application, in this turn's request.
        self._drained_by_manager: dict[str, bool] = {}  # For nodes on which an operator's drain is in force.
        self._drains_of_absent: dict[str, list[DrainDevice]] = {}  # By node: only one that is there can have them.
        self._had_devices: set[str] = set()  # Nodes that came with a list of them.
        self._ran_before: dict[str, int] = {}  # By job: for how long, when the period began.
        self._arrivals: list[str] = []  # The jobs that have arrived at this instant.
        self.carried: set[str] = set()  # Jobs from before the period: they take room, but are not compared.
        self._read(log, since)

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs.by_number)

    def waits_again(self, name: str) -> bool:
        """An element that has run, and whose next attempt had not started where the reading stops."""
        record = self.tally.jobs[name]
        return name in self._jobs.by_name and record.started is not None and record.waiting_since is not None

    def jobs(self, doubts: Counter[str]) -> list[TraceJob]:
        runs: dict[str, list[int]] = {}
        for draft in self.drafts.values():
            if (first := next((life.run_ms for life in draft.lives if life.run_ms is not None), None)) is not None:
                runs.setdefault(draft.record.queue, []).append(first)
        usual = {queue: median_low(times) for queue, times in runs.items()}
        overall = median_low([time for times in runs.values() for time in times] or [FALLBACK_RUN_MS])
        carried = [each for _, each in sorted(self._jobs.by_number.items()) if each.carried]  # As they must come.
        others = (self._jobs.by_name.get(name, draft) for name, draft in self.drafts.items())
        drafts = sorted({id(each): each for each in (*carried, *others)}.values(), key=_in_turn)
        queues = (each.queue if isinstance(each, JobDraft) else each.record.queue for each in drafts)
        jobs = (draft.job(usual.get(queue, overall), doubts) for draft, queue in zip(drafts, queues, strict=True))
        return [job for job in jobs if job]

    def _read(self, log: Log, since: int | None) -> None:
        base = log.seq_at(since - 1) if since is not None else 0
        if log.first > 1:
            base = max(base, log.first)
        if base:
            self._resume(load_state(log, base), since)
        open_jobs: list[Draft | JobDraft] | None = None
        for turn in read_turns(log, base + 1):
            if self._until is not None and turn.time > self._until:
                if open_jobs is None:
                    open_jobs = [self._jobs.by_name.get(name, each) for name, each in self.drafts.items()]
                    open_jobs = [each for each in open_jobs if not each.carried]
                while open_jobs and _is_over(open_jobs[-1]):
                    open_jobs.pop()
                if not open_jobs:
                    self.tally.now = max(self.tally.now, self._until)
                    break
            self._see_turn(turn)
        self.carried.update(name for name, draft in self.drafts.items() if draft.already_ran)
        self.carried.update(name for name, job in self._jobs.by_name.items() if job.carried)
        self._jobs.end_running_work(self.tally.now)
        self._end_running_work()

    def _resume(self, state: Cluster, since: int | None) -> None:
        self.resumed_from, self.has_budgets = state, bool(state.budgets)
        now = self.start = self.tally.now = max(since or 0, state.time)
        self._jobs.resume(state, now)
        self.tally.job_arrivals.update(dict.fromkeys(self._jobs.by_number, now))
        for event in _as_events(state, now):
            self._see(event)
        self.carried.update(self.drafts)
        with_work = (name for name, draft in self.drafts.items() if draft.lives or draft.placeholders)
        with_work = (name for name in with_work if not self._is_a_later_element(name))
        self._arrivals = sorted(with_work, key=lambda name: not self.drafts[name].already_ran)  # As they are played.
        if commands := tuple(pauses_and_drains(state)):
            self.controls.append(ControlRequest(now, commands))
        for command in commands:
            if isinstance(command, DrainDevice) and command.node not in state.nodes:
                self._drains_of_absent.setdefault(command.node, []).append(command)
        for update in self._jobs.take_updates():
            self.controls.append(ControlRequest(now, (update,), after_job=self._jobs.by_number[update.job].name))
        # The play numbers its uses afresh. What it starts with has been counted, or soon would have been.
        carried = sum(1 + len(app.asks) for app in state.apps.values() if app.asks)
        mixes = ((name, partition.mix) for name, partition in state.partitions.items())
        self.mixes = [events.MixLearned(name, replace(mix, last_use=carried)) for name, mix in mixes if mix]
        for name, draft in self.drafts.items():
            app, draft.carried, draft.controls = state.apps[name], True, in_force_on(state, name)
            if draft.already_ran:
                started = min(app.start_of(ask) for ask in app.asks.values() if ask.node)
                self._ran_before[name] = now - started
                draft.controls = tuple(map(self._as_played, draft.controls))
            else:
                draft.waiting_since = min((ask.created for ask in app.asks.values()), default=0)
                if app.limit_updated:  # It may be above its queue's max, so only the update can give it.
                    draft.spec = replace(draft.spec, time_limit_ms=0)

    def _see_turn(self, turn: Turn) -> None:
        commands = turn.cause.commands if isinstance(turn.cause, Request) else ()
        if opens_its_instant := turn.time > self.tally.now:
            self._arrivals.clear()
        earlier = len(self._arrivals)
        self._asked_limits = {each.id: each.time_limit_ms for each in commands if isinstance(each, AddApp)}
        controls = [each for each in commands if isinstance(each, _CONTROLS)]
        arrays = self._jobs.in_line() if controls else {}
        self._added_now.clear()
        self._jobs.added_now.clear()
        self.tally.begin(turn)
        for event in turn.events:
            self._see(event)
        updates = self._jobs.take_updates()
        if of_new_jobs := tuple(each for each in updates if each.job in self._jobs.added_now):
            self.controls.append(ControlRequest(turn.time, of_new_jobs, after_job=self._arrivals[-1]))
        apart: list[Command] = [each for each in updates if each not in of_new_jobs]
        if not (controls or apart):
            return
        refused = {event.id for event in turn.events if isinstance(event, events.Rejected) and event.kind == "control"}
        new_jobs = set(self._arrivals[earlier:])
        for command in (self._as_played(each) for each in controls if _target(each) not in refused):
            if isinstance(command, HoldApp | UpdateApp) and command.app in new_jobs:
                self.drafts[command.app].controls += (command,)
            elif isinstance(command, HoldApp | UpdateApp) and command.app in arrays:
                apart.append(replace(command, app=arrays[command.app]))
            else:
                apart.append(command)
        if apart:
            after_job = self._arrivals[earlier - 1] if earlier else ""
            # Its request may have brought the node or the queue that it is about.
            is_first = opens_its_instant and not (self.changes and self.changes[-1][0] == turn.time)
            self.controls.append(ControlRequest(turn.time, tuple(apart), is_first, after_job))

    def _is_a_later_element(self, name: str) -> bool:
        return name in self._jobs.by_name and self._jobs.by_name[name].first.record.name != name

    def _as_played(self, command: Command) -> Command:
        """A job has its unique name. One that was running already starts again, so its limit is what was left."""
        if not isinstance(command, HoldApp | UpdateApp) or command.app not in self.tally.by_app:
            return command
        name = self.tally.by_app[command.app].name
        if isinstance(command, UpdateApp) and command.time_limit_ms:
            command = replace(command, time_limit_ms=max(command.time_limit_ms - self._ran_before.get(name, 0), 1))
        return replace(command, app=name)

    def _end_running_work(self) -> None:
        for draft in self.drafts.values():
            self.still_running += draft.record.running > 0
        for key, life in list(self._lives.items()):
            if life.started_at is not None:
                self._see(events.AskEnded("", key, 0, Reason.STOPPED))

    def _see(self, event: events.Event) -> None:
        for interval in self.tally.see(event):
            if life := self._lives.get(interval.key):
                life.follow(interval, self.tally.now)
            self._jobs.follow(interval, self.tally.now)
        match event:
            case events.AskAdded():
                self._ask_added(event)
            case events.Allocated() | events.GangCompleted():
                self._admit(event.app, self._by_app[event.app].record.gathering is None)
                if isinstance(event, events.Allocated) and event.devices:
                    self._keep_devices(event)
            case events.DevicesChanged():
                self._keep_devices(event)
            case events.GangTimedOut():
                self._admit(event.app, not event.requeue)
            case events.AskEnded():
                self._ask_ended(event)
            case events.AppAdded():
                self._app_added(event)
            case events.AppBoundToJob():
                self._jobs.bind(event, draft := self._by_app[event.app])
                if self._arrivals and self._arrivals[-1] == draft.record.name and self._is_a_later_element(event.app):
                    self._arrivals.pop()
            case events.JobAdded(spec=spec):
                is_adopted = app_id_of(spec, spec.indexes[0] if spec.indexes else NO_INDEX) not in self._added_now
                self._jobs.see(event, self.tally.now, is_adopted)
            case events.JobEvent():
                self._jobs.see(event, self.tally.now)
            case events.AppStateChanged(state=events.AppState.FAILING):
                self._by_app[event.app].failed = True
            case events.OutcomeRecorded() if event.app in self._by_app:
                self._by_app[event.app].outcome = event.outcome
            case events.NodeAdded() | events.NodeChanged():
                self._node_set(event)
            case events.DrainInForce():
                self._drained_by_manager[event.node] = event.drained_by_manager
                if event.node in self.nodes:
                    self._node_set(events.NodeChanged(self.nodes[event.node]))
            case events.DrainSet() | events.DrainEnded():
                self._drained_by_manager.pop(event.node, None)
            case events.NodeRemoved():
                if self._in_period():
                    self.last_nodes.pop(event.node, None)
                self._change(RemoveNode(event.node))
            case events.ConfigLoaded():
                self._change(LoadConfig(event.config.text))
            case events.ForeignAdded():
                self._change(event.foreign)
            case events.ForeignRemoved():
                self._change(Release(event.key))
            case events.BudgetSet():
                self.has_budgets = True
            case events.ShadowSet():
                self.shadow |= event.on
            case events.ReconcileBegan() | events.ReconcileEnded():
                self._reconciling = isinstance(event, events.ReconcileBegan)
            case events.Rejected(kind="app"):
                self.rejected += self._in_period()

    def _change(self, *commands: Command) -> None:
        self.changes += ((self.tally.now, command) for command in commands)

    def _in_period(self) -> bool:
        return self._until is None or self.tally.now <= self._until

    def _node_set(self, event: events.NodeAdded | events.NodeChanged) -> None:
        """As its manager described it, since an operator's drain is played as a control."""
        node = replace(event.node, drained=self._drained_by_manager.get(event.node.id, event.node.drained))
        if isinstance(event, events.NodeChanged) and node == self.nodes.get(node.id):
            return
        if node.devices is not None:
            self._had_devices.add(node.id)
        self.nodes[node.id] = node
        if self._in_period():
            self.last_nodes[node.id] = node
        if isinstance(event, events.NodeChanged):
            self._change(self._update_to(node))
        elif drains := self._drains_of_absent.pop(node.id, ()):  # Nothing may get those devices meanwhile.
            self._change(replace(node, drained=True), *drains, UpdateNode(node.id, drained=node.drained))
        else:
            self._change(node)

    def _update_to(self, node: AddNode) -> UpdateNode:
        devices = node.devices
        if devices is None and node.id in self._had_devices:  # An update cannot take a list away, only replace it.
            devices = tuple(map(Device, devices_of(node).gpus))
        return UpdateNode(node.id, node.capacity, node.labels, node.taints, node.drained, node.attach_limits, devices)

    def _keep_devices(self, event: events.Allocated | events.DevicesChanged) -> None:
        """What was found running has the devices that it had, since they decide what fits beside it."""
        life = self._lives.get(event.key)
        if life is not None and life.shape.node and life.started_at == self.tally.now:
            life.shape = replace(life.shape, devices=event.devices)
            self._jobs.keep_devices(replace(life.shape, key=event.key, app=event.app), self.tally.now)

    def _app_added(self, event: events.AppAdded) -> None:
        record = self.tally.by_app[event.app]
        self._added_now.add(event.app)
        self._jobs.unbind(event.app)
        # A gang that starts again is described by its last attempt, which is the one that ran its full time.
        before, limit = self.drafts.get(record.name), event.spec.time_limit_ms
        if before is None or event.spec.gang is not None:
            spec = replace(event.spec, time_limit_ms=self._asked_limits.get(event.app, limit))
            self.drafts[record.name] = Draft(record, spec, self.tally.now, limit, before.controls if before else ())
        if before is None:
            self._arrivals.append(record.name)
        self._by_app[event.app] = self.drafts[record.name]

    def _admit(self, app: str, is_admitted: bool) -> None:
        if is_admitted and self._by_app[app].admitted_at is None:
            self._by_app[app].admitted_at = self.tally.now

    def _ask_added(self, event: events.AskAdded) -> None:
        draft, spec = self._by_app[event.app], event.spec
        # Only what a manager found running as it started is kept on its node: the rest is for the play to place.
        node = spec.node if self._reconciling and not spec.placeholder else ""
        shape = replace(spec, key="", app="", node=node, created=0, tags=None)
        shape = self._shapes.setdefault(encode(shape), shape)
        if spec.placeholder:
            draft.add_placeholder(shape)
        elif life := draft.interrupted.pop(spec.key, None):
            life.live = True
            self._lives[spec.key] = life
        else:
            follows = draft.admitted_at is not None and not node
            anchor = draft.admitted_at if follows and draft.admitted_at is not None else draft.added_at
            is_direct = draft.spec.gang is not None and draft.spec.gang.direct
            delay = self.tally.now - anchor if follows or is_direct or not draft.placeholders else 0
            self._lives[spec.key] = AskLife(shape, delay, follows)
            draft.lives.append(self._lives[spec.key])

    def _ask_ended(self, event: events.AskEnded) -> None:
        if (life := self._lives.pop(event.key, None)) is None:
            return
        life.live = False
        if life.interrupted and (draft := self._by_app.get(event.app)):
            draft.interrupted[event.key] = life


def _target(control: HoldApp | UpdateApp | PauseQueue | DrainNode | EndDrain | DrainDevice) -> str:
    if isinstance(control, HoldApp | UpdateApp):
        return control.app
    return control.path if isinstance(control, PauseQueue) else control.node


def _in_turn(draft: Draft | JobDraft) -> tuple[int, bool]:
    return (draft.arrival, True) if isinstance(draft, JobDraft) else (draft.record.arrival, not draft.already_ran)


def _is_over(draft: Draft | JobDraft) -> bool:
    if isinstance(draft, JobDraft):
        return draft.has_ended
    record = draft.record
    return record.finished or (record.started is None and record.ended is not None)


def _as_events(state: Cluster, now: int) -> Iterator[events.Event]:
    """The events by which a manager that started at `now` would have reported this state."""
    yield events.ShadowSet(state.shadow)
    yield events.ReconcileBegan()
    if state.config.text:
        yield events.ConfigLoaded(state.config)
    for name, partition in state.partitions.items():
        in_force = ((node, drain) for node, drain in partition.drains.items() if drain.in_force)
        yield from (events.DrainInForce(name, node, drain.drained_by_manager) for node, drain in in_force)
    yield from map(events.NodeAdded, state.nodes.values())
    yield from map(events.ForeignAdded, state.foreign.values())
    for name, app in state.apps.items():
        if app.state in FINISHED:
            continue
        yield events.AppAdded(name, app.spec, app.queue, app.rule)
        if app.job:
            yield events.AppBoundToJob(name, app.job, app.index)
        if app.gang_complete and app.spec.gang is not None and app.spec.gang.direct:
            yield events.GangCompleted(name)
        yield from (events.AskAdded(name, _as_reported(app, ask, now), ask.use) for ask in app.asks.values())
        placed = ((key, ask) for key, ask in app.asks.items() if ask.node)
        yield from (events.Allocated(name, key, ask.use, ask.node, devices=ask.devices) for key, ask in placed)
    if not state.reconciling:
        yield events.ReconcileEnded()


def _as_reported(app: App, ask: Ask, now: int) -> AddAsk:
    """Work that runs is on its node, with the time that it has left. A gang that had not started gathers again."""
    if not ask.node or app.only_holds_room(ask):
        return replace(ask.spec, node="")
    limit = ask.spec.time_limit_ms or app.spec.time_limit_ms
    started = max(ask.placed_at, app.running_since)
    return replace(ask.spec, node=ask.node, time_limit_ms=max(limit - (now - started), 1) if limit else 0)
