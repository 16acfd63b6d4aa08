"""A diagnosis instead of a bare crash, for a page that the disk itself has spoilt.

Such a file looks untouched, so no probe has read it, and LMDB may follow a bad pointer past its end (SIGBUS) or fail an
assertion (SIGABRT). The process cannot go on from there, but it can say why. Python's own handlers would run only after
LMDB returns, which is never, so this one is set through the C library. A crash anywhere else takes its usual course.
"""

import ctypes
import functools
import os
import signal
import sys
import traceback

from .environment import Environment
from .errors import StoreError, damaged_log
from .folder import Folder
from .probe import probe

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)
_DIAGNOSIS_SECONDS = 120


@functools.cache  # Once in a process. The cache also keeps the callback alive.
def explain_crashes() -> object:
    set_handler = ctypes.CDLL(None).signal
    set_handler.argtypes, set_handler.restype = (ctypes.c_int, ctypes.c_void_p), ctypes.c_void_p

    def on_crash(number: int) -> None:
        signal.alarm(_DIAGNOSIS_SECONDS)  # Whatever state the process is in, it must end and not hang.
        set_handler(number, previous[number])
        if folder := _folder_in_use():
            os.write(2, f"muster: {_diagnose(folder)}\n".encode(errors="replace"))
            os._exit(1)
        signal.alarm(0)
        signal.raise_signal(number)

    handler = _Handler(on_crash)
    previous = {int(number): set_handler(number, handler) for number in (signal.SIGBUS, signal.SIGABRT)}
    return handler


def _folder_in_use() -> Folder | None:
    """The folder of the transaction that this thread was in. Looking only now costs the healthy path nothing."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if isinstance(owner := frame.f_locals.get("self"), Environment):
            return owner.folder
    return None


def _diagnose(folder: Folder) -> StoreError:
    try:
        probe(folder, pages=False)
    except StoreError as error:
        return error
    return damaged_log(folder.path, "log/data.mdb has a page that cannot be read")
