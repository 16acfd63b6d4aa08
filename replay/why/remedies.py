"""For each reason, the least that would lift it."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from ...events.commands import AddAsk
from ...events.constraints import Operator
from ...events.resources import Resources, excess, fits, shortfall, total_of
from ...policy.constraints.mismatch import Code as Rule
from ...policy.index.accounts import Booking, Meter, NodeAccount
from ...policy.rules import gates, racks
from ...policy.rules.node_choice import could_hold
from . import changes as ch
from .explainer import Explainer
from .limits import accounts_under, has_slot
from .line import served_before
from .nodes import RESERVED, has_open_node, nearest_node
from .reasons import Code, Reason


class Remedies:
    """For `wanted`, the pending asks of one application that must all start.

    `generous` leaves room for all who are ahead too. Without `edit_config`, quota is found by stopping work.
    """

    def __init__(self, explainer: Explainer, wanted: list[Booking], generous: bool, edit_config: bool) -> None:
        self._explainer = explainer
        self._wanted = wanted
        self._booking = wanted[0]
        self._ledger = explainer.ledger_of(wanted[0].spec.app)
        self._edit_config = edit_config
        self._generous = generous
        self._ahead = served_before(self._ledger, self._booking) if generous else []

    def steps(self) -> Iterator[ch.Step]:
        for reason in self._explainer.reasons(self._booking.spec.key):
            yield from self._lift(reason)

    def _lift(self, reason: Reason) -> Iterator[ch.Step]:
        details, booking, ledger = reason.details, self._booking, self._ledger
        match reason.code:
            case Code.RECONCILING:
                yield ch.FinishReconciling()
            case Code.SET_ASIDE:
                yield ch.Resume(booking.spec.app)
            case Code.RELEASING | Code.AWAITING_RELEASE:
                yield ch.AcknowledgeReleases(tuple(row["key"] for row in details["releases"]))
            case Code.BACK_OFF:
                yield ch.SetProperty(ledger.name, details["queue"], "application.unschedasks.backoff", "0")
            case Code.STATEAWARE:
                yield ch.SetProperty(ledger.name, details["queue"], "application.sort.policy", "fifo")
            case Code.QUEUE_MAX_APPS | Code.USER_MAX_APPS | Code.GROUP_MAX_APPS:
                yield self._more_slots(reason)
            case Code.QUEUE_MAX | Code.USER_LIMIT | Code.GROUP_LIMIT:
                yield self._more_quota(reason)
            case Code.GANG_INCOMPLETE:
                yield self._missing_placeholders(details["shortfall"])
            case Code.AWAITING_PLACEHOLDER | Code.BACKFILL:
                other = ledger.bookings[details.get("placeholder") or details["key"]]
                yield from Remedies(self._explainer, [other], self._generous, self._edit_config).steps()
            case Code.REQUIRED_NODE:
                yield self._required_node(reason)
            case Code.SAME_LABEL if booking.spec.required_node:
                # No new node can stand in for its own. With no placeholder to replace, it may leave the gang's nodes.
                own = (other.spec for other in booking.account.bookings.values() if other.spec.placeholder)
                yield ch.StopWork(tuple(spec.key for spec in own if spec.task_group == booking.spec.task_group))
            case Code.UNSUPPORTED:
                yield ch.DropRule(self._keys(), Rule.UNSUPPORTED)
            case Code.GANG_TOO_LARGE | Code.WOULD_PLACE | Code.BEING_PLACED | Code.NO_ASKS:
                pass  # The first holds no single ask back: the limit or the lack of nodes behind it does.
            case _:
                yield self._more_room(reason)

    def _keys(self) -> tuple[str, ...]:
        return tuple(booking.spec.key for booking in self._wanted)

    def _meter(self, reason: Reason) -> Meter:
        queue = self._ledger.queues[reason.details["queue"]]
        kind = next((kind for kind in ("user", "group") if kind in reason.details), None)
        return queue if kind is None else queue.allowances[kind, reason.details[kind]]

    def _raised(self, reason: Reason, most: Resources, max_apps: int) -> ch.Step:
        named = reason.details
        return ch.RaiseLimit(
            self._ledger.name, named["queue"], named.get("user", ""), named.get("group", ""), most, max_apps
        )

    def _more_slots(self, reason: Reason) -> ch.Step:
        meter = self._meter(reason)
        rivals = {b.account for b in self._ahead if meter in b.account.meters and not has_slot(b.account, meter)}
        needed = meter.running + len(rivals - {self._booking.account}) + 1
        if self._edit_config:
            return self._raised(reason, {}, needed)
        running = sorted((a for a in accounts_under(meter) if has_slot(a, meter)), key=lambda a: -a.app.serial)
        return ch.StopWork(tuple(key for account in running[: needed - meter.max_apps] for key in account.bookings))

    def _more_quota(self, reason: Reason) -> ch.Step:
        meter, details = self._meter(reason), reason.details
        own = total_of(booking.spec.resources for booking in self._wanted)
        rivals = (b.spec.resources for b in self._ahead if meter in b.account.meters and b not in self._wanted)
        need = total_of((ch.at_least(own, details["need"]), *rivals))
        short = excess(need, total_of((details["used"], details["held"])), meter.max)
        if self._edit_config:
            return self._raised(reason, total_of((short, {kind: meter.max[kind] for kind in short})), 0)
        keys = []
        placed = (b for account in accounts_under(meter) for b in account.bookings.values() if b.node is not None)
        for victim in sorted(placed, key=lambda booking: -booking.ask.use):
            if not short.keys().isdisjoint(victim.spec.resources):
                keys.append(victim.spec.key)
                short = shortfall(short, victim.spec.resources)
        return ch.StopWork(tuple(keys))

    def _missing_placeholders(self, missing: Resources) -> ch.Step:
        spec = self._booking.spec
        if missing.keys() <= spec.resources.keys():
            count = max(-(-amount // spec.resources[kind]) for kind, amount in missing.items())
            return ch.AskForPlaceholders(spec.app, spec.task_group, count, spec.resources)
        return ch.AskForPlaceholders(spec.app, spec.task_group, 1, missing)

    def _required_node(self, reason: Reason) -> ch.Step:
        spec, cause = self._booking.spec, reason.details.get("cause")
        node = self._ledger.nodes.by_id.get(spec.required_node)
        if node is None:
            return replace(self._made_to_measure(spec, 1), name=spec.required_node)
        if isinstance(cause, Rule):
            return ch.DropRule(self._keys(), cause)
        rivals = {*(node.holders if cause == RESERVED or self._generous else ()), self._booking}
        need = total_of(booking.spec.resources for booking in sorted(rivals, key=lambda booking: booking.ask.use))
        return ch.GrowNode(node.id, shortfall(need, node.free) or spec.resources)

    def _more_room(self, reason: Reason) -> ch.Step:
        ledger, spec = self._ledger, self._booking.spec
        members, unit = self._wanted, self._explainer.unit(self._booking)
        if len(unit.members) > 1:
            members = list(unit.members)
            if "members" not in reason.details:  # Of a gang's several shapes, it may be another that no node takes.
                shapes = (member.spec for member in members if member.spec.resources == reason.details["need"])
                spec = next((shape for shape in shapes if not has_open_node(ledger, shape)), spec)
        nodes = ledger.nodes.in_id_order()
        if (gang := unit.labelled_gang) is not None and gang.same_label_required:
            nodes = [node for rack in racks.by_rack(unit, nodes).values() for node in rack]
        drained = [node for node in nodes if node.spec.drained and could_hold(node, spec)]
        if reason.code is Code.NODES_DRAINED and drained:
            return ch.UndrainNode(max(drained, key=lambda node: fits(spec.resources, node.free)).id)
        if (nearest := nearest_node(ledger, spec, nodes)) is None:
            return self._new_nodes(spec, members, nodes)
        alone = len(members) == 1 and not (self._generous or reason.never) and nearest.holders.keys() <= {self._booking}
        if alone and (short := shortfall(spec.resources, nearest.free)):
            return ch.GrowNode(nearest.id, short)
        return self._new_nodes(spec, members, [nearest, *nodes])

    def _new_nodes(self, spec: AddAsk, members: list[Booking], models: list[NodeAccount]) -> ch.Step:
        """Like one that exists, else made to measure. If no new node would do, a constraint has to go."""
        ledger = self._ledger
        mismatch = ledger.topology.node_filter(spec.constraints)
        for model in (*models, None):
            step = (
                self._made_to_measure(spec, len(members))
                if model is None
                else ch.AddNodes(ledger.name, 1, {}, like=model.id)
            )
            if (refusal := mismatch(ch.new_node(step, ledger.state, "new"))) is None:
                step = step if model is None else self._like(model, members)
                return replace(step, count=step.count + self._nodes_for_those_ahead(step.capacity))
        assert refusal is not None
        return ch.DropRule(tuple(dict.fromkeys((spec.key, *(member.spec.key for member in members)))), refusal.code)

    def _like(self, model: NodeAccount, members: list[Booking]) -> ch.AddNodes:
        """Enough for the members that the free room would not take."""
        capacity = model.spec.capacity
        shapes = Counter(tuple(member.spec.resources.items()) for member in members)
        for shape in shapes:
            capacity = ch.at_least(capacity, dict(shape))
        count = 1
        if len(members) > 1 and len(shapes) == 1:
            spec = members[0].spec
            mismatch = self._ledger.topology.node_filter(spec.constraints)
            rooms = (node.free for node in self._ledger.nodes.open_nodes() if mismatch(node.spec) is None)
            left = len(members) - sum(_how_many(spec.resources, room) for room in rooms)
            count = max(1, -(-left // _how_many(spec.resources, capacity)))
        elif len(members) > 1:
            lacking = shortfall(total_of(member.spec.resources for member in members), self._ledger.nodes.open_room())
            count = max([1, *(-(-amount // capacity[kind]) for kind, amount in lacking.items())])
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
        return ch.AddNodes(self._ledger.name, count, spec.resources, labels)

    def _nodes_for_those_ahead(self, capacity: Resources) -> int:
        rivals = [b for b in self._ahead if b not in self._wanted and fits(b.spec.resources, capacity)]
        unblocked = (
            b
            for b in rivals
            if b.account is self._booking.account or not any(gates.blockers_of(b.account, b.spec.resources))
        )
        shapes = Counter(tuple(booking.spec.resources.items()) for booking in unblocked)
        return sum(-(-count // _how_many(dict(shape), capacity)) for shape, count in shapes.items())


def _how_many(need: Resources, room: Resources) -> int:
    return max(0, min(room.get(kind, 0) // amount for kind, amount in need.items()))
