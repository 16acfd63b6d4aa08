"""A partition's pending units: where each is on the agenda, and what wakes a blocked one."""

import heapq
import math
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from ...events.constraints import Constraints
from ...events.resources import GPU, Resources, fits
from ..constraints import may_open_a_node
from ..index.accounts import QUEUE, AppAccount, Booking, Meter, NodeAccount, QueueAccount, Rank
from ..index.ledger import Changes, Ledger
from ..rules import gates, models, reservations
from ..rules.attempt import hold_of
from ..rules.choices import needed_members
from ..rules.units import Unit, alone, is_gang_member, is_incomplete, window_from
from .agenda import MAY_PLACE, OPEN, Applicant, Branch, Demand, Group, QueueTree, Stage, Tier, TierTree, WaitList
from .reviews import Reviews

# With more nodes freed at once than this, it is cheaper to search again than to test each.
FEW_NODES = 16


class OldestFirst:
    """A set of applications, taken in order of arrival."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, AppAccount]] = []
        self.members: set[AppAccount] = set()

    def add(self, account: AppAccount) -> None:
        if account not in self.members:
            self.members.add(account)
            heapq.heappush(self._heap, (account.app.serial, account))

    def first(self) -> AppAccount:
        return self._heap[0][1]

    def drop_first(self) -> None:
        self.members.remove(heapq.heappop(self._heap)[1])


class Waiting:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.tiers = [TierTree(tier, ledger.root) for tier in Tier]
        self.applicants: dict[AppAccount, Applicant] = {}
        self.groups: dict[Booking, Group] = {}  # Of each ask that stands for a unit.
        self.reviews = Reviews(ledger, self.groups)
        self.first_claims: dict[Applicant, None] = {}
        self.have_a_choice: dict[AppAccount, None] = {}  # Gangs with unlike members to spare. The nodes decide which.
        self.swappers = OldestFirst()  # They may have a placeholder to replace.
        self.stuck_swappers: dict[AppAccount, None] = {}  # They need room on another node for it.
        self.may_back_off: dict[AppAccount, None] = {}
        self._lines = QueueTree(ledger.root)  # Under backfill: all applicants in their places, asleep or not.
        self._trees = (*self.tiers, self._lines)
        self._demands: dict[object, Demand] = {}
        self._siblings: dict[object, dict[Demand, None]] = {}
        self._for_meters: dict[Meter, dict[tuple[str, Demand], WaitList]] = {}
        self._for_any_change: dict[Demand, None] = {}  # Neighbours, promised or chosen, can be swayed by any work.
        self._for_any_gain: dict[Demand, None] = {}  # No choice of members fitted, each for its own reason.
        self._revived: dict[Demand, None] = {}  # By free room, since some was last taken.
        self._has_blocked = False  # Since the agenda was last empty. If not, there is nobody to wake.
        self._touched: dict[Applicant, bool] = {}  # Whether to wake it.
        self._whole_gangs: set[AppAccount] = set()  # Those that lack nobody, and whose surplus members are filed.
        everything = Changes()
        everything.asks = {booking: None for booking in ledger.bookings.values() if booking.pending}
        everything.apps = {account: False for account in ledger.accounts.values() if account.app.pending}
        everything.gangs = {account: None for account in everything.apps if account.gang is not None}
        everything.swappers = {account: None for account in everything.apps if account.awaiting}
        self.catch_up(everything)

    def catch_up(self, changed: Changes) -> None:
        """With the books, whose ranks are up to date."""
        if changed.fixtures:
            changed.gangs.update(self.have_a_choice)
        if changed.holds or self._ledger.holders:
            self._note_held_asks(changed)
        if len(changed.asks) > 2:
            self._refile_many(changed.asks)
        else:
            for booking in changed.asks:
                self._refile(booking)
        if changed.apps or changed.gangs or changed.swappers or self._touched:
            self._refile_applicants(changed)
        for queue in changed.standings:
            for tree in self._trees:
                tree.rerank_cohorts(queue)
        for queue in changed.queues:
            for tree in self._trees:
                if tree.root.open:
                    tree.rerank(queue)
            if self._ledger.queues.get(queue.path) is not queue:
                for tree in self._trees:
                    tree.branches.pop(queue, None)
        if self._has_blocked or self.stuck_swappers:
            self._wake(changed)

    def _note_held_asks(self, changed: Changes) -> None:
        """A promise or a reservation that is in doubt puts its asks in doubt."""
        for hold in changed.holds:
            changed.apps.setdefault(hold.account, False)  # The promised job is tried first.
            if hold.account.gang is not None:
                changed.gangs[hold.account] = None
            changed.asks.update(dict.fromkeys(filter(None, map(hold.account.bookings.get, hold.promise.nodes))))
        if holders := self._ledger.holders:
            for node in changed.nodes:
                changed.asks.update(node.holders)
            if changed.neighbours or changed.arrivals:
                changed.asks.update({holder: None for holder in holders if holder.spec.constraints})

    def _refile_applicants(self, changed: Changes) -> None:
        for account in changed.gangs:
            self._refile_gang(account)
        for account, unblocked in changed.apps.items():
            if (applicant := self.applicants.get(account)) is not None:
                self._touched[applicant] = unblocked
                if account.queue.rules.backoff_asks:
                    self.may_back_off[account] = None
        for account in changed.swappers:
            self.swappers.add(account)
        for applicant, unblocked in self._touched.items():
            self._rerank(applicant, unblocked)
        self._touched.clear()

    def _wake(self, changed: Changes) -> None:
        if self._for_any_change and (changed.nodes or changed.meters or changed.neighbours or changed.arrivals):
            _revive_all(self._for_any_change)
        if self._for_any_gain and any((*changed.nodes.values(), *changed.meters.values(), changed.neighbours)):
            _revive_all(self._for_any_gain)
        if changed.capacity and self._ledger.models:  # A model may now be large enough for a gang.
            for tree in self.tiers:
                _revive_all(dict(tree.missed))
        if changed.queues and self._revived:
            self._room_taken()
        if any(changed.nodes.values()):
            self._room_freed([node for node, gained in changed.nodes.items() if gained])
        if changed.neighbours or changed.arrivals:
            self._neighbours_changed(None if changed.neighbours else changed.arrivals)
        for meter, fell in changed.meters.items():
            if fell and meter in self._for_meters:
                self._meter_fell(meter)

    @property
    def is_unmoved_by_placements(self) -> bool:
        """Whether taking room can wake nobody, and make nobody due a promise."""
        if self._ledger.backfills:
            return not self._has_blocked
        return not self._for_any_change

    def lines(self) -> Iterator[tuple[QueueAccount, Iterator[Applicant]]]:
        """Each queue that has applicants, in the order of queues, with them in their places."""
        return _lines_below(self._lines.root)

    def sleep(self, group: Group, blocker: gates.Blocker, minds_neighbours: bool = False) -> None:
        """Until that blocker may have gone."""
        demand, self._has_blocked = group.demand, True
        if blocker.code in gates.NODE_CODES:
            demand.tree.park(group, demand.for_node)
            for other in demand.siblings or (demand,):
                if other is demand or (other.level <= demand.level and self._is_as_blocked(other, demand, blocker)):
                    other.minds_neighbours = minds_neighbours or (other.missed and other.minds_neighbours)
                    demand.tree.miss(other)
                    if blocker.code == gates.PROMISED_NEIGHBOURS:
                        self._for_any_change[other] = None
                    elif blocker.code in (gates.NO_CHOICE_FITS, gates.DEVICE_QUOTA):
                        (self._for_any_change if minds_neighbours else self._for_any_gain)[other] = None
        elif blocker.meter is None:
            demand.tree.park(group, None)
        else:
            lists = self._for_meters.setdefault(blocker.meter, {})
            if (blocker.code, demand) not in lists:
                lists[blocker.code, demand] = WaitList()
                demand.for_meters.append((blocker.meter, blocker.code))
            demand.tree.park(group, lists[blocker.code, demand])

    def _is_as_blocked(self, sibling: Demand, demand: Demand, blocker: gates.Blocker) -> bool:
        duration, limit = sibling.length
        if blocker.minded is not None:
            window = window_from(self._ledger.now, _finite(duration), _finite(limit))
            return all(map(window.reaches, blocker.minded))
        if self._ledger.maintained and limit == math.inf != demand.length[1]:
            return False
        return blocker.code == gates.NO_NODE or (duration >= demand.length[0] and limit >= demand.length[1])

    def _refile_many(self, bookings: Iterable[Booking]) -> None:
        """As `_refile`, but asks that leave the front of a group, or join the back of one, cost little."""
        groups, untimed, tokens = self.groups, self.reviews.untimed, self.reviews.tokens
        shortened: dict[Group, None] = {}
        last, its_group = None, None
        for booking in bookings:
            if (group := groups.get(booking)) is None:
                if not booking.pending or (booking in booking.account.awaiting and not booking.ask.claim_lead):
                    if tokens and not booking.pending:
                        tokens.pop(booking, None)
                    continue
                if last is not None and its_group is not None and _is_next_like(booking, last):
                    its_group.append(last := booking)
                    groups[booking], untimed[booking] = its_group, None
                    continue
            elif not booking.pending and len(asks := group.asks) > 1 and asks[0][-1] is booking:
                del asks[0], groups[booking]
                untimed.pop(booking, None)
                tokens.pop(booking, None)
                shortened[group] = None
                continue
            self._refile(booking)
            last, its_group = booking, groups.get(booking)
            if its_group is not None and not _may_be_followed(booking, its_group):
                its_group = None
        for group in shortened:
            if group.asks:
                group.demand.tree.reopen(group)

    def _refile(self, booking: Booking) -> None:
        """Put an ask where it now belongs."""
        if (group := self.groups.pop(booking, None)) is not None:
            self._unfile(booking, group)
        account, ask = booking.account, booking.ask
        if not booking.pending:
            self.reviews.tokens.pop(booking, None)
        elif ask.claim_lead:
            if ask.claim_lead == booking.spec.key:
                self._file(alone(booking), Tier.RESERVED, Stage.CLAIMED)
        elif booking in account.awaiting:
            pass
        elif account.gang is None or not is_gang_member(booking):
            self._file(alone(booking), Tier.RESERVED if ask.reserved else OPEN, self._stage(booking))
        elif ask.reserved:  # Alone, before its gang had to start whole.
            self._file(alone(booking), Tier.RESERVED, Stage.RESERVATION_EXPIRED)

    def _refile_gang(self, account: AppAccount) -> None:
        gang, applicant = account.gang, self.applicants.get(account)
        assert gang is not None
        self.have_a_choice.pop(account, None)
        if applicant is not None and applicant.gang is not None:
            lead, applicant.gang = applicant.gang.lead, None
            self.first_claims.pop(applicant, None)
            self._refile(lead)
        is_whole = bool(gang.pending) and not gang.lacks_members
        if is_whole != (account in self._whole_gangs):
            (self._whole_gangs.add if is_whole else self._whole_gangs.discard)(account)
            for member in gang.pending:
                self._refile(member)
        if gang.lacks_members and not is_incomplete(gang) and not any(member.ask.reserved for member in gang.pending):
            unit = needed_members(self._ledger, gang)
            if unit.has_a_choice:
                self.have_a_choice[account] = None
            applicant = self._file(unit, Tier.FIRST_CLAIM if gang.has_first_claim else OPEN, MAY_PLACE)
            applicant.gang = unit
            if gang.has_first_claim:
                self.first_claims[applicant] = None
        if gang.spec.same_label and applicant is not None:  # Its members may have left the rack that tied the rest.
            for demand in [demand for demand in applicant.groups if demand.missed and gang.app.started_at is not None]:
                demand.tree.revive(demand)

    def _stage(self, booking: Booking) -> Stage:
        ledger, ask, account = self._ledger, booking.ask, booking.account
        if ask.reserved:
            if reservations.has_expired(ledger, booking):
                return Stage.RESERVATION_EXPIRED
            return Stage.RESERVATION_FITS if reservations.fits_its_node(ledger, booking) else Stage.RESERVED
        if booking.spec.required_node:
            return Stage.PINNED
        is_old_enough = ledger.now - ask.created >= reservations.DELAY_MS
        return Stage.MAY_RESERVE if is_old_enough and reservations.is_for(account) else MAY_PLACE

    def _file(self, unit: Unit, tier: Tier, stage: Stage) -> Applicant:
        lead, account, ledger = unit.lead, unit.account, self._ledger
        applicant = self.applicants.get(account)
        if applicant is None:
            applicant = self.applicants[account] = Applicant(account)
            applicant.rank = _order_of_trying(applicant)
        if ledger.backfills:
            self._touched.setdefault(applicant, False)
        if tier is OPEN:
            is_pinned = stage is not MAY_PLACE and stage is Stage.PINNED
            is_its_own = is_pinned or (account.hold is not None and hold_of(unit) is not None)
        else:
            is_its_own = stage is not Stage.RESERVED or bool(lead.spec.required_node or lead.ask.victims)
        kind: object = (stage, lead) if is_its_own or unit.has_a_choice else (stage, unit.kind())
        if ledger.checks_devices:
            kind = (kind, models.quota_key(ledger, unit))
        key: object = kind
        if ledger.backfills:
            length, level = (unit.duration(ledger) or math.inf, unit.time_limit() or math.inf), unit.level
            key = (kind, length, level)
        if (demand := self._demands.get(key)) is None:
            demand = self._demands[key] = Demand(key, self.tiers[tier], stage, unit)
            if ledger.backfills:
                demand.length, demand.level, demand.siblings = length, level, self._siblings.setdefault(kind, {})
                demand.siblings[demand] = None
        self.groups[lead] = demand.tree.add(applicant, lead, demand)
        self.reviews.untimed[lead] = None
        return applicant

    def _unfile(self, booking: Booking, group: Group) -> None:
        demand, applicant = group.demand, group.applicant
        demand.tree.remove(booking, group)
        self.reviews.untimed.pop(booking, None)
        if not applicant.groups or self._ledger.backfills:
            self._touched.setdefault(applicant, False)
        if not demand.groups:
            self._forget(demand)

    def _forget(self, demand: Demand) -> None:
        del self._demands[demand.key]
        self._has_blocked &= bool(self._demands)
        self._for_any_change.pop(demand, None)
        self._for_any_gain.pop(demand, None)
        self._revived.pop(demand, None)
        if demand.siblings is not None and isinstance(demand.key, tuple):
            del demand.siblings[demand]
            if not demand.siblings:
                del self._siblings[demand.key[0]]
        for meter, code in demand.for_meters:
            del self._for_meters[meter][code, demand]
            if not self._for_meters[meter]:
                del self._for_meters[meter]

    def _rerank(self, applicant: Applicant, unblocked: bool) -> None:
        account = applicant.account
        if applicant.cohort != account.cohort:
            applicant.cohort, unblocked = account.cohort, True
            for tree, branch in zip(self.tiers, applicant.branches, strict=True):
                if branch is not None:
                    branch.move_to(tree.branch_above(applicant))
        if self._ledger.backfills:
            self._keep_its_place(applicant)
        if not applicant.groups:
            del self.applicants[account]
            applicant.branches.clear()  # They refer back to it, which would leave it to the collector.
            return
        before, rank = applicant.rank, _order_of_trying(applicant)
        if rank != before:
            applicant.rank = rank
            for branch in applicant.branches:
                if branch is not None:
                    branch.rerank()
        elif not unblocked:
            return
        # A sleeper that has moved up may now be ahead of its lane's probe. A probe that has moved speaks for nobody.
        for group in list(applicant.parked):
            if unblocked or rank < before or group.probe_of is not None:
                group.demand.tree.reopen(group)
                applicant.parked.pop(group, None)

    def _keep_its_place(self, applicant: Applicant) -> None:
        line = self._lines.branch_above(applicant)
        entry = (*applicant.account.rank, applicant) if applicant.groups else None
        if entry != applicant.line_entry or line is not applicant.line:
            if applicant.line is not None and applicant.line_entry is not None:
                applicant.line.delete(applicant.line_entry)
            if entry is not None:
                line.insert(entry)
            applicant.line, applicant.line_entry = line, entry

    def _meter_fell(self, meter: Meter) -> None:
        for (code, demand), waiting in self._for_meters[meter].items():
            if waiting and gates.may_pass(meter, code, demand.total):
                demand.tree.wake(waiting)

    def _room_freed(self, nodes: list[NodeAccount]) -> None:
        """Wake the demands that one of these nodes, or the cluster's larger total, may now serve."""
        self._retry_stuck_swaps()
        rooms = [node.free for node in nodes if node.block is not None]
        open_room: Resources | None = None
        for tree in self.tiers:
            for demand in list(tree.missed):
                if demand.total is not demand.specs[0].resources:
                    if not fits(demand.total, open_room := open_room or self._ledger.nodes.open_room()):
                        continue
                if len(rooms) > FEW_NODES or self._may_be_served(demand, rooms):
                    tree.revive(demand)
                    if demand.stage is MAY_PLACE:
                        self._revived[demand] = None

    def _room_taken(self) -> None:
        """Else the pass would park every group that is ahead of these, only to find that they have no node."""
        open_room = self._ledger.nodes.open_room()
        for demand in self._revived:
            if not fits(demand.total, open_room):
                demand.tree.miss(demand)
        self._revived.clear()

    def _may_be_served(self, demand: Demand, rooms: list[Resources]) -> bool:
        for spec in demand.specs:
            for room in rooms:
                if fits(spec.resources, room):
                    return True
        if demand.stage is Stage.MAY_RESERVE:
            return reservations.may_reserve(self._ledger, demand.total)
        return demand.stage is Stage.PINNED

    def _neighbours_changed(self, arrivals: Collection[Constraints] | None) -> None:
        """`arrivals` is the work that started, if nothing else changed."""
        self._retry_stuck_swaps()
        for tree in self.tiers:
            for demand in [demand for demand in tree.missed if demand.minds_neighbours]:
                rules = [spec.constraints for spec in demand.specs]
                if arrivals is None or any(may_open_a_node(each, arrival) for each in rules for arrival in arrivals):
                    tree.revive(demand)

    def _retry_stuck_swaps(self) -> None:
        while self.stuck_swappers:
            self.swappers.add(self.stuck_swappers.popitem()[0])


def _may_be_followed(booking: Booking, group: Group) -> bool:
    """Whether it is the last of its group, and any ask like it belongs there too."""
    spec, account = booking.spec, booking.account
    is_plain = not (spec.constraints or spec.required_node or account.gang or account.hold or GPU in spec.resources)
    return is_plain and group.demand.tree.tier is OPEN and group.asks[-1][-1] is booking


def _is_next_like(booking: Booking, last: Booking) -> bool:
    """Whether it belongs just behind one that may be followed."""
    if booking.account is not last.account:
        return False
    ask, spec, other = booking.ask, booking.spec, last.spec
    return (
        spec.resources == other.resources
        and ask.created == last.ask.created
        and spec.priority == other.priority
        and spec.time_limit_ms == other.time_limit_ms
        and ask.use > last.ask.use
        and not (spec.constraints or ask.reserved or spec.required_node)
    )


def _revive_all(demands: dict[Demand, None]) -> None:
    while demands:
        if (demand := demands.popitem()[0]).missed:
            demand.tree.revive(demand)


def _finite(span: float) -> int | None:
    return None if span == math.inf else int(span)


def _order_of_trying(applicant: Applicant) -> Rank:
    """Its place in its queue. But most kinds of backfill try the promised job, and then the shortest first."""
    account = applicant.account
    rules = account.queue.rules
    if not rules.backfill or rules.backfill == "easy":
        return account.rank
    length = -1 if account.hold is not None else min((demand.length[0] for demand in applicant.groups), default=0)
    return (account.rank[0], -(account.priority or 0) if rules.priority_first else 0, length, *account.rank)


def _lines_below(branch: Branch) -> Iterator[tuple[QueueAccount, Iterator[Applicant]]]:
    """A queue's own applications come before its children."""
    own = len(branch.open)
    while own and branch.open[own - 1][0] == QUEUE:
        own -= 1
    if own and isinstance(branch.owner, QueueAccount):
        yield branch.owner, _applicants_in(islice(branch.open, own))
    for entry in branch.open[own:]:
        yield from _lines_below(entry[-1])


def _applicants_in(entries: Iterable[Rank]) -> Iterator[Applicant]:
    for entry in entries:
        if type(entry[-1]) is Branch:
            yield from _applicants_in(entry[-1].open)
        else:
            yield entry[-1]
