"""Which service a command means, and where its socket is. Paths are text, since importing pathlib is slow."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

PREFIX = "/muster/v1"
MACHINE_FOLDER = "/var/lib/muster"  # Where clients look for a service that the whole machine uses.
SOCKET_FILE = "muster.sock"
_MAX_SOCKET_PATH_BYTES = 100


def own_folder() -> str:
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "muster")


def nearest_folder(shared: str = MACHINE_FOLDER) -> str:
    """By what exists, not by what is running: a job must not go to another service while one restarts."""
    own = own_folder()
    return shared if os.path.isdir(shared) and not os.path.exists(own) else own


def chosen_url() -> str:
    """It wins over any folder that was not typed."""
    return os.environ.get("MUSTER_URL", "")


def chosen_folder() -> str:
    return os.environ.get("MUSTER_DATA") or nearest_folder()


@contextmanager
def socket_path(folder: str | os.PathLike[str]) -> Iterator[str]:
    """A name for the folder's socket that fits the kernel's limit, however deep the folder lies."""
    path = os.path.join(folder, SOCKET_FILE)
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES or not hasattr(os, "O_PATH"):
        yield path
        return
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_FILE}"
    finally:
        os.close(descriptor)
