"""Compares the books with totals that the slow checker sums afresh from the state."""

from typing import Protocol

from ..events.resources import Resources, nonzero, take_from
from ..policy.index import Books, Ledger
from ..policy.index.bookkeeping import open_ledger
from ..state.invariants import Holder, Totals, check_state, require
from ..state.model import FINISHED, Cluster


class Checkable(Protocol):
    @property
    def state(self) -> Cluster: ...
    @property
    def books(self) -> Books: ...


def check_invariants(subject: Checkable) -> None:
    state = subject.state
    check_state(state)
    require(subject.books.ledgers.keys() == state.partitions.keys(), "books balance", "the partitions differ")
    totals = Totals(state)
    for ledger in subject.books.ledgers.values():
        _check_books(ledger, totals)


def _check_books(ledger: Ledger, totals: Totals) -> None:
    state, name = ledger.state, ledger.name

    def compare(holder: Holder, used: Resources, running: int = 0) -> None:
        booked, summed = (nonzero(used), running), (nonzero(totals.used.get(holder, {})), totals.slots[holder])
        require(booked == summed, "books balance", f"{' '.join(holder)} is booked {booked} but holds {summed}")

    nodes = {node.id: node for node in state.nodes.values() if node.partition == name}
    require(nodes.keys() == ledger.nodes.by_id.keys(), "books balance", "the nodes differ")
    for node in ledger.nodes.by_id.values():
        used = dict(totals.with_model(nodes[node.id].capacity, node.id))
        take_from(used, node.free)
        compare(("node", node.id), used)
    require(ledger.queues.keys() == ledger.partition.queues.keys(), "books balance", "the queues differ")
    for path, queue in ledger.queues.items():
        compare(("queue", name, path), queue.used, queue.running)
        for (kind, holder_name), allowance in queue.allowances.items():
            compare((kind, name, path, holder_name), allowance.used, allowance.running)
    apps = [app for app in state.apps.values() if app.spec.partition == name and app.state not in FINISHED]
    require({app.spec.id for app in apps} == ledger.accounts.keys(), "books balance", "the applications differ")
    require({key for app in apps for key in app.asks} == ledger.bookings.keys(), "books balance", "the asks differ")
    if any(holder.ask.victims for holder in ledger.holders):
        for path, afresh in open_ledger(state, name).queues.items():
            held, due = nonzero(ledger.queues[path].held), nonzero(afresh.held)
            require(held == due, "books balance", f"queue {path} holds {held} for preemptors, and not {due}")
