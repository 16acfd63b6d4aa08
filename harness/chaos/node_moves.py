"""Makes up the steps in which nodes come, change and go."""

from itertools import count

from ...events.config import DEFAULT_PARTITION
from ...events.resources import Resources
from ...simulate.scenario.format import AskItem, NodeChange, NodeItem, Step
from ...simulate.scenario.manager import SimulatedManager
from .configs import Theme
from .dice import Dice
from .extras import Extra
from .items import as_item, node_item, written
from .shapes import Shapes

_MOST_NODES = 5  # In a partition.


class NodeMoves:
    def __init__(
        self, dice: Dice, theme: Theme, extras: set[Extra], shapes: Shapes, manager: SimulatedManager, queue: list[Step]
    ) -> None:
        """`queue` holds the steps that the workload plays next."""
        self._dice, self._extras, self._shapes, self._manager, self._queue = dice, extras, shapes, manager, queue
        least = 3 if Extra.RACKS in extras else 2 if Extra.UNLIKE_GANGS in extras else 1
        self._first_count = least, max(3 if theme.gangs or theme.preemption else 4, least + 1)
        self._serial = count(1)
        self._partitions: list[str] = []  # Those that have been given nodes.
        self._lost: dict[str, tuple[NodeItem, list[AskItem]]] = {}

    def some_partition(self) -> str:
        """Mostly the default, so that work still competes."""
        return self._dice.choice([DEFAULT_PARTITION, *self._manager.partitions])

    def capacities(self, partition: str) -> list[Resources]:
        return [node.capacity for node in self._manager.nodes.values() if node.partition == partition]

    def forget_partitions(self) -> None:
        self._partitions = []

    def for_new_partitions(self) -> Step:
        new = [name for name in self._manager.partitions if name not in self._partitions]
        self._partitions = list(self._manager.partitions)
        return Step(nodes=[self._node(name) for name in new for _ in range(self._dice.randint(*self._first_count))])

    def change(self) -> Step | None:
        dice, shapes = self._dice, self._shapes
        if not self._manager.nodes:
            return None
        node = dice.choice(list(self._manager.nodes.values()))
        if node.drained or dice.chance(0.4):
            return Step(undrain=node.id) if node.drained else Step(drain=node.id)
        if Extra.TAINTS in self._extras and dice.chance(0.5):
            return Step(resize_node=NodeChange(node.id, taints=[] if node.taints else shapes.taints()))
        if dice.chance(0.7):
            return Step(resize_node=NodeChange(node.id, written(shapes.capacity())))
        return Step(resize_node=NodeChange(node.id, attributes=shapes.labels(node.id)))

    def lose(self) -> Step | None:
        if not self._manager.nodes:
            return None
        node = self._dice.choice(list(self._manager.nodes.values()))
        tenants = (task for task in self._manager.tasks.values() if task.node == node.id and not task.stopped)
        self._lost[node.id] = node_item(node), [as_item(task.spec, node=node.id) for task in tenants]
        return Step(remove_node=node.id)

    def add(self) -> Step | None:
        """A new node, or a lost one that comes back: empty, or still running the work that was written off."""
        if not self._lost:
            partition = self.some_partition()
            return Step(nodes=[self._node(partition)]) if len(self.capacities(partition)) < _MOST_NODES else None
        node, work = self._lost.pop(self._dice.choice(list(self._lost)))
        if (work := [item for item in work if item.key not in self._manager.tasks]) and self._dice.chance(0.5):
            self._queue.insert(0, Step(asks=work))
        return Step(nodes=[node])

    def _node(self, partition: str) -> NodeItem:
        id, shapes = f"n{next(self._serial)}", self._shapes
        capacity = written(shapes.capacity())
        return NodeItem(id, capacity, attributes=shapes.labels(id), taints=shapes.taints(), partition=partition)
