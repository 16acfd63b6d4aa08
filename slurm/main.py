"""The entry point of every command. Each is a module of its name, with a `main`."""

import io
import os
import sys
from contextlib import suppress

from ..events.errors import MusterError
from .messages import SlurmError, say

COMMANDS = ("sbatch", "squeue", "scancel", "sacct", "sinfo", "scontrol", "srun", "salloc")
_INTERRUPTED, _READER_GONE = 130, 141  # As a shell reports SIGINT and SIGPIPE.


def run(name: str, arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _forget_coerced_locale()
    try:
        status: int = __import__(f"{__package__}.{name}", fromlist=["main"]).main(arguments)
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except MusterError as error:
        say(f"error: {error}")
        return error.status if isinstance(error, SlurmError) else 1
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python would complain again as it flushes on exit.
        if isinstance(error, BrokenPipeError):
            return _READER_GONE
        say(f"error: {error}")
        return 1


def _forget_coerced_locale() -> None:
    """In the C locale Python sets LC_CTYPE for itself, which a job must not inherit."""
    if "LC_CTYPE" in os.environ:
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            if b"\0LC_CTYPE=" not in b"\0" + file.read():
                del os.environ["LC_CTYPE"]
