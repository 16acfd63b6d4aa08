"""A resource manager that knows only what it did itself and what notices told it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from ...events.commands import (
    FORCE_TAG,
    AddApp,
    AddAsk,
    AddForeign,
    AddNode,
    Command,
    Confirm,
    EndReconcile,
    ForceRelease,
    Reason,
    Release,
    ReleaseAll,
    RemoveApp,
    RemoveBudget,
    RemoveNode,
    ReturnAsk,
    SetBudget,
    SetShadow,
    UpdateNode,
)
from ...events.events import (
    Allocated,
    AppAdded,
    AppRemoved,
    AppState,
    AppStateChanged,
    AppUpdated,
    AskEnded,
    AskRequeued,
    Notice,
    Rejected,
    ReleaseRequested,
)
from ...events.resources import GPU
from ...state.model import FINISHED

RESTART_TAG = "scenario/on-member-loss"
_NEWS_OF_A_TASK = (Allocated, ReleaseRequested, AskRequeued, AskEnded)
_NODE_FIELDS = ("capacity", "labels", "taints", "drained", "devices")


class Task(msgspec.Struct, gc=False):
    spec: AddAsk
    created: int
    node: str = ""
    use: int = 0  # Unknown until a notice names it.
    reason: Reason | None = None  # Of a release that it has been asked for.
    stopped: bool = False  # It runs no more, but the scheduler has not yet said that it ended or waits again.
    devices: tuple[str, ...] | None = None  # Unknown until it is placed, and again once its GPUs are resized.

    @property
    def status(self) -> str:
        return "stopped" if self.stopped else "releasing" if self.reason else "allocated" if self.node else "pending"


class SimulatedJob(msgspec.Struct, gc=False):
    spec: AddApp
    created: int
    state: AppState = AppState.NEW
    queue: str = ""
    placeholders: dict[str, AddAsk] = {}  # All that it has asked for. Kept, like `lost`, only if it restarts whole.
    lost: dict[str, tuple[AddAsk, Reason]] = {}  # Members preempted or lost with a node, and not asked for again.


class SimulatedManager:
    def __init__(self) -> None:
        self.shadow = False
        self.partitions: list[str] = []
        self.nodes: dict[str, AddNode] = {}
        self.foreign: dict[str, AddForeign] = {}
        self.budgets: dict[str, SetBudget] = {}  # Each with all its keys, live or not.
        self.jobs: dict[str, SimulatedJob] = {}
        self.tasks: dict[str, Task] = {}
        self.attempts: set[str] = set()  # The applications that the scheduler has made for jobs.

    def releasing(self) -> list[str]:
        return sorted(key for key, task in self.tasks.items() if task.reason and not task.stopped)

    def sent(self, commands: Sequence[Command], rejected: Sequence[Rejected] | None, now: int) -> None:
        """Take in its own request. `rejected` is None if no answer came."""
        for command in _accepted(commands, rejected) if rejected else commands:
            match command:
                case AddAsk():
                    self._asked(command, now, answered=rejected is not None)
                case Confirm(key) | Release(key) | ReturnAsk(key) | ForceRelease(key):
                    self.foreign.pop(key, None)
                    if key in self.tasks:
                        self.tasks[key].stopped = True
                case AddApp(id) if rejected is not None or not self._is_live(id):
                    self.jobs.pop(id, None)
                    self.jobs[id] = SimulatedJob(command, now)
                case RemoveApp(id):
                    self.forget_job(id)
                case ReleaseAll(id):
                    self._stop(task for task in self.tasks.values() if task.spec.app == id)
                case AddNode(id):
                    self.nodes.setdefault(id, command)
                case UpdateNode(id) if id in self.nodes:
                    changes = {name: getattr(command, name) for name in _NODE_FIELDS}
                    self.nodes[id] = replace(self.nodes[id], **{n: v for n, v in changes.items() if v is not None})
                case RemoveNode(id):
                    self.nodes.pop(id, None)
                    self.foreign = {key: other for key, other in self.foreign.items() if other.node != id}
                    tenants = [task for task in self.tasks.values() if task.node == id and not task.stopped]
                    for task in tenants:
                        if not task.reason:
                            self._note_loss(task, Reason.NODE_REMOVED)
                    self._stop(tenants)
                case SetShadow(on):
                    self.shadow = on
                case AddForeign(key, node) if node in self.nodes:
                    self.foreign[key] = command
                case SetBudget(id, whole=True) if self.budgets.get(id, command).partition == command.partition:
                    self.budgets[id] = command
                case RemoveBudget(id):
                    self.budgets.pop(id, None)

    def hear(self, notices: Iterable[Notice]) -> None:
        """Notices about an ask may come twice and in any order: its use number says which are stale."""
        for notice in notices:
            if isinstance(notice, _NEWS_OF_A_TASK):
                task = self.tasks.get(notice.key)
                if task and notice.use >= task.use and notice.app == task.spec.app:
                    self._hear_of(task, notice)
            elif isinstance(notice, AppStateChanged) and notice.app in self.jobs:
                self.jobs[notice.app].state = notice.state
            elif isinstance(notice, AppAdded):
                self.jobs.setdefault(notice.app, SimulatedJob(notice.spec, notice.spec.created)).queue = notice.queue
            elif isinstance(notice, AppUpdated) and notice.app in self.jobs:
                self._hear_of_update(self.jobs[notice.app], notice)
            elif isinstance(notice, AppRemoved):
                self.forget_job(notice.app)

    def report(self) -> list[Command]:
        """All that it knows, to follow `BeginReconcile`. Ages are given for a scheduler that has lost its log."""
        live = {id: job for id, job in self.jobs.items() if job.state not in FINISHED}
        self.tasks = {
            key: task
            for key, task in self.tasks.items()
            if not task.stopped and task.spec.app in live and (not task.node or task.node in self.nodes)
        }
        running = {task.spec.app for task in self.tasks.values() if task.node}
        apps = [
            replace(job.spec, created=job.created, tags=job.spec.tags | ({FORCE_TAG: "true"} if id in running else {}))
            for id, job in live.items()
        ]
        asks = [
            replace(task.spec, node=task.node, created=task.created, devices=task.devices or ())
            for task in self.tasks.values()
        ]
        end = EndReconcile(tuple(self.nodes), tuple(self.jobs), (*self.tasks, *self.foreign), tuple(self.budgets))
        return [*self.nodes.values(), *apps, *asks, *self.foreign.values(), *self.budgets.values(), end]

    def keep_partitions(self, names: Iterable[str]) -> None:
        """Those of the configuration in force. Nodes and budgets go with their partition, and no notice says so."""
        self.partitions = list(names)
        self.budgets = {id: budget for id, budget in self.budgets.items() if budget.partition in self.partitions}
        if any(node.partition not in self.partitions for node in self.nodes.values()):
            self.nodes = {id: node for id, node in self.nodes.items() if node.partition in self.partitions}
            self.foreign = {key: other for key, other in self.foreign.items() if other.node in self.nodes}

    def nodes_for(self, app: str) -> list[str]:
        job = self.jobs.get(app)
        return [id for id, node in self.nodes.items() if job is None or node.partition == job.spec.partition]

    def uncover(self, key: str, but_in: Collection[str]) -> None:
        """It tells budgets only of the asks that it sends, and the scheduler has made this one."""
        for id, budget in self.budgets.items():
            if key in budget.added and id not in but_in:
                self.budgets[id] = replace(budget, added=tuple(each for each in budget.added if each != key))

    def forget_job(self, id: str) -> None:
        if self.jobs.pop(id, None):
            self.tasks = {key: task for key, task in self.tasks.items() if task.spec.app != id}

    def _is_live(self, id: str) -> bool:
        return id in self.jobs and self.jobs[id].state not in FINISHED

    def _asked(self, ask: AddAsk, now: int, answered: bool) -> None:
        if not answered and not (self._is_live(ask.app) and (not ask.node or ask.node in self.nodes_for(ask.app))):
            return
        if job := self._restarting_job(ask):
            job.lost.pop(ask.key, None)
            if ask.placeholder:
                job.placeholders[ask.key] = ask
        task = self.tasks.get(ask.key)
        if task is None or task.stopped or (answered and task.spec.app != ask.app):
            self.tasks[ask.key] = Task(ask, now, ask.node, devices=ask.devices or None)
        elif task.spec.app == ask.app:
            constraints, had = ask.constraints or task.spec.constraints, (task.node, task.spec.resources.get(GPU))
            task.spec = replace(task.spec, resources=ask.resources, constraints=constraints)
            is_moved = self.shadow and task.reason is None  # Another scheduler has placed it, whatever Muster did.
            if is_moved and ask.node and task.node not in ("", ask.node):
                task.use = 0  # That begins a new use, and the notice with its number may be lost.
            task.node = (ask.node or task.node) if is_moved else (task.node or ask.node)
            if ask.devices and ask.node == task.node:
                task.devices = ask.devices
            elif had != (task.node, ask.resources.get(GPU)):
                task.devices = None

    def _hear_of(self, task: Task, notice: Allocated | ReleaseRequested | AskRequeued | AskEnded) -> None:
        if task.use and notice.use > task.use:
            task.node, task.devices, task.reason, task.stopped = "", None, None, False
        task.use = notice.use
        if isinstance(notice, Allocated):
            task.node, task.devices = notice.node, notice.devices
        elif isinstance(notice, ReleaseRequested):
            task.reason, task.stopped = notice.reason, False  # Asked again, it answers again.
            if notice.reason is Reason.PREEMPTED:
                self._note_loss(task, notice.reason)
        elif isinstance(notice, AskEnded):
            del self.tasks[notice.key]

    def _hear_of_update(self, job: SimulatedJob, update: AppUpdated) -> None:
        """It reports the job as it is now, to a scheduler that may have lost its log."""
        if update.queue is not None:
            job.spec, job.queue = replace(job.spec, queue=update.queue), update.queue
        if update.time_limit_ms is not None:
            job.spec = replace(job.spec, time_limit_ms=update.time_limit_ms)
        for task in (task for task in self.tasks.values() if task.spec.app == update.app):
            if update.priority is not None:
                task.spec = replace(task.spec, priority=update.priority)
            if update.time_limit_ms is not None:
                task.spec = replace(task.spec, time_limit_ms=0)

    def _restarting_job(self, ask: AddAsk) -> SimulatedJob | None:
        """The job that restarts whole if it loses this ask."""
        job = self.jobs.get(ask.app) if ask.task_group else None
        return job if job and RESTART_TAG in job.spec.tags else None

    def _note_loss(self, task: Task, reason: Reason) -> None:
        if job := self._restarting_job(task.spec):
            job.lost[task.spec.key] = task.spec, reason

    @staticmethod
    def _stop(tasks: Iterable[Task]) -> None:
        for task in tasks:
            task.stopped = True


def _accepted(commands: Sequence[Command], rejected: Sequence[Rejected]) -> list[Command]:
    """Where a request names a thing twice, it is the later one that was refused."""
    refusals = Counter((refusal.kind, refusal.id) for refusal in rejected)
    kept = []
    for command in reversed(commands):
        match command:
            case AddAsk(key) | AddForeign(key):
                name = ("ask", key)
            case AddApp(id):
                name = ("app", id)
            case AddNode(id) | UpdateNode(id):
                name = ("node", id)
            case SetBudget(id):
                name = ("budget", id)
            case _:
                name = ("", "")
        if refusals[name]:
            refusals[name] -= 1
        else:
            kept.append(command)
    return kept[::-1]
