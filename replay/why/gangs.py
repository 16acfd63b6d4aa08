"""Words and numbers for what holds a gang back as a whole, and for a backfill promise."""

import math
from typing import Any

from ...events.durations import format_time
from ...events.resources import Resources, excess, nonzero, shortfall, total_of
from ...policy import backfill
from ...policy.rules import gates
from ...policy.index import Ledger
from ...policy.index.accounts import AppAccount
from ...policy.jobs import Job, would_fit
from ..wording import amounts, counted, span
from .limits import describe_meter
from .nodes import node_tally, tally_text
from .reasons import Code, Reason


def unasked(account: AppAccount) -> Resources:
    """The part of its gang's total that no placeholder stands for."""
    gang = account.app.spec.gang
    asked = total_of(booking.spec.resources for booking in account.bookings.values() if booking.spec.placeholder)
    return {} if gang is None else shortfall(gang.total, asked)


def incomplete(account: AppAccount) -> Reason:
    missing = unasked(account)
    text = f"Its gang starts whole, and no placeholder has been asked for {amounts(missing)} of it"
    return Reason(Code.GANG_INCOMPLETE, text, details={"shortfall": missing})


def too_large(ledger: Ledger, account: AppAccount) -> Reason | None:
    """For a gang that gathers one placeholder at a time, and could never have them all."""
    gang = account.app.spec.gang
    if gang is None or account.app.gang_complete:
        return None
    details: dict[str, Any]
    if (meter := gates.too_large_for(account, gang.total)) is not None:
        (name, details), most, short = describe_meter(meter), meter.max, excess(gang.total, {}, meter.max)
        limit = f"{name} may use {amounts(most, short)}"
    elif short := shortfall(gang.total, most := nonzero(ledger.nodes.capacity)):
        limit, details = f"all nodes together have {amounts(most, short)}", {}
    else:
        return None
    text = f"Its whole gang needs {amounts(gang.total, short)}, and {limit}"
    return Reason(Code.GANG_TOO_LARGE, text, True, {**details, "need": gang.total, "max": most, "shortfall": short})


def no_room(ledger: Ledger, job: Job, tally: bool) -> Reason:
    """Some node would take each member, but there is no place for them all."""
    gang = job.account.app.spec.gang
    label = gang.same_label if gang is not None and gang.same_label_required else ""
    empty = {node: node.spec.capacity for node in ledger.nodes.in_id_order()}
    never = not would_fit(ledger, job, empty)
    room = nonzero(ledger.nodes.open_room())
    short = shortfall(job.total, ledger.nodes.capacity if never else room)
    who = f"Its {len(job.members):,} members start together and need" if len(job.members) > 1 else "It needs"
    text = f"{who} {amounts(job.total)}" + (f" on nodes with one value of the label {label}" if label else "")
    if never:
        text += ", which the nodes could not hold even if they were empty"
    elif short:
        text += f": the open nodes have {amounts(room, short)} free, {amounts(short)} short"
    else:
        text += (
            f": {amounts(room, job.total)} is free, but not where {'they' if len(job.members) > 1 else 'it'} can use it"
        )
    details = {"members": len(job.members), "need": job.total, "free": room, "shortfall": short, "label": label or None}
    if tally and (counts := node_tally(ledger, job.members[0].spec))["causes"]:
        details |= counts
        text += f". {tally_text(counts)}"
    return Reason(Code.SAME_LABEL if label else Code.GANG_NO_ROOM, text, never, details)


def held_back(ledger: Ledger, head: Job) -> Reason:
    promise = backfill.promise_to(ledger, head)
    name = head.account.app.spec.id
    details: dict[str, Any] = {"application": name, "key": head.first.spec.key, "promised_at": None}
    text = f"There is room, but it would delay {name}, which is first in {head.account.queue.path}"
    if promise is None or math.isinf(promise.time):
        text += f" and waits for work with no time limit, for its {counted(len(head.members), 'member')}"
    else:
        details["promised_at"] = format_time(int(promise.time))
        text += f" and is due to start at {details['promised_at']}"
        if (left := int(promise.time) - ledger.now) > 0:
            text += f". A time limit of {span(left)} or less would let it go ahead"
    return Reason(Code.BACKFILL, text, details=details)
