"""What happened. Each event has one owner, the actor whose state it changes: see its base class.

A class's name is its name in the log. An event's time is its turn's.
"""

from enum import StrEnum

from .commands import AddApp, AddAsk, AddForeign, AddJob, AddNode, Dependency, Outcome, Reason
from .config import Config, PartitionSettings, QueueSettings
from .constraints import Constraints
from .resources import Resources
from .value import Value


class AppState(StrEnum):
    NEW = "New"
    ACCEPTED = "Accepted"
    STARTING = "Starting"
    RUNNING = "Running"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    RESUMING = "Resuming"
    FAILING = "Failing"
    FAILED = "Failed"


class MemoryLimits(Value, frozen=True):
    """How much of the past the state keeps. The oldest entries beyond these go."""

    answers: int  # To requests with an id.
    users: int  # In each partition, whose groups and run times are kept.
    run_times: int  # For each user.


class Usage(Value, frozen=True):
    """What a queue, or one user in it, has had of the cluster. `policy/index/shares.py` says how it grows and fades."""

    amount: int  # In billionths of the cluster, times seconds, as of `at`.
    rate: int  # The billionths of the cluster that it holds from then on.
    at: int
    halflife_ms: int


class AskShape(Value, frozen=True):
    """What some asks for GPUs had in common."""

    resources: Resources
    nodes: Constraints | None  # Only what they needed of a node itself.
    count: int


class Mix(Value, frozen=True):
    """The asks for GPUs that a partition has had lately."""

    shapes: tuple[AskShape, ...] = ()  # Commonest first.
    last_use: int = 0  # Later asks are not counted yet.


class Halt(Value, frozen=True):
    """Who held a job, paused a queue or drained a device, why and when."""

    by: str
    reason: str
    since: int
    as_operator: bool = True


class Stop(StrEnum):
    CANCEL = "cancel"
    REQUEUE = "requeue"


class Attempt(Value, frozen=True):
    """At one element of a job."""

    number: int = 1
    failures: int = 0  # Of the attempts before it. Being preempted or requeued is not one.
    stop: Stop | None = None  # The manager is to end it.


class GateKind(StrEnum):
    DEPENDENCY = "dependency"
    DEPENDENCY_NEVER = "dependency-never-met"
    ARRAY_LIMIT = "array-limit"


class ClusterEvent(Value, frozen=True, tag=True):
    pass


class PartitionEvent(Value, frozen=True, tag=True):
    pass


class QueueEvent(Value, frozen=True, tag=True):
    partition: str
    path: str


class AppEvent(Value, frozen=True, tag=True):
    app: str


class JobEvent(Value, frozen=True, tag=True):
    job: int


class ConfigLoaded(ClusterEvent, frozen=True):
    config: Config


class ShadowSet(ClusterEvent, frozen=True):
    on: bool


class MemoryLimitsSet(ClusterEvent, frozen=True):
    limits: MemoryLimits


class ReconcileBegan(ClusterEvent, frozen=True):
    pass


class ReconcileEnded(ClusterEvent, frozen=True):
    pass


class Rejected(ClusterEvent, frozen=True):
    kind: str  # app, ask, node, budget, config, control, job or request
    id: str
    reason: str
    app: str = ""  # A rejected ask's.


class PartitionConfigured(PartitionEvent, frozen=True):
    partition: str
    settings: PartitionSettings


class PartitionRemoved(PartitionEvent, frozen=True):
    partition: str


class NodeAdded(PartitionEvent, frozen=True):
    node: AddNode


class NodeChanged(PartitionEvent, frozen=True):
    node: AddNode  # As it now is.


class NodeRemoved(PartitionEvent, frozen=True):
    node: str


class ForeignAdded(PartitionEvent, frozen=True):
    foreign: AddForeign  # Replaces one with the same key.


class ForeignRemoved(PartitionEvent, frozen=True):
    key: str


class BudgetSet(PartitionEvent, frozen=True):
    """A disruption budget was made or changed. Only the keys that joined or left it are given."""

    partition: str
    budget: str
    allowed: int
    added: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()


class BudgetRemoved(PartitionEvent, frozen=True):
    budget: str


class DrainSet(PartitionEvent, frozen=True):
    """An operator drained the node, or planned to. It replaces the drain before, if there was one."""

    partition: str
    node: str
    start: int
    end: int | None
    by: str
    reason: str


class DrainInForce(PartitionEvent, frozen=True):
    """The drain has begun, or the manager has changed its own mind about the node meanwhile."""

    partition: str
    node: str
    drained_by_manager: bool  # What the node goes back to afterwards.


class DrainEnded(PartitionEvent, frozen=True):
    partition: str
    node: str
    by: str = ""
    reason: str = ""
    expired: bool = False  # Its time was up.


class DeviceDrained(PartitionEvent, frozen=True):
    partition: str
    node: str
    device: str
    on: bool
    by: str
    reason: str


class MixLearned(PartitionEvent, frozen=True):
    partition: str
    mix: Mix


class UsageCounted(PartitionEvent, frozen=True):
    partition: str
    usage: dict[str, dict[str, Usage | None]]  # By queue, then by user, or by "" for the queue. None forgets it.


class QueuePaused(QueueEvent, frozen=True):
    on: bool
    by: str
    reason: str


class QueueConfigured(QueueEvent, frozen=True):
    """Made, changed, or put back while draining."""

    settings: QueueSettings


class QueueDraining(QueueEvent, frozen=True):
    pass


class QueueRemoved(QueueEvent, frozen=True):
    pass


class QuotaTimerSet(QueueEvent, frozen=True):
    """When the queue went over its max, which starts `quota.preemption.delay`. None cancels it."""

    since: int | None


class QuotaEnforced(QueueEvent, frozen=True):
    """The delay ran out and victims were chosen, which happens once for each start of the timer."""

    left: Resources  # What the queue will use of its limited types once they have gone.


class AppAdded(AppEvent, frozen=True):
    spec: AddApp  # With the user and groups in force.
    queue: str
    rule: str  # The placement rule that chose the queue.
    groups_given: bool = False  # Rather than remembered or assumed.


class AppStateChanged(AppEvent, frozen=True):
    state: AppState
    cause: str = ""


class StandingSet(AppEvent, frozen=True):
    """What the application counts as from now on."""

    queue_slot: bool  # It counts against its queues' maxapplications,
    user_slot: bool  # and against its user's and group's.
    gang_complete: bool  # It has no more placeholders to gather.
    lost_members: int  # Lost with a node, and not yet replaced.


class RunTimeRecorded(AppEvent, frozen=True):
    """It ran to its end, which goes into its user's history."""

    run_ms: int


class AppRemoved(AppEvent, frozen=True):
    expired: bool = False  # Finished long enough ago, rather than removed by the manager.


class OutcomeRecorded(AppEvent, frozen=True):
    outcome: Outcome


class AppSetAside(AppEvent, frozen=True):
    error: str  # Empty when it is let back in.


class AppHeld(AppEvent, frozen=True):
    on: bool
    by: str
    reason: str
    as_operator: bool


class AppUpdated(AppEvent, frozen=True):
    """None is unchanged. `AskChanged` follows for each ask that differs."""

    priority: int | None
    time_limit_ms: int | None
    queue: str | None
    by: str
    reason: str


class AppBoundToJob(AppEvent, frozen=True):
    """It is an attempt at this element, and has what controls did to the application that it follows."""

    job: int
    index: int
    held: Halt | None = None
    priority: int | None = None
    limit_updated: bool = False
    was_requeued: bool = False  # The same attempt has timed out while gathering.


class GateSet(AppEvent, frozen=True):
    """What its job has it wait for, before it may be given room."""

    kind: GateKind | None
    begin: int | None


class BackOffSet(AppEvent, frozen=True):
    """Only its reserved asks are served until then. None ends that."""

    until: int | None


class GangTimerSet(AppEvent, frozen=True):
    deadline: int | None


class GangCompleted(AppEvent, frozen=True):
    """All its placeholders, or all the members of a direct gang, are placed."""

    size: int = 0  # How many there are.


class GangTimedOut(AppEvent, frozen=True):
    requeue: bool = False  # Its placeholders are pending again once released.


class AskAdded(AppEvent, frozen=True):
    spec: AddAsk
    use: int


class AskChanged(AppEvent, frozen=True):
    spec: AddAsk  # As it now is.


class Allocated(AppEvent, frozen=True):
    """Ends the ask's reservation, claim, swap or promise."""

    key: str
    use: int
    node: str
    reported: bool = False  # The manager said that it runs there; the scheduler did not decide it.
    predicted_ms: int = 0  # How long it is expected to run, where a promise may count on that.
    devices: tuple[str, ...] = ()


class DevicesChanged(AppEvent, frozen=True):
    """An allocation was resized, or its manager knows better."""

    key: str
    devices: tuple[str, ...]


class Reserved(AppEvent, frozen=True):
    key: str
    node: str
    victims: tuple[str, ...] = ()  # With these it is a claim: the quota that they free is held too.
    lead: str = ""  # Where a whole job preempts as one: the member that has the victims.


class Unreserved(AppEvent, frozen=True):
    key: str


class StartPromised(AppEvent, frozen=True):
    """Room is held for these pending asks from `start`. It replaces the application's promise, if it has one."""

    start: int | None  # None is when work with no time limit has ended.
    lasts_ms: int | None
    nodes: dict[str, str] = {}  # By key. Empty is the same as before.
    firm: bool = False  # Its patience has run out, so nothing passes it on the strength of a prediction.


class PromiseWithdrawn(AppEvent, frozen=True):
    pass


class SwapBegan(AppEvent, frozen=True):
    """The real ask `key` takes `node` once the placeholder has gone."""

    key: str
    placeholder: str
    node: str
    devices: tuple[str, ...] = ()


class SwapCancelled(AppEvent, frozen=True):
    key: str


class ReleaseRequested(AppEvent, frozen=True):
    key: str
    use: int
    reason: Reason
    for_key: str = ""  # The preemptor or the real ask that waits for it.
    detail: str = ""


class ReleaseForced(AppEvent, frozen=True):
    key: str
    operator: str


class AskEnded(AppEvent, frozen=True):
    """The ask is gone and holds nothing."""

    key: str
    use: int
    reason: Reason
    node: str = ""  # Empty if it was pending.
    acknowledged: bool = False  # It ends a release that the scheduler requested.


class AskRequeued(AppEvent, frozen=True):
    """An allocation is pending again, with its age, under a new use number."""

    key: str
    use: int


class JobAdded(JobEvent, frozen=True):
    spec: AddJob


class AttemptQueued(JobEvent, frozen=True):
    """It has an application now."""

    index: int
    attempt: Attempt
    in_line: bool  # It stands for the elements that have none yet. The next gets one when it starts.


class ElementStarted(JobEvent, frozen=True):
    """The one that was in line."""

    index: int


class AttemptEnded(JobEvent, frozen=True):
    index: int
    last_started: int  # The number of the element's latest attempt that had its room. 0 is none.
    outcome: Outcome | None  # None if it only lost its room, or its place.
    next: Attempt | None  # With none, the element has ended.


class ElementsDropped(JobEvent, frozen=True):
    """They end with no application."""

    indexes: tuple[int, ...]  # None is all that have none.
    outcome: Outcome
    by: str = ""


class ElementsRequeued(JobEvent, frozen=True):
    """They had ended."""

    indexes: tuple[int, ...]
    by: str


class StopRequested(JobEvent, frozen=True):
    index: int
    stop: Stop
    by: str


class DependenciesMet(JobEvent, frozen=True):
    met: tuple[Dependency, ...]  # With those that no longer matter.
    begin: int = 0  # Its new earliest start, if a delay has moved that.


class JobUpdated(JobEvent, frozen=True):
    """None is unchanged."""

    title: str | None
    throttle: int | None
    begin: int | None
    after: tuple[Dependency, ...] | None
    either: bool
    by: str


class SignalSent(JobEvent, frozen=True):
    indexes: tuple[int, ...]
    signal: str
    target: str
    by: str


class StepRecorded(JobEvent, frozen=True):
    index: int
    attempt: int
    step: int
    name: str
    tasks: int
    started: int
    outcome: Outcome


class JobEnded(JobEvent, frozen=True):
    outcome: Outcome


class JobForgotten(JobEvent, frozen=True):
    """Only the log has it from now on."""


Event = (
    ConfigLoaded
    | ShadowSet
    | MemoryLimitsSet
    | ReconcileBegan
    | ReconcileEnded
    | Rejected
    | PartitionConfigured
    | PartitionRemoved
    | NodeAdded
    | NodeChanged
    | NodeRemoved
    | ForeignAdded
    | ForeignRemoved
    | BudgetSet
    | BudgetRemoved
    | DrainSet
    | DrainInForce
    | DrainEnded
    | DeviceDrained
    | MixLearned
    | UsageCounted
    | QueuePaused
    | QueueConfigured
    | QueueDraining
    | QueueRemoved
    | QuotaTimerSet
    | QuotaEnforced
    | AppAdded
    | AppStateChanged
    | StandingSet
    | RunTimeRecorded
    | AppRemoved
    | OutcomeRecorded
    | AppSetAside
    | AppBoundToJob
    | GateSet
    | AppHeld
    | AppUpdated
    | BackOffSet
    | GangTimerSet
    | GangCompleted
    | GangTimedOut
    | AskAdded
    | AskChanged
    | Allocated
    | DevicesChanged
    | Reserved
    | Unreserved
    | StartPromised
    | PromiseWithdrawn
    | SwapBegan
    | SwapCancelled
    | ReleaseRequested
    | ReleaseForced
    | AskEnded
    | AskRequeued
    | JobAdded
    | AttemptQueued
    | ElementStarted
    | AttemptEnded
    | ElementsDropped
    | ElementsRequeued
    | StopRequested
    | DependenciesMet
    | JobUpdated
    | SignalSent
    | StepRecorded
    | JobEnded
    | JobForgotten
)

# The events that a resource manager is told of, at least once, after they are durable.
Notice = (
    Rejected
    | NodeAdded
    | AppAdded
    | AppStateChanged
    | AppRemoved
    | AppUpdated
    | GangTimedOut
    | Allocated
    | ReleaseRequested
    | AskEnded
    | AskRequeued
    | AttemptEnded
    | StopRequested
    | ElementsDropped
    | ElementsRequeued
    | JobEnded
    | JobForgotten
)
