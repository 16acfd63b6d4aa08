"""What a name that someone typed stands for: an application, an ask, or a Kubernetes pod."""

import difflib
import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..actors.app_index import pod_names
from ..events.commands import AddAsk
from ..events.errors import MusterError, quoted
from ..state.model import FINISHED, App, Cluster

_SUGGESTIONS = 3
_COMPARED_CLOSELY = 300


class UnknownName(MusterError):
    """The message suggests near names."""


class Subject(NamedTuple):
    app: str
    key: str = ""  # Empty for the application as a whole.


def find_subject(state: Cluster, name: str) -> Subject | None:
    if name in state.apps:
        return Subject(name)
    if name in state.asks:
        return Subject(state.asks[name].spec.app, name)
    found = [
        Subject(ask.spec.app, key)
        for key, ask in state.asks.items()
        if ask.spec.tags and name in pod_names(ask.spec.tags)
    ]
    # A gang's first pod has no ask while its placeholders gather.
    found = found or [Subject(app.spec.id) for app in state.apps.values() if name in pod_names(app.spec.tags)]
    if not found and (gangs := [each for each in _native_gang_ids(name) if each in state.apps]):
        return Subject(gangs[0])
    found = found or [Subject(app.spec.id) for app in state.apps.values() if _is_held_sibling(app, name)]
    pods = {pod_names(state.asks[key].spec.tags if key else state.apps[app].spec.tags)[-1] for app, key in found}
    if len(pods) > 1:
        raise MusterError(f"several pods are named {quoted(name)}: say {' or '.join(sorted(pods)[:_SUGGESTIONS])}")
    return found[-1] if found else None


def _native_gang_ids(name: str) -> list[str]:
    """The ids that the application of an object called NAMESPACE/NAME would have."""
    namespace, _, own = name.partition("/")
    return [f"{namespace}.{kind}.{own}" for kind in ("podgroup", "jobset", "job")] if own else []


def holds_pods_back(app: App) -> bool:
    """It is a Kubernetes gang that is gathering, so its pods have no asks, and the log may name only its first."""
    gang, is_over = app.spec.gang, app.gang_complete or app.gang_timed_out or app.state in FINISHED
    return gang is not None and not (gang.direct or is_over) and bool(pod_names(app.spec.tags))


def _is_held_sibling(app: App, name: str) -> bool:
    """A controller's pods differ only after the last hyphen, and an operator's begin with their job's name."""
    if not holds_pods_back(app):
        return False
    first, qualified = pod_names(app.spec.tags)
    stem = name.removeprefix(qualified.removesuffix(first)).rpartition("-")[0]
    return bool(stem) and (stem == first.rpartition("-")[0] or f"{stem}-".startswith(f"{app.spec.id}-"))


def name_of(ask: AddAsk) -> str:
    """What people call it. A pod's key is its UID, which nobody knows by sight."""
    return (ask.key, *pod_names(ask.tags))[-1]


def known_names(state: Cluster) -> Iterator[str]:
    yield from state.apps
    for key, ask in state.asks.items():
        yield key
        yield from pod_names(ask.spec.tags)


def unknown(kind: str, name: str, names: Iterable[str], where: str = "") -> UnknownName:
    near = near_names(name, names)
    hint = f": did you mean {' or '.join(map(quoted, near))}?" if near else ""
    return UnknownName(f"there is no {kind} {quoted(name)}{where}{hint}")


def near_names(name: str, names: Iterable[str]) -> list[str]:
    """difflib is too slow for all of a large cluster's names, so it sees those that share most letter pairs."""
    wanted = name.lower()[:100]
    pairs = {wanted[i : i + 2] for i in range(len(wanted) - 1)}
    by_lower = {other.lower(): other for other in names}
    likely = heapq.nlargest(
        _COMPARED_CLOSELY, by_lower, key=lambda other: (sum(map(other.__contains__, pairs)), -len(other))
    )
    close = difflib.get_close_matches(wanted, likely, _SUGGESTIONS) + [other for other in likely if wanted in other]
    return [by_lower[other] for other in dict.fromkeys(close)][:_SUGGESTIONS]
