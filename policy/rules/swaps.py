"""Which placeholder each real ask of a gang replaces."""

import math

from msgspec.structs import replace

from ...events.commands import AddAsk
from ...events.resources import GPU, fits
from ...state.model import FAILING, RESUMING
from ..constraints import Topology
from ..index.accounts import AppAccount, Booking, NodeAccount
from ..index.devices import Tenancy, has_claims, unclaimed_need
from ..index.ledger import Ledger
from ..index.order import ask_rank
from ..index.sketch import Sketch
from . import racks
from .decisions import Decision, DropPlaceholder, Replace, Swap, Unreserve
from .node_choice import has_devices, may_use
from .seating import seat
from .units import alone


def next_swaps(ledger: Ledger, account: AppAccount) -> Decision:
    """As many as can be decided at once. No quota is checked: it is held already."""
    app = account.app
    if app.set_aside or app.state is FAILING or app.state is RESUMING:
        return []
    awaiting = sorted(account.awaiting, key=ask_rank)
    # One that reserved a node before its placeholder came would keep that node from the placeholder.
    decision: Decision = [Unreserve(app.spec.id, real.spec.key) for real in awaiting if real.ask.reserved]
    if not decision and (steps := _replacements(ledger, account, awaiting)):
        decision.append(Replace(app.spec.id, steps))
    return decision


def _replacements(ledger: Ledger, account: AppAccount, awaiting: list[Booking]) -> list[Swap | DropPlaceholder]:
    steps: list[Swap | DropPlaceholder] = []
    topology = ledger.topology  # Forked at the first swap that later ones must see.
    unused = {task_group: list(placeholders) for task_group, placeholders in account.unused.items()}
    for real in awaiting:
        spec = real.spec
        placeholders = unused.get(spec.task_group, [])
        for position in range(len(placeholders) - 1, -1, -1):
            placeholder = placeholders[position]
            if spec.resources != placeholder.spec.resources and not fits(spec.resources, placeholder.spec.resources):
                steps.append(DropPlaceholder(spec.app, placeholders.pop(position).spec.key, spec.key))
            elif _may_take_its_node(topology, real, placeholder):
                devices = (_inherited(spec, placeholder) or ()) if placeholder.devices else ()
                key = placeholders.pop(position).spec.key
                steps.append(Swap(spec.app, spec.key, key, placeholder.ask.node, devices))
                if spec.constraints is not None or placeholder.spec.constraints is not None:
                    topology = topology.fork() if topology is ledger.topology else topology
                    topology.remove(placeholder.spec.key)
                    topology.add(spec.key, placeholder.ask.node, spec.constraints)
                break
        else:
            if placeholders and (node := _other_node(ledger, topology, real, placeholders[-1])) is not None:
                (devices,) = seat([spec], [(node.tenancy, ())]) or [()]
                return [*steps, Swap(spec.app, spec.key, placeholders[-1].spec.key, node.id, devices)]
    return steps


def could_replace(ledger: Ledger, real: Booking, unused: list[Booking]) -> bool:
    """Whether it would get one of these placeholders' room, or room elsewhere, if it were served first."""
    oldest = min(unused, key=lambda placeholder: placeholder.ask.use)
    here = any(_may_take_its_node(ledger.topology, real, placeholder) for placeholder in unused)
    return here or _other_node(ledger, ledger.topology, real, oldest) is not None


def _may_take_its_node(topology: Topology, real: Booking, placeholder: Booking) -> bool:
    spec, node = real.spec, placeholder.node
    if node is None or (spec.required_node and spec.required_node != node.id):
        return False
    if (node.devices.claimable or (spec.constraints and spec.constraints.devices)) and _inherited(
        spec, placeholder
    ) is None:
        return False
    if spec.constraints is None and not node.spec.taints:
        return True
    return topology.node_filter(spec.constraints, (placeholder.spec.key,))(node.spec) is None


def _inherited(spec: AddAsk, placeholder: Booking) -> tuple[str, ...] | None:
    """Its devices among the placeholder's. None if they will not do."""
    assert placeholder.node is not None
    devices, need = placeholder.node.devices, unclaimed_need(spec)
    gpus = [name for name in placeholder.devices if name not in devices.claimable][: math.ceil(need.get(GPU, 0))]
    if not (devices.claimable or has_claims(spec)):
        return tuple(gpus)
    others = devices.claimable.keys() - placeholder.devices
    claimed = seat([replace(spec, resources={})], [(Tenancy(devices, others), ())])
    if claimed is None or not fits(need, unclaimed_need(placeholder.ask.spec)):
        return None
    return (*gpus, *claimed[0])


def _other_node(ledger: Ledger, topology: Topology, real: Booking, placeholder: Booking) -> NodeAccount | None:
    """Its gang has been admitted already, so promises do not hold it back."""
    spec, sketch = real.spec, Sketch(ledger)
    if spec.required_node:
        pinned = ledger.nodes.by_id.get(spec.required_node)
        sketch = Sketch(ledger, first=[pinned] if pinned and not pinned.holders else [], only_first=True)
    mismatch = topology.node_filter(spec.constraints, (placeholder.spec.key,))
    for nodes in racks.node_sets(alone(real), sketch):
        for node in sketch.nodes_with_room(spec.resources) if nodes is None else nodes:
            if fits(spec.resources, node.free) and may_use(node, spec) and mismatch(node.spec) is None:
                if not ledger.checks_devices or _has_devices_too(real, placeholder, node, sketch):
                    return node
    return None


def _has_devices_too(real: Booking, placeholder: Booking, node: NodeAccount, sketch: Sketch) -> bool:
    """The quota that it takes over is for the placeholder's model."""
    if (was := placeholder.node) is None or node is was or (GPU in real.spec.resources and node.model != was.model):
        return False
    return has_devices(alone(real), sketch, node, [real.spec])
