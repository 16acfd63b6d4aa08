"""Which of a job's processes a signal is for."""

from __future__ import annotations

from . import ALL, SHELL, STEPS
from .processes import descendants, most_descendants, signal_each, signal_groups

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .step_desk import StepDesk


def deliver(number: int, target: str, members: list[int], desk: StepDesk | None) -> None:
    """The target may be a step's number. In a job that has no steps, the members stand for them."""
    if target == SHELL:
        signal_each(members, number)
    elif desk is None:
        signal_groups(set(members), number)
    else:
        desk.signal(number, int(target) if target.isdigit() else None)
        if target == ALL:
            starters = desk.starters()  # They would pass it on a second time.
            signal_each(
                [pid for pid, group in descendants().items() if group in members and pid not in starters], number
            )


def addressed(target: str, members: list[int], desk: StepDesk) -> list[int]:
    """Those whose handlers show that the job is ready for its signal."""
    tasks = [] if target == SHELL else [pid for each in desk.starters(running=True) for pid in most_descendants(each)]
    return tasks if target == STEPS else members + tasks
