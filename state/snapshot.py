"""The whole state as bytes. Equal states give equal bytes.

The stored form is the structs below, not those in memory, which are copied to and from them by field name. Under
`--retain` a snapshot is the only record of what came before it, so every form that was ever released stays readable:
to change one, raise FORMAT and add a lift from the form before.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from ..events.commands import NO_INDEX, AddApp, AddAsk, AddForeign, AddJob, AddNode, Dependency, Outcome, Reason
from ..events.config import Config, PartitionSettings, QueueSettings
from ..events.events import AppState, Attempt, GateKind, Halt, MemoryLimits, Mix, Rejected, Usage
from ..events.format import FORMAT
from ..events.resources import Resources
from ..events.turn import Turn
from .model import FIRST_MEMORY_LIMITS, Cluster

SNAPSHOT_EVERY = 100_000  # In `replay_cost`.
_COST_OF_A_RECORD = 3  # Reading and checking one takes as long as applying this many events.


class _Stored(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    pass


class StoredRelease(_Stored):
    reason: Reason
    since: int
    for_key: str


class StoredAsk(_Stored):
    spec: AddAsk
    use: int
    created: int
    node: str
    placed_at: int
    release: StoredRelease | None
    reserved: str
    reserved_at: int
    victims: tuple[str, ...]
    claim_lead: str
    swap_placeholder: str
    swap_node: str
    predicted_end: int | None
    devices: tuple[str, ...]


class StoredPromise(_Stored):
    serial: int
    start: int | None
    lasts_ms: int | None
    nodes: dict[str, str]
    firm: bool


class StoredDrain(_Stored):
    start: int
    end: int | None
    by: str
    reason: str
    in_force: bool
    drained_by_manager: bool


class StoredApp(_Stored):
    spec: AddApp
    queue: str
    rule: str
    serial: int
    added_seq: int
    added_at: int
    submitted: int
    state: AppState
    state_since: int
    cause: str
    asks: dict[str, StoredAsk]
    started_at: int | None
    running_since: int
    pending: int
    running: int
    placeholders: int
    queue_slot: bool
    user_slot: bool
    gang_deadline: int | None
    gang_complete: bool
    gang_timed_out: bool
    requeuing: bool
    lost_members: int
    outcome: Outcome | None
    set_aside: str
    backoff_until: int | None
    was_requeued: bool
    gang_size: int
    promise: StoredPromise | None
    held: Halt | None
    priority: int | None
    limit_updated: bool
    job: int
    index: int
    gate: GateKind | None
    begin: int | None


class StoredElementEnd(_Stored):
    outcome: Outcome
    last_started: int
    at: int


class StoredJob(_Stored):
    spec: AddJob
    submitted: int
    awaits: tuple[Dependency, ...]
    backlog: dict[int, Attempt]
    live: dict[int, Attempt]
    ended: dict[int, StoredElementEnd]
    in_line: int | None
    outcome: Outcome | None
    ended_at: int
    last_start: int | None
    freed_at: int


class StoredQueue(_Stored):
    settings: QueueSettings
    changed_at: int
    draining: bool
    over_max_since: int | None
    quota_enforced_on: Resources | None
    paused: Halt | None


class StoredPartition(_Stored):
    settings: PartitionSettings
    queues: dict[str, StoredQueue]
    run_times: dict[str, tuple[tuple[int, int], ...]]
    user_groups: dict[str, tuple[int, tuple[str, ...]]]
    drains: dict[str, StoredDrain]
    usage: dict[str, dict[str, Usage]]
    drained_devices: dict[str, dict[str, Halt]]
    mix: Mix | None


class StoredBudget(_Stored):
    partition: str
    allowed: int
    keys: dict[str, None]


class StoredAnswer(_Stored):
    fingerprint: int
    seq: int
    rejected: tuple[Rejected, ...]


class StoredCluster(_Stored):
    seq: int
    time: int
    next_serial: int
    config: Config
    shadow: bool
    reconciling: bool
    partitions: dict[str, StoredPartition]
    nodes: dict[str, AddNode]
    foreign: dict[str, AddForeign]
    apps: dict[str, StoredApp]
    answers: dict[str, StoredAnswer]
    paused_until: int
    memory: MemoryLimits
    budgets: dict[str, StoredBudget]
    jobs: dict[int, StoredJob]
    next_job: int


class _Envelope(msgspec.Struct):
    format: int
    state: msgspec.Raw


def _lift_from_1(cluster: list[Any]) -> list[Any]:
    for partition in cluster[6].values():
        partition += [{}, {}, {}, None]
        for queue in partition[1].values():
            queue.append(None)
    for app in cluster[9].values():
        app += [False][len(app) - 26 :]  # `was_requeued` could be left out, as could `paused_until`.
        app += [0, None, None, None, False, 0, NO_INDEX, None, None]
        for ask in app[10].values():
            ask += [None, []]
    return [*cluster, *[0][len(cluster) - 11 :], msgspec.to_builtins(FIRST_MEMORY_LIMITS), {}, {}, 1]


# Each takes a stored cluster of its format, as plain lists and dicts, to the next format.
LIFTS: dict[int, Callable[[list[Any]], list[Any]]] = {1: _lift_from_1}

_envelope_decoder = msgspec.msgpack.Decoder(_Envelope | list[msgspec.Raw])
_decoder = msgspec.msgpack.Decoder(StoredCluster)


def replay_cost(turn: Turn) -> int:
    """In events. Snapshots are spaced by it, so that a log of many small turns opens as quickly as one of bursts."""
    return len(turn.events) + _COST_OF_A_RECORD


def encode_state(state: Cluster) -> bytes:
    stored = msgspec.msgpack.encode(msgspec.convert(state, StoredCluster, from_attributes=True))
    return msgspec.msgpack.encode(_Envelope(FORMAT, msgspec.Raw(stored)))


def decode_state(payload: bytes) -> Cluster:
    """Raises msgspec.ValidationError if it holds something that this release does not know."""
    envelope = _envelope_decoder.decode(payload)
    if not isinstance(envelope, _Envelope):  # Format 1 had none.
        envelope = _Envelope(1, msgspec.Raw(payload))
    state = msgspec.convert(_lifted(envelope), Cluster, from_attributes=True)
    for app in state.apps.values():
        state.asks.update(app.asks)
    for name, budget in state.budgets.items():
        for key in budget.keys:
            state.list_under(name, key)
    return state


def _lifted(envelope: _Envelope) -> StoredCluster:
    if envelope.format > FORMAT:
        raise msgspec.ValidationError(f"format {envelope.format}")
    if envelope.format == FORMAT:
        return _decoder.decode(envelope.state)
    cluster = msgspec.msgpack.decode(envelope.state)
    for version in range(envelope.format, FORMAT):
        cluster = LIFTS[version](cluster)
    return msgspec.convert(cluster, StoredCluster)
