"""Words and numbers for what holds a gang back as a whole."""

from typing import Any

from ...events.resources import Resources, excess, nonzero, shortfall, total_of
from ...policy.index import Ledger
from ...policy.index.accounts import AppAccount
from ...policy.rules import gates
from ...policy.rules.units import Unit
from ..wording import amounts
from .limits import describe_meter
from .nodes import node_tally, tally_text
from .reasons import Code, Reason
from .sketches import can_never_fit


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


def no_room(ledger: Ledger, unit: Unit, cut_short: bool, tally: bool) -> Reason:
    """Some node would take each member, but there is no place for them all."""
    gang = unit.account.app.spec.gang
    label = gang.same_label if gang is not None and gang.same_label_required else ""
    never = can_never_fit(ledger, unit)
    room = nonzero(ledger.nodes.open_room())
    short = shortfall(unit.total, ledger.nodes.capacity if never else room)
    who = f"Its {len(unit.members):,} members start together and need" if len(unit.members) > 1 else "It needs"
    text = f"{who} {amounts(unit.total)}" + (f" on nodes with one value of the label {label}" if label else "")
    if never:
        text += ", which the nodes could not hold even if they were empty"
    elif cut_short:
        text += f": {amounts(room, unit.total)} is free, but the search for a placement gave up before it found one"
    elif short:
        text += f": the open nodes have {amounts(room, short)} free, {amounts(short)} short"
    else:
        text += f": {amounts(room, unit.total)} is free, but not where {'they' if len(unit.members) > 1 else 'it'} can use it"
    details = {
        "members": len(unit.members),
        "need": unit.total,
        "free": room,
        "shortfall": short,
        "label": label or None,
    }
    if tally and (counts := node_tally(ledger, unit.members[0].spec))["causes"]:
        details |= counts
        text += f". {tally_text(counts)}"
    return Reason(Code.SAME_LABEL if label else Code.GANG_NO_ROOM, text, never, details)
