"""The cluster as the watches last showed it, and which parts of it need another look. No I/O."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from ...events.commands import AddNode, Outcome
from ...events.constraints import Constraints
from ...events.resources import GPU, Resources, nonzero, total_of
from .annotations import allows_preemption
from .budgets import Budgets
from .constraints import Translator
from .devices.claims import Claims
from .devices.objects import DEVICE_KINDS, TAINT_RULES
from .groups.definitions import read_definition
from .groups.kinds import GROUP_KINDS, GroupKey, GroupKind
from .groups.observed import ObservedStatus, observe
from .groups.registry import Groups, NativeGang
from .members import Members, Successes
from .objects import ConfigMap, Described, Node, Pod
from .optional_watch import NOT_INSTALLED
from .pods import PodFacts, read_facts, read_outcome
from .quantities import parse_resources
from .settings import CONFIG_MAPS, ClusterSettings

CLUSTER_KINDS = ("Node", "Pod", "PriorityClass", *Translator.KINDS)
BUDGETS = "poddisruptionbudgets.policy"
# With their versions. Each may be absent, or beyond the roles of an installation that has not been upgraded.
OPTIONAL_KINDS = {
    BUDGETS: ("v1",),
    **DEVICE_KINDS,
    **{name: kind.versions for name, kind in GROUP_KINDS.items()},
}
_SELECTOR_SECONDS = 0.1  # Of testing devices in one look. A new selector in a large cluster takes several.

_decode_pod = msgspec.json.Decoder(Pod).decode
_decode_node = msgspec.json.Decoder(Node).decode


@dataclass(slots=True)
class Dirty:
    """What may differ between the cluster and the scheduler. The dicts are ordered sets."""

    config: bool = False
    nodes: dict[str, None] = field(default_factory=dict)
    apps: dict[str, None] = field(default_factory=dict)
    pods: dict[str, None] = field(default_factory=dict)
    held_devices: dict[str, None] = field(default_factory=dict)  # Nodes, for what claims hold there.


class Cache:
    """Holds our own unfinished pods and placeholders, and everyone else's unfinished pods that have a node."""

    def __init__(self, scheduler_names: Collection[str], now: Callable[[], int]) -> None:
        self.settings = ClusterSettings()
        self.config_maps: dict[str, ConfigMap] = {}
        self.nodes: dict[str, AddNode] = {}
        self.pods: dict[str, PodFacts] = {}  # By UID.
        self.uids: dict[tuple[str, str], str] = {}  # By namespace and name.
        self.unbound: dict[str, None] = {}
        self.apps: dict[str, Members] = {}
        self.successes = Successes()
        self.namespaces: dict[str, dict[str, str]] = {}  # Their annotations.
        self.protected_classes: set[str] = set()
        self.translator = Translator()
        self.groups = Groups()
        self.statuses: dict[GroupKey, ObservedStatus] = {}  # Of PodGroups.
        self.statuses_due: dict[GroupKey, None] = {}
        self.budgets = Budgets()
        self.claims = Claims(now)
        self.claims.inventory.set_class_kinds(self.settings.device_classes)
        self._allocatable: dict[str, Resources] = {}  # By node.
        self.tolerating_cordons: set[str] = set()  # Unbound pods.
        self.dirty = Dirty()
        self.changed = asyncio.Event()
        self.changes = 0
        self._on_node: dict[str, dict[str, None]] = {}
        self.scheduler_names = scheduler_names
        self._now = now

    def put(self, kind: str, raw: bytes) -> None:
        if kind == "Pod":
            self._put_pod(raw)
        elif kind == "Node":
            self._put_node(raw)
        elif kind in GROUP_KINDS:
            self._put_group(GROUP_KINDS[kind], raw)
        elif kind == BUDGETS:
            self.budgets.put(raw)
        elif kind in DEVICE_KINDS:
            self.claims.put(kind, raw)
        elif kind == "ConfigMap":
            config_map = msgspec.json.decode(raw, type=ConfigMap)
            if config_map.metadata.name in CONFIG_MAPS:
                self.config_maps[config_map.metadata.name] = config_map
                self.dirty.config = True
        elif kind == "PriorityClass":
            meta = msgspec.json.decode(raw, type=Described).metadata
            self.protected_classes.discard(meta.name)
            if allows_preemption(meta) is False:
                self.protected_classes.add(meta.name)
        else:
            self.translator.put(kind, raw)
            if kind == "Namespace":
                meta = msgspec.json.decode(raw, type=Described).metadata
                self.namespaces[meta.name] = meta.annotations
        self._changed()

    def drop(self, kind: str, namespace: str, name: str) -> None:
        if kind == "Pod":
            self._forget_success(namespace, name)
            self.claims.set_pod((namespace, name), None)
            if pod := self.pods.get(self.uids.get((namespace, name), "")):
                self._note_end(pod, self._now(), Outcome("cancelled"))
                self._remove(pod)
                self.translator.drop_pod(pod.uid)
                self.budgets.drop_pod(pod.uid)
        elif kind == "Node":
            self.nodes.pop(name, None)
            self._allocatable.pop(name, None)
            self.dirty.nodes[name] = None
            self._touch_pods_on(name)
        elif kind in GROUP_KINDS:
            key = GroupKey(GROUP_KINDS[kind], namespace, name)
            self.groups.define(key, None)
            self.statuses.pop(key, None)
            self._touch_group(key)
        elif kind == BUDGETS:
            self.budgets.drop(namespace, name)
        elif kind in DEVICE_KINDS:
            self.claims.drop(kind, namespace, name)
        elif kind == "ConfigMap":
            self.dirty.config |= self.config_maps.pop(name, None) is not None
        elif kind == "PriorityClass":
            self.protected_classes.discard(name)
        else:
            self.translator.drop(kind, namespace, name)
            if kind == "Namespace":
                self.namespaces.pop(name, None)
        self._changed()

    def relisted(self, kind: str) -> None:
        if kind == "Pod":
            for app_id, members in self.apps.items():
                if members.being_made:
                    members.being_made.clear()
                    self.touch_app(app_id)

    def set_readable(self, kind: str, why_not: str) -> None:
        """After each look for the kind."""
        if kind in DEVICE_KINDS:
            self.claims.set_readable(kind, "" if (kind, why_not) == (TAINT_RULES, NOT_INSTALLED) else why_not)
            if self.claims.stale_pods:
                self._changed()
        if (group_kind := GROUP_KINDS.get(kind)) is None:
            return
        groups = self.groups
        named = [key for key in groups.pods if key.kind is group_kind]
        is_news = groups.unreadable.pop(group_kind, "") != why_not
        touched = [key for key in named if is_news or (why_not and key not in groups.sought_in_vain)]
        groups.sought_in_vain = {key for key in groups.sought_in_vain if key.kind is not group_kind}
        if why_not:
            groups.unreadable[group_kind] = why_not
            groups.sought_in_vain.update(named)
        for key in touched:
            self._touch_group(key)
            self._changed()

    def is_wanted(self, kind: str) -> bool:
        if kind in DEVICE_KINDS:
            pods = self.claims.pods.values()
            return kind in self.claims.unreadable and any(pod.identity and pod.waiting for pod in pods)
        return any(key.kind.name == kind for key in self.groups.pods)

    def native_gang(self, pod: PodFacts | None) -> NativeGang | None:
        return None if pod is None or pod.membership is None else self.groups.gang_of(pod.membership)

    def constraints(self, pod: PodFacts) -> Constraints:
        """Of one of our pods. One whose gang is unknown fits no node, which is how `why` comes to know of it."""
        constraints = self.translator.constraints(pod.uid)
        if not pod.node and self.settings.gangs and (native := self.native_gang(pod)) and native.problem:
            return replace(constraints, unsupported=native.problem)
        return constraints

    def touch_pod(self, uid: str) -> None:
        self.dirty.pods[uid] = None
        self.changed.set()

    def touch_pod_in(self, wait_ms: int, uid: str) -> None:
        asyncio.get_running_loop().call_later(wait_ms / 1000 + 0.05, self.touch_pod, uid)

    def touch_app(self, app_id: str, with_pods: bool = False) -> None:
        self.dirty.apps[app_id] = None
        if with_pods and app_id in self.apps:
            self.dirty.pods.update((pod.uid, None) for pod in self.apps[app_id])
        self.changed.set()

    def touch_node(self, name: str) -> None:
        self.dirty.nodes[name] = None
        self.changed.set()

    def has_pods_on(self, node: str) -> bool:
        return node in self._on_node

    def adopt(self, settings: ClusterSettings, at_start: bool) -> None:
        """How ids are generated cannot change later, or a pod would change its application."""
        old = settings if at_start else self.settings
        self.settings = dataclasses.replace(settings, unique_ids=old.unique_ids, namespaced_ids=old.namespaced_ids)
        if settings.device_classes != old.device_classes:
            self.claims.doubt_every_pod()
        self.claims.inventory.set_class_kinds(settings.device_classes)

    def forget_if_empty(self, app_id: str) -> None:
        if (members := self.apps.get(app_id)) and not members.real and not members.placeholders:
            del self.apps[app_id]

    def take_dirty(self) -> Dirty:
        self.refresh_devices()
        taken, self.dirty = self.peek_dirty(), Dirty()
        return taken

    def refresh_devices(self, seconds: float = _SELECTOR_SECONDS) -> None:
        for name in filter(self.nodes.__contains__, self.claims.refresh(seconds)):
            self._set_node(self.nodes[name])
        if self.claims.inventory.is_behind:
            self.changed.set()

    def peek_dirty(self) -> Dirty:
        stale = self.translator.take_stale()
        self.dirty.pods.update(dict.fromkeys(stale.pods))
        for pod in filter(None, map(self.pods.get, stale.pods)):
            if pod.identity and pod.task_group and not pod.node:  # Its gang may now be able to run, or unable.
                self.touch_app(pod.identity.app)
        for name in filter(self.nodes.__contains__, stale.nodes):
            self.nodes[name] = replace(self.nodes[name], attach_limits=self.translator.attach_limits(name))
            self.dirty.nodes[name] = None
        self._take_stale_claims()
        return self.dirty

    def _take_stale_claims(self) -> None:
        claims = self.claims
        if claims.pods:
            claims.doubt_claims_of(filter(None, map(self.pods.get, self.dirty.pods)))
        self.dirty.pods.update(dict.fromkeys(sorted(claims.stale_pods)))
        self.dirty.held_devices.update(dict.fromkeys(sorted(claims.stale_nodes)))
        claims.stale_pods, claims.stale_nodes = set(), set()

    def _changed(self) -> None:
        self.changes += 1
        self.changed.set()

    def _touch_pods_on(self, node: str) -> None:
        for uid in self._on_node.get(node, ()):
            self.dirty.pods[uid] = None
            if identity := self.pods[uid].identity:
                self.dirty.apps[identity.app] = None

    def _put_group(self, kind: GroupKind, raw: bytes) -> None:
        meta = msgspec.json.decode(raw, type=Described).metadata
        key, definition = GroupKey(kind, meta.namespace, meta.name), read_definition(kind, raw)
        if kind.kind == "PodGroup":
            self.statuses[key] = observe(raw, self.statuses.get(key), self._now())
            self.statuses_due[key] = None
        for changed in self.groups.define(key, definition):
            self._touch_group(changed, exists=changed == key)

    def _touch_group(self, key: GroupKey, exists: bool = False) -> None:
        """Pods keep their application when the object goes, since they are about to follow it."""
        for pod in [self.pods[uid] for uid in self.groups.pods.get(key, ())]:
            assert pod.identity and pod.membership
            if exists and self.groups.gang_of(pod.membership).app != pod.identity.app:
                self._remove(pod)
                self._name_its_gang(pod)
                self._insert(pod)
            self.dirty.apps[pod.identity.app] = None
            if not pod.node:
                self.dirty.pods[pod.uid] = None

    def _name_its_gang(self, pod: PodFacts) -> None:
        if pod.identity and (native := self.native_gang(pod)):
            pod.identity = replace(pod.identity, app=native.app)

    def _put_node(self, raw: bytes) -> None:
        node, facts = _decode_node(raw), self.translator.node_facts(raw)
        name = node.metadata.name
        if name not in self.nodes:
            self._touch_pods_on(name)
        self._allocatable[name] = nonzero(parse_resources(node.status.allocatable))
        self._set_node(
            AddNode(name, {}, facts.labels, facts.taints, node.spec.unschedulable, attach_limits=facts.attach_limits)
        )

    def _set_node(self, node: AddNode) -> None:
        """Only devices that need a claim are named, since the kubelet chooses among a device plugin's."""
        capacity, devices = self._allocatable[node.id], self.claims.inventory.devices.get(node.id, ())
        if devices:
            capacity = total_of((capacity, dict(Counter(device.kind for device in devices))))
        self.nodes[node.id] = replace(node, capacity=capacity, devices=devices if devices or GPU in capacity else None)
        self.dirty.nodes[node.id] = None

    def _put_pod(self, raw: bytes) -> None:
        pod = _decode_pod(raw)
        facts = read_facts(pod, self.scheduler_names, self.settings.unique_ids, self.settings.namespaced_ids)
        self._name_its_gang(facts)
        if self.uids.get((facts.namespace, facts.name), facts.uid) != facts.uid:
            self.drop("Pod", facts.namespace, facts.name)  # It was deleted and made again while the watch was away.
        self._forget_success(facts.namespace, facts.name)
        old = self.pods.get(facts.uid)
        if not facts.finished and (facts.identity or facts.node):
            self.translator.put_pod(facts.uid, raw)
        elif old:
            self.translator.drop_pod(facts.uid)
        if old:
            self._remove(old)
            facts.progress = old.progress
            facts.created = self._now() if old.gates else old.created  # Time behind a gate is not time waited.
            facts.identity, facts.placeholder = old.identity, old.placeholder  # Editing a label moves no pod.
            facts.membership = old.membership
        if facts.claims or self.claims.pods:
            self.claims.set_pod((facts.namespace, facts.name), facts)
        if facts.node and not (old or facts.identity or facts.finished):
            self.claims.note_others_active()
        if facts.identity:
            running = pod.status.phase == "Running" and not facts.deleting
            ready = running and any((each.type, each.status) == ("Ready", "True") for each in pod.status.conditions)
            labels = pod.metadata.labels
            self.budgets.put_pod(facts.uid, facts.namespace, facts.name, labels, running=running, ready=ready)
        if facts.finished:
            ended_at, outcome = read_outcome(pod)
            self._note_end(facts, self._now() if old else ended_at, outcome)
            # A pod that is deleted, as a victim is, also Succeeds if it exits cleanly.
            if outcome.status == "succeeded" and facts.task_group and not (facts.placeholder or facts.deleting):
                assert facts.identity
                self.successes.add(facts.identity.app, facts, ended_at)
                self.dirty.apps[facts.identity.app] = None
        if facts.placeholder or (not facts.finished and (facts.identity or facts.node)):
            self._insert(facts)

    def _forget_success(self, namespace: str, name: str) -> None:
        if (app_id := self.successes.discard(namespace, name)) is not None:
            self.dirty.apps[app_id] = None

    def _note_end(self, pod: PodFacts, ended_at: int, outcome: Outcome) -> None:
        """A pod that another pod owns, such as a Spark executor, says nothing of how the application went."""
        if pod.identity and not pod.placeholder and not pod.owner_pod:
            members = self.apps.setdefault(pod.identity.app, Members())
            if ended_at >= members.ended_at:
                members.ended_at, members.outcome = ended_at, outcome
            self.dirty.apps[pod.identity.app] = None

    def _insert(self, pod: PodFacts) -> None:
        self.pods[pod.uid] = pod
        self.uids[pod.namespace, pod.name] = pod.uid
        (self._on_node.setdefault(pod.node, {}) if pod.node else self.unbound)[pod.uid] = None
        self.dirty.pods[pod.uid] = None
        if pod.identity:
            members = self.apps.get(pod.identity.app) or self.apps.setdefault(pod.identity.app, Members())
            members.table_for(pod)[pod.uid] = pod
            members.being_made.discard(pod.name)
            self.dirty.apps[pod.identity.app] = None
            if pod.membership:
                self.groups.join(pod.membership, pod.uid)
                self._note_progress(pod.membership.key)
            if pod.waiting and not pod.required_node and self.translator.tolerates_cordon(pod.uid):
                self._note_cordons_matter(not self.tolerating_cordons)
                self.tolerating_cordons.add(pod.uid)

    def _remove(self, pod: PodFacts) -> None:
        del self.pods[pod.uid], self.uids[pod.namespace, pod.name]
        del (self._on_node[pod.node] if pod.node else self.unbound)[pod.uid]
        if pod.node and not self._on_node[pod.node]:
            del self._on_node[pod.node]
        self.dirty.pods[pod.uid] = None
        if pod.identity:
            del self.apps[pod.identity.app].table_for(pod)[pod.uid]
            self.dirty.apps[pod.identity.app] = None
            if pod.membership:
                self.groups.leave(pod.membership, pod.uid)
                self._note_progress(pod.membership.key)
            if pod.uid in self.tolerating_cordons:
                self.tolerating_cordons.remove(pod.uid)
                self._note_cordons_matter(not self.tolerating_cordons)

    def _note_progress(self, key: GroupKey) -> None:
        if key in self.statuses:
            self.statuses_due[key] = None

    def _note_cordons_matter(self, has_changed: bool) -> None:
        if has_changed:
            self.dirty.nodes.update({name: None for name, node in self.nodes.items() if node.drained})
