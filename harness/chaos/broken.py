"""How a check says that a promise was not kept."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

from ...actors.invariants import InvariantBroken
from ...events.errors import MusterError
from ..scenario.player import StepFailed


class Promise(StrEnum):
    """docs/reliability.md spells each one out."""

    INVARIANTS = "the invariant checker passes"
    BOOKS = "the books balance"
    LIMITS = "no decision exceeds a limit"
    STATES = "state matches contents"
    ONE_FATE = "one fate each"
    STARTING = "at most one application is Starting"
    DELIVERY = "delivery does not matter"
    RESTART = "restart is invisible"
    RELOAD = "reload equals fresh load"
    PROGRESS = "progress"
    EVICTIONS = "evictions are justified"
    RUNNING_WORK = "running work is never rejected"
    WHOLE_GANGS = "a gang is placed as it asked"
    AGREEMENT = "the manager and the scheduler agree"
    NO_ERRORS = "nothing raises"
    NO_HANG = "nothing hangs"


class Broken(StepFailed):
    def __init__(self, promise: Promise, detail: str) -> None:
        super().__init__(f'broke "{promise}": {detail}')
        self.promise = promise
        self.detail = detail


@contextmanager
def errors_as_broken() -> Iterator[None]:
    """Nothing that a scenario does may make the scheduler raise."""
    try:
        yield
    except InvariantBroken as error:
        raise Broken(Promise.INVARIANTS, str(error)) from error
    except MusterError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise Broken(Promise.NO_ERRORS, f"{error!r} in {Path(place.filename).name}, in {place.name}") from error


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """A loop inside a turn would never reach a check. Only the main thread can be interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise Broken(Promise.NO_HANG, f"it was still running after {seconds:g} s of processor time")

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
