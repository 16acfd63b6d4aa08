"""The service's end of the follower process: starts it, keeps it alive, and shares its answers."""

import asyncio
import contextlib
import logging
import os
import pickle
import socket
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from ..managers.port import Overloaded, Unavailable
from . import logs
from .follower import FRAME, Kind, ReadOrder, Setup
from .upkeep import Duties

MAX_WAITING_READS = 128
MAX_CACHED_READS = 1024
MAX_CACHED_BYTES = 128 << 20
NUDGE_SECONDS = 0.25
RESTART_SECONDS = (0.1, 30.0)  # First and longest.

logger = logging.getLogger(__name__)

_Key = tuple[Callable[..., bytes], tuple[Hashable, ...]]
_Outcome = bytes | Exception


class _Interrupted(Unavailable):
    """The follower died with this read in hand."""


@dataclass(slots=True)
class _Running:
    key: _Key
    seq: int
    outcome: asyncio.Future[_Outcome]


class Reads:
    """Runs read functions in a follower of the log in `folder`. `head` gives the last durable turn.

    It needs no scheduler: without `duties`, nothing is written to the folder.
    """

    def __init__(self, folder: Path, head: Callable[[], int], duties: Duties | None = None) -> None:
        self.failure = ""  # Why the follower is down, while it is.
        self.pid: int | None = None
        self._folder = folder
        self._head = head
        self._duties = duties
        self._waiting: dict[_Key, asyncio.Future[_Outcome]] = {}
        self._running: _Running | None = None
        self._cache: dict[_Key, bytes] = {}
        self._cache_seq = -1
        self._cache_bytes = 0
        self._wake = asyncio.Event()
        self._nudge: asyncio.TimerHandle | None = None

    async def run(self, function: Callable[..., bytes], *args: Hashable) -> bytes:
        """`function(view, *args)` on a state that has every write acknowledged so far.

        The result may depend on nothing else, the time of day included: it is kept until the next turn.
        """
        outcome = await self._outcome((function, args))
        if isinstance(outcome, _Interrupted):  # Only once more, since the read may be what killed it.
            outcome = await self._outcome((function, args))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _outcome(self, key: _Key) -> _Outcome:
        head = self._head()
        if self._cache_seq == head and key in self._cache:
            return self._cache[key]
        if self._running and self._running.key == key and self._running.seq == head:
            future = self._running.outcome
        elif key in self._waiting:
            future = self._waiting[key]
        elif len(self._waiting) >= MAX_WAITING_READS:
            raise Overloaded(f"{MAX_WAITING_READS} different reads are waiting: try again shortly")
        else:
            future = self._waiting[key] = asyncio.get_running_loop().create_future()
            self._wake.set()
        return await asyncio.shield(future)

    def log_grew(self) -> None:
        """Have the follower catch up soon, so that it snapshots even when nobody reads."""
        if self._nudge is None:
            self._nudge = asyncio.get_running_loop().call_later(NUDGE_SECONDS, self._wake.set)

    async def keep_alive(self) -> None:
        """Until cancelled."""
        pause = RESTART_SECONDS[0]
        while True:
            try:
                await self._use_one_follower()
            except (OSError, EOFError) as error:
                pause = min(2 * pause, RESTART_SECONDS[1]) if self.failure else RESTART_SECONDS[0]
                self.failure = self.failure or f"the follower process is down: {error}"
                logger.error("follower lost", extra={"reason": str(error), "restart_in_seconds": pause})
            if pause > RESTART_SECONDS[0]:  # It is not coming straight back.
                for future in self._waiting.values():
                    future.set_result(Unavailable(self.failure))
                self._waiting.clear()
            await asyncio.sleep(pause)

    async def _use_one_follower(self) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-Xfaulthandler", "-c", f"from {__package__}.follower import main; main()"),
                    stdin=theirs.fileno(),
                    stdout=asyncio.subprocess.DEVNULL,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    process_group=0,  # A terminal's signals are for the service alone.
                )
            self.pid = process.pid
            ours.setblocking(False)
            ended = asyncio.ensure_future(process.wait())
            ended.add_done_callback(lambda _: self._wake.set())
            try:
                await _send(ours, Setup(self._folder, self._duties, logs.current_format()))
                while not ended.done():
                    await self._next_job(ours)
                    if not self._waiting:
                        await self._wake.wait()
                raise EOFError(f"it ended with status {process.returncode}")
            except (OSError, EOFError):
                self._give_up(_Interrupted("the follower process ended during this read"))
                raise
            finally:
                self.pid = None
                self._give_up(Unavailable("the service is stopping"))
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await ended

    def _give_up(self, error: Unavailable) -> None:
        if self._running:
            self._running.outcome.set_result(error)
            self._running = None

    async def _next_job(self, channel: socket.socket) -> None:
        self._wake.clear()
        if self._nudge is not None:
            self._nudge.cancel()
            self._nudge = None
        seq = self._head()
        if not self._waiting or self.failure:
            await _exchange(channel, ReadOrder(seq))
            self.failure = ""
            return
        key = next(iter(self._waiting))
        self._running = running = _Running(key, seq, self._waiting.pop(key))
        outcome = await _exchange(channel, ReadOrder(seq, *key))
        if isinstance(outcome, bytes):
            self._remember(key, seq, outcome)
        self._running = None
        running.outcome.set_result(outcome)

    def _remember(self, key: _Key, seq: int, result: bytes) -> None:
        if seq != self._cache_seq or len(self._cache) >= MAX_CACHED_READS or self._cache_bytes > MAX_CACHED_BYTES:
            self._cache, self._cache_seq, self._cache_bytes = {}, seq, 0
        self._cache[key] = result
        self._cache_bytes += len(result) + sum(len(arg) for arg in key[1] if isinstance(arg, str | bytes))


async def _exchange(channel: socket.socket, job: ReadOrder) -> _Outcome:
    try:
        await _send(channel, job)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        return error
    kind, size = FRAME.unpack(await _receive(channel, FRAME.size))
    body = await _receive(channel, size)
    if kind == Kind.RESULT:
        return body
    raised: Exception = pickle.loads(body)
    return raised


async def _send(channel: socket.socket, message: object) -> None:
    await asyncio.get_running_loop().sock_sendall(channel, pickle.dumps(message))


async def _receive(channel: socket.socket, size: int) -> bytes:
    parts = []
    while size:
        part = await asyncio.get_running_loop().sock_recv(channel, min(size, 1 << 20))
        if not part:
            raise EOFError("it closed its connection")
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
