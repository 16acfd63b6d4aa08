"""The state that the log determines. Only applying an event changes it; totals and indexes are in `books`."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from ..events.commands import NO_INDEX, AddApp, AddAsk, AddForeign, AddJob, AddNode, Dependency, Outcome, Reason
from ..events.config import Config, PartitionSettings, QueueSettings
from ..events.events import AppState, Attempt, Event, GateKind, Halt, MemoryLimits, Mix, Rejected, StandingSet, Usage
from ..events.resources import Resources

# Python 3.11 takes as long to read an enum's member as to make three calls, and these are read for every ask.
NEW, ACCEPTED, STARTING, COMPLETING = AppState.NEW, AppState.ACCEPTED, AppState.STARTING, AppState.COMPLETING
RUNNING, RESUMING, FAILING = AppState.RUNNING, AppState.RESUMING, AppState.FAILING
FINISHED = frozenset({AppState.COMPLETED, AppState.FAILED})
_GATHERING = frozenset({ACCEPTED, RESUMING, FAILING})
# In force until a log sets others, so these are never changed. Today's are in `actors/cluster.py`.
FIRST_MEMORY_LIMITS = MemoryLimits(answers=20_000, users=10_000, run_times=16)


class _Record(msgspec.Struct, gc=False):
    """A field must also be in the snapshot's stored form, or a restart forgets it."""


class PendingRelease(_Record):
    """One allocation's part in a saga: asked for, not yet acknowledged."""

    reason: Reason
    since: int
    for_key: str = ""


class Ask(_Record):
    """Pending while it has no node; allocated with one; releasing once `release` is set."""

    spec: AddAsk
    use: int  # Unique in the cluster, and rising in order of arrival.
    created: int
    node: str = ""
    placed_at: int = 0
    release: PendingRelease | None = None
    reserved: str = ""  # The node held for it.
    reserved_at: int = 0
    victims: tuple[str, ...] = ()  # Its claim.
    claim_lead: str = ""  # Where a whole job preempts as one: the member that has the victims.
    swap_placeholder: str = ""  # The placeholder whose release it waits for.
    swap_node: str = ""
    predicted_end: int | None = None  # Promises count on this, rather than its time limit, until it passes.
    devices: tuple[str, ...] = ()  # On its node, or its swap's.


class Promise(_Record):
    """A start that backfill has promised to some pending asks."""

    serial: int  # Rising in the order in which promises were first made.
    start: int | None
    lasts_ms: int | None
    nodes: dict[str, str]  # By key.
    firm: bool = False


class Drain(_Record):
    """An operator's. While it is in force the node is `drained`, whatever its manager says."""

    start: int
    end: int | None
    by: str
    reason: str
    in_force: bool = False
    drained_by_manager: bool = False


class App(_Record):
    spec: AddApp
    queue: str
    rule: str
    serial: int  # Rising in order of arrival.
    added_seq: int
    added_at: int
    submitted: int  # The earliest of its own creation and its asks'.
    state: AppState = AppState.NEW
    state_since: int = 0
    cause: str = ""  # Of the latest change of state.
    asks: dict[str, Ask] = {}
    started_at: int | None = None  # Its first allocation, placeholders included.
    running_since: int = 0  # When it last went from nothing running to something.
    pending: int = 0  # How many of its asks have no node,
    running: int = 0  # are real and have one,
    placeholders: int = 0  # and are placeholders that have one.
    queue_slot: bool = False  # It counts against its queues' maxapplications,
    user_slot: bool = False  # and against its user's and group's.
    gang_deadline: int | None = None
    gang_complete: bool = False  # It has held its whole total, or a real allocation.
    gang_timed_out: bool = False
    requeuing: bool = False
    lost_members: int = 0  # Lost with a node and not yet replaced.
    outcome: Outcome | None = None
    set_aside: str = ""
    backoff_until: int | None = None
    was_requeued: bool = False
    gang_size: int = 0  # How many placeholders or members made it complete.
    promise: Promise | None = None
    held: Halt | None = None
    priority: int | None = None  # From an update. It stands for that of every ask,
    limit_updated: bool = False  # as the time limit in `spec` then does for theirs.
    job: int = 0  # The job that it is an attempt at, if any,
    index: int = NO_INDEX  # and the element.
    gate: GateKind | None = None
    begin: int | None = None  # Its earliest start, until that has come.

    @property
    def is_gated(self) -> bool:
        """It may not be given room yet, whatever room there is."""
        return self.held is not None or self.gate is not None or self.begin is not None

    @property
    def gathers_members(self) -> bool:
        """It is a direct gang that is not yet complete, so its real allocations have not started."""
        gang = self.spec.gang
        return gang is not None and gang.direct and not self.gang_complete and self.state in _GATHERING

    @property
    def gathered(self) -> int:
        """How many of its allocations only hold room."""
        return self.placeholders + (self.running if self.running and self.gathers_members else 0)

    def only_holds_room(self, ask: Ask) -> bool:
        """Whether the ask is allocated, and nothing runs in it yet."""
        return bool(ask.node) and (ask.spec.placeholder or self.gathers_members)

    def start_of(self, ask: Ask) -> int:
        """When an allocation began to run. The members of a direct gang wait until all are placed."""
        gang = self.spec.gang
        return max(ask.placed_at, self.running_since) if gang is not None and gang.direct else ask.placed_at

    def standing_with(
        self,
        queue_slot: bool | None = None,
        user_slot: bool | None = None,
        gang_complete: bool | None = None,
        lost_members: int | None = None,
    ) -> list[Event]:
        """The event that makes these changes, or none if they change nothing."""
        before = (self.queue_slot, self.user_slot, self.gang_complete, self.lost_members)
        after = (
            self.queue_slot if queue_slot is None else queue_slot,
            self.user_slot if user_slot is None else user_slot,
            self.gang_complete if gang_complete is None else gang_complete,
            self.lost_members if lost_members is None else lost_members,
        )
        return [] if after == before else [StandingSet(self.spec.id, *after)]


class ElementEnd(msgspec.Struct, frozen=True, gc=False):
    outcome: Outcome
    last_started: int  # The number of its latest attempt that had its room. 0 is none.
    at: int


class Job(_Record):
    """Each element is in one of `backlog`, `live` and `ended`, by its index."""

    spec: AddJob
    submitted: int
    awaits: tuple[Dependency, ...]
    backlog: dict[int, Attempt]  # They have no application yet.
    live: dict[int, Attempt] = {}
    ended: dict[int, ElementEnd] = {}
    in_line: int | None = None  # The live element that has not started, and stands for the backlog.
    outcome: Outcome | None = None
    ended_at: int = 0
    last_start: int | None = None  # Of an element that was in line.
    freed_at: int = 0  # When it last ceased to await another job.

    def app_id(self, index: int) -> str:
        return app_id_of(self.spec, index)

    def has(self, index: int) -> bool:
        return index in self.backlog or index in self.live or index in self.ended


def app_id_of(spec: AddJob, index: int) -> str:
    """A name may look like a number, but never has a #."""
    return spec.app.id if spec.app.id and index == NO_INDEX else f"#{element_name(spec.number, index)}"


def numbers_taken(spec: AddJob) -> range:
    return range(spec.number, spec.number + (max(len(spec.indexes), 1) if spec.numbered else 1))


def element_number(spec: AddJob, index: int) -> int:
    """As in Slurm, the last element has the array's own number, and the others follow that in order."""
    if not spec.numbered or index == NO_INDEX:
        return spec.number
    return spec.number + (bisect_left(spec.indexes, index) + 1) % len(spec.indexes)


def element_with_number(jobs: Mapping[int, Job], number: int) -> tuple[Job, int] | None:
    """The job that has taken the number, and the index that it stands for."""
    job = jobs.get(number) or next((job for job in jobs.values() if number in numbers_taken(job.spec)), None)
    if job is None:
        return None
    spec = job.spec
    return job, spec.indexes[number - spec.number - 1] if spec.numbered and spec.indexes else NO_INDEX


def element_name(job: int, index: int | None) -> str:
    return str(job) if index is None or index == NO_INDEX else f"{job}_{index}"


class Queue(_Record):
    settings: QueueSettings
    changed_at: int
    draining: bool = False
    over_max_since: int | None = None
    quota_enforced_on: Resources | None = None  # The usage that quota preemption left, once it has run.
    paused: Halt | None = None


class Partition(_Record):
    settings: PartitionSettings
    queues: dict[str, Queue] = {}  # By path, each parent before its children.
    run_times: dict[str, tuple[tuple[int, int], ...]] = {}  # By user: the latest (run time, time limit) pairs.
    user_groups: dict[str, tuple[int, tuple[str, ...]]] = {}  # By user, oldest first: when last given, and which.
    drains: dict[str, Drain] = {}  # By node, which may be away.
    usage: dict[str, dict[str, Usage]] = {}  # By queue, which may have gone; then by user, or by "" for the queue.
    drained_devices: dict[str, dict[str, Halt]] = {}  # By node, which may be away; then by name.
    mix: Mix | None = None


class Budget(_Record):
    """A disruption budget: how many more of some allocations may be evicted, by the resource manager's count."""

    partition: str
    allowed: int = 0
    keys: dict[str, None] = {}  # Of live asks only.


class Answer(_Record):
    """What a request was told, kept so that a repeat is told the same."""

    fingerprint: int
    seq: int
    rejected: tuple[Rejected, ...]


@dataclass(slots=True)
class Cluster:
    seq: int = 0
    time: int = 0
    next_serial: int = 1  # For applications and uses of keys alike.
    config: Config = field(default_factory=Config)
    shadow: bool = False
    reconciling: bool = False
    partitions: dict[str, Partition] = field(default_factory=dict)
    nodes: dict[str, AddNode] = field(default_factory=dict)
    foreign: dict[str, AddForeign] = field(default_factory=dict)
    apps: dict[str, App] = field(default_factory=dict)  # Finished ones too, until they expire.
    asks: dict[str, Ask] = field(default_factory=dict)  # A directory of every application's asks.
    answers: dict[str, Answer] = field(default_factory=dict)
    paused_until: int = 0  # Nothing is decided before then, after a fault with no application to blame.
    memory: MemoryLimits = FIRST_MEMORY_LIMITS
    budgets: dict[str, Budget] = field(default_factory=dict)
    covered: dict[str, tuple[str, ...]] = field(default_factory=dict)  # A directory: each key's budgets, sorted.
    jobs: dict[int, Job] = field(default_factory=dict)  # By number. Those that have ended are in order of ending.
    next_job: int = 1

    def list_under(self, budget: str, key: str) -> None:
        self.covered[key] = tuple(sorted((*self.covered.get(key, ()), budget)))

    def live_victims(self, claimant: Ask) -> list[Ask]:
        """Those of its victims that have not gone yet. A key may have been used again since."""
        found = (self.asks.get(key) for key in claimant.victims)
        key = claimant.spec.key
        return [ask for ask in found if ask is not None and ask.release is not None and ask.release.for_key == key]
