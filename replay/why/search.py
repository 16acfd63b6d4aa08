"""Finds a change that starts a job, by trying the least that lifts its reasons and adding to that until it does."""

from dataclasses import dataclass

from msgspec.structs import replace

from ...events import events as e
from ...events.commands import SetShadow
from ...events.resources import total_of
from ...state.model import Cluster
from ..trial import Trial
from .changes import AddNodes, GrowNode, Step, added_nodes, commands_for, merged
from .explainer import Explainer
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
    trials = min(MOST_TRIALS, TRIAL_BUDGET // (len(state.asks) + len(state.nodes) + len(state.foreign) + 1))
    frugal = min(_FRUGAL_TRIALS, trials - 2)
    if not any(map(explainer.is_blocked, keys)):
        return None
    if not trials:
        guess = _next_steps(explainer, keys, generous=True, edit_config=True)
        return Change(guess, tested=False) if guess else None
    app = state.asks[keys[0]].spec.app
    own = state.apps[app].asks
    steps: list[Step] = []
    seen, edit_config = explainer, True
    for number in range(trials):
        longer = _extended(steps, _next_steps(seen, keys, number >= frugal, edit_config), state)
        if longer == steps:
            if number >= frugal:
                return None
            frugal = number
            continue
        # The going of its placeholders, and of work that it preempts, is part of its start.
        trial = Trial(state, explainer.now, lambda request: request.app == app or request.for_key in own)
        trial.send([SetShadow(False), *commands_for(longer, state)])
        if any(isinstance(event, e.Rejected) and event.kind == "config" for _, event in trial.events):
            edit_config = False
            continue
        steps = longer
        if {event.key for _, event in trial.events if isinstance(event, e.Allocated)}.issuperset(keys):
            return Change(steps, tested=True)
        seen = Explainer(trial.state, trial.engine.books, trial.now)
    steps = _extended(steps, _next_steps(seen, keys, True, edit_config), state)
    return Change(steps, tested=False) if steps else None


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


def _next_steps(explainer: Explainer, keys: list[str], generous: bool, edit_config: bool) -> list[Step]:
    blocked = [key for key in keys if explainer.is_blocked(key)]
    if not blocked:
        return []
    ledger = explainer.books.of_app(explainer.state.asks[blocked[0]].spec.app)
    return merged(Remedies(explainer, [ledger.bookings[key] for key in blocked], generous, edit_config).steps())
