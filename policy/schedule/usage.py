"""When usage is counted: at each change of its rate, and every so often while anything waits."""

from collections.abc import Iterator

from ...events.events import Usage
from ...events.resources import Resources
from ...state.deadlines import earliest
from ..index.accounts import QueueAccount
from ..index.ledger import Ledger
from ..index.shares import amount_at, logged_usage, rate_of
from ..rules.decisions import CountUsage, Decision

COUNTS_IN_A_HALFLIFE = 100
SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS = 1000, 600_000
FORGOTTEN_AFTER_HALFLIVES = 20  # A millionth is left.


class UsageCounter:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._capacity: Resources | None = None  # As of the last count. All rates are shares of it.
        self._next_round = earliest(*(_stale_at(usage) for _, usage in self._logged()))  # Or it is later.

    def next_time(self) -> int | None:
        return self._next_round if self._ledger.root.priorities else None

    def last_round_by(self, time: int) -> int | None:
        """The count that the order at that time will rest on, if it is yet to come. Of several, the earliest."""
        if not self._ledger.root.priorities:
            return None
        due = (usage for _, usage in self._logged() if (stale := _stale_at(usage)) is not None and stale <= time)
        return min((time - time % _pause(usage) for usage in due), default=None)

    def count(self) -> Decision:
        ledger, counted = self._ledger, {}
        if not (ledger.uncounted or ledger.partition.usage or self._capacity != ledger.nodes.capacity):
            return []
        keys = self._suspects()
        stale: set[tuple[str, str]] = set()
        if (due := self.next_time()) is not None and due <= ledger.now:
            times = {key: time for key, usage in self._logged() if (time := _stale_at(usage)) is not None}
            stale = {key for key, time in times.items() if time <= ledger.now}
            self._next_round = min((time for time in times.values() if time > ledger.now), default=None)
        for key in keys | stale:
            before = logged_usage(ledger.partition, *key)
            rate, halflife_ms = self._terms(*key, before)
            if before is None and not rate:
                continue
            if before is None or key in stale or (rate, halflife_ms) != (before.rate, before.halflife_ms):
                counted[key] = Usage(amount_at(before, ledger.now) if before else 0, rate, ledger.now, halflife_ms)
                self._next_round = earliest(self._next_round, _stale_at(counted[key]))
        forgotten = [key for key, usage in self._logged() if _has_faded(usage, ledger.now)] if stale else []
        order = CountUsage({})
        for path, user in sorted({*counted, *forgotten}):
            order.usage.setdefault(path, {})[user] = counted.get((path, user))
        return [order] if order.usage else []

    def _suspects(self) -> set[tuple[str, str]]:
        """Those whose rate may have changed. At first that is all, since the rules may have."""
        ledger, sharers = self._ledger, list(self._ledger.uncounted)
        ledger.uncounted.clear()
        keys = {key for queue in ledger.new_queues for key in self._logged_within(queue)}
        ledger.new_queues.clear()
        if self._capacity != ledger.nodes.capacity:
            self._capacity = dict(ledger.nodes.capacity)
            keys = {key for key, _ in self._logged()}
            sharers = [each for queue in ledger.queues.values() for each in (*queue.sharers, *queue.users.values())]
        return keys | {(sharer.path, sharer.user) for sharer in sharers}

    def _logged(self) -> Iterator[tuple[tuple[str, str], Usage]]:
        for path, by_user in self._ledger.partition.usage.items():
            for user, usage in by_user.items():
                yield (path, user), usage

    def _logged_within(self, queue: QueueAccount) -> Iterator[tuple[str, str]]:
        """Of its users and its children, present or not."""
        usage = self._ledger.partition.usage
        yield from ((queue.path, user) for user in usage.get(queue.path, ()))
        if not queue.queue.settings.leaf:
            yield from ((path, "") for path in usage if path.rpartition(".")[0] == queue.path)

    def _terms(self, path: str, user: str, before: Usage | None) -> tuple[int, int]:
        """Its rate and half-life as they are now. One that has left goes on fading, in case it comes back."""
        queue = self._ledger.queues.get(path)
        if queue is not None and (sharer := queue.users.get(user) if user else queue.sharer) is not None:
            return rate_of(sharer.used, self._ledger.nodes.capacity, sharer.rules), sharer.rules.halflife_ms
        owner = queue if user else self._ledger.queues.get(path.rpartition(".")[0])
        return 0, (owner and owner.rules.halflife_ms) or (before.halflife_ms if before else 0)


def _stale_at(usage: Usage) -> int | None:
    """At round times, so that many are counted in one event."""
    pause = _pause(usage)
    return (usage.at // pause + 1) * pause if usage.rate else None


def _pause(usage: Usage) -> int:
    return min(max(usage.halflife_ms // COUNTS_IN_A_HALFLIFE, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS)


def _has_faded(usage: Usage, now: int) -> bool:
    return not usage.rate and now - usage.at > FORGOTTEN_AFTER_HALFLIVES * usage.halflife_ms
