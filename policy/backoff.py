"""`application.unschedasks.backoff`: an application whose first asks find no node is passed over for a while.

Muster needs no such protection from rescanning, but the property changes placements, so it is honoured.
"""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from . import gates, node_choice, reservations
from .books.agenda import Stage
from .decisions import BackOff, Decision

if TYPE_CHECKING:
    from .books.accounts import AppAccount, Rank
    from .books.agenda import Demand
    from .books.ledger import Ledger


def back_off(ledger: Ledger, account: AppAccount, ahead_of: Rank | None = None) -> Decision:
    """If enough of its asks find no node, counting those ahead of the one about to be served, or all but its last."""
    rules, app = account.queue.rules, account.app
    if app.backoff_until is not None or len(app.asks) <= rules.backoff_asks:
        return []
    missed: list[Rank] = []
    for demand, group in account.groups.items():
        # A limit that blocks an ask keeps it from the nodes, so it does not count.
        if gates.first_blocker(account, demand.resources) is None and _finds_no_node(ledger, demand):
            missed += islice(group.asks, rules.backoff_asks + 1)
    missed = sorted(entry for entry in missed if ahead_of is None or entry < ahead_of)
    if len(missed) < rules.backoff_asks:
        return []
    last_counted = missed[rules.backoff_asks - 1]
    if not any(group.asks[-1] > last_counted for group in account.groups.values()):
        return []
    return [BackOff(app.spec.id, ledger.now + rules.backoff_delay_ms)]


def next_back_off(ledger: Ledger) -> Decision:
    """At the end of a pass, for applications of which nothing could be placed."""
    for account in sorted(ledger.waiting.may_back_off, key=lambda account: account.app.serial):
        ledger.focus = account.app.spec.id
        if account.app.backoff_until is not None or not account.groups:
            del ledger.waiting.may_back_off[account]
        elif decision := back_off(ledger, account):
            return decision
    return []


def _finds_no_node(ledger: Ledger, demand: Demand) -> bool:
    if demand.stage not in (Stage.YOUNG, Stage.MATURE, Stage.RESERVED):
        return False
    if reservations.cluster_shortfall(ledger, demand.resources):
        return False  # The cluster's size is root's max, and so a limit.
    return node_choice.first_open_node(ledger, demand.resources, demand.constraints) is None
