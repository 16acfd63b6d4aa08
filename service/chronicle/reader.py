"""Reads the log into a `Memory` and numbered event records. It lives in the follower process.

A copy of the memory is saved with each snapshot. So a restart replays only the tail, and ids and
counters outlast retention.
"""

import functools
import uuid
from bisect import bisect_right

import msgspec

from ...actors.recovery import load_state, read_turns
from ...events.commands import AddApp
from ...events.turn import Request
from ...state.apply import apply_event
from ...store.errors import Damaged
from ...store.log import Log
from ...store.snapshots import Snapshots
from ..view import View
from .memory import Memory
from .records import Record, RecordMaker

KEPT_RECORDS = 10_000  # Older ones are worked out again when they are asked for.


class Reader:
    """One position in the log, with the latest records before it."""

    def __init__(self, log: Log, seq: int, memory: Memory | None) -> None:
        self._log = log
        self._state = load_state(log, seq)
        self._recorder = RecordMaker(self._state)
        self._records: list[tuple[int, Record]] = []
        self.memory = memory or Memory.starting_from(self._state, _instance(log, seq))

    @property
    def seq(self) -> int:
        return self._state.seq

    @property
    def first_id(self) -> int:
        return self.memory.next_id - len(self._records)

    def read(self, upto: int, wanted: range | None = None) -> None:
        """Up to that turn, or until it has the `wanted` records."""
        if upto <= self.seq:
            return
        state, memory, records, recorder = self._state, self.memory, self._records, self._recorder
        for turn in read_turns(self._log, state.seq + 1, upto):
            commands = turn.cause.commands if isinstance(turn.cause, Request) else ()
            submitted = {command.id: command for command in commands if type(command) is AddApp}
            memory.begin(turn, state.time)
            state.seq, state.time, count = turn.seq, turn.time, len(records)
            for event in turn.events:
                records += [(turn.time, record) for record in recorder.records(event)]
                memory.take(event, state, submitted)
                apply_event(state, event, turn)
            memory.next_id += len(records) - count
            if len(records) > 2 * KEPT_RECORDS:
                spare = len(records) - KEPT_RECORDS
                del records[: spare if wanted is None else max(0, min(spare, wanted.start - self.first_id))]
            if wanted is not None and memory.next_id >= wanted.stop:
                break

    def records(self, wanted: range) -> list[tuple[int, Record]]:
        return self._records[wanted.start - self.first_id : wanted.stop - self.first_id]


class Chronicle:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._saved = Snapshots(log.folder / "chronicle", log.checksum_at, sync=False)
        self._ids_at: dict[int, int | None] = {}
        self._present: Reader | None = None
        self._past: Reader | None = None  # Kept, so that paging through old records reads the log once.

    def memory_at(self, seq: int) -> Memory:
        """`seq` never goes back."""
        return self._present_at(seq).memory

    def lowest_id(self) -> int:
        return self._starts()[0][0]

    def records(self, seq: int, wanted: range) -> list[tuple[int, Record]]:
        present = self._present_at(seq)
        if wanted.start >= present.first_id:
            return present.records(wanted)
        starts = self._starts()
        next_id, nearest = starts[bisect_right(starts, wanted.start, key=lambda start: start[0]) - 1]
        past, self._past = self._past, None
        if past is None or past.first_id > wanted.start or past.memory.next_id < next_id or self._is_overtaken(past):
            past = Reader(self._log, nearest, self._load(nearest))
        if past.memory.next_id < wanted.stop:
            past.read(seq, wanted)
        self._past = past
        return past.records(wanted)

    def save(self, seq: int) -> None:
        """Raises StoreError."""
        self._saved.write(seq, msgspec.json.encode(self.memory_at(seq)))  # msgpack's integers are too small.
        self._ids_at.pop(seq, None)
        for unused in set(self._saved.seqs()) - set(self._log.snapshots.seqs()):
            self._saved.remove(unused)
            self._ids_at.pop(unused, None)

    def _present_at(self, seq: int) -> Reader:
        present, self._present = self._present, None  # One that fails half way through a turn is not used again.
        if present is None or self._is_overtaken(present):
            saved = (each for each in reversed(self._saved.seqs()) if each <= seq and self._next_id(each) is not None)
            start = next(saved, self._origin())
            present = Reader(self._log, start, self._load(start))
        present.read(seq)
        self._present = present
        return present

    def _is_overtaken(self, reader: Reader) -> bool:
        return reader.seq < self._origin()

    def _origin(self) -> int:
        return 0 if self._log.first == 1 else self._log.first

    def _starts(self) -> list[tuple[int, int]]:
        """Where reading can begin: (next id, seq), oldest first."""
        found = [(next_id, seq) for seq in self._saved.seqs() if (next_id := self._next_id(seq)) is not None]
        origin, present = self._origin(), self._present
        if present is None or present.memory.instance == _instance(self._log, origin):
            return [(0, origin), *found]
        return found or [(present.first_id, present.seq)]  # Every copy is lost, so only memory can answer.

    def _next_id(self, seq: int) -> int | None:
        if seq < self._origin():
            return None
        if seq not in self._ids_at:
            memory = self._load(seq)
            self._ids_at[seq] = None if memory is None else memory.next_id
        return self._ids_at[seq]

    def _load(self, seq: int) -> Memory | None:
        try:
            return msgspec.json.decode(self._saved.read(seq), type=Memory) if seq in self._saved.seqs() else None
        except (Damaged, msgspec.DecodeError):
            return None


def _instance(log: Log, seq: int) -> str:
    """Names the count of ids that begins after `seq`."""
    first = max(seq, 1)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{seq} {log.time_at(first)} {log.checksum_at(first)}"))


@functools.lru_cache(maxsize=1)
def chronicle_of(log: Log) -> Chronicle:
    return Chronicle(log)


def memory_of(view: View) -> Memory:
    return chronicle_of(view.log).memory_at(view.state.seq)
