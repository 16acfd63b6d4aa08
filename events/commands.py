"""What a resource manager or an operator can ask of the scheduler.

Times are milliseconds since the epoch. Node ids, application ids and ask keys are unique across
partitions. A class's name is its name in the log.
"""

from enum import StrEnum

from .config import DEFAULT_PARTITION
from .constraints import Constraints, Taint
from .devices import Device
from .resources import Resources
from .value import Value

NEVER = -1
LOCAL_NODE = "localhost"  # The local manager's one node. Not the host's name, which may change while jobs run.
FORCE_TAG = "application.create.force"
JOB_TAG = "muster/job"  # A local job's id in the spool.
ATTEMPT_TAG = "muster/attempt"  # From 1. Each later attempt at a job is a new application under the same id.
NO_INDEX = -1  # That of the one element of a job that is not an array.
SUCCEEDED, FAILED, CANCELLED, TIMED_OUT, PREEMPTED = "succeeded", "failed", "cancelled", "timed-out", "preempted"


class Reason(StrEnum):
    """Why an ask ended or its release was requested."""

    STOPPED = "STOPPED_BY_RM"
    TIMEOUT = "TIMEOUT"
    PREEMPTED = "PREEMPTED_BY_SCHEDULER"
    REPLACED = "PLACEHOLDER_REPLACED"
    NODE_REMOVED = "NODE_REMOVED"
    APP_REMOVED = "APPLICATION_REMOVED"
    NOT_REPORTED = "NOT_REPORTED"


class TaskGroup(Value, frozen=True):
    name: str
    count: int
    resources: Resources


class Gang(Value, frozen=True):
    total: Resources  # What all its placeholders add up to.
    hard: bool = False
    timeout_ms: int = 0  # 0 is the default of 15 minutes; or NEVER.
    groups: tuple[TaskGroup, ...] = ()  # Where the manager knows them.
    same_label: str = ""  # A node label whose value all members should share.
    same_label_required: bool = False
    direct: bool = False  # Its members are asked for as they are, and gather as placeholders would.
    atomic: bool = False  # It is admitted whole in any queue, and waits there even if it is too large.
    mixes_models: bool = False  # Its members may have GPUs of different models.

    def has_member(self, task_group: str) -> bool:
        """Whether a real ask of this task group is part of the gang, rather than other work of its application."""
        return any(group.name == task_group for group in self.groups) if self.groups else bool(task_group)


class Outcome(Value, frozen=True):
    """How the work ended, which only the resource manager knows."""

    status: str  # succeeded, failed, cancelled or timed-out; for one attempt at a job, preempted too
    exit_code: int = 0
    message: str = ""
    at: int = 0  # When, if it is known. It is earlier than its turn if the service was down.
    peak_memory: int = 0  # In bytes,
    cpu_ms: int = 0  # where they were measured.


class DependencyKind(StrEnum):
    SUCCESS = "success"
    FAILURE = "failure"  # Any other end.
    ANY = "any"
    START = "start"  # It has started, or ended without.
    CORRESPONDING = "corresponding"  # Each element waits for the success of the other's with the same index.
    SINGLETON = "singleton"  # No job of its user with its title is older and unfinished, or running. `job` is 0.


class Dependency(Value, frozen=True):
    job: int
    on: DependencyKind = DependencyKind.SUCCESS
    index: int | None = None  # One element of an array. Else the array is judged once all of it has ended.
    delay_ms: int = 0  # After a start.


class _Command(Value, frozen=True, tag=True):
    pass


class LoadConfig(_Command, frozen=True):
    text: str  # A bare queues.yaml, never a wrapper, which might hold secrets.


class SetShadow(_Command, frozen=True):
    """In shadow mode nothing is decided and no saga runs: placements arrive as reports."""

    on: bool


class AddNode(_Command, frozen=True):
    """A known id is rejected, except while reconciling, when it is an update."""

    id: str
    capacity: Resources
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    drained: bool = False
    partition: str = DEFAULT_PARTITION
    attach_limits: dict[str, int] = {}  # By storage driver: how many volumes the node can attach.
    devices: tuple[Device, ...] | None = None  # None numbers its GPUs from 0. GPUs that a list lacks have no names.


class UpdateNode(_Command, frozen=True):
    """None leaves a field as it is. An unknown node is ignored."""

    id: str
    capacity: Resources | None = None
    labels: dict[str, str] | None = None
    taints: tuple[Taint, ...] | None = None
    drained: bool | None = None
    attach_limits: dict[str, int] | None = None
    devices: tuple[Device, ...] | None = None


class RemoveNode(_Command, frozen=True):
    id: str


class AddApp(_Command, frozen=True):
    """A live id is rejected, except while reconciling, when nothing changes."""

    id: str
    queue: str = ""
    user: str = ""
    groups: tuple[str, ...] = ()  # None given means one group, named like the user.
    tags: dict[str, str] = {}
    gang: Gang | None = None
    time_limit_ms: int = 0  # Of each allocation. Backfill plans with it; the manager enforces it.
    created: int = 0  # When it was made, if before it arrived here.
    partition: str = DEFAULT_PARTITION


class RemoveApp(_Command, frozen=True):
    id: str


class SetOutcome(_Command, frozen=True):
    app: str
    outcome: Outcome


class AddAsk(_Command, frozen=True):
    """Ask for resources or, with `node`, report work that already runs there.

    For a live key, other resources are a resize, other constraints replace the old, and a node
    places a pending ask. Sent without a node for a placed key, it has `Allocated` sent again.
    """

    key: str
    app: str
    resources: Resources
    task_group: str = ""
    placeholder: bool = False
    priority: int = 0
    node: str = ""
    required_node: str = ""
    originator: bool = False
    preempt_self: bool = True
    preempt_other: bool = True
    created: int = 0
    time_limit_ms: int = 0  # 0 is the application's.
    tags: dict[str, str] | None = None
    constraints: Constraints | None = None
    devices: tuple[str, ...] = ()  # With `node`: those that it has, if the manager knows.


class Release(_Command, frozen=True):
    """The manager stopped or withdrew it. For an allocation being released this is an acknowledgement."""

    key: str
    use: int = 0  # 0 is whichever use of the key is live.


class ReleaseAll(_Command, frozen=True):
    app: str


class Confirm(_Command, frozen=True):
    """Acknowledge a `ReleaseRequested`. Ignored unless it matches the outstanding one."""

    key: str
    use: int = 0  # 0, for managers without use numbers, matches any.
    reason: Reason | None = None


class ReturnAsk(_Command, frozen=True):
    """The manager could not start an allocation: make it pending again."""

    key: str
    use: int = 0


class ForceRelease(_Command, frozen=True):
    """An operator stands in for the acknowledgement that never came."""

    key: str
    operator: str = ""


class AddForeign(_Command, frozen=True):
    """Something that another scheduler placed. A known key is an update."""

    key: str
    node: str
    resources: Resources
    priority: int = 0
    static: bool = False
    tags: dict[str, str] | None = None
    constraints: Constraints | None = None
    devices: tuple[str, ...] = ()  # Its resources count them too.


class SetBudget(_Command, frozen=True):
    """Make or change a disruption budget. An ask that ends leaves it, and keys of no live ask are ignored."""

    id: str
    allowed: int  # How many more of its allocations may be evicted. Those being released are counted against this.
    added: tuple[str, ...] = ()  # Keys that it covers from now on,
    dropped: tuple[str, ...] = ()  # and that it covers no longer.
    whole: bool = False  # It covers no keys but `added`.
    partition: str = DEFAULT_PARTITION


class RemoveBudget(_Command, frozen=True):
    id: str


class BeginReconcile(_Command, frozen=True):
    """Hold timers and decisions while the manager reports what is true."""


class EndReconcile(_Command, frozen=True):
    """Lists all that the manager knows of; everything else is released."""

    nodes: tuple[str, ...] = ()
    apps: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # Asks and foreign allocations.
    budgets: tuple[str, ...] = ()


class SetAside(_Command, frozen=True):
    """Stop (or resume) deciding for an application. The scheduler sends it when deciding for one raises."""

    app: str
    error: str = ""  # Empty lets it back in.


class HoldApp(_Command, frozen=True):
    """Give it no more room, or with `on` false end that. What it has, it keeps."""

    app: str
    on: bool
    by: str = ""
    reason: str = ""
    as_operator: bool = False  # Only an operator ends an operator's hold.


class UpdateApp(_Command, frozen=True):
    """None leaves a thing as it is. A priority or a limit holds for all its asks, those to come too."""

    app: str
    priority: int | None = None
    time_limit_ms: int | None = None  # 0 is none.
    queue: str | None = None  # The full path of a leaf. Only before it has been given room.
    by: str = ""
    reason: str = ""
    as_operator: bool = False  # Only an operator raises a priority, or lengthens the limit of running work.


class PauseQueue(_Command, frozen=True):
    """Give no more room to it or to any queue below it, or with `on` false end that. Jobs are still accepted."""

    path: str
    on: bool
    by: str = ""
    reason: str = ""
    partition: str = DEFAULT_PARTITION


class DrainNode(_Command, frozen=True):
    """An operator's drain, which is apart from the manager's. It replaces the node's last one.

    One that starts later is a maintenance window: nothing is started there whose time limit reaches into it.
    """

    node: str
    start: int = 0  # Any time that has passed is at once.
    end: int | None = None  # None is until it is undrained.
    by: str = ""
    reason: str = ""


class EndDrain(_Command, frozen=True):
    """End an operator's drain, or call off a maintenance window."""

    node: str
    by: str = ""
    reason: str = ""


class DrainDevice(_Command, frozen=True):
    """Give it to nothing more, or with `on` false end that. What has it keeps it."""

    node: str
    device: str
    on: bool = True
    by: str = ""
    reason: str = ""


class AddJob(_Command, frozen=True):
    """Work that lasts across attempts. The scheduler makes an application for each attempt at each element.

    A repeat changes nothing. A live application with the same id and `JOB_TAG` becomes its present attempt.
    """

    number: int  # Above all before it, except while reconciling.
    app: AddApp  # Its id is the job's name, which may be empty.
    asks: tuple[AddAsk, ...]  # Each key is put after the application's id and a colon.
    indexes: tuple[int, ...] = ()  # Of an array, rising.
    throttle: int = 0  # The most elements that may be under way at once. 0 is any number.
    after: tuple[Dependency, ...] = ()
    begin: int = 0  # Its earliest start.
    retries: int = 0  # For each element, after it fails or times out.
    title: str = ""  # Free text, which other jobs may share.
    numbered: bool = False  # Each element has a job's number, so it takes as many as it has elements.
    either: bool = False  # One of `after` will do. Else all must be met.
    keeps_waiting: bool = False  # For dependencies that can never be met. Else it is cancelled.


class UpdateJob(_Command, frozen=True):
    """None leaves a thing as it is. What has started is not affected."""

    job: int
    title: str | None = None
    throttle: int | None = None
    begin: int | None = None
    after: tuple[Dependency, ...] | None = None
    either: bool = False  # Goes with `after`.
    by: str = ""


class SignalJob(_Command, frozen=True):
    """For the record: the manager has sent this signal."""

    job: int
    indexes: tuple[int, ...]
    signal: str
    target: str = ""  # Which of its processes, in the manager's words.
    by: str = ""


class NoteStep(_Command, frozen=True):
    """For the record: an attempt ran these tasks in its own room."""

    job: int
    index: int
    attempt: int
    step: int
    name: str
    tasks: int
    started: int
    outcome: Outcome


class CancelJob(_Command, frozen=True):
    """What waits ends at once. The manager is asked to stop what has started."""

    job: int
    indexes: tuple[int, ...] = ()  # None is all.
    by: str = ""
    reason: str = ""


class RequeueJob(_Command, frozen=True):
    """Give it another attempt, stopping the present one. For a whole array, only elements that ended badly get one."""

    job: int
    indexes: tuple[int, ...] = ()
    by: str = ""


class EndAttempt(_Command, frozen=True):
    """Its processes are gone. An attempt that is over already is ignored, and one that the log lacks is believed."""

    job: int
    index: int
    attempt: int
    outcome: Outcome


class ReportAttempt(_Command, frozen=True):
    """It runs on this node, though the log, having been lost or set back, may not say so."""

    job: int
    index: int
    attempt: int
    node: str


Command = (
    LoadConfig
    | SetShadow
    | AddNode
    | UpdateNode
    | RemoveNode
    | AddApp
    | RemoveApp
    | SetOutcome
    | AddAsk
    | Release
    | ReleaseAll
    | Confirm
    | ReturnAsk
    | ForceRelease
    | AddForeign
    | SetBudget
    | RemoveBudget
    | BeginReconcile
    | EndReconcile
    | SetAside
    | HoldApp
    | UpdateApp
    | PauseQueue
    | DrainNode
    | EndDrain
    | DrainDevice
    | AddJob
    | UpdateJob
    | SignalJob
    | NoteStep
    | CancelJob
    | RequeueJob
    | EndAttempt
    | ReportAttempt
)
