"""From a log to a state: the newest good snapshot, then the events after it. No decision is made again."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from ..events.turn import Turn, decode_turn
from ..state.apply import apply_turn
from ..state.model import Cluster
from ..state.snapshot import decode_state, encode_state, replay_cost
from ..store.errors import Damaged
from ..store.log import Log, Record

logger = logging.getLogger("muster")

_MANY_OBJECTS = 200_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """Loading a state makes no garbage, and the collector would walk what it makes again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            gc.freeze()
            gc.unfreeze()  # That made them old without walking them.
        if was_enabled:
            gc.enable()


def read_turn(log: Log, record: Record) -> Turn:
    try:
        return decode_turn(record.payload)
    except msgspec.DecodeError as error:
        raise log.not_understood(f"record {record.seq}", error) from None


def read_turns(log: Log, start: int | None = None, stop: int | None = None) -> Iterator[Turn]:
    for record in log.records(start, stop):
        yield read_turn(log, record)


def read_snapshot(log: Log, seq: int) -> Cluster:
    try:
        return decode_state(log.snapshots.read(seq))
    except msgspec.DecodeError as error:
        raise log.not_understood(f"snapshot {seq}", error) from None


def agrees_with_snapshot(state: Cluster, log: Log) -> bool:
    """Both are put in today's stored form, since an earlier release may have written the snapshot."""
    return encode_state(state) == encode_state(read_snapshot(log, state.seq))


def newest_snapshot(log: Log, upto: int | None = None) -> Cluster:
    """The empty state if there is none. A damaged one is passed over, since replay can stand in for it."""
    for seq in sorted(log.snapshots.seqs(), reverse=True):
        if seq <= (log.head if upto is None else upto):
            try:
                return read_snapshot(log, seq)
            except Damaged as error:
                logger.warning("passing over snapshot %d: %s", seq, error)
    return Cluster()


def catch_up(state: Cluster, log: Log, upto: int | None = None) -> int:
    """Apply the turns after the state's, and return their `replay_cost`."""
    cost = 0
    if state.seq < (log.head if upto is None else upto):
        for turn in read_turns(log, state.seq + 1, upto):
            apply_turn(state, turn)
            cost += replay_cost(turn)
    return cost


def load_state(log: Log, upto: int | None = None) -> Cluster:
    state = newest_snapshot(log, upto)
    catch_up(state, log, upto)
    return state
