"""How a check says that a promise was not kept."""

import signal
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

from ...events.errors import MusterError
from ...simulate.scenario.player import StepFailed
from ...state.invariants import InvariantBroken
from .oracle import Check, Objection


class CheckedPromise(StrEnum):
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
    WHOLE_OR_NOTHING = "whole or nothing, every time"
    WHAT_FITS_STARTS = "what fits starts"
    NOBODY_STARVES = "nobody starves"
    LEAST_EVICTIONS = "evictions stop, and take the least"
    CONTROLS = "controls are obeyed"
    FAIR_SHARE = "fair over time"
    JOBS = "jobs run in order"
    FORECASTS = "forecasts are the scheduler's own"
    DEVICES = "devices are given as asked, and once"
    PACKING = "pack strands the least"
    AGREEMENT = "the manager and the scheduler agree"
    NO_ERRORS = "nothing raises"
    NO_HANG = "nothing hangs"


class Broken(StepFailed):
    def __init__(self, promise: CheckedPromise, detail: str) -> None:
        super().__init__(f'broke "{promise}": {detail}')
        self.promise = promise
        self.detail = detail


_PROMISE_OF = {
    **dict.fromkeys((Check.WHOLE, Check.FIRST_CLAIM), CheckedPromise.WHOLE_OR_NOTHING),
    **dict.fromkeys((Check.FIT, Check.FEWEST_RACKS), CheckedPromise.WHAT_FITS_STARTS),
    **dict.fromkeys((Check.PROMISED, Check.PROMISE_BINDS, Check.NO_ROOM_KEPT_IN_VAIN), CheckedPromise.NOBODY_STARVES),
    **dict.fromkeys((Check.EVICTIONS_STOP, Check.LEAST_VICTIMS, Check.RECLAIM), CheckedPromise.LEAST_EVICTIONS),
    Check.BUDGETS: CheckedPromise.LEAST_EVICTIONS,
    **dict.fromkeys((Check.CONTROLS, Check.RIGHTS), CheckedPromise.CONTROLS),
    **dict.fromkeys((Check.USAGE, Check.LEAST_USAGE_FIRST), CheckedPromise.FAIR_SHARE),
    **dict.fromkeys((Check.PACKING, Check.MIX), CheckedPromise.PACKING),
    Check.FIRST_CHOICE: CheckedPromise.DEVICES,
    Check.JOBS: CheckedPromise.JOBS,
    Check.SMALLEST_FIRST: CheckedPromise.NOBODY_STARVES,
    Check.FORECAST: CheckedPromise.FORECASTS,
}


def heed(findings: Iterable[Objection]) -> None:
    for check, detail in findings:
        raise Broken(_PROMISE_OF[check], detail)


@contextmanager
def errors_as_broken() -> Iterator[None]:
    """Nothing that a scenario does may make the scheduler raise."""
    try:
        yield
    except InvariantBroken as error:
        raise Broken(CheckedPromise.INVARIANTS, str(error)) from error
    except MusterError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise Broken(CheckedPromise.NO_ERRORS, f"{error!r} in {Path(place.filename).name}, in {place.name}") from error


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """A loop inside a turn would never reach a check. Only the main thread can be interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise Broken(CheckedPromise.NO_HANG, f"it was still running after {seconds:g} s of processor time")

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
