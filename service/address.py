"""Where clients find a service: its socket, its tokens and the prefix of its routes. Cheap to import."""

import os
import re
from pathlib import Path

from ..events.errors import MusterError
from .places import MACHINE_FOLDER, nearest_folder, own_folder
from .places import PREFIX as PREFIX
from .places import SOCKET_FILE as SOCKET_FILE
from .places import socket_path as socket_path

OWNERS_GROUP_VERSION = "muster.internal/v1"  # The API server passes this group on to the owners' port.
OWNERS_PREFIX = f"/apis/{OWNERS_GROUP_VERSION}/answers"
LAG_HEADER = "Muster-Lag-Seconds"  # From a replica of a shared log: how old its answer may be.
SHARED_FOLDER = Path(MACHINE_FOLDER)
TOKEN_FILE = "token"
READ_TOKEN_FILE = "read-token"
MIN_TOKEN_LENGTH = 16
MAX_TOKEN_LENGTH = 1024


def own_data_dir() -> Path:
    return Path(own_folder())


def nearest_data_dir() -> Path:
    return Path(nearest_folder(str(SHARED_FOLDER)))


def other_shared_service(folder: Path) -> Path | None:
    """The machine's shared folder, if it is not this one and has a socket."""
    return SHARED_FOLDER if folder != SHARED_FOLDER and os.path.exists(SHARED_FOLDER / SOCKET_FILE) else None


def is_namespace(text: str) -> bool:
    return re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text) is not None


def checked_token(text: str, source: str) -> str:
    token = text.strip()
    if not MIN_TOKEN_LENGTH <= len(token) <= MAX_TOKEN_LENGTH or not all("!" <= char <= "~" for char in token):
        raise MusterError(
            f"{source} holds no usable token: it needs {MIN_TOKEN_LENGTH} to {MAX_TOKEN_LENGTH} "
            "ASCII characters with no spaces"
        )
    return token


def read_token(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return checked_token(file.read(2 * MAX_TOKEN_LENGTH), str(path))
    except OSError as error:
        raise MusterError(f"cannot read the token in {path}: {error.strerror}") from None
