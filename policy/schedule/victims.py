"""What evicting each allocation would cost, and a set of victims in the making."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from ...events.resources import Resources, add_to, ratio, shortfall, total_of
from ...state.gangs import Headcount
from ..index.accounts import AppAccount, Booking, NodeAccount
from ..index.ledger import Ledger
from ..rules.budgets import Spending
from ..rules.scope import Freed, PreemptionScope

Cost = tuple[Any, ...]  # Lower is cheaper, and () is nothing.


class Victim(NamedTuple):
    order: Cost  # In which they are tried.
    bookings: tuple[Booking, ...]  # What is evicted.
    stops: Booking | AppAccount  # What really stops: it alone, or its whole gang.
    is_surplus: bool = False  # A member that its gang can spare, as long as not too many are taken.


class Tariff(Protocol):
    def victims(self, booking: Booking) -> list[Victim]:
        """The ways in which it can be taken, cheapest first."""

    def cost(self, victims: Sequence[Victim]) -> Cost: ...


class NewestFirst:
    """YuniKorn's: opted-out work and originators go last, and otherwise the fewest and newest."""

    def victims(self, booking: Booking) -> list[Victim]:
        spec, ask = booking.spec, booking.ask
        return [Victim((not spec.preempt_self, spec.originator, -ask.created, -ask.use), (booking,), booking)]

    def cost(self, victims: Sequence[Victim]) -> Cost:
        opted_out, originator = (any(victim.order[place] for victim in victims) for place in (0, 1))
        return (opted_out, originator, len(victims)) if victims else ()


class LeastLoss:
    """Opted-out work and originators go last. Then it is lowest priority, surplus members, and least work lost."""

    def __init__(self, ledger: Ledger, scope: PreemptionScope, whole_gangs: bool) -> None:
        self._ledger = ledger
        self._scope = scope
        self._whole_gangs = whole_gangs
        self._gangs: dict[AppAccount, tuple[Headcount, Cost, tuple[Booking, ...]]] = {}

    def victims(self, booking: Booking) -> list[Victim]:
        account, spec = booking.account, booking.spec
        if account.app.spec.gang is None:
            return [Victim(self._order([booking], True, booking.ask.use), (booking,), booking)]
        if account not in self._gangs:
            held = staying(account)
            takes_all = self._whole_gangs and all(map(self._scope.is_candidate, held))
            self._gangs[account] = headcount_of(held), self._order(held, True, account.app.serial), held * takes_all
        headcount, order, everyone = self._gangs[account]
        ways = []
        if not spec.originator and can_spare(headcount, booking):  # A driver takes its job with it.
            ways.append(Victim(self._order([booking], False, booking.ask.use), (booking,), booking, is_surplus=True))
        if everyone or not self._whole_gangs:
            ways.append(Victim((*order, 0 if everyone else -booking.ask.use), everyone or (booking,), account))
        return ways

    def cost(self, victims: Sequence[Victim]) -> Cost:
        """The work lost in each class, dearest class first, so that any amount in a cheaper one is worth less."""
        lost: dict[Cost, list[float]] = {}
        for victim in {victim.stops: victim for victim in victims}.values():
            lost.setdefault(victim.order[0], []).append(victim.order[1])
        return tuple(sorted(((standing, sum(each), len(each)) for standing, each in lost.items()), reverse=True))

    def _order(self, stopped: Sequence[Booking], stops_a_job: bool, serial: int) -> Cost:
        specs = [booking.spec for booking in stopped]
        opted_out, originator = not all(spec.preempt_self for spec in specs), any(spec.originator for spec in specs)
        standing = (opted_out, originator, max(spec.priority for spec in specs), stops_a_job)
        return standing, sum(map(self._work_done, stopped)), -serial

    def _work_done(self, booking: Booking) -> float:
        """Its largest share of the cluster, times how long it has run."""
        app = booking.account.app
        if app.only_holds_room(booking.ask):
            return 0.0
        capacity = self._ledger.nodes.capacity
        share = max(ratio(amount, capacity.get(kind) or amount) for kind, amount in booking.spec.resources.items())
        return share * (self._ledger.now - app.start_of(booking.ask))


def staying(account: AppAccount) -> tuple[Booking, ...]:
    held = (booking for booking in account.bookings.values() if booking.node is not None and not booking.ask.release)
    return tuple(sorted(held, key=lambda booking: booking.ask.use))


def headcount_of(held: Iterable[Booking]) -> Headcount:
    headcount = Headcount()
    for booking in filter(_is_in_its_gang, held):
        headcount.add(booking.spec)
    return headcount


def can_spare(headcount: Headcount, booking: Booking) -> bool:
    app = booking.account.app
    if app.spec.gang is None or not _is_in_its_gang(booking):
        return True
    rest = Headcount(headcount)
    rest.add(booking.spec, -1)
    return not rest.lacks(app.spec.gang, booking.spec, app.gang_size)


def _is_in_its_gang(booking: Booking) -> bool:
    gang = booking.account.app.spec.gang
    return gang is not None and (booking.spec.placeholder or gang.has_member(booking.spec.task_group))


def in_the_way(candidates: list[Victim], suits: Callable[[list[Victim]], bool]) -> list[Victim] | None:
    """Some that it takes for `suits` to hold without them. The last are spared first. None if all are not enough."""
    if suits([]):
        return []
    if not suits(candidates):
        return None
    for victim in candidates[::-1]:
        if suits(rest := [other for other in candidates if other is not victim]):
            candidates = rest
    return candidates


def bookings_of(victims: Iterable[Victim]) -> set[Booking]:
    return {booking for victim in victims for booking in victim.bookings}


def _freed_on(node: NodeAccount | None, bookings: Iterable[Booking]) -> Resources:
    return total_of(booking.spec.resources for booking in bookings if node is None or booking.node is node)


class Selection:
    """Victims that guarantees and budgets allow together. One made on a base holds only what it adds to that."""

    def __init__(self, scope: PreemptionScope | None, start: "Selection | Spending") -> None:
        self._scope = scope
        self._base = base = start if isinstance(start, Selection) else None
        self.spending: Spending = start.spending if isinstance(start, Selection) else start  # The base's included.
        self.victims: list[Victim] = []
        self.gone: dict[Booking, None] = {}
        self.stopped: set[Booking | AppAccount] = set()
        self.freed: Freed = {queue: dict(amounts) for queue, amounts in base.freed.items()} if base else {}
        self._left: dict[AppAccount, Headcount] = {}  # Of gangs that have given surplus members.

    def has(self, booking: Booking) -> bool:
        return booking in self.gone or (self._base is not None and self._base.has(booking))

    def has_stopped(self, victim: Victim) -> bool:
        return victim.stops in self.stopped or (self._base is not None and self._base.has_stopped(victim))

    def add(self, victim: Victim, may_break: bool = True) -> list[Booking]:
        """Returns what goes that was not going already, which is nothing if it may not be taken."""
        new = [booking for booking in victim.bookings if not self.has(booking)]
        account, taken = victim.bookings[0].account, total_of(booking.spec.resources for booking in new)
        is_a_gang = victim.stops is account
        if not new or (self._scope and not self._scope.guarantees_allow(account.queue, taken, self.freed, is_a_gang)):
            return []
        if (spending := self.spending.if_allowed(new, may_break)) is None:
            return []
        if victim.is_surplus:
            if not can_spare(left := self._left_of(account), new[0]):
                return []
            if _is_in_its_gang(new[0]):
                self._left[account] = left = Headcount(left)
                left.add(new[0].spec, -1)
        self.spending = spending
        self.victims.append(victim)
        self.stopped.add(victim.stops)
        self.gone.update(dict.fromkeys(new))
        for queue in account.queue.chain:
            add_to(self.freed.setdefault(queue, {}), taken)
        return new

    def cover(self, short: Resources, candidates: Iterable[Victim], node: NodeAccount | None = None) -> bool:
        """Add victims, in order, until nothing is short: on that node, or else anywhere."""
        if short and self.spending.covered:
            candidates = self._sparing_budgets(short, list(candidates), node)
        return not self._take(short, candidates, node)

    def _take(
        self, short: Resources, candidates: Iterable[Victim], node: NodeAccount | None, may_break: bool = True
    ) -> Resources:
        """Returns what is still short."""
        for victim in candidates if short else ():
            if not short.keys().isdisjoint(_freed_on(node, victim.bookings)):
                if not (short := shortfall(short, _freed_on(node, self.add(victim, may_break)))):
                    break
        return short

    def _sparing_budgets(self, short: Resources, candidates: list[Victim], node: NodeAccount | None) -> list[Victim]:
        """The order in which to take them so that no budget is broken, or else few are."""
        if not any(each.spec.key in self.spending.covered for victim in candidates for each in victim.bookings):
            return candidates

        def use(victim: Victim) -> float:
            freed = _freed_on(node, victim.bookings)
            return sum(min(ratio(freed.get(kind, 0), n), 1) for kind, n in short.items()) / len(victim.bookings)

        # A budget counts heads, so large victims may do where the usual order runs out.
        for order in candidates, sorted(candidates, key=use, reverse=True):
            trial = Selection(self._scope, self)
            if not (rest := trial._take(short, order, node, may_break=False)):
                return trial.victims
        harmless = len(trial.victims)
        trial._take(rest, candidates, node)
        order = trial.victims[harmless:] + trial.victims[:harmless]  # Those that must go anyway may spare the others.
        return candidates if Selection(self._scope, self)._take(short, order, node) else order

    def _left_of(self, account: AppAccount) -> Headcount:
        if account not in self._left:
            self._left[account] = self._base._left_of(account) if self._base else headcount_of(staying(account))
        return self._left[account]
