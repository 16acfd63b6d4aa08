"""Kubernetes' label and node selectors, read into the log's requirements."""

from collections.abc import Mapping

import msgspec

from ....events.constraints import NodeTerm, Operator, Requirement


class PlacementFields(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """The few fields of an API object that placement depends on. The others are skipped when decoding."""


class Unsupported(Exception):
    """No node can be chosen for the pod. The message is for its owner."""


class Expression(PlacementFields, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def requirement(self) -> Requirement:
        try:
            return Requirement(self.key, Operator(self.operator), tuple(sorted(set(self.values))))
        except ValueError:
            raise Unsupported(f"the selector operator {self.operator} is not supported") from None


class LabelSelector(PlacementFields, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()

    def requirements(self) -> tuple[Requirement, ...]:
        return equal_to(self.match_labels) + tuple(each.requirement() for each in self.match_expressions)


class NodeSelectorTerm(PlacementFields, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()  # The API allows only metadata.name here.


class NodeSelector(PlacementFields, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def terms(self) -> tuple[NodeTerm, ...]:
        """An empty term matches no node, so it is left out."""
        return tuple(
            NodeTerm(
                tuple(each.requirement() for each in term.match_expressions),
                tuple(each.requirement() for each in term.match_fields),
            )
            for term in self.node_selector_terms
            if term.match_expressions or term.match_fields
        )


def equal_to(labels: Mapping[str, str]) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, Operator.IN, (value,)) for key, value in sorted(labels.items()))


def named(node: str) -> NodeTerm:
    return NodeTerm(name=equal_to({"metadata.name": node}))


def merged(terms: list[NodeTerm]) -> tuple[NodeTerm, ...]:
    """The same nodes in fewer words: a thousand local volumes become one list of host names."""
    if NodeTerm() in terms:
        return (NodeTerm(),)
    values: dict[str, set[str]] = {}
    others: dict[NodeTerm, None] = {}
    for term in terms:
        if len(term.labels) == 1 and term.labels[0].operator is Operator.IN and not term.name:
            values.setdefault(term.labels[0].key, set()).update(term.labels[0].values)
        else:
            others[term] = None
    lists = (NodeTerm((Requirement(key, Operator.IN, tuple(sorted(values[key]))),)) for key in sorted(values))
    return (*lists, *sorted(others, key=repr))
