"""`why` and `history` for a pod that the log does not hold. The API server says what it is."""

import re
from collections.abc import Awaitable, Callable, Container
from typing import Any

import msgspec

from ..events.errors import quoted
from ..managers.kubernetes.client import path_of
from ..managers.kubernetes.groups.registry import possible_ids
from ..managers.kubernetes.objects import Pod
from ..managers.kubernetes.pods import read_facts
from ..managers.port import Unavailable
from ..replay.json_text import to_json
from ..replay.moments import present
from ..replay.wording import listed
from .address import is_namespace
from .cluster_link import ClusterLink
from .errors import ApiError
from .reads import Reads
from .view import View

_POD_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_NOT_YET = (
    *("application", "ask", "queue", "user", "state", "gang_deadline"),
    *("ahead", "preemption", "promise", "fair_share", "by_size", "position", "estimated_start", "change"),
)

_FromLog = Callable[[str], Awaitable[bytes]]


class _Pods(msgspec.Struct):
    items: list[Pod] | None = None


class _Gist(msgspec.Struct):
    application: str
    ask: str | None = None
    state: str = ""


async def about_name(
    link: ClusterLink,
    reads: Reads,
    now: int,
    method: str,
    name: str,
    at: str | None,
    from_log: _FromLog,
    namespaces: Container[str] | None = None,
) -> bytes:
    """The log's answer, unless the question is about now and a pod of that name in `namespaces` tells more."""
    if at not in (None, "", "now"):
        return await from_log(name)
    logged = await _or_unknown(from_log(name))
    if isinstance(logged, bytes) and (method == "history" or _is_current(logged, name)):
        return logged
    try:
        pod = await _find(link, name, namespaces)
    except Unavailable:
        if isinstance(logged, bytes):
            return logged
        raise ApiError(404, f"{logged} (the API server did not say whether there is such a pod)") from None
    if pod is None or (isinstance(logged, bytes) and _is_over(pod)):
        if isinstance(logged, bytes):
            return logged
        raise logged
    return await _about_pod(link, reads, now, method, pod, from_log)


def present_moment(view: View, now: int) -> bytes:
    return to_json(present(view.log, now, view.state.seq).plain())


def _is_current(answer: bytes, name: str) -> bool:
    """Otherwise it is about an earlier pod of that name, or a guess from the name."""
    gist = msgspec.json.decode(answer, type=_Gist)
    return name == gist.application or (gist.ask is not None and gist.state not in ("Gone", "Rejected"))


async def _or_unknown(answer: Awaitable[bytes]) -> bytes | ApiError:
    try:
        return await answer
    except ApiError as error:
        if error.status != 404:
            raise
        return error


async def _find(link: ClusterLink, name: str, namespaces: Container[str] | None) -> Pod | None:
    namespace, slash, bare = name.rpartition("/")
    if not _POD_NAME.fullmatch(bare):
        return None
    if slash:
        allowed = is_namespace(namespace) and (namespaces is None or namespace in namespaces)
        found = await link.get(path_of("Pod", namespace, bare)) if allowed else None
        return msgspec.json.decode(found, type=Pod) if found else None
    # From the server's cache, since etcd would be read from end to end.
    found = await link.get(path_of("Pod"), {"fieldSelector": f"metadata.name={bare}", "resourceVersion": "0"})
    pods = msgspec.json.decode(found or b"{}", type=_Pods).items or []
    pods = [pod for pod in pods if namespaces is None or pod.metadata.namespace in namespaces]
    if len(pods) > 1:
        raise ApiError(400, f"several pods are named {quoted(name)}: say {' or '.join(map(_named, pods[:3]))}")
    return pods[0] if pods else None


async def _about_pod(link: ClusterLink, reads: Reads, now: int, method: str, pod: Pod, from_log: _FromLog) -> bytes:
    code, text, details = _standing(pod, link.scheduler_names)
    for app in _applications(pod, link.scheduler_names) if code == "held-back" else ():
        if isinstance(logged := await _or_unknown(from_log(app)), bytes):
            answer = msgspec.json.decode(logged)
            if method == "why":
                answer["summary"] = f"{_named(pod)} is held back with its application. {answer['summary']}"
            return to_json(answer)
    if method == "history":
        raise ApiError(404, f"{_named(pod)} has no history here: {text[0].lower()}{text[1:]}")
    waiting = not (pod.spec.node_name or _is_over(pod))
    reason = {"code": code, "never": code == "other-scheduler", "text": text, **details}
    return to_json(
        {
            "at": msgspec.json.decode(await reads.run(present_moment, now)),
            **dict.fromkeys(_NOT_YET),
            "waiting": waiting,
            "never": waiting and reason["never"],
            "summary": f"{_named(pod)} " + ("is in no queue." if waiting else f"is not waiting. {text}."),
            "waits": [{"asks": 0, "keys": [], "names": [], "need": {}, "reasons": [reason]}] * waiting,
            "releases": [],
        }
    )


def _standing(pod: Pod, ours: tuple[str, ...]) -> tuple[str, str, dict[str, Any]]:
    """A reason's code, its sentence and its details."""
    spec, gates = pod.spec, [gate.name for gate in pod.spec.scheduling_gates]
    if _is_over(pod):
        ended = pod.status.phase in ("Succeeded", "Failed")
        cause = f" ({pod.status.reason[:100]})" if pod.status.reason else ""
        return "", f"It has {pod.status.phase}{cause}" if ended else "It is being deleted", {}
    if spec.node_name:
        return "", f"It is on {spec.node_name}, and names the scheduler {spec.scheduler_name}", {}
    if spec.scheduler_name not in ours:
        text = (
            f"It names the scheduler {spec.scheduler_name}, and this one takes only pods that name {' or '.join(ours)}"
        )
        return "other-scheduler", text, {"scheduler": spec.scheduler_name, "gates": gates}
    if gates:
        which = f"gate {gates[0]} is" if len(gates) == 1 else f"gates {listed(gates, 10)} are"
        return "scheduling-gated", f"No scheduler may place it until its scheduling {which} removed", {"gates": gates}
    return "held-back", "The scheduler has not taken it up yet: `kubectl describe pod` says if something is amiss", {}


def _applications(pod: Pod, ours: tuple[str, ...]) -> list[str]:
    """Its id under each way of making ids that a cluster may be set to, with the most particular first."""
    if membership := read_facts(pod, ours).membership:
        return possible_ids(membership)
    owners = (read_facts(pod, ours, unique_ids=way, namespaced_ids=way).identity for way in (True, False))
    return list(dict.fromkeys(owner.app for owner in owners if owner))


def _is_over(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed") or pod.metadata.deletion_timestamp is not None


def _named(pod: Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"
