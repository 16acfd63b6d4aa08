"""`--dependency`, to the service and back."""

from __future__ import annotations

import re

from ..events.errors import quoted
from .link import Link
from .messages import SlurmError, say
from .rows import unknown_jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KINDS = {
    "after": "start",
    "afterany": "any",
    "afterburstbuffer": "any",
    "aftercorr": "corresponding",
    "afternotok": "failure",
    "afterok": "success",
    "singleton": "singleton",
}
_NAMES = {kind: name for name, kind in reversed(_KINDS.items())}


def dependency_terms(text: str, link: Link) -> dict[str, Any]:
    """The service's `awaits` and `either`. As in Slurm, one on a job that is not known counts as met."""
    awaits, either = parse_dependencies(text), "?" in text
    unknown = unknown_jobs(link, list(dict.fromkeys(_whole_job(each) for each in awaits if each["job"])))
    for word in unknown:
        say(f"warning: there is no job {word[1:]}, so the dependency on it counts as met")
    awaits = [] if either and unknown else [each for each in awaits if _whole_job(each) not in unknown]
    return {"awaits": awaits, "either": either}


def _whole_job(awaited: dict[str, Any]) -> str:
    return str(awaited["job"]).partition("_")[0]


def parse_dependencies(text: str) -> list[dict[str, Any]]:
    if "," in text and "?" in text:
        raise SlurmError(f"--dependency: {quoted(text)} mixes , (all of them) and ? (any of them): use one")
    awaits = [] if text in ("", "0") else [each for part in re.split("[,?]", text) for each in _awaited(part.strip())]
    return list({tuple(each.values()): each for each in awaits}.values())


def _awaited(part: str) -> list[dict[str, Any]]:
    name, *jobs = ("afterany:" + part if part[:1].isdigit() else part.lower()).split(":")
    if name == "singleton" and not jobs:
        return [{"job": "", "on": "singleton"}]
    matches = [re.fullmatch(r"([0-9]{1,18}(?:_[0-9]{1,10})?)(?:_\*)?(?:\+([0-9]{1,9}))?", job) for job in jobs]
    if name not in _KINDS or name == "singleton" or not jobs or not all(matches):
        fix = "write after, afterany, afterok, afternotok or aftercorr with ids, as in afterok:17:18, or singleton"
        raise SlurmError(f"--dependency: {quoted(part)} is not one: {fix}")
    delays = name == "after"  # Slurm reads a delay after the other kinds too, and does nothing with it.
    return [
        {"job": f"#{match[1]}", "on": _KINDS[name], "delay_seconds": 60 * int(match[2] or 0) * delays}
        for match in filter(None, matches)
    ]


def format_dependencies(awaits: list[list[Any]], either: bool) -> str:
    words = (
        f"{_NAMES[kind]}{f':{job}' * bool(job)}{f'+{int(delay) // 60}' * bool(delay)}"
        f"({'failed' if failed else 'unfulfilled'})"
        for job, kind, delay, failed in awaits
    )
    return ("?" if either else ",").join(words) or "(null)"
