"""Who goes first: among queues, applications, asks and nodes. A lower rank is served earlier."""

import math
from collections.abc import Sequence

from ...events.resources import Resources
from .accounts import AppAccount, Booking, QueueAccount, Rank

LOWEST_PRIORITY = -(2**31)
HIGHEST_PRIORITY = 2**31 - 1

# A busy leaf that a reload made a parent has both, and its own applications go first.
_APPLICATION, _QUEUE = 0, 1


def shown_priority(queue: QueueAccount) -> int | None:
    """What a queue shows its parent: None with nothing pending."""
    if not queue.priorities:
        return None
    offset = queue.rules.priority_offset
    if queue.rules.priority_fence:
        return offset
    return max(LOWEST_PRIORITY, min(HIGHEST_PRIORITY, max(queue.priorities) + offset))


def queue_share(queue: QueueAccount, cluster: Resources, used: Resources | None = None) -> float:
    """Its largest usage of any type, against its guarantee, else the nearest max, else the cluster."""
    base = queue.share_base
    if base is None:
        base = queue.share_base = {}
        for ancestor in reversed(queue.chain):
            base.update(ancestor.max)
        base.update(queue.guaranteed)
    share = 0.0
    for kind, amount in (used or queue.used).items():
        if amount:
            whole = base[kind] if kind in base else cluster.get(kind, 0)
            part = amount / whole if whole > 0 else 1.0
            if part > share:
                share = part
    return share


def queue_rank(queue: QueueAccount, parent: QueueAccount, cluster: Resources) -> Rank:
    urgency = -(queue.priority or 0)
    share = queue_share(queue, cluster)
    if parent.rules.priority_first:
        return (_QUEUE, urgency, share, -queue.pending_weight, queue.path)
    return (_QUEUE, share, urgency, -queue.pending_weight, queue.path)


def app_rank(account: AppAccount) -> Rank:
    app, leaf = account.app, account.queue
    urgency = -(account.priority or 0)
    if leaf.rules.sort == "fair":
        shares = [amount / (leaf.guaranteed.get(kind) or 1) for kind, amount in account.used.items() if amount]
        shares.sort(reverse=True)
        if leaf.rules.priority_first:
            return (_APPLICATION, urgency, shares, app.submitted, app.serial)
        return (_APPLICATION, shares, urgency, app.submitted, app.serial)
    if leaf.rules.priority_first:
        return (_APPLICATION, urgency, app.submitted, app.serial)
    return (_APPLICATION, app.submitted, app.serial)


def ask_rank(booking: Booking) -> Rank:
    """It ends with the booking, which is never compared, so that it can stand in a sorted list as it is."""
    ask = booking.ask
    return (-ask.spec.priority, ask.created, ask.use, booking)


def overall_rank(booking: Booking) -> Rank:
    """An ask's place in the depth-first order of its partition."""
    account = booking.account
    return (*(queue.rank for queue in account.queue.chain[-2::-1]), account.rank, ask_rank(booking))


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


def node_score(capacity: Resources, free: Resources, weights: tuple[tuple[str, float], ...], binpacking: bool) -> float:
    """The weighted mean of its utilisation; reversed for binpacking, which fills the fullest node first."""
    usage = total_weight = 0.0
    for kind, weight in weights:
        if whole := capacity.get(kind):
            usage += weight * (1 - free[kind] / whole)
            total_weight += weight
    mean = usage / total_weight if total_weight else 0.0
    return 1 - mean if binpacking else mean
