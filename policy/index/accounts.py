"""What each node, queue, user, group, application and ask is charged with, and what is held on each."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from ...config.names import WILDCARD
from ...config.properties import queue_rules
from ...events.commands import AddAsk, AddForeign, AddNode, Gang
from ...events.config import Limit
from ...events.events import AppState, GateKind, Halt
from ...events.resources import GPU, Amount, Resources
from ...state.gangs import Headcount
from ...state.model import App, Ask, Drain, Promise, Queue
from .devices import Tenancy, devices_of
from .endings import AFTER_ALL_RUNNING_WORK, UNKNOWN, Endings
from .shares import Sharer

Rank = tuple[Any, ...]  # Lower goes first. Unique among siblings.
Weighing = tuple[tuple[tuple[str, float, float], ...], float]  # Each (type, weight, capacity), and all the weights.
# A busy leaf that a reload made a parent has both, and its own applications go first.
APPLICATION, QUEUE = 0, 1


class Pool:
    """What allocations take room in: a node, or a limit."""

    __slots__ = ("endings", "holds", "maintenance")

    def __init__(self) -> None:
        self.endings: Endings | None = None  # Kept only in a partition that backfills.
        self.holds: tuple[Hold, ...] = ()  # Soonest first.
        self.maintenance: Drain | None = None  # A node's, while it is yet to begin.

    def spare(self) -> Resources:
        raise NotImplementedError


class NodeAccount(Pool):
    __slots__ = (
        *("block", "bookings", "counted", "devices", "drained_devices", "entry", "fewest_victims", "foreign", "free"),
        *("holders", "id", "known_tenancy", "model", "size", "spec", "weighing"),
    )

    def __init__(self, spec: AddNode) -> None:
        super().__init__()
        self.id = spec.id
        self.spec = spec  # Its capacity counts its GPUs under their model too.
        self.model = ""
        self.weighing: Weighing = ((), 1.0)
        self.devices = devices_of(spec)
        self.drained_devices: Collection[str] = ()
        self.known_tenancy: Tenancy | None = None  # Until it next changes.
        self.foreign: dict[str, AddForeign] = {}
        self.free = dict(spec.capacity)  # Negative when it is overfull.
        self.size = tuple(sorted(spec.capacity.items()))
        self.bookings: dict[Booking, None] = {}  # Allocations, and swaps that are coming from another node.
        self.holders: dict[Booking, None] = {}  # Asks that have reserved it.
        self.block: Any = None  # Its place in the node index, while it is open: not drained, not reserved.
        self.fewest_victims: tuple[Resources, int] | None = None  # To make room for that, until it next changes.
        self.counted: Resources | None = None  # Its part in the open room.
        self.entry: tuple[float, str, NodeAccount] = (0.0, spec.id, self)

    def spare(self) -> Resources:
        return self.free

    @property
    def tenancy(self) -> Tenancy:
        if self.known_tenancy is None:
            self.known_tenancy = self.tenancy_with(self.bookings)
        return self.known_tenancy

    def tenancy_with(self, bookings: Iterable[Booking]) -> Tenancy:
        """Were only these here, beside other schedulers' work."""
        tenants = [(each.spec.resources, each.devices) for each in bookings]
        tenants += [(each.resources, each.devices) for each in self.foreign.values()]
        return Tenancy(self.devices, self.drained_devices, tenants)

    def charge_for(self, need: Resources) -> Resources:
        """What it would be charged here: its GPUs count under their model too."""
        return {**need, self.model: need[GPU]} if self.model and GPU in need else need


class Meter(Pool):
    """Usage under a limit."""

    __slots__ = ("max", "max_apps", "running", "used")

    def __init__(self, most: Resources, max_apps: int) -> None:
        super().__init__()
        self.max = most
        self.max_apps = max_apps
        self.used: Resources = {}
        self.running = 0  # Applications that have a slot.

    def spare(self) -> Resources:
        return {kind: most - self.used.get(kind, 0) for kind, most in self.max.items()}

    def limited_part(self, amounts: Resources) -> Resources:
        return {kind: amount for kind, amount in amounts.items() if kind in self.max}


class Allowance(Meter):
    """One user's or one group's limit on one queue."""

    __slots__ = ("apps", "kind", "name", "queue", "served")

    def __init__(self, queue: QueueAccount, kind: str, name: str, limit: Limit) -> None:
        super().__init__(limit.max_resources, limit.max_apps)
        self.queue = queue
        self.kind = kind  # user or group
        self.name = name
        self.apps = 0
        self.served: dict[int, int] = {}  # Under backfill: its allocations, counted by their application's serial.


class QueueAccount(Meter):
    __slots__ = (
        *("accepted", "allowances", "apps", "chain", "children", "claimed", "group_limits", "guaranteed", "held"),
        *("parent", "path", "pending_weight", "preempting", "priorities", "priority", "promised", "queue", "rank"),
        *("paused_by", "rules", "share_base", "sharer", "sharers", "starting", "starts", "user_limits", "users"),
    )

    def __init__(self, path: str, queue: Queue, parent: QueueAccount | None) -> None:
        super().__init__({}, 0)
        self.path = path
        self.queue = queue
        self.parent = parent
        self.chain: tuple[QueueAccount, ...] = (self, *parent.chain) if parent else (self,)  # Up to root.
        self.children: dict[str, QueueAccount] = {}
        self.apps: dict[str, AppAccount] = {}
        self.allowances: dict[tuple[str, str], Allowance] = {}
        self.preempting: Resources = {}  # The part of `used` that is being preempted.
        self.claimed: Resources = {}  # The asks that have preempted and wait for their victims.
        self.held: Resources = {}  # The part of `claimed` that their victims here do not cover.
        self.promised: list[Hold] = []  # To its own applications, oldest first.
        self.starts: dict[int, int] = {}  # Under backfill: its own allocations, counted by when they were placed.
        self.pending_weight: Amount = 0  # All pending amounts added up, which is enough to tell "more pending".
        self.priorities: dict[int, int] = {}  # How many applications and children show each priority.
        self.priority: int | None = None  # What it shows its parent; None with nothing pending.
        self.starting = 0
        self.accepted: list[tuple[int, int, AppAccount]] = []  # Under `stateaware`: those with asks, oldest first.
        self.share_base: dict[str, float] | None = None  # Until its settings or the cluster's size change.
        self.rank: Rank = (QUEUE, 0, 0, 0, path)
        self.read_settings()
        self.paused_by: QueueAccount | None = self if queue.paused else parent and parent.paused_by
        self.users: dict[str, Sharer] = {}  # Under fair share: those with an application here.
        self.sharer: Sharer | None = None
        self.sharers: tuple[Sharer, ...] = parent.sharers if parent else ()  # Its own and those above it, top first.
        if parent is not None and parent.rules.halflife_ms:
            self.sharer = Sharer(path, "", parent.rules, self.rules.weight, self.used)
            self.sharers += (self.sharer,)

    def read_settings(self) -> None:
        settings = self.queue.settings
        self.max = settings.max
        self.max_apps = settings.max_apps
        self.guaranteed = settings.guaranteed
        self.rules = queue_rules(settings.properties)
        self.user_limits = {user: limit for limit in settings.limits for user in limit.users}
        self.group_limits = {group: limit for limit in settings.limits for group in limit.groups}
        self.share_base = None

    def subtree(self) -> Iterator[QueueAccount]:
        yield self
        for child in self.children.values():
            yield from child.subtree()

    def bookings(self) -> Iterator[Booking]:
        """Every ask in it and below it."""
        for queue in self.subtree():
            for account in queue.apps.values():
                yield from account.bookings.values()


class Status(msgspec.Struct, frozen=True, gc=False):
    """All that the books need of an application besides its asks."""

    state: AppState | None = None
    queue_slot: bool = False
    user_slot: bool = False
    set_aside: str = ""
    submitted: int = 0
    backoff_until: int | None = None
    held: Halt | None = None
    gate: GateKind | None = None
    begin: int | None = None


GONE = Status()


class Cohort(NamedTuple):
    """Under fair share, the applications of one queue that change places together, as their user's standing does."""

    urgency: int
    user: Sharer | None  # None for all who have had nothing yet.

    @property
    def rank(self) -> Rank:
        standing = () if self.user is None else (self.user.standing, self.user.user)
        return (APPLICATION, self.urgency, standing)


class Backlog:
    """Under `smallest`: an application's pending asks, added up."""

    __slots__ = ("by_age", "by_limit", "patience_ends", "total")

    def __init__(self) -> None:
        self.total: Resources = {}
        self.by_age: dict[int, int] = {}  # How many were made at each time,
        self.by_limit: dict[int, int] = {}  # and have each time limit of their own.
        self.patience_ends: int | None = None


class GangAccount:
    """The placeholders and members of a gang that starts whole."""

    __slots__ = ("app", "asked", "held", "pending", "placeholders_asked", "spec")

    def __init__(self, app: App, spec: Gang) -> None:
        self.app = app
        self.spec = spec
        self.pending: dict[Booking, None] = {}  # But not members that wait for a placeholder, which stands for them.
        self.asked = Headcount()  # Those, added up.
        self.placeholders_asked = 0
        self.held = Headcount()  # Those that are placed, and not on their way out.

    @property
    def lacks_members(self) -> bool:
        """Whether what is pending must wait for it to be whole. If not, all that is pending is surplus."""
        if self.placeholders_asked:
            return True
        if not (self.spec.groups and self.is_under_way):
            return bool(self.pending) and not self.held.covers(self.spec, self.app.gang_size)
        return any(self.asked.by_group[g.name] and self.held.by_group[g.name] < g.count for g in self.spec.groups)

    @property
    def is_under_way(self) -> bool:
        return self.app.gang_complete and self.held.size > 0

    @property
    def has_first_claim(self) -> bool:
        """It has lost members while it ran, or its placeholders have gone before any member could replace them.

        Or part of it was found running, by a scheduler that has no log to tell whether it was ever whole.
        """
        if self.held.size:
            return self.app.gang_complete or self.spec.atomic
        return self.app.gang_complete and not self.app.running_since


class AppAccount:
    __slots__ = (
        *("accepted_entry", "allowances", "app", "awaiting", "bookings", "gang", "group_name", "hold", "meters"),
        *(
            "backlog",
            "cohort",
            "has_freed",
            "is_overdue",
            "placeholders",
            "priorities",
            "priority",
            "queue",
            "rank",
            "sharers",
        ),
        *("models", "status", "unposted", "unposted_weight", "unused", "used", "user"),
    )

    def __init__(self, app: App, queue: QueueAccount) -> None:
        gang = app.spec.gang
        self.app = app
        self.queue = queue
        self.group_name = charged_group(app, queue)
        self.allowances = _join_allowances(app.spec.user, self.group_name, queue)
        self.meters: tuple[Meter, ...] = (*self.allowances, *queue.chain)
        self.bookings: dict[str, Booking] = {}
        starts_whole = gang is not None and (queue.rules.atomic or gang.atomic or gang.same_label)
        self.gang = GangAccount(app, gang) if gang is not None and starts_whole else None
        self.unposted: Resources = {}  # While its asks are being booked: what its meters have yet to be charged,
        self.unposted_weight: Amount = 0  # and its queues' pending weight.
        self.has_freed = False  # Some of those charges fell.
        self.hold: Hold | None = None
        self.models: dict[str, int] | None = None  # How many of its gang's members have GPUs of each.
        self.used: Resources = {}  # Real allocations only, and only where the queue sorts by them.
        self.placeholders: dict[str, int] = {}  # By task group: those that its real asks must wait for.
        self.unused: dict[str, list[Booking]] = {}  # Of those, the placed and not being released, the oldest last.
        self.awaiting: dict[Booking, None] = {}  # Real asks that wait for a placeholder to replace.
        self.priorities: dict[int, int] = {}
        self.priority: int | None = None
        self.status = GONE  # As last booked.
        self.accepted_entry: tuple[int, int, AppAccount] | None = None
        self.rank: Rank = ()  # Within its cohort, if it has one.
        self.cohort: Cohort | None = None
        self.user: Sharer | None = None
        self.sharers = queue.sharers  # All whose standing has a say in its place, top first.
        self.backlog = Backlog() if queue.rules.backfill == "smallest" else None
        self.is_overdue = False  # Its patience has run out.

    @property
    def is_halted(self) -> bool:
        return self.app.held is not None or self.queue.paused_by is not None

    def close(self) -> None:
        for allowance in self.allowances:
            allowance.apps -= 1
            if not allowance.apps:
                del allowance.queue.allowances[allowance.kind, allowance.name]


class Booking:
    """What the books last recorded for one ask, so that a change can be booked as a difference."""

    __slots__ = (
        *("account", "ask", "counted_in", "devices", "end", "extras", "node", "pending", "spec", "stands_in"),
        *("unused", "weight"),
    )

    def __init__(self, account: AppAccount, ask: Ask) -> None:
        self.account = account
        self.ask = ask
        self.spec: AddAsk = ask.spec  # Once it has a node, with the resources that it is charged there.
        self.devices: tuple[str, ...] = ()
        self.node: NodeAccount | None = None
        self.pending = False
        self.weight: Amount = 0  # While it is pending: its amounts added up.
        self.stands_in = False  # A placeholder that real asks of its group wait for,
        self.unused = False  # and one that they could replace now.
        self.counted_in: Headcount | None = None
        self.end: int | None = None  # As its pools' endings have it.
        self.extras: Extras | None = None


class Extras:
    """The rarer parts of a booking: a reservation, a claim, a swap onto another node, being preempted."""

    __slots__ = ("claimed", "preempted_for", "quota_held", "reserved", "swap_node", "swaps_in_place")

    def __init__(self) -> None:
        self.reserved: NodeAccount | None = None
        self.claimed: Resources = {}
        self.quota_held: list[tuple[QueueAccount, Resources]] = []
        self.swap_node: NodeAccount | None = None
        self.swaps_in_place = False  # Its placeholder holds the room, but its own constraints count already.
        self.preempted_for: str | None = None


class Hold:
    """Room on nodes and under limits that is kept for an application's pending asks, from one time to another."""

    __slots__ = ("account", "amounts", "end", "homes", "is_soft", "level", "priority", "promise", "start")

    def __init__(self, account: AppAccount, promise: Promise, level: float) -> None:
        self.account = account
        self.promise = promise
        self.level = level  # It does not bind work of a higher one.
        self.is_soft = account.backlog is not None and not promise.firm and level != math.inf  # It yields its place.
        self.priority = max(account.bookings[key].spec.priority for key in promise.nodes)
        self.start = UNKNOWN if promise.start is None else promise.start
        self.end = AFTER_ALL_RUNNING_WORK + promise.serial
        if promise.start is not None and promise.lasts_ms is not None:
            self.end = promise.start + promise.lasts_ms
        self.homes: dict[Booking, NodeAccount] = {}  # In an order in which they can be placed.
        self.amounts: dict[Pool, Resources] = {}

    @property
    def precedence(self) -> tuple[float, int]:
        """Where two cannot both be kept, the lower stays."""
        return -self.level, self.promise.serial

    @property
    def turn(self) -> tuple[int, int]:
        return self.start, self.promise.serial


def charged_group(app: App, leaf: QueueAccount) -> str:
    """The first queue from the leaf up that names one of the user's groups, or all groups, decides."""
    for queue in leaf.chain:
        for group in queue.group_limits:
            if group in app.spec.groups or group == WILDCARD:
                return group
    return ""


def _join_allowances(user: str, group: str, leaf: QueueAccount) -> tuple[Allowance, ...]:
    joined = []
    for queue in leaf.chain:
        if not (queue.user_limits or queue.group_limits):
            continue
        user_limit = queue.user_limits.get(user) or queue.user_limits.get(WILDCARD)
        for kind, name, limit in ("user", user, user_limit), ("group", group, queue.group_limits.get(group)):
            if limit is not None:
                if (kind, name) not in queue.allowances:
                    queue.allowances[kind, name] = Allowance(queue, kind, name, limit)
                allowance = queue.allowances[kind, name]
                allowance.apps += 1
                joined.append(allowance)
    return tuple(joined)
