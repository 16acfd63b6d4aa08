"""When to believe the machine's clock: at a start, after it jumps, and for retention."""

import asyncio
import logging
from pathlib import Path

from ..events.durations import format_duration
from .clock import WallClock
from .clock_note import TOLERANCE_MS, ClockNote, Host, continued_time

CHECK_SECONDS = 10.0
FOLLOW_AFTER_MS = 3_600_000
NOTE_EVERY_MS = 600_000
MOST_RUNS = 1000

logger = logging.getLogger(__name__)


class Timekeeper:
    """Owns the service's clock, and knows which stretches of it truly passed."""

    def __init__(self, folder: Path, last_turn: int, *, has_work: bool, host: Host | None = None) -> None:
        self._folder = folder
        self._host = host = host or Host()
        note = ClockNote.read(folder)
        # With no work there is no span to keep true, and a restart is how an operator vouches for the clock.
        self.clock = WallClock(last_turn, host, continued_time(note, host) if has_work else None)
        self._began = self.clock.now()
        # A run can reach beyond the present, if the service was ahead and logged nothing.
        runs = _runs_so_far(note, last_turn, int(host.wall()))
        self._earlier_runs = [(began, min(ended, self._began)) for began, ended in runs if began < self._began]
        self._noted_at: int | None = None
        self._ahead_since: int | None = None  # When the machine's clock was first seen to be ahead.
        self._warned = False

    def cutoff(self, span_ms: int) -> int:
        """The latest moment since which the service has seen `span_ms` pass, or 0 if there is none."""
        for began, ended in reversed(self._runs()):
            if ended - began >= span_ms:
                return ended - span_ms
            span_ms -= ended - began
        return 0

    def problem(self) -> str:
        """Empty while the clocks agree."""
        skew = self.clock.skew()
        if abs(skew) < TOLERANCE_MS:
            return ""
        amount = format_duration(round(abs(skew) / 1000) * 1000)
        if skew < 0:
            return f"the machine's clock is {amount} behind the service's time, which cannot go back: check the clock"
        return (
            f"the machine's clock is {amount} ahead of the service's time, which will follow it "
            f"{format_duration(FOLLOW_AFTER_MS)} after the jump: if it is wrong, set it right before then"
        )

    async def run(self) -> None:
        """Until cancelled."""
        try:
            while True:
                self.check()
                await asyncio.sleep(CHECK_SECONDS)
        finally:
            self.write_note()

    def check(self) -> None:
        now = self.clock.now()
        if self.clock.skew() < TOLERANCE_MS:
            self._ahead_since = None
        elif self._ahead_since is None:
            self._ahead_since = now
        elif now - self._ahead_since >= FOLLOW_AFTER_MS:
            self._follow_the_jump()
        if (problem := self.problem()) and not self._warned:
            logger.warning("the clocks disagree", extra={"reason": problem})
        self._warned = bool(problem)
        if self._noted_at is None or now - self._noted_at >= NOTE_EVERY_MS:
            self.write_note()

    def write_note(self) -> None:
        """A note that lags only delays retention, so a failure is no more than a warning."""
        now = self._noted_at = self.clock.now()
        try:
            ClockNote(now, self._host.uptime(), self._host.boot_id(), self._runs()).write(self._folder)
        except OSError as error:
            logger.warning("the time was not noted", extra={"reason": error.strerror})

    def _follow_the_jump(self) -> None:
        logger.warning("following the machine's clock", extra={"seconds": self.clock.skew() // 1000})
        self._earlier_runs = self._runs()
        self.clock.jump_to_wall()
        self._began, self._ahead_since, self._noted_at = self.clock.now(), None, None

    def _runs(self) -> list[tuple[int, int]]:
        return [*self._earlier_runs, (self._began, self.clock.now())][-MOST_RUNS:]


def _runs_so_far(note: ClockNote | None, last_turn: int, wall: int) -> list[tuple[int, int]]:
    if note is None:  # A log from before there were notes, or a simulation's: its times count, unless yet to come.
        return [(0, min(last_turn, wall))]
    runs = [(began, ended) for began, ended in note.runs]
    if runs and note.time < last_turn <= note.time + NOTE_EVERY_MS:
        runs[-1] = runs[-1][0], last_turn  # It was killed before its next note.
    return runs
