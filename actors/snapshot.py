"""The whole state as bytes. Equal states give equal bytes."""

import msgspec

from ..events.commands import AddForeign, AddNode
from ..events.config import Config
from ..policy.state import Answer, App, Cluster, Partition

SNAPSHOT_EVERY = 100_000  # Events.


class _Snapshot(msgspec.Struct, array_like=True):
    seq: int
    time: int
    next_serial: int
    config: Config
    shadow: bool
    reconciling: bool
    partitions: dict[str, Partition]
    nodes: dict[str, AddNode]
    foreign: dict[str, AddForeign]
    apps: dict[str, App]
    answers: dict[str, Answer]
    paused_until: int = 0


_decoder = msgspec.msgpack.Decoder(_Snapshot)


def encode_state(state: Cluster) -> bytes:
    return msgspec.msgpack.encode(_Snapshot(*(getattr(state, name) for name in _Snapshot.__struct_fields__)))


def decode_state(payload: bytes) -> Cluster:
    state = Cluster(**msgspec.structs.asdict(_decoder.decode(payload)))
    for app in state.apps.values():
        state.asks.update(app.asks)
    return state
