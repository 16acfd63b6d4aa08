"""The one victim search: given who may be taken and what each costs, the cheapest plan that places a unit.

Each member in turn gets the node that is cheapest to clear, and then quota is freed. Every plan is put to the same
attempt as a placement is. Where there are few candidates and victims are chosen by their loss, all sets are tried.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from ...events.commands import AddAsk
from ...events.resources import GPU, Resources, add_to, excess, fits, nonnegative, shortfall, take_from, total_of
from ..constraints import is_drawn_to
from ..index.accounts import Booking, NodeAccount
from ..index.ledger import Ledger
from ..index.sketch import Sketch
from ..rules import gates, racks
from ..rules.attempt import Homes, binds, place
from ..rules.node_choice import could_hold, devices_matter, has_devices
from ..rules.packing import minds_neighbours, rules_of
from ..rules.scope import PreemptionScope
from ..rules.units import Placements, Unit, loads_of
from .victims import Cost, LeastLoss, NewestFirst, Selection, Tariff, Victim, bookings_of, in_the_way

FEW_CANDIDATES = 12
FEW_SETS_OF_RACKS = 8
_ONE_ORDINARY_VICTIM = (0, False, False, 1)


class Plan(NamedTuple):
    cost: Cost  # First by how many evictions it overdraws disruption budgets, then the tariff's.
    victims: list[Booking]
    placements: Placements


class VictimSearch:
    def __init__(self, ledger: Ledger, unit: Unit, scope: PreemptionScope) -> None:
        rules = unit.account.queue.rules
        self._ledger = ledger
        self._unit = unit
        self._scope = scope
        self._by_loss = rules.kind_preemption
        self._tariff: Tariff = LeastLoss(ledger, scope, rules.gang_victims) if self._by_loss else NewestFirst()
        self._crowded = minds_neighbours(unit, Sketch(ledger))
        self._on_node: dict[NodeAccount, list[Victim]] = {}

    def best_plan(self, nodes: Iterable[NodeAccount]) -> Plan | None:
        """`nodes` are those that the unit may have, in the order that settles ties."""
        unit, gang = self._unit, self._unit.labelled_gang
        if len(unit.members) == 1 and gang is None and not self._by_loss:
            return self._for_one_member(nodes)
        nodes = list(nodes)
        node_sets: list[Sequence[NodeAccount]] = [] if gang is None else [*racks.by_rack(unit, nodes).values()]
        if gang is not None and not gang.same_label_required and len(unit.members) > 1:
            tightest_first = racks.node_sets(unit, self._without(self._everywhere, nodes))
            wider = (some for some in tightest_first if some and len(racks.by_rack(unit, some)) > 1)
            node_sets += islice(wider, FEW_SETS_OF_RACKS)
        node_sets += [] if gang is not None and gang.same_label_required else [nodes]
        plans = map(self._for_one_member if len(unit.members) == 1 else self._for_several_members, node_sets)
        best = min(filter(None, plans), key=lambda plan: plan.cost, default=None)
        return self._among_all_sets(nodes, best) if self._by_loss else best

    def _for_one_member(self, nodes: Iterable[NodeAccount]) -> Plan | None:
        lead, now, best = self._unit.lead, Sketch(self._ledger), None
        for node in nodes:
            if best is not None and not self._by_loss and (0, False, False, self._fewest_victims(node)) >= best.cost:
                continue
            if could_hold(node, lead.spec):
                chosen = self._clear(node, [lead.spec], node.free, self._nobody(), now)
                if chosen is not None and (plan := self._complete(chosen, {lead: node}, best)):
                    if (best := plan).cost == _ONE_ORDINARY_VICTIM:
                        break
        return best

    def _for_several_members(self, nodes: Sequence[NodeAccount]) -> Plan | None:
        """One member's cheapest node may be the only one for another. Then they go where they would with all gone."""
        plan = self._member_by_member((run, nodes) for run in self._unit.runs)
        if plan is None and (len(self._unit.runs) > 1 or self._crowded):
            found = place(self._unit, self._without([v for node in nodes for v in self._victims_on(node)], nodes))
            if not isinstance(found, gates.Blocker):
                plan = self._member_by_member(([member], [node]) for member, node in found)
        return plan

    def _member_by_member(self, choices: Iterable[tuple[Sequence[Booking], Sequence[NodeAccount]]]) -> Plan | None:
        """Given like members, and the nodes that they may have."""
        chosen, cleared = self._nobody(), Sketch(self._ledger)
        homes: dict[Booking, NodeAccount] = {}
        taken: dict[NodeAccount, Resources] = {}
        loads: dict[NodeAccount, list[AddAsk]] = {}
        for run, nodes in choices:
            spec, members = run[0].spec, list(reversed(run))
            position = {node: number for number, node in enumerate(nodes) if could_hold(node, spec)}
            # A listed cost may be too low, never too high. Members that mind their neighbours get a node each at first.
            heap: list[tuple[int, Cost, int]] = [(0, (), number) for number in position.values()]
            uses = dict.fromkeys(position, 0)
            while members and heap:
                listed = heapq.heappop(heap)
                node = nodes[listed[2]]
                room = dict(cleared.room(node))
                take_from(room, taken.get(node, {}))
                if (more := self._clear(node, [*loads.get(node, ()), spec], room, chosen, cleared)) is None:
                    continue
                cost = (uses[node], self._added_cost(more, chosen), listed[2])
                if cost <= listed:
                    homes[members.pop()] = node
                    add_to(taken.setdefault(node, {}), spec.resources)
                    loads.setdefault(node, []).append(spec)
                    uses[node] += self._crowded
                    cost = (uses[node], (), listed[2])
                    # A gang's stopping makes its other nodes cheaper.
                    for other in self._commit(more, chosen, cleared):
                        if other is not node and other in position:
                            heapq.heappush(heap, (uses[other], (), position[other]))
                heapq.heappush(heap, cost)
            if members:
                return None
        return self._complete(chosen, homes, None)

    def _commit(self, more: Selection, chosen: Selection, cleared: Sketch) -> Iterator[NodeAccount]:
        for victim in more.victims:
            stops_a_gang = victim.stops is victim.bookings[0].account and not chosen.has_stopped(victim)
            for booking in chosen.add(victim):
                cleared.remove(booking)
            if stops_a_gang:
                yield from filter(None, (booking.node for booking in victim.bookings[0].account.bookings.values()))

    def _added_cost(self, more: Selection, chosen: Selection) -> Cost:
        overdraft = more.spending.overdraft - chosen.spending.overdraft
        cost = self._tariff.cost([victim for victim in more.victims if not chosen.has_stopped(victim)])
        return (overdraft, *cost) if overdraft or cost else ()

    def _cost(self, victims: Sequence[Victim]) -> Cost:
        return (self._overdraft(victims), *self._tariff.cost(victims))

    def _overdraft(self, victims: Sequence[Victim]) -> int:
        if not (spending := self._scope.spending).covered:
            return 0
        return spending.after({booking for victim in victims for booking in victim.bookings}).overdraft

    def _rank(self, victim: Victim) -> Cost:
        return self._overdraft([victim]) > 0, victim.order

    def _nobody(self) -> Selection:
        return Selection(self._scope, self._scope.spending)

    def _clear(
        self, node: NodeAccount, load: Sequence[AddAsk], room: Resources, base: Selection, sketch: Sketch
    ) -> Selection | None:
        """What must go, besides `base`, for the last of these members to join the others on this node."""
        spec = load[-1]
        if GPU in spec.resources and self._unit.model not in (None, node.model):
            return None
        short = shortfall(spec.resources, room)
        nearby = self._victims_on(node) if short or self._crowded else []
        if base.victims:
            nearby = sorted(nearby, key=lambda victim: not base.has_stopped(victim))
        more = Selection(self._scope, base)
        if self._crowded:
            # Those in its way must go anyway, and their room may be enough. Neighbours that it wants go last.
            wanted = [v for v in nearby if any(is_drawn_to(spec.constraints, b.spec.constraints) for b in v.bookings)]
            nearby = [victim for victim in nearby if victim not in wanted]
            barring = self._in_the_way(node, spec, [v for v in nearby if not base.has(v.bookings[0])], sketch)
            if barring is None or not all(more.has(victim.bookings[0]) or more.add(victim) for victim in barring):
                return None
            short = shortfall(short, total_of(booking.spec.resources for booking in more.gone if booking.node is node))
            nearby += wanted
        if self._ledger.checks_devices and devices_matter(node, load):
            if not self._clear_devices(node, load, more, sketch):
                return None
            freed = total_of(booking.spec.resources for booking in more.gone if booking.node is node)
            short = shortfall(shortfall(spec.resources, room), freed)
        must_go = bool(more.victims)
        best = more if more.cover(short, nearby, node) else None
        if self._by_loss and short and not must_go and len(more.victims) > 1:  # One larger victim may cost less.
            alone = (one for victim in nearby if (one := Selection(self._scope, base)).cover(short, [victim], node))
            best = min(filter(None, (best, next(alone, None))), key=lambda s: self._added_cost(s, base), default=None)
        return best

    def _in_the_way(self, node: NodeAccount, spec: AddAsk, nearby: list[Victim], sketch: Sketch) -> list[Victim] | None:
        """Those without whose going its rules would bar the node. None if it stays barred."""
        rules = spec.constraints
        if rules is not None and len(self._unit.members) > 1:
            rules = replace(rules, affinity=(), spread=())  # These turn on where the others go: the attempt will tell.

        def suits(without: list[Victim]) -> bool:
            keys = {booking.spec.key for victim in without for booking in victim.bookings}
            return sketch.topology.node_filter(rules, keys)(node.spec) is None

        return in_the_way(nearby, suits)

    def _clear_devices(self, node: NodeAccount, load: Sequence[AddAsk], more: Selection, sketch: Sketch) -> bool:
        """Adds those that have the devices. One that may not be taken is passed over, and another way sought."""
        nearby = [victim for victim in self._victims_on(node) if not more.has(victim.bookings[0])]

        def suits(without: list[Victim]) -> bool:
            return has_devices(self._unit, sketch, node, load, {*more.gone, *bookings_of(without)})

        while (barring := in_the_way(nearby, suits)) is not None:
            trial = Selection(self._scope, more)
            if (refused := next((v for v in barring if not (trial.has(v.bookings[0]) or trial.add(v))), None)) is None:
                return all(more.has(victim.bookings[0]) or more.add(victim) for victim in barring)
            nearby.remove(refused)
        return False

    def _complete(self, chosen: Selection, homes: Homes, to_beat: Plan | None) -> Plan | None:
        """Free the quota too, spare those who turn out not to be needed, and test the whole."""
        unit = self._unit
        for queue in unit.account.queue.chain:
            if queue.max and (
                short := excess(unit.total, gates.committed(queue, None, chosen.freed.get(queue)), queue.max)
            ):
                if not chosen.cover(short, (v for v in self._everywhere if queue in v.bookings[0].account.queue.chain)):
                    return None
        victims = chosen.victims
        if (self._by_loss or len(unit.members) > 1) and not self._crowded:
            victims = self._needed(chosen, homes)
        if not victims or (to_beat is not None and self._cost(victims) >= to_beat.cost):
            return None
        nodes = dict.fromkeys(homes.values())
        return self._tested(victims, list(nodes), homes)

    def _needed(self, chosen: Selection, homes: Homes) -> list[Victim]:
        """A victim that was taken late may free what an earlier one was taken for."""
        unit = self._unit
        slack: dict[object, Resources] = {node: dict(node.free) for node in homes.values()}
        for member, node in homes.items():
            take_from(slack[node], member.spec.resources)
        for booking in chosen.gone:
            add_to(slack.get(booking.node, {}), booking.spec.resources)
        for queue in unit.account.queue.chain:
            taken = total_of((gates.committed(queue, None, chosen.freed.get(queue)), unit.total))
            slack[queue] = {kind: most - taken[kind] for kind, most in queue.max.items() if kind in unit.total}
        whole = {victim.stops for victim in chosen.victims if len(victim.bookings) > 1}
        needed, spared = set(), set()
        for victim in sorted(chosen.victims, key=self._rank, reverse=True):
            account = victim.bookings[0].account
            gives: dict[object, Resources] = {}
            if victim.is_surplus and account in whole:
                continue  # It goes with the rest of its gang.
            for booking in victim.bookings:
                wanted = {kind: amount for kind, amount in booking.spec.resources.items() if kind in unit.total}
                for pool in (booking.node, *account.queue.chain):
                    add_to(gives.setdefault(pool, {}), {k: n for k, n in wanted.items() if k in slack.get(pool, ())})
            is_spare = all(fits(amounts, slack.get(pool, {})) for pool, amounts in gives.items())
            if is_spare and self._ledger.checks_devices:
                others = [each for each in chosen.victims if each is not victim and id(each) not in spared]
                is_spare = self._have_devices(homes, victim, bookings_of(others))
            if is_spare:
                spared.add(id(victim))
                for each, amounts in gives.items():
                    take_from(slack.get(each, {}), amounts)
            else:
                needed.add(id(victim))
        return [victim for victim in chosen.victims if id(victim) in needed]

    def _have_devices(self, homes: Homes, spared: Victim, gone: set[Booking]) -> bool:
        now, loads = Sketch(self._ledger), loads_of(homes.items())
        nodes = (node for node in dict.fromkeys(booking.node for booking in spared.bookings) if node and node in loads)
        return all(has_devices(self._unit, now, node, [each.spec for each in loads[node]], gone) for node in nodes)

    def _tested(self, victims: Sequence[Victim], nodes: Sequence[NodeAccount], homes: Homes | None) -> Plan | None:
        """Every limit, guarantee and constraint, with these gone."""
        sketch = self._without(victims, nodes)
        if not self._limits_allow(sketch, any(booking.account.app.spec.gang for booking in sketch.gone)):
            return None
        found = place(self._unit, sketch, homes)
        return None if isinstance(found, gates.Blocker) else Plan(self._cost(victims), list(sketch.gone), found)

    def _without(self, victims: Sequence[Victim], nodes: Sequence[NodeAccount]) -> Sketch:
        ledger, unit = self._ledger, self._unit
        # Only the reclaiming of a guarantee may pass a promise.
        window = unit.window(ledger) if self._scope.inside and ledger.holds else None
        sketch = Sketch(ledger, window, window and binds(unit), nodes, only_first=True)
        for booking in (booking for victim in victims for booking in victim.bookings):
            sketch.remove(booking)
        return sketch

    def _limits_allow(self, sketch: Sketch, takes_from_a_gang: bool) -> bool:
        if any(each.code in (gates.QUEUE_MAX, gates.PROMISED_QUOTA) for each in gates.blockers(self._unit, sketch)):
            return False
        return self._scope.justified(sketch.freed, takes_from_a_gang)

    def _among_all_sets(self, nodes: list[NodeAccount], best: Plan | None) -> Plan | None:
        everyone = (
            b for node in self._ledger.nodes.in_id_order() for b in node.bookings if self._scope.is_candidate(b)
        )
        if len(list(islice(everyone, FEW_CANDIDATES + 1))) > FEW_CANDIDATES:
            return best
        # Only a gang may take its queue below its guarantee, so gangs come last.
        choices = sorted(self._everywhere, key=lambda victim: victim.stops is victim.bookings[0].account)
        room = total_of(nonnegative(node.free) for node in nodes)
        short = shortfall(self._unit.total, room)
        seen: set[frozenset[Booking]] = set()

        def extend(chosen: Selection, victims: list[Victim], start: int) -> None:
            nonlocal best
            for number in range(start, len(choices)):
                more, longer = Selection(self._scope, chosen), [*victims, choices[number]]
                if (best is not None and self._cost(longer) >= best.cost) or not more.add(choices[number]):
                    continue
                gone = frozenset(booking for victim in longer for booking in victim.bookings)
                if gone not in seen:
                    seen.add(gone)
                    frees_enough = fits(short, total_of(booking.spec.resources for booking in gone))
                    if frees_enough and (plan := self._tested(longer, nodes, None)):
                        best = plan
                    else:
                        extend(more, longer, number + 1)

        # If taking everyone would not do, nothing will, unless it needs some of them as neighbours.
        if self._limits_allow(emptied := self._without(choices, nodes), takes_from_a_gang=False):
            rules = rules_of(self._unit.members)
            needs_company = any(each.affinity or each.spread for each in rules)
            if needs_company or not isinstance(place(self._unit, emptied), gates.Blocker):
                extend(self._nobody(), [], 0)
        return best

    def _victims_on(self, node: NodeAccount) -> list[Victim]:
        if node not in self._on_node:
            self._on_node[node] = self._in_order(filter(self._scope.is_candidate, node.bookings))
        return self._on_node[node]

    @cached_property
    def _everywhere(self) -> list[Victim]:
        return self._in_order(self._scope.candidates())

    def _in_order(self, bookings: Iterable[Booking]) -> list[Victim]:
        victims = {victim.order: victim for booking in bookings for victim in self._tariff.victims(booking)}
        in_order = [victims[order] for order in sorted(victims)]
        return sorted(in_order, key=self._rank) if self._scope.spending.covered else in_order

    def _fewest_victims(self, node: NodeAccount) -> int:
        """A quick lower bound, to pass over nodes that cannot beat the best plan so far."""
        need = self._unit.total
        if node.fewest_victims is not None and node.fewest_victims[0] == need:
            return node.fewest_victims[1]
        fewest = 1
        for kind, amount in need.items():
            if (short := amount - node.free.get(kind, 0)) > 0:
                largest = max((booking.spec.resources.get(kind, 0) for booking in node.bookings), default=0) or 1
                fewest = max(fewest, int(short // largest) + bool(short % largest))
        node.fewest_victims = (need, fewest)
        return fewest
