"""Which nodes an ask's constraints allow. The rules are those of kube-scheduler's filters."""

from .mismatch import Mismatch
from .nodes import static_mismatch
from .topology import Topology

__all__ = ["Mismatch", "Topology", "static_mismatch"]
