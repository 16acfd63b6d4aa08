"""The caller of a job in a terminal, until that has room."""

import os
import secrets
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..events.errors import MusterError
from ..managers.local.supervisor.caller import MESSAGE_BYTES, address
from ..managers.local.supervisor.line import may_be_our_supervisor, new_line
from .calls import Description, job_path
from .connection import ServiceConnection, ServiceError, Unreachable
from .retry import retried

_ASK_SECONDS = (0.5, 5.0)  # First and longest, between looks at why it waits.
_HELLO_SECONDS = 5
_WITHDRAW_SECONDS = 60  # If the service is away for longer, the job's supervisor finds us gone instead.

Why = Callable[[Description], tuple[str, str]]  # A cause, or nothing, and what to say whenever that changes.


class Rendezvous:
    """Where the job's supervisor will find us."""

    def __init__(self) -> None:
        self.name = secrets.token_hex(16)
        self._listener = new_line(socket.socket)
        self._listener.bind(address(self.name))
        self._listener.listen()

    def wait(
        self, client: ServiceConnection, job: Description, why: Why, seconds: float | None = None
    ) -> socket.socket | None:
        """The line to its supervisor, or None if the job ended without one. It is cancelled if it waits `seconds`."""
        knock = self._listener.fileno()
        ended, wake = os.pipe()
        over = threading.Event()
        with self._listener, _withdrawn_if_we_go(client, job["id"]):
            threading.Thread(target=_follow, args=(client, job, why, over, wake), daemon=True).start()
            try:
                while ended not in (ready := select.select([knock, ended], [], [], seconds)[0]) or knock in ready:
                    if ready and (line := self._accept(job["id"])):
                        return line
                    if not ready and client.get(job_path(job["id"]))["reason"]:  # Else it is being started.
                        client.post(f"{job_path(job['id'])}/cancel")
                        break
            finally:
                over.set()
        return None

    def _accept(self, job_id: str) -> socket.socket | None:
        """Anyone can connect, and can submit a job that names us. Only our own job gets the terminal."""
        line, _ = self._listener.accept()
        with suppress(OSError):
            line.settimeout(_HELLO_SECONDS)
            if may_be_our_supervisor(line) and line.recv(MESSAGE_BYTES) == job_id.encode():
                line.settimeout(None)
                return line
        line.close()
        return None


def _follow(client: ServiceConnection, job: Description, why: Why, over: threading.Event, wake: int) -> None:
    """Say why it waits, whenever that changes."""
    pause, said = _ASK_SECONDS[0], ""
    while not job["ended_at"]:
        if over.wait(pause):
            return
        pause = min(1.5 * pause, _ASK_SECONDS[1])
        try:
            job = client.get(job_path(job["id"]))
            cause, text = why(job)
        except Unreachable:
            cause = text = "waiting for the service to come back"
        except MusterError as error:
            if isinstance(error, ServiceError) and error.status == 404:
                break
            continue
        if cause and cause != said and not over.is_set():
            client.notify(text)
            said = cause
    os.write(wake, b"ended")


@contextmanager
def _withdrawn_if_we_go(client: ServiceConnection, job_id: str) -> Iterator[None]:
    """A process of its own does it, since we may be killed outright."""
    lifeline, held = os.pipe()
    if not (guard := os.fork()):
        try:
            os.setsid()
            os.dup2(lifeline, 0)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(1, 2)
            for descriptor in map(int, os.listdir("/proc/self/fd")):
                with suppress(OSError):
                    if descriptor > 2:
                        os.close(descriptor)
            if not os.read(0, 1):
                retried(lambda: client.post(f"{job_path(job_id)}/cancel"), client.notify, _WITHDRAW_SECONDS)
        finally:
            os._exit(0)
    try:
        yield
    except KeyboardInterrupt:
        with suppress(MusterError):  # So that it has gone by the next prompt.
            client.post(f"{job_path(job_id)}/cancel")
        raise
    else:
        os.write(held, b"stay")
        os.waitpid(guard, 0)
    finally:
        os.close(held)
        os.close(lifeline)
