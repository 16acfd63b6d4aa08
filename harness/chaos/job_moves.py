"""Makes up the steps that submit, cancel and requeue jobs, and end their attempts."""

from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from ...events.commands import ATTEMPT_TAG, NO_INDEX, DependencyKind
from ...simulate.scenario.format import AttemptItem, DependencyItem, ElementsItem, JobChange, JobItem, Step
from ...state.model import Cluster
from .configs import Names
from .dice import Dice
from .items import written
from .shapes import Shapes

_MOST_UNFINISHED = 6
_ON_AN_END = (DependencyKind.SUCCESS, DependencyKind.FAILURE, DependencyKind.ANY)
_Status = Literal["succeeded", "failed", "timed-out", "preempted"]
_STATUSES: tuple[_Status, ...] = ("succeeded", "succeeded", "failed", "failed", "timed-out", "preempted")


class JobMoves:
    def __init__(
        self, dice: Dice, names: Names, shapes: Shapes, state: Callable[[], Cluster], limits: tuple[int, ...]
    ) -> None:
        self._dice, self._names, self._shapes, self._state, self._limits = dice, names, shapes, state, limits
        self._number = 1
        self._ended: list[Step] = []
        self.moves = {self._submit: 14.0, self._end: 18.0, self._cancel: 2.0, self._requeue: 4.0}

    def _submit(self) -> Step | None:
        dice, jobs = self._dice, self._state().jobs
        if sum(job.outcome is None for job in jobs.values()) >= _MOST_UNFINISHED:
            return None
        awaited = [self._elements() for _ in range(dice.one_of(0, 0, 1, 1, 2) if jobs else 0)]
        item = JobItem(
            self._number,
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
            after=tuple(DependencyItem(each.job, dice.choice(_ON_AN_END), *each.indexes) for each in awaited),
            begin_in=dice.one_of(0, 0, 0, 20, 70),
            retries=dice.one_of(0, 1, 2),
        )
        item = self._completed(item)
        self._number += len(item.indexes) if item.numbered and item.indexes and dice.chance(0.9) else 1
        return Step(jobs=[item])

    def _completed(self, item: JobItem) -> JobItem:
        return item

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


class WiderJobMoves(JobMoves):
    """With the waits, titles, numbers and updates that Slurm's commands need."""

    def __init__(
        self, dice: Dice, names: Names, shapes: Shapes, state: Callable[[], Cluster], limits: tuple[int, ...]
    ) -> None:
        super().__init__(dice, names, shapes, state, limits)
        self.moves |= {self._submit: 24.0, self._end: 28.0, self._update: 8.0}

    def _completed(self, item: JobItem) -> JobItem:
        dice = self._dice
        return replace(
            item,
            user=dice.choice(self._names.users[:2]),
            indexes=dice.one_of(item.indexes, item.indexes, (0, 1, 3)),
            after=self._dependencies(),
            title=self._title(),
            numbered=dice.chance(0.5),
            either=dice.chance(0.3),
            keeps_waiting=dice.chance(0.4),
        )

    def _title(self) -> str:
        return self._dice.one_of("", "nightly", "nightly", "train")

    def _dependencies(self) -> tuple[DependencyItem, ...]:
        return tuple(self._dependency() for _ in range(self._dice.one_of(0, 1, 1, 2) if self._state().jobs else 0))

    def _dependency(self) -> DependencyItem:
        dice = self._dice
        kind = dice.choice([kind for kind in DependencyKind for _ in range(1 if kind in _ON_AN_END else 3)])
        if kind is DependencyKind.SINGLETON:
            return DependencyItem(on_end=kind)
        awaited, delay = self._elements(), dice.one_of(0, 20, 60) if kind is DependencyKind.START else 0
        return DependencyItem(awaited.job, kind, next(iter(awaited.indexes), None), delay)

    def _update(self) -> Step:
        dice = self._dice
        change = JobChange(
            self._elements().job,
            title=self._title() if dice.chance(0.3) else None,
            throttle=dice.one_of(0, 1, 2) if dice.chance(0.3) else None,
            begin_in=dice.one_of(0, 20, 70) if dice.chance(0.3) else None,
        )
        if dice.chance(0.4):
            change.after, change.either = self._dependencies(), dice.chance(0.3)
        return Step(update_job=change)
