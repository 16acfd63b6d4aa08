"""Quota-change preemption: bring a queue that stays above its max back under it."""

from collections.abc import Iterable
from itertools import product

from ...events.resources import LEAST_PART, Amount, Resources, excess, shortfall, take_from, tidy, total_of, within
from ..index.accounts import Booking, QueueAccount
from ..index.ledger import Ledger
from ..rules.budgets import Spending
from ..rules.decisions import Decision, EnforceQuota, Evict, SetQuotaTimer
from ..rules.scope import may_be_victim


def quota_deadline(ledger: Ledger, queue: QueueAccount) -> int | None:
    since = queue.queue.over_max_since
    if since is None or queue.queue.quota_enforced_on is not None or not ledger.partition.settings.quota_preemption:
        return None
    return since + queue.rules.quota_delay_ms


def next_quota_step(ledger: Ledger) -> Decision:
    for queue in ledger.quota_queues:
        over = excess(queue.used, {}, queue.max) if queue.rules.quota_delay_ms else {}
        # What the last run could not take is left alone, until more arrives.
        enforced_on = queue.queue.quota_enforced_on
        grew = enforced_on is not None and not shortfall(_staying(queue), enforced_on).keys().isdisjoint(over)
        if grew or bool(over) != (queue.queue.over_max_since is not None):
            return [SetQuotaTimer(queue.path, ledger.now if over else None)]
        deadline = quota_deadline(ledger, queue)
        if deadline is not None and deadline <= ledger.now:
            victims, spending = _victims(queue, excess(_staying(queue), {}, queue.max), Spending(ledger))
            detail = f"to bring {queue.path} within its max"
            left = _staying(queue)
            take_from(left, total_of(victim.spec.resources for victim in victims))
            return [
                EnforceQuota(queue.path, {kind: tidy(left.get(kind, 0)) for kind in queue.max}),
                *(Evict(v.spec.app, v.spec.key, "", detail + spending.remark(v)) for v in victims),
            ]
    return []


def second_tries(ledger: Ledger, less_protected: Iterable[str]) -> list[SetQuotaTimer]:
    """For queues that were left above their max, where a disruption budget over these keys may have been why."""
    left_over = [queue for queue in ledger.quota_queues if excess(queue.queue.quota_enforced_on or {}, {}, queue.max)]
    leaves = {ledger.bookings[key].account.queue for key in less_protected} if left_over else ()
    above = {queue for leaf in leaves if leaf.rules.enforce_budgets for queue in leaf.chain}
    return [SetQuotaTimer(queue.path, queue.queue.over_max_since) for queue in left_over if queue in above]


def _staying(queue: QueueAccount) -> Resources:
    usage = dict(queue.used)
    take_from(usage, queue.preempting)
    return usage


def _victims(queue: QueueAccount, surplus: Resources, spending: Spending) -> tuple[list[Booking], Spending]:
    """A parent splits the surplus among its children by how far each is above its guarantee."""
    if not queue.children:
        return _victims_in_leaf(queue, surplus, spending)
    above = {}
    own = _staying(queue)  # A leaf that a reload made a parent may still have applications.
    for _, child in sorted(queue.children.items()):
        usage = _staying(child)
        take_from(own, usage)
        above[child] = {kind: max(0, usage.get(kind, 0) - child.guaranteed.get(kind, 0)) for kind in surplus}
    above[queue] = {kind: own.get(kind, 0) for kind in surplus}
    totals = total_of(above.values())
    victims = []
    for holder, amounts in above.items():
        part = {kind: min(n, _share_of(surplus[kind], n, totals[kind])) for kind, n in amounts.items() if n}
        more, spending = (_victims_in_leaf if holder is queue else _victims)(holder, part, spending)
        victims += more
    return victims, spending


def _share_of(surplus: Amount, amount: Amount, total: Amount) -> Amount:
    grain = LEAST_PART if surplus % 1 or amount % 1 or total % 1 else 1
    return surplus * amount // (total * grain) * grain


def _victims_in_leaf(queue: QueueAccount, surplus: Resources, spending: Spending) -> tuple[list[Booking], Spending]:
    victims: dict[Booking, None] = {}
    left = dict(surplus)
    own = (booking for account in queue.apps.values() for booking in account.bookings.values())
    for may_break, candidate in product((False, True), sorted(filter(may_be_victim, own), key=_order)):
        held = candidate.spec.resources
        if candidate not in victims and not left.keys().isdisjoint(held) and within(held, {}, left):
            if (after := spending.if_allowed([candidate], may_break)) is not None:
                victims[candidate], spending = None, after
                left = {kind: amount - held.get(kind, 0) for kind, amount in left.items()}
    return list(victims), spending


def _order(booking: Booking) -> tuple[bool, bool, int, int, int]:
    spec = booking.spec
    return (not spec.preempt_self, spec.originator, spec.priority, -booking.ask.created, -booking.ask.use)
