"""What is better heard at submission than after hours in the queue.

None is an error, since an earlier job may make what is missing.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress

from ..events.errors import quoted
from ..managers.local.output_patterns import differs_by_element
from ..managers.local.spec import JobSpec, MemberGroup
from ..replay.wording import listed
from .output import printable

_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_SCRIPT_BYTES = 1 << 16
_DIRECTIVES_NAMED = 12
_OR_SBATCH = ", or use sbatch (see `muster slurm install`)"


def doubts(spec: JobSpec, runs_here: bool) -> list[str]:
    """What is missing from this machine says nothing of another."""
    found = [_directives_doubt(spec, group) for group in spec.groups]
    for pattern in filter(None, (spec.output, spec.error)):
        if spec.array and not differs_by_element(pattern):
            found.append(f"every element will write to {pattern}: put %a in the name for a file each")
    if spec.signal_seconds >= spec.time_limit_seconds > 0:
        found.append(f"{spec.signal} will come as soon as it starts: give it less notice than the time limit")
    return list(dict.fromkeys(filter(None, (*(_missing(spec) if runs_here else ()), *found))))


def _missing(spec: JobSpec) -> Iterator[str]:
    if not os.path.isdir(spec.directory):
        yield f"there is no directory {spec.directory}"
        return
    yield from (_command_doubt(spec, group) for group in spec.groups)
    for pattern in (spec.output, spec.error):
        if not os.path.isdir(os.path.join(spec.directory, folder := os.path.dirname(pattern.partition("%")[0]))):
            yield f"there is no folder {folder} for {pattern}: the job fails unless it is made first"


def _program(spec: JobSpec, group: MemberGroup, word: str) -> str | None:
    search = [os.path.join(spec.directory, entry) for entry in os.get_exec_path(spec.env | group.env)]
    return shutil.which(os.path.join(spec.directory, word) if "/" in word else word, path=os.pathsep.join(search))


def _command_doubt(spec: JobSpec, group: MemberGroup) -> str:
    program = group.command[0]
    if _program(spec, group, program):
        return ""
    if os.path.isfile(beside := os.path.join(spec.directory, program)):
        fixes = ["write it with ./ in front"] * ("/" not in program)
        fixes += ["make it executable (chmod +x)"] * (not os.access(beside, os.X_OK))
        return f"{quoted(program)} cannot be run: {' and '.join(fixes)}"
    return f"there is no command {quoted(program)}" + (": for a line of shell, use sh -c" if " " in program else "")


def _directives_doubt(spec: JobSpec, group: MemberGroup) -> str:
    """The script is the program, or an interpreter's first argument, perhaps inside a line of shell."""
    words = list(group.command)
    if os.path.basename(words[0]) in _SHELLS and words[1:2] == ["-c"]:
        words = " ".join(words[2:3]).split()
    for word in [word for word in words if not word.startswith("-")][:2]:
        if found := sbatch_directives(_program(spec, group, word) or os.path.join(spec.directory, word)):
            return _ignored(word, found)
    return ""


def script_hint(path: str) -> str:
    """For one who gives a script as to `sbatch`. It ends a message."""
    return f"; {printable(_ignored(path, found))}" if (found := sbatch_directives(path)) else ""


def _ignored(script: str, directives: list[str]) -> str:
    named = listed(directives, _DIRECTIVES_NAMED)
    return f"the #SBATCH lines of {script} are ignored ({named}): give them as options of `muster submit`{_OR_SBATCH}"


def sbatch_directives(path: str) -> list[str]:
    """What follows each `#SBATCH`, if it is a file."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as script:
                lines = script.read(_SCRIPT_BYTES).split(b"\n")
            found = (line.removeprefix(b"#SBATCH") for line in lines if line.startswith(b"#SBATCH"))
            return [text for each in found if (text := each.decode(errors="replace").partition(" #")[0].strip())]
    return []
