"""How the members of a gang bear on one another. It spares searches that cannot succeed.

`peers` are members that have the same rules, though their labels may differ.
"""

from collections.abc import Callable, Collection, Iterable

from ...events.commands import AddNode
from ...events.constraints import Constraints, PodSelector
from .selectors import Identity
from .topology import Topology


def one_to_a_node(peers: Collection[Constraints]) -> Callable[[AddNode], bool]:
    """A test of whether no two of them can share a node."""
    rules = next(iter(peers))
    if rules.host_ports and all(peer.host_ports == rules.host_ports for peer in peers):
        return lambda node: True
    keys = {term.topology_key for term in rules.anti_affinity if all(_selected(peers, term.pods))}
    return lambda node: not keys.isdisjoint(node.labels)


def likeness_among(members: Collection[Constraints], topology: Topology) -> Callable[[Constraints | None], object]:
    """Gives equal values for peers that no rule tells apart, such as those whose labels differ only in an index."""
    selectors = {term.pods: None for each in members for term in (*each.affinity, *each.anti_affinity)}
    selectors.update((spread.pods, None) for each in members for spread in each.spread)

    def likeness(rules: Constraints | None) -> object:
        if rules is None:
            return None
        seen_by = tuple(map(Identity.of(rules).selected_by, selectors))
        return rules.host_ports, rules.volumes, seen_by, frozenset(topology.terms_against(rules))

    return likeness


def any_order_will_do(
    peers: Collection[Constraints], others: Collection[Constraints], nodes: Collection[AddNode], topology: Topology
) -> bool:
    """Whether, if placing them one after another fails, no other way exists, with or without the other members.

    That is so when one rule at most ties several nodes together, and no member is the neighbour that a peer needs.
    """
    rules = next(iter(peers))
    if len(set(map(likeness_among([rules], topology), peers))) > 1:
        return False
    if any(any(_selected((*peers, *others), term.pods)) for term in rules.affinity):
        return False
    if any(any(_selected(others, spread.pods)) for spread in rules.spread):
        return False
    ties = sum(all(_selected(peers, spread.pods)) for spread in rules.spread)
    for term in rules.anti_affinity:
        domains = [node.labels[term.topology_key] for node in nodes if term.topology_key in node.labels]
        ties += len(set(domains)) < len(domains) and all(_selected(peers, term.pods))
    return ties <= 1


def _selected(members: Iterable[Constraints], pods: PodSelector) -> Iterable[bool]:
    return (Identity.of(member).selected_by(pods) for member in members)
