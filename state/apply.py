"""How each event changes the state. Live turns and replay run the same code.

Nothing here decides or refuses, and nothing here may be tuned: a record gives the same facts in every release. A rule
lives in the actor that emits the event, and its outcome in the event.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from ..events import events as e
from ..events.fingerprint import fingerprint
from ..events.turn import Pause, Request, Turn
from .format1 import implied_by
from .jobs import apply_to_job
from .model import NEW, RESUMING, Answer, App, Ask, Budget, Cluster, Drain, Partition, PendingRelease, Promise, Queue

_ANSWERS_DROPPED_AT_ONCE = 256  # Part of the format: it decides which answers a snapshot holds.

_Event = TypeVar("_Event")
_Fact = TypeVar("_Fact")
APPLY: dict[type, Callable[[Cluster, Any], None]] = dict.fromkeys(e.JobEvent.__subclasses__(), apply_to_job)


def _applies(kind: type[_Event]) -> Callable[[Callable[[Cluster, _Event], None]], None]:
    return lambda function: APPLY.__setitem__(kind, function)


def apply_event(state: Cluster, event: e.Event, turn: Turn) -> None:
    """One event of a logged turn."""
    implied = implied_by(state, event) if turn.format == 1 else ()
    for each in (event, *implied):
        APPLY[type(each)](state, each)


def apply_turn(state: Cluster, turn: Turn) -> None:
    state.seq, state.time = turn.seq, turn.time
    if turn.format == 1:
        for event in turn.events:
            apply_event(state, event, turn)
    else:
        for event in turn.events:
            APPLY[type(event)](state, event)
    apply_cause(state, turn)


def apply_cause(state: Cluster, turn: Turn) -> None:
    """What a turn leaves behind besides its events: a pause, or the answer to its request."""
    request = turn.cause
    if isinstance(request, Pause):
        state.paused_until = request.until
    elif isinstance(request, Request) and request.id and request.id not in state.answers:
        rejected = tuple(event for event in turn.events if type(event) is e.Rejected)
        if any(refusal.kind == "request" for refusal in rejected):
            return  # It had no effect, so it may be tried again.
        state.answers[request.id] = Answer(fingerprint(request), turn.seq, rejected)
        if len(state.answers) > state.memory.answers + _ANSWERS_DROPPED_AT_ONCE:
            for oldest in list(state.answers)[:_ANSWERS_DROPPED_AT_ONCE]:
                del state.answers[oldest]


@_applies(e.ConfigLoaded)
def _(state: Cluster, event: e.ConfigLoaded) -> None:
    state.config = event.config


@_applies(e.ShadowSet)
def _(state: Cluster, event: e.ShadowSet) -> None:
    state.shadow = event.on


@_applies(e.MemoryLimitsSet)
def _(state: Cluster, event: e.MemoryLimitsSet) -> None:
    state.memory = event.limits


@_applies(e.ReconcileBegan)
def _(state: Cluster, event: e.ReconcileBegan) -> None:
    state.reconciling = True


@_applies(e.ReconcileEnded)
def _(state: Cluster, event: e.ReconcileEnded) -> None:
    state.reconciling = False


@_applies(e.Rejected)
def _(state: Cluster, event: e.Rejected) -> None:
    """It is in the log for those who ask why."""


@_applies(e.PartitionConfigured)
def _(state: Cluster, event: e.PartitionConfigured) -> None:
    state.partitions.setdefault(event.partition, Partition(event.settings)).settings = event.settings


@_applies(e.PartitionRemoved)
def _(state: Cluster, event: e.PartitionRemoved) -> None:
    del state.partitions[event.partition]


@_applies(e.NodeAdded)
def _(state: Cluster, event: e.NodeAdded) -> None:
    state.nodes[event.node.id] = event.node


@_applies(e.NodeChanged)
def _(state: Cluster, event: e.NodeChanged) -> None:
    state.nodes[event.node.id] = event.node


@_applies(e.NodeRemoved)
def _(state: Cluster, event: e.NodeRemoved) -> None:
    del state.nodes[event.node]


@_applies(e.ForeignAdded)
def _(state: Cluster, event: e.ForeignAdded) -> None:
    state.foreign[event.foreign.key] = event.foreign


@_applies(e.ForeignRemoved)
def _(state: Cluster, event: e.ForeignRemoved) -> None:
    del state.foreign[event.key]


@_applies(e.BudgetSet)
def _(state: Cluster, event: e.BudgetSet) -> None:
    budget = state.budgets.setdefault(event.budget, Budget(event.partition))
    budget.allowed = event.allowed
    for key in event.dropped:
        _uncover(state, event.budget, key)
    for key in event.added:
        budget.keys[key] = None
        state.list_under(event.budget, key)


@_applies(e.BudgetRemoved)
def _(state: Cluster, event: e.BudgetRemoved) -> None:
    for key in list(state.budgets[event.budget].keys):
        _uncover(state, event.budget, key)
    del state.budgets[event.budget]


def _uncover(state: Cluster, budget: str, key: str) -> None:
    del state.budgets[budget].keys[key]
    if others := tuple(name for name in state.covered.pop(key) if name != budget):
        state.covered[key] = others


@_applies(e.DrainSet)
def _(state: Cluster, event: e.DrainSet) -> None:
    drain = Drain(event.start, event.end, event.by, event.reason)
    state.partitions[event.partition].drains[event.node] = drain


@_applies(e.DrainInForce)
def _(state: Cluster, event: e.DrainInForce) -> None:
    drain = state.partitions[event.partition].drains[event.node]
    drain.in_force, drain.drained_by_manager = True, event.drained_by_manager


@_applies(e.DrainEnded)
def _(state: Cluster, event: e.DrainEnded) -> None:
    del state.partitions[event.partition].drains[event.node]


@_applies(e.DeviceDrained)
def _(state: Cluster, event: e.DeviceDrained) -> None:
    by_node = state.partitions[event.partition].drained_devices
    if event.on:
        by_node.setdefault(event.node, {})[event.device] = e.Halt(event.by, event.reason, state.time)
    elif by_node[event.node].pop(event.device) and not by_node[event.node]:
        del by_node[event.node]


@_applies(e.MixLearned)
def _(state: Cluster, event: e.MixLearned) -> None:
    state.partitions[event.partition].mix = event.mix


@_applies(e.UsageCounted)
def _(state: Cluster, event: e.UsageCounted) -> None:
    by_queue = state.partitions[event.partition].usage
    for path, counted in event.usage.items():
        by_user = by_queue.setdefault(path, {})
        for user, usage in counted.items():
            if usage is None:
                del by_user[user]
            else:
                by_user[user] = usage
        if not by_user:
            del by_queue[path]


def _queue(state: Cluster, event: e.QueueEvent) -> Queue:
    return state.partitions[event.partition].queues[event.path]


@_applies(e.QueueConfigured)
def _(state: Cluster, event: e.QueueConfigured) -> None:
    queue = state.partitions[event.partition].queues.setdefault(event.path, Queue(event.settings, state.time))
    queue.settings, queue.changed_at, queue.draining = event.settings, state.time, False


@_applies(e.QueuePaused)
def _(state: Cluster, event: e.QueuePaused) -> None:
    _queue(state, event).paused = e.Halt(event.by, event.reason, state.time) if event.on else None


@_applies(e.QueueDraining)
def _(state: Cluster, event: e.QueueDraining) -> None:
    queue = _queue(state, event)
    queue.draining, queue.changed_at = True, state.time


@_applies(e.QueueRemoved)
def _(state: Cluster, event: e.QueueRemoved) -> None:
    del state.partitions[event.partition].queues[event.path]


@_applies(e.QuotaTimerSet)
def _(state: Cluster, event: e.QuotaTimerSet) -> None:
    queue = _queue(state, event)
    queue.over_max_since, queue.quota_enforced_on = event.since, None


@_applies(e.QuotaEnforced)
def _(state: Cluster, event: e.QuotaEnforced) -> None:
    _queue(state, event).quota_enforced_on = event.left


@_applies(e.AppAdded)
def _(state: Cluster, event: e.AppAdded) -> None:
    spec, now = event.spec, state.time
    submitted = min(spec.created or now, now)
    state.apps.pop(event.app, None)  # A finished one's id may be used again, and the newcomer goes last.
    state.apps[event.app] = App(spec, event.queue, event.rule, state.next_serial, state.seq, now, submitted, NEW, now)
    state.next_serial += 1
    if event.groups_given:
        _remember(state.partitions[spec.partition].user_groups, spec.user, (now, spec.groups), state.memory.users)


@_applies(e.AppStateChanged)
def _(state: Cluster, event: e.AppStateChanged) -> None:
    app = state.apps[event.app]
    app.state, app.state_since, app.cause = event.state, state.time, event.cause
    app.requeuing = app.requeuing and event.state is RESUMING


@_applies(e.StandingSet)
def _(state: Cluster, event: e.StandingSet) -> None:
    app = state.apps[event.app]
    app.queue_slot, app.user_slot = event.queue_slot, event.user_slot
    app.gang_complete, app.lost_members = event.gang_complete, event.lost_members


@_applies(e.RunTimeRecorded)
def _(state: Cluster, event: e.RunTimeRecorded) -> None:
    spec, memory = state.apps[event.app].spec, state.memory
    run_times = state.partitions[spec.partition].run_times
    runs = (*run_times.get(spec.user, ()), (event.run_ms, spec.time_limit_ms))
    _remember(run_times, spec.user, runs[-memory.run_times :], memory.users)


@_applies(e.AppRemoved)
def _(state: Cluster, event: e.AppRemoved) -> None:
    del state.apps[event.app]


@_applies(e.OutcomeRecorded)
def _(state: Cluster, event: e.OutcomeRecorded) -> None:
    state.apps[event.app].outcome = event.outcome


@_applies(e.AppSetAside)
def _(state: Cluster, event: e.AppSetAside) -> None:
    state.apps[event.app].set_aside = event.error


@_applies(e.AppHeld)
def _(state: Cluster, event: e.AppHeld) -> None:
    state.apps[event.app].held = e.Halt(event.by, event.reason, state.time, event.as_operator) if event.on else None


@_applies(e.AppUpdated)
def _(state: Cluster, event: e.AppUpdated) -> None:
    app = state.apps[event.app]
    if event.priority is not None:
        app.priority = event.priority
    if event.time_limit_ms is not None:
        app.spec, app.limit_updated = replace(app.spec, time_limit_ms=event.time_limit_ms), True
    if event.queue is not None:
        app.queue = event.queue


@_applies(e.AppBoundToJob)
def _(state: Cluster, event: e.AppBoundToJob) -> None:
    app = state.apps[event.app]
    app.job, app.index = event.job, event.index
    app.held, app.priority, app.limit_updated = event.held, event.priority, event.limit_updated
    app.was_requeued = event.was_requeued


@_applies(e.GateSet)
def _(state: Cluster, event: e.GateSet) -> None:
    app = state.apps[event.app]
    app.gate, app.begin = event.kind, event.begin


@_applies(e.BackOffSet)
def _(state: Cluster, event: e.BackOffSet) -> None:
    state.apps[event.app].backoff_until = event.until


@_applies(e.GangTimerSet)
def _(state: Cluster, event: e.GangTimerSet) -> None:
    state.apps[event.app].gang_deadline = event.deadline


@_applies(e.GangCompleted)
def _(state: Cluster, event: e.GangCompleted) -> None:
    app = state.apps[event.app]
    app.gang_complete, app.gang_size = True, event.size
    if app.running:  # The members of a direct gang start now.
        app.running_since = state.time


@_applies(e.GangTimedOut)
def _(state: Cluster, event: e.GangTimedOut) -> None:
    app = state.apps[event.app]
    app.gang_deadline, app.requeuing, app.gang_timed_out = None, event.requeue, not event.requeue
    app.was_requeued |= event.requeue


@_applies(e.AskAdded)
def _(state: Cluster, event: e.AskAdded) -> None:
    app, spec, created = state.apps[event.app], event.spec, state.time
    if 0 < spec.created < created:
        created = spec.created
        app.submitted = min(app.submitted, created)
    app.asks[spec.key] = state.asks[spec.key] = Ask(spec, event.use, created)
    app.pending += 1
    state.next_serial = event.use + 1


@_applies(e.AskChanged)
def _(state: Cluster, event: e.AskChanged) -> None:
    state.asks[event.spec.key].spec = event.spec


@_applies(e.Allocated)
def _(state: Cluster, event: e.Allocated) -> None:
    app, ask = state.apps[event.app], state.asks[event.key]
    ask.node, ask.placed_at, ask.devices = event.node, state.time, event.devices
    if event.predicted_ms:
        ask.predicted_end = state.time + event.predicted_ms
    if app.promise is not None and event.key in app.promise.nodes:
        app.promise = None
    if ask.reserved or ask.swap_placeholder:
        ask.reserved = ask.claim_lead = ask.swap_placeholder = ask.swap_node = ""
        ask.victims = ()
    app.pending -= 1
    if ask.spec.placeholder:
        app.placeholders += 1
    else:
        if not app.running:
            app.running_since = state.time
        app.running += 1
    if app.started_at is None:
        app.started_at = state.time


@_applies(e.DevicesChanged)
def _(state: Cluster, event: e.DevicesChanged) -> None:
    state.asks[event.key].devices = event.devices


@_applies(e.Reserved)
def _(state: Cluster, event: e.Reserved) -> None:
    ask = state.asks[event.key]
    ask.reserved, ask.victims, ask.claim_lead = event.node, event.victims, event.lead
    ask.reserved_at = state.time


@_applies(e.Unreserved)
def _(state: Cluster, event: e.Unreserved) -> None:
    ask = state.asks[event.key]
    ask.reserved, ask.victims, ask.claim_lead = "", (), ""


@_applies(e.StartPromised)
def _(state: Cluster, event: e.StartPromised) -> None:
    app = state.apps[event.app]
    if (before := app.promise) is None:
        app.promise = Promise(state.next_serial, event.start, event.lasts_ms, event.nodes, event.firm)
        state.next_serial += 1
    else:
        app.promise = Promise(before.serial, event.start, event.lasts_ms, event.nodes or before.nodes, event.firm)


@_applies(e.PromiseWithdrawn)
def _(state: Cluster, event: e.PromiseWithdrawn) -> None:
    state.apps[event.app].promise = None


@_applies(e.SwapBegan)
def _(state: Cluster, event: e.SwapBegan) -> None:
    ask = state.asks[event.key]
    ask.swap_placeholder, ask.swap_node, ask.devices = event.placeholder, event.node, event.devices
    ask.reserved, ask.victims, ask.claim_lead = "", (), ""


@_applies(e.SwapCancelled)
def _(state: Cluster, event: e.SwapCancelled) -> None:
    ask = state.asks[event.key]
    ask.swap_placeholder, ask.swap_node, ask.devices = "", "", ()


@_applies(e.ReleaseRequested)
def _(state: Cluster, event: e.ReleaseRequested) -> None:
    state.asks[event.key].release = PendingRelease(event.reason, state.time, event.for_key)


@_applies(e.ReleaseForced)
def _(state: Cluster, event: e.ReleaseForced) -> None:
    """The events that follow it do the work."""


@_applies(e.AskEnded)
def _(state: Cluster, event: e.AskEnded) -> None:
    app = state.apps[event.app]
    ask = app.asks.pop(event.key)
    del state.asks[event.key]
    if state.covered:
        for budget in state.covered.pop(event.key, ()):
            del state.budgets[budget].keys[event.key]
    _uncount(app, ask)


@_applies(e.AskRequeued)
def _(state: Cluster, event: e.AskRequeued) -> None:
    app = state.apps[event.app]
    before = app.asks.pop(event.key)
    _uncount(app, before)
    app.asks[event.key] = state.asks[event.key] = Ask(before.spec, event.use, before.created)
    app.pending += 1
    state.next_serial = event.use + 1


def _uncount(app: App, ask: Ask) -> None:
    if not ask.node:
        app.pending -= 1
    elif ask.spec.placeholder:
        app.placeholders -= 1
    else:
        app.running -= 1


def _remember(by_user: dict[str, _Fact], user: str, fact: _Fact, most_users: int) -> None:
    by_user.pop(user, None)
    by_user[user] = fact
    while len(by_user) > most_users:
        del by_user[next(iter(by_user))]
