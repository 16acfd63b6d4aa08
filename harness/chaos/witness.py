"""Follows the log, and judges each committed event against the moment before it."""

from ...actors.recovery import read_turns
from ...events import events as e
from ...events.commands import FORCE_TAG, AddApp, AddAsk, Reason
from ...events.config import Config
from ...events.resources import add_to, excess, fits, total_of
from ...events.turn import Request, Turn
from ...state.apply import apply_cause, apply_event
from ...state.invariants import TurnChecker
from ...state.model import FINISHED, App, Ask, Cluster
from ...store.log import Log
from .broken import Broken, CheckedPromise, heed
from .charges import charged, keep_to_one_model, taken_by, with_model
from .coverage import Coverage
from .oracle import UsageIntegral, findings_on_event, findings_on_request
from .seats import Names, can_seat, claim_ways, claims_of, held, needs_seats, ways
from .tally import (
    begins_on_too_small_a_model,
    caps_of,
    free_room,
    is_under,
    leaf_property,
    may_run_on,
    path_of,
    seating,
)


class Witness:
    def __init__(self, coverage: Coverage) -> None:
        self.state = Cluster()  # Replayed from the first record, with no snapshot.
        self._checker = TurnChecker(Cluster())
        self._coverage = coverage
        self.usage = UsageIntegral()

    def catch_up(self, log: Log) -> list[Turn]:
        state = self.state
        turns = list(read_turns(log, state.seq + 1)) if state.seq < log.head else []
        for turn in turns:
            self._checker.apply(turn)
            _check_refusals(state, turn)
            heed(findings_on_request(state, turn))
            self.usage.run_until(state, turn.time)
            state.seq, state.time = turn.seq, turn.time
            for position, event in enumerate(turn.events):
                self._coverage.count(state, event)
                self._judge(event, turn.events, position)
                heed(findings_on_event(state, turn.events, position))
                apply_event(state, event, turn)
            apply_cause(state, turn)
            if any(isinstance(event, e.ConfigLoaded) for event in turn.events):
                _check_reload(state, state.config)
        self._coverage.turns += len(turns)
        return turns

    def _judge(self, event: e.Event, events: list[e.Event], position: int) -> None:
        state = self.state
        if state.shadow:
            _require(not _is_a_decision(event), CheckedPromise.LIMITS, f"{event} was decided in shadow mode")
        if isinstance(event, e.Allocated) and not event.reported:
            app, ask = state.apps[event.app], state.asks[event.key]
            if not ask.swap_placeholder:
                _check_placement(state, app, ask, event.node, event.devices)
                _check_devices(state, ask, event.node, event.devices)
                _check_gang(state, app, ask, event.node, events[position:])
        elif isinstance(event, e.SwapBegan):
            _check_swap(state, state.asks[event.key], state.asks[event.placeholder], event.node)
            _check_devices_of_swap(state, state.asks[event.key], state.asks[event.placeholder], event)
        elif isinstance(event, e.Reserved) and (event.victims or event.lead):
            _check_claimed_node(state, state.asks[event.key], event, events[position:])
            if event.victims:
                _check_claim(state, state.asks[event.key], event)
        elif isinstance(event, e.ReleaseRequested) and event.reason is Reason.PREEMPTED:
            _check_victim(state, state.asks[event.key], event)


def _require(holds: object, promise: CheckedPromise, detail: str) -> None:
    if not holds:
        raise Broken(promise, detail)


def _is_a_decision(event: e.Event) -> bool:
    """Placements apart, which the invariant checker sees to."""
    evicts = isinstance(event, e.ReleaseRequested) and event.reason is Reason.PREEMPTED
    return evicts or isinstance(event, e.Reserved | e.SwapBegan | e.GangTimedOut)


def _check_refusals(state: Cluster, turn: Turn) -> None:
    refused = {(event.kind, event.id): event.reason for event in turn.events if isinstance(event, e.Rejected)}
    for command in turn.cause.commands if refused and isinstance(turn.cause, Request) else ():
        if isinstance(command, AddApp) and command.tags.get(FORCE_TAG) == "true":
            reason = refused.get(("app", command.id))
            excused = command.id in state.apps or command.partition not in state.partitions
            _require(not reason or excused, CheckedPromise.RUNNING_WORK, f"forced {command.id} was refused: {reason}")
        elif isinstance(command, AddAsk) and command.node in state.nodes and command.key not in state.asks:
            reason, app = refused.get(("ask", command.key)), state.apps.get(command.app)
            excused = app is None or app.state in FINISHED or app.spec.partition != state.nodes[command.node].partition
            _require(not reason or excused, CheckedPromise.RUNNING_WORK, f"running {command.key} was refused: {reason}")


def _check_placement(state: Cluster, app: App, ask: Ask, node: str, devices: Names) -> None:
    key, need = ask.spec.key, held(ask.spec, state.nodes[node], devices)
    _require(
        fits(need, free_room(state, node)), CheckedPromise.LIMITS, f"{key} was placed on {node}, which lacks the room"
    )
    _require(
        may_run_on(state, ask, node), CheckedPromise.LIMITS, f"{key} was placed on {node}, which it did not ask for"
    )
    _require(
        ask.spec.required_node or not state.nodes[node].drained, CheckedPromise.LIMITS, f"{key} went to drained {node}"
    )
    holders = [other.spec.key for other in state.asks.values() if other.reserved == node]
    whole_gangs_claim = all(app.asks.get(holder) and app.asks[holder].claim_lead for holder in holders)
    may_share = key in holders or ask.spec.required_node or whole_gangs_claim
    _require(may_share, CheckedPromise.LIMITS, f"{key} was placed on {node}, which is held for {holders}")
    for cap in caps_of(state, app):
        _require(
            not cap.excess(with_model(state, need, node)), CheckedPromise.LIMITS, f"{key} was placed past {cap.name}"
        )


def _check_devices(state: Cluster, ask: Ask, node: str, devices: Names) -> None:
    key = ask.spec.key
    if devices or needs_seats(state.nodes[node], [ask.spec]):
        is_a_way = any(sorted(way) == sorted(devices) for way in ways(seating(state, node), ask.spec))
        _require(is_a_way, CheckedPromise.DEVICES, f"{key} was given {devices} of {node}: not free, or not as it asked")
    together = keep_to_one_model(state, state.apps[ask.spec.app], [(ask.spec, node)])
    _require(together, CheckedPromise.WHOLE_GANGS, f"{key} went to {node}, whose model of GPU is not its gang's")
    is_too_small = begins_on_too_small_a_model(state, state.apps[ask.spec.app], (ask.spec, node))
    _require(not is_too_small, CheckedPromise.WHOLE_GANGS, f"{key} began its gang on a model that could never hold it")


def _check_devices_of_swap(state: Cluster, ask: Ask, placeholder: Ask, swap: e.SwapBegan) -> None:
    """It is held to no limit, so it may be charged nothing that its placeholder is not."""
    key, host = ask.spec.key, state.nodes[swap.node]
    if swap.node != placeholder.node:
        _check_devices(state, ask, swap.node, swap.devices)
    elif claims_of(ask.spec):
        claimed = sorted(each.name for each in host.devices or () if each.claimable and each.name in swap.devices)
        is_met = any(sorted(way) == claimed for way in claim_ways(host, claims_of(ask.spec), placeholder.devices))
        _require(is_met, CheckedPromise.DEVICES, f"{key} took over {swap.devices}, which do not meet its claims")
    need = with_model(state, held(ask.spec, host, swap.devices), swap.node)
    more = {kind: amount for kind, amount in need.items() if amount > charged(state, placeholder).get(kind, 0)}
    for cap in caps_of(state, state.apps[ask.spec.app]) if more else ():
        _require(not cap.excess(more, [swap.placeholder]), CheckedPromise.LIMITS, f"{key} was swapped past {cap.name}")


def _check_gang(state: Cluster, app: App, ask: Ask, node: str, rest_of_turn: list[e.Event]) -> None:
    gang, id = app.spec.gang, app.spec.id
    if gang is None or not ask.spec.placeholder:
        return
    if gang.atomic or leaf_property(state, app, "muster.gang.admission") == "atomic":
        placed = {event.key for event in rest_of_turn if isinstance(event, e.Allocated)}
        left = [
            key for key, other in app.asks.items() if other.spec.placeholder and not other.node and key not in placed
        ]
        _require(
            not left, CheckedPromise.WHOLE_GANGS, f"{ask.spec.key} of the atomic gang {id} was placed without {left}"
        )
    if gang.same_label and gang.same_label_required:
        _check_label(state, ask, node, gang.same_label)


def _check_swap(state: Cluster, ask: Ask, placeholder: Ask, node: str) -> None:
    key, other = ask.spec.key, placeholder.spec.key
    _require(
        fits(ask.spec.resources, placeholder.spec.resources), CheckedPromise.LIMITS, f"{key} is larger than {other}"
    )
    allowed = may_run_on(state, ask, node, without=[other])
    _require(allowed, CheckedPromise.LIMITS, f"{key} was given {node}, which it did not ask for")
    if node != placeholder.node:
        _require(
            fits(ask.spec.resources, free_room(state, node)), CheckedPromise.LIMITS, f"{node} lacks room for {key}"
        )
    gang = state.apps[ask.spec.app].spec.gang
    if node != placeholder.node and gang is not None and gang.same_label and gang.same_label_required:
        _check_label(state, ask, node, gang.same_label)


def _check_label(state: Cluster, ask: Ask, node: str, label: str) -> None:
    """Nodes may have been relabelled since, so it is enough to join any one member."""
    hosts = {other.node for other in state.apps[ask.spec.app].asks.values() if other.node}
    value = state.nodes[node].labels.get(label)
    together = value is not None and (not hosts or any(state.nodes[id].labels.get(label) == value for id in hosts))
    _require(together, CheckedPromise.WHOLE_GANGS, f"{ask.spec.key} went to {label} {value}, away from its gang")


def _check_claimed_node(state: Cluster, ask: Ask, claim: e.Reserved, rest_of_turn: list[e.Event]) -> None:
    """Its constraints allow the node once the victims have gone and the members before it have come."""
    lead = claim.lead or claim.key
    coming = (event.victims for event in rest_of_turn if isinstance(event, e.Reserved) and event.key == lead)
    victims = state.asks[lead].victims or next(coming, ())
    if ask.spec.required_node:  # It counts on all that is leaving its node, as it does for room.
        victims += tuple(key for key, other in state.asks.items() if other.node == claim.node and other.release)
    members = [other for other in state.asks.values() if other.claim_lead == lead and other is not ask]
    allowed = may_run_on(state, ask, claim.node, victims, [(each.spec.constraints, each.reserved) for each in members])
    _require(allowed, CheckedPromise.EVICTIONS, f"{victims} were evicted, but {claim.key} may not run on {claim.node}")


def _check_claim(state: Cluster, ask: Ask, claim: e.Reserved) -> None:
    """With its victims gone, and whatever else is on its way out, the preemptor fits its node."""
    for key in claim.victims:
        release = state.asks[key].release
        own = release is not None and release.reason is Reason.PREEMPTED and release.for_key == claim.key
        _require(
            own, CheckedPromise.ONE_FATE, f"{claim.key} counts on evicting {key}, which is going for another reason"
        )
    room, gone = free_room(state, claim.node), []
    for other in state.asks.values():
        leaving = other.release is not None and (ask.spec.required_node or other.spec.key in claim.victims)
        if other.node == claim.node and leaving:
            add_to(room, taken_by(state, other))
            gone.append(other.spec.key)
    placed = fits(ask.spec.resources, room) and can_seat(seating(state, claim.node, gone), [ask.spec])
    _require(
        placed, CheckedPromise.EVICTIONS, f"{claim.victims} were evicted, but {claim.key} will not fit {claim.node}"
    )


def _check_victim(state: Cluster, victim: Ask, eviction: e.ReleaseRequested) -> None:
    key, app = eviction.key, state.apps[eviction.app]
    _require(not victim.spec.required_node, CheckedPromise.EVICTIONS, f"{key} was evicted, though it requires its node")
    if not eviction.for_key:
        maxima = {path: settings.max for path, settings in path_of(state, app).items()}
        placed = [(state.apps[ask.spec.app], ask) for ask in state.asks.values() if ask.node]
        placed = [(owner, ask) for owner, ask in placed if owner.spec.partition == app.spec.partition]
        usage = {
            path: total_of(charged(state, ask) for owner, ask in placed if is_under(owner, path)) for path in maxima
        }
        over = any(excess(usage[path], {}, most) for path, most in maxima.items())
        _require(
            over, CheckedPromise.EVICTIONS, f"{key} was evicted for a quota, but no queue above it is over its max"
        )
    elif not state.asks[eviction.for_key].spec.required_node:
        protected = leaf_property(state, app, "preemption.policy") == "disabled"
        _require(not protected, CheckedPromise.EVICTIONS, f"{key} was evicted from {app.queue}, which gives no victims")


def _check_reload(state: Cluster, config: Config) -> None:
    in_step = state.partitions.keys() == config.partitions.keys()
    _require(
        in_step, CheckedPromise.RELOAD, f"the partitions are {list(state.partitions)}, not {list(config.partitions)}"
    )
    for name, wanted in config.partitions.items():
        partition = state.partitions[name]
        in_force = {p: q.settings for p, q in partition.queues.items() if not (q.draining or q.settings.dynamic)}
        for path in sorted(in_force.keys() | wanted.queues.keys()):
            same = in_force.get(path) == wanted.queues.get(path)
            _require(same, CheckedPromise.RELOAD, f"{path} is {in_force.get(path)}, not {wanted.queues.get(path)}")
        _require(partition.settings == wanted.settings, CheckedPromise.RELOAD, f"partition {name} kept old settings")
