"""Words and numbers for a search that found no node. Whether there is one is the policy's to say."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...events.commands import AddAsk, AddNode
from ...events.resources import GPU, Resources, fits, nonzero, ratio, shortfall
from ...policy.constraints import static_mismatch
from ...policy.index import Ledger
from ...policy.index.accounts import Booking, NodeAccount
from ...policy.index.devices import has_claims
from ...policy.index.nodes import NodeFilter
from ...policy.rules import node_choice, reservations
from ...policy.rules.units import Unit
from ..names import name_of
from ..wording import amounts, counted, listed
from . import devices
from .controls import operators_drains
from .holders import MOST_LISTED, who_holds
from .reasons import WaitCode, WaitReason

DRAINED, TOO_SMALL, FULL, RESERVED = "drained", "too-small", "full", "reserved"
_CAUSES_IN_TEXT = 4
_OF_DEVICES = (WaitCode.NO_DEVICE, WaitCode.DEVICES_DRAINED)

_Cause = tuple[str, str]  # Its code, and words that are the same for every node.


def has_open_node(ledger: Ledger, spec: AddAsk) -> bool:
    """For this ask alone, whatever its gang needs."""
    return _first_with_seats(ledger, spec, ledger.topology.node_filter(spec.constraints)) is not None


def _first_with_seats(ledger: Ledger, spec: AddAsk, mismatch: NodeFilter) -> NodeAccount | None:
    def or_no_devices(node: AddNode) -> object:
        return mismatch(node) or devices.present_cause(ledger, ledger.nodes.by_id[node.id], spec)

    return ledger.nodes.first_fit(spec.resources, or_no_devices if ledger.checks_devices else mismatch)


def no_node(ledger: Ledger, spec: AddAsk, kinds: list[NodeAccount], tally: bool) -> WaitReason:
    """For an ask that no open node takes. `kinds` is `one_of_each_kind`. Without `tally`, nodes are not counted."""
    need, constraints = spec.resources, spec.constraints
    if constraints is not None and constraints.unsupported:
        return WaitReason(WaitCode.UNSUPPORTED, f"No node can run it: {constraints.unsupported}", True)
    nodes = ledger.nodes.in_id_order()
    if not nodes:
        return WaitReason(WaitCode.NO_NODES, f"Partition {ledger.name} has no nodes", True, {"need": need})
    code = _code(ledger, spec, kinds)
    what = " and ".join(filter(None, (amounts(need), "its claims" * has_claims(spec))))
    lead = {
        WaitCode.NO_DEVICE: "No node has devices that meet its claims"
        if has_claims(spec)
        else f"The nodes that could hold {what} give their devices only to claims",
        WaitCode.DEVICES_DRAINED: f"Every node that could hold {what} would need a device that is drained",
        WaitCode.FRAGMENTED: f"No node has room for {what}: what is free is split over GPUs that are partly in use",
        WaitCode.NO_NODE_FITS: f"No node could hold {what} even if it were empty",
        WaitCode.NODES_DRAINED: f"Every node that could hold {what} is drained",
        WaitCode.NODES_RESERVED: f"The nodes with room for {what} are reserved for other asks",
        WaitCode.NEIGHBOURS: "Ports, volumes or rules about other pods keep it off the nodes that have room",
        WaitCode.NO_ROOM: f"No node has room for {what}",
    }[code]
    details: dict[str, Any] = {"need": need}
    drains = ledger.partition.drains
    drained = (ledger.nodes.by_id.get(name) for name in sorted(drains) if drains[name].in_force)
    if code is WaitCode.NODES_DRAINED and (closed := [n for n in drained if n and node_choice.could_hold(n, spec)]):
        words, rows = operators_drains(ledger, closed)
        lead, details = f"{lead}: {words}", details | rows
    if code is WaitCode.DEVICES_DRAINED:
        words, rows = devices.drains_on(ledger, _kept_off_by_drains(nodes, spec), spec)
        lead, details = lead + words, details | rows
    if tally:
        details |= node_tally(ledger, spec)
        lead += f". {tally_text(details)}"
        if code not in _OF_DEVICES and (nearest := nearest_node(ledger, spec, nodes)) is not None:
            if short := shortfall(need, nearest.spec.capacity):
                lead += f". The nearest is {nearest.id}, {amounts(short)} too small"
            elif short := shortfall(need, nearest.free):
                in_use, holders = who_holds([nearest], short)
                words, rows = devices.drains_on(ledger, [nearest], spec)
                lead += f". The nearest is {nearest.id}, {amounts(short)} short{in_use}{words}"
                details |= holders | rows
            elif devices.present_cause(ledger, nearest, spec):
                words, rows = devices.describe_node(ledger, nearest, spec)
                lead += f". The nearest is {nearest.id}, which {words}"
                details |= rows | {"nearest": {"node": nearest.id, "shortfall": {}}}
            if short:
                details["nearest"] = {"node": nearest.id, "shortfall": short}
    return WaitReason(code, lead, code in (WaitCode.NO_NODE_FITS, WaitCode.NO_DEVICE), details)


def _kept_off_by_drains(nodes: list[NodeAccount], spec: AddAsk) -> list[NodeAccount]:
    large = (node for node in nodes if node.drained_devices and fits(spec.resources, node.spec.capacity))
    usable = (node for node in large if node_choice.may_use(node, spec))
    return [node for node in usable if devices.lasting_cause(node, spec) == devices.DEVICE_DRAINED]


def one_of_each_kind(ledger: Ledger) -> list[NodeAccount]:
    """Empty nodes differ only in these, to an ask with no constraints."""
    nodes = ledger.nodes.in_id_order()
    kinds = {(n.size, n.spec.taints, n.spec.drained, n.spec.devices, n.drained_devices): n for n in nodes}
    return list(kinds.values())


def _code(ledger: Ledger, spec: AddAsk, kinds: list[NodeAccount]) -> WaitCode:
    need, constraints = spec.resources, spec.constraints
    reserved = (ledger.nodes.by_id[holder.ask.reserved] for holder in ledger.holders)
    if any(not node.spec.drained and node_choice.has_room(ledger, node, spec) for node in reserved):
        return WaitCode.NODES_RESERVED
    if ledger.topology.depends_on_neighbours(constraints):
        if _first_with_seats(ledger, spec, lambda node: static_mismatch(constraints, node)) is not None:
            return WaitCode.NEIGHBOURS
    if ledger.checks_devices and GPU in need:
        mismatch = ledger.topology.node_filter(constraints)
        roomy = (node for node in ledger.nodes.with_room(need) if mismatch(node.spec) is None)
        usable = (node for node in roomy if node_choice.could_hold(node, spec))
        if any(devices.present_cause(ledger, node, spec) == devices.FRAGMENTED for node in usable):
            return WaitCode.FRAGMENTED
    code = WaitCode.NO_NODE_FITS
    choosy = constraints is not None and any(fits(need, node.spec.capacity) for node in kinds)
    for node in ledger.nodes.in_id_order() if choosy else kinds:
        if node_choice.could_hold(node, spec):
            if not node.spec.drained:
                return WaitCode.NO_ROOM
            code = WaitCode.NODES_DRAINED
    if code is WaitCode.NO_NODE_FITS and ledger.checks_devices:
        nodes = ledger.nodes.in_id_order()
        if _kept_off_by_drains(nodes, spec):
            return WaitCode.DEVICES_DRAINED
        allowed = [node for node in nodes if node_choice.may_use(node, spec)]
        is_large_enough = any(fits(need, node.spec.capacity) for node in allowed)
        if is_large_enough or (has_claims(spec) and allowed and not any(node.devices.claimable for node in allowed)):
            return WaitCode.NO_DEVICE
    return code


def node_tally(ledger: Ledger, spec: AddAsk) -> dict[str, Any]:
    """Each node is counted once, under the most lasting cause that rules it out."""
    counts: Counter[_Cause] = Counter()
    examples: dict[_Cause, str] = {}
    holders: list[Booking] = []
    for node, cause in _causes(ledger, spec):
        counts[cause] += 1
        examples.setdefault(cause, node.id)
        if cause[0] == RESERVED:
            holders += sorted(node.holders, key=lambda holder: holder.ask.use)
    causes = [
        {"code": code, "text": text, "nodes": count, "example": examples[code, text]}
        for (code, text), count in counts.most_common()
    ]
    reserved_for = [
        {"node": held.ask.reserved, "key": held.spec.key, "application": held.spec.app, "claim": _is_claim(held)}
        for held in holders[:MOST_LISTED]
    ]
    return {"nodes": len(ledger.nodes.by_id), "causes": causes, "reserved_for": reserved_for}


def tally_text(tally: dict[str, Any]) -> str:
    parts = []
    for cause in tally["causes"][:_CAUSES_IN_TEXT]:
        names = list(dict.fromkeys(held["application"] for held in tally["reserved_for"]))
        whom = f" for {listed(names)}" if cause["code"] == RESERVED else ""
        parts.append(f"{cause['nodes']:,} {cause['text']}{whom}")
    if others := sum(cause["nodes"] for cause in tally["causes"][_CAUSES_IN_TEXT:]):
        parts.append(f"{others:,} ruled out by other causes")
    if usable := tally["nodes"] - sum(cause["nodes"] for cause in tally["causes"]):
        parts.append(f"{usable:,} with room for a member")
    return f"Of {counted(tally['nodes'], 'node')}: {'; '.join(parts)}"


def _is_claim(holder: Booking) -> bool:
    return bool(holder.ask.victims or holder.ask.claim_lead)


def _causes(ledger: Ledger, spec: AddAsk) -> Iterator[tuple[NodeAccount, _Cause]]:
    need, constraints = spec.resources, spec.constraints
    crowded = ledger.topology.depends_on_neighbours(constraints)
    neighbours = ledger.topology.node_filter(constraints)
    for node in ledger.nodes.in_id_order():
        if mismatch := static_mismatch(constraints, node.spec):
            yield node, (mismatch.code.value, f"ruled out as {mismatch.detail}")
        elif short := shortfall(need, node.spec.capacity):
            yield node, (TOO_SMALL, f"too small in {' and '.join(sorted(short))}")
        elif cause := devices.lasting_cause(node, spec):
            yield node, (cause, devices.CAUSES[cause])
        elif node.spec.drained:
            drain = ledger.partition.drains.get(node.id)
            yield node, (DRAINED, "drained by an operator" if drain and drain.in_force else "drained")
        elif crowded and (mismatch := neighbours(node.spec)):
            yield node, (mismatch.code.value, f"ruled out as {mismatch.detail}")
        elif short := shortfall(need, node.free):
            yield node, (FULL, f"short of {' and '.join(sorted(short))}")
        elif cause := devices.present_cause(ledger, node, spec):
            yield node, (cause, devices.CAUSES[cause])
        elif node.holders:
            yield node, (RESERVED, "reserved")


def nearest_node(ledger: Ledger, spec: AddAsk, nodes: list[NodeAccount]) -> NodeAccount | None:
    """Of the nodes that its constraints allow, the one that lacks least; in size first, and then in room."""
    mismatch = ledger.topology.node_filter(spec.constraints)
    allowed = (node for node in nodes if not node.spec.drained and mismatch(node.spec) is None)
    need = spec.resources

    def distance(node: NodeAccount) -> tuple[float, bool, float]:
        return _lack(need, node.spec.capacity), bool(devices.lasting_cause(node, spec)), _lack(need, node.free)

    return min(allowed, key=distance, default=None)


def _lack(need: Resources, room: Resources) -> float:
    return sum(ratio(amount, need[kind]) for kind, amount in shortfall(need, room).items())


def required_node(ledger: Ledger, booking: Booking) -> WaitReason | None:
    """None if it may go there now."""
    spec = booking.spec
    node = ledger.nodes.by_id.get(spec.required_node)
    lead, details = f"It must run on node {spec.required_node}", {"node": spec.required_node, "need": spec.resources}
    if node is None:
        return WaitReason(WaitCode.REQUIRED_NODE, f"{lead}, which partition {ledger.name} does not have", True, details)
    if reservations.required_node_if_usable(ledger, booking) and node_choice.has_room(ledger, node, spec):
        return None
    never = not (node_choice.could_hold(node, spec) or _kept_off_by_drains([node], spec))
    if mismatch := ledger.topology.node_filter(spec.constraints)(node.spec):
        return WaitReason(
            WaitCode.REQUIRED_NODE, f"{lead}, but {mismatch.detail}", never, {**details, "cause": mismatch.code}
        )
    if short := shortfall(spec.resources, node.spec.capacity if never else node.free):
        words, holders = (" too small", {}) if never else who_holds([node], short)
        text = f"{lead}, which is {amounts(short)}{'' if never else ' short'}{words}"
        numbers = {"cause": TOO_SMALL if never else FULL, "free": nonzero(node.free), "shortfall": short}
        return WaitReason(WaitCode.REQUIRED_NODE, text, never, details | numbers | holders)
    if never:
        text = f"{lead}, which has no devices that it could have"
        return WaitReason(WaitCode.REQUIRED_NODE, text, True, details | {"cause": devices.NO_DEVICE})
    if cause := devices.present_cause(ledger, node, spec):
        words, rows = devices.describe_node(ledger, node, spec)
        return WaitReason(WaitCode.REQUIRED_NODE, f"{lead}, which {words}", False, details | {"cause": cause} | rows)
    others = sorted(name_of(holder.spec) for holder in node.holders if holder is not booking)
    return WaitReason(
        WaitCode.REQUIRED_NODE, f"{lead}, whose room is held for {listed(others)}", False, details | {"cause": RESERVED}
    )


def outside_its_rack(unit: Unit) -> WaitReason:
    spec, gang = unit.lead.spec, unit.labelled_gang
    label = gang.same_label if gang else ""
    text = f"It must run on node {spec.required_node}, which does not share its gang's {label}"
    return WaitReason(WaitCode.SAME_LABEL, text, details={"label": label, "need": spec.resources})
