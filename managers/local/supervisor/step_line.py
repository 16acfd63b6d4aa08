"""The line between a supervisor and a process that starts a step: some tasks in part of the job's room.

The supervisor listens. A message is words with NULs between them.

ROOM PREFIX                                ->  ROOM CPUS MEMORY GPUS NAME=VALUE..., the variables with that prefix
START TASKS CPUS MEMORY GPUS OVERLAP NAME  ->  perhaps WAITS, then STARTED STEP GPUS; or REFUSED WHY
RUNNING                                        its tasks have started
ENDED CODE PEAK_MEMORY CPU_MS              ->  the line is closed. A negative code is a signal.
                                           <-  SIGNAL NUMBER, to pass on; STOPPING, before the whole job gets TERM
"""

import os

from .line import socket

STEPS_VARIABLE = "MUSTER_STEPS"  # The name that its supervisor listens at.
ROOM, START, RUNNING, ENDED = "room", "start", "running", "ended"
WAITS, STARTED, REFUSED, SIGNAL, STOPPING = "waits", "started", "refused", "signal", "stopping"
_MESSAGE_BYTES = 1 << 16


def steps_address(name: str) -> str:
    return f"\0muster-steps-{name}"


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
