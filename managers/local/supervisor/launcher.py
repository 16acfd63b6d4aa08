"""Reads the plan from standard input, and leaves two detached processes.

They are the supervisor, and above it a keeper, which inherits and kills the members if the supervisor dies. Both
hold the run's FIFO open, and that is their identity: it has a reader exactly as long as one of them lives, whatever
becomes of process ids. Requests to stop come through it.
"""

import os
import sys
import time

from . import EXIT_LOST, FAILED
from .cgroup import JobCgroup
from .plan import LaunchPlan, sync_folder_of
from .processes import groups_below, signal_groups
from .system import ENDING_SIGNALS, TERMINAL_SIGNALS, Ignoring, adopt_orphans, fork, signal
from .watch import KILL_AGAIN_SECONDS, Supervisor


def main() -> None:
    os.umask(0o077)
    try:
        plan = LaunchPlan(sys.stdin.buffer.read())
        cgroup = JobCgroup(plan.cgroup) if plan.cgroup else None
        plan.mark_started()
        try:
            sync_folder_of(plan.started_file)
            os.set_inheritable(plan.fifo, False)
            plan.copy_script()
            if cgroup:
                cgroup.create()
            fork(_keep, plan, cgroup)
        except OSError:
            if cgroup:
                cgroup.remove()
            os.unlink(plan.started_file)  # Nothing has run, so it may be tried again.
            raise
    except (OSError, ValueError, EOFError) as error:
        sys.exit(str(error))
    os._exit(0)


def _keep(plan: LaunchPlan, cgroup: JobCgroup | None) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    for number in (*ENDING_SIGNALS, *TERMINAL_SIGNALS):
        signal.signal(number, signal.SIG_IGN)
    adopt_orphans()
    os.waitpid(fork(_supervise, plan, cgroup), 0)
    with Ignoring(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                signal_groups(groups_below(), signal.SIGKILL)
                time.sleep(KILL_AGAIN_SECONDS)
    if not os.path.exists(plan.ended_file):
        if cgroup:
            cgroup.remove()
        plan.record((FAILED, EXIT_LOST, "its supervisor was killed"))


def _supervise(plan: LaunchPlan, cgroup: JobCgroup | None) -> None:
    adopt_orphans()
    Supervisor(plan, cgroup).run()
