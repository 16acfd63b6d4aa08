"""What only some seeds can bring about, told from the events, so that an extra that never acts shows."""

from collections.abc import Iterator

from ...events import events as e
from ...events.commands import Reason
from ...events.resources import GPU
from ...simulate.scenario.format import Restart
from ...state.model import App, Ask, Cluster
from .charges import model_on
from .oracle.budgets import overdraft
from .seats import claims_of
from .shapes import RACK
from .tally import caps_of, is_halted, leaf_property, time_limit, windows

RESTARTED_IN_SETTLE = "job restarted whole while settling"
_BESIDE_A_PARTITION = "placed while another partition has work"
_PARTITION_ADDED, _PARTITION_REMOVED = "partition added beside another", "partition removed beside another"
_SHADOW_ENTERED, _SHADOW_LEFT = "shadow mode entered", "shadow mode left with asks waiting"
_REPORTED_IN_SHADOW = "placement reported in shadow mode"
_UNLIKE_GANG, _LARGE_GANG = "gang gathered on nodes with and without GPUs", "gang of six or more gathered"
_WITHIN_A_BUDGET, _PAST_A_BUDGET = "evicted within a disruption budget", "evicted past a disruption budget"
_ATOMIC = ("in a fair queue", "by its total", "beside placeholders", "after part was found running")
_RULES = ("taint", "node affinity", "pod affinity", "anti-affinity", "spread", "three or more racks")
_BEFORE_A_WINDOW, _AFTER_A_WINDOW = "placed to end before maintenance", "promised a start after maintenance"
_HALTED_WITH_ROOM_KEPT = "promise or reservation lost to a hold or a pause"
_HALTED_TIMES_OUT = "gang timed out while held or paused"
_MOVED, _NEW_LIMIT = "moved to another queue", "running job given another time limit"
_CONTROL_REFUSED, _FIRM = "control refused", "promise made firm"
_SHARED, _USAGE_FORGOTTEN = "placed under fair share while another user waits", "usage forgotten"
_CONTROLS = (_BEFORE_A_WINDOW, _AFTER_A_WINDOW, _HALTED_WITH_ROOM_KEPT, _HALTED_TIMES_OUT, _MOVED, _NEW_LIMIT)
_WITH_DEVICES = ("part of a GPU", "a claim", "a drained device beside", "a limit on its model", "a mix to pack for")
_MIXED_GANG = "gang gathered on two models of GPU"
_ROLES = ("ask", "placeholder", "swap")


def restarted(how: Restart) -> str:
    return f"job restarted whole ({how})"


def stopped_for(loss: Reason) -> str:
    return f"job stopped for one member ({loss})"


def _atomic(how: str) -> str:
    return f"atomic gang made whole {how}"


def _placed_under(rule: str, role: str) -> str:
    return f"placed under {rule} ({role})"


def _given(what: str, how: str) -> str:
    return f"{what} with {how}"


SITUATIONS = (
    *(_BESIDE_A_PARTITION, _PARTITION_ADDED, _PARTITION_REMOVED, _SHADOW_ENTERED, _SHADOW_LEFT, _REPORTED_IN_SHADOW),
    *(_placed_under(rule, role) for rule in _RULES for role in _ROLES),
    *(_UNLIKE_GANG, _LARGE_GANG, stopped_for(Reason.PREEMPTED), stopped_for(Reason.NODE_REMOVED)),
    *(*map(restarted, Restart), RESTARTED_IN_SETTLE, _WITHIN_A_BUDGET, _PAST_A_BUDGET, *map(_atomic, _ATOMIC)),
    *(*_CONTROLS, _CONTROL_REFUSED, _FIRM, _SHARED, _USAGE_FORGOTTEN),
    *(_given(what, how) for what in ("placed", "promised a start", "evicted others") for how in _WITH_DEVICES[:2]),
    *(*(_given("placed", how) for how in _WITH_DEVICES[2:]), _MIXED_GANG),
)


def situations_of(state: Cluster, event: e.Event) -> Iterator[str]:
    """`state` is as it was before the event."""
    match event:
        case e.Allocated(reported=True) if state.shadow and not state.reconciling:
            yield _REPORTED_IN_SHADOW
        case e.Allocated(reported=False) if not (ask := state.asks[event.key]).swap_placeholder:
            yield from _of_placement(state, ask, event.node, "placeholder" if ask.spec.placeholder else "ask")
        case e.SwapBegan():
            yield from _of_placement(state, state.asks[event.key], event.node, "swap")
        case e.GangCompleted():
            yield from _of_gang(state, state.apps[event.app])
        case e.ReleaseRequested(reason=Reason.PREEMPTED) if event.key in state.covered:
            yield _PAST_A_BUDGET if overdraft(state, [state.asks[event.key]]) else _WITHIN_A_BUDGET
        case e.Reserved() if event.victims:
            yield from _of_need(state.asks[event.key], "evicted others")
        case e.ShadowSet(on=True):
            yield _SHADOW_ENTERED
        case e.ShadowSet() if any(not ask.node for ask in state.asks.values()):
            yield _SHADOW_LEFT
        case e.PartitionConfigured() if event.partition not in state.partitions and state.nodes:
            yield _PARTITION_ADDED
        case e.PartitionRemoved() if state.nodes:
            yield _PARTITION_REMOVED
        case e.StartPromised():
            yield from _of_promise(state, state.apps[event.app], event)
        case e.PromiseWithdrawn() | e.Unreserved() if is_halted(state, state.apps[event.app]):
            yield _HALTED_WITH_ROOM_KEPT
        case e.GangTimedOut() if is_halted(state, state.apps[event.app]):
            yield _HALTED_TIMES_OUT
        case e.AppUpdated() if event.queue is not None:
            yield _MOVED
        case e.AppUpdated() if event.time_limit_ms is not None and state.apps[event.app].running:
            yield _NEW_LIMIT
        case e.Rejected(kind="control"):
            yield _CONTROL_REFUSED
        case e.UsageCounted() if any(None in by_user.values() for by_user in event.usage.values()):
            yield _USAGE_FORGOTTEN


def _of_need(ask: Ask, what: str) -> Iterator[str]:
    needs = zip(_WITH_DEVICES, (ask.spec.resources.get(GPU, 0) % 1, claims_of(ask.spec)), strict=False)
    return (_given(what, how) for how, applies in needs if applies)


def _of_gpus(state: Cluster, app: App, node: str) -> Iterator[str]:
    partition, model = state.partitions[app.spec.partition], model_on(state, node)
    is_limited = model and any(model in cap.max_resources for cap in caps_of(state, app))
    packs = partition.mix and leaf_property(state, app, "muster.placement") == "pack"
    in_force = zip(_WITH_DEVICES[2:], (node in partition.drained_devices, is_limited, packs), strict=True)
    return (_given("placed", how) for how, applies in in_force if applies)


def _of_promise(state: Cluster, app: App, event: e.StartPromised) -> Iterator[str]:
    yield from (each for key in event.nodes for each in _of_need(app.asks[key], "promised a start"))
    if event.firm and not (app.promise and app.promise.firm):
        yield _FIRM
    maintained = windows(state, app.spec.partition)
    if event.start and any(maintained[n].start < event.start for n in event.nodes.values() if n in maintained):
        yield _AFTER_A_WINDOW


def _of_placement(state: Cluster, ask: Ask, node_id: str, role: str) -> Iterator[str]:
    node, app = state.nodes[node_id], state.apps[ask.spec.app]
    yield from _of_need(ask, "placed")
    if GPU in ask.spec.resources:
        yield from _of_gpus(state, app, node_id)
    if any(other.node and state.nodes[other.node].partition != node.partition for other in state.asks.values()):
        yield _BESIDE_A_PARTITION
    if node_id in windows(state, node.partition) and time_limit(app, ask.spec) and role != "swap":
        yield _BEFORE_A_WINDOW
    if state.partitions[node.partition].usage:
        if any(other.pending and other.spec.user != app.spec.user for other in state.apps.values()):
            yield _SHARED
    racks = {peer.labels.get(RACK) for peer in state.nodes.values() if peer.partition == app.spec.partition} - {None}
    pod = ask.spec.constraints
    of_the_pod = (pod.node_affinity, pod.affinity, pod.anti_affinity, pod.spread) if pod else (None,) * 4
    in_force = zip(_RULES, (node.taints, *of_the_pod, len(racks) > 2), strict=True)
    yield from (_placed_under(rule, role) for rule, applies in in_force if applies)


def _of_gang(state: Cluster, app: App) -> Iterator[str]:
    hosts = [state.nodes[ask.node] for ask in app.asks.values() if ask.node and ask.spec.placeholder]
    if len({GPU in host.capacity for host in hosts}) > 1:
        yield _UNLIKE_GANG
    if len({model_on(state, ask.node) for ask in app.asks.values() if ask.node and GPU in ask.spec.resources}) > 1:
        yield _MIXED_GANG
    if len(hosts) >= 6:
        yield _LARGE_GANG
    if (gang := app.spec.gang) is not None and gang.atomic and gang.direct:
        is_fair = leaf_property(state, app, "application.sort.policy") == "fair"
        was_found = any(ask.spec.node for ask in app.asks.values())
        shapes = zip(_ATOMIC, (is_fair, not gang.groups, app.placeholders and app.running, was_found), strict=True)
        yield from (_atomic(how) for how, applies in shapes if applies)
