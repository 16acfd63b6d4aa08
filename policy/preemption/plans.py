"""Which kind of preemption a waiting ask may use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import gates
from ..books.agenda import Stage
from ..decisions import Decision
from ..jobs import job_of, place_now, whole_job
from ..order import ask_rank
from .gangs import preempt_for_job
from .queues import only_room_is_lacking, preempt_for

if TYPE_CHECKING:
    from ..books.accounts import Booking
    from ..books.ledger import Ledger


def plan_preemption(ledger: Ledger, booking: Booking) -> Decision:
    """The evictions and reservations that would place it, or nothing. It changes nothing."""
    account, group = booking.account, booking.group
    if group is None:
        return []
    stage, gang = group.demand.stage, account.app.spec.gang
    # Room won piece by piece would be given back at each timeout and won again, for ever.
    requeued = account.app.was_requeued and not account.app.gang_complete and bool(account.placeholders)
    if requeued and not (booking.spec.placeholder and gang is not None and gang.total):
        return []
    all_or_none = account.queue.rules.gang_victims or requeued
    if stage is Stage.WHOLE:
        job = job_of(group)
    elif all_or_none and booking.spec.placeholder:
        members = [other for other in account.bookings.values() if other.pending and other.spec.placeholder]
        if any(member.spec.required_node or member.ask.victims for member in members):
            return []
        job = whole_job(account, sorted(members, key=ask_rank))
    else:
        job = whole_job(account, [booking])
    as_a_gang = booking.spec.placeholder and (stage is Stage.WHOLE or all_or_none)
    if (as_a_gang and job.missing) or not only_room_is_lacking(booking, job.total):
        return []
    lacks_quota = any(blocker.code == gates.QUEUE_MAX for blocker in gates.blockers(account, job.total))
    if not lacks_quota and place_now(ledger, job) is not None:
        return []  # There is room, and backfill or a back-off keeps it waiting.
    if stage is Stage.WHOLE or all_or_none or (gang is not None and gang.same_label):
        return preempt_for_job(ledger, job)
    return preempt_for(ledger, booking)
