"""The caller of a job in a terminal, while that runs: it lends its streams and passes signals on, with no service."""

import os
import pwd
import select
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..events.errors import MusterError
from ..managers.local.supervisor import Verdict
from ..managers.local.supervisor.caller import ENDED, MESSAGE_BYTES, SUSPENDED
from .calls import Description, JobCalls, job_path
from .connection import ServiceConnection
from .run_terminal import TerminalBridge

_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGUSR1, signal.SIGUSR2)
_ENDING = (signal.SIGTERM, signal.SIGHUP)
_SETTLE_SECONDS = 2
_FOREGROUND_CHECK_SECONDS = 0.25  # A shell's `fg` sends no signal to what is already running.


class RunSession:
    def __init__(self, line: socket.socket, with_terminal: bool = True) -> None:
        self._line = line
        # In a pipeline the terminal is shared with the other commands, so it is left as it is.
        self._bridge = TerminalBridge() if with_terminal and os.isatty(0) and os.isatty(1) else None
        self._suspending = False

    def run(self) -> Verdict | None:
        """None if the supervisor went without a word."""
        with _signals_as_bytes() as signals:
            try:
                if self._bridge:
                    self._bridge.take_over()
                with suppress(OSError):  # It has ended already, and may have said why.
                    socket.send_fds(self._line, [b"streams"], self._bridge.streams if self._bridge else [0, 1, 2])
                while (message := self._next_message(signals)) == SUSPENDED:
                    self._suspend()
            finally:
                if self._bridge:
                    self._bridge.hand_back()
        if not message.startswith(ENDED):
            return None
        _, status, code, text = message.decode().split(" ", 3)
        return status, int(code), text

    def _next_message(self, signals: int) -> bytes:
        while True:
            reads, writes = self._bridge.awaited() if self._bridge else ([], [])
            seconds = _FOREGROUND_CHECK_SECONDS if self._bridge else None
            readable, _, _ = select.select([self._line.fileno(), signals, *reads], writes, [], seconds)
            if self._bridge:
                self._bridge.carry(readable)
                self._bridge.take_over()
                if self._bridge.gone:
                    self._leave()
            for number in os.read(signals, MESSAGE_BYTES) if signals in readable else b"":
                self._take_signal(number)
            if self._line.fileno() in readable:
                with suppress(ConnectionResetError):  # Reported once, ahead of its last message.
                    return self._line.recv(MESSAGE_BYTES)

    def _take_signal(self, number: int) -> None:
        if number in _ENDING:
            self._leave()
        elif number == signal.SIGWINCH and self._bridge:
            self._bridge.follow_size()
        else:
            self._suspending = self._suspending or number == signal.SIGTSTP
            self._pass_on(number)

    def _pass_on(self, number: int) -> None:
        with suppress(OSError):
            self._line.send(bytes([number]))

    def _leave(self) -> None:
        """The supervisor then stops the job, and still says how it ended."""
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)

    def _suspend(self) -> None:
        """The job has been, so the caller's shell must see us suspended too. The job goes on when we do."""
        if self._bridge:
            self._bridge.hand_back()
        elif not self._suspending:
            return
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        # A raw terminal signalled nobody, so a script around us has yet to hear.
        os.kill(os.getpid() if self._suspending else 0, signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        self._suspending = False
        if self._bridge:
            self._bridge.take_over()
        self._pass_on(signal.SIGCONT)


def own_shell() -> str:
    with suppress(KeyError):
        return os.environ.get("SHELL") or pwd.getpwuid(os.geteuid()).pw_shell or "/bin/sh"
    return "/bin/sh"


def ending_of(client: ServiceConnection, job: Description, verdict: Verdict | None) -> tuple[int, str]:
    """Its exit status and message."""
    if verdict is None:
        job = JobCalls(client).until_ended(job)
        return job["exit_code"], job["message"]
    with suppress(MusterError):  # So that the next command finds the room free. The status needs no service.
        client.timeout = 2 * _SETTLE_SECONDS
        client.get(job_path(job["id"]), wait=_SETTLE_SECONDS)
    return verdict[1:]


@contextmanager
def _signals_as_bytes() -> Iterator[int]:
    """One that is ignored, as under nohup, stays so."""
    heard, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    numbers = [each for each in (*_PASSED_ON, *_ENDING, signal.SIGWINCH) if signal.getsignal(each) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield heard
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(heard)
        os.close(wakeup)
