"""What is refused at the door. Each check returns the reason, or None."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal

from msgspec.structs import replace

from ...config.properties import QueueRules, queue_rules
from ...events.bounds import MAX_SPAN_MS
from ...events.commands import AddApp, AddAsk, AddNode
from ...events.config import PartitionSettings
from ...events.durations import format_duration
from ...events.quantities import format_resources
from ...events.resources import GPU, LEAST_PART, MAX_AMOUNT, Amount, Resources, excess, fits
from ...state.model import FAILING, NEW, App, Cluster, Queue

MAX_NAME_LENGTH = 1024
MAX_DEVICES = 4096
MAX_CLAIMED = 256
_NOTHING = "it asks for no resources"


def bad_name(what: str, name: str) -> str | None:
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        return f"its {what} must have 1 to {MAX_NAME_LENGTH} characters"
    return None


def bad_amounts(resources: Resources) -> str | None:
    for kind, amount in resources.items():
        if not (type(amount) is int or (kind == GPU and isinstance(amount, Decimal) and amount.is_finite())):
            return f"its {kind} is {amount}: amounts are whole numbers, or for {GPU} a Decimal"
        if not 0 <= amount <= MAX_AMOUNT:
            return f"its {kind} is {amount}: amounts run from 0 to {MAX_AMOUNT}"
        if type(amount) is not int and amount % LEAST_PART:
            return f"its {kind} is {amount}: the least part is {LEAST_PART}"
    return None


def bad_node(spec: AddNode) -> str | None:
    if problem := bad_name("id", spec.id) or bad_amounts(spec.capacity):
        return problem
    if (gpus := spec.capacity.get(GPU, 0)) % 1:
        return f"it has {gpus} GPUs: a node has whole ones"
    if not (devices := spec.devices):
        return None
    if len(devices) > MAX_DEVICES or len({device.name for device in devices}) < len(devices):
        return f"it may have {MAX_DEVICES:,} devices at most, each with a name of its own"
    if any(device.kind != GPU and not device.claimable for device in devices):
        return "a device that is not a GPU must be claimable"
    counts = Counter(device.kind for device in devices if device.kind)
    if not fits(dict(counts), spec.capacity) or (gpus > counts[GPU] and not all(d.claimable for d in devices)):
        return "its capacity must count its devices, and the GPUs that need no claim must all be listed, or none"
    return next(filter(None, (bad_name("device's name", device.name) for device in devices)), None)


def bad_request(resources: Resources) -> str | None:
    all_bits = 0
    for amount in resources.values():
        if type(amount) is not int:
            return bad_amounts(resources) or _bad_part(amount) or (None if any(resources.values()) else _NOTHING)
        all_bits |= amount  # Negative if any is.
    return None if 0 < all_bits <= MAX_AMOUNT else bad_amounts(resources) or _NOTHING


def _bad_part(gpus: Amount) -> str | None:
    return f"it asks for {gpus} GPUs: ask for whole ones, or for part of one" if gpus > 1 and gpus % 1 else None


def bad_devices(spec: AddAsk, settings: PartitionSettings) -> str | None:
    for model, _ in () if spec.node else settings.gpu_models:
        if spec.resources.get(model):
            return f"{model} is a model of GPU, for quotas: ask for {GPU}, with a node selector"
    if spec.constraints is None and not spec.devices:
        return None
    requests = spec.constraints.devices if spec.constraints is not None else ()
    if len(spec.devices) > MAX_DEVICES or sum(map(len, requests)) > MAX_DEVICES:
        return f"it may have {MAX_DEVICES:,} devices at most"
    if not all(request and all(0 <= choice.count <= MAX_CLAIMED for choice in request) for request in requests):
        return f"each request for devices needs a choice, of {MAX_CLAIMED} devices at most"
    return None


def bad_app(spec: AddApp) -> str | None:
    gang = spec.gang
    if not (0 <= spec.time_limit_ms <= MAX_SPAN_MS and 0 <= spec.created <= MAX_SPAN_MS):
        return "its time limit or creation time is out of range"
    if gang is not None and gang.timeout_ms > MAX_SPAN_MS:
        return "its gang timeout is out of range"
    return bad_name("id", spec.id) or (None if gang is None else bad_amounts(gang.total))


def bad_ask(spec: AddAsk, app: App, state: Cluster) -> str | None:
    known = state.asks.get(spec.key)
    if known is not None and known.spec.app != spec.app:
        return f"its key is in use by application {known.spec.app}"
    if app.job and not (app.asks or spec.node) and app.state is not NEW:
        return f"the attempt at job {app.job} that it belongs to is over"
    if spec.key in state.foreign:
        return "its key is in use by a foreign allocation"
    if spec.node:
        node = state.nodes.get(spec.node)
        if node is None or node.partition != app.spec.partition:
            return f"its node {spec.node} is unknown in partition {app.spec.partition}"
    elif known is None and app.state is FAILING:
        return f"application {spec.app} is Failing"
    if spec.placeholder and not spec.task_group:
        return "a placeholder needs a task group"
    if not (0 <= spec.time_limit_ms <= MAX_SPAN_MS and 0 <= spec.created <= MAX_SPAN_MS):
        return "its time limit or creation time is out of range"
    settings = state.partitions[app.spec.partition].settings
    return bad_name("key", spec.key) or bad_request(spec.resources) or bad_devices(spec, settings)


def is_as_sound(spec: AddAsk, sound: AddAsk, state: Cluster) -> bool:
    """A quick test that is enough, for a pending ask that differs from one just taken only in its key."""
    key = spec.key
    is_new = key not in state.asks and key not in state.foreign and 0 < len(key) <= MAX_NAME_LENGTH
    is_like = replace(sound, key=key) == spec  # But a float equals a Decimal.
    return is_new and is_like and (spec.resources is sound.resources or not bad_request(spec.resources))


def bad_gang(total: Resources, path: str, queues: Mapping[str, Queue]) -> str | None:
    """A gang needs a queue that serves one application after another, and that could hold all of it."""
    if queue_rules(queues[path].settings.properties).sort == "fair":
        return f"queue {path} sorts applications by fair share, which gangs cannot use: choose a fifo queue"
    while path:
        most = queues[path].settings.max
        if over := excess(total, {}, most):
            wanted, limit = ({kind: amounts[kind] for kind in over} for amounts in (total, most))
            return f"the gang needs {format_resources(wanted)}, above the max of {path}, {format_resources(limit)}"
        path = path.rpartition(".")[0]
    return None


def limit_in_force(asked_ms: int, rules: QueueRules) -> int:
    """A job that declares none has its queue's default, or else its max."""
    return asked_ms or min(filter(None, (rules.default_limit_ms, rules.max_limit_ms)), default=0)


def bad_time_limit(limit_ms: int, path: str, rules: QueueRules) -> str | None:
    if rules.max_limit_ms and not 0 < limit_ms <= rules.max_limit_ms:
        asked = f"its time limit of {format_duration(limit_ms)} is" if limit_ms else "no time limit would be"
        return f"{asked} above the {format_duration(rules.max_limit_ms)} that {path} allows (muster.timelimit.max)"
    return None
