"""Room and limits, summed afresh from the state. It shares no code with the scheduler's books, on purpose."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ...events.commands import AddAsk, Reason
from ...events.config import Limit, QueueSettings
from ...events.resources import GPU, Resources, excess, take_from, total_of
from ...state.model import FINISHED, App, Ask, Cluster, Drain
from .charges import Home, charge_of, charged, is_tied, keep_to_one_model, model_on, taken_by
from .constraints import Resident, allows
from .seats import Seating, claims_of, devices_on, held


class Cap(NamedTuple):
    """A limit, with the live applications that share it."""

    name: str
    max_resources: Resources
    max_apps: int
    apps: list[App]
    state: Cluster

    @property
    def is_personal(self) -> bool:
        """A user's or a group's."""
        return not self.name.startswith("the max of")

    def excess(self, need: Resources, without: Collection[str] = ()) -> Resources:
        asks = (ask for app in self.apps for key, ask in app.asks.items() if key not in without)
        used = total_of(charged(self.state, ask) for ask in asks if ask.node)
        return excess(need, used, self.max_resources)


def path_of(state: Cluster, app: App) -> dict[str, QueueSettings]:
    """Its queue, and then each ancestor."""
    queues, parts = state.partitions[app.spec.partition].queues, app.queue.split(".")
    paths = [".".join(parts[:depth]) for depth in range(len(parts), 0, -1)]
    return {path: queues[path].settings for path in paths}


def leaf_property(state: Cluster, app: App, name: str) -> str:
    return state.partitions[app.spec.partition].queues[app.queue].settings.properties.get(name, "")


def is_halted(state: Cluster, app: App) -> bool:
    queues = state.partitions[app.spec.partition].queues
    return bool(app.held or app.gate or app.begin) or any(queues[path].paused for path in path_of(state, app))


def time_limit(app: App, spec: AddAsk) -> int | None:
    return spec.time_limit_ms or app.spec.time_limit_ms or None


def windows(state: Cluster, partition: str) -> dict[str, Drain]:
    """Maintenance that is yet to begin, by node."""
    return {node: drain for node, drain in state.partitions[partition].drains.items() if not drain.in_force}


def meets_window(state: Cluster, app: App, specs: Sequence[AddAsk], node: str, start: float) -> bool:
    """Whether maintenance keeps these from starting together on that node at that time."""
    window = windows(state, app.spec.partition).get(node)
    if window is None or (window.end is not None and window.end <= start):
        return False
    return start >= window.start or any(start + (time_limit(app, spec) or 0) > window.start for spec in specs)


def is_under(app: App, path: str) -> bool:
    return f"{app.queue}.".startswith(f"{path}.")


def free_room(state: Cluster, node: str) -> Resources:
    """Room that is promised to a swap from another node is taken."""
    room = dict(state.nodes[node].capacity)
    for resources, _ in seating(state, node).tenants:
        take_from(room, resources)
    return room


def seating(state: Cluster, node: str, without: Collection[str] = ()) -> Seating:
    host = state.nodes[node]
    tenants = [(other.resources, other.devices) for other in state.foreign.values() if other.node == node]
    for key, ask in state.asks.items():
        if key not in without and (ask.node == node or (ask.swap_node == node and swaps_across_nodes(state, ask))):
            tenants.append((taken_by(state, ask), ask.devices))
    return Seating(host, state.partitions[host.partition].drained_devices.get(node, ()), tuple(tenants))


def models_allow(state: Cluster, app: App, homes: Sequence[Home], without: Collection[str] = ()) -> bool:
    """Whether these may have their nodes' GPUs, as far as their gang and limits on models go."""
    models = [model for model, _ in state.partitions[app.spec.partition].settings.gpu_models]
    if not models:
        return True
    charge = {kind: amount for kind, amount in charge_of(state, homes).items() if kind in models}
    if any(begins_on_too_small_a_model(state, app, home) for home in homes):
        return False
    return keep_to_one_model(state, app, homes) and not any(cap.excess(charge, without) for cap in caps_of(state, app))


def begins_on_too_small_a_model(state: Cluster, app: App, home: Home) -> bool:
    """For the first member with GPUs of a gang that gathers one by one."""
    (spec, node), gang, partition = home, app.spec.gang, app.spec.partition
    if gang is None or not (state.partitions[partition].settings.gpu_models and is_tied(app, spec)):
        return False
    is_whole_at_once = gang.atomic or gang.same_label or leaf_property(state, app, "muster.gang.admission") == "atomic"
    has_begun = any(ask.node and is_tied(app, ask.spec) for ask in app.asks.values())
    if is_whole_at_once or has_begun or not (spec.placeholder or gang.direct):
        return False
    model, whole = model_on(state, node), gang.total.get(GPU, 0)
    alike = (each for each in state.nodes.values() if each.partition == partition and model_on(state, each.id) == model)
    limits = [cap.max_resources[model] for cap in caps_of(state, app) if model in cap.max_resources]
    return whole > min([sum(each.capacity.get(GPU, 0) for each in alike), *limits])


def may_claim_too_much(state: Cluster, app: App, specs: Sequence[AddAsk]) -> bool:
    """Whether their claims could take more than the least that they must, in a type that a limit counts."""
    more: set[str] = set()
    for spec in filter(claims_of, specs):
        choices = [choice for request in claims_of(spec) for choice in request]
        for node in state.nodes.values():
            tagged = [(choice, [d.name for d in devices_on(node) if choice.tag in d.tags]) for choice in choices]
            most = held(spec, node, tuple(name for choice, names in tagged for name in names[: choice.count or None]))
            more.update(kind for kind, amount in most.items() if amount > spec.resources.get(kind, 0))
    if GPU in more:
        more.update(model for model, _ in state.partitions[app.spec.partition].settings.gpu_models)
    return bool(more) and any(not more.isdisjoint(cap.max_resources) for cap in caps_of(state, app))


def swaps_across_nodes(state: Cluster, ask: Ask) -> bool:
    placeholder = state.asks.get(ask.swap_placeholder)
    return placeholder is not None and placeholder.node != ask.swap_node


def residents(state: Cluster, without: Collection[str] = ()) -> Iterator[Resident]:
    """In a swap the real ask is a neighbour from the decision on, and its placeholder is one no longer."""
    yield from ((other.constraints, other.node) for other in state.foreign.values())
    for key, ask in state.asks.items():
        node = ask.swap_node if ask.swap_placeholder else ask.node
        if node and key not in without and not (ask.release and ask.release.reason is Reason.REPLACED):
            yield ask.spec.constraints, node


def may_run_on(
    state: Cluster, ask: Ask, node: str, without: Collection[str] = (), beside: Sequence[Resident] = ()
) -> bool:
    """Room apart, and as if the keys in `without` had gone and the work in `beside` had come."""
    host, others = state.nodes[node], chain(residents(state, {ask.spec.key, *without}), beside)
    return host.partition == state.apps[ask.spec.app].spec.partition and allows(ask.spec, host, state.nodes, others)


def caps_of(state: Cluster, app: App) -> Iterator[Cap]:
    for path, settings in path_of(state, app).items():
        if not (settings.max or settings.max_apps or settings.limits):
            continue
        below = [
            other
            for other in state.apps.values()
            if other.state not in FINISHED and other.spec.partition == app.spec.partition and is_under(other, path)
        ]
        yield Cap(f"the max of {path}", settings.max, settings.max_apps, below, state)
        user = app.spec.user
        if limit := _first_naming(settings.limits, "users", user) or _first_naming(settings.limits, "users", "*"):
            own = [other for other in below if other.spec.user == user]
            yield Cap(f"the limit of user {user} in {path}", limit.max_resources, limit.max_apps, own, state)
        group = _charged_group(state, app)
        if group and (limit := _first_naming(settings.limits, "groups", group)):
            own = [other for other in below if _charged_group(state, other) == group]
            yield Cap(f"the limit of group {group} in {path}", limit.max_resources, limit.max_apps, own, state)


def _first_naming(limits: tuple[Limit, ...], kind: str, name: str) -> Limit | None:
    return next((limit for limit in limits if name in getattr(limit, kind)), None)


def _charged_group(state: Cluster, app: App) -> str:
    for settings in path_of(state, app).values():
        for group in (group for limit in settings.limits for group in limit.groups):
            if group == "*" or group in app.spec.groups:
                return group
    return ""
