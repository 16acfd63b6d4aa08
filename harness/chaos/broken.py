"""How a check says that a promise was not kept."""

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
