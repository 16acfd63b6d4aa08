"""Work that uses up a state and its books, done in a forked child.

A fork copies both in a fraction of the time that it takes to copy the one and open the other, and the child runs
beside its parent.
"""

import gc
import os
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from ..policy.index import Books

_Result = TypeVar("_Result")


@contextmanager
def aside(work: Callable[[Books | None], _Result], books: Books | None) -> Iterator[Callable[[], _Result]]:
    """Gives a function that waits for the result. A child passes `work` the books, to use up with their state.

    Without `books`, or if the child fails, that function does the work itself, and passes None.
    """
    here = partial(work, None)
    if books is None or (child := _fork(partial(work, books))) is None:
        yield here
        return
    pid, reading = child
    with open(reading, "rb") as pipe:

        def result() -> _Result:
            try:
                sent: _Result = pickle.load(pipe)
            except (EOFError, pickle.UnpicklingError):
                return here()  # If the work is at fault, it now raises where that can be seen.
            return sent

        try:
            yield result
        finally:
            with suppress(ChildProcessError, ProcessLookupError):  # SIGCHLD is ignored, and the child has gone.
                if not os.waitpid(pid, os.WNOHANG)[0]:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)


def _fork(work: Callable[[], object]) -> tuple[int, int] | None:
    """The child's id and the pipe from it. None if the machine can spare no process."""
    reading, writing = os.pipe()
    try:
        pid = os.fork()
    except OSError:
        os.close(reading)
        os.close(writing)
        return None
    if pid:
        os.close(writing)
        return pid, reading
    try:
        gc.disable()  # The collector would touch every page, and might finalize what is the parent's.
        os.close(reading)
        with open(writing, "wb") as pipe:
            pickle.dump(work(), pipe)
    finally:
        os._exit(0)
