"""What queues, users and groups may be called, and how queue paths are put together."""

import re
from collections.abc import Iterator

from ..events.config import RECOVERY_QUEUE, ROOT

WILDCARD = "*"

QUEUE_NAME = re.compile(r"[A-Za-z0-9_:#/@-]{1,64}")
QUEUE_PATH = re.compile(rf"{QUEUE_NAME.pattern}(?:\.{QUEUE_NAME.pattern})*")
USER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_:#/.@-]*\$?")
GROUP_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_:.-]*")

QUEUE_NAME_RULE = "use 1 to 64 letters, digits and _ : # / @ -"
USER_NAME_RULE = "start with a letter or _ and go on with letters, digits and _ : # / . @ -"
GROUP_NAME_RULE = "start with a letter or _ and go on with letters, digits and _ : . -"


def is_full_path(name: str) -> bool:
    return name == ROOT or name.startswith("root.")


def queue_path(name: str) -> str:
    """For a name that someone typed, of which `root.` may be left out."""
    path = name.lower()
    return path if is_full_path(path) else f"{ROOT}.{path}"


def is_reserved(path: str) -> bool:
    """Whether a lower-case path is the recovery queue or lies below it."""
    return path == RECOVERY_QUEUE or path.startswith(RECOVERY_QUEUE + ".")


def upwards(path: str) -> Iterator[str]:
    """The path itself, then each ancestor up to root."""
    while path:
        yield path
        path = path.rpartition(".")[0]
