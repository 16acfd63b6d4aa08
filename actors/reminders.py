"""Release requests are sent again, with back-off, until they are acknowledged. A saga never gives up by itself."""

import heapq
from itertools import count

from ..events.events import ReleaseRequested
from ..state.model import Ask, Cluster

FIRST_REMINDER_MS = 5_000
LONGEST_PAUSE_MS = 5 * 60_000
OVERDUE_MS = 5 * 60_000  # After this long a release shows as overdue.


def outstanding_releases(state: Cluster) -> list[ReleaseRequested]:
    return [
        ReleaseRequested(app_id, key, ask.use, ask.release.reason, ask.release.for_key)
        for app_id, app in state.apps.items()
        for key, ask in app.asks.items()
        if ask.release is not None
    ]


def overdue_releases(state: Cluster, now: int) -> list[Ask]:
    return [ask for ask in state.asks.values() if ask.release is not None and now - ask.release.since >= OVERDUE_MS]


class Reminders:
    def __init__(self, state: Cluster) -> None:
        self._state = state
        self._heap: list[tuple[int, int, int, list[ReleaseRequested]]] = []  # (due, order, pause, requests)
        self._order = count()

    def add(self, requests: list[ReleaseRequested], now: int, pause: int = FIRST_REMINDER_MS) -> None:
        if requests:
            heapq.heappush(self._heap, (now + pause, next(self._order), pause, requests))

    def next_time(self) -> int | None:
        heap = self._heap
        while heap:
            requests = heap[0][3]
            while requests and not self._is_outstanding(requests[-1]):
                requests.pop()
            if requests:
                return heap[0][0]
            heapq.heappop(heap)
        return None

    def take_due(self, now: int) -> list[ReleaseRequested]:
        due = []
        while self._heap and self._heap[0][0] <= now:
            _, _, pause, requests = heapq.heappop(self._heap)
            requests = list(filter(self._is_outstanding, requests))
            self.add(requests, now, min(2 * pause, LONGEST_PAUSE_MS))
            due += requests
        return due

    def _is_outstanding(self, request: ReleaseRequested) -> bool:
        ask = self._state.asks.get(request.key)
        return ask is not None and ask.use == request.use
