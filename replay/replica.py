"""A state with its books and its views, fed committed turns. It decides nothing."""

from collections.abc import Callable
from typing import NamedTuple

from ..actors.recovery import collector_paused
from ..events import events as e
from ..events.turn import Turn
from ..policy.index import Books, Ledger, bookkeeping
from ..policy.index.asks import refresh_asks
from ..state.apply import apply_cause, apply_event
from ..state.model import App, Cluster
from .charges import charges_differently
from .views import ClusterView

# With nobody reading, books are dropped once keeping them has cost more than opening them again would.
LEAST_UNREAD_EVENTS = 10_000
UNREAD_EVENTS_PER_ASK = 4
_WITH_SPEC = (e.AskAdded, e.AskChanged)
# These are rare and change what the books were built on, so they are opened afresh.
_REOPENING = frozenset(
    {e.ConfigLoaded, e.PartitionConfigured, e.PartitionRemoved, e.AppUpdated, e.QueuePaused}
    | {e.DrainSet, e.DrainInForce, e.DrainEnded, e.DeviceDrained}
)


class _Touched(NamedTuple):
    app: App
    keys: dict[str, None]
    phase: tuple[int, bool]  # Before it was touched. When a gang's changes, so do all its members' kinds and ends.


class Replica:
    """The books and the views are opened when first asked for. From then on they are brought up to date when read.

    So an ask that came, was placed and went between two reads costs them nothing. Read `books` now and then to keep
    them warm.
    """

    def __init__(self, state: Cluster) -> None:
        self.state = state
        self._books: Books | None = None
        self._cluster: ClusterView | None = None
        self._touched: dict[int, _Touched] = {}  # By serial, since an id may be used again.
        self._unread_events = 0
        self._read_at = state.seq

    @property
    def books(self) -> Books:
        self._bring_up_to_date()
        if self._books is None:
            with collector_paused():
                self._books = Books(self.state)
        return self._books

    @property
    def cluster(self) -> ClusterView:
        self._bring_up_to_date()
        self._cluster = self._cluster or ClusterView(self.state)
        return self._cluster

    def apply(self, turn: Turn, before_each: Callable[[e.Event], None] | None = None) -> None:
        """`before_each` sees each event while the state is still without it."""
        state = self.state
        state.seq, state.time = turn.seq, turn.time
        self._unread_events += len(turn.events)
        if self._unread_events > LEAST_UNREAD_EVENTS + UNREAD_EVENTS_PER_ASK * len(state.asks):
            self._close()
        for event in turn.events:
            if before_each:
                before_each(event)
            if type(event) in _REOPENING or (type(event) is e.NodeChanged and self._changes_charges(event)):
                self._close()
            if self._books is None and self._cluster is None:
                apply_event(state, event, turn)
            elif type(event) is e.AppAdded:
                apply_event(state, event, turn)
                self._touch(event)
            elif isinstance(event, e.AppEvent):
                self._touch(event)
                apply_event(state, event, turn)
            else:
                self._apply_to_cluster(event, turn)
        apply_cause(state, turn)

    def _changes_charges(self, event: e.NodeChanged) -> bool:
        return charges_differently(self.state, self.state.nodes[event.node.id], event.node)

    def _close(self) -> None:
        self._books = self._cluster = None
        self._touched = {}

    def _touch(self, event: e.AppEvent) -> None:
        app = self.state.apps[event.app]
        if (touched := self._touched.get(app.serial)) is None:
            touched = self._touched[app.serial] = _Touched(app, {}, _phase(app))
        if key := event.spec.key if isinstance(event, _WITH_SPEC) else getattr(event, "key", ""):
            touched.keys[key] = None

    def _apply_to_cluster(self, event: e.Event, turn: Turn) -> None:
        """It is booked at once."""
        state, partition = self.state, ""
        refresh: Callable[[Ledger, str], None]
        match event:
            case e.QueueConfigured() | e.QueueRemoved():
                refresh, partition, name = bookkeeping.refresh_queue, event.partition, event.path
            case e.NodeAdded(node=node) | e.NodeChanged(node=node):
                refresh, partition, name = bookkeeping.refresh_node, node.partition, node.id
            case e.NodeRemoved(node=name):
                refresh, partition = bookkeeping.refresh_node, state.nodes[name].partition
            case e.ForeignAdded(foreign=work):
                refresh, partition, name = bookkeeping.refresh_foreign, state.nodes[work.node].partition, work.key
            case e.ForeignRemoved(key=name):
                refresh, partition = bookkeeping.refresh_foreign, state.nodes[state.foreign[name].node].partition
        if partition:
            self._book_touched()  # They may still hold what is about to go.
        apply_event(state, event, turn)
        if partition and self._books is not None:
            refresh(self._books.ledgers[partition], name)
        elif type(event) is e.UsageCounted and self._books is not None:
            bookkeeping.refresh_standings(self._books.ledgers[event.partition], event)
        elif type(event) is e.MixLearned and self._books is not None:
            bookkeeping.refresh_mix(self._books.ledgers[event.partition])

    def _book_touched(self) -> None:
        touched, self._touched = self._touched.values(), {}
        for app, keys, phase in touched:
            if app.spec.gang is not None and phase != _phase(app):
                keys.update(dict.fromkeys(app.asks))
        if self._cluster is not None:
            self._cluster.refresh([each.app.spec.id for each in touched], (k for each in touched for k in each.keys))
        if self._books is None:
            return
        ledgers = self._books.ledgers
        booked = [(ledger, app, keys) for app, keys, _ in touched if (ledger := ledgers.get(app.spec.partition))]
        for ledger, app, keys in booked:  # What has ended goes first, since another application may have its key now.
            if (account := ledger.accounts.get(app.spec.id)) is not None and account.app is app:
                refresh_asks(ledger, account, [key for key in keys if key in account.bookings and key not in app.asks])
        for ledger, app, keys in booked:
            bookkeeping.refresh_app(ledger, app, [key for key in keys if key in app.asks])

    def _bring_up_to_date(self) -> None:
        if self._read_at == self.state.seq:
            return
        self._read_at, self._unread_events = self.state.seq, 0
        self._book_touched()
        for ledger in self._books.ledgers.values() if self._books else ():
            for claimant in [each for each in ledger.holders if each.ask.victims]:  # Its victims may have gone.
                refresh_asks(ledger, claimant.account, [claimant.spec.key])
            bookkeeping.advance(ledger, self.state.time)
            bookkeeping.rerank(ledger)
            ledger.changed.clear()
            ledger.uncounted.clear()
            ledger.new_queues.clear()


def _phase(app: App) -> tuple[int, bool]:
    return app.running_since, app.gathers_members
