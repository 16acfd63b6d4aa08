"""One partition's books.

Each `refresh_` method compares a part of the state with what was last booked for it, and books the
difference. Building the books is refreshing everything. Orders and wait lists catch up in `settle`,
once for any number of changes.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterable
from typing import TypeVar

from ...events.commands import AddForeign, Reason
from ...events.config import ROOT
from ...events.constraints import Constraints
from ...events.events import AppState
from ...events.resources import Resources, add_to, shortfall, take_from, total_of
from .. import order
from ..constraints import Topology
from ..state import FINISHED, App, Cluster
from .accounts import AppAccount, Booking, Extras, Meter, QueueAccount
from .nodes import NodeAccount, NodeIndex
from .reviews import Reviews
from .waiting import Waiting

_Key = TypeVar("_Key")


class Ledger:
    def __init__(self, state: Cluster, name: str) -> None:
        self.state = state
        self.name = name
        self.partition = state.partitions[name]
        self.now = state.time
        self.version = 0  # Rises with every change.
        self.nodes = NodeIndex(self.partition.settings)
        self.topology = Topology()
        self.queues: dict[str, QueueAccount] = {}
        self.accounts: dict[str, AppAccount] = {}
        self.bookings: dict[str, Booking] = {}
        self.holders: dict[Booking, None] = {}  # Asks with a reservation.
        self.foreign: dict[str, tuple[AddForeign, NodeAccount]] = {}
        self.quota_queues: list[QueueAccount] = []  # Those with a quota preemption delay, parents first.
        self.protects_young_work = False
        self.replan_at: int | None = None  # When running work outlasts what the planner assumed.
        self._changed_nodes: dict[NodeAccount, bool] = {}  # Whether it may serve more than before.
        self._changed_queues: dict[QueueAccount, None] = {}  # And with each, all above it.
        self._changed_apps: dict[AppAccount, None] = {}
        self._fallen: dict[Meter, None] = {}
        self._capacity_changed = False
        self._neighbours_changed = False  # In any other way than by arriving.
        self._arrivals: dict[Constraints, None] = {}
        self.reviews = Reviews(self)
        for path in self.partition.queues:
            self.refresh_queue(path)
        self.root = self.queues[ROOT]
        self.waiting = Waiting(self, self.root)
        self._book_everything()

    def _book_everything(self) -> None:
        for node in self.state.nodes.values():
            if node.partition == self.name:
                self.refresh_node(node.id)
        for key, foreign in self.state.foreign.items():
            if foreign.node in self.nodes.by_id:
                self.refresh_foreign(key)
        for app in self.state.apps.values():
            if app.spec.partition == self.name and app.state not in FINISHED:
                self.refresh_app(app, app.asks)
        self.settle()

    def refresh_queue(self, path: str) -> None:
        self.version += 1
        queue, account = self.partition.queues.get(path), self.queues.get(path)
        if queue is None:
            if account is not None and account.parent is not None:
                del self.queues[path], account.parent.children[path]
                self.quota_queues = [other for other in self.quota_queues if other is not account]
            return
        if account is None:
            parent = self.queues.get(path.rpartition(".")[0])
            account = self.queues[path] = QueueAccount(path, queue, parent)
            if parent is not None:
                parent.children[path] = account
            if (account.rules.quota_delay_ms and not queue.settings.dynamic) or queue.over_max_since is not None:
                self.quota_queues.append(account)
            self.protects_young_work |= account.rules.min_runtime_ms > 0
        else:
            # Only quota tags change a queue in place: a reload builds the books afresh.
            account.read_settings()
            self._fallen[account] = None
            self._changed_apps.update(dict.fromkeys(account.apps.values()))
            self.reviews.untimed.update({booking: None for booking in account.bookings() if booking.pending})
        self._changed_queues[account] = None

    def refresh_node(self, node_id: str) -> None:
        self.version += 1
        self._capacity_changed = self._neighbours_changed = True
        spec, node = self.state.nodes.get(node_id), self.nodes.by_id.get(node_id)
        if spec is None:
            if node is not None:
                self.nodes.remove(node)
                self.topology.remove_node(node_id)
            return
        if node is None:
            node = self.nodes.add(spec)
        else:
            self.nodes.change(node, spec)
        self.topology.set_node(spec)
        self._changed_nodes[node] = True

    def refresh_foreign(self, key: str) -> None:
        self.version += 1
        if key in self.foreign:
            before, node = self.foreign.pop(key)
            self._vacate(node, key, before.resources, before.constraints is not None)
        if (foreign := self.state.foreign.get(key)) is not None:
            node = self.nodes.by_id[foreign.node]
            self.foreign[key] = (foreign, node)
            take_from(node.free, foreign.resources)
            self._changed_nodes.setdefault(node, False)
            if foreign.constraints is not None:
                self._arrive(key, node.id, foreign.constraints)

    def refresh_app(self, app: App, keys: Iterable[str]) -> None:
        """Book the application's own changes, and those of the asks named."""
        self.version += 1
        app_id = app.spec.id
        live = self.state.apps.get(app_id) is app and app.state not in FINISHED
        account = self.accounts.get(app_id)
        if account is None:
            if not live:
                return
            queue = self.queues[app.queue]
            account = self.accounts[app_id] = queue.apps[app_id] = AppAccount(app, queue)
        account.job = None
        for key in keys:
            self._refresh_ask(account, key)
        status = (
            app.state,
            app.queue_slot,
            app.user_slot,
            app.set_aside,
            app.submitted,
            app.lost_members > 0,
            app.backoff_until,
        )
        if not live:
            self._book_status(account, (None, False, False))
            account.leave_allowances()
            del self.accounts[app_id], account.queue.apps[app_id]
        elif status != account.status:
            self._book_status(account, status)
        if account.queue.rules.backoff_asks:
            self.waiting.may_back_off[account] = None
        if account.queue.rules.sort == "stateaware":
            self._book_turn(account)

    def settle(self) -> None:
        """Bring orders and wait lists up to date."""
        waiting = self.waiting
        if self._changed_apps:
            for account in self._changed_apps:
                waiting.rerank_app(account)
            self._changed_apps.clear()
        if self._capacity_changed:
            self._capacity_changed = False
            self._changed_queues.update(dict.fromkeys(self.queues.values()))
        if self._changed_queues:
            capacity = self.nodes.capacity
            for queue in self._changed_queues:
                while (parent := queue.parent) is not None:
                    queue.rank = order.queue_rank(queue, parent, capacity)
                    for branch in queue.branches:
                        if branch is not None:
                            branch.rerank()
                    queue = parent
            self._changed_queues.clear()
        if self._changed_nodes:
            freed = []
            for node, gained in self._changed_nodes.items():
                self.nodes.reorder(node)
                if gained:
                    freed.append(node)
                for holder in node.holders:
                    waiting.rejoin(holder)
            self._changed_nodes.clear()
            if freed:
                waiting.room_freed(freed)
        if self._neighbours_changed or self._arrivals:
            waiting.neighbours_changed(None if self._neighbours_changed else self._arrivals)
            self._neighbours_changed = False
            self._arrivals.clear()
        if self._fallen:
            for meter in self._fallen:
                waiting.meter_fell(meter)
            self._fallen.clear()

    def _refresh_ask(self, account: AppAccount, key: str) -> None:
        ask = account.app.asks.get(key)
        booking = account.bookings.get(key)
        if booking is not None and booking.ask is not ask:
            self._close(booking)
            booking = None
        if ask is None:
            return
        spec = ask.spec
        if booking is None:
            booking = self.bookings[key] = account.bookings[key] = Booking(account, ask)
            if spec.placeholder:
                self._count_placeholder(account, spec.task_group, 1)
        else:
            if booking.extras is not None:
                self._unbook_extras(booking, booking.extras)
            if booking.pending:
                self._unbook_pending(booking)
            elif booking.node is not None and booking.spec is not spec:
                self._uncharge(booking, booking.node)
            booking.spec = spec
        if ask.node:
            if booking.node is None:
                self._charge(booking, self.nodes.by_id[ask.node])
            if spec.placeholder and account.awaiting:
                self.waiting.swappers.add(account)
            if ask.release is not None:
                if ask.release.reason is Reason.PREEMPTED:
                    self._book_extras(booking)
                elif ask.release.reason is Reason.REPLACED and spec.constraints is not None:
                    self._depart(key)  # To its neighbours, its heir is here already.
                if booking.node is not None and booking.node.holders:
                    self._changed_nodes.setdefault(booking.node, False)  # They count on room that is on its way.
        else:
            if ask.reserved or ask.swap_placeholder:
                self._book_extras(booking)
            if not ask.swap_placeholder:
                self._book_pending(booking)

    def _close(self, booking: Booking) -> None:
        account, spec = booking.account, booking.spec
        del self.bookings[spec.key], account.bookings[spec.key]
        if booking.pending:
            self._unbook_pending(booking)
        elif booking.node is not None:
            self._uncharge(booking, booking.node)
        if (extras := booking.extras) is not None:
            self._unbook_extras(booking, extras)
            claimant = self.bookings.get(extras.preempted_for or "")
            if claimant is not None and claimant.ask.victims:
                self._refresh_ask(claimant.account, claimant.spec.key)
        if spec.placeholder:
            self._count_placeholder(account, spec.task_group, -1)

    def _charge(self, booking: Booking, node: NodeAccount) -> None:
        account, resources = booking.account, booking.spec.resources
        booking.node = node
        self._occupy(node, booking)
        for meter in account.meters:
            used = meter.used
            for kind, amount in resources.items():
                used[kind] = used.get(kind, 0) + amount
        self._changed_queues[account.queue] = None
        if account.queue.rules.sort == "fair" and not booking.spec.placeholder:
            add_to(account.used, resources)
            self._changed_apps[account] = None

    def _uncharge(self, booking: Booking, node: NodeAccount) -> None:
        account, spec = booking.account, booking.spec
        booking.node = None
        del node.bookings[booking]
        self._vacate(node, spec.key, spec.resources, spec.constraints is not None)
        for meter in account.meters:
            take_from(meter.used, spec.resources)
            if meter.waits:
                self._fallen[meter] = None
        self._changed_queues[account.queue] = None
        if account.queue.rules.sort == "fair" and not spec.placeholder:
            take_from(account.used, spec.resources)
            self._changed_apps[account] = None

    def _occupy(self, node: NodeAccount, booking: Booking) -> None:
        spec = booking.spec
        node.bookings[booking] = None
        take_from(node.free, spec.resources)
        self._changed_nodes.setdefault(node, False)
        if spec.constraints is not None:
            self._arrive(spec.key, node.id, spec.constraints)

    def _vacate(self, node: NodeAccount, key: str, resources: Resources, constrained: bool) -> None:
        add_to(node.free, resources)
        self._changed_nodes[node] = True
        if constrained:
            self._depart(key)

    def _arrive(self, key: str, node_id: str, constraints: Constraints) -> None:
        self.topology.add(key, node_id, constraints)
        self._arrivals[constraints] = None

    def _depart(self, key: str) -> None:
        self.topology.remove(key)
        self._neighbours_changed = True

    def _book_pending(self, booking: Booking) -> None:
        booking.pending = True
        self._count_pending(booking, 1)
        self.waiting.join(booking)
        self.reviews.untimed[booking] = None

    def _unbook_pending(self, booking: Booking) -> None:
        booking.pending = False
        self.waiting.leave(booking)
        self._count_pending(booking, -1)
        self.reviews.untimed.pop(booking, None)

    def _count_pending(self, booking: Booking, sign: int) -> None:
        account, spec = booking.account, booking.spec
        weight = sign * sum(spec.resources.values())
        for queue in account.queue.chain:
            queue.pending_weight += weight
        self._changed_queues[account.queue] = None
        if _count(account.priorities, spec.priority, sign):
            before, now = account.priority, max(account.priorities, default=None)
            if now != before:
                account.priority = now
                self._changed_apps[account] = None
                _pass_priority_up(account.queue, before, now)

    def _count_placeholder(self, account: AppAccount, task_group: str, sign: int) -> None:
        if _count(account.placeholders, task_group, sign):
            # The group's first placeholder holds its real asks back, and its last lets them go.
            for booking in list(account.bookings.values() if sign > 0 else account.awaiting):
                if booking.spec.task_group == task_group and not booking.spec.placeholder:
                    self.waiting.rejoin(booking)
                    if booking.pending:
                        self.reviews.untimed[booking] = None

    def _book_extras(self, booking: Booking) -> None:
        ask, resources, chain = booking.ask, booking.spec.resources, booking.account.queue.chain
        extras = Extras()
        if ask.release is not None:
            extras.preempted_for = ask.release.for_key
            for queue in chain:
                add_to(queue.preempting, resources)
        elif ask.swap_placeholder:
            if ask.swap_node != booking.account.app.asks[ask.swap_placeholder].node:
                extras.swap_node = self.nodes.by_id[ask.swap_node]
                self._occupy(extras.swap_node, booking)
            elif booking.spec.constraints is not None:
                extras.swaps_in_place = True
                self._arrive(booking.spec.key, ask.swap_node, booking.spec.constraints)
            else:
                return
        else:
            node = extras.reserved = self.nodes.by_id[ask.reserved]
            node.holders[booking] = self.holders[booking] = None
            self._changed_nodes.setdefault(node, False)
            if ask.victims:
                self._book_claim(booking, extras)
        booking.extras = extras

    def _book_claim(self, booking: Booking, extras: Extras) -> None:
        lead, asks = booking.ask.claim_lead, booking.account.app.asks.values()
        members = [ask for ask in asks if ask.claim_lead == lead] if lead else [booking.ask]
        resources = extras.claimed = total_of(member.spec.resources for member in members)
        victims = [(self.queues[self.state.apps[v.spec.app].queue], v) for v in self.state.live_victims(booking.ask)]
        for queue in booking.account.queue.chain:
            leaving = total_of(victim.spec.resources for leaf, victim in victims if queue in leaf.chain)
            hold = shortfall(resources, leaving)
            extras.holds.append((queue, hold))
            add_to(queue.held, hold)
            add_to(queue.claimed, resources)

    def _unbook_extras(self, booking: Booking, extras: Extras) -> None:
        spec = booking.spec
        booking.extras = None
        if extras.preempted_for is not None:
            for queue in booking.account.queue.chain:
                take_from(queue.preempting, spec.resources)
        if (node := extras.swap_node) is not None:
            del node.bookings[booking]
            self._vacate(node, spec.key, spec.resources, spec.constraints is not None)
        if extras.swaps_in_place:
            self._depart(spec.key)
        if (node := extras.reserved) is not None:
            del node.holders[booking], self.holders[booking]
            self._changed_nodes[node] = True
        for queue, hold in extras.holds:
            take_from(queue.held, hold)
            take_from(queue.claimed, extras.claimed)
            self._fallen[queue] = None

    def _book_status(self, account: AppAccount, status: tuple[object, ...]) -> None:
        before, account.status = account.status, status
        leaf = account.queue
        leaf.starting += (status[0] is AppState.STARTING) - (before[0] is AppState.STARTING)
        for position, meters in (1, leaf.chain), (2, account.allowances):
            if status[position] != before[position]:
                for meter in meters:
                    meter.running += 1 if status[position] else -1
                    if meter.waits and before[position]:
                        self._fallen[meter] = None
        gang = account.app.spec.gang
        if gang is not None:
            if status[0] is not None and account.app.lost_members and (leaf.rules.atomic or gang.same_label):
                self.waiting.repairing[account] = None
            else:
                self.waiting.repairing.pop(account, None)
        if account.awaiting:
            self.waiting.swappers.add(account)
        self._changed_apps[account] = None
        if account.parked:
            self.waiting.unpark(account)

    def _book_turn(self, account: AppAccount) -> None:
        """Under `stateaware`, keep track of whose turn it is to start, and wake it."""
        leaf, app = account.queue, account.app
        in_line = account.status[0] is AppState.ACCEPTED and account.priority is not None and not app.set_aside
        entry = (app.submitted, app.serial, account) if in_line else None
        if entry != account.accepted_entry:
            if account.accepted_entry is not None:
                leaf.accepted.remove(account.accepted_entry)
            if entry is not None:
                insort(leaf.accepted, entry)
            account.accepted_entry = entry
        if leaf.accepted and not leaf.starting:
            self.waiting.unpark(leaf.accepted[0][2])


def _count(counts: dict[_Key, int], key: _Key, sign: int) -> bool:
    """Returns whether the key came or went."""
    count = counts.get(key, 0) + sign
    if count:
        counts[key] = count
        return count == sign
    del counts[key]
    return True


def _pass_priority_up(leaf: QueueAccount, before: int | None, now: int | None) -> None:
    for queue in leaf.chain:
        if before is not None:
            _count(queue.priorities, before, -1)
        if now is not None:
            _count(queue.priorities, now, 1)
        before, now = queue.priority, order.shown_priority(queue)
        if now == before:
            return
        queue.priority = now
