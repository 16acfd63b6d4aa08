"""Which nodes an ask's constraints allow. The rules are those of kube-scheduler's filters."""

from .mismatch import Mismatch
from .neighbours import is_drawn_to, may_open_a_node
from .nodes import static_mismatch
from .topology import Topology

__all__ = ["Mismatch", "Topology", "is_drawn_to", "may_open_a_node", "static_mismatch"]
