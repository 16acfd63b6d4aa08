"""What work is charged, which depends on its node's model of GPU and on the devices that its claims took."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from ...events.commands import AddAsk
from ...events.devices import ALL_DEVICES
from ...events.resources import GPU, Resources, total_of
from ...state.model import App, Ask, Cluster
from .seats import claims_of, devices_on, held

Home = tuple[AddAsk, str]  # An ask, and a node's id.


def model_on(state: Cluster, node: str) -> str:
    host = state.nodes[node]
    settings = state.partitions[host.partition].settings
    if (label := host.labels.get(settings.gpu_label)) is not None:
        for model, patterns in settings.gpu_models:
            if any(fnmatchcase(label, pattern) for pattern in patterns):
                return model
    return ""


def with_model(state: Cluster, amounts: Resources, node: str) -> Resources:
    model = model_on(state, node) if GPU in amounts and node in state.nodes else ""
    return {**amounts, model: amounts[GPU]} if model else amounts


def taken_by(state: Cluster, ask: Ask) -> Resources:
    """Of its node, or of its swap's."""
    return held(ask.spec, state.nodes[ask.node or ask.swap_node], ask.devices)


def charged(state: Cluster, ask: Ask) -> Resources:
    return with_model(state, taken_by(state, ask), ask.node)


def charge_of(state: Cluster, homes: Iterable[Home]) -> Resources:
    """The least that these would be charged there."""
    return total_of(with_model(state, spec.resources, node) for spec, node in homes)


def promised_charge(state: Cluster, homes: Iterable[Home]) -> Resources:
    """As `charge_of`, but a request that only all of some devices can meet counts them all."""
    charges = []
    for spec, node in homes:
        devices = devices_on(state.nodes[node]) if node in state.nodes else ()
        tags = [request[0].tag for request in claims_of(spec) if [each.count for each in request] == [ALL_DEVICES]]
        taken = [[each.kind for each in devices if each.claimable and tag in each.tags] for tag in tags]
        more = total_of({kind: 1} for kinds in taken for n, kind in enumerate(kinds) if kind and kind in kinds[:n])
        charges.append(with_model(state, total_of((spec.resources, more)), node))
    return total_of(charges)


def capacity_of(state: Cluster, partition: str) -> Resources:
    nodes = (node for node in state.nodes.values() if node.partition == partition)
    return total_of(with_model(state, node.capacity, node.id) for node in nodes)


def is_tied(app: App, spec: AddAsk) -> bool:
    """Whether it must have the same model of GPU as the rest of its gang."""
    gang = app.spec.gang
    if gang is None or gang.mixes_models or GPU not in spec.resources:
        return False
    groups = [group.name for group in gang.groups]
    return spec.placeholder or (spec.task_group in groups if groups else bool(spec.task_group))


def keep_to_one_model(state: Cluster, app: App, homes: Iterable[Home]) -> bool:
    """Nodes may have been labelled anew, so it is enough to join any one member."""
    new = {model_on(state, node) for spec, node in homes if is_tied(app, spec)}
    if len(new) != 1:
        return not new
    hosts = (ask.node or ask.swap_node for ask in app.asks.values() if is_tied(app, ask.spec))
    own = {model_on(state, node) for node in hosts if node}
    return not own or new <= own
