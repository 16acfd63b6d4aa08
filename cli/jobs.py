"""`muster jobs`."""

from collections.abc import Sequence

import click

from ..client.calls import Description, JobCalls, JobQuery, is_array, number_of
from .client import Client
from .job_filters import filter_options, jobs_argument
from .job_wording import cancellation_cause, counts_text, limit_text, seconds_text
from .options import json_option
from .output import print_json, print_table, resources_cell, time_cell
from .through_cluster import owner_options

RECENT_JOBS = 20

_HEADER = ("NAME", "USER", "QUEUE", "STATUS", "MEMBERS", "RESOURCES", "START", "TIME")


@click.command()
@jobs_argument
@click.option("--all", "-a", "show_all", is_flag=True, help=f"All finished jobs, not only the last {RECENT_JOBS}.")
@click.option("--elements", "-e", is_flag=True, help="A line for each element of an array.")
@filter_options
@owner_options
@json_option
def jobs(
    client: Client, words: tuple[str, ...], among: JobQuery, show_all: bool, elements: bool, as_json: bool
) -> None:
    """List jobs, with why each waiting one waits and when it may start.

    A queued job's status has its position in its queue, and its START is an estimate. A failed one's has its exit
    status. The reason for either is on the line below. One that is held, or waits in a paused queue, shows as that.
    TIME is how long it has run, out of its limit if it has one. An array is one line, with counts of its elements.
    --since leaves out what ended before then. On a cluster, a job is an application.

    \b
    Examples:
      muster jobs
      muster jobs train 17 --json
      muster jobs --user ann --status queued,running
      muster jobs sweep --elements --status failed
      muster jobs --kubernetes
    """
    found = JobCalls(client).select(words, among, elements)
    if as_json:
        print_json(found)
        return
    finished = sorted((job for job in found if job["ended_at"]), key=lambda job: job["ended_at"])
    hidden = set() if show_all or words or among.given else set(map(id, finished[:-RECENT_JOBS]))
    print_jobs([job for job in found if id(job) not in hidden])
    if hidden:
        click.echo(f"Older finished jobs: {len(hidden)}; --all shows them.", err=True)


def print_jobs(shown: Sequence[Description]) -> None:
    header, rows = list(_HEADER), [_row(job) for job in shown]
    if any(job.get("namespaces") for job in shown):
        header.insert(1, "NAMESPACE")
        for row, job in zip(rows, shown, strict=True):
            row.insert(1, ",".join(job["namespaces"]) or "-")
    if any(job.get("number") for job in shown):  # Last, so that scripts find the other columns where they were.
        header.append("NUMBER")
        for row, job in zip(rows, shown, strict=True):
            row.append(number_of(job))
    notes = [_note(job) for job in shown]
    for line in reversed(range(1, len(shown))):  # An array's waiting elements have one reason, which is given once.
        if shown[line]["reason"] and (shown[line]["id"], notes[line]) == (shown[line - 1]["id"], notes[line - 1]):
            notes[line] = ""
    print_table(header, rows, dict(enumerate(notes)))


def status_cell(job: Description) -> str:
    waiting = job["status"] == "queued"
    detail = f"#{job['position']}" if job["position"] else job["exit_code"] if job["status"] == "failed" else None
    halt = "held" if job.get("held") else "paused" if waiting and job.get("paused_queue") else ""
    if halt and not waiting:
        detail, halt = halt, ""
    return halt or (job["status"] if detail is None else f"{job['status']} ({detail})")


def _row(job: Description) -> list[object]:
    name, waiting = job.get("title") or job["name"], job["status"] == "queued"
    start = job["estimated_start"] if waiting else job["started_at"]
    ran = "-" if job["run_seconds"] is None else seconds_text(round(job["run_seconds"]))
    limit = "" if is_array(job) else limit_text(job)  # An array's limit is for each element.
    return [
        name if job.get("index") is None else f"{name}_{job['index']}",
        job["user"] or "-",
        job["queue"] or "-",
        status_cell(job),
        job["members"],
        resources_cell(job["resources"]),
        time_cell(start) if start else "unknown" if waiting else "-",
        f"{ran}/{limit}" if limit else ran,
    ]


def _note(job: Description) -> str:
    reason: str = job["reason"]["text"] if job["reason"] else cancellation_cause(job)
    if is_array(job):
        return f"Array {job['array']['spec']}: {counts_text(job)}. {reason[:1].upper()}{reason[1:]}".rstrip()
    return reason or (job["message"] if job["status"] == "failed" else "")
