"""Preemption for a whole job, and of whole gangs.

Nothing is evicted without a place for every member of the preemptor. Its members then hold those
nodes until the last victim has gone, and are placed in one turn.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from ...events.commands import AddAsk, AddNode
from ...events.resources import Resources, add_to, fits, shortfall, take_from, total_of
from .. import gates, node_choice
from ..decisions import Decision, Place, Reserve, Unreserve
from ..jobs import Job, Placements, label_choices, pack_checked
from .queues import evictions, quota_shortfall, scopes, victim_order
from .victims import Freed, Scope, count_as_freed, in_the_way

if TYPE_CHECKING:
    from ..books.accounts import AppAccount, Booking
    from ..books.ledger import Ledger
    from ..books.nodes import NodeAccount

_Allowed = Callable[[AddNode], bool] | None


class _Unit(NamedTuple):
    """What is evicted together: one allocation, or all of a gang."""

    cost: tuple[Any, ...]
    victims: tuple[Booking, ...]
    work_lost: float = 0.0
    whole_gang: bool = False


def preempt_for_job(ledger: Ledger, job: Job) -> Decision:
    lead = job.first
    for scope in scopes(ledger, lead, job.total):
        units = sorted(_units(ledger, scope, job.account.queue.rules.gang_victims), key=lambda unit: unit.cost)
        for allowed in label_choices(ledger, job.account) if units else ():
            if (plan := _Clearing(ledger, job, scope, units, allowed).plan()) is not None:
                placements, victims = plan
                keys = tuple(victim.spec.key for victim in victims)
                return evictions(victims, lead) + [
                    Reserve(lead.spec.app, member.spec.key, node.id, keys if member is lead else (), lead.spec.key)
                    for member, node in placements
                ]
    return []


def use_claim(ledger: Ledger, job: Job) -> Decision:
    """Once the victims have gone, place every member or give the claim up. Until then, nothing."""
    account = job.account
    lead = account.bookings[job.first.ask.claim_lead]
    if account.app.set_aside or ledger.state.live_victims(lead.ask):
        return []
    if gates.first_blocker(account, job.total, lead) is None:
        own = (ledger.nodes.by_id[member.ask.reserved] for member in job.members)
        usable = [node for node in own if not node.spec.drained and _is_free_for(node, account)]
        rooms = {node: node.free for node in (*usable, *ledger.nodes.open_nodes())}
        for allowed in label_choices(ledger, account):
            if placements := _as_claimed(ledger, job, rooms, allowed) or pack_checked(ledger, job, rooms, allowed):
                return [Place(lead.spec.app, [(member.spec.key, node.id) for member, node in placements])]
    return [Unreserve(lead.spec.app, lead.spec.key)]


def _as_claimed(ledger: Ledger, job: Job, rooms: dict[NodeAccount, Resources], allowed: _Allowed) -> Placements | None:
    homes = [ledger.nodes.by_id[member.ask.reserved] for member in job.members]
    return pack_checked(ledger, job, rooms, allowed, homes=homes)


def _is_free_for(node: NodeAccount, account: AppAccount) -> bool:
    return all(holder.account is account for holder in node.holders)


def _units(ledger: Ledger, scope: Scope, keep_gangs_whole: bool) -> Iterator[_Unit]:
    """Surplus members and lone allocations cost least; then gangs, by the work that would be lost."""
    for queue in scope.exposed:
        for account in queue.apps.values():
            held = [b for b in account.bookings.values() if b.node is not None and b.ask.release is None]
            held.sort(key=victim_order)
            surplus = _surplus(account, held) if keep_gangs_whole else held
            for booking in filter(scope.is_candidate, surplus):
                yield _Unit((False, victim_order(booking)), (booking,))
            if len(surplus) < len(held) and all(map(scope.is_candidate, held)):
                lost = sum(_work_done(ledger, booking) for booking in held)
                opted_out = not all(booking.spec.preempt_self for booking in held)
                yield _Unit((True, opted_out, lost, -account.app.serial), tuple(held), lost, whole_gang=True)


def _surplus(account: AppAccount, held: list[Booking]) -> list[Booking]:
    """Those without which the gang is still whole."""
    gang = account.app.spec.gang
    if gang is None:
        return held
    needed = {group.name: group.count for group in gang.groups}
    members = [booking for booking in held if booking.spec.task_group in needed or not needed]
    left = total_of(booking.spec.resources for booking in members)
    counts = {name: sum(booking.spec.task_group == name for booking in members) for name in needed}
    surplus = []
    for booking in held:
        group, resources = booking.spec.task_group, booking.spec.resources
        if booking.spec.originator:
            continue  # A driver takes its job with it.
        if needed:
            spare = group not in needed or counts[group] > needed[group]
            counts[group] = counts.get(group, 0) - spare
        else:
            spare = fits(total_of((gang.total, resources)), left)
        if spare:
            surplus.append(booking)
            take_from(left, resources)
    return surplus


def _work_done(ledger: Ledger, booking: Booking) -> float:
    if booking.spec.placeholder:
        return 0.0
    share = max(amount / (ledger.nodes.capacity.get(kind) or amount) for kind, amount in booking.spec.resources.items())
    return share * (ledger.now - booking.ask.placed_at)


class _Clearing:
    """Finds room for one member after another, each on the node that is cheapest to clear."""

    def __init__(self, ledger: Ledger, job: Job, scope: Scope, units: list[_Unit], allowed: _Allowed) -> None:
        self._ledger, self._job, self._scope, self._units, self._allowed = ledger, job, scope, units, allowed
        self._rooms = {
            node: dict(node.free)
            for node in ledger.nodes.in_id_order()
            if not node.spec.drained and _is_free_for(node, job.account) and (allowed is None or allowed(node.spec))
        }
        self._on_node: dict[NodeAccount | None, list[_Unit]] = {}
        for unit in units:
            for node in dict.fromkeys(victim.node for victim in unit.victims):
                self._on_node.setdefault(node, []).append(unit)
        self._chosen: list[_Unit] = []
        self._gone: dict[Booking, None] = {}
        self._freed: Freed = {}
        self._homes: list[NodeAccount] = []

    def plan(self) -> tuple[Placements, list[Booking]] | None:
        if not all(self._find_homes(spec, count) for spec, count in self._job.shapes) or not self._free_quota():
            return None
        chosen = self._chosen
        # A gang taken late may free what an earlier, smaller victim was taken for.
        for unit in sorted(chosen, key=lambda unit: unit.cost, reverse=True):
            rest = [other for other in chosen if other is not unit]
            if self._placements(rest) is not None:
                chosen = rest
        placements = self._placements(chosen)
        return None if placements is None or not chosen else (placements, _victims_of(chosen))

    def _find_homes(self, spec: AddAsk, count: int) -> bool:
        nodes = [node for node in self._rooms if node_choice.could_hold(node, spec.resources, spec.constraints)]
        one_each = node_choice.depends_on_neighbours(self._ledger, spec.constraints)
        heap = [((0, 0.0, 0), position, node) for position, node in enumerate(nodes)]
        while count and heap:
            listed_cost, position, node = heapq.heappop(heap)
            if (units := self._units_to_clear(node, spec)) is None:
                continue
            cost = (sum(u.whole_gang for u in units), sum(u.work_lost for u in units), len(units))
            if cost <= listed_cost:
                self._take(units)
                take_from(self._rooms[node], spec.resources)
                self._homes.append(node)
                count -= 1
                # A gang's going frees room on its other nodes too.
                freed = {victim.node for unit in units if unit.whole_gang for victim in unit.victims}
                heap = sorted(((0, 0.0, 0), p, n) if n in freed else (c, p, n) for c, p, n in heap) if freed else heap
                cost = (len(nodes), 0.0, 0) if one_each else (0, 0.0, 0)
            heapq.heappush(heap, (cost, position, node))
        return not count

    def _units_to_clear(self, node: NodeAccount, spec: AddAsk) -> list[_Unit] | None:
        short = shortfall(spec.resources, self._rooms[node])
        units: list[_Unit] = []
        gone, freed = dict(self._gone), {queue: dict(amounts) for queue, amounts in self._freed.items()}
        if (found := self._in_the_way(node, spec)) is None:
            return None
        barring, nearby = set(found), self._on_node.get(node, [])
        if barring:
            nearby = sorted(nearby, key=lambda unit: barring.isdisjoint(unit.victims))
        for unit in nearby if short or barring else ():
            victims = [victim for victim in unit.victims if victim not in gone]
            here = total_of(victim.spec.resources for victim in victims if victim.node is node)
            helps = not short.keys().isdisjoint(here) or not barring.isdisjoint(victims)
            if helps and self._is_allowed(victims, freed):
                units.append(unit)
                for victim in victims:
                    gone[victim] = None
                    count_as_freed(freed, victim)
                short, barring = shortfall(short, here), barring.difference(victims)
                if not (short or barring):
                    break
        return None if short or barring else units

    def _in_the_way(self, node: NodeAccount, spec: AddAsk) -> list[Booking] | None:
        if spec.constraints is None or not node_choice.depends_on_neighbours(self._ledger, spec.constraints):
            return []
        # Affinity and spread turn on where the other members go, so they are left to the exact test.
        rules = replace(spec.constraints, affinity=(), spread=())
        nearby = (victim for victim in _victims_of(self._on_node.get(node, [])) if victim.node is node)
        return in_the_way(self._ledger, rules, node, [each for each in nearby if each not in self._gone], self._gone)

    def _free_quota(self) -> bool:
        for queue in self._job.account.queue.chain:
            for unit in self._units:
                if not (short := quota_shortfall(queue, self._job.total, self._freed)):
                    break
                victims = [victim for victim in unit.victims if victim not in self._gone]
                helps = any(not short.keys().isdisjoint(victim.spec.resources) for victim in victims)
                if helps and queue in victims[0].account.queue.chain and self._is_allowed(victims, self._freed):
                    self._take([unit])
            if quota_shortfall(queue, self._job.total, self._freed):
                return False
        return True

    def _is_allowed(self, victims: list[Booking], freed: Freed) -> bool:
        taken = total_of(victim.spec.resources for victim in victims)
        return self._scope.guarantees_allow(victims[0].account.queue, taken, freed)

    def _take(self, units: list[_Unit]) -> None:
        self._chosen += units
        for victim in _victims_of(units):
            if victim not in self._gone:
                self._gone[victim] = None
                count_as_freed(self._freed, victim)
                if victim.node in self._rooms:
                    add_to(self._rooms[victim.node], victim.spec.resources)

    def _placements(self, units: list[_Unit]) -> Placements | None:
        """The exact test of a plan: every limit, guarantee and constraint, with these gone."""
        job, victims = self._job, _victims_of(units)
        freed: Freed = {}
        touched = (*self._homes, *(victim.node for victim in victims))
        rooms = {node: dict(node.free) for node in touched if node is not None and node in self._rooms}
        for victim in victims:
            count_as_freed(freed, victim)
            if victim.node in rooms:
                add_to(rooms[victim.node], victim.spec.resources)
        if any(quota_shortfall(queue, job.total, freed) for queue in job.account.queue.chain):
            return None
        if not self._scope.justified(freed):
            return None
        keys = [victim.spec.key for victim in victims]
        as_found = pack_checked(self._ledger, job, rooms, self._allowed, keys, self._homes)
        return as_found or pack_checked(self._ledger, job, rooms, self._allowed, keys)


def _victims_of(units: list[_Unit]) -> list[Booking]:
    return list(dict.fromkeys(victim for unit in units for victim in unit.victims))
