"""Words for an explanation that has been through the sieve. Nothing here is given more than the user may see."""

from typing import Any

import msgspec

from ...events.durations import format_time
from ...replay.names import name_of
from ...replay.why import WaitCode, changes, devices
from ...replay.wording import amounts, counted, listed, span
from ...state.model import App, Ask, Cluster

Sifted = dict[str, Any]

_HIDDEN = "(hidden)"
_LEADS: dict[str, str] = {
    WaitCode.RECONCILING: "Nothing is decided until the scheduler has read the cluster",
    WaitCode.NO_ASKS: "It has not asked for anything",
    WaitCode.SET_ASIDE: "It was set aside after a fault in the scheduler: tell the cluster's operator",
    WaitCode.HELD: "Its job has been held{by_whom}{since}",
    WaitCode.DEPENDENCY: "Its job waits for another to end",
    WaitCode.DEPENDENCY_NEVER: "Its job waits for something that can no longer happen",
    WaitCode.ARRAY_LIMIT: "Its array runs as many elements as it may at once",
    WaitCode.BEGIN: "Its job's earliest start has not come",
    WaitCode.QUEUE_PAUSED: "Nothing starts in {queue}, which has been paused{since}",
    WaitCode.MAINTENANCE: "Its time limit reaches into planned maintenance of the nodes that could take it",
    WaitCode.RELEASING: "It gets nothing until its pods that are being released have gone",
    WaitCode.STATEAWARE: "Its queue starts one application at a time, and it is another's turn",
    WaitCode.BACK_OFF: "Too many of its pods found no node, so its queue passes it over",
    WaitCode.QUEUE_MAX_APPS: "No more applications may run in {queue}",
    WaitCode.USER_MAX_APPS: "Its user may run no more applications in {queue}",
    WaitCode.GROUP_MAX_APPS: "Its group may run no more applications in {queue}",
    WaitCode.QUEUE_MAX: "It would pass the limit for {queue}",
    WaitCode.USER_LIMIT: "It would pass its user's limit in {queue}",
    WaitCode.GROUP_LIMIT: "It would pass its group's limit in {queue}",
    WaitCode.NO_NODES: "The cluster has no nodes",
    WaitCode.NO_NODE_FITS: "No node could hold {need} even if it were empty",
    WaitCode.UNSUPPORTED: "No node can run it as it is written: `kubectl describe pod` says why",
    WaitCode.NODES_DRAINED: "Every node that could hold {need} is cordoned or drained",
    WaitCode.NO_DEVICE: "No node has devices that it could be given",
    WaitCode.DEVICES_DRAINED: "Every node that could hold {need} would need a device that is drained",
    WaitCode.FRAGMENTED: "No node has room for {need}: what is free is split over GPUs that are partly in use",
    WaitCode.DEVICE_QUOTA: "A limit in {queue}, on a model of GPU or on devices, keeps it off nodes that would do",
    WaitCode.SAME_MODEL: "Its gang keeps to one model of GPU, and no such place was found for {need}",
    WaitCode.NO_ROOM: "No node has room for {need}",
    WaitCode.NODES_RESERVED: "The nodes with room for {need} are reserved for other pods",
    WaitCode.NEIGHBOURS: "Ports, volumes or rules about other pods keep it off the nodes that have room",
    WaitCode.REQUIRED_NODE: "It must run on {node}, which cannot take it",
    WaitCode.GANG_INCOMPLETE: "Its gang starts whole, and not all its members exist",
    WaitCode.GANG_TOO_LARGE: "Its whole gang needs {need}, which is more than it could ever be given",
    WaitCode.GANG_NO_ROOM: "Its members start together and need {need}, and no place was found for them all",
    WaitCode.SAME_LABEL: "Its gang must keep to nodes with one value of {label}, and no such place was found",
    WaitCode.BACKFILL: "There is room, but it would delay a job that has been promised a start",
    WaitCode.AWAITING_PLACEHOLDER: "It waits for a placeholder that is not placed",
    WaitCode.AWAITING_RELEASE: "It waits for pods that are being released to go",
    WaitCode.WOULD_PLACE: "Muster would place this now, but in shadow mode it only watches",
    WaitCode.BEING_PLACED: "Nothing blocks it: the scheduling pass has not reached it yet",
}
_NODE_CAUSES = {"full": "full", "too-small": "too small", "drained": "cordoned or drained", "reserved": "reserved"}
_NODE_CAUSES |= devices.CAUSES
_PREEMPTION = {
    "due": "as things stand it will evict other work",
    "off": "it is switched off",
    "opted-out": "this pod may not preempt others",
    "no-guarantee": "neither its queue nor one above it has a guarantee",
    "over-guarantee": "this would take its queue above its guarantee",
    "not-room": "it frees only nodes and queue quota, and something else blocks this",
    "no-queue": "no queue that it may take from is above its own guarantee",
    "no-victim": "none of the work that runs may be evicted for it",
    "too-young": "the work that it might evict has not had its minimum run time",
    "no-plan": "no choice of victims was found that lets it start",
    "budget": "it would have to break a disruption budget",
    "required-node": "evicting what it may on its node is not enough",
}


def with_words(answer: Sifted, own: Cluster, app: App, ask: Ask | None, now: int) -> Sifted:
    """In the form of the operator's answer, so that one command prints both."""
    for wait in answer["waits"]:
        wait["names"] = [name_of(own.asks[key].spec) for key in wait["keys"]]
        wait["reasons"] = [reason | {"text": reason_text(reason)} for reason in wait["reasons"]]
    for row in answer["releases"]:
        row["name"] = name_of(own.asks[row["key"]].spec)
    if preemption := answer["preemption"]:
        preemption["text"] = _PREEMPTION.get(preemption["code"], "the cluster's operator can see why")
    if promise := answer["promise"]:
        when = f"at {promise['promised_at']}" if promise["promised_at"] else "once work with no time limit has ended"
        promise["text"] = f"It is promised a start on {listed(promise['nodes'])} {when}"
    if share := answer["fair_share"]:
        own_share = share["own"]
        who = f"user {own_share['user']}" if own_share["user"] else own_share["queue"] and f"queue {own_share['queue']}"
        share["text"] = f"Fair share puts others first, who have used less for their weight than {who or 'its queue'}"
    if size := answer["by_size"]:
        order = "It has gone by age since" if size["overdue"] else "The smallest job goes first. This goes by age from"
        size["text"] = f"{order} {size['patience_ends']}"
    for step in answer["change"]["steps"] if answer["change"] else ():
        step["text"] = _step_text(step, own)
    return {
        "application": app.spec.id,
        "ask": ask and ask.spec.key,
        "queue": app.queue or None,
        "user": app.spec.user or None,
        "state": app.state.value,
        "summary": _summary(app, ask, answer["never"], now),
        **answer,
    }


def reason_text(reason: Sifted) -> str:
    lead = _LEADS.get(reason["code"], "Something holds it back that the cluster's operator can see").format(
        queue=f"queue {reason['queue']}" if reason.get("queue") else "its queue",
        need=amounts(reason["need"]) if reason.get("need") else "what it asks for",
        node=f"node {reason['node']}" if reason.get("node") else "one node",
        label=reason.get("label") or "a label",
        by_whom=" by the operator" if reason.get("as_operator") else "",
        since=f" since {reason['since']}" if reason.get("since") else "",
    )
    parts = [lead, *filter(None, (_numbers(reason), _drain(reason), _nodes(reason), _advice(reason)))]
    if isinstance(reason.get("cause"), dict):
        parts.append(reason_text(reason["cause"]))
    return ". ".join(part[0].upper() + part[1:] for part in parts)


def _numbers(reason: Sifted) -> str:
    parts, short = [], reason.get("shortfall")
    if reason.get("max_applications"):
        parts.append(f"the limit is {counted(reason['max_applications'], 'application')} at once")
    if short:
        parts += [
            words.format(amounts(reason[field], short))
            for field, words in (
                ("max", "the limit is {}"),
                ("used", "work holds {}"),
                ("free", "the nodes have {} free"),
            )
            if field in reason
        ]
        parts.append(f"it is {amounts(short)} short")
    if own := [row["application"] for row in reason.get("used_by", ())] or reason.get("applications"):
        parts.append(f"some is held by your own jobs ({listed(own)})")
    return "; ".join(parts)


def _drain(reason: Sifted) -> str:
    if not (drains := reason.get("drains")):
        return ""
    first = drains[0]
    alike = [each["node"] for each in drains if (each["start"], each["end"]) == (first["start"], first["end"])]
    start = "" if first["in_force"] else f" from {first['start']}"
    return f"The operator has closed {listed(alike)}{start} until {first['end'] or 'further notice'}"


def _nodes(reason: Sifted) -> str:
    if not reason.get("causes"):
        return ""
    counts: dict[str, int] = {}
    for cause in reason["causes"]:
        words = _NODE_CAUSES.get(cause["code"]) or f"ruled out ({cause['code'] or 'other'})"
        counts[words] = counts.get(words, 0) + cause["nodes"]
    text = f"Of {counted(reason['nodes'], 'node')}: {'; '.join(f'{n:,} {words}' for words, n in counts.items())}"
    if (nearest := reason.get("nearest")) and nearest["shortfall"]:
        text += f". The nearest is {nearest['node']}, {amounts(nearest['shortfall'])} short"
    return text


def _advice(reason: Sifted) -> str:
    if reason.get("never") and reason["code"] == WaitCode.GANG_NO_ROOM:
        return "The nodes could not hold them even if they were empty"
    if reason.get("until"):
        return f"That lasts until {reason['until']} at the latest"
    if reason.get("overdue"):
        return "Their going is overdue"
    if "seconds_left" in reason and reason["seconds_left"] is None:
        return "With any time limit it could go ahead"
    if reason.get("seconds_left"):
        limit = span(reason["seconds_left"] * 1000)
        return f"A time limit of {limit} or less would let it go ahead, if set by {reason['submit_by']}"
    return ""


def _step_text(step: Sifted, own: Cluster) -> str:
    """The debugger's own sentence, for a step that is made again from what the sieve let through."""
    kind = getattr(changes, step["type"])
    fields: dict[str, Any] = {field.name: "" for field in msgspec.structs.fields(kind) if field.required}
    fields |= {name: _HIDDEN if value is None and name != "seconds" else value for name, value in step.items()}
    del fields["type"]
    if "devices" in step:
        fields["devices"] = [name or _HIDDEN for name in step["devices"]]
    keys = step.get("keys", ())
    names = [name_of(own.asks[key].spec) for key in keys if key]
    names += [f"{counted(len(keys) - len(names), 'pod')} of others"] * (len(keys) > len(names))
    return changes.describe(kind(**fields | ({"keys": tuple(names)} if keys else {})), Cluster())


def _summary(app: App, ask: Ask | None, never: bool, now: int) -> str:
    name = app.spec.id if ask is None else f"{name_of(ask.spec)} of {app.spec.id}"
    if pending := [each for each in ([ask] if ask else app.asks.values()) if not each.node]:
        waited = span(now - min(each.created for each in pending))
        verdict = "Waiting will not help: something has to change" if never else "It can start once this clears"
        return f"{name} has waited {waited}{f' in {app.queue}' if app.queue else ''}. {verdict}."
    if ask is not None:
        going = f", and is being released ({ask.release.reason})" if ask.release else ""
        return f"{name} is not waiting: it has been on {ask.node} since {format_time(ask.placed_at)}{going}."
    if app.outcome and not app.asks:
        return f"{name} has ended ({app.outcome.status}). `muster history` tells when, and what it waited for."
    return f"{name} has been {app.state} since {format_time(app.state_since)}{f' ({app.cause})' if app.cause else ''}."
