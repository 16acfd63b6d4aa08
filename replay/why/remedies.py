"""For each reason, the least that would lift it."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from msgspec.structs import replace

from ...events.commands import AddAsk, AddNode
from ...events.constraints import Constraints, Operator
from ...events.resources import GPU, Resources, excess, fits, shortfall, total_of
from ...policy.constraints import Topology
from ...policy.constraints.mismatch import Code as MismatchCode
from ...policy.index import Ledger
from ...policy.index.accounts import Booking, Meter, NodeAccount
from ...policy.index.devices import Tenancy, devices_of, has_claims
from ...policy.index.sketch import Sketch
from ...policy.rules import gates, racks
from ...policy.rules.attempt import place, sketch_now
from ...policy.rules.node_choice import could_hold, devices_matter, may_use
from ...policy.rules.packing import how_many_fit
from ...policy.rules.units import Placements, Unit, alone, together
from ..charges import with_model
from . import changes as ch
from . import devices
from .explainer import Explainer
from .gangs import counts_members, unasked
from .limits import accounts_under, has_slot
from .models import nodes_to_add_to
from .nodes import RESERVED, nearest_node
from .reasons import WaitCode, WaitReason
from .sketches import bound_by


class Remedies:
    """For `wanted`, the pending asks of one application that must all start.

    Room is left for those `ahead` too. Without `edit_config`, quota is found by stopping work.
    """

    def __init__(
        self, explainer: Explainer, wanted: list[Booking], ahead: list[Booking] | None, edit_config: bool
    ) -> None:
        self._explainer = explainer
        self._wanted = wanted
        self._booking = wanted[0]
        self._ledger = explainer.ledger_of(wanted[0].spec.app)
        self._edit_config = edit_config
        self._generous = ahead is not None
        own = set(wanted)
        self._ahead = [other for other in ahead or () if other not in own]
        self._on_behalf_of: tuple[Booking, ...] = ()  # Those that wait for this one.

    def steps(self) -> Iterator[ch.Step]:
        reasons = self._explainer.reasons(self._booking.spec.key)
        # What holds one member back comes first. A gang's size is dealt with only once nothing else does.
        for reason in [each for each in reasons if each.code is not WaitCode.GANG_TOO_LARGE] or reasons:
            yield from self._lift(reason)

    def _for_another(self, key: str) -> Iterator[ch.Step]:
        other = self._ledger.bookings[key]
        if other not in self._on_behalf_of:
            remedies = Remedies(self._explainer, [other], self._ahead if self._generous else None, self._edit_config)
            remedies._on_behalf_of = (*self._on_behalf_of, self._booking)
            yield from remedies.steps()

    def _lift(self, reason: WaitReason) -> Iterator[ch.Step]:
        details, booking, ledger = reason.details, self._booking, self._ledger
        match reason.code:
            case WaitCode.RECONCILING:
                yield ch.FinishReconciling()
            case WaitCode.SET_ASIDE:
                yield ch.Resume(booking.spec.app)
            case WaitCode.HELD:
                yield ch.Unhold(booking.spec.app, details["as_operator"])
            case WaitCode.QUEUE_PAUSED:
                yield from (ch.Unpause(ledger.name, q.path) for q in booking.account.queue.chain if q.queue.paused)
            case WaitCode.RELEASING | WaitCode.AWAITING_RELEASE:
                yield ch.AcknowledgeReleases(tuple(row["key"] for row in details["releases"]))
            case WaitCode.BACK_OFF:
                yield ch.SetProperty(ledger.name, details["queue"], "application.unschedasks.backoff", "0")
            case WaitCode.STATEAWARE:
                yield ch.SetProperty(ledger.name, details["queue"], "application.sort.policy", "fifo")
            case WaitCode.QUEUE_MAX_APPS | WaitCode.USER_MAX_APPS | WaitCode.GROUP_MAX_APPS:
                yield self._more_slots(reason)
            case WaitCode.QUEUE_MAX | WaitCode.USER_LIMIT | WaitCode.GROUP_LIMIT | WaitCode.DEVICE_QUOTA:
                yield self._more_quota(reason)
            case WaitCode.DEVICES_DRAINED if step := self._undrain(row["node"] for row in details["drained_devices"]):
                yield step
            case WaitCode.GANG_INCOMPLETE:
                yield from self._missing_members()
            case WaitCode.BACKFILL | WaitCode.MAINTENANCE if self._a_time_limit_would_help(details["seconds_left"]):
                app = booking.account.app  # An update would also cut short what it runs already.
                yield ch.SetTimeLimit(app.spec.id, details["seconds_left"], app.running > 0 and not app.limit_updated)
            case WaitCode.MAINTENANCE:
                yield from self._windows_called_off()
            case WaitCode.BACKFILL if not self._on_behalf_of:
                # Two promises may each wait for the other. Then it needs room of its own.
                yield from list(self._for_another(details["key"])) or [self._more_room(reason)]
            case WaitCode.AWAITING_PLACEHOLDER | WaitCode.BACKFILL:
                yield from self._for_another(details.get("placeholder") or details["key"])
            case WaitCode.REQUIRED_NODE:
                yield self._required_node(reason)
            case WaitCode.SAME_LABEL if booking.spec.required_node and booking in booking.account.awaiting:
                # No new node can stand in for its own. With no placeholder to replace, it may leave the gang's nodes.
                own = (other.spec for other in booking.account.bookings.values() if other.spec.placeholder)
                yield ch.StopWork(tuple(spec.key for spec in own if spec.task_group == booking.spec.task_group))
            case WaitCode.UNSUPPORTED:
                specs = (member.spec for member in self._members())
                keys = tuple(spec.key for spec in specs if spec.constraints and spec.constraints.unsupported)
                yield ch.DropRule(keys, MismatchCode.UNSUPPORTED)
            case WaitCode.GANG_TOO_LARGE if "queue" in details:
                if self._edit_config:
                    yield self._raised(reason, {kind: details["need"][kind] for kind in details["shortfall"]}, 0)
            case WaitCode.WOULD_PLACE | WaitCode.BEING_PLACED | WaitCode.NO_ASKS:
                pass
            case _:
                yield self._more_room(reason)

    def _members(self) -> Sequence[Booking]:
        """Its unit, or else those that are wanted one after another."""
        if self._booking in self._booking.account.awaiting:
            return self._wanted
        unit = self._explainer.unit(self._booking)
        return self._wanted if unit.members == (self._booking,) else unit.members

    def _a_time_limit_would_help(self, seconds_left: int | None) -> bool:
        if any(other.account is not self._booking.account for other in self._on_behalf_of):
            return False  # It is not for this user to shorten another's job.
        limit = self._explainer.unit(self._booking).time_limit()
        return seconds_left != 0 and (limit is None or (seconds_left is not None and seconds_left * 1000 < limit))

    def _windows_called_off(self) -> Iterator[ch.Step]:
        """Those of the nodes that it would take. If it lacks room too, that comes first."""
        unit = self._explainer.unit(self._booking)
        if not isinstance(found := place(unit, bound_by(sketch_now(self._ledger, unit), None)), gates.Blocker):
            window = unit.window(self._ledger)
            yield from (ch.Undrain(n.id) for _, n in found if n.maintenance and window.crosses(n.maintenance))

    def _meter(self, reason: WaitReason) -> Meter:
        queue = self._ledger.queues[reason.details["queue"]]
        kind = next((kind for kind in ("user", "group") if kind in reason.details), None)
        return queue if kind is None else queue.allowances[kind, reason.details[kind]]

    def _raised(self, reason: WaitReason, most: Resources, max_apps: int) -> ch.Step:
        named = reason.details
        return ch.RaiseLimit(
            self._ledger.name, named["queue"], named.get("user", ""), named.get("group", ""), most, max_apps
        )

    def _more_slots(self, reason: WaitReason) -> ch.Step:
        meter = self._meter(reason)
        rivals = {b.account for b in self._ahead if meter in b.account.meters and not has_slot(b.account, meter)}
        needed = meter.running + len(rivals - {self._booking.account}) + 1
        if self._edit_config:
            return self._raised(reason, {}, needed)
        running = sorted((a for a in accounts_under(meter) if has_slot(a, meter)), key=lambda a: -a.app.serial)
        return ch.StopWork(tuple(key for account in running[: needed - meter.max_apps] for key in account.bookings))

    def _more_quota(self, reason: WaitReason) -> ch.Step:
        meter, details = self._meter(reason), reason.details
        own = total_of(booking.spec.resources for booking in self._wanted)
        rivals = total_of(b.spec.resources for b in self._ahead if meter in b.account.meters)
        if model := next((kind for kind in details["shortfall"] if kind in self._ledger.models), ""):
            rivals = with_model(rivals, model)
        need = total_of((ch.at_least(own, details["need"]), rivals))
        short = excess(need, total_of((details["used"], details["held"])), meter.max)
        if self._edit_config:
            most = total_of((short, {kind: meter.max[kind] for kind in short}))
            return self._raised(reason, most | ch.in_whole_units({k: n for k, n in most.items() if k != GPU}), 0)
        keys = []
        placed = (b for account in accounts_under(meter) for b in account.bookings.values() if b.node is not None)
        for victim in sorted(placed, key=lambda booking: -booking.ask.use):
            if not short.keys().isdisjoint(victim.spec.resources):
                keys.append(victim.spec.key)
                short = shortfall(short, victim.spec.resources)
        return ch.StopWork(tuple(keys))

    def _missing_members(self) -> Iterator[ch.Step]:
        spec, account = self._booking.spec, self._booking.account
        (missing, by_group), gang = unasked(account), account.app.spec.gang
        asking = ch.AskForMembers if counts_members(account) else ch.AskForPlaceholders
        if gang is not None and by_group:
            groups = (group for group in gang.groups if group.name in by_group)
            yield from (asking(spec.app, group.name, by_group[group.name], group.resources) for group in groups)
        elif missing.keys() <= spec.resources.keys():
            count = max(
                (math.ceil(Fraction(amount) / Fraction(spec.resources[kind])) for kind, amount in missing.items()),
                default=1,
            )
            yield asking(spec.app, spec.task_group, count, spec.resources)
        else:
            yield asking(spec.app, spec.task_group, 1, missing)

    def _required_node(self, reason: WaitReason) -> ch.Step:
        name, cause = reason.details["node"], reason.details.get("cause")
        members = [member for member in self._members() if member.spec.required_node == name]
        if cause == devices.NO_DEVICE and has_claims(members[0].spec):
            return ch.DropRule(tuple(member.spec.key for member in members), WaitCode.NO_DEVICE)
        if isinstance(cause, MismatchCode) and (node := self._ledger.nodes.by_id[name]):
            barred = (m.spec for m in members if self._ledger.topology.node_filter(m.spec.constraints)(node.spec))
            return ch.DropRule(tuple(spec.key for spec in barred), cause)
        return self._room_on_required_node(members, cause == RESERVED)

    def _room_on_required_node(self, members: Sequence[Booking], is_reserved: bool) -> ch.Step:
        spec = members[0].spec
        node = self._ledger.nodes.by_id.get(spec.required_node)
        if node is None and spec.required_node in self._ledger.state.nodes:  # Another partition has it.
            return ch.DropRule(tuple(member.spec.key for member in members), WaitCode.REQUIRED_NODE)
        if node is None:
            return replace(self._made_to_measure(spec, 1), name=spec.required_node)
        rivals = {*(node.holders if is_reserved or self._generous else ()), *members}
        need = total_of(booking.spec.resources for booking in sorted(rivals, key=lambda booking: booking.ask.use))
        return self._devices_on(node, members) or _grown(node, shortfall(need, node.free) or spec.resources)

    def _undrain(self, names: Iterable[str]) -> ch.Step | None:
        """On the node where that is enough now, or else where it would be in the end."""
        nodes, load = [self._ledger.nodes.by_id[name] for name in names], [m.spec for m in self._members()]
        for some in load, *([spec] for spec in load):
            tenancies = [(n, n.tenancy) for n in nodes] + [(n, Tenancy(n.devices)) for n in nodes]
            for node, tenancy in tenancies:
                if drained := devices.to_undrain(node, some, tenancy):
                    return ch.UndrainDevices(node.id, tuple(drained))
        return None

    def _devices_on(self, node: NodeAccount, members: Sequence[Booking]) -> ch.Step | None:
        """Where it matters which work leaves, and not only how much, that is named."""
        load = [member.spec for member in members]
        if not devices_matter(node, load):
            return None
        others = (each for each in node.bookings if each.account is not self._booking.account and each.ask.node)
        oldest_first = [[each] for each in sorted(others, key=lambda each: each.ask.use)]
        if stopped := devices.to_stop(node, load, oldest_first, node.drained_devices):
            freed = total_of(each.spec.resources for each in stopped)
            wanted = {kind: freed[kind] for spec in load for kind in spec.resources if kind in freed}
            return ch.GrowNode(node.id, wanted, tuple(each.spec.key for each in stopped))
        return self._undrain([node.id]) if stopped is None else None

    def _more_room(self, reason: WaitReason) -> ch.Step:
        ledger, unit, everyone = self._ledger, alone(self._booking), self._members()
        if everyone is self._wanted:
            members, topology = next(run for run in together(everyone).runs if self._booking in run), ledger.topology
        else:
            members, topology = _first_without_room(ledger, unit := together(everyone))
        spec = members[0].spec
        nodes = nodes_to_add_to(unit, ledger) if GPU in spec.resources else ledger.nodes.in_id_order()
        if spec.required_node:
            return self._room_on_required_node(members, is_reserved=True)
        if (gang := unit.labelled_gang) is not None and gang.same_label_required:
            if step := _parted_from_its_gang(unit, gang.same_label):
                return step
            nodes = min(racks.by_rack(unit, nodes).values(), key=lambda rack: _unfitness(unit, rack), default=[])
        drained = [node for node in nodes if node.spec.drained and could_hold(node, spec)]
        if reason.code is WaitCode.NODES_DRAINED and drained:
            name = max(drained, key=lambda node: fits(spec.resources, node.free)).id
            drain = ledger.partition.drains.get(name)
            return ch.Undrain(name) if drain and drain.in_force else ch.UndrainNode(name)
        if (nearest := nearest_node(ledger, spec, nodes)) is None:
            return self._new_nodes(members, nodes, topology)
        is_alone = len(everyone) == 1 and not (self._generous or reason.never)
        if is_alone and nearest.holders.keys() <= {self._booking}:
            if step := self._devices_on(nearest, members):
                return step
            if (short := shortfall(spec.resources, nearest.free)) and not devices_matter(nearest, [spec]):
                return _grown(nearest, short)
        return self._new_nodes(members, [nearest, *nodes], topology)

    def _new_nodes(self, members: Sequence[Booking], models: list[NodeAccount], topology: Topology) -> ch.Step:
        """Like one that exists, else made to measure. If no new node would do, a constraint has to go."""
        ledger, spec = self._ledger, members[0].spec
        mismatch = topology.node_filter(spec.constraints)
        for model in (*models, None):
            step = (
                self._made_to_measure(spec, len(members))
                if model is None
                else ch.AddNodes(ledger.name, 1, {}, like=model.id)
            )
            if (refusal := mismatch(ch.new_node(step, ledger.state, "new"))) is None:
                step = step if model is None else self._like(model, members)
                if devices.seats([spec], Tenancy(devices_of(ch.new_node(step, ledger.state, "new")))):
                    return replace(step, count=step.count + self._nodes_for_those_ahead(step.capacity))
        rule = WaitCode.NO_DEVICE if refusal is None else refusal.code
        return ch.DropRule(tuple(member.spec.key for member in members), rule)

    def _like(self, model: NodeAccount, members: Sequence[Booking]) -> ch.AddNodes:
        """Enough for those of these like members that the free room would not take."""
        spec, nodes = members[0].spec, self._ledger.nodes
        capacity = ch.in_whole_units(ch.at_least(self._ledger.state.nodes[model.id].capacity, spec.resources))
        if (left := len(members)) > 1:
            mismatch = self._ledger.topology.node_filter(spec.constraints)
            alike = (node for node in nodes.open_nodes() if node.model == model.model or GPU not in spec.resources)
            rooms = (node.free for node in alike if mismatch(node.spec) is None)
            left -= sum(how_many_fit(spec.resources, room) for room in rooms)
        count = max(1, -(-left // how_many_fit(spec.resources, capacity)))
        return ch.AddNodes(self._ledger.name, count, capacity, like=model.id)

    def _made_to_measure(self, spec: AddAsk, count: int) -> ch.AddNodes:
        labels = {}
        if (rules := spec.constraints) is not None:
            terms = [choices[0] for choices in (rules.node_affinity, *rules.volume_affinity) if choices]
            for wanted in (requirement for term in terms for requirement in term.labels):
                if wanted.operator in (Operator.IN, Operator.EXISTS):
                    labels[wanted.key] = wanted.values[0] if wanted.values else "true"
            labels.update(rules.node_selector)
        account, gang = self._booking.account, self._booking.account.app.spec.gang
        if gang is not None and gang.same_label_required and (label := gang.same_label):
            held = (booking.node.spec.labels.get(label) for booking in account.bookings.values() if booking.node)
            labels[label] = next(filter(None, held), labels.get(label, "new"))
        return ch.AddNodes(self._ledger.name, count, ch.in_whole_units(spec.resources), labels)

    def _nodes_for_those_ahead(self, capacity: Resources) -> int:
        rivals = [b for b in self._ahead if fits(b.spec.resources, capacity)]
        unblocked = (
            b
            for b in rivals
            if b.account is self._booking.account or not any(gates.blockers_of(b.account, b.spec.resources))
        )
        shapes = Counter(tuple(booking.spec.resources.items()) for booking in unblocked)
        return sum(-(-count // how_many_fit(dict(shape), capacity)) for shape, count in shapes.items())


def _parted_from_its_gang(unit: Unit, label: str) -> ch.Step | None:
    """No nodes will do for members that must share a label's value, and whose own rules forbid that."""
    topology, rack, keys = Topology(), AddNode("rack", {}, {label: "rack"}), []
    topology.set_node(rack)
    ruled = {member.spec.key: rules for member in unit.members if (rules := member.spec.constraints)}
    for key, rules in ruled.items():
        topology.add(key, rack.id, Constraints(namespace=rules.namespace, labels=rules.labels))
    for key, rules in ruled.items():
        terms = tuple(term for term in rules.anti_affinity if term.topology_key == label)
        if terms and topology.node_filter(Constraints(anti_affinity=terms), [key])(rack):
            keys.append(key)
    return ch.DropRule(tuple(keys), MismatchCode.POD_ANTI_AFFINITY) if keys else None


def _grown(node: NodeAccount, by: Resources) -> ch.Step:
    return ch.GrowNode(node.id, ch.in_whole_units(by))


def _first_without_room(ledger: Ledger, unit: Unit) -> tuple[Sequence[Booking], Topology]:
    """The like members that are first to find no place, which new nodes must suit, and their neighbours by then."""
    members = [member for run in unit.runs for member in run]

    def placed(count: int) -> Placements:
        found = place(together(members[:count]), Sketch(ledger)) if count else []
        return [] if isinstance(found, gates.Blocker) else found

    fitting = bisect_left(range(1, len(members)), True, key=lambda count: not placed(count))
    topology = ledger.topology.fork()
    for member, node in placed(fitting):
        topology.add(member.spec.key, node.id, member.spec.constraints)
    return next(run for run in unit.runs if members[fitting] in run), topology


def _unfitness(unit: Unit, rack: list[NodeAccount]) -> tuple[int, int]:
    """How many kinds of member it has no node for, and then how many members it has no room for."""
    barred = lacking = 0
    for run in unit.runs:
        spec = run[0].spec
        usable = [node for node in rack if may_use(node, spec)]
        barred += not usable
        lacking += max(0, len(run) - sum(how_many_fit(spec.resources, n.free) for n in usable if n.block is not None))
    return barred, lacking
