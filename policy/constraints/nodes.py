"""The constraints that depend only on the node itself."""

from functools import lru_cache

from ...events.commands import AddNode
from ...events.constraints import Constraints, NodeTerm, Taint, Toleration
from .mismatch import Code, Mismatch, describe_terms
from .selectors import node_matches

_SOFT_EFFECT = "PreferNoSchedule"


def static_mismatch(constraints: Constraints | None, node: AddNode) -> Mismatch | None:
    """Why the node would not do even if it were empty. No constraints means no tolerations either."""
    if constraints is None:
        return taint_mismatch((), node) if node.taints else None
    if constraints.unsupported:
        return Mismatch(Code.UNSUPPORTED, constraints.unsupported)
    if constraints.node_selector or constraints.node_affinity is not None:
        mismatch = label_mismatch(constraints, node)
        if mismatch:
            return mismatch
    if node.taints and (mismatch := taint_mismatch(constraints.tolerations, node)):
        return mismatch
    for terms in constraints.volume_affinity:
        if not node_matches(terms, node):
            return _needs(Code.VOLUME_AFFINITY, "a volume needs", terms)
    for spread in constraints.spread:
        if spread.topology_key not in node.labels:
            return Mismatch(Code.TOPOLOGY_SPREAD, f"spread: the node has no label {spread.topology_key}")
    for term in constraints.affinity:
        if term.topology_key not in node.labels:
            return Mismatch(Code.POD_AFFINITY, f"affinity: the node has no label {term.topology_key}")
    return None


def label_mismatch(constraints: Constraints, node: AddNode) -> Mismatch | None:
    for key, value in constraints.node_selector:
        if node.labels.get(key) != value:
            return Mismatch(Code.NODE_SELECTOR, f"the node selector needs {key}={value}")
    if constraints.node_affinity is not None and not node_matches(constraints.node_affinity, node):
        return _needs(Code.NODE_AFFINITY, "node affinity needs", constraints.node_affinity)
    return None


def taint_mismatch(tolerations: tuple[Toleration, ...], node: AddNode) -> Mismatch | None:
    for taint in node.taints:
        if taint.effect != _SOFT_EFFECT and not any(_tolerates(each, taint) for each in tolerations):
            pair = f"{taint.key}={taint.value}" if taint.value else taint.key
            return Mismatch(Code.TAINT, f"the taint {pair}:{taint.effect} is not tolerated")
    return None


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.key in ("", taint.key)
        and toleration.value in (None, taint.value)
        and toleration.effect in ("", taint.effect)
    )


@lru_cache(maxsize=256)  # One search meets the same refusal on thousands of nodes.
def _needs(code: Code, subject: str, terms: tuple[NodeTerm, ...]) -> Mismatch:
    return Mismatch(code, f"{subject} {describe_terms(terms)}")
