"""The engine joined to the log: run turns, make them durable, and only then let notices out."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from ..events.commands import BeginReconcile, Command, EndReconcile, SetAside
from ..events.events import Notice, ReconcileEnded, Rejected, ReleaseRequested
from ..events.fingerprint import fingerprint
from ..events.format import FORMAT
from ..events.turn import Cause, Continuation, Pause, Request, Timer, Turn, decode_turn, encode, require_readable
from ..policy.index import Books
from ..state.apply import apply_turn
from ..state.deadlines import earliest
from ..state.model import Cluster
from ..state.snapshot import SNAPSHOT_EVERY, encode_state, replay_cost
from ..store.errors import InDoubt, StoreError
from ..store.log import Log, Record
from .app_index import write_part
from .engine import Engine
from .recovery import catch_up, collector_paused, newest_snapshot
from .saga import Reminders, outstanding_releases

logger = logging.getLogger("muster")

# After a fault with no application to blame, deciding pauses this long rather than spin.
FAULT_PAUSE_MS = 10_000
_NOTICE_TYPES = frozenset(get_args(Notice))


class Reply(NamedTuple):
    seq: int
    rejected: tuple[Rejected, ...]


class Scheduler:
    """It has no clock and no thread: the caller supplies the time, and calls `advance` by `next_deadline`."""

    def __init__(self, log: Log, snapshots: bool = True, books: Books | None = None) -> None:
        """`books` are those of the log's last turn, if the caller has them already. They become the scheduler's."""
        self.log = log
        self.on_turn: list[Callable[[Turn], None]] = []
        self.faults = 0  # Exceptions inside turns.
        self._snapshots = snapshots
        self._uncommitted: list[Record] = []
        self._notices: list[Notice] = []
        self._refusals: tuple[Rejected, ...] = ()  # Of the last turn recorded.
        self._turns_to_index: list[Turn] = []  # Since the last snapshot or recovery.
        if books is None:
            self._recover()
        else:
            self._cost_since_snapshot = 0
            self._start_from(books.state, books)

    @property
    def books(self) -> Books:
        return self.engine.books

    def submit(self, commands: Iterable[Command], now: int, request_id: str = "") -> Reply:
        request = Request(tuple(commands), request_id)
        try:
            encoded = encode(request)
        except (UnicodeError, OverflowError, TypeError) as error:
            return Reply(self.state.seq, (Rejected("request", "", f"it holds a value that cannot be stored: {error}"),))
        if (answer := self.state.answers.get(request_id)) is not None:
            if answer.fingerprint == fingerprint(request):
                return Reply(answer.seq, answer.rejected)
            return Reply(answer.seq, (Rejected("request", request_id, "this id was used for another request"),))
        # Deadlines that passed while the scheduler was down wait until the manager has said what is true.
        if not (request.commands and isinstance(request.commands[0], BeginReconcile)):
            while (due := self._next_timer()) is not None and due <= now:
                self._run(due, Timer())
        turn = self._run(now, request, encoded)
        return Reply(turn.seq, self._refusals)

    def step(self, now: int) -> bool:
        """Run one turn that is due, if there is one."""
        due, resume_at = self._next_timer(), max(self.clock, self.state.paused_until)
        # A pass that is owed from an earlier moment goes first, since it may set a timer that is earlier still.
        if self.engine.unfinished and self.state.paused_until <= now and (due is None or due > min(resume_at, now)):
            self._run(resume_at, Continuation())
        elif due is not None and due <= now:
            self._run(due, Timer())
        else:
            if not (self.state.reconciling or self.state.shadow):
                self._notices += self._reminders.take_due(now)
            return False
        return True

    def advance(self, now: int) -> None:
        while self.step(now):
            pass

    def next_deadline(self) -> int | None:
        state = self.state
        return earliest(
            self._next_timer(),
            max(self.clock, state.paused_until) if self.engine.unfinished else None,
            None if state.reconciling or state.shadow else self._reminders.next_time(),
        )

    def commit(self) -> list[Notice]:
        """If the write fails, memory goes back to what the log holds. After InDoubt it stays, to be committed again."""
        records, notices = self._uncommitted, self._notices
        self._uncommitted, self._notices = [], []
        if records:
            try:
                self.log.append(records)
            except InDoubt:
                self._uncommitted, self._notices = records, notices
                raise
            except StoreError:
                if self.log.head < records[-1].seq:
                    self._recover()
                    raise
                self._notices = notices  # It landed after all, so they go with the next commit.
                raise
            if self._snapshots and self._cost_since_snapshot >= SNAPSHOT_EVERY:
                self.snapshot()
        return notices

    def snapshot(self) -> None:
        """Call with nothing uncommitted. A snapshot only saves time, so a failure is no more than a warning."""
        turns, self._turns_to_index, self._cost_since_snapshot = self._turns_to_index, [], 0
        try:
            self.log.snapshots.write(self.state.seq, encode_state(self.state))
            write_part(self.log, self.state.seq, turns)
        except StoreError as error:
            logger.warning("no snapshot was written: %s", error)

    @collector_paused()
    def _recover(self) -> None:
        state = newest_snapshot(self.log)
        self._cost_since_snapshot = catch_up(state, self.log)
        for record in self._uncommitted:
            apply_turn(state, decode_turn(record.payload))
        self._start_from(state)

    @collector_paused()
    def _start_from(self, state: Cluster, books: Books | None = None) -> None:
        self._turns_to_index = []
        self.state = state
        self.engine = Engine(state, books)
        self.clock = state.time  # The latest turn's time, even if that turn was not logged.
        self._reminders = Reminders(state)
        self._reminders.add(outstanding_releases(state), state.time)

    def _next_timer(self) -> int | None:
        due = self.engine.next_deadline()
        return None if due is None else max(due, self.state.paused_until)

    def _run(self, time: int, cause: Cause, encoded_cause: bytes = b"") -> Turn:
        time = self.clock = max(time, self.clock)
        try:
            turn = self.engine.turn(time, cause, decide=self.state.paused_until <= time)
            if not turn.events and not isinstance(cause, Request):
                return turn
            payload = encode(replace(turn, cause=msgspec.Raw(encoded_cause)) if encoded_cause else turn)
            require_readable(turn, payload)  # A record that cannot be read back would poison the log.
        except Exception as error:
            return self._survive(time, cause, error)
        self._record(turn, payload)
        return turn

    def _survive(self, time: int, cause: Cause, error: Exception) -> Turn:
        """Discard memory and recover. Blame the command if it raised, else the application being decided for."""
        self.faults += 1
        deciding = self.engine.deciding and not isinstance(error, msgspec.MsgspecError)
        culprit = self.engine.culprit() if deciding else ""
        summary = ascii(error)[:500]
        logger.error("turn %d raised; recovering from the log", self.state.seq, exc_info=error)
        self._recover()
        self.clock = time
        if not deciding and isinstance(cause, Request):
            return self._refuse(time, cause, f"the scheduler failed on it, and nothing changed: {summary}")
        app = self.state.apps.get(culprit)
        if app is not None and not app.set_aside:
            logger.error("setting application %s aside", culprit)
            turn = self.engine.turn(time, Request((SetAside(culprit, summary),)), decide=False)
            self._record(turn, encode(turn))
        elif time < self.state.paused_until and isinstance(cause, Request):
            return self._refuse(time, cause, f"the scheduler failed on it, and nothing changed: {summary}")
        else:
            # The culprit may have come with this very request, and can be set aside once that is in.
            until = time + (1 if culprit and app is None else FAULT_PAUSE_MS)
            turn = Turn(self.state.seq + 1, time, Pause(until, summary), [], FORMAT)
            apply_turn(self.state, turn)
            self._record(turn, encode(turn))
        return self._run(time, cause)

    def _refuse(self, time: int, request: Request, reason: str) -> Turn:
        turn = Turn(self.state.seq + 1, time, request, [Rejected("request", request.id, reason)], FORMAT)
        try:
            decode_turn(encode(turn))
        except msgspec.MsgspecError:
            turn = Turn(turn.seq, time, Request((), request.id), turn.events, FORMAT)
        apply_turn(self.state, turn)
        self._record(turn, encode(turn))
        return turn

    def _record(self, turn: Turn, payload: bytes) -> None:
        self._uncommitted.append(Record(turn.seq, turn.time, payload))
        self._cost_since_snapshot += replay_cost(turn)
        if self._snapshots:
            self._turns_to_index.append(turn)
        notices: list[Any] = [event for event in turn.events if type(event) in _NOTICE_TYPES]
        self._notices += notices
        kinds = set(map(type, notices))
        self._refusals = tuple(each for each in notices if type(each) is Rejected) if Rejected in kinds else ()
        if ReleaseRequested in kinds:
            self._reminders.add([notice for notice in notices if type(notice) is ReleaseRequested], turn.time)
        if repeated := self.engine.system.repeated:
            self._notices += filter(self._is_still_true, repeated)
            repeated.clear()
        if isinstance(turn.cause, Request) and not self.state.shadow:
            if EndReconcile in map(type, turn.cause.commands) and ReconcileEnded in map(type, turn.events):
                self._notices += outstanding_releases(self.state)
        for callback in self.on_turn:
            callback(turn)

    def _is_still_true(self, notice: Any) -> bool:
        ask = self.state.asks.get(notice.key)
        return ask is not None and ask.use == notice.use and ask.release is None
