"""Turn Kubernetes objects into the log's constraints, and know whose translation a change has touched. No I/O."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from ....events.commands import AddNode
from ....events.constraints import Constraints, PodTerm, Requirement, Taint, Toleration
from ....policy.constraints import static_mismatch
from ....policy.constraints.selectors import labels_match
from .pods import PodRules, read_pod, shared
from .selectors import PlacementFields, Unsupported
from .storage import Capacity, Claim, ClaimKey, CsiNode, Driver, PersistentVolume, PlacementObject, StorageClass
from .volumes import Volumes

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")
_TYPES: dict[str, type[PlacementObject]] = {
    "Namespace": PlacementObject,
    "PersistentVolumeClaim": Claim,
    "PersistentVolume": PersistentVolume,
    "StorageClass": StorageClass,
    "CSINode": CsiNode,
    "CSIDriver": Driver,
    "CSIStorageCapacity": Capacity,
}


class _TaintFields(PlacementFields, frozen=True):
    key: str
    effect: str
    value: str = ""


class _NodeSpecFields(PlacementFields, frozen=True):
    taints: tuple[_TaintFields, ...] = ()


class _NodeFields(PlacementObject, frozen=True):
    spec: _NodeSpecFields = _NodeSpecFields()


class NodeFacts(NamedTuple):
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    attach_limits: dict[str, int]


class Stale(NamedTuple):
    pods: list[str]  # UIDs.
    nodes: list[str]


class Translator:
    """Fed the JSON of every pod that matters and of every object of `KINDS`, in any order.

    A pod's constraints carry only the labels whose keys some pod's selector has named. That keeps the log small,
    and keeps the pods of a job equal although each has labels of its own.
    """

    KINDS = tuple(_TYPES)

    def __init__(self) -> None:
        self._pods: dict[str, PodRules] = {}
        self._namespaces: dict[str, dict[str, str]] = {}
        self._limits: dict[str, dict[str, int]] = {}
        self._volumes = Volumes()
        self._users: dict[ClaimKey, dict[str, None]] = {}
        self._selecting_namespaces: dict[str, None] = {}
        self._selected_keys: set[str] = set()
        self._spread_seen = False
        self._stale_pods: dict[str, None] = {}
        self._stale_nodes: dict[str, None] = {}
        self._offers_changed = False  # What an unbound claim could get.

    def put(self, kind: str, raw: bytes) -> None:
        item = msgspec.json.decode(raw, type=_TYPES[kind])
        self._set(kind, item.metadata.namespace, item.metadata.name, item)

    def drop(self, kind: str, namespace: str, name: str) -> None:
        self._set(kind, namespace, name, None)

    def put_pod(self, uid: str, raw: bytes) -> None:
        rules, old = read_pod(raw), self._pods.get(uid)
        self._pods[uid] = rules
        if old is not None:
            return  # Its selectors and volumes cannot change.
        if rules.namespace_selectors:
            self._selecting_namespaces[uid] = None
        for use in rules.claims:
            users = self._users.setdefault(use.key, {})
            if len(users) == 1:  # The volume is now shared, and so needs its name.
                self._stale_pods.update(users)
            users[uid] = None
        self._note_selectors(rules.own)

    def drop_pod(self, uid: str) -> None:
        self._stale_pods.pop(uid, None)
        self._selecting_namespaces.pop(uid, None)
        rules = self._pods.pop(uid, None)
        for use in rules.claims if rules else ():
            users = self._users[use.key]
            del users[uid]
            if len(users) == 1:
                self._stale_pods.update(users)
            elif not users:
                del self._users[use.key]
                self._hold(use.key, "")

    def take_stale(self) -> Stale:
        """The pods and nodes whose translation other objects may have changed since the last call."""
        if self._offers_changed:
            claims = self._volumes.claims
            self._touch_users(key for key in self._users if key in claims and not claims[key].bound)
        stale = Stale(list(self._stale_pods), list(self._stale_nodes))
        self._stale_pods, self._stale_nodes, self._offers_changed = {}, {}, False
        return stale

    def constraints(self, uid: str, foreign: bool = False) -> Constraints:
        """For a foreign pod, which is never placed here, only what matters to its neighbours."""
        rules = self._pods[uid]
        own = self._with_namespaces(rules) if rules.namespace_selectors else rules.own
        if foreign:
            own = Constraints(own.namespace, anti_affinity=own.anti_affinity, host_ports=own.host_ports)
        if rules.claims:
            own = self._with_volumes(own, uid, rules, foreign)
        return shared(
            replace(
                own,
                labels=tuple(label for label in rules.labels if label[0] in self._selected_keys),
                # Its gang counts it as gone. Of a foreign pod, only a spread takes notice.
                terminating=rules.terminating and (self._spread_seen or not foreign),
                unsupported="" if rules.bound else own.unsupported,
            )
        )

    def tolerates_cordon(self, uid: str) -> bool:
        return _tolerates_cordon(self._pods[uid].own.tolerations)

    def node_facts(self, raw: bytes) -> NodeFacts:
        node = msgspec.json.decode(raw, type=_NodeFields)
        taints = tuple(Taint(each.key, each.value, each.effect) for each in node.spec.taints)
        return NodeFacts(node.metadata.labels, taints, self.attach_limits(node.metadata.name))

    def attach_limits(self, node: str) -> dict[str, int]:
        return self._limits.get(node, {})

    def plan_volumes(self, uid: str, node: AddNode) -> list[tuple[str, str]] | None:
        """Each unbound claim with its volume, or with "" to have one provisioned. None if the node no longer suits.

        A chosen volume is offered to no other claim until this one is bound, planned again or no longer used.
        """
        if not self._pods[uid].claims:
            return []
        plan = self._volumes.plan(uid, self._pods[uid].claims, node)
        if plan is None:
            self._stale_pods[uid] = None
        for use in self._pods[uid].claims:
            self._hold(use.key, plan.get(use.key, "") if plan else "")
        return None if plan is None else [(name, volume) for (_, name), volume in plan.items()]

    def _set(self, kind: str, namespace: str, name: str, item: PlacementObject | None) -> None:
        volumes = self._volumes
        if kind == "Namespace":
            if _store(self._namespaces, name, item.metadata.labels if item else None):
                self._stale_pods.update(self._selecting_namespaces)
        elif kind == "PersistentVolumeClaim":
            claim = item if isinstance(item, Claim) else None
            if _store(volumes.claims, (namespace, name), claim):
                self._touch_users([(namespace, name)])
            if claim is None or claim.bound:
                self._hold((namespace, name), "")
        elif kind == "PersistentVolume":
            owners = volumes.set_volume(name, item if isinstance(item, PersistentVolume) else None)
            self._touch_users(filter(None, owners))
            self._offers_changed |= None in owners
        elif kind == "StorageClass":
            if _store(volumes.classes, name, item if isinstance(item, StorageClass) else None):
                self._touch_users(self._users)
        elif kind == "CSINode":
            if _store(self._limits, name, item.limits() if isinstance(item, CsiNode) else None):
                self._stale_nodes[name] = None
        elif kind == "CSIDriver":
            self._offers_changed |= _store(volumes.drivers, name, item if isinstance(item, Driver) else None)
        else:
            capacity = item if isinstance(item, Capacity) else None
            self._offers_changed |= _store(volumes.capacities, (namespace, name), capacity)

    def _hold(self, claim: ClaimKey, volume: str) -> None:
        self._offers_changed |= _store(self._volumes.held, claim, volume or None)

    def _touch_users(self, claims: Iterable[ClaimKey]) -> None:
        for claim in claims:
            self._stale_pods.update(self._users.get(claim, {}))

    def _note_selectors(self, own: Constraints) -> None:
        selectors = [term.pods for term in own.anti_affinity + own.affinity] + [each.pods for each in own.spread]
        keys = {each.key for selector in selectors for each in selector.labels} - self._selected_keys
        first_spread = bool(own.spread) and not self._spread_seen
        if keys or first_spread:
            self._selected_keys |= keys
            self._spread_seen |= first_spread
            for uid, rules in self._pods.items():
                if (first_spread and rules.terminating) or any(key in keys for key, _ in rules.labels):
                    self._stale_pods[uid] = None

    def _with_namespaces(self, rules: PodRules) -> Constraints:
        own = rules.own
        terms = tuple(map(self._widened, own.anti_affinity + own.affinity, rules.namespace_selectors))
        return replace(own, anti_affinity=terms[: len(own.anti_affinity)], affinity=terms[len(own.anti_affinity) :])

    def _widened(self, term: PodTerm, selector: tuple[Requirement, ...]) -> PodTerm:
        if not selector or term.pods.namespaces is None:
            return term
        names = {name for name, labels in self._namespaces.items() if labels_match(selector, labels)}
        return replace(term, pods=replace(term.pods, namespaces=tuple(sorted(names.union(term.pods.namespaces)))))

    def _with_volumes(self, own: Constraints, uid: str, rules: PodRules, foreign: bool) -> Constraints:
        attachments = (self._volumes.attachment(use, len(self._users[use.key]) > 1) for use in rules.claims)
        own = replace(own, volumes=tuple(filter(None, attachments)))
        try:
            return own if foreign else replace(own, volume_affinity=self._volumes.affinity(uid, rules.claims))
        except Unsupported as error:
            return replace(own, unsupported=own.unsupported or str(error))


@lru_cache(maxsize=1024)
def _tolerates_cordon(tolerations: tuple[Toleration, ...]) -> bool:
    return static_mismatch(Constraints(tolerations=tolerations), AddNode("", {}, taints=(CORDON,))) is None


def _store(table: dict[_Key, _Item], key: _Key, item: _Item | None) -> bool:
    """Returns whether that changed anything. None removes."""
    changed = table.get(key) != item
    if item is None:
        table.pop(key, None)
    else:
        table[key] = item
    return changed
