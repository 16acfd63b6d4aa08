"""Runs one job's members and records how they ended, whether or not the service is alive.

`run_supervisor.py` is the program. It starts for every job, so this folder uses the standard library only, and of
that nothing slow to import, such as `json`, `re`, `enum` or `collections`. This file has the words that the
service and a supervisor share.
"""

CANCEL, PREEMPT, REQUEUE = b"c", b"p", b"r"
SIGNAL_REQUEST = b"\n!%d %b\n"  # Its number, and its target in capitals: the requests above are small letters.
STEPS, SHELL, ALL = "steps", "shell", "all"
SCRIPT_STEP = -1
RUNNING = "running"
SUCCEEDED, FAILED, CANCELLED, TIMED_OUT, PREEMPTED = "succeeded", "failed", "cancelled", "timed-out", "preempted"
EXIT_TIMED_OUT, EXIT_LOST, EXIT_CANNOT_RUN, EXIT_NOT_FOUND, EXIT_KILLED, EXIT_STOPPED = 124, 125, 126, 127, 137, 143

Verdict = tuple[str, int, str]  # Status, exit code, message. The message is logged: it never quotes the command.
CANCELLED_VERDICT = (CANCELLED, EXIT_STOPPED, "it was cancelled")
PREEMPTED_VERDICT = (PREEMPTED, EXIT_STOPPED, "it was preempted")
REQUEUED_VERDICT = (PREEMPTED, EXIT_STOPPED, "it was requeued")
UNKNOWN_VERDICT = (FAILED, EXIT_LOST, "the record of how it ended is damaged")
# In messages, which are all that the log has to tell these failures apart.
EXITED, GOT_SIGNAL, COULD_NOT, OUT_OF_MEMORY = (
    " exited with status ",
    " got signal ",
    " could not ",
    "ran out of memory",
)
