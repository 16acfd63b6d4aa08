"""A checked `queues.yaml`, in the form in which it is logged. Replay never parses the text again."""

from fnmatch import fnmatchcase

from .resources import Resources
from .value import Value

ROOT = "root"
DEFAULT_PARTITION = "default"
RECOVERY_QUEUE = "root.@recovery@"
PRODUCT_LABEL = "nvidia.com/gpu.product"  # As NVIDIA's feature discovery sets it.


class Limit(Value, frozen=True):
    name: str = ""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max_resources: Resources = {}
    max_apps: int = 0


class Template(Value, frozen=True):
    max: Resources = {}
    guaranteed: Resources = {}
    max_apps: int = 0
    properties: dict[str, str] = {}


class QueueSettings(Value, frozen=True):
    """What is in force for one queue, with inherited properties and the nearest template filled in."""

    leaf: bool = True
    dynamic: bool = False
    max: Resources = {}  # Its own. A zero forbids the type; an unnamed type is unlimited.
    guaranteed: Resources = {}
    max_apps: int = 0
    submit_acl: str = ""
    admin_acl: str = ""
    properties: dict[str, str] = {}
    template: Template | None = None
    limits: tuple[Limit, ...] = ()


class Filter(Value, frozen=True):
    deny: bool = False
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class Rule(Value, frozen=True):
    name: str
    create: bool = False
    value: str = ""
    parent: "Rule | None" = None
    filter: Filter | None = None


class PartitionSettings(Value, frozen=True):
    rules: tuple[Rule, ...] = ()
    binpacking: bool = False
    weights: dict[str, float] = {}  # Defaults filled in.
    preemption: bool = True
    quota_preemption: bool = False
    resolver: str = ""
    gpu_models: tuple[tuple[str, tuple[str, ...]], ...] = ()  # Each one's type, and patterns for its nodes' label.
    gpu_label: str = PRODUCT_LABEL

    def model_of(self, labels: dict[str, str]) -> str:
        """That of a node's GPUs. Empty if it is none of those defined."""
        if not self.gpu_models or (value := labels.get(self.gpu_label)) is None:
            return ""
        return next((name for name, patterns in self.gpu_models if any(fnmatchcase(value, p) for p in patterns)), "")


class PartitionConfig(Value, frozen=True):
    settings: PartitionSettings
    queues: dict[str, QueueSettings]  # By lower-case path, each parent before its children.


class Config(Value, frozen=True):
    partitions: dict[str, PartitionConfig] = {}
    text: str = ""
    checksum: str = ""
