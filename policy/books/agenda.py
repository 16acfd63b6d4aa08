"""Pending asks in scheduling order, with the blocked ones set aside until their blocker changes.

An agenda is a tree: queues, then applications, then groups of asks that make the same demand. Each
branch keeps its open children sorted, so the next ask to try is found by following first children.

A blocked group leaves the tree for its blocker's wait list. Waking a list puts back only the first
group of each queue. That group carries a baton: if it is blocked as before, so is everyone behind
it, and otherwise it hands the baton to the next. So one release wakes one ask a queue, not thousands.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from ...events.constraints import Constraints
from ...events.resources import Resources
from ..order import ask_rank
from .accounts import AppAccount, Booking, QueueAccount, Rank

# Asks leave a group from the front, which moves all of a list. A deque is too large for the many short groups.
LONG_GROUP = 1000


class Stage(Enum):
    """What may be decided for a pending ask."""

    YOUNG = auto()  # It takes free room.
    MATURE = auto()  # Failing that, it reserves a node.
    PINNED = auto()  # It requires one node, and reserves and preempts there at once.
    RESERVED = auto()  # It waits for its node, or for any open one.
    RIPE = auto()  # Its reserved node has room.
    LAPSED = auto()  # Its reservation or claim is of no more use: it is placed now or gives that up.
    REVOKED = auto()  # It reserved a node alone, before a reload made its gang start whole.
    CLAIMED = auto()  # Its whole job waits for the victims of its claim.
    PLANNED = auto()  # The planner decides when it may go.
    WHOLE = auto()  # The planner places it with the rest of its gang.

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is hashed for every ask.


class Demand:
    """What some pending asks have in common: whatever stops one of them at a node or a limit stops all."""

    __slots__ = (
        "agenda",
        "constraints",
        "crowded",
        "for_node",
        "groups",
        "key",
        "missed",
        "open",
        "resources",
        "stage",
    )

    def __init__(
        self, key: object, agenda: Agenda, stage: Stage, resources: Resources, constraints: Constraints | None
    ) -> None:
        self.key = key
        self.agenda = agenda
        self.stage = stage
        self.resources = resources
        self.constraints = constraints
        self.groups = 0
        self.open = 0  # Its groups that are in the tree.
        self.missed = False  # No node was found for it, and none has become a candidate since.
        self.crowded = False  # When it missed, other work on the nodes had a say in it.
        self.for_node = WaitList()


class Branch:
    __slots__ = ("entry", "open", "owner", "parent")

    def __init__(self, owner: QueueAccount | AppAccount, parent: Branch | None) -> None:
        self.owner = owner
        self.parent = parent
        self.open: list[Rank] = []  # Sorted; each ends with the child.
        self.entry: Rank | None = None  # In its parent's list, while it has an open child.

    def insert(self, entry: Rank) -> None:
        insort(self.open, entry)
        if self.entry is None and self.parent is not None:
            self.entry = (*self.owner.rank, self)
            self.parent.insert(self.entry)

    def delete(self, entry: Rank) -> None:
        _delete(self.open, entry)
        if not self.open and self.entry is not None and self.parent is not None:
            self.parent.delete(self.entry)
            self.entry = None

    def rerank(self) -> None:
        if self.entry is not None and self.parent is not None:
            siblings = self.parent.open
            _delete(siblings, self.entry)
            self.entry = (*self.owner.rank, self)
            insort(siblings, self.entry)


class Group:
    """One application's asks with one demand."""

    __slots__ = ("account", "asks", "baton", "branch", "demand", "entry", "lane", "lane_entry")

    def __init__(self, account: AppAccount, demand: Demand, branch: Branch) -> None:
        self.account = account
        self.demand = demand
        self.branch = branch
        self.asks: list[Rank] | deque[Rank] = []  # Sorted; each ends with the booking.
        self.entry: Rank | None = None  # In the application's branch, while open.
        self.lane: Lane | None = None  # While parked.
        self.lane_entry: Rank = ()
        self.baton: Lane | None = None

    @property
    def first(self) -> Booking:
        booking: Booking = self.asks[0][-1]
        return booking

    def bookings(self) -> list[Booking]:
        return [entry[-1] for entry in self.asks]


class Lane:
    """One queue's groups on a wait list, in the order that they had when they were parked."""

    __slots__ = ("entries", "home", "queue", "runner")

    def __init__(self, home: WaitList, queue: QueueAccount) -> None:
        self.home = home
        self.queue = queue
        self.entries: list[Rank] = []
        self.runner: Group | None = None  # Who has the baton.


class WaitList(dict[QueueAccount, Lane]):
    __slots__ = ()


class Agenda:
    def __init__(self, tier: int, root: QueueAccount) -> None:
        self.tier = tier
        self.root = self._branch(root)
        self.hopeful = 0  # Open groups whose demand has not missed. At none, there is nothing to try.
        self.missed: dict[Demand, None] = {}

    def first(self) -> Group:
        child: Any = self.root
        while type(child) is Branch:
            child = child.open[0][-1]
        group: Group = child
        return group

    def in_order(self, branch: Branch | None = None) -> Iterator[Group]:
        """Every open group. The agenda must not change meanwhile."""
        for entry in (branch or self.root).open:
            if type(entry[-1]) is Branch:
                yield from self.in_order(entry[-1])
            else:
                yield entry[-1]

    def add(self, booking: Booking, demand: Demand) -> None:
        account = booking.account
        group = account.groups.get(demand)
        if group is None:
            group = account.groups[demand] = Group(account, demand, self._branch(account))
            demand.groups += 1
        booking.group = group
        entry = booking.entry = ask_rank(booking)
        asks = group.asks
        if asks and asks[-1] < entry:
            asks.append(entry)
        else:
            insort(asks, entry)
            if asks[0] is entry:
                self.reopen(group)
        if len(asks) == LONG_GROUP and type(asks) is list:
            group.asks = deque(asks)

    def remove(self, booking: Booking, group: Group) -> None:
        booking.group = None
        was_first = group.asks[0] is booking.entry
        _delete(group.asks, booking.entry)
        booking.entry = ()
        if not group.asks:
            self._leave_lane(group)
            self._close(group)
            del group.account.groups[group.demand]
            group.demand.groups -= 1
            if not group.demand.groups:
                self.missed.pop(group.demand, None)
        elif was_first:
            self.reopen(group)

    def reopen(self, group: Group) -> None:
        """Put it in the tree at its present rank, wherever it was."""
        if group.lane is not None or group.baton is not None:
            self._leave_lane(group)
        entry = (group.asks[0], group)
        if group.entry is None:
            group.branch.insert(entry)
            group.demand.open += 1
            self.hopeful += not group.demand.missed
        else:
            _delete(group.branch.open, group.entry)
            insort(group.branch.open, entry)
        group.entry = entry

    def park(self, group: Group, waiting: WaitList | None) -> None:
        """With no wait list, it waits for its application to change."""
        account = group.account
        lane = None if waiting is None else waiting.get(account.queue)
        if lane is not None and lane.runner is not None:
            # Its blocker has just been seen to hold, so the lane may sleep.
            lane.runner.baton = None
            lane.runner = None
        self._leave_lane(group)
        self._close(group)
        account.parked[group] = None
        if waiting is not None:
            if lane is None:
                lane = waiting[account.queue] = Lane(waiting, account.queue)
            group.lane = lane
            group.lane_entry = (account.rank, group.asks[0], group)
            insort(lane.entries, group.lane_entry)

    def miss(self, group: Group) -> None:
        demand = group.demand
        self.park(group, demand.for_node)
        if not demand.missed:
            demand.missed = True
            self.missed[demand] = None
            self.hopeful -= demand.open

    def revive(self, demand: Demand) -> None:
        demand.missed = False
        del self.missed[demand]
        self.hopeful += demand.open
        self.wake(demand.for_node)

    def wake(self, waiting: WaitList) -> None:
        for lane in list(waiting.values()):
            if lane.runner is None:
                self._pass_baton(lane)

    def app_reranked(self, account: AppAccount, improved: bool) -> None:
        """A parked group's old rank may be too good, which `_pass_baton` notices, but never too bad."""
        for group in list(account.parked):
            if improved or group.baton is not None:
                group.demand.agenda.reopen(group)
                account.parked.pop(group, None)

    def _pass_baton(self, lane: Lane) -> None:
        lane.runner = None
        while lane.entries:
            parked_rank, _, group = lane.entries.pop(0)
            group.lane = None
            self.reopen(group)
            if parked_rank == group.account.rank:
                lane.runner = group
                group.baton = lane
                return
            del group.account.parked[group]
        del lane.home[lane.queue]

    def _leave_lane(self, group: Group) -> None:
        group.account.parked.pop(group, None)
        if (lane := group.lane) is not None:
            group.lane = None
            _delete(lane.entries, group.lane_entry)
            if not lane.entries and lane.runner is None:
                del lane.home[lane.queue]
        elif (lane := group.baton) is not None:
            group.baton = None
            self._pass_baton(lane)

    def _close(self, group: Group) -> None:
        if group.entry is not None:
            group.branch.delete(group.entry)
            group.entry = None
            group.demand.open -= 1
            self.hopeful -= not group.demand.missed

    def _branch(self, owner: QueueAccount | AppAccount) -> Branch:
        branch = owner.branches[self.tier]
        if branch is None:
            above = owner.queue if isinstance(owner, AppAccount) else owner.parent
            branch = owner.branches[self.tier] = Branch(owner, None if above is None else self._branch(above))
        return branch


def _delete(entries: list[Rank] | deque[Rank], entry: Rank) -> None:
    del entries[0 if entries[0] is entry else bisect_left(entries, entry)]
