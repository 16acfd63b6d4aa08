"""Once the scheduler says that it has nothing to do, is that true?

These checks may miss an idle ask, but must never blame one that has a reason to wait. So wherever a
rule might hold an ask back, they take it that it does.
"""

from ...events.events import AppState
from ...events.resources import fits, total_of
from ...state.model import App, Ask, Cluster
from .broken import Broken, CheckedPromise
from .seats import can_seat, claim_ways, claims_of, plain_need
from .tally import (
    caps_of,
    free_room,
    is_halted,
    leaf_property,
    may_claim_too_much,
    may_run_on,
    meets_window,
    models_allow,
    seating,
    swaps_across_nodes,
)

_ACTIVE = (AppState.ACCEPTED, AppState.STARTING, AppState.RUNNING)


def check_progress(state: Cluster, now: int) -> None:
    if state.reconciling or state.shadow:
        return
    for app in state.apps.values():
        _check_gang_goes_on(app)
    waiting = [ask for ask in state.asks.values() if not ask.node and not ask.swap_placeholder]
    if not waiting:
        return
    reserved = {ask.reserved for ask in waiting}
    open_room = {
        id: free_room(state, id) for id, node in state.nodes.items() if not node.drained and id not in reserved
    }
    holding_room = {
        state.apps[ask.spec.app].spec.partition for ask in state.asks.values() if _may_hold_room(state, ask)
    }
    for ask in waiting:
        app = state.apps[ask.spec.app]
        if app.state not in _ACTIVE or app.set_aside:
            continue
        group = [a for a in app.asks.values() if a.spec.placeholder and a.spec.task_group == ask.spec.task_group]
        if group and not ask.spec.placeholder:
            _check_swap(state, app, ask, group)
        elif app.spec.partition not in holding_room and _is_eligible(state, app, ask):
            for node, room in open_room.items():
                is_open = not meets_window(state, app, [ask.spec], node, now)
                if is_open and fits(ask.spec.resources, room) and may_run_on(state, ask, node):
                    if can_seat(seating(state, node), [ask.spec]) and models_allow(state, app, [(ask.spec, node)]):
                        raise Broken(CheckedPromise.PROGRESS, f"{ask.spec.key} waits, but fits {node} and every limit")


def _check_gang_goes_on(app: App) -> None:
    if app.state is AppState.ACCEPTED and app.spec.gang is not None and app.spec.gang.total:
        held = total_of(
            ask.spec.resources
            for ask in app.asks.values()
            if ask.node and not ask.release and (ask.spec.placeholder or ask.spec.task_group)
        )
        if fits(app.spec.gang.total, held) and not (app.spec.gang.direct and app.spec.gang.groups):
            raise Broken(
                CheckedPromise.PROGRESS, f"the gang {app.spec.id} holds all that it asked for, but has not started"
            )


def _check_swap(state: Cluster, app: App, ask: Ask, placeholders: list[Ask]) -> None:
    if app.state is AppState.ACCEPTED and leaf_property(state, app, "application.sort.policy") == "stateaware":
        return
    for placeholder in placeholders:
        idle = placeholder.node and not placeholder.release and not state.nodes[placeholder.node].drained
        large_enough = fits(ask.spec.resources, placeholder.spec.resources)
        if idle and large_enough and may_run_on(state, ask, placeholder.node, without=[placeholder.spec.key]):
            if _could_take_over_devices(state, ask, placeholder):
                raise Broken(CheckedPromise.PROGRESS, f"{ask.spec.key} waits, but could replace {placeholder.spec.key}")


def _could_take_over_devices(state: Cluster, ask: Ask, placeholder: Ask) -> bool:
    meets_claims = any(
        True for _ in claim_ways(state.nodes[placeholder.node], claims_of(ask.spec), placeholder.devices)
    )
    return meets_claims and fits(plain_need(ask.spec), plain_need(placeholder.spec))


def _may_hold_room(state: Cluster, ask: Ask) -> bool:
    if ask.node:
        return False
    app = state.apps[ask.spec.app]
    return bool(ask.victims or ask.claim_lead or app.promise or swaps_across_nodes(state, ask))


def _is_eligible(state: Cluster, app: App, ask: Ask) -> bool:
    gang = app.spec.gang
    if app.backoff_until is not None or is_halted(state, app) or may_claim_too_much(state, app, [ask.spec]):
        return False
    if gang and (gang.atomic or gang.same_label or leaf_property(state, app, "muster.gang.admission")):
        return False
    if ask.spec.placeholder and (app.requeuing or leaf_property(state, app, "muster.gang.admission")):
        return False
    if app.state is AppState.ACCEPTED and leaf_property(state, app, "application.sort.policy") == "stateaware":
        return False
    has_a_slot = any(other.node for other in app.asks.values())
    for cap in caps_of(state, app):
        rivals = sum(other is not app and other.state is not AppState.NEW for other in cap.apps)
        if cap.excess(ask.spec.resources) or (cap.max_apps and not has_a_slot and rivals >= cap.max_apps):
            return False
    return True
