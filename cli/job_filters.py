"""The options that pick jobs for `jobs`, `wait` and `cancel`."""

import functools
import time
from collections.abc import Callable
from typing import Any

import click

from ..client.calls import STATUSES, JobQuery, check_status, check_word
from ..events.durations import format_time
from ..events.errors import MusterError
from ..replay.moments import time_past
from .completion import job_names, queue_names
from .options import Parsed, checked, stacked


def _filled(text: str) -> None:
    if not text.strip():  # More likely a variable that is not set than a wish for all.
        raise MusterError("it is empty")


def _statuses(text: str) -> list[str]:
    return [check_status(status) for status in text.lower().split(",")]


JOB = checked(check_word)
_TIME = Parsed(lambda text: format_time(time_past(text, round(time.time() * 1000))))
_TEXT = checked(_filled)

jobs_argument = click.argument("words", nargs=-1, type=JOB, metavar="[JOB]...", shell_complete=job_names)
_options = stacked(
    click.option("--user", "-u", type=_TEXT, multiple=True, metavar="NAME", help="Only this user's. Repeatable."),
    click.option(
        "--queue",
        type=_TEXT,
        multiple=True,
        metavar="QUEUE",
        shell_complete=queue_names,
        help="Only those in this queue or below it. Repeatable.",
    ),
    click.option(
        "--status",
        type=Parsed(_statuses),
        multiple=True,
        metavar="STATUS,...",
        help=f"Only those that are {', '.join(STATUSES[:-1])} or {STATUSES[-1]}.",
    ),
    click.option("--since", "--from", type=_TIME, metavar="WHEN", help="Only from a time (UTC) on, or from -2h ago."),
    click.option("--until", "--to", type=_TIME, metavar="WHEN", help="Only those submitted by then."),
)


def filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes the command `among`, a `JobQuery`."""

    @_options
    @functools.wraps(command)
    def with_filter(*args: Any, user: Any, queue: Any, status: Any, since: Any, until: Any, **rest: Any) -> Any:
        statuses = [each for several in status for each in several]
        return command(*args, among=JobQuery(user, queue, statuses, since, until), **rest)

    return with_filter
