"""The files that put the commands on a user's PATH."""

import os
import shlex
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from ..events.errors import MusterError
from .main import COMMANDS

_ROOT = Path(__file__).parents[1]
_MARK = "# Written by `muster slurm install`."
_LONGEST_SHEBANG = 127
# Without site-packages and the user's PYTHON* variables, Python starts sooner and no active environment can break it.
_FLAGS = "-ESP"
# The package is made by hand, since it is not on the path, and its own __init__ is slow.
_PROGRAM = """\
import sys

package = sys.modules["muster"] = type(sys)("muster")
package.__path__ = [{root!a}]
from muster.slurm.main import run

sys.exit(run("{name}", sys.argv[1:]))
"""


def install_commands(folder: Path) -> None:
    """All of them or, if a name is taken by anything else, none."""
    if taken := [name for name in COMMANDS if os.path.lexists(folder / name) and not is_launcher(folder / name)]:
        raise MusterError(f"{folder} already has {', '.join(taken)}, not written by Muster: choose another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in COMMANDS:
            _write(folder / name, _launcher(name))
            # This leaves its modules compiled, for users who may not write to Muster's folder.
            subprocess.run([sys.executable, _FLAGS, folder / name, "--version"], capture_output=True)
    except OSError as error:
        raise MusterError(f"cannot install in {folder}: {error.strerror}") from None


def closed_to_others(folder: Path) -> Path | None:
    """A folder that would keep other users from running the commands in `folder`, if they can reach that."""

    def first_closed(path: Path) -> Path | None:
        return next((each for each in (*reversed(path.parents), path) if not each.stat().st_mode & stat.S_IXOTH), None)

    needed = (Path(sys.executable), Path(sys.executable).resolve(), _ROOT)
    return None if first_closed(folder) else next(filter(None, map(first_closed, needed)), None)


def is_launcher(path: Path) -> bool:
    try:
        if path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(4096).split(b"\n")[1:2] == [_MARK.encode()]
    except OSError:
        return False


def _launcher(name: str) -> str:
    head = f"#!{sys.executable} {_FLAGS}\n{_MARK}"
    if len(os.fsencode(head.partition("\n")[0])) > _LONGEST_SHEBANG or len(sys.executable.split()) > 1:
        # The kernel cannot take such a path. The shell runs this line, and Python sees a string.
        head = f"#!/bin/sh\n{_MARK}\n''':'\nexec {shlex.quote(sys.executable)} {_FLAGS} \"$0\" \"$@\"\n'''"
    return f"{head}\n{_PROGRAM.format(root=str(_ROOT), name=name)}"


def _write(path: Path, text: str) -> None:
    """In one step, since a job may be running the old one."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(os.fsencode(text))
        draft.chmod(0o755)
        draft.replace(path)
