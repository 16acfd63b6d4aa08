"""A waiting job's place in its queue, and its start: the real engine is run forward on a copy of the state.

Nothing new arrives, each allocation ends when its queue takes it to, and releases are acknowledged at once.
Every attempt at a job succeeds.
"""

import dataclasses
import heapq
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ..events.commands import NEVER, Gang, Release
from ..events.events import Allocated, AppStateChanged, AskEnded, Event, UsageCounted
from ..events.turn import Cause, Continuation, Request, Timer
from ..policy.index import Books
from ..policy.index.durations import likely_end
from ..state.deadlines import earliest
from ..state.model import FINISHED, App, Ask, Cluster
from .serving_order import positions_in
from .trial import Trial

# A forecast is cut by count, never by the clock, so that one state gives one answer. It takes about a second at most.
EFFORT = 80_000
_EFFORT_TO_COPY = 3  # For each application, ask and node, with its books.
_EFFORT_OF_A_TURN = 10
_EFFORT_OF_AN_EVENT = 2
_MOST_COUNTS = 500  # Turns that only count usage. After these it is counted only just before something else happens.
_LOOKS_PER_EFFORT = 2  # Under backfill, freed room is tried for every waiting job, and promises on every node.


class Estimate(NamedTuple):
    position: int  # From 1, among the applications that wait in its queue.
    start: int | None  # None is unknown: it waits for work with no time limit, can never start, or is too far back.

    def later_start(self, now: int) -> int | None:
        """A start of `now` rests on overdue work or a release ending at once, which tells its owner nothing."""
        return self.start if self.start is not None and self.start > now else None


def estimate_starts(
    state: Cluster,
    partition: str,
    now: int,
    only: Collection[str] | None = None,
    books: Books | None = None,
    spare: Books | None = None,
) -> dict[str, Estimate]:
    """By id, for each application with a pending ask: when the first of those, or the last of a gang, is placed.

    With `only`, the forecast stops once those applications have started. `books` saves building the state's again.
    `spare` is as for a trial.
    """
    apps = _apps_in(state, partition)
    wanted = {name for name, app in apps.items() if app.pending and (only is None or name in only)}
    if not wanted:
        return {}
    if (effort := _effort_left(state, apps)) <= 0:
        positions, starts = positions_in((books or Books(state)).ledgers[partition]), {}
    else:
        forecast = _Forecast(_only(apps, state), partition, now, spare)
        positions = positions_in(forecast.books.ledgers[partition])
        starts = forecast.play({name for name in wanted if forecast.may_start(name)}, effort)
    return {name: Estimate(position, starts.get(name)) for name, position in positions.items() if name in wanted}


def estimate_element(state: Cluster, partition: str, now: int, app_id: str) -> int | None:
    """The start of an array's element that has no application yet, by the id that it will have."""
    apps = _apps_in(state, partition)
    if (effort := _effort_left(state, apps)) <= 0:
        return None
    return _Forecast(_only(apps, state), partition, now).play({app_id}, effort).get(app_id)


def _apps_in(state: Cluster, partition: str) -> dict[str, App]:
    return {name: app for name, app in state.apps.items() if app.spec.partition == partition}


def _effort_left(state: Cluster, apps: dict[str, App]) -> int:
    size = sum(1 + len(app.asks) for app in apps.values() if app.state not in FINISHED)
    return EFFORT - _EFFORT_TO_COPY * (size + len(state.nodes) + len(state.foreign))


def _only(apps: dict[str, App], state: Cluster) -> Cluster:
    """Without the jobs whose applications are left out. It is the state itself if none is."""
    if len(apps) == len(state.apps):
        return state
    jobs = {number: job for number, job in state.jobs.items() if all(job.app_id(each) in apps for each in job.live)}
    return dataclasses.replace(state, apps=apps, jobs=jobs)


class _End(NamedTuple):
    time: int
    placed_at: int
    use: int
    key: str
    app: str


class _Forecast:
    def __init__(self, state: Cluster, partition: str, now: int, spare: Books | None = None) -> None:
        trial = self._trial = Trial(state, now, lambda _: True, spare if spare and spare.state is state else None)
        trial.state.shadow = trial.state.reconciling = False
        trial.acknowledge_outstanding()
        self._unplaced: dict[str, set[str]] = {}  # By application: the keys of its pending placeholders.
        self._gathered: dict[str, list[Ask]] = {}  # By application: allocations that wait for the rest of their gang.
        for name, app in trial.state.apps.items():
            if placeholders := [ask for ask in app.asks.values() if ask.spec.placeholder]:
                # Its members will never arrive here, so the placeholders stand for them and must not time out.
                app.spec = replace(app.spec, gang=replace(app.spec.gang or Gang({}), timeout_ms=NEVER))
                app.gang_deadline = trial.spare = None
                self._unplaced[name] = {ask.spec.key for ask in placeholders if not ask.node}
        self.books = trial.engine.books
        self._ledger = self.books.ledgers[partition]
        self._ends: list[_End] = []  # A heap. An allocation that was preempted leaves its entry behind.
        self._ending_together: dict[tuple[int, str], list[_End]] = {}
        for ask in trial.state.asks.values():
            if not ask.node:
                continue
            app = trial.state.apps[ask.spec.app]
            if app.only_holds_room(ask) and self._is_gathering(app):
                self._gathered.setdefault(app.spec.id, []).append(ask)
            else:
                self._plan_end(ask, max(ask.placed_at, app.running_since))

    def may_start(self, name: str) -> bool:
        account = self._ledger.accounts[name]
        return not (account.app.set_aside or account.is_halted)

    def play(self, wanted: set[str], effort: int) -> dict[str, int]:
        ledger = self._ledger
        looks = sum(bool(app.pending) for app in self._trial.state.apps.values()) + len(ledger.nodes.by_id)
        effort_of_a_release = looks // _LOOKS_PER_EFFORT if ledger.backfills else 0
        starts: dict[str, int] = {}
        counts = 0
        for events in self._turns() if wanted else ():
            counts += bool(events) and all(isinstance(event, UsageCounted) for event in events)
            for name in self._started(events):
                if name in wanted:
                    starts.setdefault(name, self._trial.now)
            if counts > _MOST_COUNTS or (counts and not self._ends):
                self._trial.stop_usage_timers()
            effort -= _EFFORT_OF_A_TURN + _EFFORT_OF_AN_EVENT * len(events)
            if any(isinstance(event, AskEnded) for event in events):
                effort -= effort_of_a_release
            if effort <= 0 or len(starts) == len(wanted):
                break
        return starts

    def _turns(self) -> Iterator[list[Event]]:
        cause: Cause | None = Continuation()
        while cause is not None:
            yield from self._trial.turns(cause)
            cause = self._advance()

    def _advance(self) -> Cause | None:
        """Move to what happens next. At one instant timers come first, then each application's ends, oldest first."""
        trial, ends = self._trial, self._ends
        while ends and not self._is_live(ends[0]):
            heapq.heappop(ends)
        timer = trial.engine.next_deadline()
        if (upcoming := earliest(timer, ends[0].time if ends else None)) is not None:
            timer = earliest(timer, trial.last_count_by(upcoming))
        if timer is not None and (not ends or timer <= ends[0].time):
            trial.now = max(trial.now, timer)
            return Timer()
        if not ends:
            return None
        trial.now = ends[0].time
        together = sorted(filter(self._is_live, self._ending_together.pop((trial.now, ends[0].app))))
        return Request(tuple(Release(end.key) for end in together))

    def _started(self, events: Iterable[Event]) -> Iterator[str]:
        """Plans the end of what these events start, and gives its applications."""
        state = self._trial.state
        for event in events:
            if isinstance(event, Allocated):
                self._unplaced.get(event.app, set()).discard(event.key)
                self._gathered.setdefault(event.app, []).append(state.asks[event.key])
            elif not (isinstance(event, AppStateChanged) and event.app in self._gathered):
                continue  # A gang also stops gathering when it times out.
            if not self._is_gathering(state.apps[event.app]):
                for ask in self._gathered.pop(event.app):
                    if state.asks.get(ask.spec.key) is ask:
                        self._plan_end(ask, self._trial.now)
                if isinstance(event, Allocated):
                    yield event.app

    def _is_gathering(self, app: App) -> bool:
        return app.gathers_members or bool(self._unplaced.get(app.spec.id))

    def _plan_end(self, ask: Ask, started: int) -> None:
        """A member of a gang is `started` only when the whole gang is placed."""
        now, spec = self._trial.now, ask.spec
        waited = started - self._trial.state.apps[spec.app].start_of(ask)
        if (time := likely_end(self._ledger, self._ledger.bookings[spec.key], now - waited)) is not None:
            end = _End(max(time + waited, now), ask.placed_at, ask.use, spec.key, spec.app)
            heapq.heappush(self._ends, end)
            self._ending_together.setdefault((end.time, end.app), []).append(end)

    def _is_live(self, end: _End) -> bool:
        ask = self._trial.state.asks.get(end.key)
        return ask is not None and ask.use == end.use
