"""When running work is expected to end, and what that will free."""

from bisect import bisect_left, bisect_right, insort

from ...events.resources import Resources, add_to, take_from

# Later than any real time. Work with no time limit is taken to end after it, oldest first, so that a newcomer is
# never what a promise waits for. Work that has only been promised its start ends after that.
UNKNOWN = 2**62
AFTER_ALL_RUNNING_WORK = 2 * UNKNOWN


class Endings:
    __slots__ = ("_amounts", "_running_totals", "times")

    def __init__(self) -> None:
        self.times: list[int] = []
        self._amounts: dict[int, Resources] = {}
        self._running_totals: list[Resources] = [{}]  # For the first so many times, worked out when asked for.

    def add(self, time: int, resources: Resources) -> bool:
        """Returns whether nothing else ends then."""
        is_new = time not in self._amounts
        if is_new:
            insort(self.times, time)
            self._amounts[time] = {}
        add_to(self._amounts[time], resources)
        if len(self._running_totals) > 1:
            del self._running_totals[bisect_left(self.times, time) + 1 :]
        return is_new

    def remove(self, time: int, resources: Resources) -> bool:
        """Returns whether nothing ends then any more."""
        position = bisect_left(self.times, time)
        del self._running_totals[position + 1 :]
        take_from(self._amounts[time], resources)
        if any(self._amounts[time].values()):
            return False
        del self._amounts[time], self.times[position]
        return True

    def freed_by(self, time: int) -> Resources:
        totals, count = self._running_totals, bisect_right(self.times, time)
        while len(totals) <= count:
            total = dict(totals[-1])
            add_to(total, self._amounts[self.times[len(totals) - 1]])
            totals.append(total)
        return totals[count]
