"""Preemption: who evicts together with whom, and the claim that keeps the room for them until the victims have gone."""

from collections.abc import Collection, Iterator

from ...events.resources import add_to, fits, shortfall, take_from, total_of
from ..index.accounts import AppAccount, Booking, Hold, NodeAccount
from ..index.ledger import Ledger
from ..index.order import ask_rank
from ..index.sketch import Sketch
from ..rules import gates, models
from ..rules.attempt import attempt, attempt_now, binds, place, without_promises
from ..rules.budgets import Spending
from ..rules.choices import needed_members
from ..rules.decisions import Decision, Evict, Reserve, Unreserve
from ..rules.node_choice import devices_matter, has_devices
from ..rules.reservations import STALE_MS
from ..rules.scope import is_within_guarantee, may_be_victim, scopes
from ..rules.starts import placing
from ..rules.units import Unit, alone, is_gang_member, together
from .victim_search import Plan, VictimSearch
from .victims import Selection, Victim, bookings_of, in_the_way


def plan_preemption(ledger: Ledger, waiting: Unit, enforce_budgets: bool = True) -> Decision:
    """The evictions and reservations that would place it, or nothing. It changes nothing."""
    now, account, was_requeued = Sketch(ledger), waiting.account, _gathers_again(waiting.account)
    if was_requeued and account.gang and account.app.gathers_members and not is_gang_member(waiting.lead):
        return []  # It would not make its gang whole, so the next timeout would take the room back.
    all_or_none = account.queue.rules.gang_victims or was_requeued
    unit = waiting if not all_or_none or account.gang is not None else _with_its_gang(waiting, was_requeued)
    if unit is None or not gates.only_room_is_lacking(unit, now, despite=gates.BACK_OFF):
        return []
    lacks_quota = any(blocker.code == gates.QUEUE_MAX for blocker in gates.blockers(unit, now))
    if not lacks_quota and not isinstance(place(unit, without_promises(ledger, unit)), gates.Blocker):
        return _pass_promises(ledger, unit)  # There is room, and a promise or a back-off keeps it waiting.
    as_one = all_or_none or is_gang_member(unit.lead) or unit.labelled_gang is not None
    plans = (_best_plan(ledger, variant, as_one, enforce_budgets) for variant in _on_each_model(ledger, unit))
    if (plan := min(filter(None, plans), key=lambda plan: plan.cost, default=None)) is None:
        return []
    lead, members = unit.lead, set(unit.members)
    keys = tuple(victim.spec.key for victim in plan.victims)
    nodes = dict.fromkeys(node for _, node in plan.placements)
    displaced = sorted((h for node in nodes for h in node.holders if h not in members), key=ask_rank)
    claims = [
        Reserve(lead.spec.app, member.spec.key, node.id, keys if member is lead else (), lead.spec.key * as_one)
        for member, node in plan.placements
    ]
    return [*(Unreserve(h.spec.app, h.spec.key) for h in displaced), *_evictions(ledger, plan.victims, lead), *claims]


def _on_each_model(ledger: Ledger, unit: Unit) -> Iterator[Unit]:
    for variant in models.variants(ledger, unit, always=True):
        if variant is unit or gates.only_room_is_lacking(variant, Sketch(ledger), despite=gates.BACK_OFF):
            yield variant


def _best_plan(ledger: Ledger, unit: Unit, as_one: bool, enforce_budgets: bool) -> Plan | None:
    """That of the first scope that has one, unless a later scope's is kinder to disruption budgets."""
    plans = []
    for scope in scopes(ledger, unit, enforce_budgets):
        if plan := VictimSearch(ledger, unit, scope).best_plan(_nodes_it_may_take(ledger, unit, as_one)):
            plans.append(plan)
            if not plan.cost[0]:
                break
    return min(plans, key=lambda plan: plan.cost[0], default=None)


def use_claim(ledger: Ledger, unit: Unit) -> Decision:
    """For a job that preempted as one. Once its victims have gone, every member is placed or it gives its claim up."""
    account, lead = unit.account, unit.lead
    if account.app.set_aside or ledger.state.live_victims(lead.ask):
        return []
    gang = account.gang if is_gang_member(lead) else None
    if gang is None or gang.is_under_way or len(needed_members(ledger, gang).members) <= len(unit.members):
        if not isinstance(found := attempt_now(ledger, unit), gates.Blocker):
            return [placing(ledger, unit, found)]
    return [Unreserve(lead.spec.app, lead.spec.key)]


def preempt_on_required_node(
    ledger: Ledger, booking: Booking, node: NodeAccount, enforce_budgets: bool = True
) -> Decision:
    """An ask that can run on one node only clears room there, whatever the guarantees."""
    if _gathers_again(booking.account):
        return []
    cleared = Sketch(ledger, first=[node], only_first=True)
    for tenant in node.bookings:
        if tenant.ask.release is not None and tenant.account.app.asks.get(tenant.ask.release.for_key) is None:
            cleared.remove(tenant)
    spec, room = booking.spec, dict(cleared.room(node))
    for holder in node.holders:
        if holder.ask.victims:
            take_from(room, holder.spec.resources)
    candidates = (other for other in node.bookings if may_be_victim(other) and other.spec.priority <= spec.priority)
    if booking.account.app.spec.gang is not None:  # Its victim, or itself, could start again whole and do the same.
        candidates = (other for other in candidates if other.account.app.spec.gang is None)
    chosen = Selection(None, Spending(ledger, enforce_budgets))
    nearby = sorted(map(_on_a_required_node, candidates))
    if ledger.checks_devices and devices_matter(node, [spec]):
        load, unit = [spec, *(each.spec for each in node.holders if each.ask.victims)], alone(booking)
        barring = in_the_way(nearby, lambda without: has_devices(unit, cleared, node, load, bookings_of(without)))
        if barring is None or not all(map(chosen.add, barring)):
            return []
        add_to(room, total_of(victim.spec.resources for victim in chosen.gone))
    if not chosen.cover(shortfall(spec.resources, room), nearby):
        return []
    for victim in chosen.gone:
        cleared.remove(victim)
    if not chosen.gone or isinstance(place(alone(booking), cleared), gates.Blocker):
        return []
    keys = tuple(victim.spec.key for victim in chosen.gone)
    return [*_evictions(ledger, chosen.gone, booking), Reserve(spec.app, spec.key, node.id, keys)]


def _gathers_again(account: AppAccount) -> bool:
    """Room that such a gang won piece by piece would be given back at each timeout and won again, for ever."""
    app = account.app
    return app.was_requeued and not app.gang_complete and bool(account.placeholders or app.gathers_members)


def _on_a_required_node(booking: Booking) -> Victim:
    spec, ask = booking.spec, booking.ask
    standing = 2 if spec.originator else 0 if spec.preempt_self else 1
    return Victim((standing, spec.priority, -ask.created, -ask.use), (booking,), booking)


def _with_its_gang(waiting: Unit, only_as_a_gang: bool) -> Unit | None:
    """A gang that gathers one by one preempts as one all the same. None until all of it has been asked for."""
    app, gang = waiting.account.app, waiting.account.app.spec.gang

    def gathers(booking: Booking) -> bool:
        spec = booking.spec
        return spec.placeholder or (gang is not None and app.gathers_members and gang.has_member(spec.task_group))

    if only_as_a_gang and not (gathers(waiting.lead) and gang is not None and gang.total):
        return None
    if not gathers(waiting.lead):
        return waiting
    everyone = list(filter(gathers, waiting.account.bookings.values()))
    members = sorted((booking for booking in everyone if booking.pending), key=ask_rank)
    if any(member.spec.required_node or member.ask.victims for member in members):
        return None
    if (
        gang is not None
        and not app.gang_complete
        and not fits(gang.total, total_of(b.spec.resources for b in everyone))
    ):
        return None
    return together(members)


def _pass_promises(ledger: Ledger, unit: Unit) -> Decision:
    """A guarantee is reclaimed from room that is only promised too, which costs nobody any work."""
    if not ledger.holds:
        return []
    binding = binds(unit)

    def still_binds(hold: Hold) -> bool:
        owner = together(sorted(map(hold.account.bookings.__getitem__, hold.promise.nodes), key=ask_rank))
        is_a_peer = hold.account.queue is unit.account.queue or hold.level > unit.level
        return binding(hold) and (is_a_peer or any(map(_is_guaranteed, models.variants(ledger, owner, always=True))))

    for variant in filter(_is_guaranteed, models.variants(ledger, unit, always=True)):
        if not isinstance(found := attempt(variant, Sketch(ledger, unit.window(ledger), still_binds)), gates.Blocker):
            return [placing(ledger, unit, found)]
    return []


def _is_guaranteed(unit: Unit) -> bool:
    leaf = unit.account.queue
    guarantees = [leaf.guaranteed] if leaf.guaranteed else [queue.guaranteed for queue in leaf.chain]
    is_named = any(not guarantee.keys().isdisjoint(unit.total) for guarantee in guarantees)
    return is_named and is_within_guarantee(leaf, unit.total, {})


def _nodes_it_may_take(ledger: Ledger, unit: Unit, as_one: bool) -> Iterator[NodeAccount]:
    """A reservation yields to a higher priority once it has grown stale, unless it has a stronger title."""
    members = set(unit.members)

    def yields(holder: Booking) -> bool:
        if holder.spec.required_node or holder.ask.victims or holder.ask.claim_lead:
            return False
        is_stale = holder.spec.priority < unit.priority and ledger.now - holder.ask.created >= STALE_MS
        return is_stale or holder in members or (as_one and holder.account is unit.account)

    window = unit.window(ledger)
    for node in ledger.nodes.in_id_order():
        if node.maintenance is not None and window.crosses(node.maintenance):
            continue
        if node.block is not None or (not node.spec.drained and all(map(yields, node.holders))):
            yield node


def _evictions(ledger: Ledger, victims: Collection[Booking], preemptor: Booking) -> Decision:
    detail = f"for application {preemptor.spec.app} in {preemptor.account.queue.path}"
    spending = Spending(ledger).after(victims)
    return [Evict(v.spec.app, v.spec.key, preemptor.spec.key, detail + spending.remark(v)) for v in victims]
