"""What a pod's own JSON says about where it may run."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from ....events.constraints import Constraints, HostPort, Labels, PodSelector, PodTerm, Requirement, Spread, Toleration
from ..annotations import PLACEHOLDER_OF
from .selectors import LabelSelector, NodeSelector, PlacementFields, Unsupported, equal_to

_T = TypeVar("_T")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_EVERY_ADDRESS = "0.0.0.0"
# kube-scheduler has rules of its own for disks named in the pod itself: their conflicts and their attach limits.
_INLINE_DISKS = (
    *("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk"),
    *("iscsi", "portworxVolume", "rbd", "vsphereVolume"),
)


class _PodTermFields(PlacementFields, frozen=True):
    """The API server has already merged `matchLabelKeys` and `mismatchLabelKeys` into the selector."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class _PodAffinity(PlacementFields, frozen=True):
    required: tuple[_PodTermFields, ...] = msgspec.field(default=(), name=_REQUIRED)


class _NodeAffinityFields(PlacementFields, frozen=True):
    required: NodeSelector | None = msgspec.field(default=None, name=_REQUIRED)


class _AffinityFields(PlacementFields, frozen=True):
    node_affinity: _NodeAffinityFields = _NodeAffinityFields()
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


class _SpreadFields(PlacementFields, frozen=True):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class _TolerationFields(PlacementFields, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class _ContainerPort(PlacementFields, frozen=True):
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class _ContainerFields(PlacementFields, frozen=True):
    ports: tuple[_ContainerPort, ...] = ()
    restart_policy: str = ""


class _Spec(PlacementFields, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: _AffinityFields = _AffinityFields()
    tolerations: tuple[_TolerationFields, ...] = ()
    topology_spread_constraints: tuple[_SpreadFields, ...] = ()
    containers: tuple[_ContainerFields, ...] = ()
    init_containers: tuple[_ContainerFields, ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()


class _GpuShareFields(PlacementFields, frozen=True):
    """KAI's annotations."""

    fraction: str | None = msgspec.field(default=None, name="gpu-fraction")
    memory: str | None = msgspec.field(default=None, name="gpu-memory")


class _PodMetaFields(PlacementFields, frozen=True):
    name: str = ""
    namespace: str = "default"
    labels: dict[str, str] = {}
    annotations: _GpuShareFields = _GpuShareFields()
    deletion_timestamp: str | None = None


class _PodFields(PlacementFields, frozen=True):
    metadata: _PodMetaFields
    spec: _Spec


class ClaimUse(NamedTuple):
    namespace: str
    name: str
    ephemeral: bool  # Then the claim must belong to this pod.

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


class PodRules(PlacementFields, frozen=True):
    own: Constraints  # Without labels and volumes, and with only the namespaces that its terms list by name.
    labels: Labels
    # For each term of `own.anti_affinity`, then of `own.affinity`. Empty if none selects namespaces by label.
    namespace_selectors: tuple[tuple[Requirement, ...], ...]
    claims: tuple[ClaimUse, ...]
    bound: bool
    terminating: bool


_decode = msgspec.json.Decoder(_PodFields).decode


@lru_cache(maxsize=8192)
def _shared(value: object) -> object:
    return value


def shared(value: _T) -> _T:
    """An equal value seen lately, so that a job's thousands of pods keep one copy between them."""
    return cast(_T, _shared(value))


def read_pod(raw: bytes) -> PodRules:
    pod = _decode(raw)
    meta, spec = pod.metadata, pod.spec
    terms = spec.affinity.pod_anti_affinity.required + _affinity_terms(spec)
    try:
        own = _own_constraints(meta, spec)
        selectors = tuple(_namespace_requirements(term) for term in terms)
    except Unsupported as error:
        own, selectors = Constraints(meta.namespace, host_ports=_host_ports(spec), unsupported=str(error)), ()
    return PodRules(
        shared(own),
        tuple(shared(label) for label in sorted(meta.labels.items())),
        shared(selectors) if any(selectors) else (),
        _claims(meta, spec),
        bound=bool(spec.node_name),
        terminating=meta.deletion_timestamp is not None,
    )


def template_constraints(spec: object, annotations: object = None) -> Constraints:
    """Of a pod spec as a manifest has it, where numbers may be text. Raises `msgspec.ValidationError`."""
    try:
        meta = _PodMetaFields(annotations=msgspec.convert(annotations or {}, _GpuShareFields))
        return _own_constraints(meta, msgspec.convert(spec, _Spec, strict=False))
    except Unsupported as error:
        return Constraints(unsupported=str(error))


def _own_constraints(meta: _PodMetaFields, spec: _Spec) -> Constraints:
    node_affinity = spec.affinity.node_affinity.required
    spreads = [each for each in spec.topology_spread_constraints if each.when_unsatisfiable != "ScheduleAnyway"]
    return Constraints(
        namespace=meta.namespace,
        node_selector=tuple(sorted(spec.node_selector.items())),
        tolerations=tuple(
            Toleration(each.key, None if each.operator == "Exists" else each.value, each.effect)
            for each in spec.tolerations
            if each.operator in ("", "Equal", "Exists")  # One that is not understood tolerates nothing.
        ),
        node_affinity=None if node_affinity is None else node_affinity.terms(),
        anti_affinity=tuple(_pod_term(term, meta) for term in spec.affinity.pod_anti_affinity.required),
        affinity=tuple(_pod_term(term, meta) for term in _affinity_terms(spec)),
        spread=tuple(_spread(each, meta) for each in spreads),
        host_ports=_host_ports(spec),
        unsupported=_refusal(meta, spec),
    )


def _affinity_terms(spec: _Spec) -> tuple[_PodTermFields, ...]:
    """But for the one that tells autoscalers of a gang's rack."""
    terms = spec.affinity.pod_affinity.required
    return tuple(t for t in terms if t.label_selector is None or PLACEHOLDER_OF not in t.label_selector.match_labels)


def _refusal(meta: _PodMetaFields, spec: _Spec) -> str:
    if meta.annotations.fraction or meta.annotations.memory:
        return (
            f"the annotation {'gpu-fraction' if meta.annotations.fraction else 'gpu-memory'} cannot be honoured, since "
            "the kubelet would not give the pod the GPU that Muster chose; remove it, and ask for a whole GPU, "
            "a MIG slice or a ResourceClaim that pods share"
        )
    for volume in spec.volumes:
        for kind in _INLINE_DISKS:
            if kind in volume:
                return f"volume {volume.get('name')} is an inline {kind} disk; mount it through a PersistentVolumeClaim"
    return ""


def _pod_term(term: _PodTermFields, meta: _PodMetaFields) -> PodTerm:
    if term.label_selector is None:
        return PodTerm(PodSelector(()), term.topology_key)
    namespaces: tuple[str, ...] | None = tuple(sorted(set(term.namespaces)))
    if term.namespace_selector is None:
        namespaces = namespaces or (meta.namespace,)
    elif not term.namespace_selector.requirements():
        namespaces = None
    return PodTerm(PodSelector(namespaces, term.label_selector.requirements()), term.topology_key)


def _namespace_requirements(term: _PodTermFields) -> tuple[Requirement, ...]:
    if term.label_selector is None or term.namespace_selector is None:
        return ()
    return term.namespace_selector.requirements()


def _spread(spread: _SpreadFields, meta: _PodMetaFields) -> Spread:
    pods = PodSelector(())
    if spread.label_selector is not None:
        labels = spread.label_selector.requirements()
        # From Kubernetes 1.34 the API server merges these keys into the selector; before, the scheduler had to.
        own = equal_to({key: meta.labels[key] for key in spread.match_label_keys if key in meta.labels})
        pods = PodSelector((meta.namespace,), tuple(dict.fromkeys(labels + own)))
    return Spread(
        pods,
        spread.topology_key,
        spread.max_skew,
        spread.min_domains,
        honour_affinity=spread.node_affinity_policy == "Honor",
        honour_taints=spread.node_taints_policy == "Honor",
    )


def _host_ports(spec: _Spec) -> tuple[HostPort, ...]:
    sidecars = tuple(each for each in spec.init_containers if each.restart_policy == "Always")
    return tuple(
        HostPort(port.host_port, port.protocol, "" if port.host_ip == _EVERY_ADDRESS else port.host_ip)
        for container in sidecars + spec.containers
        for port in container.ports
        if port.host_port
    )


def _claims(meta: _PodMetaFields, spec: _Spec) -> tuple[ClaimUse, ...]:
    claims: dict[str, bool] = {}
    for volume in spec.volumes:
        if "persistentVolumeClaim" in volume:
            claims[volume["persistentVolumeClaim"]["claimName"]] = False
        elif "ephemeral" in volume:
            claims[f"{meta.name}-{volume['name']}"] = True
    return tuple(ClaimUse(meta.namespace, name, ephemeral) for name, ephemeral in claims.items())
