"""What the player plays: jobs and changes to the cluster, each with its time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...events.commands import AddApp, AddAsk, AddJob, Command, Outcome
from ...events.events import MixLearned, UsageCounted
from ...events.resources import Resources, shortfall


@dataclass(frozen=True, slots=True)
class AlikeMembers:
    """Asks of one job that are alike in everything."""

    ask: AddAsk  # The player fills in the key and the application.
    count: int
    run_ms: int = 0  # Placeholders have none.
    delay_ms: int = 0  # From the job's arrival or, with `after_start`, from when it was first given room.
    after_start: bool = False
    comes_back: bool = True  # It is asked for again if it is interrupted.


@dataclass(frozen=True, slots=True)
class ScriptedRun:
    """An attempt that ended by itself, or because its owner had it stopped."""

    run_ms: int
    outcome: Outcome
    is_last: bool  # No retry followed.
    limit_ms: int  # The time limit under which it ran.
    interrupted_after: tuple[int, ...] = ()  # How long each attempt before it had run when it lost its room.

    def length(self, interruptions: int) -> int:
        """The attempt that finished may have resumed from a checkpoint, and so be shorter than those before it."""
        return max([self.run_ms, *(ms + 1 for ms in self.interrupted_after[interruptions : interruptions + 1])])


@dataclass(frozen=True, slots=True)
class Intervention:
    """Somebody requeued elements that had ended, or cancelled ones that were waiting."""

    time: int
    requeues: bool
    runs_before: dict[int, int]  # By element.


@dataclass(frozen=True, slots=True)
class JobScript:
    """A recorded job that the scheduler itself takes through its elements, gates and attempts."""

    spec: AddJob
    names: tuple[str, ...]  # Of the elements that had an application.
    runs: dict[int, tuple[ScriptedRun, ...]]  # By element.
    assumed: ScriptedRun  # For a run that the log does not have.
    interventions: tuple[Intervention, ...] = ()
    so_far: tuple[Command, ...] = ()  # What brings it to where it was when the play starts.

    def run(self, index: int, runs_done: int) -> ScriptedRun:
        runs = self.runs.get(index, ())
        return runs[runs_done] if runs_done < len(runs) else self.assumed


@dataclass(frozen=True, slots=True)
class TraceJob:
    app: AddApp  # Its id is unique in the workload.
    arrival: int
    members: tuple[AlikeMembers, ...]
    placeholders: tuple[AlikeMembers, ...] = ()  # Only in a recorded log. Members follow them, or are beside them.
    outcome: Outcome | None = None
    give_up_after_ms: int | None = None  # It is withdrawn if it has not started by then.
    cut_below_ms: int | None = None  # Its run times allow for a limit of this, so only a shorter one cuts them.
    controls: tuple[Command, ...] = ()  # Those that come with it, such as a hold.
    waiting_since: int = 0  # If it was waiting already when the play starts.
    script: JobScript | None = None  # Then the members only show its size.

    @property
    def names(self) -> tuple[str, ...]:
        """Those under which it is compared."""
        return self.script.names if self.script else (self.app.id,)

    @property
    def members_follow(self) -> bool:
        """Its placeholders stand for all its members. Those of a direct gang hold only the room of later ones."""
        return bool(self.placeholders) and not (self.app.gang is not None and self.app.gang.direct)

    @property
    def gang_minimum(self) -> tuple[AlikeMembers, ...]:
        """What must have room before it starts. Nothing, unless it is a gang."""
        gang = self.app.gang
        if gang is None or not gang.direct:
            return self.placeholders
        if not gang.groups:
            return tuple(_covering(gang.total, (*self.placeholders, *self.members)))
        shapes = {some.ask.task_group: some.ask for some in reversed(self.members)}
        return tuple(AlikeMembers(shapes[group.name], group.count) for group in gang.groups if group.name in shapes)


def _covering(total: Resources, groups: Iterable[AlikeMembers]) -> Iterator[AlikeMembers]:
    """The first members that add up to a gang's total."""
    for group in groups:
        count = 0
        while total and count < group.count and group.ask.task_group:
            total, count = shortfall(total, group.ask.resources), count + 1
        if count:
            yield AlikeMembers(group.ask, count)


@dataclass(frozen=True, slots=True)
class ControlRequest:
    """Holds, updates, pauses or drains that were one request."""

    time: int
    commands: tuple[Command, ...]
    opens_its_instant: bool = False  # It came before all else that has the same time.
    after_job: str = ""  # The last to arrive before it with the same time.


@dataclass(slots=True)
class TraceWorkload:
    start: int
    setup: list[Command]  # The configuration, then the nodes.
    jobs: list[TraceJob]  # In order of arrival.
    changes: list[tuple[int, Command]] = field(default_factory=list)
    controls: list[ControlRequest] = field(default_factory=list)
    usage: list[UsageCounted] = field(default_factory=list)  # From before its start, for fair share,
    mixes: list[MixLearned] = field(default_factory=list)  # and for packing.


class UniqueNames:
    """Traces and logs reuse ids. The second `train` becomes `train~2`."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}~{self._uses[wanted]}"
        self._uses[name] = 1
        return name
