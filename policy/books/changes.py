"""What has changed since orders and wait lists last caught up, which they do once for any number of changes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...events.constraints import Constraints
from .. import order
from .accounts import AppAccount, Meter, QueueAccount
from .nodes import NodeAccount

if TYPE_CHECKING:
    from .ledger import Ledger


class Changes:
    def __init__(self) -> None:
        self.nodes: dict[NodeAccount, bool] = {}  # Whether it may serve more than before.
        self.queues: dict[QueueAccount, None] = {}  # And with each, all above it.
        self.apps: dict[AppAccount, None] = {}
        self.fallen: dict[Meter, None] = {}
        self.capacity = False
        self.neighbours = False  # In any other way than by arriving.
        self.arrivals: dict[Constraints, None] = {}

    def settle(self, ledger: Ledger) -> None:
        waiting = ledger.waiting
        if self.apps:
            for account in self.apps:
                waiting.rerank_app(account)
            self.apps.clear()
        if self.capacity:
            self.capacity = False
            self.queues.update(dict.fromkeys(ledger.queues.values()))
        if self.queues:
            capacity = ledger.nodes.capacity
            for queue in self.queues:
                while (parent := queue.parent) is not None:
                    queue.rank = order.queue_rank(queue, parent, capacity)
                    for branch in queue.branches:
                        if branch is not None:
                            branch.rerank()
                    queue = parent
            self.queues.clear()
        if self.nodes:
            freed = []
            for node, gained in self.nodes.items():
                ledger.nodes.reorder(node)
                if gained:
                    freed.append(node)
                for holder in node.holders:
                    waiting.rejoin(holder)
            self.nodes.clear()
            if freed:
                waiting.room_freed(freed)
        if self.neighbours or self.arrivals:
            waiting.neighbours_changed(None if self.neighbours else self.arrivals)
            self.neighbours = False
            self.arrivals.clear()
        if self.fallen:
            for meter in self.fallen:
                waiting.meter_fell(meter)
            self.fallen.clear()
