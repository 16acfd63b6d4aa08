"""The limit on open files. The service keeps one open for each running job."""

import resource
from contextlib import suppress

from ..port import Unavailable

# Jobs get this back: a program that uses select() fails on high descriptors, and some close each one up to the limit.
ORIGINAL_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)[0]

_OWN_FILES = 32  # The log, the sockets, and the pipes of a launch.
_FILES_PER_CONNECTION = 16  # So a sixteenth of the limit is kept for callers.


def raise_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # A hard limit may be more than the kernel gives anyone.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def require_one_more(running: int) -> None:
    """Jobs must not take the last, or nobody could connect to cancel one."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if running >= (most := max(limit - _OWN_FILES - limit // _FILES_PER_CONNECTION, 1)):
        raise Unavailable(f"the service may open {limit} files, enough for {most} running jobs: raise its ulimit -Hn")
