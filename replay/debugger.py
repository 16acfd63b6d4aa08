"""The debugger's questions, as one object over one log. The commands and the routes both ask here.

What only some questions need is imported when they are asked, since a command asks one and should be quick.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ..events.durations import format_time
from ..events.errors import quoted
from ..policy.index import Books
from ..state.model import Cluster
from ..store.log import Log
from ..store.rereading import despite_pruning
from . import lookup, names, usage
from .cursor import Cursor
from .job_words import may_mean_a_job, meant_job
from .json_text import with_plain_numbers
from .moments import Moment, find_moment, find_period, present
from .why import Explainer
from .why.job_report import explain_job
from .why.report import explain, explain_absence
from .wording import listed

When = str | int | None
Answer = dict[str, Any]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _asked_again_if_pruned(
    question: Callable[Concatenate["Debugger", _Arguments], _Result],
) -> Callable[Concatenate["Debugger", _Arguments], _Result]:
    """A live service's retention may drop the turns that an answer is being read from."""

    @functools.wraps(question)
    def ask(self: "Debugger", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return with_plain_numbers(despite_pruning(self._log, lambda: question(self, *args, **kwargs)))

    return ask


class Debugger:
    """Reads a log and never writes to it. Each answer is the plain data that the command prints with `--json`.

    A moment is a sequence number, or text: a time, `-10m`, or `now`, which is the default.
    """

    _forks = False  # `why` is quicker if it may, but that is for the program to say.

    def __init__(
        self,
        log: Log,
        clock: Callable[[], int] | None = None,
        latest: tuple[Cluster, Callable[[], Books]] | None = None,
    ) -> None:
        """`latest` is a state that the caller keeps anyway, and its books. It is then taken as the present."""
        self._log = log
        self._clock = clock
        self._latest = latest
        self._cursor = Cursor(log)

    @classmethod
    def open(cls, folder: Path | str, *, clock: Callable[[], int] | None = None, check: bool = False) -> Self:
        """Without `clock` (milliseconds since the epoch), now is the time of the log's last turn."""
        return cls(Log.read(folder, check=check), clock)

    def close(self) -> None:
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @_asked_again_if_pruned
    def why(self, name: str, at: When = None) -> Answer:
        """Every blocker of a job, an application, an ask or a pod, and a change that would start it."""
        moment = self._moment(at)
        state = self._state(moment.seq)
        if (meant := meant_job(self._log, state, name)) is not None:
            return {"at": moment.plain(), **explain_job(self._explainer(state, moment), meant)}
        if (subject := names.find_subject(state, name)) is None:
            app = self._app_named(name, moment)
            if app not in state.apps or not names.holds_pods_back(state.apps[app]):
                turns = lookup.turns_of(self._log, app, moment.seq, name)
                return {"at": moment.plain(), **explain_absence(name, app, turns)}
            subject = names.Subject(app)
        return {"at": moment.plain(), **explain(self._explainer(state, moment), subject)}

    @_asked_again_if_pruned
    def history(self, name: str, at: When = None) -> Answer:
        """The story of a job or an application, which an ask or a pod may name. Or else of a queue or a node."""
        from . import fixtures, history, share

        moment = self._moment(at)
        if may_mean_a_job(self._log, name, moment.seq):
            if (meant := meant_job(self._log, state := self._state(moment.seq), name)) is not None:
                return {"at": moment.plain(), **history.job_history(self._log, meant, state, moment)}
        try:
            app = self._app_named(name, moment)
        except names.UnknownName:
            partitions = (state := self._state(moment.seq)).partitions.values()
            (node,) = names.node_ids(state, [name])
            if node in state.nodes or any(node in each.drains or node in each.drained_devices for each in partitions):
                return {"at": moment.plain(), **fixtures.node_history(self._log, node, moment.seq)}
            with suppress(names.UnknownName):
                path = share.queue_named(state, name)
                return {"at": moment.plain(), **fixtures.queue_history(self._log, path, moment.seq)}
            raise
        return {"at": moment.plain(), **history.history(self._log, app, moment, name)}

    @_asked_again_if_pruned
    def share(self, queue: str = "", at: When = None) -> Answer:
        """Each queue's and user's weight, usage and standing under fair share. With `queue`, from that one down."""
        from . import share

        moment = self._moment(at)
        state = self._state(moment.seq)
        path = queue and share.queue_named(state, queue)
        rows = [each.plain() for each in share.standings(state, moment.time, path)]
        return {"at": moment.plain(), "queue": path or None, "enabled": share.is_shared(state, path), "shares": rows}

    @_asked_again_if_pruned
    def state(self, at: When = None, asks: bool = False) -> Answer:
        from . import overview

        moment = self._moment(at)
        return {"at": moment.plain(), **overview.overview(self._state(moment.seq), asks)}

    @_asked_again_if_pruned
    def diff(self, since: When, until: When = None) -> Answer:
        from . import difference

        one, other = self._moment(since), self._moment(until)
        changes = difference.difference(Cursor(self._log).state_at(one.seq), self._state(other.seq))
        return {"from": one.plain(), "to": other.plain(), **changes}

    def events(
        self,
        *,
        app: str | None = None,
        ask: str | None = None,
        queue: str | None = None,
        node: str | None = None,
        types: Iterable[str] = (),
        since: When = None,
        until: When = None,
        pause: Callable[[], None] | None = None,
    ) -> Iterator[Answer]:
        """With `pause`, it follows the log for ever, and calls that whenever there is nothing new."""
        from .entries import EventFilter, EventReader

        start, stop = find_period(self._log, since, until, self._present())
        reader = EventReader(
            self._log, EventFilter(app or "", ask or "", queue or "", node or "", tuple(types)), start.seq
        )
        yield from reader.read(stop.seq)
        if not reader.found and pause is None:
            reader.check_names(self._state(stop.seq) if stop.seq >= self._log.first else Cluster())
        while pause is not None:
            pause()
            yield from reader.read(self._log.head)

    @_asked_again_if_pruned
    def usage(self, by: str = "queue", since: When = None, until: When = None) -> Answer:
        start, stop = find_period(self._log, since, until, self._present())
        rows = usage.usage(self._log, by, start, stop)
        return {"by": by, "from": format_time(start.time), "to": format_time(stop.time), "usage": rows}

    @_asked_again_if_pruned
    def plan(self, config: str, at: When = None) -> Answer:
        """What loading `config`, the text of a queues.yaml, would do."""
        from . import plan

        moment = self._moment(at)
        return {"at": moment.plain(), **plan.plan(self._state(moment.seq), moment.time, config)}

    @_asked_again_if_pruned
    def turn(self, at: When = None, by: int = 0) -> Answer:
        """The last turn by that moment or, with `by`, the one so many further on or back, within the log."""
        from . import stepping

        first, head = self._log.first, self._present().seq
        seq = min(head, max(first, self._moment(at).seq + by))
        return {**stepping.show_turn(self._log, seq), "first": first, "head": head}

    @_asked_again_if_pruned
    def find(self, condition: str, at: When = None, backwards: bool = False) -> Answer | None:
        """The next turn that meets a condition, such as `app=train state=Failing`. None if there is none."""
        from . import stepping

        wanted = stepping.parse_condition(condition)
        found = stepping.run_to(self._log, wanted, self._moment(at).seq, self._present().seq, backwards)
        return None if found is None else {**self.turn(found[0]), "broken": found[1]}

    @_asked_again_if_pruned
    def rerun(self, since: When = None, until: When = None) -> Answer:
        """Whether this release decides as the one that wrote the log did."""
        from . import rerun

        start, stop = find_period(self._log, since, until, self._present())
        return rerun.rerun(self._log, start.seq, stop.seq)

    def verify(self, workers: int = 1) -> Answer:
        from . import verify

        return verify.verify(self._log, workers)

    def _present(self) -> Moment:
        return present(self._log, self._clock() if self._clock else None, self._latest[0].seq if self._latest else None)

    def _moment(self, at: When) -> Moment:
        return find_moment(self._log, at, self._present())

    def _state(self, seq: int) -> Cluster:
        return self._latest[0] if self._latest and self._latest[0].seq == seq else self._cursor.state_at(seq)

    def _explainer(self, state: Cluster, moment: Moment) -> Explainer:
        if self._latest and self._latest[0] is state:
            return Explainer(state, self._latest[1](), moment.time)
        return Explainer(state, Books(state), moment.time, self._forks)

    def _app_named(self, name: str, moment: Moment) -> str:
        if (app := lookup.app_named(self._log, name, moment.seq)) is not None:
            return app
        state = self._state(moment.seq)
        if (subject := names.find_subject(state, name)) is not None:
            return subject.app  # Retention has dropped all that it did.
        head, first = self._present().seq, self._log.first
        if moment.seq < head and (turn := lookup.first_turn_with(self._log, name, moment.seq, head)) is not None:
            arrival = f"it shows in turn {turn.seq}, at {format_time(turn.time)}"
            raise names.UnknownName(f"{quoted(name)} had not arrived by turn {moment.seq}: {arrival}")
        kept = f" since turn {first}, the first that retention has kept" if first > 1 else ""
        error = names.unknown("application, ask or pod", name, names.known_names(state), kept)
        if gathering := [app.spec.id for app in state.apps.values() if names.holds_pods_back(app)]:
            raise names.UnknownName(
                f"{error} (for a pod of a gathering gang, name its application: {listed(gathering)})"
            )
        raise error
