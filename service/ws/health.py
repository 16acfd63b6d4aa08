"""YuniKorn's nine health checks."""

import time

import msgspec
from msgspec.structs import replace

from ...events.commands import AddNode
from ...events.resources import nonzero, total_of
from ...policy.index import Books
from ...replay.charges import capacity_of
from ...state.model import Cluster
from ..health_api import list_problems
from ..view import View
from ..wire import Json, sparse

FAILED_NODE_MS = 10 * 60_000  # How long a rejected node keeps its check failing.


def check(name: str, description: str, culprits: list[str], finding: str) -> Json:
    message = f"{finding}: {msgspec.json.encode(culprits[:100]).decode()}"
    return {"Name": name, "Succeeded": not culprits} | sparse(Description=description, DiagnosisMessage=message)


class BookChecks:
    """They take the scheduler's thread, so a result is used again until they have cost it under 1%."""

    def __init__(self) -> None:
        self._checks: list[Json] = []
        self._good_until = 0.0

    def recent(self, books: Books) -> list[Json]:
        if time.monotonic() >= self._good_until:
            began = time.thread_time()
            self._checks = of_books(books)
            self._good_until = time.monotonic() + 100 * (time.thread_time() - began)
        return self._checks


def of_books(books: Books) -> list[Json]:
    """On the scheduler's own totals, so it looks at each node and at no allocation."""
    ledgers = books.ledgers
    nodes = [node for ledger in ledgers.values() for node in ledger.nodes.by_id.values()]
    negative = [
        name
        for name, ledger in ledgers.items()
        if min((*ledger.root.used.values(), *ledger.nodes.capacity.values()), default=0) < 0
    ]
    miscounted = [
        name
        for name, ledger in ledgers.items()
        if nonzero(ledger.nodes.capacity) != total_of(node.spec.capacity for node in ledger.nodes.by_id.values())
    ]
    overfull = [node.id for node in nodes if min(node.free.values(), default=0) < 0]
    inconsistent = [
        node.id
        for node in nodes
        if node.spec != _as_booked(books.state, node.id)
        or any(free > node.spec.capacity.get(kind, 0) for kind, free in node.free.items())
    ]
    reservations = sum(len(ledger.holders) for ledger in ledgers.values())
    return [
        check("Negative resources", "No partition's capacity or usage is below zero", negative, "Partitions"),
        check("Negative resources", "No node holds more than its capacity", overfull, "Nodes"),
        check("Consistency of data", "A partition's capacity is the sum of its nodes'", miscounted, "Partitions"),
        check("Consistency of data", "A node's free room agrees with its capacity", inconsistent, "Nodes"),
        {
            "Name": "Reservation check",
            "Succeeded": True,
            "Description": "Reservations for each node, for information only",
            "DiagnosisMessage": f"Reservation/node nr ratio: {reservations / max(len(nodes), 1):f}",
        },
    ]


def _as_booked(state: Cluster, name: str) -> AddNode | None:
    if (node := state.nodes.get(name)) is None or (capacity := capacity_of(state, node)) is node.capacity:
        return node
    return replace(node, capacity=capacity)


def of_log(view: View, now_seconds: int, service_problem: str) -> list[Json]:
    """The first two checks and the last two."""
    state = view.state
    problems = [*filter(None, [service_problem]), *msgspec.json.decode(list_problems(view, now_seconds))]
    node, rejected_at = view.memory.rejected_node
    failed = [node] if rejected_at and now_seconds * 1000 - rejected_at < FAILED_NODE_MS else []
    unowned, homeless = [], []
    if len(state.asks) != sum(len(app.asks) for app in state.apps.values()):  # Only then is each worth a look.
        owned = {key for app in state.apps.values() for key in app.asks}
        unowned = [key for key, ask in state.asks.items() if ask.node and key not in owned]
    if unknown := {ask.node for ask in state.asks.values()}.difference(state.nodes, [""]):
        homeless = [key for key, ask in state.asks.items() if ask.node in unknown]
    return [
        check("Scheduling errors", "Writes succeed, no release is overdue, nothing is set aside", problems, "Problems"),
        check("Failed nodes", "No node was rejected in the last ten minutes", failed, "The latest"),
        check("Orphan allocation on node check", "Each allocation has its application", unowned, "Orphans"),
        check("Orphan allocation on app check", "Each allocation has its node", homeless, "Orphans"),
    ]
