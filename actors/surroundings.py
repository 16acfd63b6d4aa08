"""All that an application may know of the world outside it."""

from collections.abc import Iterable

from ..config.properties import QueueRules, queue_rules
from ..events.commands import AddAsk, UpdateApp
from ..events.events import AppUpdated
from ..policy.index import Books
from ..policy.rules.admission import bad_ask, bad_time_limit, is_as_sound
from ..policy.rules.controls import update_of
from ..policy.rules.placement import Refused
from ..policy.rules.seating import guess_seats
from ..state.model import FINISHED, App, Ask


class Surroundings:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._state = books.state

    @property
    def time(self) -> int:
        return self._state.time

    @property
    def next_serial(self) -> int:
        return self._state.next_serial

    @property
    def shadow(self) -> bool:
        return self._state.shadow

    @property
    def reconciling(self) -> bool:
        return self._state.reconciling

    def newest_app(self) -> App:
        """For the actor that has just added it."""
        return next(reversed(self._state.apps.values()))

    def refusal_of(self, spec: AddAsk, app: App) -> str | None:
        problem = bad_ask(spec, app, self._state)
        if problem is None and spec.time_limit_ms and not (spec.node or spec.key in app.asks):
            return bad_time_limit(spec.time_limit_ms, app.queue, self.rules_of(app))
        return problem

    def use_for_like(self, spec: AddAsk, sound: AddAsk) -> int:
        """Its use number, or 0 if it needs a closer look."""
        return self._state.next_serial if is_as_sound(spec, sound, self._state) else 0

    def guess_devices(self, app: App, ask: Ask, node_id: str, unbooked: Iterable[Ask]) -> tuple[str, ...]:
        """For work that its manager reports. `unbooked` is what the message in hand has put on that node."""
        node, key = self._books.ledgers[app.spec.partition].nodes.by_id[node_id], ask.spec.key
        if not node.devices.gpus:
            return ask.devices if ask.node else ()
        fresh = {each.spec.key: each for each in unbooked if app.asks.get(each.spec.key) is each and each is not ask}
        booked = (b for b in node.bookings if b.spec.key != key and b.spec.key not in fresh)
        others = node.tenancy_with(booked).with_more((each.spec.resources, each.devices) for each in fresh.values())
        return guess_seats(ask.spec, ask.devices if node_id in (ask.node, ask.swap_node) else (), others)

    def update_of(self, app: App, command: UpdateApp) -> AppUpdated | Refused | None:
        queues = self._state.partitions[app.spec.partition].queues if app.state not in FINISHED else {}
        return update_of(app, command, queues)

    def is_halted(self, app: App) -> bool:
        return app.held is not None or self._books.ledgers[app.spec.partition].queues[app.queue].paused_by is not None

    def rules_of(self, app: App) -> QueueRules:
        return queue_rules(self._state.partitions[app.spec.partition].queues[app.queue].settings.properties)

    def starting_beside(self, app: App) -> int | None:
        """How many applications of its queue are Starting. None if the queue has no such state."""
        leaf = self._books.ledgers[app.spec.partition].queues[app.queue]
        return leaf.starting if leaf.rules.sort == "stateaware" else None
