"""From options to the job that the service is asked for."""

from __future__ import annotations

import os
import sys
import time

from .arguments import Options
from .dependencies import dependency_terms
from .job_environment import LAUNCH_FACTS, job_environment
from .job_options import DEFAULT_NICE, MEMORY_OPTIONS, appends, warning_signal
from .link import Link
from .messages import BAD_OPTION, SlurmError
from .moments import format_moment, from_rfc3339, parse_moment, rfc3339
from .shape import JobShape, shape_of
from .values import mebibytes, minutes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KILL_WAIT_SECONDS = 30  # From TERM to KILL, as in Slurm.
_NOTE_CHARACTERS = 16_384
# The service keeps these for the listings, and does nothing else with them.
_NOTED = """account comment cpus-per-task exclude gpus gpus-per-node gpus-per-task gres mail-type mail-user mincpus
    nodelist ntasks-per-node qos wckey"""


def job_spec(options: Options, link: Link, command: list[str], title: str) -> dict[str, Any]:
    """All but its script and streams. `title` is its name if the options give none."""
    try:
        directory = os.path.normpath(os.path.join(os.getcwd(), options.get("chdir", "")))
    except OSError as error:
        raise SlurmError(f"the current directory cannot be used: {error.strerror}") from None
    shape = shape_of(options, link)
    batch = {
        **dependency_terms(options.get("dependency", ""), link),
        "keeps_waiting": not options.get("kill-on-invalid-dep", "no").lower().startswith("y"),
        "requeue": "no-requeue" not in options,
        "append": appends(options),
        "variables": LAUNCH_FACTS,
        "notes": _notes(options, shape),
        "private_notes": {"workdir": directory, "submit-line": noted([os.path.basename(sys.argv[0]), *sys.argv[1:]])},
    }
    spec = {
        "title": options.get("job-name") or title,
        "groups": [{"command": command, "resources": shape.resources}],
        "directory": directory,
        "env": job_environment(options, shape, link.folder),
        "umask": _umask(),
        "queue": _queue(options),
        "priority": int(options.get("priority", 0)) - _nice_of(options),
        "time_limit_seconds": 60 * minutes(options.get("time", "0")),
        "grace_seconds": KILL_WAIT_SECONDS,
        "hold": "hold" in options,
        "batch": batch,
    }
    if "begin" in options:
        spec["begin"] = rfc3339(parse_moment("--begin", options["begin"], ahead=True, status=BAD_OPTION))
    if "signal" in options:
        number, spec["signal_seconds"], for_shell = warning_signal(options["signal"])
        spec["signal"], batch["signal_target"] = str(number), "shell" if for_shell else "steps"
    return spec


def forecast(answer: dict[str, Any], spec: dict[str, Any]) -> str:
    """What --test-only says, from the answer to a dry run."""
    estimate = answer["estimated_start"]
    start = int(time.time()) if answer["starts_at_once"] else from_rfc3339(estimate) if estimate else 0
    cpus, queue = spec["groups"][0]["resources"]["vcore"] // 1000, answer["queue"].removeprefix("root.")
    return f"Job to start at {format_moment(start)} using {cpus} processors in partition {queue}"


def _nice_of(options: Options) -> int:
    return int(options["nice"] or DEFAULT_NICE) if "nice" in options else 0


def noted(words: list[str]) -> str:
    return " ".join(words).encode(errors="backslashreplace").decode()[:_NOTE_CHARACTERS]


def _queue(options: Options) -> str:
    """Slurm takes whichever of several can start the job first."""
    if len(queues := set(options.listed("partition"))) > 1:
        raise SlurmError(f"--partition={options['partition']} is not supported: a job waits in one queue, so name one")
    return queues.pop() if queues else ""


def _notes(options: Options, shape: JobShape) -> dict[str, str]:
    notes = {name: options[name] for name in _NOTED.split() if options.get(name)}
    notes |= {name: str(mebibytes(name, options[name])) for name in MEMORY_OPTIONS if name in options}
    if shape.tasks != 1:
        notes["ntasks"] = str(shape.tasks)
    if "exclusive" in options:
        notes["exclusive"] = "yes"
    return notes


def _umask() -> int:
    os.umask(umask := os.umask(0o077))
    try:
        return int(os.environ["SLURM_UMASK"], 8)
    except (KeyError, ValueError):
        return umask
