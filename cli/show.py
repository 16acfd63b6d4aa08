"""`muster show`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from ..client.calls import Description, JobCalls, is_array, number_of
from ..events.resources import MEMORY, VCORE
from ..replay.wording import counted, listed, signed
from .client import Client, client_options
from .completion import job_names
from .job_filters import JOB
from .job_wording import counts_text, label, limit_text, remark, seconds_text
from .jobs import status_cell
from .options import json_option
from .output import print_json, print_lines, print_table, resources_cell, time_cell

_FAILED_SHOWN = 20
_BAD_ENDS = ("failed", "timed-out", "cancelled")
_AWAITED = {
    "success": "succeeds",
    "failure": "fails",
    "any": "ends",
    "start": "starts",
    "corresponding": "succeeds, element by element",
}
_UNITS = (("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10))


@click.command()
@click.argument("word", metavar="JOB", type=JOB, shell_complete=job_names)
@client_options
@json_option
def show(client: Client, word: str, as_json: bool) -> None:
    """Show a job, an array or an element: what it asked for, what it waits for, and each attempt with what it used.

    Peak memory and CPU are known once an attempt has ended.

    \b
    Examples:
      muster show train
      muster show 17_3 --json
    """
    job = JobCalls(client).details(word)
    if as_json:
        print_json(job)
        return
    facts = [(name, text) for name, text in _facts(job) if text]
    width = max(len(name) for name, _ in facts)
    print_lines(f"{name:<{width}}  {text}" for name, text in facts)
    if job["attempts"] and not is_array(job):
        print_lines([""])
        _print_attempts(job)
    if failed := job.get("failed"):
        total = sum(job["array"]["counts"].get(status, 0) for status in _BAD_ENDS)
        print_lines(["", f"{counted(total, 'element')} did not succeed:"])
        _print_failed(job, failed, total)


def _facts(job: Description) -> Iterator[tuple[str, object]]:
    yield "Job", number_of(job)
    yield "Name", job["name"] != number_of(job) and job["name"]
    yield "Title", job.get("title")
    yield "Id", job["id"]
    yield "User", job["user"]
    yield "Queue", job["queue"]
    yield "Status", status_cell(job) + (f": {remark(job)}" if remark(job) else "")
    yield "Array", is_array(job) and f"{job['array']['spec']}: {counts_text(job)}"
    yield "Reason", job["reason"] and job["reason"]["text"]
    yield "Held", job["held"] and signed(job["held"]["by"], job["held"]["reason"]).strip()
    yield "After", (" or " if job.get("either") else ", ").join(map(_awaited, job["after"]))
    members = f", over {job['members']} members" if job["members"] > 1 else ""
    yield "Asked for", resources_cell(job["resources"]) + members + ", for each element" * is_array(job)
    yield "Peak memory", _peak_memory(job)
    yield "CPU", _cores(job)
    yield "GPU devices", " ".join(filter(None, map(",".join, job["gpus"] or ())))
    yield "Priority", job["priority"]
    yield "Time limit", limit_text(job)
    yield "Retries", job["retries"]
    for name, field in (
        ("Submitted", "submitted_at"),
        ("Not before", "begin"),
        ("Estimated start", "estimated_start"),
        ("Started", "started_at"),
        ("Ended", "ended_at"),
    ):
        yield name, job[field] and time_cell(job[field])
    yield "Ran for", job["run_seconds"] is not None and seconds_text(round(job["run_seconds"]))
    for name in ("output", "error"):
        paths = job.get(name)
        yield name.capitalize(), listed(paths) if isinstance(paths, list) else paths


def _awaited(each: dict[str, str]) -> str:
    return f"job {each['job']} {_AWAITED[each['on']]}" if each["job"] else "earlier jobs with its title end"


def _peak_memory(job: Description) -> str:
    """The most of any attempt, or of any element."""
    if not (peak := max(each.get("peak_memory") or 0 for each in (job, *job["attempts"]))):
        return ""
    if not (asked := job["resources"].get(MEMORY)):
        return f"{_size(peak)}; it asked for none"
    return f"{_size(peak)}, {peak / asked:.0%} of the {_size(asked)} asked for"


def _cores(job: Description) -> str:
    """The mean over the attempts that were measured."""
    measured = [each for each in job["attempts"] if each["cpu_seconds"] and _seconds_of(each)]
    if not measured:
        return ""
    cores = sum(each["cpu_seconds"] for each in measured) / sum(map(_seconds_of, measured))
    asked = job["resources"].get(VCORE, 0) / 1000
    return f"{cores:.2f} cores on average" + (f", {cores / asked:.0%} of the {asked:g} asked for" if asked else "")


def _seconds_of(attempt: dict[str, Any]) -> float:
    if not (attempt["started_at"] and attempt["ended_at"]):
        return 0
    return (datetime.fromisoformat(attempt["ended_at"]) - datetime.fromisoformat(attempt["started_at"])).total_seconds()


def _size(size: int) -> str:
    """Rounded, since a measured one is never a whole number of any unit."""
    unit, scale = next((each for each in _UNITS if size >= each[1]), ("", 1))
    return f"{size / scale:.1f}".removesuffix(".0") + unit


def _print_attempts(job: Description) -> None:
    rows = [
        [
            each["attempt"],
            _ending(each),
            time_cell(each["started_at"]) if each["started_at"] else "-",
            seconds_text(round(_seconds_of(each))) if each["started_at"] and each["ended_at"] else "-",
            _size(each["peak_memory"]) if each["peak_memory"] else "-",
            f"{each['cpu_seconds']:.1f}s" if each["cpu_seconds"] else "-",
        ]
        for each in job["attempts"]
    ]
    print_table(("ATTEMPT", "STATUS", "START", "TIME", "PEAK MEMORY", "CPU TIME"), rows, _causes(job["attempts"]))


def _print_failed(array: Description, failed: list[Description], total: int) -> None:
    shown = sorted(failed, key=lambda each: each["status"] == "cancelled")[:_FAILED_SHOWN]
    rows = [
        [label(each), _ending(each), each["attempt"] if each["started_at"] else "-", each["message"]] for each in shown
    ]
    print_table(("ELEMENT", "STATUS", "ATTEMPT", "CAUSE"), rows)
    if total > len(shown):
        print_lines([f"`muster jobs {label(array)} --elements --status {','.join(_BAD_ENDS)}` lists them all."])


def _ending(each: dict[str, Any]) -> str:
    return f"failed ({each['exit_code']})" if each["status"] == "failed" else str(each["status"])


def _causes(attempts: list[dict[str, Any]]) -> dict[int, str]:
    return {row: each["message"] for row, each in enumerate(attempts) if each["status"] != "succeeded"}
