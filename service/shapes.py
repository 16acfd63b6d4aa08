"""The shapes of JSON answers, as msgspec types, for the OpenAPI document. Tests hold real answers to them."""

from datetime import datetime as Time
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from ..events.commands import DependencyKind
from ..managers.local.output import Piece


def as_type(written: Any) -> Any:
    """`[shape]` is short for a list of that shape."""
    return list[as_type(written[0])] if isinstance(written, list) else written  # type: ignore[misc]


def shape(title: str, /, **fields: Any) -> Any:
    """A field whose type includes `UnsetType` may be absent. `from_` stands for `from`."""
    listed = [
        (name, as_type(kind), UNSET if UnsetType in getattr(kind, "__args__", ()) else msgspec.NODEFAULT)
        for name, kind in fields.items()
    ]
    return msgspec.defstruct(title, listed, kw_only=True, rename={"from_": "from"})


def told(kind: Any, description: str) -> Any:
    return Annotated[as_type(kind), Meta(description=description)]


_AMOUNTS = dict[str, int | float]
AMOUNTS = told(_AMOUNTS, "vcore is in thousandths of a core, memory in bytes. Others are counts; GPUs may be in parts.")
_USED = told(_AMOUNTS, "All that Muster has allocated, which is what quotas count.")
_PLACEHOLDER = told(_AMOUNTS, "The part of `used` that only holds room for a gang.")
_HOLDER = {"name": str, "partition": str, "used": _USED, "placeholder": _PLACEHOLDER}
_MOMENT = shape("Moment", seq=int, time=Time)
_REASON = shape("Reason", code=told(str, "Stable. Further fields hold the text's numbers."), never=bool, text=str)
_CHANGES = [shape("Change", name=str, partition=str, change=str, fields=dict)]
_OUTLOOK: dict[str, Any] = {"reason": dict | None, "position": int | None, "estimated_start": Time | None}
_SIGNED: dict[str, Any] = {"by": str, "reason": str}
_PAUSE = shape("QueuePause", queue=told(str, "This one, or one above it."), **_SIGNED, since=Time)
_HOLD = shape("ApplicationHold", **_SIGNED, since=Time)
_DRAIN = shape("NodeDrain", **_SIGNED, start=Time, end=Time | None, in_force=told(bool, "False until its start."))
_DEVICE_DRAINS = [shape("DeviceDrain", device=str, **_SIGNED, since=Time)]
_WARNINGS = told([str], "Quotas of types that no node has.")

REFUSAL = shape("Refusal", error=told(str, "Why, in one line."))
QUEUE = shape(
    "Queue",
    **_HOLDER,
    state=Literal["active", "draining"],
    paused=_PAUSE | None,
    leaf=bool,
    dynamic=bool,
    applications=int,
    max_applications=int | None,
    **dict.fromkeys(("pending", "guaranteed", "max"), AMOUNTS),
)
NODE = shape(
    "Node",
    **_HOLDER,
    state=Literal["active", "drained"],
    drain=told(_DRAIN | None, "An operator's drain or maintenance window."),
    allocations=int,
    **dict.fromkeys(("capacity", "free"), AMOUNTS),
    foreign=told(_AMOUNTS, "What other schedulers have placed."),
    labels=dict[str, str],
    model=told(str | None, "The type under which its GPUs count too."),
    devices=told(_AMOUNTS, "By name, how much of each is in use: from 0 to 1."),
    drained_devices=_DEVICE_DRAINS,
)
_APPLICATION = shape(
    "Application",
    job=told(str | None, "The job or element that it is an attempt at, such as 17 or 17_3."),
    gate=told(str | None, "dependency, array-limit or begin-time, while its job has it wait."),
    **_HOLDER,
    **dict.fromkeys(("queue", "user", "state"), str),
    since=Time,
    **dict.fromkeys(("allocations", "placeholders", "pending_asks"), int),
    pending=AMOUNTS,
    held=_HOLD | None,
    priority=int | None,
    time_limit_seconds=float | None,
)
_ASK = shape(
    "Ask",
    key=str,
    application=str,
    resources=AMOUNTS,
    placeholder=bool,
    **dict.fromkeys(("node", "reserved", "releasing"), str | None),
    devices=told([str], "The names of those that it has on its node."),
)
STATE = shape(
    "State",
    at=_MOMENT,
    config_checksum=str,
    shadow=bool,
    reconciling=bool,
    queues=[QUEUE],
    nodes=[NODE],
    applications=[_APPLICATION],
    finished_applications=int,
    asks=as_type([_ASK]) | None,
)
CONFIG = shape("Config", text=str, checksum=str)
RELEASE = shape(
    "Release", key=str, application=str, node=str, reason=str, requested_at=Time, waited_seconds=float, overdue=bool
)
_JOB_MEANT = shape(
    "JobMeant",
    number=int,
    index=told(int | None, "Of an array's element."),
    name=str | None,
    title=str | None,
    status=str,
    attempt=told(int | None, "The latest, and 0 if it ended with none. Null for a whole array."),
    counts=told(dict | None, "Of its array's elements, by status."),
)
WHY = shape(
    "Why",
    at=_MOMENT,
    application=told(str | None, "Null for a pod that the scheduler does not have."),
    job=_JOB_MEANT | UnsetType,
    **dict.fromkeys(("ask", "queue", "user", "state"), str | None),
    waiting=bool,
    never=told(bool, "It would wait even if all other work ended."),
    summary=str,
    waits=[shape("Wait", asks=int, keys=[str], names=[str], need=AMOUNTS, reasons=[_REASON])],
    releases=[dict],
    gang_deadline=Time | None,
    **dict.fromkeys(("ahead", "preemption", "promise"), dict | None),
    fair_share=dict | UnsetType | None,
    by_size=dict | UnsetType | None,
    position=int | None,
    estimated_start=Time | None,
    change=told(dict | None, "A change that would let it start."),
)
HISTORY = shape(
    "History",
    at=_MOMENT,
    application=told(str | None, "Null for a queue or a node."),
    job=_JOB_MEANT | UnsetType,
    queue=str | UnsetType,
    node=str | UnsetType,
    complete=told(bool, "False if retention has dropped its start."),
    story=[shape("StoryLine", seq=int, time=Time, kind=str, text=str)],
)
_SHARE = shape(
    "Share",
    partition=str,
    queue=str,
    user=told(str | None, "Null for the queue itself, among its siblings."),
    weight=float,
    entitled=told(float, "Its part, from 0 to 1, of the weights of its siblings or of its queue's users."),
    share=told(float, "Its part of their usage."),
    standing=told(float, "`share` over `entitled`. The lowest goes first."),
    holding=told(float, "The part of the cluster that it has now."),
    usage_seconds=told(float, "Of the whole cluster, after fading."),
    halflife_seconds=float,
    rank=int,
    waiting=told(int, "Applications with a pending ask."),
)
SHARES = shape("Shares", at=_MOMENT, queue=str | None, enabled=told(bool, "A half-life is set."), shares=[_SHARE])
DIFF = shape(
    "Diff",
    from_=_MOMENT,
    to=_MOMENT,
    config=[str],
    **dict.fromkeys(("queues", "nodes", "applications"), _CHANGES),
    allocations_started=[str],
    allocations_ended=[str],
)
TURN = shape("Turn", seq=int, time=Time, cause=str, events=[shape("Event", event=dict, text=str)], first=int, head=int)
_ENTRY = shape("Entry", seq=int, time=Time, cause=str, event=dict, text=str)
LOG_PAGE = shape("LogPage", entries=[_ENTRY], after=int, more=told(bool, "While true, ask again with `after`."))
_SPENT = shape("Spent", name=str, resource=str, used_seconds=float, placeholder_seconds=float, preempted_seconds=float)
USAGE = shape("Usage", by=str, from_=Time, to=Time, usage=[_SPENT])
PLAN = shape(
    "Plan",
    at=_MOMENT,
    changed=bool,
    **dict.fromkeys(("partitions", "queues"), _CHANGES),
    **dict.fromkeys(("failed", "stranded"), list),
    **{name: [dict] for name in ("over_max", "placed_differently", "started", "no_longer_started", "preempted")},
    horizon_seconds=float,
    warnings=_WARNINGS,
)
WHAT_IF = shape(
    "WhatIf",
    from_=Time,
    to=Time,
    **dict.fromkeys(("jobs", "wait_less", "wait_longer", "never_started_in_log", "of_which_start"), int),
    largest_wait_change_seconds=float,
    **dict.fromkeys(("unfinished_by_reason", "recorded", "whatif", "queues", "users"), dict),
    stopped_at_queue_limit=int,
    assumptions=[str],
    shown=told(dict, "Its words, its table and its page."),
)
RERUN = shape("Rerun", same=bool, turns=int, faults_passed_over=int, difference=told(dict | None, "The first."))
VERDICT = shape("Verdict", ok=bool, first=int, head=int, events=int, snapshots=int, faults=[dict])

READINESS = shape("Readiness", ready=bool, reason=told(str, "Empty when it is ready."))
LEADERSHIP = shape("Leadership", leader=bool)
_SHARED_LOG = shape(
    "SharedLogHealth",
    database=str,
    up=bool,
    leader=told(str | None, "Its host, and its URL or folder."),
    epoch=int,
    lag_turns=int,
    lag_seconds=told(float, "Since this replica last knew that it had every turn."),
)
HEALTH = shape(
    "Health",
    healthy=bool,
    problems=[str],
    seq=int,
    waiting_commands=int,
    url=str | None,
    pid=int,
    follower_pid=int | None,
    role=Literal["leader", "standby"],
    shared_log=told(_SHARED_LOG | None, "Null without --shared-log."),
)
RELOADED = shape(
    "Reloaded", changed=bool, checksum=str, draining=[shape("Draining", partition=str, queue=str)], warnings=_WARNINGS
)
FORCED = shape("Forced", forced=told([str], "Those that were still outstanding."), seq=int)
RESUMED = shape("Resumed", resumed=str, seq=int)
_HALT = shape("HaltFacts", by=str, reason=str, since=Time)
_PAUSED_QUEUE = told(str | None, "Its queue, or the nearest above it, that is paused.")
_HALTS: dict[str, Any] = {"held": _HALT | None, "paused_queue": _PAUSED_QUEUE}
_CHANGED = told(bool, "False if there was nothing to do.")
_JOB_CONTROLS: dict[str, Any] = {
    **dict.fromkeys(("name", "queue"), str),
    "has_room": told(bool, "It has allocations, which a hold does not take away."),
    "priority": int,
    "time_limit_seconds": float | None,
    **_HALTS,
    "changed": _CHANGED,
}
HELD = shape("JobsHeld", jobs=[shape("JobControls", **_JOB_CONTROLS)], seq=int)
UPDATED = shape("JobUpdated", **_JOB_CONTROLS, seq=int)
PAUSED = shape(
    "QueueControls",
    queue=str,
    partition=str,
    paused=_HALT | None,
    paused_queue=_PAUSED_QUEUE,
    changed=_CHANGED,
    seq=int,
)
_OPERATORS_DRAIN = shape("DrainFacts", start=Time, end=Time | None, in_force=bool, by=str, reason=str)
_NODE_CONTROLS = shape(
    "NodeControls",
    name=str,
    drained=told(bool, "By the operator or by its resource manager."),
    drain=_OPERATORS_DRAIN | None,
    drained_devices=_DEVICE_DRAINS,
    changed=_CHANGED,
)
DRAINED = shape("NodesDrained", nodes=[_NODE_CONTROLS], seq=int)
_WHOSE: dict[str, Any] = dict.fromkeys(("name", "user", "queue"), str)
DRAIN_PLAN = shape(
    "DrainPlan",
    nodes=[str],
    start=Time,
    end=Time | None,
    running=[
        shape("StillRunning", **_WHOSE, nodes=[str], ends_by=told(Time | None, "Null is no limit."), overdue=bool)
    ],
    ending_before=told(int, "How many jobs there reach their limits by the start."),
    foreign=told(int, "How many allocations other schedulers have there."),
    empty_by=told(Time | None, "When all that Muster has there now will have reached its limit."),
    delayed=[shape("DelayedJob", **_WHOSE, estimated_start=Time, with_drain=Time | None)],
)
_ARRAY = shape(
    "JobArray", spec=str, size=int, throttle=int | None, counts=told(dict[str, int], "Its elements, by status.")
)
_AWAITED = shape("AwaitedJob", job=told(str, "Such as 17 or 17_3. Empty for a singleton."), on=DependencyKind)
_JOB: dict[str, Any] = dict(
    **dict.fromkeys(("id", "name", "user", "queue", "status", "message"), str),
    **dict.fromkeys(("members", "priority", "attempt"), int),
    # A cluster's applications have none of these eight.
    title=told(str | None, "Free text, which other jobs may share.") | UnsetType,
    number=int | UnsetType,
    index=told(int | None, "Null unless it is an element of an array.") | UnsetType,
    array=_ARRAY | UnsetType | None,
    after=as_type([_AWAITED]) | UnsetType,
    either=told(bool, "One of `after` will do.") | UnsetType,
    begin=Time | UnsetType | None,
    retries=int | UnsetType,
    resources=AMOUNTS,
    time_limit_seconds=float | None,
    **_HALTS,
    gpus=list | None,
    submitted_at=Time,
    started_at=Time | None,
    ended_at=Time | None,
    run_seconds=float | None,
    exit_code=int | None,
    namespaces=list[str] | UnsetType,
    **_OUTLOOK,
)
JOB = shape("Job", **_JOB)
_ATTEMPT = shape(
    "JobAttempt",
    attempt=int,
    **dict.fromkeys(("started_at", "ended_at"), Time | None),
    status=told(str, "A job's, or `preempted`."),
    exit_code=int | None,
    message=str,
    gpus=list | None,
    peak_memory=told(int | None, "In bytes, once it has ended."),
    cpu_seconds=float | None,
)
JOB_DETAILS = shape(
    "JobDetails",
    **_JOB,
    attempts=told([_ATTEMPT], "Empty for an array: ask for an element."),
    peak_memory=told(int | None, "Of an array: the most that an ended element took, in bytes.") | UnsetType,
    failed=told([JOB], "An array's elements that ended badly, 1,000 at most.") | UnsetType,
    **dict.fromkeys(("output", "error"), told(str | None, "Only for its owner and the operator.") | UnsetType),
)
DRY_RUN = shape(
    "DryRun",
    name=str,
    queue=str,
    resources=AMOUNTS,
    starts_at_once=bool,
    never=told(bool, "A dependency can never be met, so it would be cancelled at once."),
    time_limit_seconds=float | None,
    **_OUTLOOK,
)
OUTPUT = shape("Output", pieces=[Piece], ended=bool)
