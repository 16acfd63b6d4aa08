"""Which finished jobs leave the spool, and how long their commands stay."""

from collections import Counter
from collections.abc import Callable

from ...events.commands import SUCCEEDED
from .job import LocalJob

KEPT_COMMAND_DAYS = 7
KEPT_SCRIPT_MINUTES = 5  # However it ended, as in Slurm.


def may_be_requeued(job: LocalJob, now: int) -> bool:
    """A command holds secrets, so it is kept only for work that somebody still wants and that is not done."""
    if job.result is None:
        return True
    if job.ticket.spec.runs_once:
        return False
    if job.result.status == SUCCEEDED or job.cancelled:
        return job.ticket.spec.batch is not None and now < job.result.at + KEPT_SCRIPT_MINUTES * 60_000
    return now < job.result.at + KEPT_COMMAND_DAYS * 86_400_000


def take_excess(
    finished: dict[LocalJob, None], weight: Callable[[LocalJob], int], most: int, last_number: int
) -> list[LocalJob]:
    """The oldest of whoever has most, so that one user's sweep or flood of output costs the others nothing.

    The job with the last number stays, or that number could be given again if the log were lost.
    """
    shares: Counter[int] = Counter()
    for job in finished:
        shares[job.ticket.submitter.uid] += weight(job)
    taken = []
    while shares.total() > most:
        [(uid, _)] = shares.most_common(1)
        theirs = (job for job in finished if job.ticket.submitter.uid == uid and last_number not in job.numbers)
        if (oldest := next(theirs, None)) is None or oldest is next(reversed(finished)):
            break  # Its submitter has had no chance to look.
        del finished[oldest]
        shares[uid] -= weight(oldest)
        taken.append(oldest)
    return taken
