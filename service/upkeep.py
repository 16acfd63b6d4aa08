"""Snapshots and retention. All the heavy parts run in the follower."""

import functools
import logging
from dataclasses import dataclass

from ..actors.app_index import write_part
from ..actors.recovery import agrees_with_snapshot, catch_up, load_state, read_turns
from ..events.errors import MusterError
from ..events.turn import Turn
from ..state.snapshot import SNAPSHOT_EVERY, encode_state, replay_cost
from ..store.log import Log
from ..store.retention import choose_base, thin_snapshots
from .view import View

# History goes in steps from one snapshot to the next, so a quiet log needs some by the clock.
SNAPSHOTS_PER_RETENTION = 10
_RETRY_AFTER = SNAPSHOT_EVERY // 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Duties:
    retain_ms: int | None = None


class Upkeep:
    """Takes a snapshot whenever one is due."""

    def __init__(self, view: View, duties: Duties) -> None:
        self._view, log, state = view, view.log, view.state
        self._every_ms = duties.retain_ms // SNAPSHOTS_PER_RETENTION if duties.retain_ms else None
        seqs = (seq for seq in reversed(log.snapshots.seqs()) if seq <= state.seq and log.snapshots.is_sound(seq))
        latest = next(seqs, 0)
        self._taken_at = log.time_at(latest or log.first) if state.seq else 0
        self._cost = 0
        self._turns: list[Turn] = []  # Since the last snapshot, so that its index need not read them again.
        for turn in read_turns(log, latest + 1, state.seq):
            self._cost += replay_cost(turn)
            if self._cost >= SNAPSHOT_EVERY:
                self._snapshot()
                break

    def after(self, turn: Turn) -> None:
        self._turns.append(turn)
        self._cost += replay_cost(turn)
        if self._cost >= SNAPSHOT_EVERY or (self._every_ms and turn.time - self._taken_at >= self._every_ms):
            self._snapshot()

    def _snapshot(self) -> None:
        log, state = self._view.log, self._view.state
        self._taken_at, turns, self._turns = state.time, self._turns, []
        try:
            log.snapshots.write(state.seq, encode_state(state))
            self._cost = 0
            write_part(log, state.seq, turns)
            thin_snapshots(log)
            self._view.chronicle.save()
        except MusterError as error:
            self._cost = min(self._cost, SNAPSHOT_EVERY - _RETRY_AFTER)
            logger.error("snapshot failed", extra={"reason": str(error)})


def find_base(view: View, cutoff: int) -> bytes:
    """A read function: the record to prune up to, in decimal, or 0."""
    return b"%d" % (choose_base(view.log, cutoff, functools.partial(_agrees_with_replay, view.log)) or 0)


@functools.lru_cache(maxsize=16)
def _agrees_with_replay(log: Log, seq: int) -> bool:
    """Whether the snapshot at `seq` is what the history before it gives, for it is about to replace that history."""
    replayed = load_state(log, seq - 1)
    catch_up(replayed, log, seq)
    return agrees_with_snapshot(replayed, log)
