"""Devices and claims as a scenario file writes them, and as commands hold them."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from ...events.devices import ALL_DEVICES, Device, DeviceChoice, DeviceRequest
from ...events.resources import GPU
from .part import Name, ScenarioPart


class DeviceItem(ScenarioPart):
    name: Name
    kind: str = GPU
    claimable: bool = False
    tags: tuple[Name, ...] = ()
    attributes: dict[Name, str] = {}


class ClaimItem(ScenarioPart):
    tag: Name
    count: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    all: bool = False
    same: dict[Name, Name] = {}  # An attribute, by group.

    def __post_init__(self) -> None:
        if self.all and self.count is not None:
            raise ValueError("a claim is for a count of devices or for all, not both")


Claim = ClaimItem | Annotated[list[ClaimItem], Meta(min_length=1)]  # In a list, the first that can be met.


def devices_from(items: Sequence[str | DeviceItem] | None) -> tuple[Device, ...] | None:
    if items is None:
        return None
    full = (DeviceItem(item) if isinstance(item, str) else item for item in items)
    return tuple(Device(d.name, d.kind, d.claimable, d.tags, tuple(sorted(d.attributes.items()))) for d in full)


def requests_from(claims: Sequence[Claim]) -> tuple[DeviceRequest, ...]:
    return tuple(tuple(map(_choice, claim if isinstance(claim, list) else [claim])) for claim in claims)


def _choice(item: ClaimItem) -> DeviceChoice:
    return DeviceChoice(item.tag, ALL_DEVICES if item.all else item.count or 1, tuple(sorted(item.same.items())))
