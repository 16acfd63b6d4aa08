"""`sbatch`: queue a script."""

from __future__ import annotations

import binascii
import os
import re

from .arguments import Options
from .indexes import format_indexes, parse_array
from .job_options import layered, syntax_of
from .job_request import forecast, job_spec, noted
from .link import Declined, Link
from .messages import SlurmError, print_lines, say
from .scripts import directives_of, find_script, foreign_directive, read_script

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main(arguments: list[str]) -> int:
    syntax = syntax_of("sbatch")
    typed, operands = syntax.parse(arguments)
    script, path, title = _script(dict(typed).get("wrap"), operands)
    options = layered("sbatch", syntax, directives_of(script, path or "standard input", syntax), typed)
    if "ignore-pbs" not in options and (mark := foreign_directive(script)):
        say(f"warning: the {mark} lines are not read: write them as #SBATCH, or give --ignore-pbs")
    link = Link(submits=True)
    spec = job_spec(options, link, [title, *operands[1:]], title)
    spec["batch"]["script"] = binascii.b2a_base64(script, newline=False).decode()
    spec["env"] = {"TMPDIR": "/tmp", **spec["env"], "ENVIRONMENT": "BATCH"}
    spec["batch"]["variables"] = {**spec["batch"]["variables"], "HOSTNAME": "host"}
    if path:
        spec["batch"]["private_notes"]["command"] = noted([os.path.abspath(path), *operands[1:]])
    _add_array(spec, options.get("array", ""))
    _add_streams(spec, options)
    try:
        job = link.order("/jobs", {"job": spec, "dry_run": "test-only" in options})
    except Declined as refusal:
        raise SlurmError(f"Batch job submission failed: {refusal}") from None
    if "test-only" in options:
        say(forecast(job, spec))
        return 0
    if "quiet" not in options:
        print_lines([str(job["number"]) if "parsable" in options else f"Submitted batch job {job['number']}"])
    return _wait(link, job["number"]) if "wait" in options else 0


def _script(wrapped: str | None, operands: list[str]) -> tuple[bytes, str, str]:
    """Its text, its path if it has one, and the name that it gives the job."""
    if operands[:1] == [":"]:
        raise SlurmError("a heterogeneous job (:) is not supported: a job has one component")
    if wrapped is not None:
        if operands:
            raise SlurmError("give --wrap or a script, not both")
        return b"#!/bin/sh\n# From sbatch --wrap.\n\n" + os.fsencode(wrapped) + b"\n", "", "wrap"
    if not operands:
        return read_script(None), "", "sbatch"
    path = find_script(operands[0])
    return read_script(path), path, os.path.basename(path)


def _add_array(spec: dict[str, Any], text: str) -> None:
    if not text:
        return
    indexes, throttle = parse_array(text)
    spec["array"] = format_indexes(indexes) + f"%{throttle}" * bool(throttle)
    step = int(match[1]) if (match := re.search(": *([0-9]+)", text)) else 1
    facts = {"COUNT": len(indexes), "MIN": indexes[0], "MAX": indexes[-1], "STEP": step}
    spec["env"] |= {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}


def _add_streams(spec: dict[str, Any], options: Options) -> None:
    def path(name: str) -> str:
        return os.devnull if options.get(name, "").lower() == "none" else options.get(name, "")

    spec["output"] = path("output") or ("slurm-%A_%a.out" if "array" in spec else "slurm-%j.out")
    spec["error"], spec["batch"]["input"] = path("error"), path("input")


def _wait(link: Link, number: int) -> int:
    """The script's exit status, or the highest in an array. It is 1 if a signal ended it."""
    from .rows import fetch, script_step

    link.patient = True
    while not link.get(f"/jobs/%23{number}?wait=30")["ended_at"]:
        pass
    statuses = [0]
    for row in fetch(link, "status exit_code signal steps", jobs=[f"#{number}"], past=True):
        shell = script_step(row)
        failed = shell["signal"] or row["status"] not in ("succeeded", "cancelled")
        statuses.append(shell["exit_code"] or int(bool(failed)))
    return max(statuses)
