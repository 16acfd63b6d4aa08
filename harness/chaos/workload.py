"""Makes up a resource manager's next step, from what that manager knows."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from msgspec.structs import replace

from ...events.commands import FORCE_TAG, AddNode
from ...events.config import DEFAULT_PARTITION
from ...events.resources import GPU, VCORE, times, total_of
from ...simulate.scenario.format import (
    AppItem,
    AskItem,
    BudgetItem,
    ForeignItem,
    GangItem,
    GroupItem,
    Restart,
    Step,
    StepFault,
)
from ...simulate.scenario.manager import SimulatedManager, Task
from ...state.model import FINISHED, Cluster
from . import atomic_gangs, restarts
from .configs import Configs, Theme
from .contests import Contests
from .control_moves import ControlMoves
from .device_moves import DeviceMoves
from .dice import Dice
from .extras import Extra
from .gpu_contests import GpuContest
from .gpu_shapes import GpuShapes
from .items import as_item, written
from .job_moves import JobMoves, WiderJobMoves
from .node_moves import NodeMoves
from .shapes import RACK, Groups, Shapes

_MOST_TASKS = 40
_LONG_LIMITS = (100, 300, 600, 900, 2000, 3000, 9000)  # Seconds. Most work ends within them, so promises must hold.


def _limits_of(theme: Theme) -> tuple[int, ...]:
    return _LONG_LIMITS if theme is Theme.BACKFILL else (30, 100, 600)


class ChaosWorkload:
    def __init__(
        self, dice: Dice, theme: Theme, extras: set[Extra], configs: Configs, manager: SimulatedManager
    ) -> None:
        self._dice, self._configs, self._manager = dice, configs, manager
        self._names = configs.names
        self._serial = count(1)
        self._calm = True
        self._theme, self._extras = theme, extras
        gpus = GpuShapes(dice, extras, self._names) if Extra.DEVICES in extras else None
        self._shapes = gpus or Shapes(dice, extras, self._names.units)
        self._devices = gpus and DeviceMoves(dice, manager, gpus.has_claims)
        self._odd = dice.one_of(0.0, 0.08, 0.2)  # How often an ask has each of the rarer fields.
        self._priorities = dice.one_of((0,), (0, 0, 5, 10), (0, 5))
        self._busy_queues = dice.one_of(1, 2, 4)
        self._next: list[Step] = []
        self._nodes = NodeMoves(dice, theme, extras, self._shapes, manager, self._next)
        self._seen: dict[str, AskItem] = {}
        usual = {self._app: 6, self._asks: 6, self._wait: 12, self._confirm: 14, self._release: 6}
        optional = {self._gang: 7, self._resize: 2, self._again: 3, self._running_work: 2, self._foreign: 1}
        optional |= {self._nodes.lose: 2, self._nodes.change: 2, self._remove_app: 2, self._reload: 3}
        optional |= {self._give_back: 1, self._force: 1}
        self._moves: dict[Callable[[], Step | None], float] = {move: float(weight) for move, weight in usual.items()}
        self._moves |= {move: weight * dice.one_of(0, 1, 1, 2) for move, weight in optional.items()}
        if theme.gangs:
            self._moves |= {self._gang: 12, self._app: 3, self._asks: 2}
        if theme.preemption:
            self._moves |= {self._release: 2, self._wait: 14, self._app: 10, self._confirm: 8, self._asks: 4}
        if theme is Theme.QUOTAS:
            self._moves |= {self._reload: 6, self._release: 3}
        if theme is Theme.BACKFILL:
            self._moves = {move: weight / 3 for move, weight in self._moves.items()}
            self._moves |= {self._batch: 8, self._gang: 3, self._wait: 6, self._confirm: 8, self._release: 6}
            self._odd, self._priorities = self._odd / 4, dice.one_of((0,), (0,), (0, 0, 0, 5))
        if extras & {Extra.UNLIKE_GANGS, Extra.RESTARTS, Extra.ATOMIC_GANGS}:
            self._moves[self._gang] = max(self._moves[self._gang], 7)
        if Extra.RESTARTS in extras:
            self._moves[self._nodes.lose] = 3
        if Extra.PARTITIONS in extras:
            self._moves[self._reload] = max(self._moves[self._reload], 3)
        if Extra.ATOMIC_GANGS in extras:
            self._moves[self._later_member] = 10
        if Extra.BUDGETS in extras:
            self._moves[self._budget] = 9
        if Extra.SHADOW in extras:
            self._moves |= {self._switch_shadow: 7, self._placements_in_shadow: 15}
        if Extra.CONTROLS in extras:
            controls = ControlMoves(dice, self._names, manager, self._next, _limits_of(theme))
            self._moves |= {move: dice.one_of(0, 3, 3, 6) for move in controls.moves} | {controls.undo: 6}
        if self._devices:
            self._moves[self._devices.drain] = dice.one_of(0, 2, 4)
            self._moves[self._nodes.change] += dice.one_of(0, 2)
        self._moves[self._members] = self._moves[self._gang]
        self._moves[self._nodes.add] = 0.5 + self._moves[self._nodes.lose]

    def add_jobs(self, state: Callable[[], Cluster], wider: bool) -> None:
        kind = WiderJobMoves if wider else JobMoves
        self._moves |= kind(self._dice, self._names, self._shapes, state, _limits_of(self._theme)).moves

    def with_devices(self, step: Step) -> Step:
        return self._devices.completed(step) if self._devices else step

    def first_step(self) -> Step:
        hog = replace(self._new_app(), queue=self._names.queues[0], partition=DEFAULT_PARTITION)
        if self._theme.preemption and Extra.RESTARTS in self._extras:
            for _ in range(3):
                gang = self._gang_steps(replace(hog, id=self._name("job")), self._shapes.gang([]), rank=0)
                self._next += [*gang, Step(confirm="all")]
        elif self._theme.preemption or self._theme is Theme.QUOTAS:
            sizes = [written(self._shapes.size(1, 2)) for _ in "ab"]
            fill = [replace(self._ask(hog.id), count=5, priority=0, resources=size) for size in sizes]
            self._next += [Step(apps=[hog]), Step(asks=fill)]
            if Extra.BUDGETS in self._extras:
                keys = [f"{item.key}-{number}" for item in fill for number in range(1, 6)]
                self._next.append(Step(budgets=[self._budget_over(keys, DEFAULT_PARTITION)]))
        return self._nodes.for_new_partitions()

    def last_steps(self) -> Iterator[Step]:
        """Now and then the cluster is left to a contest that chance seldom brings, or a gang loses a node."""
        if self._theme.preemption and Extra.RESTARTS in self._extras and self._dice.chance(0.6):
            yield from self._rival_gangs()
        elif Extra.BUDGETS in self._extras and self._dice.chance(0.7):
            yield from self._preemptors_against_a_budget()
        elif Extra.RESTARTS in self._extras and self._dice.chance(0.5):
            hosts = [task.node for task in self._tasks("allocated") if task.spec.task_group]
            yield from (Step(remove_node=node) for node in self._dice.some(hosts, 1))
        elif (nodes := self._default_nodes()) and self._dice.chance(0.2):
            yield from self._two_equal_queues({"muster.preemption.budgets": "prefer"})
            yield from Contests(self._dice, nodes, self._names.queues, self._name).one()

    def gpu_contest(self) -> Iterator[Step]:
        assert isinstance(self._shapes, GpuShapes)
        contest = GpuContest(self._dice, self._shapes, self._names.queues, self._name)
        yield from (Step(remove_node=node.id) for node in self._default_nodes())
        yield Step(nodes=contest.nodes())
        yield from self._two_equal_queues(contest.properties())
        if self._devices and self._dice.chance(0.3):
            yield self._devices.drain()
        yield from contest.steps(total_of(self._nodes.capacities(DEFAULT_PARTITION)).get(GPU, 0))

    def _default_nodes(self) -> list[AddNode]:
        return [node for node in self._manager.nodes.values() if node.partition == DEFAULT_PARTITION]

    def _two_equal_queues(self, properties: dict[str, str]) -> Iterator[Step]:
        yield from (Step(remove_app=id) for id in self._live_apps())
        capacity = total_of(self._nodes.capacities(DEFAULT_PARTITION))
        yield Step(config=self._configs.halved(int(capacity.get(VCORE, 0)), properties))

    def _preemptors_against_a_budget(self) -> Iterator[Step]:
        """One queue fills the nodes, the other reclaims its half, and later the budget is eased."""
        dice = self._dice
        yield from self._two_equal_queues({"muster.preemption.budgets": dice.one_of("prefer", "enforce")})
        nodes = self._default_nodes()
        halves = [written({VCORE: max(node.capacity.get(VCORE, 0) // 2, 1)}) for node in nodes * 2]
        queues = self._names.queues
        hog, rival = (AppItem(self._name("job"), queue=queue) for queue in (queues[0], queues[:2][-1]))
        fill = [AskItem(self._name("k"), hog.id, half) for half in halves]
        budget = self._budget_over([item.key for item in fill], DEFAULT_PARTITION)
        yield from (Step(apps=[hog, rival]), Step(asks=fill), Step(budgets=[budget]))
        yield Step(asks=[AskItem(self._name("k"), rival.id, half) for half in dice.some(halves, 3)])
        yield from (Step(wait=65), Step(budgets=[replace(budget, allowed=budget.allowed + 1)]), Step(wait=31))
        yield Step(confirm="all", fault=StepFault.ACKS_REORDERED)

    def _rival_gangs(self) -> Iterator[Step]:
        """They restart whole, have guarantees and do not both fit."""
        yield from self._two_equal_queues({})
        capacities = self._nodes.capacities(DEFAULT_PARTITION)
        for queue in self._names.queues[:2]:
            rival = replace(self._new_app(), id=self._name("job"), queue=queue, partition=DEFAULT_PARTITION)
            yield from self._gang_steps(rival, self._shapes.large_gang(capacities), rank=0)
            yield Step(confirm="all")

    def lose_partition(self) -> Iterator[Step]:
        """A reload takes the partition away, and the next brings it back."""
        self._next.clear()
        elsewhere = {"partitions": [{"name": "elsewhere", "queues": [{"name": "root"}]}]}
        yield Step(config=elsewhere)
        self._nodes.forget_partitions()
        yield Step(config=self._configs.first)
        yield self.first_step()

    def next_step(self, calm: bool) -> Step:
        """`calm` says that no message is lost or on its way, so the manager's picture is up to date."""
        self._calm = calm
        if (nodes := self._nodes.for_new_partitions()).nodes:
            self._next.insert(0, nodes)
        if calm and not self._next and (due := restarts.due(self._manager)) and self._dice.chance(0.5):
            self._next += restarts.steps(self._manager, due[0])
        step = self._next.pop(0) if self._next and self._dice.chance(0.9) else None
        while step is None:
            step = self._dice.weighted(self._moves)()
        self._seen |= {key: as_item(task.spec) for key, task in self._manager.tasks.items() if key not in self._seen}
        return step

    def _name(self, prefix: str) -> str:
        return f"{prefix}{next(self._serial)}"

    def _tasks(self, *statuses: str) -> list[Task]:
        return [task for task in self._manager.tasks.values() if task.status in statuses]

    def _own(self, tasks: list[Task]) -> list[Task]:
        """Without those that the scheduler has made for jobs."""
        return [task for task in tasks if task.spec.app not in self._manager.attempts]

    def _live_apps(self) -> list[str]:
        """Those that the manager has made itself."""
        manager = self._manager
        return [id for id, job in manager.jobs.items() if job.state not in FINISHED and id not in manager.attempts]

    def _new_app(self) -> AppItem:
        dice, names = self._dice, self._names
        finished = [id for id, job in self._manager.jobs.items() if job.state in FINISHED and id.startswith("job")]
        return AppItem(
            id=dice.choice(finished) if finished and self._calm and dice.chance(0.2) else self._name("job"),
            queue=dice.choice(names.queues) if dice.chance(0.95) else dice.one_of("root.none", "root", ""),
            user=dice.choice(names.users),
            groups=tuple(dice.some(names.groups, 2)),
            tags={"namespace": dice.choice(names.queues).rpartition(".")[2]} if dice.chance(0.3) else {},
            time_limit=dice.one_of(0, *_limits_of(self._theme)),
            partition=self._nodes.some_partition(),
        )

    def _ask(self, app: str, **fields: Any) -> AskItem:
        dice, nodes = self._dice, self._manager.nodes_for(app)
        return AskItem(
            self._name("k"),
            app,
            written(self._shapes.size(1, 1, 1, 2, 2, 3, 4)),
            priority=dice.choice(self._priorities),
            required_node=dice.choice(nodes) if nodes and "node" not in fields and dice.chance(self._odd) else "",
            originator=dice.chance(self._odd),
            preempt_self=not dice.chance(self._odd),
            preempt_other=not dice.chance(self._odd),
            node_selector={RACK: dice.choice(self._shapes.racks)} if dice.chance(self._odd) else {},
            pod=self._shapes.pod(app),
            time_limit=dice.choice(_limits_of(self._theme)) if dice.chance(self._odd) else 0,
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

    def _batch(self) -> Step | None:
        """Jobs of one ask each, large and small, for few queues: the stuff of backfill."""
        if len(self._manager.tasks) > _MOST_TASKS // 2:
            return None
        dice, queues = self._dice, self._names.queues[: self._busy_queues]
        apps = [replace(self._new_app(), id=self._name("job"), queue=dice.choice(queues)) for _ in range(4)]
        asks = [replace(self._ask(app.id), resources=written(self._shapes.size(1, 1, 2, 3, 4))) for app in apps]
        self._next.append(Step(asks=asks))
        return Step(apps=apps)

    def _asks(self) -> Step | None:
        apps = self._live_apps() if self._dice.chance(0.95) else list(self._manager.jobs)
        if not apps or len(self._manager.tasks) > _MOST_TASKS:
            return None
        return Step(asks=[self._ask(app, count=self._dice.one_of(None, None, 2)) for app in self._dice.some(apps, 3)])

    def _gang(self) -> Step | None:
        if len(self._manager.tasks) > _MOST_TASKS:
            return None
        app = self._new_app()
        first, *rest = self._gang_steps(
            app, self._shapes.gang(self._nodes.capacities(app.partition)), self._dice.choice(self._priorities)
        )
        self._next += rest
        return first

    def _gang_steps(self, app: AppItem, shapes: Groups, rank: int) -> Iterator[Step]:
        dice = self._dice
        groups = [GroupItem(name, members, written(size)) for name, (members, size) in shapes.items()]
        same_rack = dice.chance(0.25)
        # Members may be asked for as they are, whether or not the gang says so.
        no_placeholders = Extra.NO_PLACEHOLDERS in self._extras and dice.chance(0.7)
        app.gang = GangItem(
            total=written(total_of(times(size, members) for members, size in shapes.values())),
            style=dice.one_of("Hard", "Soft"),
            timeout=dice.one_of(10, 20, 20, 60, 60, 0) if dice.chance(0.95) else "never",
            groups=groups if dice.chance(0.7) else [],
            same_label=RACK if same_rack else "",
            same_label_required=same_rack and dice.chance(0.6),
            direct=no_placeholders and dice.chance(0.7),
            on_member_loss=dice.choice(list(Restart)) if Extra.RESTARTS in self._extras else None,
        )
        if Extra.ATOMIC_GANGS in self._extras and dice.chance(0.6):
            members = [AskItem(self._name("k"), app.id, g.resources, g.count, rank, g.name) for g in groups]
            members = [replace(item, pod=self._shapes.pod(app.id)) for item in members]
            nodes = [id for id, node in self._manager.nodes.items() if node.partition == app.partition]
            spares = [self._ask(app.id, task_group=dice.choice(groups).name) for _ in range(dice.one_of(1, 2, 3))]
            yield from atomic_gangs.steps(dice, app, members, spares, nodes if self._calm else [])
            return
        app.gang.atomic = Extra.ATOMIC_GANGS in self._extras and dice.chance(0.3)
        yield Step(apps=[app])
        placeholders = [AskItem(self._name("ph"), app.id, g.resources, g.count, rank, g.name, True) for g in groups]
        if no_placeholders:
            placeholders = [replace(item, key=self._name("k"), placeholder=False) for item in placeholders]
        placeholders = [replace(item, pod=self._shapes.pod(app.id)) for item in placeholders]
        yield from [Step(asks=placeholders)] if dice.chance(0.8) else [Step(asks=[item]) for item in placeholders]
        if (
            app.gang.on_member_loss and not no_placeholders and dice.chance(0.7)
        ):  # A controller makes all its pods at once.
            yield Step(asks=[replace(item, key=self._name("k"), placeholder=False) for item in placeholders])

    def _members(self) -> Step | None:
        """Real asks for a gang: mostly once its placeholders are placed, and mostly of their size and constraints."""
        dice = self._dice
        statuses = ("allocated",) if dice.chance(0.85) else ("allocated", "pending", "releasing")
        placeholders = [task for task in self._tasks(*statuses) if task.spec.placeholder]
        if not placeholders or len(self._manager.tasks) > _MOST_TASKS + 10:
            return None
        app = dice.choice(placeholders).spec.app
        members = []
        for task in dice.some([task for task in placeholders if task.spec.app == app], 8):
            member = self._ask(app, task_group=task.spec.task_group, count=2 if dice.chance(0.15) else None)
            alike = replace(member, resources=written(task.spec.resources), pod=as_item(task.spec).pod)
            members.append(alike if dice.chance(0.75) else member)
        if dice.chance(0.2):
            members.append(self._ask(app, task_group=dice.choice("dw")))  # Its group may have no placeholder.
        return Step(asks=members)

    def _later_member(self) -> Step | None:
        steps = atomic_gangs.later_member(self._dice, self._manager, self._name("k"))
        self._next += steps[1:]
        return steps[0] if steps else None

    def _budget(self) -> Step | None:
        dice, known = self._dice, list(self._manager.budgets.values())
        if known and dice.chance(0.5):
            budget = dice.choice(known)
            if dice.chance(0.2):
                return Step(remove_budget=budget.id)
            return Step(budgets=[BudgetItem(budget.id, dice.one_of(0, 1, 2, 4), budget.added, budget.partition)])
        tasks = self._tasks("pending", "allocated", "releasing")
        keys = [task.spec.key for task in self._own(tasks)]
        return Step(budgets=[self._budget_over(keys, self._nodes.some_partition())]) if keys else None

    def _budget_over(self, keys: list[str], partition: str) -> BudgetItem:
        dice = self._dice
        share = dice.one_of(0.3, 0.6, 1.0)
        covered = tuple(key for key in keys if dice.chance(share))
        return BudgetItem(f"{partition}-{dice.choice('xyz')}", dice.one_of(0, 0, 1, 1, 2), covered, partition)

    def _resize(self) -> Step | None:
        tasks = self._dice.some(self._tasks("pending", "allocated", "releasing"), 1)
        if not tasks:
            return None
        spec = tasks[0].spec
        if self._dice.chance(0.3) and (pod := self._shapes.pod(spec.app)):
            return Step(asks=[as_item(spec, pod=pod)])
        return Step(asks=[as_item(spec, resources=written(self._shapes.size(1, 2, 3)))])

    def _again(self) -> Step | None:
        """Use a key once more: one that has ended, one that is live, or (wrongly) a live one in another application."""
        dice, apps = self._dice, self._live_apps()
        ended = [item for key, item in self._seen.items() if key not in self._manager.tasks and item.app in apps]
        if ended and dice.chance(0.8):
            return Step(asks=dice.some(ended[-6:], 3))
        tasks = dice.some(self._tasks("pending", "allocated"), 1)
        if not tasks or not self._calm or not self._own(tasks):
            return None
        return Step(asks=[as_item(tasks[0].spec, app=dice.choice(apps) if dice.chance(0.3) else tasks[0].spec.app)])

    def _running_work(self) -> Step | None:
        dice, manager = self._dice, self._manager
        if not manager.nodes or not self._calm:
            return None
        if (pending := self._tasks("pending")) and not self._next and dice.chance(0.25):
            return self._report_placed([dice.choice(pending)])
        node = dice.choice(list(manager.nodes.values()))
        apps = [id for id in self._live_apps() if manager.jobs[id].spec.partition == node.partition]
        if apps and dice.chance(0.5):
            return Step(asks=[self._ask(dice.choice(apps), node=node.id)])
        app = replace(self._new_app(), partition=node.partition, tags={FORCE_TAG: "true"})
        self._next.append(Step(asks=[self._ask(app.id, node=node.id)]))
        return Step(apps=[replace(app, queue=dice.one_of(app.queue, "root.gone"))])

    def _report_placed(self, tasks: list[Task]) -> Step | None:
        choices = [(task, self._manager.nodes_for(task.spec.app)) for task in self._own(tasks)]
        asks = [as_item(task.spec, node=self._dice.choice(nodes)) for task, nodes in choices if nodes]
        return Step(asks=asks) if asks else None

    def _switch_shadow(self) -> Step:
        if not self._manager.shadow and self._dice.chance(0.5):  # Work comes, and its delays pass, with no decision.
            app = self._new_app()
            self._next += [Step(apps=[app]), Step(asks=[self._ask(app.id, count=2)]), Step(wait=31)]
        return Step(shadow=not self._manager.shadow)

    def _placements_in_shadow(self) -> Step | None:
        """The scheduler in charge places what waits, and now and then moves what runs."""
        if not (self._manager.shadow and self._calm):
            return None
        tasks = self._tasks("pending" if self._dice.chance(0.9) else "allocated")
        return self._report_placed(self._dice.some(tasks, 3))

    def _foreign(self) -> Step | None:
        dice, manager = self._dice, self._manager
        if manager.foreign and dice.chance(0.5):
            return Step(release=dice.some(list(manager.foreign), 1))
        nodes = dice.some(list(manager.nodes), 1)
        if not nodes:
            return None
        key, size = self._name("f"), written(self._shapes.size(1, 2))
        return Step(foreign=[ForeignItem(key, nodes[0], size, pod=self._shapes.pod(key))])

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
