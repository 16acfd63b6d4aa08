"""Kubernetes' placement rules, worked out afresh from a list of pods. It shares no code with `policy/`, on purpose."""

import re
from collections.abc import Iterable, Mapping

from ...events.commands import AddAsk, AddNode
from ...events.constraints import Constraints, NodeTerm, Operator, PodSelector, PodTerm, Requirement, Spread, Volume

Resident = tuple[Constraints | None, str]  # Placed work's constraints, and its node's id.
_Pods = list[tuple[Constraints, AddNode]]


def allows(spec: AddAsk, node: AddNode, nodes: Mapping[str, AddNode], residents: Iterable[Resident]) -> bool:
    """Whether the ask's required node and constraints let it run there. Room and draining are not its concern.

    `residents` is all other placed work. Nodes of other partitions, and the work on them, are ignored.
    """
    if spec.required_node not in ("", node.id):
        return False
    pod = spec.constraints
    if pod is None:  # It tolerates nothing, and no selector sees it.
        return _tolerates(Constraints(), node)
    if pod.unsupported or not (_chooses(pod, node) and _tolerates(pod, node)):
        return False
    peers = {id: peer for id, peer in nodes.items() if peer.partition == node.partition}
    others = [(other, peers[id]) for other, id in residents if other is not None and id in peers]
    return (
        _has_its_ports(pod, node, others)
        and _has_its_volumes(pod, node, others)
        and _is_near_enough(pod, node, others)
        and _is_far_enough(pod, node, others)
        and all(_is_even(spread, pod, node, peers, others) for spread in pod.spread)
    )


def _holds(requirement: Requirement, value: str | None) -> bool:
    match requirement.operator:
        case Operator.IN | Operator.NOT_IN as operator:
            return (value in requirement.values) == (operator is Operator.IN)
        case Operator.EXISTS | Operator.DOES_NOT_EXIST as operator:
            return (value is not None) == (operator is Operator.EXISTS)
    texts = [value or "", *requirement.values]
    if len(texts) != 2 or not all(re.fullmatch(r"[+-]?[0-9]{1,19}", text) for text in texts):
        return False
    actual, bound = map(int, texts)
    return actual > bound if requirement.operator is Operator.GREATER else actual < bound


def _selects(selector: PodSelector, pod: Constraints) -> bool:
    labels = dict(pod.labels)
    in_namespace = selector.namespaces is None or pod.namespace in selector.namespaces
    return in_namespace and all(_holds(each, labels.get(each.key)) for each in selector.labels)


def _meets_one(terms: tuple[NodeTerm, ...], node: AddNode) -> bool:
    return any(
        all(_holds(each, node.labels.get(each.key)) for each in term.labels)
        and all(_holds(each, node.id) for each in term.name)
        for term in terms
    )


def _chooses(pod: Constraints, node: AddNode) -> bool:
    selected = set(pod.node_selector) <= node.labels.items()
    return selected and (pod.node_affinity is None or _meets_one(pod.node_affinity, node))


def _tolerates(pod: Constraints, node: AddNode) -> bool:
    return all(
        any(
            (not each.key or each.key == taint.key)
            and (each.value is None or each.value == taint.value)
            and (not each.effect or each.effect == taint.effect)
            for each in pod.tolerations
        )
        for taint in node.taints
        if taint.effect != "PreferNoSchedule"
    )


def _has_its_ports(pod: Constraints, node: AddNode, others: _Pods) -> bool:
    return not any(
        (ours.port, ours.protocol) == (theirs.port, theirs.protocol)
        and (ours.address == theirs.address or "" in (ours.address, theirs.address))
        for ours in pod.host_ports
        for other, host in others
        if host.id == node.id
        for theirs in other.host_ports
    )


def _has_its_volumes(pod: Constraints, node: AddNode, others: _Pods) -> bool:
    def attached(volumes: list[Volume], driver: str) -> int:
        names = [volume.shared_as for volume in volumes if volume.driver == driver]
        return len({name or position for position, name in enumerate(names)})

    in_use = {volume.shared_as for other, _ in others for volume in other.volumes if volume.exclusive}
    here = [volume for other, host in others if host.id == node.id for volume in other.volumes]
    return (
        all(_meets_one(terms, node) for terms in pod.volume_affinity)
        and not any(volume.exclusive and volume.shared_as and volume.shared_as in in_use for volume in pod.volumes)
        and all(
            attached([*here, *pod.volumes], driver) <= max(limit, attached(here, driver))
            for driver, limit in node.attach_limits.items()
        )
    )


def _share_a_domain(term: PodTerm, one: AddNode, other: AddNode) -> bool:
    key = term.topology_key
    return key in one.labels and one.labels[key] == other.labels.get(key)


def _is_near_enough(pod: Constraints, node: AddNode, others: _Pods) -> bool:
    def is_wanted(other: Constraints) -> bool:
        return all(_selects(term.pods, other) for term in pod.affinity)

    keys = {term.topology_key for term in pod.affinity}
    if not keys <= node.labels.keys():
        return False
    hosts = [host for other, host in others if keys & host.labels.keys() and is_wanted(other)]
    is_first_of_its_group = not hosts and is_wanted(pod)
    return is_first_of_its_group or all(any(_share_a_domain(t, node, host) for host in hosts) for t in pod.affinity)


def _is_far_enough(pod: Constraints, node: AddNode, others: _Pods) -> bool:
    return not any(
        _share_a_domain(term, node, host) and _selects(term.pods, shunned)
        for other, host in others
        for holder, shunned in ((pod, other), (other, pod))
        for term in holder.anti_affinity
    )


def _is_even(spread: Spread, pod: Constraints, node: AddNode, peers: Mapping[str, AddNode], others: _Pods) -> bool:
    keys, key = {each.topology_key for each in pod.spread}, spread.topology_key
    if not keys <= node.labels.keys():
        return False
    domain_of = {
        id: peer.labels[key]
        for id, peer in peers.items()
        if keys <= peer.labels.keys()
        and (not spread.honour_affinity or _chooses(pod, peer))
        and (not spread.honour_taints or _tolerates(pod, peer))
    }
    counts = dict.fromkeys(domain_of.values(), 0)
    for other, host in others if spread.pods.labels else ():  # An empty selector counts no pods.
        if host.id in domain_of and not other.terminating and _selects(spread.pods, other):
            counts[domain_of[host.id]] += 1
    emptiest = min(counts.values(), default=0) if len(counts) >= spread.min_domains else 0
    return counts.get(node.labels[key], 0) + _selects(spread.pods, pod) - emptiest <= spread.max_skew
