"""What a name that someone typed stands for: an application, an ask, or a Kubernetes pod."""

import difflib
import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..actors.app_index import pod_names
from ..events.commands import JOB_TAG, AddApp, AddAsk
from ..events.errors import MusterError, quoted
from ..state.model import FINISHED, App, Cluster

JOB_ID = re.compile(r"[0-9a-f]{16}")
_SUGGESTIONS = 3
_COMPARED_CLOSELY = 300
_ONE_GANG, _SEVERAL_GANGS = ("podgroup", "job"), ("jobset", "leaderworkerset")  # Kinds of Kubernetes object.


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
    if not found and (gang := _native_gang_named(state, name)):
        return Subject(gang.spec.id)
    found = found or [Subject(app.spec.id) for app in state.apps.values() if _is_held_sibling(app, name)]
    if not found and JOB_ID.fullmatch(name):  # Before jobs had numbers, only their applications had their ids.
        found = [Subject(app.spec.id) for app in state.apps.values() if not app.job and is_tagged(app.spec, name)]
        return found[-1] if found else None
    pods = {pod_names(state.asks[key].spec.tags if key else state.apps[app].spec.tags)[-1] for app, key in found}
    _refuse_several("pods", name, pods)
    return found[-1] if found else None


def is_tagged(app: AddApp, job_id: str) -> bool:
    return app.tags.get(JOB_TAG) == job_id


def native_gang_id(namespace: str, kind: str, name: str, part: str = "") -> str:
    """The application of a Kubernetes object's gang. `part` says which, if the object has several."""
    return ".".join(filter(None, (namespace, kind.lower(), name, part)))


def _object_names(app_id: str) -> tuple[str, ...]:
    """The reverse: what the object of a native gang may be called, as NAMESPACE/NAME."""
    namespace, _, rest = app_id.partition(".")
    kind, _, name = rest.partition(".")
    if kind in _SEVERAL_GANGS and "." in name:
        return f"{namespace}/{name}", f"{namespace}/{name.rpartition('.')[0]}"
    return (f"{namespace}/{name}",) if kind in (*_ONE_GANG, *_SEVERAL_GANGS) else ()


def _native_gang_named(state: Cluster, name: str) -> App | None:
    """Of an object's gangs, one that waits, or else the latest."""
    found = [
        (app, qualified)
        for app in state.apps.values()
        for qualified in _object_names(app.spec.id)
        if name in (qualified, qualified.partition("/")[2])
    ]
    _refuse_several("gangs", name, {qualified for _, qualified in found})
    return max((app for app, _ in found), key=lambda app: (app.pending > 0, bool(app.asks), app.serial), default=None)


def _refuse_several(things: str, name: str, qualified: set[str]) -> None:
    if len(qualified) > 1:
        choices = " or ".join(sorted(qualified)[:_SUGGESTIONS])
        raise MusterError(f"several {things} are named {quoted(name)}: say {choices}")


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


def node_ids(state: Cluster, given: Sequence[str]) -> tuple[str, ...]:
    """A host name stands for the one node that has it, since the local node is `localhost`."""
    by_host: dict[str | None, list[str]] = {}
    for node in state.nodes.values():
        by_host.setdefault(node.labels.get("kubernetes.io/hostname"), []).append(node.id)
    only = {host: ids[0] for host, ids in by_host.items() if len(ids) == 1 and host not in state.nodes}
    return tuple(dict.fromkeys(only.get(name, name) for name in given))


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
