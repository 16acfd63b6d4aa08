"""The few fields of Kubernetes objects that the manager reads. Decoding skips the rest, which keeps it fast and small.

Fields that only constrain placement are read by `constraints`.
"""

import msgspec

Quantities = dict[str, str | int | float]


class Object(msgspec.Struct, rename="camel", gc=False):
    pass


class Owner(Object):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Object):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class Described(Object):
    """A namespace, a priority class, or anything else of which only the metadata matters."""

    metadata: Meta = msgspec.field(default_factory=Meta)


class Requirements(Object):
    requests: Quantities = {}
    limits: Quantities = {}


class Container(Object):
    name: str = ""
    resources: Requirements | None = None
    restart_policy: str = ""


class Named(Object):
    name: str = ""


class FieldMatch(Object):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeFieldsTerm(Object):
    match_fields: tuple[FieldMatch, ...] = ()


class NodeTerms(Object):
    node_selector_terms: tuple[NodeFieldsTerm, ...] = ()


class NodeAffinity(Object):
    required_during_scheduling_ignored_during_execution: NodeTerms | None = None


class Affinity(Object):
    node_affinity: NodeAffinity | None = None


class SchedulingGroup(Object):
    pod_group_name: str = ""


class PodResourceClaim(Object):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Object):
    scheduler_name: str = "default-scheduler"
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements | None = None
    overhead: Quantities = {}
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    active_deadline_seconds: int = 0
    scheduling_gates: tuple[Named, ...] = ()
    image_pull_secrets: tuple[Named, ...] = ()
    affinity: Affinity | None = None
    scheduling_group: SchedulingGroup | None = None
    resource_claims: tuple[PodResourceClaim, ...] = ()


class Terminated(Object):
    exit_code: int = 0
    reason: str = ""
    finished_at: str | None = None


class ContainerState(Object):
    terminated: Terminated | None = None


class ContainerStatus(Object):
    name: str = ""
    allocated_resources: Quantities = {}
    resources: Requirements | None = None
    state: ContainerState | None = None


class PodCondition(Object):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None


class PodStatus(Object):
    phase: str = ""
    reason: str = ""
    resize: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    allocated_resources: Quantities = {}
    resources: Requirements | None = None
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()


class Pod(Described):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)


class NodeSpec(Object):
    unschedulable: bool = False


class NodeStatus(Object):
    allocatable: Quantities = {}


class Node(Described):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)


class ConfigMap(Described):
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}
