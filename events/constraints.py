"""Where an ask may run, as data: what Kubernetes expresses in a pod's spec.

Everything here is hashable (tuples only), because asks with equal constraints share one search for a node.
"""

from enum import StrEnum

from .devices import DeviceRequest
from .value import Value

Labels = tuple[tuple[str, str], ...]  # Sorted by key.


class _Hashed(Value, frozen=True, cache_hash=True):
    """Its hash is worked out once, since every decision looks it up."""


class Taint(Value, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class Toleration(_Hashed, frozen=True):
    key: str = ""  # Empty is any key.
    value: str | None = None  # None is any value.
    effect: str = ""  # Empty is any effect.


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GREATER = "Gt"
    LESS = "Lt"


class Requirement(_Hashed, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()


class NodeTerm(_Hashed, frozen=True):
    """A node matches if it meets every requirement."""

    labels: tuple[Requirement, ...] = ()
    name: tuple[Requirement, ...] = ()  # Tested on the node's id, whatever their keys.


class PodSelector(_Hashed, frozen=True):
    namespaces: tuple[str, ...] | None  # None is every namespace, so an empty tuple selects nothing.
    labels: tuple[Requirement, ...] = ()


class PodTerm(_Hashed, frozen=True):
    """The selected pods in a node's domain: the nodes that share its value of the label `topology_key`."""

    pods: PodSelector
    topology_key: str


class Spread(_Hashed, frozen=True):
    """No domain may get more than `max_skew` selected pods above the emptiest."""

    pods: PodSelector
    topology_key: str
    max_skew: int = 1
    min_domains: int = 1  # With fewer domains than this, the emptiest counts as holding none.
    honour_affinity: bool = True  # Count only nodes that pass the ask's node selector and node affinity.
    honour_taints: bool = False  # Count only nodes whose taints the ask tolerates.


class HostPort(_Hashed, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ""  # Empty is every address of the node.


class Volume(_Hashed, frozen=True):
    driver: str = ""  # Whose limit on the node it counts against, if any.
    shared_as: str = ""  # Its name if other work uses it too: a node attaches it only once.
    exclusive: bool = False  # One user at a time in the whole cluster.


class Constraints(_Hashed, frozen=True):
    """What the ask needs of a node and its neighbours, and what other asks' constraints can see of it."""

    namespace: str = ""
    labels: Labels = ()
    node_selector: Labels = ()
    tolerations: tuple[Toleration, ...] = ()
    node_affinity: tuple[NodeTerm, ...] | None = None  # One of them must match. None is any node.
    anti_affinity: tuple[PodTerm, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    volumes: tuple[Volume, ...] = ()
    volume_affinity: tuple[tuple[NodeTerm, ...], ...] = ()  # For each volume, the terms of which one must match.
    terminating: bool = False  # It still holds its room, but no longer counts towards a spread.
    unsupported: str = ""  # Why it fits no node at all: a rule that cannot be evaluated, or a missing volume.
    devices: tuple[DeviceRequest, ...] = ()
    claimed: tuple[tuple[str, int], ...] = ()  # How much of its resources is the least that those will take.
