"""`--dependency`, to the service and back."""

from __future__ import annotations

import re

from ..events.errors import quoted
from .messages import SlurmError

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


def parse_dependencies(text: str) -> dict[str, Any]:
    """The service's `awaits` and `either`."""
    if "," in text and "?" in text:
        raise SlurmError(f"--dependency: {quoted(text)} mixes , (all of them) and ? (any of them): use one")
    awaits = [] if text in ("", "0") else [each for part in re.split("[,?]", text) for each in _awaited(part.strip())]
    return {"awaits": [each for at, each in enumerate(awaits) if each not in awaits[:at]], "either": "?" in text}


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
