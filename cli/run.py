"""`muster run`."""

import os
import signal
import sys
from contextlib import suppress
from typing import Any

import click
from msgspec.structs import replace

from ..client.calls import Description, JobCalls
from ..client.run_session import RunSession, ending_of, own_shell
from ..client.run_terminal import fill_closed_streams
from ..client.run_waiting import Rendezvous
from ..client.specs import with_surroundings
from ..events.errors import MusterError
from .client import Client, client_options
from .job_options import command_spec, resource_options
from .job_wording import queue_limit_note
from .output import print_note, time_cell

# A shell says nothing of these either.
_QUIET_SIGNALS = (signal.SIGINT, signal.SIGPIPE)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@resource_options
@client_options
def run(client: Client, command: tuple[str, ...], **options: Any) -> None:
    """Wait for room, then run a command, or your shell, in this terminal.

    It is a job like any other, with its own GPUs. The room is freed when the command ends, or when this terminal
    or this process goes. The exit status is the command's.

    \b
    Examples:
      muster run --gpu 1 --time-limit 2h
      muster run --gpu 1 -- python evaluate.py < cases.txt | tee scores.txt
    """
    if client.data is None:
        raise click.UsageError("a terminal can be lent only on the service's machine: use --data, not --url")
    if sys.platform != "linux":
        raise MusterError("`muster run` needs Linux")
    fill_closed_streams()
    spec = with_surroundings(command_spec(command or (own_shell(),), options), print_note)
    rendezvous = Rendezvous()
    job = JobCalls(client).submit(replace(spec, terminal=rendezvous.name))
    if not spec.time_limit_seconds and (note := queue_limit_note(job)):
        print_note(note)
    line = rendezvous.wait(client, job, _why)
    if line and not command and os.isatty(0):
        print_note(f"this shell is job {job['name']}: leave it to free the room")
    code, message = ending_of(client, job, RunSession(line).run() if line else None)
    if _needs_saying(code, message):
        with suppress(OSError):  # The terminal may have gone.
            print_note(f"job {job['name']} ended: {message}")
    sys.exit(code)


def _why(job: Description) -> tuple[str, str]:
    if not job["reason"]:
        return "", ""
    start = f" Estimated start: {time_cell(job['estimated_start'])}." if job["estimated_start"] else ""
    return job["reason"]["code"], f"job {job['name']} waits in {job['queue']}. {job['reason']['text']}{start}"


def _needs_saying(code: int, message: str) -> bool:
    """The command's own status speaks for itself, and one that could not start has said so."""
    if message.startswith("member 0 got signal"):
        return code - 128 not in _QUIET_SIGNALS
    return bool(message) and not message.startswith("member 0 ")
