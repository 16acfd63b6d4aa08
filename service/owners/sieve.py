"""Copies out of an explanation the fields that are listed here, each only if its value is of the listed kind.

No kind is free text. A value that is refused, such as another's name, becomes None.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from ...events.commands import Reason
from ...events.resources import GPU, Amount
from ...policy.constraints.mismatch import Code as MismatchCode
from ...replay.why import WaitCode, devices, nodes
from ...state.model import App, Cluster

_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,12}Z")


class Known:
    """The names that may be told in an answer about `app`. `own` is the user's part of `state`."""

    def __init__(self, state: Cluster, own: Cluster, app: App) -> None:
        self.nodes = state.nodes
        self.apps = own.apps
        self.keys = own.asks
        parts = app.queue.split(".")
        self.queues = {".".join(parts[: depth + 1]) for depth in range(len(parts))}
        self.users = {app.spec.user}
        self.labels = {app.spec.gang.same_label} if app.spec.gang else set()
        # A pod can name any resource, so even those are names.
        self.kinds = {kind for ask in app.asks.values() for kind in ask.spec.resources}
        self.kinds.update(app.spec.gang.total if app.spec.gang else ())
        partition = state.partitions.get(app.spec.partition)
        if partition is not None and GPU in self.kinds:
            self.kinds.update(model for model, _ in partition.settings.gpu_models)
        drained = partition.drained_devices.values() if partition else ()
        self.devices = {name for names in drained for name in names}


Kind = Callable[[Any, Known], Any]


def _number(value: Any, known: Known) -> Any:
    return value if isinstance(value, int | float) else None


def _time(value: Any, known: Known) -> str | None:
    return value if isinstance(value, str) and _TIME.fullmatch(value) else None


def _amounts(value: Any, known: Known) -> dict[str, Amount | float]:
    pairs = value.items() if isinstance(value, dict) else ()
    return {kind: amount for kind, amount in pairs if kind in known.kinds and isinstance(amount, Amount | float)}


def _among(names: Callable[[Known], Container[str]]) -> Kind:
    return lambda value, known: value if isinstance(value, str) and (not value or value in names(known)) else None


def _one_of(*codes: Iterable[str]) -> Kind:
    allowed = frozenset(str(code) for some in codes for code in some)
    return lambda value, known: str(value) if isinstance(value, str) and value in allowed else None


def _record(fields: Mapping[str, Kind]) -> Kind:
    def sift(value: Any, known: Known) -> dict[str, Any] | None:
        if not isinstance(value, dict):
            return None
        return {name: kind(value[name], known) for name, kind in fields.items() if name in value}

    return sift


def _list(kind: Kind, named_by: str = "") -> Kind:
    """An item that is refused is left out, and so is a row whose `named_by` field is."""

    def sift(value: Any, known: Known) -> list[Any]:
        items = (kind(item, known) for item in (value if isinstance(value, list | tuple) else ()))
        return [item for item in items if item is not None and (not named_by or item.get(named_by))]

    return sift


def _padded(kind: Kind) -> Kind:
    """A list that keeps its length."""
    return lambda value, known: [kind(item, known) for item in (value if isinstance(value, list | tuple) else ())]


def _cause(value: Any, known: Known) -> Any:
    return reason(value, known) if isinstance(value, dict) else _node_cause(value, known)


_app = _among(lambda known: known.apps)
_key = _among(lambda known: known.keys)
_node = _among(lambda known: known.nodes)
_queue = _among(lambda known: known.queues)
_user = _among(lambda known: known.users)
_label = _among(lambda known: known.labels)
_node_cause = _one_of(MismatchCode, (nodes.DRAINED, nodes.TOO_SMALL, nodes.FULL, nodes.RESERVED), devices.CAUSES)
_releases = _list(
    _record(
        {"key": _key, "application": _app, "node": _node, "reason": _one_of(Reason)}
        | {"requested_at": _time, "waited_seconds": _number, "overdue": _number}
    ),
    named_by="key",
)

reason: Kind = _record(
    {"code": _one_of(WaitCode), "cause": _cause, "label": _label, "releases": _releases}
    | {"queue": _queue, "user": _user, "application": _app, "placeholder": _key, "node": _node, "reserved": _node}
    | dict.fromkeys(("need", "max", "used", "held", "free", "shortfall"), _amounts)
    | dict.fromkeys(("never", "overdue", "members", "holders", "nodes"), _number)
    | dict.fromkeys(("max_applications", "running", "seconds_left", "time_limit_seconds", "as_operator"), _number)
    | dict.fromkeys(("promised_at", "submit_by", "until", "since"), _time)
    | {
        "applications": _list(_app),
        "used_by": _list(_record({"application": _app, "used": _amounts}), named_by="application"),
        "causes": _list(_record({"code": _node_cause, "nodes": _number})),
        "nearest": _record({"node": _node, "shortfall": _amounts}),
        "drains": _list(_record({"node": _node, "start": _time, "end": _time, "in_force": _number}), named_by="node"),
    }
)

_PREEMPTION_CODES = (
    *("due", "off", "opted-out", "no-guarantee", "over-guarantee", "not-room"),
    *("no-queue", "no-victim", "too-young", "no-plan", "budget", "required-node"),
)
_STEPS: dict[str, dict[str, Kind]] = {
    "RaiseLimit": {"queue": _queue, "user": _user, "group": _user, "max": _amounts, "max_applications": _number},
    "SetProperty": {
        "queue": _queue,
        "name": _one_of(("application.sort.policy", "application.unschedasks.backoff")),
        "value": _one_of(("fifo", "0")),
    },
    "GrowNode": {"node": _node, "by": _amounts, "keys": _padded(_key)},
    "UndrainNode": {"node": _node},
    "Undrain": {"node": _node},
    "UndrainDevices": {"node": _node, "devices": _padded(_among(lambda known: known.devices))},
    "Unhold": {"application": _app, "as_operator": _number},
    "Unpause": {"queue": _queue},
    "AddNodes": {"count": _number, "capacity": _amounts, "like": _node},
    "DropRule": {"keys": _padded(_key), "rule": _one_of(MismatchCode, WaitCode)},
    "StopWork": {"keys": _padded(_key)},
    "AcknowledgeReleases": {"keys": _padded(_key)},
    "AskForPlaceholders": {"application": _app, "count": _number, "resources": _amounts},
    "AskForMembers": {"application": _app, "count": _number, "resources": _amounts},
    "SetTimeLimit": {"application": _app, "seconds": _number, "again": _number},
    "RaisePriority": {"application": _app, "priority": _number},
    "Resume": {"application": _app},
    "FinishReconciling": {},
}


def _change(value: Any, known: Known) -> dict[str, Any] | None:
    """Some of its steps would not start the job, so one unknown step leaves out all."""
    if value is None or any(step["type"] not in _STEPS for step in value["steps"]):
        return None
    steps = [{"type": step["type"], **_record(_STEPS[step["type"]])(step, known)} for step in value["steps"]]
    return {"steps": steps, "tested": bool(value["tested"])}


explanation: Kind = _record(
    dict.fromkeys(("waiting", "never", "position"), _number)
    | dict.fromkeys(("gang_deadline", "estimated_start"), _time)
    | {
        "waits": _list(_record({"asks": _number, "keys": _list(_key), "need": _amounts, "reasons": _list(reason)})),
        "releases": _releases,
        "ahead": _record(
            {
                "applications": _number,
                "in_queue": _number,
                "first": _list(_record({"application": _app, "asks": _number, "need": _amounts}), "application"),
            }
        ),
        "preemption": _record({"helps": _number, "code": _one_of(_PREEMPTION_CODES)}),
        "promise": _record({"promised_at": _time, "nodes": _list(_node)}),
        "fair_share": _record(
            {
                "own": _record({"queue": _queue, "user": _user, "weight": _number, "usage_seconds": _number}),
                "halflife_seconds": _number,
            }
        ),
        "by_size": _record({"patience_ends": _time, "overdue": _number}),
        "change": _change,
    }
)
