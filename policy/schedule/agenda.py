"""Pending units in scheduling order, with the blocked ones asleep until their blocker changes.

The agenda is a tree: queues, then cohorts where there is fair share, then applications, then groups of units that make
the same demand. Each branch keeps its open children sorted, so the next unit to try is found by following first
children. It has a tier of such trees for each kind of claim on room, and the tiers are served in turn.

A blocked group leaves the tree for its blocker's wait list. Waking a list puts back only the first group of each
queue, as a probe: if it is blocked as before, so is everyone behind it, and otherwise the next becomes the probe. So
one release wakes one unit a queue, not thousands.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from enum import Enum, IntEnum, auto
from typing import Any, Protocol
from weakref import WeakValueDictionary

from ...events.resources import Resources
from ..index.accounts import AppAccount, Booking, Cohort, Meter, QueueAccount, Rank
from ..index.order import ask_rank
from ..rules.units import Unit, alone

# Asks leave a group from the front, which moves all of a list. A deque is too large for the many short groups.
LONG_GROUP = 1000

Peers = QueueAccount | tuple[QueueAccount, Cohort]  # Applications whose ranks can be compared.


class Tier(IntEnum):
    FIRST_CLAIM = 0  # Replacements for a running gang's lost members.
    RESERVED = 1
    OPEN = 2


class Stage(Enum):
    """What may be decided for a pending unit."""

    MAY_PLACE = auto()
    MAY_RESERVE = auto()  # If it finds no room, it reserves a node.
    PINNED = auto()  # It requires one node, and reserves and preempts there at once.
    RESERVED = auto()  # It waits for its node, or for any open one.
    RESERVATION_FITS = auto()
    RESERVATION_EXPIRED = auto()  # It is placed now, or gives its node up.
    CLAIMED = auto()  # It and the rest of its job wait for their victims.

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is hashed for every ask.


# Python 3.11 takes as long to read an enum's member as to make three calls, and these are read for every ask.
OPEN, MAY_PLACE = Tier.OPEN, Stage.MAY_PLACE


class Demand:
    """What some pending units have in common: whatever stops one of them at a node or a limit stops all."""

    __slots__ = (
        *("for_meters", "for_node", "groups", "key", "length", "level", "minds_neighbours", "missed", "open"),
        *("siblings", "specs", "stage", "total", "tree"),
    )

    def __init__(self, key: object, tree: TierTree, stage: Stage, unit: Unit) -> None:
        self.key = key
        self.tree = tree
        self.stage = stage
        self.total: Resources = unit.total
        self.specs = [run[0].spec for run in unit.runs]
        self.length: tuple[float, float] = (0, 0)  # Under backfill: how long it is taken to run, and its limit.
        self.level = 0.0
        self.siblings: dict[Demand, None] | None = None  # Those that differ only in these two.
        self.groups = 0
        self.open = 0  # Its groups that are in the tree.
        self.missed = False  # No node was found for it, and none has become a candidate since.
        self.minds_neighbours = False  # When it missed, other work on the nodes had a say in it.
        self.for_node = WaitList()
        self.for_meters: list[tuple[Meter, str]] = []  # The limits that have a wait list for it.


class _Ranked(Protocol):
    @property
    def rank(self) -> Rank: ...


class Branch:
    __slots__ = ("__weakref__", "entry", "open", "owner", "parent")

    def __init__(self, owner: _Ranked, parent: Branch | None) -> None:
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
            del siblings[0 if siblings[0] is self.entry else bisect_left(siblings, self.entry)]
            self.entry = self.owner.rank + (self,)  # noqa: RUF005 (unpacking builds a list first)
            insort(siblings, self.entry)

    def move_to(self, parent: Branch) -> None:
        if self.entry is not None and self.parent is not None:
            self.parent.delete(self.entry)
            self.entry = (*self.owner.rank, self)
            parent.insert(self.entry)
        self.parent = parent


class Applicant:
    """An application that has something on the agenda."""

    __slots__ = ("account", "branches", "cohort", "gang", "groups", "line", "line_entry", "parked", "rank")

    def __init__(self, account: AppAccount) -> None:
        self.account = account
        self.rank = account.rank  # The order in which it is tried, which backfill may make another than its place.
        self.cohort = account.cohort
        self.branches: list[Branch | None] = [None, None, None]  # By tier.
        self.groups: dict[Demand, Group] = {}
        self.parked: dict[Group, None] = {}  # Those that are asleep, or are a probe.
        self.gang: Unit | None = None  # The members that its gang needs. Its lead stands for them on the agenda.
        self.line: Branch | None = None
        self.line_entry: Rank | None = None

    @property
    def peers(self) -> Peers:
        queue = self.account.queue
        return queue if self.cohort is None else (queue, self.cohort)

    def unit(self, booking: Booking) -> Unit:
        return self.gang if self.gang is not None and booking is self.gang.lead else alone(booking)


class Group:
    """One application's units with one demand."""

    __slots__ = ("applicant", "asks", "branch", "demand", "entry", "lane", "lane_entry", "probe_of")

    def __init__(self, applicant: Applicant, demand: Demand, branch: Branch) -> None:
        self.applicant = applicant
        self.demand = demand
        self.branch = branch
        self.asks: list[Rank] | deque[Rank] = []  # Sorted; each ends with the booking.
        self.entry: Rank | None = None  # In the application's branch, while open.
        self.lane: Lane | None = None  # While asleep on a wait list.
        self.lane_entry: Rank = ()
        self.probe_of: Lane | None = None

    @property
    def first(self) -> Booking:
        booking: Booking = self.asks[0][-1]
        return booking

    def append(self, booking: Booking) -> None:
        self.asks.append(ask_rank(booking))
        if len(self.asks) == LONG_GROUP:
            self.asks = deque(self.asks)


class Lane:
    """One queue's or cohort's groups on a wait list, in the order that they had when they were parked."""

    __slots__ = ("entries", "home", "peers", "probe")

    def __init__(self, home: WaitList, peers: Peers) -> None:
        self.home = home
        self.peers = peers
        self.entries: list[Rank] = []
        self.probe: Group | None = None


class WaitList(dict[Peers, Lane]):
    __slots__ = ()


class QueueTree:
    """A branch for each queue, made when it is first needed."""

    def __init__(self, root: QueueAccount) -> None:
        self.branches: dict[QueueAccount, Branch] = {}
        self._cohorts: WeakValueDictionary[Peers, Branch] = WeakValueDictionary()  # Each lasts while it has a child.
        self.root = self.branch_of(root)

    def branch_above(self, applicant: Applicant) -> Branch:
        of_its_queue = self.branch_of(applicant.account.queue)
        if applicant.cohort is None:
            return of_its_queue
        if (branch := self._cohorts.get(peers := applicant.peers)) is None:
            branch = self._cohorts[peers] = Branch(applicant.cohort, of_its_queue)
        return branch

    def rerank_cohorts(self, queue: QueueAccount) -> None:
        for entry in list(branch.open) if (branch := self.branches.get(queue)) is not None else ():
            if type(entry[-1].owner) is Cohort and entry[:-1] != entry[-1].owner.rank:
                entry[-1].rerank()

    def branch_of(self, queue: QueueAccount) -> Branch:
        if (branch := self.branches.get(queue)) is None:
            branch = self.branches[queue] = Branch(queue, self.branch_of(queue.parent) if queue.parent else None)
        return branch

    def rerank(self, queue: QueueAccount) -> None:
        """It, and all above it."""
        for each in queue.chain:
            if (branch := self.branches.get(each)) is not None and branch.entry is not None:
                branch.rerank()


class TierTree(QueueTree):
    """One tier of the agenda."""

    def __init__(self, tier: Tier, root: QueueAccount) -> None:
        super().__init__(root)
        self.tier = tier
        self.worth_trying = 0  # How many open groups have a demand that has not missed.
        self.missed: dict[Demand, None] = {}

    def first(self) -> Group:
        child: Any = self.root
        while type(child) is Branch:
            child = child.open[0][-1]
        group: Group = child
        return group

    def add(self, applicant: Applicant, booking: Booking, demand: Demand) -> Group:
        group = applicant.groups.get(demand)
        if group is None:
            if (branch := applicant.branches[self.tier]) is None:
                branch = applicant.branches[self.tier] = Branch(applicant, self.branch_above(applicant))
            group = applicant.groups[demand] = Group(applicant, demand, branch)
            demand.groups += 1
        entry, asks = ask_rank(booking), group.asks
        if asks and asks[-1] < entry:
            asks.append(entry)
        else:
            insort(asks, entry)
            if asks[0] is entry:
                self.reopen(group)
        if len(asks) == LONG_GROUP and type(asks) is list:
            group.asks = deque(asks)
        return group

    def remove(self, booking: Booking, group: Group) -> None:
        asks = group.asks
        was_first = asks[0][-1] is booking
        del asks[0 if was_first else bisect_left(asks, ask_rank(booking)[:-1])]
        if not asks:
            self._leave_lane(group)
            self._close(group)
            del group.applicant.groups[group.demand]
            group.demand.groups -= 1
            if not group.demand.groups:
                self.missed.pop(group.demand, None)
        elif was_first:
            self.reopen(group)

    def reopen(self, group: Group) -> None:
        """Put it in the tree at its present rank, wherever it was."""
        if group.lane is not None or group.probe_of is not None:
            self._leave_lane(group)
        entry = (group.asks[0], group)
        if group.entry is None:
            group.branch.insert(entry)
            group.demand.open += 1
            self.worth_trying += not group.demand.missed
        elif len(group.branch.open) == 1:
            group.branch.open[0] = entry
        else:
            _delete(group.branch.open, group.entry)
            insort(group.branch.open, entry)
        group.entry = entry

    def park(self, group: Group, waiting: WaitList | None) -> None:
        """With no wait list, it waits for its application to change."""
        applicant = group.applicant
        peers = applicant.peers
        lane = None if waiting is None else waiting.get(peers)
        if lane is not None and lane.probe is not None:
            # Its blocker has just been seen to hold, so the lane may sleep.
            lane.probe.probe_of = None
            lane.probe = None
        self._leave_lane(group)
        self._close(group)
        applicant.parked[group] = None
        if waiting is not None:
            if lane is None:
                lane = waiting[peers] = Lane(waiting, peers)
            group.lane = lane
            group.lane_entry = (applicant.rank, group.asks[0], group)
            insort(lane.entries, group.lane_entry)

    def miss(self, demand: Demand) -> None:
        if not demand.missed:
            demand.missed = True
            self.missed[demand] = None
            self.worth_trying -= demand.open

    def revive(self, demand: Demand) -> None:
        demand.missed = False
        del self.missed[demand]
        self.worth_trying += demand.open
        self.wake(demand.for_node)

    def wake(self, waiting: WaitList) -> None:
        for lane in list(waiting.values()):
            if lane.probe is None:
                self._send_next_probe(lane)

    def _send_next_probe(self, lane: Lane) -> None:
        """A group whose rank has fallen since it was parked is woken too, but says nothing of those behind it."""
        lane.probe = None
        while lane.entries:
            parked_rank, _, group = lane.entries.pop(0)
            group.lane = None
            self.reopen(group)
            if parked_rank == group.applicant.rank:
                lane.probe = group
                group.probe_of = lane
                return
            del group.applicant.parked[group]
        del lane.home[lane.peers]

    def _leave_lane(self, group: Group) -> None:
        group.applicant.parked.pop(group, None)
        if (lane := group.lane) is not None:
            group.lane = None
            _delete(lane.entries, group.lane_entry)
            if not lane.entries and lane.probe is None:
                del lane.home[lane.peers]
        elif (lane := group.probe_of) is not None:
            group.probe_of = None
            self._send_next_probe(lane)

    def _close(self, group: Group) -> None:
        if group.entry is not None:
            group.branch.delete(group.entry)
            group.entry = None
            group.demand.open -= 1
            self.worth_trying -= not group.demand.missed


def _delete(entries: list[Rank], entry: Rank) -> None:
    del entries[0 if entries[0] is entry else bisect_left(entries, entry)]
