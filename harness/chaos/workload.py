"""Makes up a resource manager's next step, from what that manager knows."""

from collections.abc import Callable
from itertools import count
from typing import Any

from msgspec.structs import replace

from ...events.commands import FORCE_TAG
from ...events.quantities import format_amount
from ...events.resources import VCORE, Resources, times, total_of
from ...policy.state import FINISHED
from ..scenario.format import (
    AppItem,
    AskItem,
    ForeignItem,
    GangItem,
    GroupItem,
    NodeChange,
    NodeItem,
    Quantities,
    Step,
)
from ..scenario.manager import SimulatedManager, Task
from .configs import Configs, Theme
from .dice import Dice

RACK = "rack"
_RACKS = ("r1", "r2")
_MOST_TASKS = 40
_MOST_NODES = 5


def written(resources: Resources) -> Quantities:
    texts = {kind: format_amount(kind, amount) for kind, amount in resources.items()}
    return {kind: int(text) if text.isdigit() else text for kind, text in texts.items()}


def as_item(task: Task, **changes: Any) -> AskItem:
    """The step item that would ask for this task again."""
    spec = task.spec
    same = ("priority", "task_group", "placeholder", "required_node", "originator", "preempt_self", "preempt_other")
    selector = dict(spec.constraints.node_selector) if spec.constraints else {}
    fields = {name: getattr(spec, name) for name in same}
    return replace(AskItem(spec.key, spec.app, written(spec.resources), node_selector=selector, **fields), **changes)


class Workload:
    def __init__(self, dice: Dice, theme: Theme, configs: Configs, manager: SimulatedManager) -> None:
        self._dice, self._configs, self._manager = dice, configs, manager
        self._names = configs.names
        self._serial = count(1)
        self._calm = True
        self._theme = theme
        self._kinds = [VCORE, *(kind for kind in self._names.units if kind != VCORE and dice.chance(0.35))]
        self._odd = dice.one_of(0.0, 0.08, 0.2)  # How often an ask has each of the rarer fields.
        self._priorities = dice.one_of((0,), (0, 0, 5, 10), (0, 5))
        self._next: list[Step] = []
        self._seen: dict[str, AskItem] = {}
        self._lost_nodes: dict[str, tuple[NodeItem, list[AskItem]]] = {}
        usual = {self._app: 6, self._asks: 6, self._wait: 12, self._confirm: 14, self._release: 6}
        optional = {self._gang: 7, self._resize: 2, self._again: 3, self._running_work: 2, self._foreign: 1}
        optional |= {self._lose_node: 2, self._change_node: 2, self._remove_app: 2, self._reload: 3}
        optional |= {self._give_back: 1, self._force: 1}
        self._moves: dict[Callable[[], Step | None], float] = {move: float(weight) for move, weight in usual.items()}
        self._moves |= {move: weight * dice.one_of(0, 1, 1, 2) for move, weight in optional.items()}
        if theme.gangs:
            self._moves |= {self._gang: 12, self._app: 3, self._asks: 2}
        if theme.preemption:
            self._moves |= {self._release: 2, self._wait: 14, self._app: 10, self._confirm: 8, self._asks: 4}
        if theme is Theme.QUOTAS:
            self._moves |= {self._reload: 6, self._release: 3}
        self._moves[self._members] = self._moves[self._gang]
        self._moves[self._add_node] = 0.5 + self._moves[self._lose_node]

    def first_step(self) -> Step:
        if self._theme.preemption or self._theme is Theme.QUOTAS:
            hog = replace(self._new_app(), queue=self._names.queues[0])
            fill = [replace(self._ask(hog.id), count=5, priority=0, resources=written(self._size(1, 2))) for _ in "ab"]
            self._next += [Step(apps=[hog]), Step(asks=fill)]
        tight = self._theme.gangs or self._theme.preemption
        return Step(nodes=[self._node() for _ in range(self._dice.randint(1, 3 if tight else 4))])

    def lose_partition(self) -> list[Step]:
        """A reload takes the partition away, and the next brings it back."""
        self._next.clear()
        elsewhere = {"partitions": [{"name": "elsewhere", "queues": [{"name": "root"}]}]}
        return [Step(config=elsewhere), Step(config=self._configs.first), self.first_step()]

    def next_step(self, calm: bool) -> Step:
        """`calm` says that no message is lost or on its way, so the manager's picture is up to date."""
        self._calm = calm
        step = self._next.pop(0) if self._next and self._dice.chance(0.9) else None
        while step is None:
            step = self._dice.weighted(self._moves)()
        self._seen |= {key: as_item(task) for key, task in self._manager.tasks.items() if key not in self._seen}
        return step

    def _name(self, prefix: str) -> str:
        return f"{prefix}{next(self._serial)}"

    def _size(self, *cores: int) -> Resources:
        units = self._names.units
        size = {kind: units[kind] * self._dice.one_of(0, 1, 1, 2) for kind in self._kinds}
        return {kind: amount for kind, amount in size.items() if amount} | {
            VCORE: units[VCORE] * self._dice.choice(cores)
        }

    def _capacity(self) -> Quantities:
        return written({kind: self._names.units[kind] * self._dice.one_of(2, 4, 4, 6, 8) for kind in self._kinds})

    def _node(self) -> NodeItem:
        labels = {RACK: self._dice.choice(_RACKS)} if self._dice.chance(0.9) else {}
        return NodeItem(self._name("n"), self._capacity(), attributes=labels)

    def _tasks(self, *statuses: str) -> list[Task]:
        return [task for task in self._manager.tasks.values() if task.status in statuses]

    def _live_apps(self) -> list[str]:
        return [id for id, job in self._manager.jobs.items() if job.state not in FINISHED]

    def _new_app(self) -> AppItem:
        dice, names = self._dice, self._names
        finished = [id for id, job in self._manager.jobs.items() if job.state in FINISHED]
        return AppItem(
            id=dice.choice(finished) if finished and self._calm and dice.chance(0.2) else self._name("job"),
            queue=dice.choice(names.queues) if dice.chance(0.95) else dice.one_of("root.none", "root", ""),
            user=dice.choice(names.users),
            groups=tuple(dice.some(names.groups, 2)),
            tags={"namespace": dice.choice(names.queues).rpartition(".")[2]} if dice.chance(0.3) else {},
            time_limit=dice.one_of(0, 30, 100, 600),
        )

    def _ask(self, app: str, **fields: Any) -> AskItem:
        dice, nodes = self._dice, list(self._manager.nodes)
        return AskItem(
            self._name("k"),
            app,
            written(self._size(1, 1, 1, 2, 2, 3, 4)),
            priority=dice.choice(self._priorities),
            required_node=dice.choice(nodes) if nodes and "node" not in fields and dice.chance(self._odd) else "",
            originator=dice.chance(self._odd),
            preempt_self=not dice.chance(self._odd),
            preempt_other=not dice.chance(self._odd),
            node_selector={RACK: dice.choice(_RACKS)} if dice.chance(self._odd) else {},
            **fields,
        )

    def _app(self) -> Step | None:
        if len(self._manager.tasks) > _MOST_TASKS:
            return None
        app = self._new_app()
        self._next.append(Step(asks=[self._ask(app.id, count=self._dice.one_of(None, 2, 3, 5))]))
        if self._theme.preemption and self._dice.chance(0.6):
            self._next.append(Step(wait=31))
        return Step(apps=[app])

    def _asks(self) -> Step | None:
        apps = self._live_apps() if self._dice.chance(0.95) else list(self._manager.jobs)
        if not apps or len(self._manager.tasks) > _MOST_TASKS:
            return None
        return Step(asks=[self._ask(app, count=self._dice.one_of(None, None, 2)) for app in self._dice.some(apps, 3)])

    def _gang(self) -> Step | None:
        if len(self._manager.tasks) > _MOST_TASKS:
            return None
        dice, app = self._dice, self._new_app()
        shapes = {name: (dice.randint(1, 3), self._size(1, 1, 2, 3)) for name in dice.one_of("w", "w", "dw")}
        groups = [GroupItem(name, members, written(size)) for name, (members, size) in shapes.items()]
        same_rack = dice.chance(0.25)
        app.gang = GangItem(
            total=written(total_of(times(size, members) for members, size in shapes.values())),
            style=dice.one_of("Hard", "Soft"),
            timeout=dice.one_of(10, 20, 20, 60, 60, 0) if dice.chance(0.95) else "never",
            groups=groups if dice.chance(0.7) else [],
            same_label=RACK if same_rack else "",
            same_label_required=same_rack and dice.chance(0.6),
        )
        rank = dice.choice(self._priorities)
        placeholders = [AskItem(self._name("ph"), app.id, g.resources, g.count, rank, g.name, True) for g in groups]
        self._next += [Step(asks=placeholders)] if dice.chance(0.8) else [Step(asks=[item]) for item in placeholders]
        return Step(apps=[app])

    def _members(self) -> Step | None:
        """Real asks for a gang: mostly once its placeholders are placed, and mostly of their size."""
        dice = self._dice
        statuses = ("allocated",) if dice.chance(0.85) else ("allocated", "pending", "releasing")
        placeholders = [task for task in self._tasks(*statuses) if task.spec.placeholder]
        if not placeholders or len(self._manager.tasks) > _MOST_TASKS + 10:
            return None
        app = dice.choice(placeholders).spec.app
        members = []
        for task in dice.some([task for task in placeholders if task.spec.app == app], 6):
            member = self._ask(app, task_group=task.spec.task_group, count=2 if dice.chance(0.15) else None)
            members.append(replace(member, resources=written(task.spec.resources)) if dice.chance(0.75) else member)
        if dice.chance(0.2):
            members.append(self._ask(app, task_group=dice.choice("dw")))  # Its group may have no placeholder.
        return Step(asks=members)

    def _resize(self) -> Step | None:
        tasks = self._dice.some(self._tasks("pending", "allocated", "releasing"), 1)
        return Step(asks=[as_item(tasks[0], resources=written(self._size(1, 2, 3)))]) if tasks else None

    def _again(self) -> Step | None:
        """Use a key once more: one that has ended, one that is live, or (wrongly) a live one in another application."""
        dice, apps = self._dice, self._live_apps()
        ended = [item for key, item in self._seen.items() if key not in self._manager.tasks and item.app in apps]
        if ended and dice.chance(0.8):
            return Step(asks=dice.some(ended[-6:], 3))
        tasks = dice.some(self._tasks("pending", "allocated"), 1)
        if not tasks or not self._calm:
            return None
        return Step(asks=[as_item(tasks[0], app=dice.choice(apps) if dice.chance(0.3) else tasks[0].spec.app)])

    def _running_work(self) -> Step | None:
        dice, nodes, apps = self._dice, list(self._manager.nodes), self._live_apps()
        if not nodes or not self._calm:
            return None
        if (pending := self._tasks("pending")) and not self._next and dice.chance(0.25):
            return Step(asks=[as_item(dice.choice(pending), node=dice.choice(nodes))])
        if apps and dice.chance(0.5):
            return Step(asks=[self._ask(dice.choice(apps), node=dice.choice(nodes))])
        app = self._new_app()
        self._next.append(Step(asks=[self._ask(app.id, node=dice.choice(nodes))]))
        return Step(apps=[replace(app, queue=dice.one_of(app.queue, "root.gone"), tags={FORCE_TAG: "true"})])

    def _foreign(self) -> Step | None:
        dice, manager = self._dice, self._manager
        if manager.foreign and dice.chance(0.5):
            return Step(release=dice.some(list(manager.foreign), 1))
        nodes = dice.some(list(manager.nodes), 1)
        return Step(foreign=[ForeignItem(self._name("f"), nodes[0], written(self._size(1, 2)))]) if nodes else None

    def _release(self) -> Step | None:
        tasks = self._tasks("allocated") if self._dice.chance(0.6) else self._tasks("pending", "allocated", "releasing")
        if tasks and self._dice.chance(0.3):
            app = self._dice.choice(tasks).spec.app
            tasks = [task for task in tasks if task.spec.app == app]
        return Step(release=[task.spec.key for task in self._dice.some(tasks, 4)]) if tasks else None

    def _confirm(self) -> Step | None:
        keys = self._manager.releasing()
        return Step(confirm="all" if self._dice.chance(0.5) else self._dice.some(keys, 2)) if keys else None

    def _force(self) -> Step | None:
        keys = self._dice.some(self._manager.releasing(), 1)
        return Step(force=keys) if keys else None

    def _give_back(self) -> Step | None:
        tasks = self._dice.some(self._tasks("allocated"), 2)
        return Step(return_asks=[task.spec.key for task in tasks]) if tasks else None

    def _wait(self) -> Step:
        return Step(wait=self._dice.one_of(1, 3, 10, 16, 25, 31, 31, 65) if self._dice.chance(0.97) else 310)

    def _reload(self) -> Step:
        return Step(config=self._configs.reload())

    def _remove_app(self) -> Step | None:
        apps = self._dice.some(list(self._manager.jobs), 1)
        if not apps:
            return None
        return Step(remove_app=apps[0]) if self._dice.chance(0.6) else Step(release_app=apps[0])

    def _change_node(self) -> Step | None:
        dice = self._dice
        if not self._manager.nodes:
            return None
        node = dice.choice(list(self._manager.nodes.values()))
        if node.drained or dice.chance(0.4):
            return Step(undrain=node.id) if node.drained else Step(drain=node.id)
        if dice.chance(0.7):
            return Step(resize_node=NodeChange(node.id, self._capacity()))
        return Step(resize_node=NodeChange(node.id, attributes={RACK: dice.choice(_RACKS)}))

    def _lose_node(self) -> Step | None:
        if not self._manager.nodes:
            return None
        node = self._dice.choice(list(self._manager.nodes.values()))
        work = [as_item(task, node=node.id) for task in self._tasks("allocated", "releasing") if task.node == node.id]
        self._lost_nodes[node.id] = NodeItem(node.id, written(node.capacity), attributes=node.labels), work
        return Step(remove_node=node.id)

    def _add_node(self) -> Step | None:
        """A new node, or a lost one that comes back: empty, or still running the work that was written off."""
        if not self._lost_nodes:
            return Step(nodes=[self._node()]) if len(self._manager.nodes) < _MOST_NODES else None
        node, work = self._lost_nodes.pop(self._dice.choice(list(self._lost_nodes)))
        if (work := [item for item in work if item.key not in self._manager.tasks]) and self._dice.chance(0.5):
            self._next.insert(0, Step(asks=work))
        return Step(nodes=[node])
