"""Many placements in one decision, while nothing can come between them.

They are those that the pass would make one by one, in the same order: this only saves having the books and the agenda
catch up after each. It keeps its own running totals, and stops at the first ask that needs more thought.
"""

from bisect import bisect_left
from collections.abc import Iterator
from heapq import heappop, heappush, heapreplace, merge
from itertools import chain, islice, repeat
from operator import attrgetter, itemgetter

from ...events.resources import GPU, Resources, within
from ..index.accounts import QUEUE, AppAccount, Booking, Meter, NodeAccount, QueueAccount, Rank
from ..index.ledger import Ledger
from ..index.order import queue_rank
from ..rules import gates
from ..rules.decisions import Place
from .agenda import MAY_PLACE, Applicant, Branch, Stage

_Turns = Iterator[Booking | None]  # None is where the pass must take over.
_NodeEntry = tuple[float, str, NodeAccount, Resources]
_LAST, _MAX_APPS = itemgetter(-1), attrgetter("max_apps")
_PLACES_IF_IT_CAN = (MAY_PLACE, Stage.MAY_RESERVE)


def is_possible(ledger: Ledger) -> bool:
    return not (ledger.holds or ledger.holders or ledger.maintained or ledger.checks_devices or ledger.nodes.tainted)


def streak(ledger: Ledger, root: Branch, most: int) -> list[Place]:
    """`root` is that of the agenda's open tier, and nothing else may be due."""
    score, untouched = ledger.nodes.score, ledger.nodes.open_nodes()
    upcoming = next(untouched, None)
    touched: list[_NodeEntry] = []
    allowed: dict[Meter, Resources] = {}
    latest: dict[AppAccount, Place] = {}
    orders: list[Place] = []
    for booking in islice(_turns_in(ledger, root, ledger.root), most):
        if booking is None:
            break
        spec, account = booking.spec, booking.account
        need = spec.resources
        if upcoming is not None and not (touched and touched[0] < upcoming.entry):
            node, free, upcoming = upcoming, dict(upcoming.free), next(untouched, None)
        elif touched:
            _, _, node, free = heappop(touched)
        else:
            break
        if spec.constraints is not None or GPU in need:
            break
        for kind, amount in need.items():
            if (left := free.get(kind, 0) - amount) < 0:
                return orders
            free[kind] = left
        for allowance in account.allowances:
            if (spare := allowed.get(allowance)) is None:
                spare = allowed[allowance] = allowance.spare()
            for kind in spare:
                if kind in need:
                    spare[kind] -= need[kind]
                    if spare[kind] < 0:
                        return orders
        heappush(touched, (score(node, free), node.id, node, free))
        if (before := latest.get(account)) is not None:
            before.more_follows = True
        order = latest[account] = Place(spec.app, [(spec.key, node.id)])
        orders.append(order)
    return orders


def _turns_in(ledger: Ledger, branch: Branch, queue: QueueAccount) -> _Turns:
    """Each ask is taken to be placed before the next is given."""
    rules = queue.rules
    changes_order = rules.sort != "fifo" or rules.backoff_asks or rules.backfill not in ("", "easy")
    if len(queue.priorities) > 1 or rules.packs or (queue.apps and changes_order) or (queue.max and not queue.parent):
        return repeat(None)
    own = bisect_left(branch.open, (QUEUE,))
    if not own:
        return _turns_among(ledger, list(branch.open), queue)
    children = map(_LAST, islice(branch.open, own))
    applications = chain.from_iterable(map(_LAST, each.open) for each in children) if rules.halflife_ms else children
    turns = chain.from_iterable(map(_turns_of, applications))
    return turns if own == len(branch.open) else chain(turns, [None])


def _turns_among(ledger: Ledger, heap: list[Rank], parent: QueueAccount) -> _Turns:
    """An entry of the heap ends with its queue's branch at first, and with its path once the queue has had a turn."""
    capacity = ledger.nodes.capacity
    begun: dict[str, _Begun] = {}
    while heap:
        if (each := begun.get(heap[0][-1])) is None:
            each = _Begun(ledger, heap[0][-1])
            begun[each.queue.path] = each
        queue, used = each.queue, each.used
        for booking in each.turns:
            if booking is None or (queue.max and not within(booking.spec.resources, used, queue.max)):
                yield None
                return
            yield booking
            need = booking.spec.resources
            for kind in need:
                used[kind] = used.get(kind, 0) + need[kind]
            each.pending_weight -= booking.weight
            heapreplace(heap, queue_rank(queue, parent, capacity, used, each.pending_weight))
            break
        else:
            heappop(heap)


class _Begun:
    """A queue that has had a turn."""

    __slots__ = ("pending_weight", "queue", "turns", "used")

    def __init__(self, ledger: Ledger, branch: Branch) -> None:
        assert isinstance(branch.owner, QueueAccount)
        self.queue = branch.owner
        self.turns = _turns_in(ledger, branch, self.queue)
        self.used = dict(self.queue.used)
        self.pending_weight = self.queue.pending_weight


def _turns_of(branch: Branch) -> _Turns:
    applicant = branch.owner
    assert isinstance(applicant, Applicant)
    account, groups = applicant.account, [entry[-1] for entry in branch.open]
    app = account.app
    if account.gang or account.awaiting or app.job or applicant.parked or len(account.priorities) > 1:
        return repeat(None)
    for group in groups:
        if group.demand.missed or group.demand.stage not in _PLACES_IF_IT_CAN:
            return repeat(None)
    takes_a_slot = not (app.queue_slot and app.user_slot) and any(map(_MAX_APPS, account.meters))
    if takes_a_slot or next(gates.blockers_of(account, {}), None):
        return repeat(None)
    return map(_LAST, groups[0].asks if len(groups) == 1 else merge(*(group.asks for group in groups)))
