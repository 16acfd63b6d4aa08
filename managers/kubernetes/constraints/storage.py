"""The storage objects of the API, and what each says by itself about where a volume can be used."""

from ....events.constraints import NodeTerm, Operator, Requirement
from ....policy.constraints.selectors import labels_match
from ..quantities import parse_amount
from .selectors import LabelSelector, NodeSelector, PlacementFields

ClaimKey = tuple[str, str]  # Namespace and name.

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
# The in-tree plugins, whose volumes now count against a CSI driver: (field of a volume, provisioner, driver).
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("vsphere_volume", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
)
# Older volumes give their place in labels: (the deprecated label, its successor).
_PLACE_LABELS = (
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
)
_PLACELESS = NodeTerm(tuple(Requirement(key, Operator.DOES_NOT_EXIST) for pair in _PLACE_LABELS for key in pair))


class Reference(PlacementFields, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class PlacementMeta(PlacementFields, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Reference, ...] = ()
    deletion_timestamp: str | None = None


class PlacementObject(PlacementFields, frozen=True):
    metadata: PlacementMeta


class _BindingStatus(PlacementFields, frozen=True):
    phase: str = ""


class _Storage(PlacementFields, frozen=True):
    storage: str = "0"


class _Resources(PlacementFields, frozen=True):
    requests: _Storage = _Storage()


class _SharedSpec(PlacementFields, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"


class _ClaimSpec(_SharedSpec, frozen=True):
    resources: _Resources = _Resources()
    selector: LabelSelector | None = None
    volume_name: str = ""


class Claim(PlacementObject, frozen=True):
    spec: _ClaimSpec
    status: _BindingStatus = _BindingStatus()

    @property
    def key(self) -> ClaimKey:
        return self.metadata.namespace, self.metadata.name

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return parse_amount(self.spec.resources.requests.storage)

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and _BIND_COMPLETED in self.metadata.annotations

    @property
    def selected_node(self) -> str:
        return self.metadata.annotations.get(SELECTED_NODE, "")


class _VolumeAffinity(PlacementFields, frozen=True):
    required: NodeSelector | None = None


class _Csi(PlacementFields, frozen=True):
    driver: str


class _VolumeSpec(_SharedSpec, frozen=True):
    capacity: _Storage = _Storage()
    claim_ref: Reference | None = None
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    csi: _Csi | None = None
    aws_elastic_block_store: PlacementFields | None = None
    azure_disk: PlacementFields | None = None
    cinder: PlacementFields | None = None
    gce_persistent_disk: PlacementFields | None = None
    portworx_volume: PlacementFields | None = None
    vsphere_volume: PlacementFields | None = None


class PersistentVolume(PlacementObject, frozen=True):
    spec: _VolumeSpec
    status: _BindingStatus = _BindingStatus()

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return parse_amount(self.spec.capacity.storage)

    @property
    def driver(self) -> str:
        if self.spec.csi:
            return self.spec.csi.driver
        return next((driver for field, _, driver in _MIGRATED if getattr(self.spec, field) is not None), "")

    def nodes(self) -> tuple[NodeTerm, ...]:
        """As in Kubernetes, a volume's affinity sees only a node's labels."""
        required = self.spec.node_affinity.required
        return (NodeTerm(),) if required is None else tuple(NodeTerm(term.labels) for term in required.terms())

    def places(self) -> list[tuple[NodeTerm, ...]]:
        """For each zone or region label, the nodes that it allows. A node with no such labels is in every zone."""
        places: list[tuple[NodeTerm, ...]] = []
        for old, new in _PLACE_LABELS:
            for key in (old, new):
                if text := self.metadata.labels.get(key):
                    values = tuple(sorted(text.split("__")))
                    terms = [NodeTerm((Requirement(key, Operator.IN, values),))]
                    if key == old:
                        successor = Requirement(new, Operator.IN, values)
                        terms.append(NodeTerm((Requirement(old, Operator.DOES_NOT_EXIST), successor)))
                    places.append((*terms, _PLACELESS))
        return places

    def suits(self, claim: Claim) -> bool:
        """Whether it could be bound to the claim, wherever it is."""
        spec, reference = self.spec, self.spec.claim_ref
        if (
            self.metadata.deletion_timestamp
            or self.storage_class != claim.storage_class
            or self.size < claim.size
            or spec.volume_mode != claim.spec.volume_mode
            or spec.volume_attributes_class_name != claim.spec.volume_attributes_class_name
        ):
            return False
        if reference is not None:
            return (reference.namespace, reference.name) == claim.key and reference.uid in ("", claim.metadata.uid)
        selector = claim.spec.selector
        return (
            self.status.phase == "Available"
            and all(mode in spec.access_modes for mode in claim.spec.access_modes)
            and (selector is None or labels_match(selector.requirements(), self.metadata.labels))
        )


class _TopologyValues(PlacementFields, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class _TopologyTerm(PlacementFields, frozen=True):
    match_label_expressions: tuple[_TopologyValues, ...] = ()


class StorageClass(PlacementObject, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_TopologyTerm, ...] = ()

    @property
    def driver(self) -> str:
        """Empty if it cannot make volumes."""
        if self.provisioner == _NO_PROVISIONER:
            return ""
        return next((driver for _, name, driver in _MIGRATED if name == self.provisioner), self.provisioner)

    def nodes(self) -> list[NodeTerm]:
        """Where it can make a volume."""
        if not self.driver:
            return []
        if not self.allowed_topologies:
            return [NodeTerm()]
        terms = [term.match_label_expressions for term in self.allowed_topologies if term.match_label_expressions]
        return [NodeTerm(tuple(Requirement(each.key, Operator.IN, each.values) for each in term)) for term in terms]


class _DriverSpec(PlacementFields, frozen=True):
    storage_capacity: bool = False


class Driver(PlacementObject, frozen=True):
    spec: _DriverSpec = _DriverSpec()


class Capacity(PlacementObject, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str = "0"
    maximum_volume_size: str | None = None

    def nodes_for(self, claim: Claim) -> list[NodeTerm]:
        if self.node_topology is None or self.storage_class_name != claim.storage_class:
            return []
        room = parse_amount(self.maximum_volume_size or self.capacity)
        return [NodeTerm(self.node_topology.requirements())] if room >= claim.size else []


class _Allocatable(PlacementFields, frozen=True):
    count: int | None = None


class _NodeDriver(PlacementFields, frozen=True):
    name: str
    allocatable: _Allocatable = _Allocatable()


class _NodeDrivers(PlacementFields, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNode(PlacementObject, frozen=True):
    spec: _NodeDrivers = _NodeDrivers()

    def limits(self) -> dict[str, int]:
        counts = {driver.name: driver.allocatable.count for driver in self.spec.drivers or ()}
        return {name: count for name, count in sorted(counts.items()) if count is not None}
