"""How the members of a gang bear on one another. It spares searches that cannot succeed.

`peers` are members that have the same rules, though their labels may differ.
"""

from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from ...events.commands import AddNode
from ...events.constraints import Constraints, PodSelector, PodTerm
from .selectors import Identity
from .topology import Topology

_FEW_KINDS = 16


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
    ties += sum(_spans_nodes(term, nodes) and all(_selected(peers, term.pods)) for term in rules.anti_affinity)
    return ties <= 1


def across_nodes(rules: Constraints | None, nodes: Collection[AddNode]) -> Constraints | None:
    """Less the rules that only keep others off its own node."""
    if rules is None:
        return None
    return replace(rules, host_ports=(), anti_affinity=tuple(t for t in rules.anti_affinity if _spans_nodes(t, nodes)))


def ordered_together(kinds: Sequence[Constraints | None]) -> list[list[int]]:
    """Groups of kinds, by position. Each could be placed before all the rest, so only the order within it matters."""
    if len(kinds) > _FEW_KINDS:
        is_ordered = any(rules is not None and (rules.affinity or rules.spread) for rules in kinds)
        return [list(range(len(kinds)))] if is_ordered else [[number] for number in range(len(kinds))]
    ruled = {number: rules for number, rules in enumerate(kinds) if rules is not None}
    groups = [{number} for number in range(len(kinds))]
    for number, rules in ruled.items():
        spread = [each.pods for each in rules.spread]
        for pods in (*(term.pods for term in rules.affinity), *spread):
            seen = {other for other, theirs in ruled.items() if Identity.of(theirs).selected_by(pods)}
            groups[number] |= seen
            # A neighbour that it needs can only help by coming first. But a spread counts those that came before, and
            # a kind that is drawn to itself may start anywhere only while nobody has.
            for other in seen if number in seen or pods in spread else ():
                groups[other].add(number)
    for number, theirs in enumerate(groups):
        for group in groups:
            group |= theirs if number in group else set()
    return [sorted(group) for group in groups]


def _spans_nodes(term: PodTerm, nodes: Collection[AddNode]) -> bool:
    domains = [node.labels[term.topology_key] for node in nodes if term.topology_key in node.labels]
    return len(set(domains)) < len(domains)


def _selected(members: Iterable[Constraints], pods: PodSelector) -> Iterable[bool]:
    return (Identity.of(member).selected_by(pods) for member in members)
