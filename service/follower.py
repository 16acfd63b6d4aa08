"""A second process that applies committed turns, so that snapshots and heavy reads never stop the scheduler.

Its standard input is a socket to the service, which sends a `Setup` and then one `ReadOrder` at a time.
"""

import gc
import logging
import os
import pickle
import queue
import socket
import struct
import sys
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO

from ..actors.recovery import load_state, read_turns
from ..events.errors import MusterError
from ..state.apply import apply_turn
from ..store.log import Log
from ..store.process_ids import claim_process_id
from ..store.rereading import despite_pruning
from . import logs
from .errors import ApiError
from .upkeep import Duties, Upkeep
from .view import View

FRAME = struct.Struct("<BQ")  # An answer's kind and length.
NICENESS = 5

logger = logging.getLogger(__name__)


class Kind(IntEnum):
    RESULT = 0
    ERROR = 1


@dataclass(frozen=True, slots=True)
class Setup:
    folder: Path
    duties: Duties | None
    log_format: str


@dataclass(frozen=True, slots=True)
class ReadOrder:
    """Catch up to `seq`, then run the function if there is one."""

    seq: int
    function: Callable[..., bytes] | None = None
    args: tuple[Hashable, ...] = ()


class _Follower:
    def __init__(self, log: Log, seq: int, duties: Duties | None) -> None:
        self._log = log
        self.view = View(log, load_state(log, _kept(log, seq)))
        self.upkeep = Upkeep(log, self.view.state, duties) if duties else None

    def catch_up(self, seq: int) -> None:
        state, seq = self.view.state, _kept(self._log, seq)
        if seq <= state.seq:
            return
        if state.seq + 1 < self._log.first:  # Retention in another process has overtaken this one.
            state = load_state(self._log, seq)
        self.view = View(self._log, state)
        for turn in read_turns(self._log, state.seq + 1, seq):
            apply_turn(state, turn)
            if self.upkeep:
                self.upkeep.after(turn, state)

    def answer(self, job: ReadOrder) -> tuple[Kind, bytes]:
        despite_pruning(self._log, lambda: self.catch_up(job.seq))  # A failure here ends the process.
        try:
            return Kind.RESULT, despite_pruning(self._log, lambda: self._run(job))
        except ApiError as error:
            return Kind.ERROR, pickle.dumps(error)
        except MusterError as error:
            return Kind.ERROR, pickle.dumps(MusterError(str(error)))  # Not every subclass survives pickling.
        except Exception:
            logger.exception("a read failed")
            return Kind.ERROR, pickle.dumps(ApiError(500, "internal error: see the service's log"))

    def _run(self, job: ReadOrder) -> bytes:
        self.catch_up(job.seq)  # Nothing to do, unless that moment has gone since.
        return job.function(self.view, *job.args) if job.function else b""


def _kept(log: Log, seq: int) -> int:
    """Retention may have passed the moment that was the present when a job was sent. A later one serves as well."""
    return seq if seq >= log.first or not seq else log.head


def _listen(stream: BinaryIO, inbox: queue.SimpleQueue[Any]) -> None:
    """On its own thread, so that the service's death ends this process even in the middle of a long read."""
    try:
        while True:
            inbox.put(pickle.load(stream))
    except (EOFError, OSError):
        os._exit(0)
    except Exception:
        logger.exception("the follower cannot read its job")
        os._exit(1)


def _follow(channel: socket.socket, inbox: queue.SimpleQueue[Any], setup: Setup) -> None:
    job: ReadOrder = inbox.get()
    with Log.read(setup.folder) as log:
        follower = despite_pruning(log, lambda: _Follower(log, job.seq, setup.duties))
        while True:
            kind, body = follower.answer(job)
            channel.sendall(FRAME.pack(kind, len(body)))
            channel.sendall(body)
            job = inbox.get()


def main() -> None:
    os.nice(NICENESS)
    gc.freeze()
    gc.set_threshold(20_000, 2, 2)  # Books that are out of date are cycles, and old by the time they are dropped.
    channel = socket.socket(fileno=sys.stdin.fileno())
    stream = channel.makefile("rb")
    try:
        setup: Setup = pickle.load(stream)
    except (EOFError, OSError):
        return  # The service has gone.
    claim_process_id(setup.folder)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(stream, inbox), daemon=True).start()
    logs.configure(setup.log_format)
    try:
        _follow(channel, inbox, setup)
    except ConnectionError:
        pass  # The service has gone.
    except MusterError as error:
        logger.error("the follower cannot read the log", extra={"reason": str(error)})
    except Exception:
        logger.exception("the follower failed")
    os._exit(1)  # A normal exit would wait for the listening thread's stream.
