"""Applications' deadlines, in order. They follow from the state, so they are rebuilt rather than stored."""

import heapq

from ..state.lifecycle import MAX_FINISHED, next_deadline
from ..state.model import FINISHED, App, Cluster


class Timers:
    def __init__(self, state: Cluster) -> None:
        self._state = state
        self._live = _Deadlines()
        self._finished = _Deadlines()
        for app in state.apps.values():
            self.update(app)

    def update(self, app: App, removed: bool = False) -> None:
        due = None if removed else next_deadline(app, self._state.shadow)
        if app.state in FINISHED:
            self._live.set(app, None)
            self._finished.set(app, due)
        elif self._live.due.get(app.spec.id) != due:
            self._live.set(app, due)

    def forget_finished(self, app: App) -> None:
        self._finished.set(app, None)

    def next_time(self) -> int | None:
        live, finished = self._live.first(), self._finished.first()
        first = min(live, finished) if live and finished else live or finished
        return first and first[0]

    def first_due(self, now: int) -> str | None:
        """It stays first until the application, once woken, has changed."""
        for deadlines in self._live, self._finished:
            if (first := deadlines.first()) is not None and first[0] <= now:
                return first[2]
        return None

    def one_too_many(self) -> str | None:
        first = self._finished.first() if len(self._finished.due) > MAX_FINISHED else None
        return None if first is None else first[2]


class _Deadlines:
    def __init__(self) -> None:
        self.due: dict[str, int] = {}
        self._serials: dict[str, int] = {}
        self._heap: list[tuple[int, int, str]] = []  # With stale entries, which `first` drops.

    def set(self, app: App, due: int | None) -> None:
        app_id = app.spec.id
        if due is None:
            self.due.pop(app_id, None)
            self._serials.pop(app_id, None)
        elif self.due.get(app_id) != due:
            self.due[app_id] = due
            self._serials[app_id] = app.serial
            heapq.heappush(self._heap, (due, app.serial, app_id))
            if len(self._heap) > 2 * len(self.due) + 64:
                self._heap = sorted((time, self._serials[name], name) for name, time in self.due.items())

    def first(self) -> tuple[int, int, str] | None:
        heap = self._heap
        while heap and (self.due.get(heap[0][2]) != heap[0][0] or self._serials[heap[0][2]] != heap[0][1]):
            heapq.heappop(heap)
        return heap[0] if heap else None
