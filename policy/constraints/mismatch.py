"""Why a node is ruled out, in words that are the same for every node ruled out by the same rule."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from ...events.constraints import NodeTerm, Operator, PodSelector, Requirement

_MOST_SHOWN = 4


class Code(StrEnum):
    UNSUPPORTED = "unsupported"
    NODE_SELECTOR = "node-selector"
    NODE_AFFINITY = "node-affinity"
    TAINT = "taint"
    VOLUME_AFFINITY = "volume-affinity"
    HOST_PORT = "host-port"
    ATTACH_LIMIT = "attach-limit"
    VOLUME_IN_USE = "volume-in-use"
    POD_AFFINITY = "pod-affinity"
    POD_ANTI_AFFINITY = "pod-anti-affinity"
    OTHERS_ANTI_AFFINITY = "others-anti-affinity"
    TOPOLOGY_SPREAD = "topology-spread"


class Mismatch(NamedTuple):
    code: Code
    detail: str


def describe_terms(terms: tuple[NodeTerm, ...]) -> str:
    return _listed((_describe_all(term.labels + term.name) for term in terms), " or ") or "a node that does not exist"


def describe_pods(pods: PodSelector) -> str:
    return f"pod with {_describe_all(pods.labels)}" if pods.labels else "pod"


def _describe_all(requirements: tuple[Requirement, ...]) -> str:
    return _listed(map(_describe, requirements), ",")


def _describe(requirement: Requirement) -> str:
    """In the syntax of `kubectl --selector`."""
    key, values = requirement.key, _listed(requirement.values, ",")
    single = len(requirement.values) == 1
    return {
        Operator.IN: f"{key}={values}" if single else f"{key} in ({values})",
        Operator.NOT_IN: f"{key}!={values}" if single else f"{key} notin ({values})",
        Operator.EXISTS: key,
        Operator.DOES_NOT_EXIST: f"!{key}",
        Operator.GREATER: f"{key}>{values}",
        Operator.LESS: f"{key}<{values}",
    }[requirement.operator]


def _listed(items: Iterable[str], separator: str) -> str:
    shown = list(items)
    if len(shown) > _MOST_SHOWN:
        shown[_MOST_SHOWN:] = [f"{len(shown) - _MOST_SHOWN} more"]
    return separator.join(shown)
