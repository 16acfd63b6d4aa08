"""`scontrol`: show and change jobs."""

import _signal  # type: ignore[import-not-found]
import binascii
import sys
from collections.abc import Iterable

from ..events.errors import quoted
from . import scontrol_show as shown
from .arguments import Options, Syntax
from .indexes import job_words, service_words
from .link import Link
from .messages import VERSION, SlurmError, print_lines, say
from .rows import ID_FIELDS, fetch, job_word, own_jobs_named, own_user
from .scontrol_update import update_jobs

SYNTAX = Syntax(
    "scontrol [OPTION...] show|hold|release|requeue|requeuehold|update|write|ping ...",
    "d,details h,help o,oneliner",
    "a,all M,clusters= federation F,future hide local Q,quiet sibling v,verbose",
    {"use `muster show --json`": "json yaml", "it acts as the user who runs it": "u,uid="},
)
# Each with the fewest letters that stand for it.
VERBS = {"show": 3, "hold": 4, "uhold": 5, "release": 3, "requeue": 3, "requeuehold": 11, "update": 1, "write": 5}
VERBS |= {"ping": 3, "version": 4, "help": 2}
SUBJECTS = {"jobs": 1, "jobid": 4, "steps": 1, "nodes": 1, "partitions": 1, "config": 1, "reservations": 1}
SUBJECTS |= {"hostnames": 5, "hostlist": 5, "hostlistsorted": 9, "licenses": 1}


def main(arguments: list[str]) -> int:
    options, words = SYNTAX.read(arguments)
    verb, link = _chosen(words[:1], VERBS), Link()
    if verb == "show":
        print_lines(_show(link, options, words[1:]))
    elif verb == "update":
        update_jobs(link, words[1:])
    elif verb == "write":
        _write_script(link, words[1:])
    elif verb == "ping":
        print_lines([f"Slurmctld(primary) at {link.get('/batch/machine')['host']} is UP"])
    elif verb == "version":
        print_lines([VERSION])
    elif verb == "help":
        SYNTAX.read(["--help"])
    else:
        return _control(link, verb, words[1:])
    return 0


def _chosen(words: list[str], choices: dict[str, int]) -> str:
    word = "".join(words).lower()
    if found := next((name for name, least in choices.items() if len(word) >= least and name.startswith(word)), ""):
        return found
    problem = f"{quoted(word)} is not supported" if word else "a word is missing"
    raise SlurmError(f"{problem}: use one of {', '.join(choices)}")


def _show(link: Link, options: Options, words: list[str]) -> list[str]:
    words = [*words[0].split("=", 1), *words[1:]] if words else []
    subject, name = _chosen(words[:1], SUBJECTS), ",".join(words[1:])
    if subject.startswith("host"):
        return shown.show_hosts(name, subject)
    if subject == "config":
        return shown.show_config(link)
    if subject in ("jobs", "jobid"):
        subject, records = "jobs", shown.show_jobs(link, name, "details" in options)
    else:
        show = {"steps": shown.show_steps, "nodes": shown.show_node, "partitions": shown.show_partitions}.get(subject)
        records = show(link, name) if show else []
    if not records:
        return [f"No {subject} in the system"]
    return [" ".join(record) if "oneliner" in options else "\n   ".join(record) + "\n" for record in records]


def _control(link: Link, verb: str, words: list[str]) -> int:
    """A job that is refused does not spare the others."""
    if not words:
        raise SlurmError(f"name the jobs to {verb}")
    if verb.startswith("requeue"):
        _signal.signal(_signal.SIGTERM, _signal.SIG_IGN)  # It may be inside the job that it stops.
    status = 0
    for job in _jobs_named(link, words):
        try:
            if verb == "uhold":
                _require_own(link, job)
            again = _to_requeue(link, job) if verb.startswith("requeue") else []  # Refused before any hold.
            if verb != "requeue":
                link.order("/unhold" if verb == "release" else "/hold", {"jobs": [job]})
            if again:
                link.order("/jobs/requeue", {"jobs": again})
        except SlurmError as error:
            say(f"error: {error}")
            status = 1
    return status


def _require_own(link: Link, job: str) -> None:
    if any(row["user"] != own_user() for row in fetch(link, "user", jobs=[job])):
        raise SlurmError(f"uhold is not supported for another's job, as {job[1:]} is: its owner could not release it")


def _jobs_named(link: Link, words: list[str]) -> list[str]:
    jobs: list[str] = []
    for word in words:
        key, _, value = word.partition("=")
        if key.lower() in ("name", "jobname") and value:
            jobs += own_jobs_named(link, value)
        else:
            jobs += service_words(job_words([value if key.lower() in ("job", "jobid") else word]))
    return _once(jobs)


def _once(jobs: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(jobs))


def _to_requeue(link: Link, job: str) -> list[str]:
    """Of an array, every element that has started, where `muster requeue` takes those that ended badly."""
    rows = fetch(link, f"{ID_FIELDS} status requeue", jobs=[job])
    if not (started := [row for row in rows if row["status"] != "queued"]):
        raise SlurmError(f"job {job[1:]} is still waiting" if rows else f"there is no job {job[1:]}")
    if not started[0]["requeue"]:
        raise SlurmError(f"job {job[1:]} cannot be requeued: it has --no-requeue, or is from srun or salloc")
    return _once(map(job_word, started))


def _write_script(link: Link, words: list[str]) -> None:
    if words[:1] != ["batch_script"] or len(words) not in (2, 3):
        raise SlurmError("only `write batch_script JOB [FILE]` is supported")
    rows = fetch(link, "script", jobs=service_words(job_words(words[1:2]))[:1] or ["#0"])
    if not rows or not rows[0]["script"]:
        raise SlurmError(f"job {words[1]} has no script that you may read: it is kept only until the job has ended")
    script, path = binascii.a2b_base64(rows[0]["script"]), words[2] if words[2:] else f"slurm-{words[1]}.sh"
    if path == "-":
        sys.stdout.buffer.write(script)
        sys.stdout.flush()
        return
    with open(path, "wb") as file:
        file.write(script)
    print_lines([f"batch script for job {words[1]} written to {path}"])
