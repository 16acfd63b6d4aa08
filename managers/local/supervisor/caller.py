"""The line between a supervisor and the `muster run` that waits for its job.

The caller listens, and the supervisor sends its job's id. The caller answers with standard input, output and error,
and any terminal that is to control the job. After that the caller sends signals by number, and the supervisor says
when the job is suspended and how it ended.
"""

import fcntl
import os
import termios

from . import Verdict
from .line import new_line, peer_of, socket
from .system import Ignoring

SUSPENDED, ENDED = b"suspended", b"ended"
MESSAGE_BYTES = 4096
_MOST_STREAMS, _DESCRIPTOR_BYTES = 4, 4


def address(name: str) -> str:
    """In no folder, so nothing is left behind. The prefix keeps a job from naming any other socket."""
    return f"\0muster-run-{name}"


class RunCaller:
    """The supervisor's end. It never blocks, or a caller could keep its job past the time limit."""

    def __init__(self, name: str, uid: int, job_id: str) -> None:
        self._uid = uid
        self._line = new_line()
        self._line.setblocking(False)
        self._line.connect(address(name))
        if peer_of(self._line)[1] != uid:
            self._line.close()
            raise PermissionError
        self._line.send(job_id.encode())
        self.streams: list[int] = []

    def fileno(self) -> int:
        return self._line.fileno()

    def receive(self) -> bytes | None:
        """The signals to pass on. None once the caller has gone."""
        with Ignoring(OSError):
            if self.streams:
                return self._line.recv(MESSAGE_BYTES) or None
            self.streams = _receive_streams(self._line)
            for descriptor in self.streams:
                os.set_inheritable(descriptor, False)
            # Leading the session ourselves keeps the job's process group from being an orphan, which Ctrl-Z skips.
            for terminal in self.streams[3:]:
                if os.fstat(terminal).st_uid != self._uid:
                    return None
                os.setsid()
                fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
            if len(self.streams) >= 3:
                return b""
        return None

    def say_suspended(self) -> None:
        with Ignoring(OSError):
            self._line.send(SUSPENDED)

    def say_ended(self, verdict: Verdict) -> None:
        with Ignoring(OSError):
            self._line.send(b" ".join([ENDED, *(str(part).encode() for part in verdict)]))


def _receive_streams(line: socket.socket) -> list[int]:
    """As `socket.recv_fds`, whose module would cost each job a MiB."""
    _, enclosures, _, _ = line.recvmsg(MESSAGE_BYTES, socket.CMSG_LEN(_MOST_STREAMS * _DESCRIPTOR_BYTES))
    rights = (data for *kind, data in enclosures if kind == [socket.SOL_SOCKET, socket.SCM_RIGHTS])
    return memoryview(b"".join(rights)).cast("i").tolist()
