"""The duty of a container's first process: every orphan becomes its child, and stays a zombie until it is waited for.

The service cannot do that itself, since it would take the exit statuses of its own children from those who await them.
"""

import os
import signal

_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def fork_if_init() -> None:
    """As process 1, returns only in a child. The parent reaps, passes signals on, and exits as that child does."""
    if os.getpid() != 1:
        return
    awaited = {signal.SIGCHLD, *_PASSED_ON}
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if not (service := os.fork()):
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
        return
    while True:
        if (number := signal.sigwait(awaited)) in _PASSED_ON:
            os.kill(service, number)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == service:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)
