"""The slow checker: recomputes from the state alone what must hold.

`check_state` looks at one moment. A `TurnChecker` also judges each decision against the moment before it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from ..events import events as e
from ..events.commands import Reason
from ..events.devices import MOST_NUMBERED_GPUS
from ..events.errors import MusterError
from ..events.events import AppState
from ..events.resources import GPU, Resources, add_to, take_from
from ..events.turn import Turn
from .apply import apply_cause, apply_event
from .lifecycle import MOVES
from .model import FINISHED, App, Ask, Cluster

Holder = tuple[str, ...]  # ("node", id), ("queue", partition, path), or ("user" or "group", partition, path, name)
_CONTROLS, _DEVICES = "controls are obeyed", "no device is given twice"


class InvariantBroken(MusterError):
    def __init__(self, invariant: str, detail: str) -> None:
        super().__init__(f"invariant broken, {invariant}: {detail}")
        self.invariant = invariant
        self.detail = detail


def require(holds: object, invariant: str, detail: str) -> None:
    if not holds:
        raise InvariantBroken(invariant, detail)


def check_state(state: Cluster) -> None:
    count = 0
    for app in state.apps.values():
        _check_app(state, app)
        count += len(app.asks)
    require(count == len(state.asks), "books balance", "the directory of asks has strays")
    for key, foreign in state.foreign.items():
        require(foreign.node in state.nodes, "books balance", f"foreign {key} is on a node that is gone")
    _check_budgets(state)
    for name, partition in state.partitions.items():
        for node, drain in partition.drains.items():
            is_open = node in state.nodes and state.nodes[node].partition == name and not state.nodes[node].drained
            require(not (drain.in_force and is_open), _CONTROLS, f"{node} is open, though an operator has drained it")


def _check_budgets(state: Cluster) -> None:
    covered: dict[str, tuple[str, ...]] = {}
    for name, budget in sorted(state.budgets.items()):
        require(budget.partition in state.partitions, "books balance", f"budget {name} is in a partition that is gone")
        for key in budget.keys:
            require(key in state.asks, "books balance", f"budget {name} covers {key}, which has ended")
            covered[key] = (*covered.get(key, ()), name)
    require(covered == state.covered, "books balance", "the directory of budgets is wrong")


def _check_app(state: Cluster, app: App) -> None:
    name, asks, matches = f"{app.spec.id} ({app.state})", list(app.asks.values()), "state matches contents"
    pending = sum(not ask.node for ask in asks)
    placeholders = sum(bool(ask.node) and ask.spec.placeholder for ask in asks)
    running = len(asks) - pending - placeholders
    counted = (app.pending, app.running, app.placeholders)
    require(counted == (pending, running, placeholders), "books balance", f"{name} miscounts its asks")
    if app.state in FINISHED or app.state is AppState.NEW:
        require(not (asks or app.queue_slot or app.user_slot or app.promise), matches, f"{name} holds something")
        if app.state in FINISHED:
            return
    partition = state.partitions.get(app.spec.partition)
    require(partition and app.queue in partition.queues, matches, f"{name} is in a queue that is gone")
    if app.state is AppState.FAILING:
        require(asks and all(ask.release for ask in asks), matches, f"{name} must hold only releases, and some")
    elif app.state is AppState.RESUMING:
        awaited = [ask for ask in asks if ask.node and (ask.spec.placeholder or app.gathers_members)]
        require(awaited and all(ask.release for ask in awaited), matches, f"{name} must await its placeholders")
    elif app.state is AppState.COMPLETING:
        require(not pending and not running, matches, f"{name} has work")
    elif app.state is AppState.ACCEPTED:
        require((not running or app.gathers_members) and not app.gang_complete, matches, f"{name} has started")
        require(asks or app.gang_timed_out or app.started_at is not None, matches, f"{name} is empty")
    elif app.state is not AppState.NEW:
        require(asks, matches, f"{name} is empty")
    require(app.queue_slot or not running, "books balance", f"{name} runs without a slot")
    require(app.gang_deadline is None or app.gathered, matches, f"{name} has a gang timer and no placeholder")
    promised = app.promise.nodes if app.promise else ()
    require(all(key in app.asks and not app.asks[key].node for key in promised), matches, f"{name} has a stale promise")
    if app.held is not None:
        require(not (app.promise or any(ask.reserved for ask in asks)), _CONTROLS, f"room is kept for held {name}")
    for ask in asks:
        _check_ask(state, app, ask)


def _check_ask(state: Cluster, app: App, ask: Ask) -> None:
    key = ask.spec.key
    entangled = ask.reserved or ask.swap_placeholder or ask.swap_node or ask.release
    if not entangled and state.asks.get(key) is ask and (not ask.node or ask.node in state.nodes):
        return  # Nearly all are like this, and the messages below take longer to write than to check.
    require(state.asks.get(key) is ask, "books balance", f"{key} is not in the directory")
    for node in ask.node, ask.reserved, ask.swap_node:
        require(not node or node in state.nodes, "books balance", f"{key} holds node {node}, which is gone")
    require(sum(map(bool, (ask.node, ask.reserved, ask.swap_placeholder))) <= 1, "one fate each", f"{key} has two")
    require(ask.node or ask.release is None, "one fate each", f"{key} is being released but holds nothing")
    if ask.swap_placeholder:
        placeholder = app.asks.get(ask.swap_placeholder)
        release = placeholder and placeholder.release
        in_step = release and release.reason is Reason.REPLACED and release.for_key == key
        require(in_step, "one fate each", f"{key} waits for a placeholder that is not being replaced by it")


class Totals:
    """Usage and limits by holder, summed from the allocations with no help from the books."""

    def __init__(self, state: Cluster) -> None:
        self.state = state
        self.used: defaultdict[Holder, Resources] = defaultdict(dict)
        self.slots: Counter[Holder] = Counter()
        self.starting: Counter[Holder] = Counter()
        self.known_limits: dict[object, list[tuple[Holder, Resources, int]]] = {}
        for key in state.foreign:
            self.count_foreign(key, 1)
        for app in state.apps.values():
            if app.state not in FINISHED:
                self.count_app(app, self.status(app), 1)
                for ask in app.asks.values():
                    self.count_ask(app, ask, 1)

    def limits(self, app: App) -> list[tuple[Holder, Resources, int]]:
        key = (app.spec.partition, app.queue, app.spec.user, app.spec.groups)
        if key not in self.known_limits:
            self.known_limits[key] = list(self._find_limits(app))
        return self.known_limits[key]

    def _find_limits(self, app: App) -> Iterator[tuple[Holder, Resources, int]]:
        partition, path, spec = app.spec.partition, app.queue, app.spec
        chain = []
        while path:
            chain.append((path, self.state.partitions[partition].queues[path].settings))
            path = path.rpartition(".")[0]
        named = (name for _, settings in chain for limit in settings.limits for name in limit.groups)
        group = next((name for name in named if name == "*" or name in spec.groups), None)
        for path, settings in chain:
            yield ("queue", partition, path), settings.max, settings.max_apps
            for_user = [limit for name in (spec.user, "*") for limit in settings.limits if name in limit.users]
            for limit in for_user[:1]:
                yield ("user", partition, path, spec.user), limit.max_resources, limit.max_apps
            for limit in settings.limits:
                if group is not None and group in limit.groups:
                    yield ("group", partition, path, group), limit.max_resources, limit.max_apps

    def count_foreign(self, key: str, sign: int) -> None:
        if (foreign := self.state.foreign.get(key)) is not None:
            change = add_to if sign > 0 else take_from
            change(self.used["node", foreign.node], self.with_model(foreign.resources, foreign.node))
            change(self.used["devices", foreign.node], shares_of(foreign.resources, foreign.devices))

    def with_model(self, amounts: Resources, node_id: str) -> Resources:
        """GPUs count under their node's model too."""
        if GPU not in amounts:
            return amounts
        node = self.state.nodes[node_id]
        model = self.state.partitions[node.partition].settings.model_of(node.labels)
        return {**amounts, model: amounts[GPU]} if model else amounts

    def charge(self, ask: Ask, node_id: str, devices: tuple[str, ...]) -> Resources:
        amounts, rules = dict(ask.spec.resources), ask.spec.constraints
        if rules is not None and rules.devices:
            held = [each for each in self.state.nodes[node_id].devices or () if each.claimable and each.name in devices]
            for kind, count in Counter(each.kind for each in held if each.kind).items():
                amounts[kind] = amounts.get(kind, 0) + max(count - dict(rules.claimed).get(kind, 0), 0)
        return self.with_model(amounts, node_id)

    def status(self, app: App) -> tuple[bool, bool, bool]:
        """Whether it is Starting, has a queue's slot, and has a user's."""
        if app.spec.id not in self.state.apps:
            return False, False, False
        return app.state is AppState.STARTING, app.queue_slot, app.user_slot

    def count_app(self, app: App, status: tuple[bool, bool, bool], sign: int) -> None:
        starting, queue_slot, user_slot = status
        self.starting["queue", app.spec.partition, app.queue] += sign * starting
        if queue_slot or user_slot:
            for holder, _, _ in self.limits(app):
                self.slots[holder] += sign * (queue_slot if holder[0] == "queue" else user_slot)

    def count_ask(self, app: App, ask: Ask, sign: int) -> None:
        change = add_to if sign > 0 else take_from
        if ask.node:
            charge = self.charge(ask, ask.node, ask.devices)
            change(self.used["node", ask.node], charge)
            change(self.used["devices", ask.node], shares_of(ask.spec.resources, ask.devices))
            for holder, _, _ in self.limits(app):
                change(self.used[holder], charge)
        elif ask.swap_placeholder and (placeholder := app.asks.get(ask.swap_placeholder)):
            if placeholder.node != ask.swap_node:
                change(self.used["node", ask.swap_node], self.charge(ask, ask.swap_node, ask.devices))
                change(self.used["devices", ask.swap_node], shares_of(ask.spec.resources, ask.devices))


def shares_of(resources: Resources, devices: tuple[str, ...]) -> Resources:
    """How much it has of each. A part is on its first."""
    return {name: (resources.get(GPU, 0) % 1 or 1) if name == devices[0] else 1 for name in devices}


class TurnChecker:
    """Applies turns to a state of its own, and judges each event against the state just before it."""

    def __init__(self, state: Cluster) -> None:
        self.state = state
        self._totals: Totals | None = None  # Kept up ask by ask, and summed afresh after rarer changes.
        self._reported = ""  # The application whose work was last changed, if a report did it and not a decision.

    def apply(self, turn: Turn) -> None:
        state = self.state
        in_order = turn.seq == state.seq + 1 and turn.time >= state.time
        require(in_order, "restart is invisible", f"turn {turn.seq} does not follow turn {state.seq}")
        state.seq, state.time = turn.seq, turn.time
        for event in turn.events:
            if isinstance(event, e.AppEvent):
                self._apply_to_app(event, turn)
                if isinstance(event, e.ReleaseRequested) and event.reason is Reason.PREEMPTED:
                    self._check_eviction(event, turn)
            else:
                self._apply_to_cluster(event, turn)
        apply_cause(state, turn)
        for app_id in {event.app for event in turn.events if isinstance(event, e.AppEvent)}:
            if (app := state.apps.get(app_id)) is not None and len(app.asks) <= 4 * len(turn.events):
                _check_app(state, app)

    def _check_eviction(self, event: e.ReleaseRequested, turn: Turn) -> None:
        if event.for_key:
            claims = (other for other in turn.events if isinstance(other, e.Reserved) and other.key == event.for_key)
            justified = any(event.key in claim.victims for claim in claims)
        else:
            justified = any(isinstance(other, e.QuotaEnforced) for other in turn.events)
        require(justified, "evictions are justified", f"{event.key} was preempted with no plan")

    def _apply_to_cluster(self, event: e.Event, turn: Turn) -> None:
        state, totals = self.state, self._totals
        if totals is not None and isinstance(event, e.ForeignAdded | e.ForeignRemoved):
            key = event.foreign.key if isinstance(event, e.ForeignAdded) else event.key
            totals.count_foreign(key, -1)
            apply_event(state, event, turn)
            totals.count_foreign(key, 1)
            return
        if isinstance(event, e.PartitionConfigured):
            self._totals = None
        elif isinstance(event, e.NodeChanged):
            before, after = state.nodes[event.node.id], event.node
            if (before.labels, before.devices) != (after.labels, after.devices):
                self._totals = None
        if totals is not None and isinstance(event, e.QueueConfigured):
            totals.known_limits.clear()
            if event.path in state.partitions[event.partition].queues:  # A new one has no work yet.
                self._totals = None
        apply_event(state, event, turn)

    def _apply_to_app(self, event: e.Event, turn: Turn) -> None:
        state = self.state
        totals = self._totals = self._totals or Totals(state)
        app = state.apps.get(getattr(event, "app", ""))
        if app is None or app.state in FINISHED:
            allowed = e.AppAdded | e.AppRemoved | e.OutcomeRecorded | e.AppSetAside
            if not isinstance(event, allowed):
                raise InvariantBroken("state matches contents", f"a finished application revived: {event}")
            apply_event(state, event, turn)
            return
        if isinstance(event, e.Allocated | e.AskChanged):
            self._reported = event.app if isinstance(event, e.AskChanged) or event.reported else ""
        key = event.spec.key if isinstance(event, e.AskAdded | e.AskChanged) else getattr(event, "key", "")
        ask = app.asks.get(key)
        self._judge(event, app, ask, totals)
        if ask is not None and turn.format > 1:  # Format 1 named no devices.
            self._judge_seating(event, app, ask, totals)
        # A swap onto another node is charged there only while its placeholder lasts.
        heir = app.asks.get(ask.release.for_key) if ask is not None and ask.release is not None else None
        keys = [key] if heir is None or heir.swap_placeholder != key else [key, heir.spec.key]
        before = totals.status(app)
        for sign in -1, 1:
            if sign > 0:
                apply_event(state, event, turn)
            for each in keys:
                if (touched := app.asks.get(each)) is not None:
                    totals.count_ask(app, touched, sign)
        if (after := totals.status(app)) != before:
            totals.count_app(app, before, -1)
            totals.count_app(app, after, 1)

    def _judge(self, event: e.Event, app: App, ask: Ask | None, totals: Totals) -> None:
        if isinstance(event, e.AppStateChanged):
            legal = event.state in MOVES[app.state].values()
            require(legal, "state matches contents", f"{event.app} went from {app.state} to {event.state}")
            if event.state is AppState.STARTING and self._reported != event.app:
                alone = not totals.starting["queue", app.spec.partition, app.queue]
                require(alone, "one application is Starting", f"{event.app} became Starting beside another")
        elif isinstance(event, e.ReleaseRequested):
            require(ask and ask.node and ask.release is None, "one fate each", f"{event.key} was released twice")
        elif isinstance(event, e.Reserved | e.StartPromised):
            self._judge_halts(app)
        elif isinstance(event, e.AskEnded):
            require(ask and ask.use == event.use, "delivery does not matter", f"another use of {event.key} ended")
        elif isinstance(event, e.Allocated):
            require(ask and not ask.node, "one fate each", f"{event.key} was allocated twice")
            if ask is not None and not event.reported:
                winding_down = app.state in (AppState.FAILING, AppState.RESUMING)
                require(not winding_down, "state matches contents", f"{event.app} got {event.key} while {app.state}")
                if not ask.swap_placeholder:
                    self._judge_halts(app)
                    self._judge_window(app, ask, event.node)
                    self._judge_placement(app, ask, event, totals)

    def _judge_seating(self, event: e.Event, app: App, ask: Ask, totals: Totals) -> None:
        if isinstance(event, e.Allocated) and not (event.reported or ask.swap_placeholder):
            self._judge_devices(ask, event.node, event.devices, totals)
        elif isinstance(event, e.SwapBegan):
            placeholder = app.asks[event.placeholder]
            if event.node != placeholder.node:
                self._judge_devices(ask, event.node, event.devices, totals)
            else:
                is_its_own = set(event.devices) <= set(placeholder.devices)
                require(is_its_own, _DEVICES, f"{event.key} takes devices that its placeholder does not have")

    def _judge_devices(self, ask: Ask, node_id: str, devices: tuple[str, ...], totals: Totals) -> None:
        node, key, rules = self.state.nodes[node_id], ask.spec.key, ask.spec.constraints
        if not (devices or GPU in ask.spec.resources or (rules and rules.devices)):
            return
        if node.devices is not None:
            gpus = {device.name for device in node.devices if not device.claimable}
        else:
            count = int(node.capacity.get(GPU, 0))
            gpus = {str(n) for n in range(count if count <= MOST_NUMBERED_GPUS else 0)}
        claimable = {device.name for device in node.devices or () if device.claimable}
        need = ask.spec.resources.get(GPU, 0) - dict(rules.claimed if rules else ()).get(GPU, 0)
        is_right = len(gpus.intersection(devices)) == (math.ceil(need) if gpus else 0)
        is_right &= len(set(devices)) == len(devices) and set(devices) <= gpus | claimable
        is_right &= len(claimable.intersection(devices)) >= len(rules.devices if rules else ())
        require(is_right, _DEVICES, f"{key} was given {devices} on {node_id}")
        drained = self.state.partitions[node.partition].drained_devices.get(node_id, {})
        for name, share in shares_of(ask.spec.resources, devices).items():
            require(name not in drained, _CONTROLS, f"{key} was given {name} of {node_id}, which is drained")
            has_room = totals.used["devices", node_id].get(name, 0) + share <= 1
            require(has_room, _DEVICES, f"{key} was given {name} of {node_id}, which has no room for it")

    def _judge_halts(self, app: App) -> None:
        if app.held is not None:
            raise InvariantBroken(_CONTROLS, f"{app.spec.id} was given room while it was held")
        queues, path = self.state.partitions[app.spec.partition].queues, app.queue
        while path:
            if queues[path].paused is not None:
                raise InvariantBroken(_CONTROLS, f"{app.spec.id} was given room while {path} was paused")
            path = path.rpartition(".")[0]

    def _judge_window(self, app: App, ask: Ask, node: str) -> None:
        drain = self.state.partitions[app.spec.partition].drains.get(node)
        if drain is None or ask.spec.required_node:
            return
        limit = ask.spec.time_limit_ms or app.spec.time_limit_ms
        ends_in_time = not drain.in_force and self.state.time + limit <= drain.start
        require(ends_in_time, _CONTROLS, f"{ask.spec.key} was started on {node}, to run into its maintenance")

    def _judge_placement(self, app: App, ask: Ask, event: e.Allocated, totals: Totals) -> None:
        limit, node, key = "no decision exceeds a limit", event.node, ask.spec.key
        need, whole = totals.charge(ask, node, event.devices), totals.with_model(self.state.nodes[node].capacity, node)
        require(not (self.state.shadow or self.state.reconciling), limit, f"{key} was placed while decisions are off")
        capacity = {kind: whole.get(kind, 0) for kind in need}
        for holder, most, max_apps in [(("node", node), capacity, 0), *totals.limits(app)]:
            if not (most or max_apps):
                continue
            used = totals.used[holder]
            if any(kind in most and used.get(kind, 0) + need[kind] > most[kind] for kind in need):
                raise InvariantBroken(limit, f"{key} takes {' '.join(holder)} past {most}, with {used} in use")
            has_slot = app.queue_slot if holder[0] == "queue" else app.user_slot
            if not has_slot and 0 < max_apps <= totals.slots[holder]:
                raise InvariantBroken(limit, f"{key} has no slot in {holder}")
        properties = self.state.partitions[app.spec.partition].queues[app.queue].settings.properties
        if app.state is AppState.ACCEPTED and properties.get("application.sort.policy") == "stateaware":
            alone = not totals.starting["queue", app.spec.partition, app.queue]
            require(alone, "one application is Starting", f"{app.spec.id} was served while another was Starting")
