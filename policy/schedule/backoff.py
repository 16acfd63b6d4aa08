"""`application.unschedasks.backoff`: an application whose first asks find no node is passed over for a while.

Muster needs no such protection from rescanning, but the property changes placements, so it is honoured.
"""

from itertools import islice

from ..index.accounts import Rank
from ..index.ledger import Ledger
from ..index.sketch import Sketch
from ..rules import gates, reservations
from ..rules.attempt import place
from ..rules.decisions import BackOff, Decision
from .agenda import Applicant, Group, Stage
from .waiting import Waiting


def back_off(ledger: Ledger, applicant: Applicant, ahead_of: Rank | None = None) -> Decision:
    """If enough of its asks find no node, counting those ahead of the one about to be served, or all but its last."""
    account = applicant.account
    rules, app = account.queue.rules, account.app
    if app.backoff_until is not None or len(app.asks) <= rules.backoff_asks:
        return []
    missed: list[Rank] = []
    for demand, group in applicant.groups.items():
        # A limit that blocks an ask keeps it from the nodes, so it does not count.
        if not any(gates.blockers_of(account, demand.total)) and _finds_no_node(ledger, group):
            missed += islice(group.asks, rules.backoff_asks + 1)
    missed = sorted(entry for entry in missed if ahead_of is None or entry < ahead_of)
    if len(missed) < rules.backoff_asks:
        return []
    last_counted = missed[rules.backoff_asks - 1]
    if not any(group.asks[-1] > last_counted for group in applicant.groups.values()):
        return []
    return [BackOff(app.spec.id, ledger.now + rules.backoff_delay_ms)]


def next_back_off(ledger: Ledger, waiting: Waiting) -> Decision:
    """At the end of a pass, for applications of which nothing could be placed."""
    for account in sorted(waiting.may_back_off, key=lambda account: account.app.serial):
        if account.app.backoff_until is not None or account not in waiting.applicants:
            del waiting.may_back_off[account]
        elif decision := back_off(ledger, waiting.applicants[account]):
            return decision
    return []


def _finds_no_node(ledger: Ledger, group: Group) -> bool:
    account, demand = group.applicant.account, group.demand
    if demand.stage not in (Stage.MAY_PLACE, Stage.MAY_RESERVE, Stage.RESERVED) or group.first.spec.required_node:
        return False
    if account.gang is not None or account.queue.rules.backfill:
        return False  # These have other ways of waiting.
    if reservations.cluster_shortfall(ledger, demand.total):
        return False  # The cluster's size is root's max, and so a limit.
    return isinstance(place(group.applicant.unit(group.first), Sketch(ledger)), gates.Blocker)
