"""Getting a process id under which LMDB will let this process read a log.

LMDB tells readers apart by process id: each locks the byte of `lock.mdb` at that offset. Containers number their
processes separately, so two that share a folder often have the same id, and LMDB refuses the second.
"""

import ctypes
import fcntl
import functools
import os
import signal
from pathlib import Path
from typing import NoReturn

_PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_PR_SET_PDEATHSIG = 1
_SI_KERNEL = 0x80


def reader_table(folder: Path) -> Path:
    return folder / "log" / "lock.mdb"


def claim_process_id(folder: Path) -> None:
    """If this process's id is taken, the call returns in a child, so make it before any thread or event loop starts."""
    try:
        descriptor = _open_for_good(reader_table(folder).absolute())
    except OSError:
        return  # There is no table to share, or opening the log will say what is wrong.
    while _is_taken(descriptor):
        go_on_in_a_child()


@functools.cache
def _open_for_good(path: Path) -> int:
    """Closing any descriptor of the file would drop every lock that this process has on it, LMDB's included."""
    return os.open(path, os.O_RDWR)


def _is_taken(descriptor: int) -> bool:
    """If not, it is now ours: LMDB may take a lock that its own process already holds."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, os.getpid())
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def go_on_in_a_child() -> None:
    """Returns only in a child, which dies with this process."""
    parent = os.getpid()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it was inherited as ignored, the child's status would be lost.
    if child := os.fork():
        _stand_in_for(child)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _stand_in_for(child: int) -> NoReturn:
    """Pass signals on, and end as the child does. As process 1, this also reaps orphans."""
    while True:
        received = signal.sigwaitinfo(_AWAITED)
        is_keystroke = received.si_code == _SI_KERNEL and received.si_signo != signal.SIGHUP  # The child has it too.
        if received.si_signo in _PASSED_ON and not is_keystroke:
            os.kill(child, received.si_signo)
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG):
            if ended.si_pid == child:
                _end_like(ended)


def _end_like(ended: os.waitid_result) -> NoReturn:
    if ended.si_code == os.CLD_EXITED:
        os._exit(ended.si_status)
    if ended.si_status != signal.SIGKILL:
        signal.signal(ended.si_status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.raise_signal(ended.si_status)
    os._exit(128 + ended.si_status)  # Process 1 cannot kill itself.
