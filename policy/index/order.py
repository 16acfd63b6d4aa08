"""Who goes first: among queues, applications and asks. A lower rank is served earlier."""

import math
from collections.abc import Sequence

from ...events.resources import Amount, Resources, ratio
from .accounts import APPLICATION, QUEUE, AppAccount, Backlog, Booking, Cohort, QueueAccount, Rank
from .durations import expected_run
from .ledger import Ledger
from .shares import NEVER_RAN, dominant_share

LOWEST_PRIORITY = -(2**31)
HIGHEST_PRIORITY = 2**31 - 1


def shown_priority(queue: QueueAccount) -> int | None:
    """What a queue shows its parent: None with nothing pending."""
    if not queue.priorities:
        return None
    offset = queue.rules.priority_offset
    if queue.rules.priority_fence:
        return offset
    return max(LOWEST_PRIORITY, min(HIGHEST_PRIORITY, max(queue.priorities) + offset))


def _share_base(queue: QueueAccount, cluster: Resources) -> dict[str, float]:
    """What its usage of each type is measured against: its guarantee, else the nearest max, else the cluster."""
    base = dict(cluster)
    for ancestor in reversed(queue.chain):
        base.update(ancestor.max)
    base.update(queue.guaranteed)
    return {kind: float(whole) for kind, whole in base.items() if whole > 0}


def part_of_guarantee(queue: QueueAccount, used: Resources | None = None) -> float:
    """How much of it is in use, up to 1. With no guarantee, 1."""
    return min(dominant_share(used or queue.used, queue.guaranteed), 1.0) if any(queue.guaranteed.values()) else 1.0


def queue_rank(queue: QueueAccount, parent: QueueAccount, cluster: Resources, used: Resources, pending: Amount) -> Rank:
    """With that much in use, and that weight pending. Its share is its largest of any type."""
    if (base := queue.share_base) is None:
        base = queue.share_base = _share_base(queue, cluster)
    largest = 0.0
    for kind in used:
        part = float(used[kind]) / base[kind] if kind in base else 1.0 if used[kind] else 0.0
        if part > largest:
            largest = part
    share = largest if queue.sharer is None else (part_of_guarantee(queue, used), queue.sharer.standing, largest)
    if parent.rules.priority_first:
        return (QUEUE, -(queue.priority or 0), share, -pending, queue.path)
    return (QUEUE, share, -(queue.priority or 0), -pending, queue.path)


def is_behind_by_usage(queue: QueueAccount, other: QueueAccount) -> bool:
    """Whether, where their paths part, fair share is what puts the other first, and not a priority or a guarantee."""
    for own, theirs in zip(reversed(queue.chain), reversed(other.chain), strict=False):
        if own is not theirs:
            if own.sharer is None or theirs.sharer is None or own.parent is None:
                return False
            by_priority = own.parent.rules.priority_first and (own.priority or 0) != (theirs.priority or 0)
            is_level = not by_priority and part_of_guarantee(own) == part_of_guarantee(theirs)
            return is_level and theirs.sharer.standing <= own.sharer.standing
    return False


def cohort_of(account: AppAccount) -> Cohort | None:
    if (user := account.user) is None:
        return None
    urgency = -(account.priority or 0) if account.queue.rules.priority_first else 0
    return Cohort(urgency, None if user.standing == NEVER_RAN else user)


def place_in_queue(account: AppAccount) -> Rank:
    return account.rank if account.cohort is None else (*account.cohort.rank, account.rank)


def app_rank(ledger: Ledger, account: AppAccount) -> Rank:
    app, leaf = account.app, account.queue
    urgency = -(account.priority or 0)
    if (backlog := account.backlog) is not None:
        turn = (0, backlog.patience_ends) if account.is_overdue else (1, _area(ledger, account, backlog))
        return (APPLICATION, urgency if leaf.rules.priority_first else 0, *turn, app.submitted, app.serial)
    if leaf.rules.sort == "fair":
        shares = [ratio(n, leaf.guaranteed.get(kind) or 1) for kind, n in account.used.items() if n]
        shares.sort(reverse=True)
        if leaf.rules.priority_first:
            return (APPLICATION, urgency, shares, app.submitted, app.serial)
        return (APPLICATION, shares, urgency, app.submitted, app.serial)
    if leaf.rules.priority_first:
        return (APPLICATION, urgency, app.submitted, app.serial)
    return (APPLICATION, app.submitted, app.serial)


def _area(ledger: Ledger, account: AppAccount, backlog: Backlog) -> float:
    """The share of the cluster that it asks for, times how long it is expected to run."""
    runs = (expected_run(ledger, account, own_limit) or math.inf for own_limit in backlog.by_limit)
    share = dominant_share(backlog.total, ledger.nodes.capacity)
    return share * max(runs) if share else 0.0


def ask_rank(booking: Booking) -> Rank:
    """It ends with the booking, which is never compared, so that it can stand in a sorted list as it is."""
    ask = booking.ask
    return (-ask.spec.priority, ask.created, ask.use, booking)


def overall_rank(booking: Booking) -> Rank:
    """An ask's place in the depth-first order of its partition."""
    account = booking.account
    return (*(queue.rank for queue in account.queue.chain[-2::-1]), place_in_queue(account), ask_rank(booking))


def level_of(account: AppAccount, members: Sequence[Booking]) -> float:
    """Their priority as the root sees it, by which promises bind them or not. A gang's first claim is above all."""
    gang = account.gang
    is_needed = gang is not None and members[0] in gang.pending and gang.lacks_members
    if gang is not None and is_needed and gang.has_first_claim:
        return math.inf
    level = max(member.spec.priority for member in members)
    for queue in account.queue.chain:
        rules = queue.rules
        level = level if rules.priority_first else 0
        if queue.parent is not None:
            level = rules.priority_offset + (0 if rules.priority_fence else level)
    # An ask that requires its node ranks above its equals, since it would evict them there once they had started.
    return level + 0.5 if members[0].spec.required_node and not is_needed else level
