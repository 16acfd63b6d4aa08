"""When a pending ask is looked at again because it has aged.

The moments follow from the ask's age alone, so nothing about them is logged. A review that changed
nothing is not repeated until the books change, which lets an idle scheduler sleep.
"""

from __future__ import annotations

import heapq
from enum import IntEnum
from typing import TYPE_CHECKING

from .. import reservations
from ..order import overall_rank
from ..preemption.queues import RETRY_MS, may_ever_preempt
from .accounts import Booking
from .agenda import Stage

if TYPE_CHECKING:
    from .ledger import Ledger


class Review(IntEnum):
    MATURE = 0  # It may now reserve a node.
    STALE = 1  # Its reservation is dropped if a limit blocks it.
    PREEMPT = 2
    YIELD = 3  # Its reserved node is now open to preemptors of a higher priority.


class Reviews:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.untimed: dict[Booking, None] = {}  # Most are placed in the turn that brings them, and need no timer.
        self._heap: list[tuple[int, int, Review, int, Booking]] = []
        self._heap_limit = 1024
        self._collected_at = ledger.now
        self._due: list[tuple[Review, Booking]] = []
        self._due_sorted = False
        self._resting: list[tuple[Review, int, Booking]] = []
        self._resting_since = 0  # The ledger's version.

    def next_time(self) -> int | None:
        heap = self._heap
        while heap and not _is_current(heap[0][4], heap[0][3]):
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def collect_due(self, now: int) -> None:
        if now != self._collected_at:
            self._collected_at = now
            self._age_untimed(now)
        heap = self._heap
        while heap and heap[0][0] <= now:
            _, _, review, token, booking = heapq.heappop(heap)
            if not _is_current(booking, token):
                continue
            if review is Review.MATURE:
                self._ledger.waiting.rejoin(booking)
            elif review is Review.YIELD:
                self._ledger.version += 1
            else:
                self._due.append((review, booking))
                self._due_sorted = False

    def start_afresh(self) -> None:
        """Moments that were missed are not made up for."""
        self._heap, self._due, self._resting = [], [], []
        self.untimed = {booking: None for booking in self._ledger.bookings.values() if booking.pending}
        self._age_untimed(self._ledger.now)

    def preempt_now(self) -> None:
        """Preemption was switched on: asks that are old enough need not wait for their next moment."""
        for booking in self._ledger.bookings.values():
            if booking.pending and may_ever_preempt(self._ledger, booking):
                old_enough = self._first_time(Review.PREEMPT, booking) <= self._ledger.now
                self._due += [(Review.PREEMPT, booking)] * old_enough

    def take_due(self) -> tuple[Review, Booking] | None:
        """The due review that ranks first. It rests until the books change."""
        ledger = self._ledger
        if self._due and not self._due_sorted:
            self._due.sort(key=lambda due: (due[0], overall_rank(due[1])), reverse=True)
            self._due_sorted = True
        while self._due:
            review, booking = self._due.pop()
            if booking.pending:
                if not self._resting:
                    self._resting_since = ledger.version
                self._resting.append((review, booking.timer_token, booking))
                return review, booking
        return None

    def arm(self) -> None:
        """At the end of a pass, set timers for what is still pending."""
        ledger = self._ledger
        for booking in self.untimed:
            booking.timer_token += 1
            if _may_mature(booking):
                self._push(booking.ask.created + reservations.DELAY_MS, Review.MATURE, booking)
            elif booking.ask.reserved:
                self._repeat(Review.STALE, booking)
                if (yields_at := booking.ask.created + reservations.STALE_MS) > ledger.now:
                    self._push(yields_at, Review.YIELD, booking)
            if may_ever_preempt(ledger, booking):
                self._repeat(Review.PREEMPT, booking)
        self.untimed.clear()
        # Time alone can expose a victim where young work is protected.
        if self._resting and (self._resting_since != ledger.version or ledger.protects_young_work):
            for review, token, booking in self._resting:
                if _is_current(booking, token):
                    self._repeat(review, booking)
            self._resting.clear()
        if len(self._heap) > self._heap_limit:
            self._heap = [entry for entry in self._heap if _is_current(entry[4], entry[3])]
            heapq.heapify(self._heap)
            self._heap_limit = max(1024, 2 * len(self._heap))

    def _age_untimed(self, now: int) -> None:
        """Time passes with no timer set between recovery and the first pass, and between the turns of a long one."""
        for booking in self.untimed:
            if now - booking.ask.created >= reservations.DELAY_MS and _may_mature(booking):
                self._ledger.waiting.rejoin(booking)

    def _first_time(self, review: Review, booking: Booking) -> int:
        if review is Review.STALE:
            return booking.ask.reserved_at + reservations.STALE_MS
        return booking.ask.created + booking.account.queue.rules.preemption_delay_ms

    def _repeat(self, review: Review, booking: Booking) -> None:
        first, now = self._first_time(review, booking), self._ledger.now
        self._push(first if first > now else now + RETRY_MS - (now - first) % RETRY_MS, review, booking)

    def _push(self, time: int, review: Review, booking: Booking) -> None:
        heapq.heappush(self._heap, (time, booking.ask.use, review, booking.timer_token, booking))


def _may_mature(booking: Booking) -> bool:
    group = booking.group
    return group is not None and group.demand.stage is Stage.YOUNG and not booking.account.queue.rules.atomic


def _is_current(booking: Booking, token: int) -> bool:
    return booking.pending and booking.timer_token == token
