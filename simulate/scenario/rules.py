"""Taints and placement rules as a scenario file writes them, and as commands hold them."""

from typing import Annotated, Literal

from msgspec import Meta

from ...events.constraints import (
    Constraints,
    NodeTerm,
    Operator,
    PodSelector,
    PodTerm,
    Requirement,
    Spread,
    Taint,
    Toleration,
)
from .part import Name, ScenarioPart

Effect = Literal["NoSchedule", "NoExecute", "PreferNoSchedule"]
Positive = Annotated[int, Meta(ge=1, lt=2**31)]


class TaintItem(ScenarioPart):
    key: Name
    value: str = ""
    effect: Effect = "NoSchedule"


class TolerationItem(ScenarioPart):
    key: str = ""
    value: str | None = None
    effect: Effect | Literal[""] = ""


class RequirementItem(ScenarioPart):
    key: Name
    operator: Operator
    values: tuple[str, ...] = ()


class TermItem(ScenarioPart):
    topology_key: Name
    labels: dict[str, str] = {}
    namespaces: tuple[str, ...] | None = None


class SpreadItem(TermItem):
    max_skew: Positive = 1
    min_domains: Positive = 1
    honour_affinity: bool = True
    honour_taints: bool = False


class PodItem(ScenarioPart):
    namespace: str = ""
    labels: dict[str, str] = {}
    tolerations: list[TolerationItem] = []
    node_affinity: list[list[RequirementItem]] | None = None
    affinity: list[TermItem] = []
    anti_affinity: list[TermItem] = []
    spread: list[SpreadItem] = []


def taints_of(items: list[TaintItem]) -> tuple[Taint, ...]:
    return tuple(Taint(item.key, item.value, item.effect) for item in items)


def constraints_of(pod: PodItem | None, node_selector: dict[str, str]) -> Constraints | None:
    if pod is None and not node_selector:
        return None
    pod = pod or PodItem()
    return Constraints(
        namespace=pod.namespace,
        labels=tuple(sorted(pod.labels.items())),
        node_selector=tuple(sorted(node_selector.items())),
        tolerations=tuple(Toleration(each.key, each.value, each.effect) for each in pod.tolerations),
        node_affinity=None if pod.node_affinity is None else tuple(map(_node_term, pod.node_affinity)),
        affinity=tuple(PodTerm(_selector(term), term.topology_key) for term in pod.affinity),
        anti_affinity=tuple(PodTerm(_selector(term), term.topology_key) for term in pod.anti_affinity),
        spread=tuple(map(_spread, pod.spread)),
    )


def _node_term(requirements: list[RequirementItem]) -> NodeTerm:
    return NodeTerm(tuple(Requirement(each.key, each.operator, each.values) for each in requirements))


def _selector(term: TermItem) -> PodSelector:
    wanted = (Requirement(key, Operator.IN, (value,)) for key, value in sorted(term.labels.items()))
    return PodSelector(term.namespaces, tuple(wanted))


def _spread(item: SpreadItem) -> Spread:
    honoured = item.honour_affinity, item.honour_taints
    return Spread(_selector(item), item.topology_key, item.max_skew, item.min_domains, *honoured)
