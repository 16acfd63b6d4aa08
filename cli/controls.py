"""`muster hold`, `unhold`, `update`, `pause` and `unpause`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import click

from ..client.retry import send_control
from ..events.errors import MusterError
from ..managers.local.spec import MAX_PRIORITY, parse_seconds
from .client import Client, client_options
from .completion import job_names, queue_names
from .job_filters import JOB
from .job_wording import limit_text
from .options import Parsed, json_option
from .output import print_json, print_lines

reason_option = click.option("--reason", default="", metavar="TEXT", help="Why. It is logged with your name.")
_jobs_argument = click.argument("jobs", nargs=-1, required=True, type=JOB, metavar="JOB...", shell_complete=job_names)
_queue_argument = click.argument("queue", shell_complete=queue_names)
_partition_option = click.option("--partition", default="", metavar="NAME", help="If several have the queue.")


def print_answer(answer: Any, as_json: bool, lines: Callable[[Any], Iterable[str]]) -> None:
    if as_json:
        print_json(answer)
    else:
        print_lines(lines(answer))


@click.command()
@_jobs_argument
@reason_option
@client_options
@json_option
def hold(client: Client, jobs: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Keep jobs from starting, until `muster unhold`. They keep their age.

    What already runs goes on, and gets no more room. If any job cannot be held, none is.

    \b
    Examples:
      muster hold train
      muster hold sweep-1 sweep-2 --reason "the data set is being rebuilt"
    """
    print_answer(send_control(client, "/hold", {"jobs": jobs, "reason": reason}), as_json, _hold_lines)


@click.command()
@_jobs_argument
@reason_option
@client_options
@json_option
def unhold(client: Client, jobs: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Let held jobs start. Only the operator ends a hold of the operator's.

    \b
    Example:
      muster unhold train
    """
    print_answer(send_control(client, "/unhold", {"jobs": jobs, "reason": reason}), as_json, _hold_lines)


def _hold_lines(answer: dict[str, Any]) -> Iterator[str]:
    for job in answer["jobs"]:
        if job["held"]:
            yield f"Held {job['name']}." + " It keeps the room that it has, and what runs goes on." * job["has_room"]
        else:
            yield f"{job['name']} {'is no longer' if job['changed'] else 'was not'} held.{_still_paused(job)}"


def _still_paused(answer: dict[str, Any]) -> str:
    return f" {answer['paused_queue']} is still paused." if answer["paused_queue"] else ""


def _limit(text: str) -> float:
    if text.lower() == "none":
        return 0
    if not (seconds := parse_seconds(text)):
        raise MusterError("it must be more than zero: write `none` for no limit")
    return seconds


@click.command()
@click.argument("job", type=JOB, shell_complete=job_names)
@click.option(
    "--priority",
    type=click.IntRange(-MAX_PRIORITY, MAX_PRIORITY),
    metavar="N",
    help="Higher goes first. Only the operator may raise it.",
)
@click.option(
    "--time-limit",
    "time_limit_seconds",
    type=Parsed(_limit),
    metavar="SPAN",
    help="Counted from its start, or `none`. Once it has started, only the operator may lengthen it.",
)
@click.option("--queue", metavar="QUEUE", shell_complete=queue_names, help="Move it there. Only while it waits.")
@reason_option
@client_options
@json_option
def update(client: Client, job: str, reason: str, as_json: bool, **changes: Any) -> None:
    """Change a job's priority, time limit or queue. It keeps its age.

    A local job that has already run for longer than its new limit is stopped at once.

    \b
    Examples:
      muster update train --time-limit 12h --reason "it needs two more epochs"
      muster update sweep-1 --priority -5 --queue root.batch
    """
    if all(value is None for value in changes.values()):
        raise click.UsageError("give --priority, --time-limit or --queue")
    print_answer(send_control(client, "/update", {"job": job, "reason": reason, **changes}), as_json, _update_lines)


def _update_lines(job: dict[str, Any]) -> Iterator[str]:
    limit = f"time limit {text}" if (text := limit_text(job)) else "no time limit"
    subject = f"Updated {job['name']}" if job["changed"] else f"{job['name']} is as it was"
    yield f"{subject}: queue {job['queue']}, priority {job['priority']}, {limit}."


@click.command()
@_queue_argument
@_partition_option
@reason_option
@client_options
@json_option
def pause(client: Client, as_json: bool, **body: str) -> None:
    """Start nothing in a queue, or in those below it, until `muster unpause`.

    Jobs are still accepted, and wait. What runs goes on.

    \b
    Examples:
      muster pause root.research --reason "the file server is down"
      muster pause root
    """
    print_answer(send_control(client, "/pause", body), as_json, _pause_lines)


@click.command()
@_queue_argument
@_partition_option
@reason_option
@client_options
@json_option
def unpause(client: Client, as_json: bool, **body: str) -> None:
    """Let a paused queue start jobs again.

    \b
    Example:
      muster unpause root.research
    """
    print_answer(send_control(client, "/unpause", body), as_json, _pause_lines)


def _pause_lines(answer: dict[str, Any]) -> Iterator[str]:
    if answer["paused"]:
        yield f"Paused {answer['queue']}. It accepts jobs, and starts none."
    elif answer["changed"]:
        yield f"Unpaused {answer['queue']}.{_still_paused(answer)}"
    else:
        yield f"{answer['queue']} had no pause of its own.{_still_paused(answer)}"
