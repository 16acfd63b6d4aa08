"""From commands back to the step items that would send them again."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from ...events.commands import NEVER, AddApp, AddAsk, AddNode, Gang
from ...events.constraints import Constraints, PodTerm, Spread
from ...events.devices import ALL_DEVICES, DeviceChoice
from ...events.quantities import format_amount
from ...events.resources import Resources
from ...simulate.scenario.devices import ClaimItem, DeviceItem
from ...simulate.scenario.format import AppItem, AskItem, GangItem, GroupItem, NodeItem, Quantities
from ...simulate.scenario.rules import PodItem, TaintItem


def written(resources: Resources) -> Quantities:
    texts = {kind: format_amount(kind, amount) for kind, amount in resources.items()}
    return {kind: int(text) if text.isdigit() else text for kind, text in texts.items()}


def as_item(spec: AddAsk, **changes: Any) -> AskItem:
    same = ("priority", "task_group", "placeholder", "required_node", "originator", "preempt_self", "preempt_other")
    fields = {name: getattr(spec, name) for name in same}
    fields["time_limit"] = spec.time_limit_ms / 1000
    if rules := spec.constraints:
        fields |= {"node_selector": dict(rules.node_selector), "pod": _pod_item(rules)}
        fields["claims"] = [[_claim_item(choice) for choice in request] for request in rules.devices]
        fields["claimed"] = dict(rules.claimed)
        if "resources" in changes:  # Its claims stay, so what they take must.
            changes["resources"] = changes["resources"] | written({k: spec.resources[k] for k, _ in rules.claimed})
    return replace(AskItem(spec.key, spec.app, written(spec.resources), **fields), **changes)


def node_item(node: AddNode) -> NodeItem:
    capacity, taints = written(node.capacity), msgspec.convert(node.taints, list[TaintItem], from_attributes=True)
    item = NodeItem(node.id, capacity, attributes=node.labels, taints=taints, partition=node.partition)
    if node.devices is not None:
        item.devices = [DeviceItem(d.name, d.kind, d.claimable, d.tags, dict(d.attributes)) for d in node.devices]
    return item


def app_item(spec: AddApp) -> AppItem:
    gang, time_limit = _gang_item(spec.gang) if spec.gang else None, spec.time_limit_ms / 1000
    return AppItem(spec.id, None, spec.queue, spec.user, spec.groups, spec.tags, gang, time_limit, spec.partition)


def _claim_item(choice: DeviceChoice) -> ClaimItem:
    takes_all = choice.count == ALL_DEVICES
    return ClaimItem(choice.tag, None if takes_all else choice.count, takes_all, dict(choice.same))


def _pod_item(rules: Constraints) -> PodItem:
    fields = {
        "namespace": rules.namespace,
        "labels": dict(rules.labels),
        "tolerations": rules.tolerations,
        "node_affinity": rules.node_affinity and [term.labels for term in rules.node_affinity],
        **{name: [_term(each) for each in getattr(rules, name)] for name in ("affinity", "anti_affinity", "spread")},
    }
    return msgspec.convert(fields, PodItem, from_attributes=True)


def _term(term: PodTerm | Spread) -> dict[str, Any]:
    fields = asdict(term)
    pods = fields.pop("pods")
    return fields | {"namespaces": pods.namespaces, "labels": {each.key: each.values[0] for each in pods.labels}}


def _gang_item(gang: Gang) -> GangItem:
    return GangItem(
        total=written(gang.total),
        style="Hard" if gang.hard else "Soft",
        timeout="never" if gang.timeout_ms == NEVER else gang.timeout_ms / 1000,
        groups=[GroupItem(group.name, group.count, written(group.resources)) for group in gang.groups],
        same_label=gang.same_label,
        same_label_required=gang.same_label_required,
        direct=gang.direct,
        atomic=gang.atomic,
        mixes_models=gang.mixes_models,
    )
