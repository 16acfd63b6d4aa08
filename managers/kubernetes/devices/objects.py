"""The fields of `resource.k8s.io/v1` that allocation depends on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from ..constraints.selectors import NodeSelector
from ..objects import Described, Meta, Object

CLASSES, SLICES, CLAIMS = (f"{each}.resource.k8s.io" for each in ("deviceclasses", "resourceslices", "resourceclaims"))
TAINT_RULES = "devicetaintrules.resource.k8s.io"  # Behind a feature gate, so most clusters lack it.
DEVICE_KINDS = {**dict.fromkeys((CLASSES, SLICES, CLAIMS), ("v1",)), TAINT_RULES: ("v1", "v1beta2", "v1alpha3")}
FINALIZER = "resource.kubernetes.io/delete-protection"
ALLOCATED_BY = "muster/allocated-by"
MOST_RESULTS = 32  # Devices in one claim.
MOST_CONSUMERS = 256


class DeviceId(NamedTuple):
    driver: str
    pool: str
    device: str

    def name_on(self, node: str) -> str:
        """As the log has it. Most drivers name a pool after its node."""
        return f"{self.driver}/{self.device}" if self.pool == node else "/".join(self)


class DeviceTaint(Object):
    key: str = ""
    value: str = ""
    effect: str = ""


class DeviceToleration(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: DeviceTaint) -> bool:
        has_value = self.operator == "Exists" or self.value == taint.value
        return self.key in ("", taint.key) and self.effect in ("", taint.effect) and has_value


class DeviceSelection(NamedTuple):
    """The devices that one request would take."""

    device_class: str
    expressions: tuple[str, ...] = ()
    takes_all: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()

    def is_repelled_by(self, taint: DeviceTaint) -> bool:
        is_binding = taint.effect in ("NoSchedule", "NoExecute")
        return is_binding and not any(each.tolerates(taint) for each in self.tolerations)


class _Cel(Object):
    expression: str = ""


class _DeviceSelector(Object):
    cel: _Cel = msgspec.field(default_factory=_Cel)


class _Selecting(Object):
    selectors: tuple[_DeviceSelector, ...] = ()

    @property
    def expressions(self) -> tuple[str, ...]:
        return tuple(each.cel.expression for each in self.selectors)


class DeviceClassSpec(_Selecting):
    config: tuple[dict[str, Any], ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Described):
    spec: DeviceClassSpec = msgspec.field(default_factory=DeviceClassSpec)


class _TaintedDevices(_Selecting):
    """Only Kubernetes 1.34 and earlier have the class and the selectors."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None

    def names(self, device: DeviceId) -> bool:
        wanted = (self.driver, self.pool, self.device)
        return all(part in (None, actual) for part, actual in zip(wanted, device, strict=True))


class TaintRuleSpec(Object):
    taint: DeviceTaint
    device_selector: _TaintedDevices | None = None  # An empty one selects every device, and an absent one none.


class DeviceTaintRule(Described, kw_only=True):
    spec: TaintRuleSpec


class PublishedDevice(Object):
    name: str
    attributes: dict[str, dict[str, Any]] = {}  # Each has one entry, whose key is its type.
    capacity: dict[str, dict[str, Any]] = {}
    node_name: str = ""
    taints: tuple[DeviceTaint, ...] = ()
    consumes_counters: tuple[Any, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False


class _SlicePool(Object):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Object):
    driver: str
    pool: _SlicePool
    node_name: str = ""
    listed: tuple[PublishedDevice, ...] | None = msgspec.field(default=None, name="devices")

    @property
    def devices(self) -> tuple[PublishedDevice, ...]:
        return self.listed or ()


class ResourceSlice(Described, kw_only=True):
    spec: SliceSpec


class ExactRequest(_Selecting):
    name: str = ""  # Of a subrequest.
    device_class_name: str = ""
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: dict[str, Any] | None = None

    @property
    def selection(self) -> DeviceSelection:
        return DeviceSelection(
            self.device_class_name, self.expressions, self.allocation_mode == "All", self.tolerations
        )


class ClaimRequest(Object):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    @property
    def choices(self) -> dict[str, ExactRequest]:
        """By the name that a result gives it."""
        if self.exactly:
            return {self.name: self.exactly}
        return {f"{self.name}/{each.name}": each for each in self.first_available}


class _ClaimConstraint(Object):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class DeviceClaim(Object):
    listed: tuple[ClaimRequest, ...] | None = msgspec.field(default=None, name="requests")
    constraints: tuple[_ClaimConstraint, ...] = ()
    config: tuple[dict[str, Any], ...] = ()

    @property
    def requests(self) -> tuple[ClaimRequest, ...]:
        return self.listed or ()

    def selections(self) -> Iterator[DeviceSelection]:
        return (choice.selection for request in self.requests for choice in request.choices.values())

    def refusal(self) -> str:
        """What it asks for that Muster cannot allocate."""
        for request in self.requests:
            if not request.choices:
                return f"request {request.name} has neither `exactly` nor `firstAvailable`"
            for name, choice in request.choices.items():
                unsupported = {
                    "adminAccess": choice.admin_access,
                    "a share of a device's capacity": choice.capacity,
                    f"allocationMode {choice.allocation_mode}": choice.allocation_mode not in ("ExactCount", "All"),
                }
                if what := next((what for what, is_used in unsupported.items() if is_used), None):
                    return f"request {name} asks for {what}, which Muster does not support"
        if not all(each.match_attribute for each in self.constraints):
            return "Muster supports no constraint but matchAttribute"
        least = sum(min(choice.count for choice in request.choices.values()) for request in self.requests)
        return f"it needs {least} devices, and a claim can hold {MOST_RESULTS}" if least > MOST_RESULTS else ""


class _ResourceClaimSpec(Object):
    devices: DeviceClaim = msgspec.field(default_factory=DeviceClaim)


class _DeviceResult(Object):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class _DeviceResults(Object):
    results: tuple[_DeviceResult, ...] | None = None


class _ClaimAllocation(Object):
    devices: _DeviceResults = msgspec.field(default_factory=_DeviceResults)
    node_selector: NodeSelector | None = None


class _ResourceClaimStatus(Object):
    allocation: _ClaimAllocation | None = None
    reserved_for: tuple[dict[str, str], ...] = ()


class _ResourceClaimMeta(Meta):
    finalizers: tuple[str, ...] = ()


class ResourceClaim(Object):
    metadata: _ResourceClaimMeta
    spec: _ResourceClaimSpec = msgspec.field(default_factory=_ResourceClaimSpec)
    status: _ResourceClaimStatus = msgspec.field(default_factory=_ResourceClaimStatus)

    @property
    def key(self) -> tuple[str, str]:
        return self.metadata.namespace, self.metadata.name

    @property
    def held(self) -> list[DeviceId]:
        """Administrative access keeps a device from nobody."""
        results = self.status.allocation.devices.results if self.status.allocation else ()
        return [DeviceId(each.driver, each.pool, each.device) for each in results or () if not each.admin_access]

    @property
    def consumers(self) -> list[str]:
        return [each.get("uid", "") for each in self.status.reserved_for]

    @property
    def is_ours(self) -> bool:
        return ALLOCATED_BY in self.metadata.annotations
