"""What a request to requeue, or to cancel some elements, comes to. `spool.Orders` has the form."""

from collections.abc import Sequence

from ...events.commands import CANCELLED, NO_INDEX, SUCCEEDED
from ...events.events import Stop
from ...state.model import Job
from ...store.spool_files import LAUNCH
from ..port import Unavailable
from ..read_only import ReadOnlyState
from . import steps
from .job import Conflict, LocalJob
from .retention import KEPT_COMMAND_DAYS
from .spool import CANCELLED_ELEMENT


def to_cancel(job: LocalJob, state: ReadOnlyState, indexes: Sequence[int]) -> dict[int, int]:
    record = _record(job, state, "cancel part of")
    return {index: CANCELLED_ELEMENT for index in indexes if index not in record.ended}


def to_requeue(job: LocalJob, state: ReadOnlyState, indexes: Sequence[int | None]) -> dict[int, int]:
    """None is the job itself, or of an array the elements that ended badly."""

    def refused(why: str, index: int | None = None) -> Conflict:
        return Conflict(f"cannot requeue job {job.label(index)}: {why}")

    if job.ticket.spec.terminal:
        raise refused("it belongs to a terminal, and runs once")
    if job.ticket.spec.runs_once:
        raise refused("it was submitted to run once, with --no-requeue")
    is_batch = job.ticket.spec.batch is not None
    is_kept = is_batch and job.has_launch and job.folder.has(LAUNCH)
    if job.cancelled and is_kept and job.result is None:
        raise refused("it is being cancelled")
    if job.cancelled and not is_kept:
        raise refused("it was cancelled, which deletes its command; submit it again")
    if job.result is not None and job.result.status == SUCCEEDED and not is_kept:
        raise refused("it succeeded, and its command is deleted; submit it again")
    if not job.has_launch:
        raise refused(f"its command is no longer kept ({KEPT_COMMAND_DAYS} days at most); submit it again")
    if job.result is not None and job.hindrance:
        raise Unavailable(f"the end of job {job.name} is not yet recorded: {job.hindrance}")
    record = _record(job, state, "requeue")
    named = [index for index in indexes if index is not None] if job.is_array else [NO_INDEX]
    if job.is_array and None in indexes:
        named += sorted(index for index, end in record.ended.items() if end.outcome.status != SUCCEEDED)
    if not named:
        raise refused("none of its elements has ended badly")
    # The rest of a cancelled array stays so, though its folder will no longer say that.
    attempts = {
        index: CANCELLED_ELEMENT
        for index, end in record.ended.items()
        if job.cancelled and end.outcome.status == CANCELLED
    }
    for index in named:
        if index in record.ended:
            attempts[index] = record.ended[index].last_started + 1
        elif index not in job.runs or index not in record.live:
            raise refused("it is queued already", index)
        elif is_batch and (
            record.live[index].stop is Stop.REQUEUE or record.live[index].number > job.runs[index].number
        ):
            continue  # It is on its way back, as when each of its tasks asks.
        elif record.live[index].stop is not None:
            raise refused("it is being stopped", index)
        else:
            attempts[index] = record.live[index].number + 1
    return attempts


def _record(job: LocalJob, state: ReadOnlyState, action: str) -> Job:
    if job.is_stand_in or (record := steps.own_job(state, job.ticket)) is None:
        raise Conflict(f"cannot {action} job {job.name}: the service no longer has all of it; submit it again")
    return record
