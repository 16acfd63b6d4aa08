"""What the scheduling pass can decide. Each is a message to the application, queue or partition that it concerns."""

from typing import final

import msgspec

from ...events.events import Mix, Usage
from ...events.resources import Resources


class _Order(msgspec.Struct, gc=False):
    pass


class Place(_Order):
    app: str
    placements: list[tuple[str, str]]  # (key, node), all in one turn.
    predicted_ms: int = 0
    devices: dict[str, tuple[str, ...]] | None = None  # By key.
    more_follows: bool = False  # In the same decision, so the books need not hear of this one yet.


class Reserve(_Order):
    app: str
    key: str
    node: str
    victims: tuple[str, ...] = ()
    lead: str = ""


class Unreserve(_Order):
    app: str
    key: str


class PromiseStart(_Order):
    app: str
    start: int | None
    lasts_ms: int | None
    nodes: dict[str, str]  # By key.
    firm: bool


class WithdrawPromise(_Order):
    app: str


class Evict(_Order):
    app: str
    key: str
    for_key: str  # Empty for a lowered quota.
    detail: str


class Swap(_Order):
    app: str
    key: str
    placeholder: str
    node: str
    devices: tuple[str, ...] = ()


class DropPlaceholder(_Order):
    """It is smaller than the real ask `for_key`."""

    app: str
    key: str
    for_key: str


class Replace(_Order):
    """All that can be done at once for one application's members."""

    app: str
    steps: list[Swap | DropPlaceholder]


class BackOff(_Order):
    app: str
    until: int


@final
class SetQuotaTimer(_Order):
    path: str
    since: int | None


@final
class EnforceQuota(_Order):
    path: str
    left: Resources


@final
class CountUsage(_Order):
    usage: dict[str, dict[str, Usage | None]]


@final
class LearnMix(_Order):
    mix: Mix


AppOrder = Place | Reserve | Unreserve | PromiseStart | WithdrawPromise | Evict | Replace | BackOff
QueueOrder = SetQuotaTimer | EnforceQuota
Decision = list[AppOrder | QueueOrder | CountUsage | LearnMix]  # Carried out in order, with nothing decided in between.
