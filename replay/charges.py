"""What work is charged on its node. The books keep this; the state and the events have only what was asked for."""

from ..events.commands import AddAsk, AddNode
from ..events.resources import GPU, Resources
from ..policy.index.devices import devices_of, has_claims, with_claims
from ..state.model import Ask, Cluster


def with_model(amounts: Resources, model: str) -> Resources:
    return {**amounts, model: amounts[GPU]} if model and GPU in amounts else amounts


def model_of(state: Cluster, node: AddNode) -> str:
    partition = state.partitions.get(node.partition)
    return partition.settings.model_of(node.labels) if partition and GPU in node.capacity else ""


def capacity_of(state: Cluster, node: AddNode) -> Resources:
    return with_model(node.capacity, model_of(state, node))


def charge_on(node: AddNode, model: str, spec: AddAsk, devices: tuple[str, ...]) -> Resources:
    return with_model(with_claims(spec, devices, devices_of(node)) if has_claims(spec) else spec.resources, model)


def charge_of(state: Cluster, ask: Ask) -> Resources:
    if not (ask.devices or GPU in ask.spec.resources) or (node := state.nodes.get(ask.node)) is None:
        return ask.spec.resources
    return charge_on(node, model_of(state, node), ask.spec, ask.devices)


def charges_differently(state: Cluster, before: AddNode, after: AddNode) -> bool:
    kinds = [{each.name: each.kind for each in node.devices or () if each.claimable} for node in (before, after)]
    return kinds[0] != kinds[1] or model_of(state, before) != model_of(state, after)
