"""One partition's books.

Each `refresh_` method compares a part of the state with what was last booked for it, and books the
difference. Building the books is refreshing everything.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...events.commands import AddForeign
from ...events.config import ROOT
from ...events.resources import take_from
from ...state.model import FINISHED, App, Cluster
from ..constraints import Topology
from .accounts import AppAccount, Booking, QueueAccount, Status
from .asks import refresh_ask
from .changes import Changes
from .nodes import NodeAccount, NodeIndex
from .occupancy import arrive, vacate
from .reviews import Reviews
from .slots import book_status, book_turn
from .waiting import Waiting


class Ledger:
    def __init__(self, state: Cluster, name: str) -> None:
        self.state = state
        self.name = name
        self.partition = state.partitions[name]
        self.now = state.time
        self.focus = ""  # The application that the pass is considering, to be set aside if that raises.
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
        self.changed = Changes()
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
            self.changed.fallen[account] = None
            self.changed.apps.update(dict.fromkeys(account.apps.values()))
            self.reviews.untimed.update({booking: None for booking in account.bookings() if booking.pending})
        self.changed.queues[account] = None

    def refresh_node(self, node_id: str) -> None:
        self.version += 1
        self.changed.capacity = self.changed.neighbours = True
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
        self.changed.nodes[node] = True

    def refresh_foreign(self, key: str) -> None:
        self.version += 1
        if key in self.foreign:
            before, node = self.foreign.pop(key)
            vacate(self, node, key, before.resources, before.constraints is not None)
        if (foreign := self.state.foreign.get(key)) is not None:
            node = self.nodes.by_id[foreign.node]
            self.foreign[key] = (foreign, node)
            take_from(node.free, foreign.resources)
            self.changed.nodes.setdefault(node, False)
            if foreign.constraints is not None:
                arrive(self, key, node.id, foreign.constraints)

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
            refresh_ask(self, account, key)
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
            book_status(self, account, Status())
            account.close()
            del self.accounts[app_id], account.queue.apps[app_id]
        elif status != account.status:
            book_status(self, account, Status._make(status))
        rules = account.queue.rules
        if rules.backoff_asks:
            self.waiting.may_back_off[account] = None
        if rules.sort == "stateaware":
            book_turn(self, account)

    def settle(self) -> None:
        """Bring orders and wait lists up to date."""
        self.changed.settle(self)
