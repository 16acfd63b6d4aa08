"""What to tell someone who lacks an optional dependency."""

import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec

from ..events.errors import MusterError


def missing_extra(extra: str, needed_by: str) -> MusterError:
    """The command names this Python and the libraries themselves, so it works in any folder and needs no checkout."""
    listed = (line.partition(";") for line in requires("muster-scheduler") or ())
    libraries = [library.strip() for library, _, marker in listed if marker.strip() == f'extra == "{extra}"']
    python = sys.executable
    installer = [python, "-m", "pip", "install"] if find_spec("pip") else ["uv", "pip", "install", "--python", python]
    return MusterError(f"{needed_by} needs the {extra} extra: run `{shlex.join(installer + libraries)}`")
