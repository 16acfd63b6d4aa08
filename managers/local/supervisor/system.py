"""What is needed of the system, without the modules that would double the time to start."""

from __future__ import annotations

import ctypes
import os

from . import EXIT_CANNOT_RUN

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
else:
    import _signal as signal  # The same, less the enums.

__all__ = ["signal"]

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
TERMINAL_SIGNALS = (signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36

libc = ctypes.CDLL(None, use_errno=True)
_prctl = getattr(libc, "prctl", lambda *_: 0)


class Ignoring:
    """As `contextlib.suppress`."""

    def __init__(self, *errors: type[Exception]) -> None:
        self._errors = errors

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        return isinstance(error, self._errors)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def become_user(uid: int, gid: int, *groups: int) -> None:
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)


def fork(body: Callable[..., None], *args: object) -> int:
    if pid := os.fork():
        return pid
    try:
        body(*args)
    finally:
        os._exit(EXIT_CANNOT_RUN)  # Only a member's is looked at, and it gets here only if it could not start.


def read(path: str) -> bytes:
    """Nothing if it cannot be read, as when its process has gone."""
    with Ignoring(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""


def figures(path: str) -> dict[bytes, bytes]:
    """Of one of the kernel's files that have a name and a value on each line."""
    return {words[0]: words[1] for words in map(bytes.split, read(path).splitlines()) if len(words) > 1}


def write(path: str, value: object) -> None:
    """To one of the kernel's files."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)
