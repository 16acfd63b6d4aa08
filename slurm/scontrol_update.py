"""`scontrol update`, for jobs."""

from __future__ import annotations

from ..events.errors import quoted
from .dependencies import dependency_terms
from .indexes import job_words, service_words
from .job_options import DEFAULT_NICE
from .link import Link
from .messages import SlurmError
from .moments import parse_moment, rfc3339
from .rows import UNFINISHED, fetch, own_jobs_named
from .values import minutes, signed, whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each with the fewest letters that stand for it.
KEYS = {
    "JobId": 3,
    "JobName": 4,
    "Name": 2,
    "TimeLimit": 5,
    "Partition": 2,
    "Nice": 2,
    "Priority": 2,
    "Dependency": 1,
    "StartTime": 1,
    "EligibleTime": 2,
    "ArrayTaskThrottle": 10,
    "Requeue": 4,
    "Comment": 3,
    "Account": 1,
    "QOS": 1,
    "WCKey": 1,
    "MailType": 5,
    "MailUser": 5,
}
_NOTES = {"Comment": "comment", "Account": "account", "QOS": "qos", "WCKey": "wckey"}
_NOTES |= {"MailType": "mail-type", "MailUser": "mail-user"}


def update_jobs(link: Link, words: list[str]) -> None:
    if len(words) > 1 and "=" not in words[0]:  # `job 17` for `job=17`.
        words = [f"{words[0]}={words[1]}", *words[2:]]
    changes = dict(map(_change, words))
    if "JobId" in changes:
        jobs = service_words(job_words([changes.pop("JobId")]))
    elif name := changes.pop("JobName", "") or changes.pop("Name", ""):
        jobs = own_jobs_named(link, name)
    else:
        raise SlurmError("only jobs can be updated, with JobId=: for the rest, see `muster drain` and `muster pause`")
    if not changes or not jobs:
        raise SlurmError("say which job to change and how, as in JobId=17 TimeLimit=30")
    amendment = _amendment(changes, link)
    for job in jobs:
        rows = fetch(link, "status limit", jobs=[job])
        if not (live := [row for row in rows if row["status"] in UNFINISHED]):
            raise SlurmError(f"job {job[1:]} has already finished" if rows else f"there is no job {job[1:]}")
        if controls := _controls(changes, live[-1]["limit"]):
            link.order("/update", {"job": job, **controls})
        if changes.get("Priority") == "0":  # Slurm's way to hold it.
            link.order("/hold", {"jobs": [job]})
        if amendment:
            link.order("/batch/amend", {"job": job, **amendment})


def _change(word: str) -> tuple[str, str]:
    name, has_value, value = word.partition("=")
    if name[-1:] in ("+", "-"):  # TimeLimit+=5
        name, value = name[:-1], name[-1] + value
    key = next((key for key, least in KEYS.items() if len(name) >= least and key.lower().startswith(name.lower())), "")
    if not key or not has_value:
        raise SlurmError(f"{quoted(word)} is not supported: a job's {', '.join(list(KEYS)[1:])} can be updated")
    return key, value


def _controls(changes: dict[str, str], limit: float) -> dict[str, Any]:
    """What `muster update` can change too."""
    controls: dict[str, Any] = {}
    if (text := changes.get("TimeLimit")) is not None:
        sign = {"+": 1, "-": -1}.get(text[:1], 0) if text != "-1" else 0
        seconds = 60 * minutes(text[abs(sign) :], "TimeLimit", status=1)
        if sign and (not limit or (seconds := int(limit) + sign * seconds) <= 0):
            raise SlurmError(f"TimeLimit={text} needs a job that has a limit, and must leave it some time")
        controls["time_limit_seconds"] = seconds
    if "Partition" in changes:
        controls["queue"] = changes["Partition"]
    if "Nice" in changes:
        controls["priority"] = -signed("nice", changes["Nice"] or DEFAULT_NICE, status=1)
    if changes.get("Priority", "0") != "0":
        controls["priority"] = signed("priority", changes["Priority"], status=1)
    return controls


def _amendment(changes: dict[str, str], link: Link) -> dict[str, Any]:
    amendment: dict[str, Any] = {}
    for key, text in changes.items():
        if key in ("JobName", "Name"):
            amendment["title"] = text
        elif key in ("StartTime", "EligibleTime"):
            amendment["begin"] = rfc3339(parse_moment(key, text, ahead=True))
        elif key == "Dependency":
            amendment |= dependency_terms(text, link)
        elif key == "ArrayTaskThrottle":
            amendment["throttle"] = whole(changes, key, least=0)
        elif key == "Requeue":
            amendment["requeue"] = bool(whole(changes, key, least=0))
        elif key in _NOTES:
            amendment.setdefault("notes", {})[_NOTES[key]] = text
    return amendment
