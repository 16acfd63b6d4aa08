"""Matching labels, and finding the few selectors or pods that might match without trying them all."""

import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from ...events.commands import AddNode
from ...events.constraints import Constraints, Labels, NodeTerm, Operator, PodSelector, Requirement

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_Label = tuple[str, str]
_Item = TypeVar("_Item", bound=Hashable)


def labels_match(requirements: tuple[Requirement, ...], labels: Mapping[str, str]) -> bool:
    for requirement in requirements:  # noqa: SIM110 (a generator is three times slower here)
        if not _meets(requirement, labels.get(requirement.key)):
            return False
    return True


def node_matches(terms: tuple[NodeTerm, ...], node: AddNode) -> bool:
    for term in terms:
        if labels_match(term.labels, node.labels) and all(_meets(each, node.id) for each in term.name):
            return True
    return False


def _meets(requirement: Requirement, value: str | None) -> bool:
    operator, values = requirement.operator, requirement.values
    if operator is Operator.IN:
        return value in values
    if operator is Operator.NOT_IN:
        return value not in values
    if operator is Operator.EXISTS:
        return value is not None
    if operator is Operator.DOES_NOT_EXIST:
        return value is None
    if value is None or len(values) != 1 or not _INTEGER.fullmatch(value) or not _INTEGER.fullmatch(values[0]):
        return False
    return int(value) > int(values[0]) if operator is Operator.GREATER else int(value) < int(values[0])


class Identity(NamedTuple):
    """All that a selector can see of a pod. A job's pods share one, so they are matched once."""

    namespace: str
    labels: Labels
    terminating: bool

    @classmethod
    def of(cls, constraints: Constraints) -> "Identity":
        return cls(constraints.namespace, constraints.labels, constraints.terminating)

    def selected_by(self, pods: PodSelector) -> bool:
        if pods.namespaces is not None and self.namespace not in pods.namespaces:
            return False
        return labels_match(pods.labels, dict(self.labels))


def _anchors(pods: PodSelector) -> list[list[_Label]]:
    """Lists of labels. A selected pod carries one label from each."""
    return [[(each.key, value) for value in each.values] for each in pods.labels if each.operator is Operator.IN]


class _Buckets(Generic[_Item]):
    """Items filed under labels, or under None. Dictionaries stand in for sets, to keep the order fixed."""

    def __init__(self) -> None:
        self._buckets: dict[_Label | None, dict[_Item, None]] = {}
        self._filed: dict[_Item, list[_Label | None]] = {}

    def __len__(self) -> int:
        return len(self._filed)

    def remove(self, item: _Item) -> None:
        for label in self._filed.pop(item):
            del self._buckets[label][item]
            if not self._buckets[label]:
                del self._buckets[label]

    def _file(self, item: _Item, labels: list[_Label | None]) -> None:
        self._filed[item] = list(dict.fromkeys(labels))
        for label in labels:
            self._buckets.setdefault(label, {})[item] = None

    def _rarest_anchor(self, pods: PodSelector) -> list[_Label | None]:
        def crowd(anchor: list[_Label]) -> int:
            return sum(len(self._buckets.get(label, ())) for label in anchor)

        anchors = _anchors(pods)
        return list(dict.fromkeys(min(anchors, key=crowd))) if anchors else [None]


class SelectorIndex(_Buckets[_Item]):
    """Things that have a selector, found by the pods that it selects."""

    def add(self, item: _Item, pods: PodSelector) -> None:
        self._file(item, self._rarest_anchor(pods))

    def candidates(self, labels: Labels) -> Iterator[_Item]:
        """Every item that selects these labels, and perhaps a few that do not."""
        if self._buckets:
            for label in (None, *labels):
                yield from self._buckets.get(label, ())


class IdentityIndex(_Buckets[Identity]):
    """Pods' identities, found by a selector."""

    def add(self, identity: Identity) -> None:
        self._file(identity, [None, *identity.labels])

    def candidates(self, pods: PodSelector) -> Iterator[Identity]:
        """Every identity that it selects, and perhaps a few that it does not."""
        for label in self._rarest_anchor(pods):
            yield from self._buckets.get(label, ())
