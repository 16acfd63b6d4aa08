"""How many selected pods each domain holds: counted when first asked for, then kept up to date."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...events.commands import AddNode
from ...events.constraints import Constraints, PodSelector
from .nodes import label_mismatch, taint_mismatch
from .selectors import Identity, IdentityIndex, SelectorIndex

MAX_TALLIES = 2048  # The least recently used goes. That costs a recount and never changes an answer.


def bump(counts: dict[str, int], key: str, change: int) -> None:
    """Keeps only the keys whose count is not zero."""
    count = counts.get(key, 0) + change
    if count:
        counts[key] = count
    else:
        del counts[key]


class Scope(NamedTuple):
    """The nodes that a spread is measured over."""

    keys: tuple[str, ...]  # The topology keys of all the ask's spreads: a node must have every one.
    rules: Constraints  # Only its node selector, node affinity and tolerations.
    honour_taints: bool

    def includes(self, node: AddNode) -> bool:
        return (
            all(key in node.labels for key in self.keys)
            and not label_mismatch(self.rules, node)
            and not (self.honour_taints and taint_mismatch(self.rules.tolerations, node))
        )


class Question(NamedTuple):
    selectors: tuple[PodSelector, ...]  # A pod counts if all of them select it.
    topology_key: str
    scope: Scope | None = None  # Set for a spread, which also leaves out terminating pods.

    def counts(self, identity: Identity) -> bool:
        return not (self.scope and identity.terminating) and all(map(identity.selected_by, self.selectors))

    def domain(self, node: AddNode) -> str | None:
        return node.labels.get(self.topology_key) if self.scope is None or self.scope.includes(node) else None


class Tally:
    def __init__(self, question: Question, domains: int) -> None:
        self.question = question
        self.domains = domains  # Empty ones included. Known only for a spread.
        self.pods: dict[str, int] = {}  # By domain.
        self._domains_holding: dict[int, int] = {}  # By number of pods, so that the least is found without a scan.

    def change(self, node: AddNode, change: int) -> None:
        domain = self.question.domain(node)
        if domain is None:
            return
        before = self.pods.get(domain, 0)
        bump(self.pods, domain, change)
        if before:
            self._domains_holding[before] -= 1
            if not self._domains_holding[before]:
                del self._domains_holding[before]
        if after := before + change:
            self._domains_holding[after] = self._domains_holding.get(after, 0) + 1

    def copy(self) -> "Tally":
        twin = Tally(self.question, self.domains)
        twin.pods, twin._domains_holding = dict(self.pods), dict(self._domains_holding)
        return twin

    def least(self, gone: Mapping[str, int]) -> int:
        """The pods in the emptiest domain, once those that are `gone` have left."""
        if not self.pods or len(self.pods) < self.domains:
            return 0
        return min([*self._domains_holding, *(self.pods[domain] - count for domain, count in gone.items())])

    def share_of(self, members: Iterable[tuple[AddNode, Constraints]]) -> Mapping[str, int]:
        domains = (self.question.domain(node) for node, each in members if self.question.counts(Identity.of(each)))
        return Counter(domain for domain in domains if domain is not None)


class Census:
    def __init__(self, nodes: Mapping[str, AddNode], base: "Census | None" = None) -> None:
        """With a base, it counts only what differs from that."""
        self._nodes = nodes
        self._base = base
        self._whereabouts: dict[Identity, dict[str, int]] = {}  # Pods by node.
        self._identities = IdentityIndex()
        self._tallies: dict[Question, Tally] = {}
        self._interested: SelectorIndex[Tally] = SelectorIndex()
        self._domain_counts: dict[tuple[str, Scope], int] = {}

    def change(self, identity: Identity, node: AddNode, change: int) -> None:
        whereabouts = self._whereabouts.get(identity)
        if whereabouts is None:
            whereabouts = self._whereabouts[identity] = {}
            self._identities.add(identity)
        bump(whereabouts, node.id, change)
        if not whereabouts:
            del self._whereabouts[identity]
            self._identities.remove(identity)
        for tally in self._interested.candidates(identity.labels):
            if tally.question.counts(identity):
                tally.change(node, change)

    def domains_changed(self) -> None:
        """Call when a node has come, gone, or changed its labels or taints."""
        self._domain_counts.clear()
        for question in [each for each in self._tallies if each.scope]:
            self._interested.remove(self._tallies.pop(question))

    def tally(self, question: Question) -> Tally:
        tally = self._tallies.pop(question, None) or self._count(question)
        self._tallies[question] = tally
        if len(self._tallies) > MAX_TALLIES:
            self._interested.remove(self._tallies.pop(next(iter(self._tallies))))
        return tally

    def _count(self, question: Question) -> Tally:
        tally = self._base.tally(question).copy() if self._base else Tally(question, self._count_domains(question))
        for identity in self._identities.candidates(question.selectors[0]):
            if question.counts(identity):
                for node_id, pods in self._whereabouts[identity].items():
                    tally.change(self._nodes[node_id], pods)
        self._interested.add(tally, question.selectors[0])
        return tally

    def _count_domains(self, question: Question) -> int:
        if question.scope is None:
            return 0
        key = (question.topology_key, question.scope)
        if key not in self._domain_counts:
            if len(self._domain_counts) >= MAX_TALLIES:
                self._domain_counts.clear()
            self._domain_counts[key] = len({question.domain(node) for node in self._nodes.values()} - {None})
        return self._domain_counts[key]
