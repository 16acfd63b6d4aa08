"""What each queue, user, group, application and ask is charged with."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ...config.properties import queue_rules
from ...events.commands import AddAsk
from ...events.config import Limit
from ...events.events import AppState
from ...events.resources import Resources
from ...state.model import App, Ask, Queue
from ..order import app_rank

if TYPE_CHECKING:
    from ..jobs import Job
    from .agenda import Branch, Demand, Group, WaitList
    from .nodes import NodeAccount

Rank = tuple[Any, ...]  # Lower goes first. Unique among siblings.
WILDCARD = "*"


class Meter:
    """Usage under a limit, and the asks that wait for it to fall."""

    __slots__ = ("max", "max_apps", "running", "used", "waits")

    def __init__(self, most: Resources, max_apps: int) -> None:
        self.max = most
        self.max_apps = max_apps
        self.used: Resources = {}
        self.running = 0  # Applications that have a slot.
        self.waits: dict[tuple[str, Demand], WaitList] = {}


class Allowance(Meter):
    """One user's or one group's limit on one queue."""

    __slots__ = ("apps", "kind", "name", "queue")

    def __init__(self, queue: QueueAccount, kind: str, name: str, limit: Limit) -> None:
        super().__init__(limit.max_resources, limit.max_apps)
        self.queue = queue
        self.kind = kind  # user or group
        self.name = name
        self.apps = 0


class QueueAccount(Meter):
    __slots__ = (
        "accepted",
        "allowances",
        "apps",
        "branches",
        "chain",
        "children",
        "claimed",
        "group_limits",
        "guaranteed",
        "held",
        "parent",
        "path",
        "pending_weight",
        "preempting",
        "priorities",
        "priority",
        "queue",
        "rank",
        "rules",
        "share_base",
        "starting",
        "user_limits",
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
        self.pending_weight = 0  # All pending amounts added up, which is enough to tell "more pending".
        self.priorities: dict[int, int] = {}  # How many applications and children show each priority.
        self.priority: int | None = None  # What it shows its parent; None with nothing pending.
        self.starting = 0
        self.accepted: list[tuple[int, int, AppAccount]] = []  # Under `stateaware`: those with asks, oldest first.
        self.share_base: Resources | None = None
        self.rank: Rank = (1, 0, 0, 0, path)
        self.branches: list[Branch | None] = [None, None, None]
        self.read_settings()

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


class Status(NamedTuple):
    """All that the books need of an application besides its asks. The default is that of one that has gone."""

    state: AppState | None = None
    queue_slot: bool = False
    user_slot: bool = False
    set_aside: str = ""
    submitted: int = 0
    has_lost_members: bool = False
    backoff_until: int | None = None


class AppAccount:
    __slots__ = (
        "accepted_entry",
        "allowances",
        "app",
        "awaiting",
        "bookings",
        "branches",
        "group_name",
        "groups",
        "job",
        "meters",
        "parked",
        "placeholders",
        "priorities",
        "priority",
        "queue",
        "rank",
        "status",
        "unused",
        "used",
    )

    def __init__(self, app: App, queue: QueueAccount) -> None:
        self.app = app
        self.queue = queue
        self.group_name = charged_group(app, queue)
        self.allowances = _join_allowances(app.spec.user, self.group_name, queue)
        self.meters: tuple[Meter, ...] = (*self.allowances, *queue.chain)
        self.bookings: dict[str, Booking] = {}
        self.used: Resources = {}  # Real allocations only, and only where the queue sorts by them.
        self.placeholders: dict[str, int] = {}  # By task group: pending, placed or being released.
        self.unused: dict[str, list[Booking]] = {}  # Of those, the placed and not being released, the oldest last.
        self.awaiting: dict[Booking, None] = {}  # Real asks that wait for a placeholder to replace.
        self.priorities: dict[int, int] = {}
        self.priority: int | None = None
        self.status = Status()  # As last booked.
        self.accepted_entry: tuple[int, int, AppAccount] | None = None
        self.rank: Rank = app_rank(self)
        self.branches: list[Branch | None] = [None, None, None]
        self.groups: dict[Demand, Group] = {}
        self.job: Job | None = None  # Its pending placeholders as one job, until it next changes.
        self.parked: dict[Group, None] = {}  # Those on a wait list or standing in for one.

    def close(self) -> None:
        self.branches = [None, None, None]  # They refer back to it, which would leave it to the collector.
        for allowance in self.allowances:
            allowance.apps -= 1
            if not allowance.apps:
                del allowance.queue.allowances[allowance.kind, allowance.name]


class Booking:
    """What the books last recorded for one ask, so that a change can be booked as a difference."""

    __slots__ = ("account", "ask", "entry", "extras", "group", "node", "pending", "spec", "timer_token", "unused")

    def __init__(self, account: AppAccount, ask: Ask) -> None:
        self.account = account
        self.ask = ask
        self.spec: AddAsk = ask.spec
        self.node: NodeAccount | None = None
        self.pending = False
        self.unused = False  # A placeholder that a real ask could replace.
        self.group: Group | None = None
        self.entry: Rank = ()
        self.extras: Extras | None = None
        self.timer_token = 0


class Extras:
    """The rarer parts of a booking: a reservation, a claim, a swap onto another node, being preempted."""

    __slots__ = ("claimed", "holds", "preempted_for", "reserved", "swap_node", "swaps_in_place")

    def __init__(self) -> None:
        self.reserved: NodeAccount | None = None
        self.claimed: Resources = {}
        self.holds: list[tuple[QueueAccount, Resources]] = []
        self.swap_node: NodeAccount | None = None
        self.swaps_in_place = False  # Its placeholder holds the room, but its own constraints count already.
        self.preempted_for: str | None = None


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
