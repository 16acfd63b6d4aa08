"""The line between a supervisor and a process that starts a step: some tasks in part of the job's room.

The supervisor listens, and each end asks the kernel who is at the other. A message is words with NULs between them.

ROOM PREFIX                                ->  ROOM CPUS MEMORY GPUS NAME=VALUE..., the variables with that prefix
START TASKS CPUS MEMORY GPUS OVERLAP NAME  ->  perhaps WAITS, then STARTED STEP GPUS; or REFUSED WHY
RUNNING                                        its tasks have started
ENDED CODE PEAK_MEMORY CPU_MS              ->  the line is closed. A negative code is a signal.
                                           <-  SIGNAL NUMBER, to pass on; STOPPING, before the whole job gets TERM
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
else:
    import _socket as socket  # The same, less the enums.

__all__ = ["socket"]

STEPS_VARIABLE = "MUSTER_STEPS"  # The name that its supervisor listens at.
ROOM, START, RUNNING, ENDED = "room", "start", "running", "ended"
WAITS, STARTED, REFUSED, SIGNAL, STOPPING = "waits", "started", "refused", "signal", "stopping"
_MESSAGE_BYTES = 1 << 16


def steps_address(name: str) -> str:
    return f"\0muster-steps-{name}"


def new_step_line() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def peer_of(line: socket.socket) -> tuple[int, int]:
    """Its process and its user."""
    credentials = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder), int.from_bytes(credentials[4:8], sys.byteorder)


def send_words(line: socket.socket, *words: object) -> None:
    """The other end's going shows in `receive_words`."""
    try:
        line.send(os.fsencode("\0".join(map(str, words))))
    except OSError:
        return


def receive_words(line: socket.socket) -> list[str]:
    """None once the other end has gone."""
    try:
        message = line.recv(_MESSAGE_BYTES)
    except OSError:
        return []
    return os.fsdecode(message).split("\0") if message else []
