"""A node's devices, and what an ask may claim of them."""

from .resources import GPU
from .value import Value

# A node with more GPUs than this, and no list of them, is a pool: its GPUs are only counted.
MOST_NUMBERED_GPUS = 128
ALL_DEVICES = 0


class Device(Value, frozen=True):
    """A GPU that any ask for GPUs may get or, if `claimable`, any device that only a claim can."""

    name: str  # Unique on its node.
    kind: str = GPU  # The type in the node's capacity that counts it. A claimable one may have none.
    claimable: bool = False
    tags: tuple[str, ...] = ()  # The resource manager tests selectors, and tags the devices that pass.
    attributes: tuple[tuple[str, str], ...] = ()  # Those that some claim compares.


class DeviceChoice(Value, frozen=True, cache_hash=True):
    """One way to meet a request: so many of the node's devices with this tag."""

    tag: str
    count: int = 1  # Or ALL_DEVICES, of which there must be one or more.
    same: tuple[tuple[str, str], ...] = ()  # (group, attribute): the ask's devices in a group have one value of it.


DeviceRequest = tuple[DeviceChoice, ...]  # The first that can be met is taken.
