"""Where an ask may run, as data: what Kubernetes expresses in a pod's spec."""

from .value import Value


class Taint(Value, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class Constraints(Value, frozen=True):
    """Hashable (tuples only), because asks with equal constraints share one search for a node."""

    namespace: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    node_selector: tuple[tuple[str, str], ...] = ()
