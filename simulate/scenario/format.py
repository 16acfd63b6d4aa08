"""What a scenario file may hold. docs/scenarios.md gives the meaning of each field."""

from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, Literal

from msgspec import Meta

from ...events.commands import DependencyKind
from ...events.config import DEFAULT_PARTITION
from ...events.errors import MusterError, quoted
from ...events.quantities import parse_amount_or_part
from ...events.resources import GPU, Resources
from .devices import Claim, DeviceItem
from .part import Name, ScenarioPart
from .rules import PodItem, TaintItem

MAX_ITEMS = 2_000_000  # Nodes, applications and asks in one file, with each `count` written out.
MAX_SECONDS = 366 * 86_400
START = 1_767_225_600_000  # 2026-01-01T00:00:00Z

Count = Annotated[int, Meta(ge=0, le=MAX_ITEMS)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
AttemptStatus = Literal["succeeded", "failed", "timed-out", "preempted", "cancelled"]
Quantities = dict[Name, str | int | float]


class StepFault(StrEnum):
    """What goes wrong while a step is played."""

    CRASH_BEFORE_COMMIT = "crash-before-commit"
    CRASH_AFTER_COMMIT = "crash-after-commit"
    CRASH_BETWEEN_NOTICES = "crash-between-notices"
    FAILOVER = "failover"
    DISK_FULL = "disk-full"
    DISK_ERROR = "disk-error"
    EXCEPTION = "exception"
    REQUEST_DOUBLED = "request-doubled"
    NOTICES_LOST = "notices-lost"
    NOTICES_LATE = "notices-late"
    NOTICES_DOUBLED = "notices-doubled"
    NOTICES_REORDERED = "notices-reordered"
    ACKS_LOST = "acks-lost"
    ACKS_LATE = "acks-late"
    ACKS_DOUBLED = "acks-doubled"
    ACKS_REORDERED = "acks-reordered"
    CRASH_IN_RECOVERY = "crash-in-recovery"
    CRASH_IN_RECONCILE = "crash-in-reconcile"
    REPORTS_REORDERED = "reports-reordered"
    LOG_LOST = "log-lost"
    CRASH_IN_SNAPSHOT = "crash-in-snapshot"


class Restart(StrEnum):
    """How a manager starts a whole gang again when it has lost a member."""

    IN_PLACE = "in-place"
    NEW_ATTEMPT = "new-attempt"


# The faults that go with one kind of step. The rest go with any request, and with `wait` and `jump`.
OWN_FAULTS: dict[str, tuple[StepFault, ...]] = {
    "confirm": (StepFault.ACKS_LOST, StepFault.ACKS_LATE, StepFault.ACKS_DOUBLED, StepFault.ACKS_REORDERED),
    "restart": (
        StepFault.CRASH_IN_RECOVERY,
        StepFault.CRASH_IN_RECONCILE,
        StepFault.REPORTS_REORDERED,
        StepFault.LOG_LOST,
    ),
    "snapshot": (StepFault.CRASH_IN_SNAPSHOT,),
}
COMMON_FAULTS = tuple(fault for fault in StepFault if not any(fault in own for own in OWN_FAULTS.values()))
REQUESTS = (
    *("nodes", "resize_node", "drain", "undrain", "remove_node", "apps", "remove_app", "asks", "foreign"),
    *("release", "release_app", "confirm", "return_asks", "force", "config", "shadow", "budgets", "remove_budget"),
    *("hold", "unhold", "update", "pause", "unpause", "jobs", "cancel_job", "requeue_job", "end_attempt"),
    "update_job",
)
HARNESS_ACTIONS = ("jump", "snapshot", "deliver", "reconcile", "settle", "finish")
ACTIONS = (*REQUESTS, "wait", "restart", *HARNESS_ACTIONS)


@lru_cache(maxsize=4096)
def _parsed(pairs: tuple[tuple[str, str | int | float], ...]) -> Resources:
    return {kind: parse_amount_or_part(kind, str(text)) for kind, text in pairs}


def amounts(quantities: Quantities) -> Resources:
    """In base units. Equal quantities share one object."""
    return _parsed(tuple(quantities.items()))


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _check(quantities: Quantities | None) -> None:
    try:
        amounts(quantities or {})
    except MusterError as error:
        raise ValueError(str(error)) from None  # msgspec adds the place to a ValueError.


def _check_capacity(capacity: Quantities | None) -> None:
    _check(capacity)
    if (gpus := amounts(capacity or {}).get(GPU, 0)) % 1:
        raise ValueError(f"{GPU} is {gpus}: a node has whole GPUs")


def _check_need(need: Quantities) -> None:
    _check(need)
    if (gpus := amounts(need).get(GPU, 0)) > 1 and gpus % 1:
        raise ValueError(f"{GPU} is {gpus}: ask for whole GPUs, or for part of one")


class NodeItem(ScenarioPart):
    id: Name
    capacity: Quantities
    count: Count | None = None
    attributes: dict[str, str] = {}
    drained: bool = False
    taints: list[TaintItem] = []
    partition: Name = DEFAULT_PARTITION
    devices: list[Name | DeviceItem] | None = None

    def __post_init__(self) -> None:
        _check_capacity(self.capacity)


class NodeChange(ScenarioPart):
    id: Name
    capacity: Quantities | None = None
    attributes: dict[str, str] | None = None
    taints: list[TaintItem] | None = None
    devices: list[Name | DeviceItem] | None = None

    def __post_init__(self) -> None:
        _check_capacity(self.capacity)


class GroupItem(ScenarioPart):
    name: Name
    count: Count
    resources: Quantities

    def __post_init__(self) -> None:
        _check_need(self.resources)


class GangItem(ScenarioPart):
    total: Quantities
    style: str = "Soft"
    timeout: Seconds | Literal["never"] = 0
    groups: list[GroupItem] = []
    same_label: str = ""
    same_label_required: bool = False
    direct: bool = False
    atomic: bool = False
    on_member_loss: Restart | None = None
    mixes_models: bool = False

    def __post_init__(self) -> None:
        _check(self.total)


class AppItem(ScenarioPart):
    id: Name
    count: Count | None = None
    queue: str = ""
    user: str = "someone"
    groups: tuple[str, ...] = ()
    tags: dict[str, str] = {}
    gang: GangItem | None = None
    time_limit: Seconds = 0
    partition: Name = DEFAULT_PARTITION


class AskItem(ScenarioPart):
    key: Name
    app: Name
    resources: Quantities
    count: Count | None = None
    priority: Priority = 0
    task_group: str = ""
    placeholder: bool = False
    required_node: str = ""
    originator: bool = False
    preempt_self: bool = True
    preempt_other: bool = True
    node: str = ""
    node_selector: dict[str, str] = {}
    pod: PodItem | None = None
    time_limit: Seconds = 0
    claims: list[Claim] = []
    claimed: dict[Name, Count] = {}
    devices: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        _check_need(self.resources)
        if self.devices and not self.node:
            raise ValueError("devices go only with node: they are those that running work has")
        if self.claimed and not self.claims:
            raise ValueError("claimed goes only with claims")
        for kind, count in self.claimed.items():
            if count > amounts(self.resources).get(kind, 0):
                raise ValueError(f"claimed has {count} of {quoted(kind)}, which resources must include")


class ForeignItem(ScenarioPart):
    key: Name
    node: Name
    resources: Quantities
    count: Count | None = None
    pod: PodItem | None = None
    devices: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        _check_need(self.resources)


class BudgetItem(ScenarioPart):
    id: Name
    allowed: Count
    covers: tuple[Name, ...] = ()
    partition: Name = DEFAULT_PARTITION


class _ControlItem(ScenarioPart, kw_only=True):
    by: str = "someone"
    reason: str = ""


class HoldItem(_ControlItem):
    app: Name
    operator: bool = False


class UpdateItem(_ControlItem):
    app: Name
    priority: Priority | None = None
    time_limit: Seconds | None = None
    queue: Name | None = None
    operator: bool = False


class PauseItem(_ControlItem):
    queue: Name
    partition: Name = DEFAULT_PARTITION


class DrainItem(_ControlItem):
    node: Name
    after: Seconds = 0
    lasts: Seconds | None = None
    device: Name | None = None

    def __post_init__(self) -> None:
        if self.device and (self.after or self.lasts is not None):
            raise ValueError("a device is drained at once and until undrain: leave out after and lasts")


class UndrainItem(_ControlItem):
    node: Name
    device: Name | None = None


class DependencyItem(ScenarioPart):
    job: Count = 0
    on_end: DependencyKind = DependencyKind.SUCCESS
    index: Count | None = None
    delay: Seconds = 0

    def __post_init__(self) -> None:
        if not self.job and self.on_end is not DependencyKind.SINGLETON:
            raise ValueError("needs `job`, unless on_end is singleton")


class JobItem(ScenarioPart):
    number: Count
    resources: Quantities
    name: str = ""
    queue: str = ""
    user: str = "someone"
    members: Count = 1
    gather_timeout: Seconds = 0
    priority: Priority = 0
    time_limit: Seconds = 0
    indexes: tuple[Count, ...] = ()
    throttle: Count = 0
    after: tuple[DependencyItem, ...] = ()
    begin_in: Seconds = 0
    retries: Count = 0
    title: str = ""
    numbered: bool = False
    either: bool = False
    keeps_waiting: bool = False

    def __post_init__(self) -> None:
        _check_need(self.resources)


class JobChange(ScenarioPart):
    job: Count
    title: str | None = None
    throttle: Count | None = None
    begin_in: Seconds | None = None
    after: tuple[DependencyItem, ...] | None = None
    either: bool = False
    by: str = "someone"

    def __post_init__(self) -> None:
        if self.either and self.after is None:
            raise ValueError("either goes only with after")


class ElementsItem(ScenarioPart):
    job: Count
    indexes: tuple[Count, ...] = ()


class AttemptItem(ScenarioPart):
    job: Count
    status: AttemptStatus = "succeeded"
    index: Count | None = None
    attempt: Count = 1


class Step(ScenarioPart):
    """Exactly one of `ACTIONS` is set."""

    nodes: list[NodeItem] | None = None
    resize_node: NodeChange | None = None
    drain: Name | DrainItem | None = None  # A bare name is the manager's own word; the item is an operator's.
    undrain: Name | UndrainItem | None = None
    remove_node: Name | None = None
    apps: list[AppItem] | None = None
    remove_app: Name | None = None
    asks: list[AskItem] | None = None
    foreign: list[ForeignItem] | None = None
    budgets: list[BudgetItem] | None = None
    remove_budget: Name | None = None
    release: list[Name] | None = None
    release_app: Name | None = None
    confirm: list[Name] | Literal["all"] | None = None
    return_asks: list[Name] | None = None
    force: list[Name] | None = None
    hold: HoldItem | None = None
    unhold: HoldItem | None = None
    update: UpdateItem | None = None
    pause: PauseItem | None = None
    unpause: PauseItem | None = None
    jobs: list[JobItem] | None = None
    cancel_job: ElementsItem | None = None
    requeue_job: ElementsItem | None = None
    end_attempt: AttemptItem | None = None
    update_job: JobChange | None = None
    config: dict[str, Any] | str | None = None
    shadow: bool | None = None
    wait: Seconds | None = None
    restart: bool | None = None
    jump: Annotated[float, Meta(ge=-MAX_SECONDS, le=MAX_SECONDS)] | None = None
    snapshot: bool | None = None
    deliver: bool | None = None
    reconcile: bool | None = None
    settle: bool | None = None
    finish: bool | None = None

    down: Seconds = 0
    fault: StepFault | None = None
    at: Count = 0
    expect: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        given = [name for name in ACTIONS if getattr(self, name) is not None]
        if not given:
            raise ValueError(f"a step needs one of: {', '.join(ACTIONS)}")
        if len(given) > 1:
            raise ValueError(f"a step does one thing, but this has {' and '.join(given)}: start each with a dash")
        action = given[0]
        if getattr(self, action) is False and action != "shadow":
            raise ValueError(f"{action} can only be true")
        if self.down and action != "restart":
            raise ValueError("down goes only with restart")
        if self.fault and self.fault not in faults_for(action):
            raise ValueError(f"the fault {quoted(self.fault.value)} does not go with {action}")

    @property
    def action(self) -> str:
        return next(name for name in ACTIONS if getattr(self, name) is not None)

    @property
    def size(self) -> int:
        items = self.nodes or self.apps or self.asks or self.foreign or ()
        members = sum(job.members for job in self.jobs or ())
        return members + sum(1 if item.count is None else item.count for item in items)


def faults_for(action: str) -> tuple[StepFault, ...]:
    common = COMMON_FAULTS if action in (*REQUESTS, "wait", "jump") else ()
    return common + OWN_FAULTS.get(action, ())


class Scenario(ScenarioPart, kw_only=True):
    about: str = ""
    partial: bool = False
    checks: bool = False
    config: dict[str, Any] | str
    steps: list[Step]

    @property
    def needs_harness(self) -> bool:
        """Whether it injects faults or asks for the fault harness's checks."""
        return self.checks or any(step.fault or step.down or step.action in HARNESS_ACTIONS for step in self.steps)
