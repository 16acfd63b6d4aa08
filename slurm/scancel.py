"""`scancel`: cancel jobs, or signal them."""

from __future__ import annotations

import sys

from .arguments import Options, Syntax
from .hostlists import names_host
from .indexes import JobWord, job_words, service_words
from .link import Declined, Link
from .messages import SlurmError, printable, say
from .rows import (
    ID_FIELDS,
    UNFINISHED,
    fetch,
    in_partitions,
    is_named,
    job_id,
    job_word,
    label,
    own_user,
    partition_of,
    statuses_named,
    user_named,
)
from .values import signal_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .rows import Row

SYNTAX = Syntax(
    "scancel [OPTION...] [JOB[_INDEX][.STEP]...]",
    """A,account= b,batch f,full help i,interactive me n,name|jobname= w,nodelist= p,partition= q,qos= Q,quiet
    s,signal= t,state= u,user= v,verbose wckey=""",
    "M,clusters= ctld H,hurry",
    {"there are none here": "R,reservation= sibling="},
)
_FILTERS = ("account", "name", "nodelist", "partition", "qos", "state", "user", "wckey", "me")
_VARIABLES = {f"SCANCEL_{name.upper()}": name for name in (*_FILTERS[:-1], "batch", "full", "interactive", "verbose")}
_FIELDS = f"{ID_FIELDS} status title user queue notes"
_KILL = 9
_AT_A_TIME = 1000


def main(arguments: list[str]) -> int:
    options, operands = SYNTAX.read(arguments, _VARIABLES)
    signal = signal_number(options["signal"], status=1) if "signal" in options else _KILL
    words, link = job_words(operands), Link()
    filters = [name for name in _FILTERS if name in options]
    if empty := next((name for name in filters if name != "me" and not options[name]), None):
        raise SlurmError(f"--{empty} is empty")  # More likely an unset variable than a wish to cancel everything.
    if not words and not filters:
        raise SlurmError("name a job, or choose some with a filter such as --me or --name")
    status = 0
    for word in (word for word in words if word.step):
        status |= _signal_step(link, options, word, signal)
    jobs = service_words(word for word in words if not word.step)
    if jobs or not words:
        ends = signal == _KILL and "batch" not in options  # KILL cancels a job, unless it is for the shell alone.
        if filters or "interactive" in options:
            rows = fetch(link, _FIELDS, jobs=jobs, ended_within=0)
            for word in (word for word in words if not (word.step or any(is_named(row, word) for row in rows))):
                say(f"error: there is no unfinished job {word.text}")
                status = 1
            jobs = _chosen(rows, options, by_id=bool(jobs), only_running=not ends)
        status |= _cancel(link, options, jobs) if ends else _signal_jobs(link, options, jobs, signal)
    return status


def _chosen(rows: list[Row], options: Options, by_id: bool, only_running: bool) -> list[str]:
    statuses = statuses_named([options["state"]]) if "state" in options else UNFINISHED
    users = [own_user()] if "me" in options else [user_named(options["user"])] if "user" in options else []
    rows = [row for row in rows if (not users or row["user"] in users) and _matches(row, options)]
    kept = [row for row in rows if row["status"] in statuses and not (only_running and row["status"] == "queued")]
    if "interactive" in options:
        kept = list(filter(_confirmed, kept))
    # An array is named as one where it can be, or an element could start between the listing and the order.
    whole = {row["array"] for row in kept} if len(kept) == len(rows) and not by_id else set()
    words = [word for row in kept for word in ([f"#{row['array']}"] if row["array"] in whole - {0} else _words(row))]
    return list(dict.fromkeys(words))


def _words(row: Row) -> list[str]:
    return JobWord(f"{row['array']}_[{row['indexes']}]").words if row["indexes"] else [job_word(row)]


def _matches(row: Row, options: Options) -> bool:
    return (
        options.get("name", row["title"]) == row["title"]
        and in_partitions(row["queue"], [options.get("partition") or row["queue"]])
        and all(label(row, name) == options[name] for name in ("account", "qos", "wckey") if name in options)
        and ("nodelist" not in options or row["status"] != "queued")
        and any(names_host(options.get("nodelist") or row["host"], row["host"]))
    )


def _confirmed(row: Row) -> bool:
    about = f"job_id={job_id(row)} name={row['title']} partition={partition_of(row['queue'])}"
    print(printable(f"Cancel {about} [y/n]? "), end="", flush=True)
    return sys.stdin.readline().strip().lower().startswith("y")


def _cancel(link: Link, options: Options, jobs: list[str]) -> int:
    """One that is unknown or has ended is no error. One that is refused does not spare the others."""
    status = 0
    for start in range(0, len(jobs), _AT_A_TIME):
        status |= _cancel_together(link, options, jobs[start : start + _AT_A_TIME])
    return status


def _cancel_together(link: Link, options: Options, jobs: list[str]) -> int:
    try:
        link.order("/jobs/cancel", {"jobs": jobs})
    except Declined as refusal:
        if len(jobs) > 1:
            half = len(jobs) // 2
            return _cancel_together(link, options, jobs[:half]) | _cancel_together(link, options, jobs[half:])
        if refusal.http_status != 404 or "verbose" in options:
            say(f"error: {refusal}")
        return int(refusal.http_status != 404)
    for job in jobs if "verbose" in options else ():
        say(f"Terminating job {job[1:]}")
    return 0


def _signal_jobs(link: Link, options: Options, jobs: list[str], signal: int) -> int:
    target = "all" if "full" in options else "shell" if "batch" in options else "steps"
    return max((_send(link, options, {"jobs": [job], "target": target}, signal) for job in jobs), default=0)


def _signal_step(link: Link, options: Options, word: JobWord, signal: int) -> int:
    if word.step == "extern":
        raise SlurmError(f"there is no step {word.text}")
    whom = {"target": "shell"} if word.step == "batch" else {"step": int(word.step)}
    return _send(link, options, {"jobs": word.words, **whom}, signal)


def _send(link: Link, options: Options, whom: dict[str, Any], signal: int) -> int:
    try:
        link.order("/batch/signal", {**whom, "signal": str(signal)})
    except Declined as refusal:
        if "quiet" not in options or refusal.http_status not in (404, 409):
            say(f"error: {refusal}")
        return 1
    return 0
