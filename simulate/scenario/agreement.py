"""Where a manager's picture and the scheduler's state differ."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from ...events.commands import AddNode, SetBudget
from ...events.resources import nonzero
from ...state.model import Cluster
from .manager import SimulatedManager


def disagreements(manager: SimulatedManager, state: Cluster) -> list[str]:
    """Empty whenever no message is on its way."""
    tasks = {key: task for key, task in manager.tasks.items() if not task.stopped}
    # A lost allocation is not announced again once it is being released, so the manager never learns its node.
    unseen = {key for key, task in tasks.items() if task.reason and not task.node}
    seated = [key for key, task in tasks.items() if task.devices is not None and key in state.asks]
    return [
        *_differences(
            "node",
            {id: _node_facts(node) for id, node in manager.nodes.items()},
            {id: _node_facts(_as_reported(node, state)) for id, node in state.nodes.items()},
        ),
        *_differences(
            "foreign allocation",
            {key: (other.node, nonzero(other.resources)) for key, other in manager.foreign.items()},
            {key: (other.node, nonzero(other.resources)) for key, other in state.foreign.items()},
        ),
        *_differences(
            "budget",
            {id: (budget.allowed, _live_keys(budget, state)) for id, budget in manager.budgets.items()},
            {id: (budget.allowed, sorted(budget.keys)) for id, budget in state.budgets.items()},
        ),
        *_differences(
            "app",
            {id: (job.state.value, job.queue) for id, job in manager.jobs.items()},
            {id: (app.state.value, app.queue) for id, app in state.apps.items()},
        ),
        *_differences(
            "ask",
            {
                key: (task.spec.app, task.node, nonzero(task.spec.resources), task.reason and task.reason.value)
                for key, task in tasks.items()
            },
            {
                key: (
                    ask.spec.app,
                    "" if key in unseen else ask.node,
                    nonzero(ask.spec.resources),
                    ask.release and ask.release.reason.value,
                )
                for key, ask in state.asks.items()
            },
        ),
        *_differences(
            "devices of",
            {key: tasks[key].devices for key in seated},
            {key: state.asks[key].devices for key in seated},
        ),
    ]


def _live_keys(budget: SetBudget, state: Cluster) -> list[str]:
    live = state.asks.keys() & budget.added
    return sorted(key for key in live if state.apps[state.asks[key].spec.app].spec.partition == budget.partition)


def _as_reported(node: AddNode, state: Cluster) -> AddNode:
    """An operator's drain is no business of the manager's."""
    drain = state.partitions[node.partition].drains.get(node.id)
    return replace(node, drained=drain.drained_by_manager) if drain and drain.in_force else node


def _node_facts(node: AddNode) -> tuple[object, ...]:
    return nonzero(node.capacity), node.labels, node.drained, node.taints, node.partition, node.devices


def _differences(kind: str, managers: Mapping[str, object], schedulers: Mapping[str, object]) -> Iterator[str]:
    if managers == schedulers:
        return
    for name in sorted(managers.keys() | schedulers.keys()):
        if managers.get(name) != schedulers.get(name):
            known, kept = managers.get(name, "nothing"), schedulers.get(name, "nothing")
            yield f"{kind} {name}: the manager has {known}, the scheduler {kept}"
