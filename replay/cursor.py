"""The state at one moment after another, by the cheaper of two ways: onwards from the last, or from a snapshot."""

from ..actors.recovery import catch_up, newest_snapshot
from ..state.model import Cluster
from ..store.log import Log


class Cursor:
    def __init__(self, log: Log) -> None:
        self.effort = 0  # The cost of what has been replayed, and the objects decoded, so far.
        self._log = log
        self._state: Cluster | None = None

    def state_at(self, seq: int) -> Cluster:
        """Good until the next call, which may change it."""
        state, self._state = self._state, None
        if state is None or state.seq > seq or any(state.seq < taken <= seq for taken in self._log.snapshots.seqs()):
            state = newest_snapshot(self._log, seq)
            self.effort += len(state.asks) + len(state.apps)
        self.effort += catch_up(state, self._log, seq)
        self._state = state
        return state
