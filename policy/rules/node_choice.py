"""Whether one node would do for one ask."""

from ...events.commands import AddAsk
from ...events.resources import fits
from ..constraints import static_mismatch
from ..index.accounts import NodeAccount
from ..index.ledger import Ledger


def may_use(node: NodeAccount, spec: AddAsk) -> bool:
    """Whatever its room and its neighbours."""
    return spec.required_node in ("", node.id) and static_mismatch(spec.constraints, node.spec) is None


def could_hold(node: NodeAccount, spec: AddAsk) -> bool:
    """Whether it would do if it were empty."""
    return fits(spec.resources, node.spec.capacity) and may_use(node, spec)


def has_room(ledger: Ledger, node: NodeAccount, spec: AddAsk) -> bool:
    return fits(spec.resources, node.free) and ledger.topology.node_filter(spec.constraints)(node.spec) is None
