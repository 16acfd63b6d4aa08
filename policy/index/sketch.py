"""A picture of the cluster to try things on. It shares all that it has not changed with the books."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from ...events.commands import AddAsk
from ...events.resources import Resources, add_to, fits, take_from, total_of
from ...state.model import Drain
from ..constraints import Topology
from .accounts import AppAccount, Booking, Hold, NodeAccount, Pool, QueueAccount
from .devices import Tenancy
from .endings import UNKNOWN
from .ledger import Ledger


class Window(NamedTuple):
    """When something would run."""

    start: int | None  # None is at once, when overdue work has not ended. At any given time, it is taken to have.
    end: int
    has_limit: bool
    lasting_before: int = 0  # Work with no time limit that was placed before this is taken never to end.
    latest_end: int = 0  # By its time limit, where `end` may be only predicted.
    minds_maintenance: bool = False

    def moved_to(self, start: int, now: int) -> "Window":
        never = max(start, UNKNOWN) + 1
        end = never if self.end > UNKNOWN else self.end - now + start
        latest_end = never if self.latest_end > UNKNOWN else self.latest_end - now + start
        return Window(start, end, self.has_limit, self.lasting_before, latest_end, self.minds_maintenance)

    def crosses(self, maintenance: Drain) -> bool:
        """Work with no time limit may start until the last moment: it could never be sure to end before."""
        start = self.start
        if not self.minds_maintenance or (start is not None and start >= (maintenance.end or math.inf)):
            return False
        if self.has_limit:
            return self.latest_end > maintenance.start
        return start is not None and start >= maintenance.start

    def reaches(self, hold: Hold) -> bool:
        if self.start is not None and hold.end <= self.start:
            return False
        if hold.promise.firm and hold.start < min(self.latest_end, UNKNOWN):
            return True
        # Where no time is promised, only a limit ensures that a newcomer will not be the next thing waited for.
        return hold.start < self.end or not (self.has_limit or hold.start < UNKNOWN)


class Sketch:
    """The cluster as it is, or as it will be in a window, less the room that binding holds keep then."""

    __slots__ = (
        *("_gone_from", "_rooms", "_topology", "_unheld", "binds", "first", "freed", "gone", "ledger"),
        *("limits_claims", "met_maintenance", "met_quota", "minded", "only_first", "start", "window"),
    )

    def __init__(
        self,
        ledger: Ledger,
        window: Window | None = None,
        binds: Callable[[Hold], bool] | None = None,
        first: Sequence[NodeAccount] = (),
        only_first: bool = False,
    ) -> None:
        """The nodes in `first` are usable even if closed, and are filled in that order before the open ones."""
        self.ledger = ledger
        self.window = window
        self.start = None if window is None else window.start
        self.binds = binds
        self.first = first
        self.only_first = only_first
        self.limits_claims = True  # To what their quota allows, beside what is in use.
        self.gone: dict[Booking, None] = {}
        self.freed: dict[QueueAccount, Resources] = {}  # By those.
        self.minded: dict[Hold, None] = {}  # The holds that have had a say in an answer.
        self.met_maintenance = False  # Likewise,
        self.met_quota = False  # and a limit on what a claim would take.
        self._rooms: dict[Pool, Resources] = {}
        self._gone_from: dict[Pool, list[Booking]] = {}
        self._topology: Topology | None = None
        self._unheld: tuple[Pool, ...] = ()

    @property
    def is_future(self) -> bool:
        return self.start is not None

    def remove(self, booking: Booking) -> None:
        """Imagine an allocation gone."""
        if booking not in self.gone and booking.node is not None:
            self.gone[booking] = None
            if self.window is None:
                room = self._rooms[booking.node] = dict(self.room(booking.node))
                add_to(room, booking.spec.resources)
            else:
                for pool in (booking.node, *booking.account.meters):
                    self._gone_from.setdefault(pool, []).append(booking)
                    self._rooms.pop(pool, None)
            for queue in booking.account.queue.chain:
                add_to(self.freed.setdefault(queue, {}), booking.spec.resources)
            if self._topology is not None and self._topology is not self.ledger.topology:
                self._topology.remove(booking.spec.key)
            else:
                self._topology = None

    def ignore_holds_on(self, pool: Pool) -> None:
        self._rooms[pool] = pool.spare()
        self._unheld += (pool,)

    def tenancies(self, node: NodeAccount, also_gone: Collection[Booking] = ()) -> list[tuple[Tenancy, list[AddAsk]]]:
        """Who has its devices, and who is promised some, when the window begins and whenever a hold does."""
        holds = [] if node in self._unheld else self.binding(node.holds)
        start = self.start
        if start is None and not (holds or self.gone or also_gone):
            return [(node.tenancy, [])]
        staying = [booking for booking in node.bookings if booking not in self.gone and booking not in also_gone]
        lasting = range(
            UNKNOWN, UNKNOWN + (self.window.lasting_before if self.window and (start or 0) >= UNKNOWN else 0)
        )
        moments = []
        for at in (start, *dict.fromkeys(hold.start for hold in holds if start is None or hold.start > start)):
            there = (b for b in staying if at is None or b.end is None or b.end > at or b.end in lasting)
            held = (hold.homes.items() for hold in holds if at is not None and hold.start <= at < hold.end)
            moments.append((node.tenancy_with(there), [m.spec for homes in held for m, home in homes if home is node]))
        return moments

    def room(self, pool: Pool) -> Resources:
        if pool.maintenance is not None and self.window is not None and self.window.crosses(pool.maintenance):
            self.met_maintenance = True
            return {}
        if (room := self._rooms.get(pool)) is not None:
            return room
        gone = self._gone_from.get(pool, ())
        if self.window is None or not (pool.holds or gone or self.window.lasting_before):
            return pool.spare() if self.start is None else room_at(pool, pool.spare(), self.start, ())
        holds = self.binding(pool.holds)
        self.minded.update(dict.fromkeys(holds))
        room = self._rooms[pool] = room_during(pool, self.window, holds, gone)
        return room

    def binding(self, holds: Sequence[Hold]) -> list[Hold]:
        window, binds = self.window, self.binds
        if window is None or binds is None:
            return []
        bound = [hold for hold in holds if window.reaches(hold) and binds(hold)]
        if window.latest_end > window.end and (firm := [hold.precedence for hold in bound if hold.promise.firm]):
            # Were it to outrun its prediction, those that come before a firm one would take that one's room. So would
            # one that starts before the overrun can be seen, which is a millisecond after the prediction ends.
            to_its_limit, last = window._replace(end=window.latest_end), max(firm)
            unyielding = (hold for hold in holds if hold.precedence < last or hold.start == window.end)
            more = {hold for hold in unyielding if to_its_limit.reaches(hold) and binds(hold)}
            return [hold for hold in holds if hold in bound or hold in more]
        return bound

    def nodes(self) -> Iterator[NodeAccount]:
        yield from self.first
        if not self.only_first:
            yield from self._others(self.ledger.nodes.open_nodes())

    def nodes_with_room(self, need: Resources) -> Iterator[NodeAccount]:
        yield from (node for node in self.first if fits(need, self.room(node)))
        if not self.only_first:
            yield from (node for node in self._others(self.ledger.nodes.with_room(need)) if fits(need, self.room(node)))

    def _others(self, nodes: Iterator[NodeAccount]) -> Iterator[NodeAccount]:
        first = set(self.first)
        return (node for node in nodes if node not in first) if first else nodes

    @property
    def topology(self) -> Topology:
        """To be read only: fork it to add to it."""
        if self._topology is None:
            ledger = self.ledger
            gone = [each.spec.key for each in (*self.gone, *self._ended()) if each.spec.constraints is not None]
            self._topology = ledger.topology.fork(gone) if gone else ledger.topology
        return self._topology

    def _ended(self) -> Iterator[Booking]:
        ledger, start = self.ledger, self.start
        if start is not None and self.window is not None:
            lasting = range(UNKNOWN, UNKNOWN + self.window.lasting_before)
            for node_id in dict.fromkeys(node_id for _, node_id in takewhile(lambda end: end[0] <= start, ledger.ends)):
                bookings = ledger.nodes.by_id[node_id].bookings
                yield from (b for b in bookings if b.end is not None and b.end <= start and b.end not in lasting)


class Emptied(Sketch):
    """All work has ended, but for the members that one gang has already.

    With `keeps_fixtures`, drained nodes stay closed and other schedulers' work stays too.
    """

    __slots__ = ("_keeps_fixtures", "_kept")

    def __init__(self, ledger: Ledger, account: AppAccount, keeps_fixtures: bool = False) -> None:
        nodes = [node for node in ledger.nodes.in_id_order() if not (keeps_fixtures and node.spec.drained)]
        super().__init__(ledger, first=nodes, only_first=True)
        self.limits_claims, self._keeps_fixtures = False, keeps_fixtures
        self._kept = {member for member in account.bookings.values() if member.counted_in and member.node}

    def room(self, pool: Pool) -> Resources:
        assert isinstance(pool, NodeAccount)
        if (room := self._rooms.get(pool)) is None:
            if self._keeps_fixtures:
                room = total_of((pool.free, *(booking.spec.resources for booking in pool.bookings)))
            else:
                room = dict(pool.spec.capacity)
            take_from(room, total_of(member.spec.resources for member in self._kept if member.node is pool))
            self._rooms[pool] = room
        return room

    def tenancies(self, node: NodeAccount, also_gone: Collection[Booking] = ()) -> list[tuple[Tenancy, list[AddAsk]]]:
        kept = [member for member in node.bookings if member in self._kept]
        if self._keeps_fixtures:
            return [(node.tenancy_with(kept), [])]
        return [(Tenancy(node.devices, (), ((member.spec.resources, member.devices) for member in kept)), [])]

    @property
    def topology(self) -> Topology:
        if self._topology is None:
            ledger = self.ledger
            gone = [key for key, each in ledger.bookings.items() if each.spec.constraints and each not in self._kept]
            self._topology = ledger.topology.fork(gone if self._keeps_fixtures else [*gone, *ledger.foreign])
        return self._topology


def room_during(pool: Pool, window: Window, holds: Sequence[Hold], gone: Sequence[Booking] = ()) -> Resources:
    """The least that is spare at any moment of the window. Room only falls when a hold begins."""
    spare, start = pool.spare(), window.start
    if window.lasting_before and pool.endings is not None and start is not None and start >= UNKNOWN:
        spare = total_of((spare, pool.endings.freed_by(UNKNOWN - 1)))
        take_from(spare, pool.endings.freed_by(min(start, UNKNOWN + window.lasting_before - 1)))
    least = _with_room_of(gone, spare, start)
    least = least if start is None else room_at(pool, least, start, holds)
    for moment in dict.fromkeys(hold.start for hold in holds if start is None or hold.start > start):
        room = room_at(pool, _with_room_of(gone, spare, moment), moment, holds)
        least = {kind: min(amount, room.get(kind, 0)) for kind, amount in least.items()}
    return least


def _with_room_of(gone: Sequence[Booking], spare: Resources, moment: int | None) -> Resources:
    """Those that would have ended by then are counted among the endings."""
    if not gone:
        return spare
    early = (b.spec.resources for b in gone if moment is None or b.end is None or b.end > moment)
    return total_of((spare, *early))


def room_at(pool: Pool, spare: Resources, moment: int, holds: Sequence[Hold]) -> Resources:
    room = dict(spare)
    if pool.endings is not None:
        add_to(room, pool.endings.freed_by(moment))
    for hold in holds:
        if hold.start <= moment < hold.end:
            take_from(room, hold.amounts[pool])
    return room


def has_slack(pool: Pool, need: Resources) -> bool:
    """A quick test that is enough: there is room for that and for all that is held, with nothing ending."""
    return fits(total_of((need, *(hold.amounts[pool] for hold in pool.holds))), pool.spare())
