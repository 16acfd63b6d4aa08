"""The line in a batch script's error file that says why it was stopped, in the words that Slurm's users look for."""

import os
import time

from . import CANCELLED, OUT_OF_MEMORY, PREEMPTED_VERDICT, REQUEUED_VERDICT, TIMED_OUT, Verdict
from .plan import LaunchPlan
from .system import Ignoring, become_user, fork, signal

_WRITE_SECONDS = 2
_LOOK_SECONDS = 0.005
_CAUSES = {PREEMPTED_VERDICT: " DUE TO PREEMPTION", REQUEUED_VERDICT: " DUE TO JOB REQUEUE"}


def leave_stop_notice(plan: LaunchPlan, verdict: Verdict) -> None:
    """A child writes it with the user's rights. It is not awaited for long, since the file may be one that hangs."""
    *_, output, error = plan.members[0]
    if (cause := _cause(verdict)) is None or (file := error or output) is None:
        return
    job = f"JOB {plan.env.get('SLURM_JOB_ID')} ON {plan.env.get('SLURMD_NODENAME')}"
    line = f"slurmstepd: error: *** {job} CANCELLED AT {time.strftime('%Y-%m-%dT%H:%M:%S')}{cause} ***\n"
    with Ignoring(OSError):
        writer, deadline = fork(_append, plan, file[0], line), time.monotonic() + _WRITE_SECONDS
        while not os.waitpid(writer, os.WNOHANG)[0]:
            if time.monotonic() > deadline:
                return os.kill(writer, signal.SIGKILL)
            time.sleep(_LOOK_SECONDS)


def _cause(verdict: Verdict) -> str | None:
    """None if the script ended by itself."""
    status, _, message = verdict
    if OUT_OF_MEMORY in message:
        return " DUE TO OUT OF MEMORY (oom-kill)"
    return _CAUSES.get(verdict, {CANCELLED: "", TIMED_OUT: " DUE TO TIME LIMIT"}.get(status))


def _append(plan: LaunchPlan, path: str, line: str) -> None:
    if plan.user:
        become_user(*plan.user)
    flags = os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
    os.write(os.open(os.path.join(plan.directory, path), flags), line.encode())
