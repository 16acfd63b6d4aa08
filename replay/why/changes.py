"""A change that would start a job: steps that are plain data, and the commands that carry them out."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import count, islice
from shlex import quote
from typing import Any

import msgspec
from msgspec.structs import replace

from ...events import commands as c
from ...events.config import DEFAULT_PARTITION
from ...events.constraints import Constraints, Toleration
from ...events.devices import Device
from ...events.plain import plain
from ...events.resources import GPU, Resources, shortfall, total_of
from ...policy.constraints.mismatch import Code as MismatchCode
from ...policy.rules.jobs import cancellation
from ...state.model import FINISHED, App, Cluster
from ..names import name_of
from ..wording import amounts, counted, listed, span
from .config_edit import ConfigEdit
from .reasons import WaitCode
from .time_limits import ANY_LIMIT_SECONDS

HOSTNAME_LABEL = "kubernetes.io/hostname"


class _Step(msgspec.Struct, frozen=True, tag=True):
    pass


class RaiseLimit(_Step, frozen=True):
    """Of the queue, or of a user or a group on it. Limits that must not be below it rise with it."""

    partition: str
    queue: str
    user: str = ""
    group: str = ""
    max: Resources = {}
    max_applications: int = 0


class SetProperty(_Step, frozen=True):
    partition: str
    queue: str
    name: str
    value: str


class GrowNode(_Step, frozen=True):
    node: str
    by: Resources
    keys: tuple[str, ...] = ()  # Where the node cannot grow: the work to stop, which frees that much.


class UndrainNode(_Step, frozen=True):
    """As its resource manager would."""

    node: str


class Undrain(_Step, frozen=True):
    """End an operator's drain, or call off a maintenance window."""

    node: str


class UndrainDevices(_Step, frozen=True):
    node: str
    devices: tuple[str, ...]


class Unhold(_Step, frozen=True):
    application: str
    as_operator: bool


class Unpause(_Step, frozen=True):
    partition: str
    queue: str


class AddNodes(_Step, frozen=True):
    partition: str
    count: int
    capacity: Resources
    labels: dict[str, str] = {}
    like: str = ""  # The node whose taints and attach limits they share.
    name: str = ""  # For a required node.


class DropRule(_Step, frozen=True):
    keys: tuple[str, ...]
    rule: str  # A constraint's code, or required-node.


class StopWork(_Step, frozen=True):
    keys: tuple[str, ...]


class AcknowledgeReleases(_Step, frozen=True):
    keys: tuple[str, ...]


class AskForPlaceholders(_Step, frozen=True):
    application: str
    task_group: str
    count: int
    resources: Resources


class AskForMembers(AskForPlaceholders, frozen=True):
    """For a gang that has no placeholders."""


class SetTimeLimit(_Step, frozen=True):
    application: str
    seconds: int | None  # At most. None is any limit at all.
    again: bool = False  # By submitting what waits again, and not by an update.


class RaisePriority(_Step, frozen=True):
    application: str
    priority: int


class Resume(_Step, frozen=True):
    application: str


class FinishReconciling(_Step, frozen=True):
    pass


Step = (
    RaiseLimit
    | SetProperty
    | GrowNode
    | UndrainNode
    | Undrain
    | UndrainDevices
    | Unhold
    | Unpause
    | AddNodes
    | DropRule
    | StopWork
    | AcknowledgeReleases
    | AskForPlaceholders
    | SetTimeLimit
    | RaisePriority
    | Resume
    | FinishReconciling
)

_WITHOUT: dict[str, dict[str, Any]] = {
    WaitCode.NO_DEVICE: {"devices": (), "claimed": ()},
    MismatchCode.UNSUPPORTED: {"unsupported": ""},
    MismatchCode.NODE_SELECTOR: {"node_selector": ()},
    MismatchCode.NODE_AFFINITY: {"node_affinity": None},
    MismatchCode.TAINT: {"tolerations": (Toleration(),)},
    MismatchCode.VOLUME_AFFINITY: {"volume_affinity": ()},
    MismatchCode.HOST_PORT: {"host_ports": ()},
    MismatchCode.ATTACH_LIMIT: {"volumes": ()},
    MismatchCode.VOLUME_IN_USE: {"volumes": ()},
    MismatchCode.POD_AFFINITY: {"affinity": ()},
    MismatchCode.POD_ANTI_AFFINITY: {"anti_affinity": ()},
    MismatchCode.OTHERS_ANTI_AFFINITY: {"labels": (), "namespace": ""},
    MismatchCode.TOPOLOGY_SPREAD: {"spread": ()},
}


def at_least(resources: Resources, floor: Resources) -> Resources:
    return total_of((resources, shortfall(floor, resources)))


def merged(steps: Iterable[Step]) -> list[Step]:
    """One step for each thing changed."""
    kept: dict[bytes, Step] = {}
    for step in steps:
        key = msgspec.msgpack.encode(replace(step, **_AMOUNT_FIELDS.get(type(step), {})))
        match kept.get(key), step:
            case RaiseLimit() as old, RaiseLimit() as new:
                slots = max(old.max_applications, new.max_applications)
                step = replace(new, max=at_least(old.max, new.max), max_applications=slots)
            case GrowNode() as old, GrowNode() as new:
                step = replace(new, by=total_of((old.by, new.by)))
            case AddNodes() as old, AddNodes() as new:
                capacity = at_least(old.capacity, new.capacity)
                step = replace(new, count=1 if new.name else old.count + new.count, capacity=capacity)
            case AskForPlaceholders() as old, AskForPlaceholders() as new:
                step = replace(new, count=old.count + new.count)
            case (StopWork() | AcknowledgeReleases() | DropRule()) as old, (
                StopWork() | AcknowledgeReleases() | DropRule()
            ) as new:
                step = replace(new, keys=tuple(dict.fromkeys(old.keys + new.keys)))
        kept[key] = step
    return list(kept.values())


_AMOUNT_FIELDS: dict[type, dict[str, Any]] = {
    RaiseLimit: {"max": {}, "max_applications": 0},
    GrowNode: {"by": {}},
    AddNodes: {"count": 0, "capacity": {}},
    AskForPlaceholders: {"count": 0},
    AskForMembers: {"count": 0},
    SetTimeLimit: {"seconds": None},
    StopWork: {"keys": ()},
    AcknowledgeReleases: {"keys": ()},
    DropRule: {"keys": ()},
}


def describe(step: Step, state: Cluster) -> str:
    keys = getattr(step, "keys", ())
    names = listed([name_of(state.asks[key].spec) if key in state.asks else key for key in keys])
    word = _word_for(getattr(step, "application", ""), state)
    match step:
        case RaiseLimit():
            whose = f"user {step.user} in " if step.user else f"group {step.group} in " if step.group else ""
            slots = counted(step.max_applications, "application") if step.max_applications else ""
            values = [amounts(step.max), slots]
            return f"Raise the limit for {whose or 'queue '}{step.queue} to {' and '.join(filter(None, values))}"
        case SetProperty():
            return f"Set {step.name} to {step.value} on queue {step.queue}"
        case GrowNode() if step.keys:
            return f"Free {amounts(step.by) or 'devices'} on {step.node}, by stopping {_jobs_named(step.keys, state)}"
        case GrowNode():
            return f"Free or add {amounts(step.by)} on node {step.node}"
        case UndrainNode():
            return f"Put the drained node {step.node} back in service"
        case Undrain():
            return f"Have the operator run `muster undrain {quote(step.node)}`"
        case UndrainDevices():
            names = " ".join(f"--gpu {quote(name)}" for name in step.devices)
            return f"Have the operator run `muster undrain {quote(step.node)} {names}`"
        case Unhold():
            return f"{'Have the operator run' if step.as_operator else 'Run'} `muster unhold {quote(word)}`"
        case Unpause():
            partition = f" --partition {quote(step.partition)}" * (step.partition not in ("", DEFAULT_PARTITION))
            return f"Have the operator run `muster unpause {quote(step.queue)}{partition}`"
        case AddNodes():
            labels = ",".join(f"{key}={value}" for key, value in step.labels.items())
            kind = f" like {step.like}" if step.like else f" labelled {labels}" if labels else ""
            nodes = f"the node {step.name}" if step.name else counted(step.count, "node")
            return f"Add {nodes}{kind}, {'each ' * (step.count > 1)}with {amounts(step.capacity)}"
        case DropRule(rule=MismatchCode.TAINT):
            return f"Have {names} tolerate the nodes' taints"
        case DropRule(rule=MismatchCode.OTHERS_ANTI_AFFINITY):
            return f"Relabel {names}, so that other pods' anti-affinity does not select it"
        case DropRule(rule=MismatchCode.UNSUPPORTED):
            return f"Mend what the reason names, which keeps {names} off every node"
        case DropRule(rule=WaitCode.NO_DEVICE):
            return f"Take the claims for devices off {names}"
        case DropRule():
            return f"Take the {step.rule} constraint off {names}"
        case StopWork():
            return f"Stop {_jobs_named(step.keys, state)}"
        case AcknowledgeReleases():
            return f"Have the release of {names} acknowledged, or force it with `muster release --force`"
        case SetTimeLimit():
            limit = "any time limit" if step.seconds is None else f"a time limit of {span(step.seconds * 1000)} or less"
            if step.again:
                return f"Submit {word} again with {limit}"
            value = "DURATION" if step.seconds is None else span(step.seconds * 1000)
            return f"Give {word} {limit}: `muster update {quote(word)} --time-limit {value}`"
        case RaisePriority() if step.priority > 0:
            return f"Have the operator run `muster update {quote(word)} --priority {step.priority}`"
        case RaisePriority():
            return f"Submit {word} again with priority {step.priority}"
        case AskForMembers():
            return f"Ask for {counted(step.count, 'more member')} of {amounts(step.resources)}"
        case AskForPlaceholders():
            return f"Ask for {counted(step.count, 'more placeholder')} of {amounts(step.resources)}"
        case Resume():
            return f"Let {step.application} back in with `muster resume`"
        case FinishReconciling():
            return "Have the resource manager finish reporting what runs"


def _word_for(application: str, state: Cluster) -> str:
    """A control on the element that is next of its array is given to the array."""
    app = state.apps.get(application)
    job = state.jobs.get(app.job) if app else None
    return f"#{app.job}" if app and job and job.spec.indexes and job.in_line == app.index else application


def _jobs_named(keys: tuple[str, ...], state: Cluster) -> str:
    """An application stands for all of its asks. Those that only a trial had are called by their keys."""
    specs = [state.asks[key].spec for key in keys if key in state.asks]
    counts = Counter(spec.app for spec in specs)
    apps = {name: state.apps[name] for name in counts}
    whole = {name: _whole(app, state) for name, app in apps.items() if app.job or counts[name] == len(app.asks)}
    names = (whole.get(spec.app) or name_of(spec) for spec in specs)
    return listed([*dict.fromkeys(names), *(key for key in keys if key not in state.asks)])


def _whole(app: App, state: Cluster) -> str:
    job = state.jobs.get(app.job)
    return f"the queued elements of #{app.job}" if job and job.in_line == app.index and job.backlog else app.spec.id


def plain_step(step: Step, state: Cluster) -> dict[str, Any]:
    return {**plain(step), "text": describe(step, state)}


def commands_for(steps: Sequence[Step], state: Cluster) -> list[c.Command]:
    """To be sent as one request. A new configuration is the present one edited, without its comments."""
    edit = ConfigEdit(state)
    commands: list[c.Command] = [new_node(step, state, name) for name, step in added_nodes(steps, state).items()]
    asks: dict[str, c.AddAsk] = {}
    again: list[SetTimeLimit | RaisePriority] = []
    updates: list[c.Command] = []
    for step in steps:
        match step:
            case RaiseLimit():
                holder = ("user", step.user) if step.user else ("group", step.group) if step.group else None
                edit.raise_limit(step.partition, step.queue, holder, step.max, step.max_applications)
            case SetProperty():
                edit.set_property(step.partition, step.queue, step.name, step.value)
            case DropRule(rule=WaitCode.REQUIRED_NODE):
                for key in filter(state.asks.__contains__, step.keys):
                    commands.append(c.Release(key))  # It cannot be changed in place.
                    asks[key] = replace(asks.get(key) or state.asks[key].spec, node="", required_node="")
            case DropRule():
                for key in filter(state.asks.__contains__, step.keys):
                    spec = asks.get(key) or state.asks[key].spec
                    rules = replace(spec.constraints or Constraints(), **_WITHOUT[step.rule])
                    asks[key] = replace(spec, node="", constraints=rules)
            case AskForPlaceholders():
                is_placeholder = not isinstance(step, AskForMembers)
                stem = f"{step.application}-{'placeholder' if is_placeholder else 'member'}"
                for key in islice(_fresh_names(stem, state.asks, asks), step.count):
                    asks[key] = c.AddAsk(key, step.application, step.resources, step.task_group, is_placeholder)
            case GrowNode() if step.keys:
                commands += _stopping(step.keys, state)
            case GrowNode():
                commands.append(_resized(node := state.nodes[step.node], total_of((node.capacity, step.by))))
            case UndrainNode():
                commands.append(c.UpdateNode(step.node, drained=False))
            case Undrain():
                commands.append(c.EndDrain(step.node))
            case UndrainDevices():
                commands += (c.DrainDevice(step.node, name, on=False) for name in step.devices)
            case Unhold():
                commands.append(c.HoldApp(step.application, False, as_operator=step.as_operator))
            case Unpause():
                commands.append(c.PauseQueue(step.queue, False, partition=step.partition))
            case SetTimeLimit(again=False):
                updates.append(c.UpdateApp(step.application, time_limit_ms=_limit_ms(step)))
            case RaisePriority() if step.priority > 0 or state.apps[step.application].job:
                updates.append(c.UpdateApp(step.application, priority=step.priority, as_operator=True))
            case SetTimeLimit() | RaisePriority():
                again.append(step)
            case StopWork():
                commands += _stopping(step.keys, state)
            case AcknowledgeReleases():
                commands += map(c.Confirm, step.keys)
            case Resume():
                commands.append(c.SetAside(step.application))
            case FinishReconciling():
                apps = tuple(name for name, app in state.apps.items() if app.state not in FINISHED)
                keys = (*state.asks, *state.foreign)
                commands.insert(0, c.EndReconcile(tuple(state.nodes), apps, keys, tuple(state.budgets)))
    commands += _submitted_again(again, state, asks)
    return [*([c.LoadConfig(edit.text())] if edit.changed else []), *commands, *asks.values(), *updates]


def _stopping(keys: tuple[str, ...], state: Cluster) -> Iterator[c.Command]:
    """A job that only lost its asks would be queued again. The element in line stands for all that are behind it."""
    apps = {key: state.apps[state.asks[key].spec.app] for key in keys if key in state.asks}
    yield from (c.Release(key) for key in keys if key not in apps or not apps[key].job)
    for app in {app.spec.id: app for app in apps.values() if app.job}.values():
        job = state.jobs[app.job]
        if app.gang_complete:
            yield c.EndAttempt(app.job, app.index, job.live[app.index].number, cancellation())
        else:
            yield c.CancelJob(app.job, (app.index, *(job.backlog if job.in_line == app.index else ())))


def _limit_ms(step: SetTimeLimit) -> int:
    return 1000 * (step.seconds or ANY_LIMIT_SECONDS)


def _submitted_again(
    steps: list[SetTimeLimit | RaisePriority], state: Cluster, asks: dict[str, c.AddAsk]
) -> list[c.Command]:
    """The pending asks are withdrawn, and put in `asks` on their new terms."""
    if not steps:
        return []
    app = state.apps[steps[0].application]
    pending = [key for key, ask in app.asks.items() if not ask.node]
    asks |= {key: asks.get(key) or replace(app.asks[key].spec, created=0) for key in pending}
    for step in steps:
        terms = {"priority": step.priority} if isinstance(step, RaisePriority) else {"time_limit_ms": _limit_ms(step)}
        asks |= {key: replace(spec, **terms) for key, spec in asks.items() if spec.app == app.spec.id}
    if len(pending) < len(app.asks):
        return list(map(c.Release, pending))
    return [c.RemoveApp(app.spec.id), replace(app.spec, created=0)]


def added_nodes(steps: Iterable[Step], state: Cluster) -> dict[str, AddNodes]:
    """The step behind each node that they add, by the node's name."""
    added: dict[str, AddNodes] = {}
    for step in steps:
        if isinstance(step, AddNodes):
            for name in [step.name] if step.name else islice(_fresh_names("new-node", state.nodes, added), step.count):
                added[name] = step
    return added


def new_node(step: AddNodes, state: Cluster, name: str) -> c.AddNode:
    model = state.nodes.get(step.like) or c.AddNode(name, {}, partition=step.partition)
    # A label that names the model, as a host name does, must name the newcomer.
    own = {key: name for key, value in model.labels.items() if key == HOSTNAME_LABEL or value == step.like}
    node = replace(model, id=name, labels=model.labels | own | step.labels, drained=False)
    return replace(node, capacity=in_whole_units(step.capacity), devices=_devices_for(model, step.capacity))


def in_whole_units(amounts: Resources) -> Resources:
    """Nodes have whole GPUs."""
    return {kind: math.ceil(amount) for kind, amount in amounts.items()}


def _resized(node: c.AddNode, capacity: Resources) -> c.UpdateNode:
    return c.UpdateNode(node.id, in_whole_units(capacity), devices=_devices_for(node, capacity))


def _devices_for(node: c.AddNode, capacity: Resources) -> tuple[Device, ...] | None:
    """A node that names its GPUs must name any more."""
    if not node.devices or all(device.claimable for device in node.devices):
        return node.devices
    more = math.ceil(capacity.get(GPU, 0) - node.capacity.get(GPU, 0))
    names = _fresh_names("new-gpu", {device.name for device in node.devices})
    return (*node.devices, *map(Device, islice(names, max(more, 0))))


def _fresh_names(stem: str, *taken: Container[str]) -> Iterator[str]:
    names = (f"{stem}-{number}" for number in count(1))
    return (name for name in names if not any(name in known for known in taken))
