"""A reason for waiting. The codes are stable: scripts, metrics and alerts may rely on them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from ...policy.rules import gates


class WaitCode(StrEnum):
    RECONCILING = "reconciling"
    NO_ASKS = "no-asks"
    SET_ASIDE = gates.SET_ASIDE
    HELD = gates.HELD
    DEPENDENCY = gates.DEPENDENCY
    DEPENDENCY_NEVER = gates.DEPENDENCY_NEVER
    ARRAY_LIMIT = gates.ARRAY_LIMIT
    BEGIN = gates.BEGIN
    QUEUE_PAUSED = gates.PAUSED
    RELEASING = gates.RELEASING
    STATEAWARE = gates.STATEAWARE
    BACK_OFF = gates.BACK_OFF
    QUEUE_MAX_APPS = gates.QUEUE_MAX_APPS
    USER_MAX_APPS = gates.USER_MAX_APPS
    GROUP_MAX_APPS = gates.GROUP_MAX_APPS
    USER_LIMIT = gates.USER_LIMIT
    GROUP_LIMIT = gates.GROUP_LIMIT
    QUEUE_MAX = gates.QUEUE_MAX
    NO_NODES = "no-nodes"
    NO_NODE_FITS = "no-node-fits"
    UNSUPPORTED = "unsupported"
    NODES_DRAINED = "nodes-drained"
    NO_DEVICE = "no-device"
    DEVICES_DRAINED = "devices-drained"
    NO_ROOM = "no-room"
    FRAGMENTED = "gpus-fragmented"
    DEVICE_QUOTA = gates.DEVICE_QUOTA
    NODES_RESERVED = "nodes-reserved"
    NEIGHBOURS = "neighbours"
    REQUIRED_NODE = "required-node"
    GANG_INCOMPLETE = "gang-incomplete"
    GANG_TOO_LARGE = "gang-too-large"
    GANG_NO_ROOM = "gang-no-room"
    SAME_LABEL = "same-label"
    SAME_MODEL = "same-model"
    BACKFILL = "backfill"
    MAINTENANCE = gates.MAINTENANCE
    AWAITING_PLACEHOLDER = "awaiting-placeholder"
    AWAITING_RELEASE = "awaiting-release"
    WOULD_PLACE = "would-place"
    BEING_PLACED = "being-placed"


@dataclass(frozen=True, slots=True)
class WaitReason:
    code: WaitCode
    text: str  # One line.
    never: bool = False  # It would hold even if all other work ended.
    details: dict[str, Any] = field(default_factory=dict)  # The numbers in the text, ready for JSON.

    def plain(self) -> dict[str, Any]:
        return {"code": self.code.value, "never": self.never, "text": self.text, **self.details}
