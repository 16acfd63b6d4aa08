"""What the commands print."""

import os
import sys

from ..events.errors import MusterError
from ..events.errors import printable as printable
from ..events.format import RELEASE

SLURM_RELEASE = "22.05.8"  # The one whose behaviour is followed. Tools choose their options by it.
VERSION = f"slurm {SLURM_RELEASE} (muster {RELEASE})"
CLUSTER = "muster"
DEFAULT_QOS = "normal"
BAD_OPTION = 255  # Slurm's status for an option of a job that it cannot read. Most other errors give 1.


class SlurmError(MusterError):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def say(text: str) -> None:
    if sys.stderr is not None:
        print(f"{os.path.basename(sys.argv[0])}: {printable(text)}", file=sys.stderr, flush=True)


def print_lines(lines: list[str]) -> None:
    """Users' text in them has already been made printable."""
    if lines and sys.stdout is not None:
        sys.stdout.write("\n".join(lines) + "\n")
        sys.stdout.flush()
