"""Words and numbers for what holds a gang back as a whole."""

from typing import Any

from ...events.commands import Gang
from ...events.resources import Resources, excess, nonzero, ratio, shortfall, times, total_of
from ...policy.index import Ledger
from ...policy.index.accounts import AppAccount, Booking
from ...policy.index.order import ask_rank
from ...policy.rules import gates
from ...policy.rules.node_choice import could_hold
from ...policy.rules.units import Unit
from ...state.gangs import Headcount
from ..wording import amounts, counted
from .devices import drains_on
from .holders import who_holds
from .limits import describe_meter
from .nodes import node_tally, tally_text
from .reasons import WaitCode, WaitReason
from .sketches import NONE_FOUND, can_never_fit

_PODS = "pods"  # Each pod needs one, so a gang's total in them is its size.


def gathering(account: AppAccount) -> list[Booking]:
    """What has been asked for towards its gang: the placeholders or, where there are none, the members that count."""
    if (gang := account.app.spec.gang) is not None and counts_members(account):
        return _members(account, gang)
    return [booking for booking in account.bookings.values() if booking.spec.placeholder]


def _members(account: AppAccount, gang: Gang) -> list[Booking]:
    headcount, members = Headcount(), []
    for booking in sorted(account.bookings.values(), key=lambda b: (b.pending, not b.spec.placeholder, ask_rank(b))):
        spec = booking.spec
        is_going = booking.ask.release is not None or (spec.constraints is not None and spec.constraints.terminating)
        counts = gang.has_member(spec.task_group) and not is_going
        if counts and booking not in account.awaiting and headcount.lacks(gang, spec, account.app.gang_size):
            headcount.add(spec)
            members.append(booking)
    return members


def unasked(account: AppAccount) -> tuple[Resources, dict[str, int]]:
    """What its gang has yet to ask for: in all and, if it counts members and knows its task groups, of each."""
    gang = account.app.spec.gang
    if gang is None:
        return {}, {}
    headcount, by_members = Headcount(), counts_members(account)
    for booking in _members(account, gang) if by_members else gathering(account):
        headcount.add(booking.spec)
    if not (by_members and gang.groups):
        return shortfall(gang.total, headcount.total), {}
    lacking = {group.name: group.count - headcount.by_group[group.name] for group in gang.groups}
    missing = total_of(times(group.resources, lacking[group.name]) for group in gang.groups)
    return missing, {name: n for name, n in lacking.items() if n}


def is_gathering_member(booking: Booking) -> bool:
    app = booking.account.app
    return app.gathers_members and app.spec.gang is not None and app.spec.gang.has_member(booking.spec.task_group)


def counts_members(account: AppAccount) -> bool:
    """It has no placeholders to stand for them. Those of an atomic direct gang stand beside its members."""
    gang = account.app.spec.gang
    if gang is None or (account.placeholders and not (gang.atomic and gang.direct)):
        return False
    return gang.direct or (account.gang is not None and bool(account.gang.pending))


def incomplete(account: AppAccount) -> WaitReason:
    (missing, by_group), gang = unasked(account), account.app.spec.gang
    if gang is not None and counts_members(account) and _PODS in missing and not by_group:
        lack = f"only {gang.total[_PODS] - missing[_PODS]:,} of its {gang.total[_PODS]:,} pods exist and may start"
    elif by_group:
        lack = f"it has yet to ask for {counted(sum(by_group.values()), 'member')} ({amounts(nonzero(missing))})"
    elif counts_members(account):
        lack = f"it has yet to ask for members with {amounts(missing)} of it"
    else:
        lack = f"no placeholder has been asked for {amounts(missing)} of it"
    return WaitReason(
        WaitCode.GANG_INCOMPLETE, f"Its gang starts whole, and {lack}", details={"shortfall": nonzero(missing)}
    )


def too_large(ledger: Ledger, account: AppAccount) -> WaitReason | None:
    """For a gang that gathers one member at a time, and could never have them all."""
    gang = account.app.spec.gang
    if gang is None or account.app.gang_complete:
        return None
    # Members may be smaller than was declared, and then it is their own sizes that count.
    total = (
        total_of((unasked(account)[0], *(each.spec.resources for each in gathering(account))))
        if gang.direct
        else gang.total
    )
    details: dict[str, Any]
    if (meter := gates.too_large_for(account, total)) is not None:
        (name, details), most, short = describe_meter(meter), meter.max, excess(total, {}, meter.max)
        limit = f"{name} may use {amounts(most, short)}"
    elif short := shortfall(total, most := nonzero(ledger.nodes.capacity)):
        limit, details = f"all nodes together have {amounts(most, short)}", {}
    else:
        return None
    text = f"Its whole gang needs {amounts(total, short)}, and {limit}"
    return WaitReason(WaitCode.GANG_TOO_LARGE, text, True, {**details, "need": total, "max": most, "shortfall": short})


def no_room(ledger: Ledger, unit: Unit, cut_short: bool, tally: bool) -> WaitReason:
    """Some node would take each member, but there is no place for them all."""
    gang = unit.account.app.spec.gang
    label = gang.same_label if gang is not None and gang.same_label_required else ""
    never = can_never_fit(ledger, unit)
    room = nonzero(ledger.nodes.open_room())
    short = shortfall(unit.total, ledger.nodes.capacity if never else room)
    who = f"Its {len(unit.members):,} members start together and need" if len(unit.members) > 1 else "It needs"
    members = len(unit.members)
    if gang is not None and gang.direct and (real := sum(not each.spec.placeholder for each in unit.members)) < members:
        who, members = f"With the room that it holds for later pods, its {counted(real, 'member')} would need", real
    what = amounts(unit.total) or "devices"
    text = f"{who} {what}" + (f" on nodes with one value of the label {label}" if label else "")
    if never:
        text += ", which the nodes could not hold even if they were empty"
    elif short:
        text += f": the open nodes have {amounts(room, short)} free, {amounts(short)} short"
    elif not unit.total:
        text += f", and {NONE_FOUND if cut_short else 'too few that meet the claims are free'}"
    elif cut_short:
        text += f": {amounts(room, unit.total)} is free, but {NONE_FOUND}"
    else:
        they = "they" if len(unit.members) > 1 else "it"
        text += f": {amounts(room, unit.total)} is free, but not where {they} can use it"
    details = {"members": members, "need": unit.total, "free": room, "shortfall": short}
    details["label"] = label or None
    if tally and not never and unit.total:
        usable = [node for node in ledger.nodes.in_id_order() if any(could_hold(node, r[0].spec) for r in unit.runs)]
        in_use, holders = who_holds(usable, short or _scarcest(unit.total, room))
        drains, rows = drains_on(ledger, ledger.nodes.in_id_order(), unit.runs[0][0].spec)
        text, details = text + in_use + drains, details | holders | rows
    if tally and (counts := node_tally(ledger, unit.members[0].spec))["causes"]:
        details |= counts
        text += f". {tally_text(counts)}"
    return WaitReason(WaitCode.SAME_LABEL if label else WaitCode.GANG_NO_ROOM, text, never, details)


def _scarcest(need: Resources, room: Resources) -> Resources:
    kind = min(sorted(need), key=lambda kind: ratio(room[kind], need[kind]))
    return {kind: need[kind]}
