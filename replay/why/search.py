"""Finds a change that starts a job, by trying the least that lifts its reasons and adding to that until it does."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations, islice

from msgspec.structs import replace

from ...events import events as e
from ...events.commands import Command, SetShadow
from ...events.resources import total_of
from ...events.turn import Request
from ...policy.index import Books
from ...policy.index.accounts import Booking
from ...state.model import Cluster
from ..aside import aside
from ..serving_order import is_in_line
from ..trial import MOST_TURNS, Trial
from .changes import AddNodes, GrowNode, Step, added_nodes, commands_for, merged
from .explainer import Explainer
from .line import ahead_of
from .machine import is_one_machine, ways_to_make_room
from .remedies import Remedies

# A trial costs about as much as the state is large, so a large cluster gets few, and a huge one none.
TRIAL_BUDGET = 30_000
MOST_TRIALS = 24
_FRUGAL_TRIALS = 6  # After these, or with the last two, room is made for all who are ahead as well.


@dataclass(frozen=True, slots=True)
class Change:
    steps: list[Step]
    tested: bool  # The real scheduler, on a copy of the state, started the job after these steps.


def smallest_change(explainer: Explainer, keys: list[str]) -> Change | None:
    """For pending asks of one application. None if nothing blocks them, or if no change was found."""
    state = explainer.state
    app = state.apps[state.asks[keys[0]].spec.app]
    if app.gate is not None or app.begin is not None or not any(map(explainer.is_blocked, keys)):
        return None  # No command opens a job's gate.
    trials = min(MOST_TRIALS, TRIAL_BUDGET // (len(state.asks) + len(state.nodes) + len(state.foreign) + 1))
    if not is_one_machine(state):
        return _Search(explainer, keys).run([], trials)
    ways = ways_to_make_room(explainer, keys)
    guess = None
    for way in ways:
        change = _Search(explainer, keys, (AddNodes, GrowNode)).run(way, trials // len(ways))
        if change is not None and change.tested:
            return change
        guess = change or guess
    return guess


class _Search:
    def __init__(self, explainer: Explainer, keys: list[str], impossible: tuple[type[Step], ...] = ()) -> None:
        self._state, self._now = explainer.state, explainer.now
        self._books_to_fork = explainer.books_to_fork
        self._keys = keys
        self._app = explainer.state.asks[keys[0]].spec.app
        self._impossible = impossible
        self._seen = explainer  # How things stood after the last trial.
        self._edit_config = True
        self._unplayed: Trial | None = None  # Set up while a child was at work.

    def run(self, start: list[Step], trials: int) -> Change | None:
        steps, tried = start, None
        if start and trials:  # What else is needed shows only once these have been taken.
            if self._starts(trial := self._after(tried := start)):
                return Change(self._pruned(start, trials), tested=True)
            if not self._go_on_from(trial):
                return None
        frugal = max(0, min(_FRUGAL_TRIALS, trials - 2))
        for number in range(trials):
            ahead = None if number < frugal else self._served_first(steps) if number == frugal else self._ahead()
            longer = self._longer(steps, ahead)
            if longer == tried and ahead is None:
                frugal = number + 1
                continue
            if longer == tried:
                return None
            trial = self._after(longer)
            if any(isinstance(event, e.Rejected) and event.kind == "config" for _, event in trial.events):
                self._edit_config = False
                continue
            steps = tried = longer
            if self._starts(trial):
                return Change(self._pruned(steps, trials), tested=True)
            if not self._go_on_from(trial):
                return None
        steps = self._longer(steps, self._ahead())
        return Change(steps, tested=False) if steps and steps != tried else None

    def _go_on_from(self, trial: Trial) -> bool:
        """False if the application is gone, as a job's is when its attempt ends and the next is refused."""
        self._seen = Explainer(trial.state, trial.engine.books, trial.now)
        return self._app in trial.state.apps

    def _pruned(self, steps: list[Step], trials: int) -> list[Step]:
        """One step can do another's work as well: stopping a job frees its quota with its room."""
        for number, fewer in enumerate(islice(combinations(steps, len(steps) - 1), trials), 1):
            if fewer and self._starts(self._after(list(fewer))):
                return self._pruned(list(fewer), trials - number)
        return steps

    def _after(self, steps: list[Step]) -> Trial:
        trial, self._unplayed = self._unplayed or self._trial(), None
        trial.send(self._commands(steps))
        return trial

    def _starts(self, trial: Trial) -> bool:
        return {event.key for _, event in trial.events if isinstance(event, e.Allocated)}.issuperset(self._keys)

    def _trial(self, spare: Books | None = None) -> Trial:
        # The going of its placeholders, and of work that it preempts, is part of its start.
        own = self._state.apps[self._app].asks
        return Trial(self._state, self._now, lambda request: request.app == self._app or request.for_key in own, spare)

    def _commands(self, steps: list[Step]) -> tuple[Command, ...]:
        return (SetShadow(False), *commands_for(steps, self._state))

    def _blocked(self) -> list[Booking]:
        return [self._seen.ledger_of(self._app).bookings[key] for key in self._keys if self._seen.is_blocked(key)]

    def _longer(self, steps: list[Step], ahead: list[Booking] | None) -> list[Step]:
        blocked = self._blocked()
        more = merged(Remedies(self._seen, blocked, ahead, self._edit_config).steps()) if blocked else []
        return _extended(steps, [step for step in more if not isinstance(step, self._impossible)], self._state)

    def _ahead(self) -> list[Booking]:
        blocked = self._blocked()
        return ahead_of(self._seen.ledger_of(self._app), blocked[0]) if blocked else []

    def _served_first(self, steps: list[Step]) -> list[Booking]:
        """Ranks change as queues are served. So the scheduler is given room for everyone, and shows whom it takes."""
        waiting = {key: each for key, each in self._seen.ledger_of(self._app).bookings.items() if is_in_line(each)}
        if len({booking.account.queue for booking in waiting.values()}) < 2:
            return self._ahead()
        commands = self._commands(self._longer(steps, list(waiting.values())))
        with aside(
            partial(self._placed_before, commands, waiting.keys() & self._keys), self._books_to_fork
        ) as placed_before:
            if self._books_to_fork:
                self._unplayed = self._trial().opened()
            keys = placed_before()
        return self._ahead() if keys is None else [waiting[key] for key in keys if key in waiting]

    def _placed_before(self, commands: tuple[Command, ...], wanted: set[str], spare: Books | None) -> list[str] | None:
        """The keys that get room before the first of `wanted`. None if none of those does."""
        keys: list[str] = []
        for events in islice(self._trial(spare).turns(Request(commands)), MOST_TURNS):
            for key in (event.key for event in events if isinstance(event, e.Allocated)):
                if key in wanted:
                    return keys
                keys.append(key)
        return None


def _extended(steps: list[Step], more: list[Step], state: Cluster) -> list[Step]:
    """`more` was worked out in a trial. What it says of a node that only the trial has is said of that node's step."""
    added = added_nodes(steps, state)
    rebased: list[Step] = []
    for step in more:
        if isinstance(step, GrowNode) and (origin := added.get(step.node)) is not None:
            step = (
                replace(origin, capacity=total_of((origin.capacity, step.by)))
                if origin.name
                else replace(origin, count=1)
            )
        elif isinstance(step, AddNodes) and (origin := added.get(step.like)) is not None:
            step = replace(step, like=origin.like, labels=origin.labels | step.labels)
        rebased.append(step)
    return merged([*steps, *rebased])
