"""Makes up the steps that submit, cancel and requeue jobs, and end their attempts."""

from collections.abc import Callable
from itertools import count
from typing import Literal

from ...events.commands import ATTEMPT_TAG, NO_INDEX, DependencyKind
from ...simulate.scenario.format import AttemptItem, DependencyItem, ElementsItem, JobItem, Step
from ...state.model import Cluster
from .configs import Names
from .dice import Dice
from .items import written
from .shapes import Shapes

_MOST_UNFINISHED = 6
_Status = Literal["succeeded", "failed", "timed-out", "preempted"]
_STATUSES: tuple[_Status, ...] = ("succeeded", "succeeded", "failed", "failed", "timed-out", "preempted")


class JobMoves:
    def __init__(
        self, dice: Dice, names: Names, shapes: Shapes, state: Callable[[], Cluster], limits: tuple[int, ...]
    ) -> None:
        self._dice, self._names, self._shapes, self._state, self._limits = dice, names, shapes, state, limits
        self._numbers = count(1)
        self._ended: list[Step] = []
        self.moves = {self._submit: 14.0, self._end: 18.0, self._cancel: 2.0, self._requeue: 4.0}

    def _submit(self) -> Step | None:
        dice, jobs = self._dice, self._state().jobs
        if sum(job.outcome is None for job in jobs.values()) >= _MOST_UNFINISHED:
            return None
        awaited = [self._elements() for _ in range(dice.one_of(0, 0, 1, 1, 2) if jobs else 0)]
        item = JobItem(
            next(self._numbers),
            written(self._shapes.size(1, 1, 1, 2, 3)),
            name=dice.one_of("", "", "train", "report"),
            queue=dice.choice(self._names.queues),
            user=dice.choice(self._names.users),
            members=dice.one_of(1, 1, 1, 2, 3),
            gather_timeout=dice.one_of(20, 60),
            priority=dice.one_of(0, 0, 0, 5),
            time_limit=dice.one_of(0, *self._limits),
            indexes=dice.one_of((), (), (0, 1, 2), (1, 3, 5, 7, 9)),
            throttle=dice.one_of(0, 1, 2),
            after=tuple(
                DependencyItem(each.job, dice.choice(list(DependencyKind)[:3]), *each.indexes) for each in awaited
            ),
            begin_in=dice.one_of(0, 0, 0, 20, 70),
            retries=dice.one_of(0, 1, 2),
        )
        return Step(jobs=[item])

    def _elements(self) -> ElementsItem:
        """A whole job, or one element. Now and then there is no such thing."""
        dice, jobs = self._dice, self._state().jobs
        number = dice.choice(list(jobs)) if jobs and dice.chance(0.95) else 999
        indexes = jobs[number].spec.indexes if number in jobs and dice.chance(0.95) else (8,)
        return ElementsItem(number, (dice.choice(indexes),) if indexes and dice.chance(0.4) else ())

    def _cancel(self) -> Step:
        return Step(cancel_job=self._elements())

    def _requeue(self) -> Step:
        return Step(requeue_job=self._elements())

    def _end(self) -> Step | None:
        """Or an earlier report comes again."""
        dice = self._dice
        started = [app for app in self._state().apps.values() if app.job and app.asks and app.gang_complete]
        if started and dice.chance(0.9):
            app = dice.choice(started)
            index, attempt = None if app.index == NO_INDEX else app.index, int(app.spec.tags[ATTEMPT_TAG])
            self._ended.append(Step(end_attempt=AttemptItem(app.job, dice.choice(_STATUSES), index, attempt)))
            return self._ended[-1]
        return dice.choice(self._ended) if self._ended and started else None
