"""`muster jobs`, `cancel` and `wait`."""

import sys
import time
from typing import Any

import click

from ..events.durations import format_duration, parse_duration
from ..events.errors import MusterError
from ..events.quantities import format_resources
from .client import Client, client_options, segment
from .options import json_option
from .output import print_json, print_table, printable
from .patience import patiently

RECENT_JOBS = 20
HOLD_SECONDS = 30  # How long the service may hold back an answer until there is news.
EXIT_STILL_GOING = 75

_HEADER = ("NAME", "USER", "QUEUE", "STATUS", "MEMBERS", "RESOURCES", "TIME", "EXIT", "POSITION", "START", "REASON")


def job_path(name: str) -> str:
    if not name.strip("."):
        raise click.UsageError("give a job's name, as `muster jobs` lists them")
    return f"/jobs/{segment(name)}"


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--all", "-a", "show_all", is_flag=True, help=f"All finished jobs, not only the last {RECENT_JOBS}.")
@client_options
@json_option
def jobs(client: Client, names: tuple[str, ...], show_all: bool, as_json: bool) -> None:
    """List jobs, with why each waiting one waits and when it may start.

    \b
    Examples:
      muster jobs
      muster jobs train --json
      muster jobs --json | jq -r '.[] | select(.status == "failed") | .name'
    """
    found = [client.get(job_path(name)) for name in names] or client.get("/jobs")
    if as_json:
        print_json(found)
        return
    finished = sorted((job for job in found if job["ended_at"]), key=lambda job: job["ended_at"])
    hidden = set() if show_all or names else {job["id"] for job in finished[:-RECENT_JOBS]}
    print_table(_HEADER, [_row(job) for job in found if job["id"] not in hidden])
    if hidden:
        click.echo(f"Older finished jobs: {len(hidden)}; --all shows them.", err=True)


def _row(job: dict[str, Any]) -> list[object]:
    waiting = job["status"] == "queued"
    start = (job["estimated_start"] or "unknown") if waiting else job["started_at"] or "-"
    return [
        job["name"],
        job["user"],
        job["queue"],
        job["status"],
        job["members"],
        format_resources(job["resources"]),
        "-" if job["run_seconds"] is None else format_duration(round(job["run_seconds"]) * 1000),
        "-" if job["exit_code"] is None else job["exit_code"],
        job["position"] or "-",
        f"{start[:19]}Z" if start.endswith("Z") else start,
        job["reason"]["text"] if job["reason"] else job["message"],
    ]


@click.command()
@click.argument("name")
@client_options
@json_option
def cancel(client: Client, name: str, as_json: bool) -> None:
    """Take a job out of its queue, or stop it: TERM, its grace period, then KILL.

    It returns once the job has ended. The cancellation holds even if you do not wait for that.

    \b
    Example:
      muster cancel train
    """
    job = client.post(f"{job_path(name)}/cancel")
    already = "had already ended: it " if job["ended_at"] else ""
    job = _until_ended(client, job)
    if as_json:
        print_json(job)
    else:
        click.echo(printable(f"{job['name']} {already}{_fate(job)}"))


@click.command()
@click.argument("name")
@click.option("--timeout", metavar="SPAN", help=f"Give up after this long, with status {EXIT_STILL_GOING}.")
@client_options
@json_option
def wait(client: Client, name: str, timeout: str | None, as_json: bool) -> None:
    """Wait for a job to end, and exit with its status.

    That is 0, or the status of the first member to fail (128 + N for signal N); 124 if it reached its time
    limit, 125 if it was lost, and 143 if it was cancelled. It goes on waiting through a restart of the service.

    \b
    Examples:
      muster wait train && ./publish.sh
      muster wait train --timeout 10m
    """
    try:
        seconds = float("inf") if timeout is None else parse_duration(timeout) / 1000
    except MusterError as error:
        raise click.BadParameter(str(error), param_hint="--timeout") from None
    job = _until_ended(client, client.get(job_path(name), wait=0), seconds)
    if as_json:
        print_json(job)
    else:
        click.echo(printable(f"{job['name']} {_fate(job)}"))
    sys.exit(job["exit_code"] if job["ended_at"] else EXIT_STILL_GOING)


def _until_ended(client: Client, job: dict[str, Any], seconds: float = float("inf")) -> dict[str, Any]:
    path, deadline = job_path(job["id"]), time.monotonic() + seconds  # By id: its name may soon be another job's.
    while not job["ended_at"] and (left := deadline - time.monotonic()) > 0:
        job = patiently(lambda: client.get(path, wait=min(max(deadline - time.monotonic(), 0), HOLD_SECONDS)), left)
    return job


def _fate(job: dict[str, Any]) -> str:
    if not job["ended_at"]:
        return f"is still {job['status']}."
    fates = {"succeeded": "succeeded.", "cancelled": "was cancelled.", "timed-out": "reached its time limit."}
    return fates.get(job["status"], f"failed: {job['message']}.")
