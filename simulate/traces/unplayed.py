"""The jobs of a play that did not run to their end, and why."""

from collections.abc import Collection
from dataclasses import dataclass, field

_NAMES_SHOWN = 3
_UNFINISHED = ("rejected", "failed", "withdrawn", "stuck", "deadlocked")


@dataclass(slots=True)
class Unplayed:
    rejected: dict[str, str] = field(default_factory=dict)  # With the reason.
    failed: list[str] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)
    deadlocked: list[str] = field(default_factory=list)  # Stuck, and holding part of a gang.
    halted: list[str] = field(default_factory=list)  # Those of the stuck that are held, or whose queue is paused.
    cut: list[str] = field(default_factory=list)  # Stopped at their queue's time limit. They count as finished.
    awaiting: list[str] = field(default_factory=list)  # Those of the stuck that wait for another job.

    def among(self, names: Collection[str]) -> "Unplayed":
        lists = (self.failed, self.withdrawn, self.stuck, self.deadlocked, self.halted, self.cut, self.awaiting)
        rejected = {name: reason for name, reason in self.rejected.items() if name in names}
        return Unplayed(rejected, *([name for name in listed if name in names] for listed in lists))

    def counts(self) -> dict[str, int]:
        return {kind: len(getattr(self, kind)) for kind in _UNFINISHED}

    def describe(self) -> list[str]:
        lines = []
        if self.rejected:
            name, reason = next(iter(self.rejected.items()))
            lines.append(f"Rejected: {len(self.rejected):,}. The first is {name}: {reason}.")
        if self.cut:
            lines.append(f"Stopped at the time limit that their queue gave them: {_some_of(self.cut)}.")
        if self.failed:
            lines.append(f"Failed because their gang timed out: {_some_of(self.failed)}.")
        if self.withdrawn:
            lines.append(f"Withdrawn while they waited: {_some_of(self.withdrawn)}.")
        if self.deadlocked:
            lines.append(
                f"Stuck for good with part of their gang: {_some_of(self.deadlocked)}. "
                "The queue property `muster.gang.admission: atomic` prevents that."
            )
        if self.halted:
            lines.append(f"Still held, or in a paused queue, at the end: {_some_of(self.halted)}.")
        if self.awaiting:
            lines.append(f"Still waiting for a dependency at the end: {_some_of(self.awaiting)}.")
        explained = {*self.halted, *self.awaiting}
        if stuck := [name for name in self.stuck if name not in explained]:
            cause = "partial gangs hold the room" if self.deadlocked else "a quota or limit may be too small for them"
            lines.append(f"Still waiting when nothing more could happen: {_some_of(stuck)}; {cause}.")
        return lines


def _some_of(names: list[str]) -> str:
    return f"{len(names):,} ({', '.join(names[:_NAMES_SHOWN])}{', ...' if len(names) > _NAMES_SHOWN else ''})"
