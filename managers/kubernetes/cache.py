"""The cluster as the watches last showed it, and which parts of it need another look. No I/O."""

import asyncio
import dataclasses
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ...events.commands import AddNode, Outcome
from ...events.resources import nonzero
from .annotations import allows_preemption
from .constraints import Translator
from .objects import ConfigMap, Described, Node, Pod
from .pods import PodFacts, read_facts, read_outcome
from .quantities import parse_resources
from .settings import CONFIG_MAPS, ClusterSettings

CLUSTER_KINDS = ("Node", "Pod", "PriorityClass", *Translator.KINDS)

_decode_pod = msgspec.json.Decoder(Pod).decode
_decode_node = msgspec.json.Decoder(Node).decode


@dataclass(slots=True)
class Dirty:
    """What may differ between the cluster and the scheduler. The dicts are ordered sets."""

    config: bool = False
    nodes: dict[str, None] = field(default_factory=dict)
    apps: dict[str, None] = field(default_factory=dict)
    pods: dict[str, None] = field(default_factory=dict)


@dataclass(slots=True)
class Members:
    """The pods of one application."""

    real: dict[str, PodFacts] = field(default_factory=dict)  # Unfinished ones.
    placeholders: dict[str, PodFacts] = field(default_factory=dict)
    being_made: set[str] = field(default_factory=set)  # Names of placeholders that the watch has yet to show.
    gang_refused: bool = False  # The API server will not have its placeholders.
    superseded: bool = False  # Its first pod now describes another gang than the scheduler has.
    stage: object = None  # Of its gang, when its pods were last looked at.
    outcome: Outcome | None = None  # Of the pod that ended last.
    ended_at: int = 0

    def __iter__(self) -> Iterator[PodFacts]:
        yield from self.real.values()
        yield from self.placeholders.values()

    def table_for(self, pod: PodFacts) -> dict[str, PodFacts]:
        return self.placeholders if pod.placeholder else self.real


class Success(NamedTuple):
    """A gang's member that has Succeeded."""

    controller: str
    ended_at: int


class Successes:
    """Of the pods that still exist, so that a restart finds the same ones."""

    def __init__(self) -> None:
        self._by_app: dict[str, dict[tuple[str, str], Success]] = {}
        self._app_of: dict[tuple[str, str], str] = {}

    def of_app(self, app_id: str) -> Collection[Success]:
        return self._by_app.get(app_id, {}).values()

    def add(self, app_id: str, pod: PodFacts, ended_at: int) -> None:
        self._app_of[pod.namespace, pod.name] = app_id
        self._by_app.setdefault(app_id, {})[pod.namespace, pod.name] = Success(pod.controller, ended_at)

    def discard(self, namespace: str, name: str) -> str | None:
        """Returns its application, if it was one."""
        if (app_id := self._app_of.pop((namespace, name), None)) is not None:
            del self._by_app[app_id][namespace, name]
            if not self._by_app[app_id]:
                del self._by_app[app_id]
        return app_id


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
        self.dirty = Dirty()
        self.changed = asyncio.Event()
        self.changes = 0
        self._on_node: dict[str, dict[str, None]] = {}
        self._scheduler_names = scheduler_names
        self._now = now

    def put(self, kind: str, raw: bytes) -> None:
        if kind == "Pod":
            self._put_pod(raw)
        elif kind == "Node":
            self._put_node(raw)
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
            if pod := self.pods.get(self.uids.get((namespace, name), "")):
                self._note_end(pod, self._now(), Outcome("cancelled"))
                self._remove(pod)
                self.translator.drop_pod(pod.uid)
        elif kind == "Node":
            self.nodes.pop(name, None)
            self.dirty.nodes[name] = None
            self._touch_pods_on(name)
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
        self.settings = settings if at_start else dataclasses.replace(settings, unique_ids=self.settings.unique_ids)

    def forget_if_empty(self, app_id: str) -> None:
        if (members := self.apps.get(app_id)) and not members.real and not members.placeholders:
            del self.apps[app_id]

    def take_dirty(self) -> Dirty:
        taken, self.dirty = self.peek_dirty(), Dirty()
        return taken

    def peek_dirty(self) -> Dirty:
        stale = self.translator.take_stale()
        self.dirty.pods.update(dict.fromkeys(stale.pods))
        for name in filter(self.nodes.__contains__, stale.nodes):
            self.nodes[name] = replace(self.nodes[name], attach_limits=self.translator.attach_limits(name))
            self.dirty.nodes[name] = None
        return self.dirty

    def _changed(self) -> None:
        self.changes += 1
        self.changed.set()

    def _touch_pods_on(self, node: str) -> None:
        for uid in self._on_node.get(node, ()):
            self.dirty.pods[uid] = None
            if identity := self.pods[uid].identity:
                self.dirty.apps[identity.app] = None

    def _put_node(self, raw: bytes) -> None:
        node, facts = _decode_node(raw), self.translator.node_facts(raw)
        name = node.metadata.name
        if name not in self.nodes:
            self._touch_pods_on(name)
        self.nodes[name] = AddNode(
            name,
            nonzero(parse_resources(node.status.allocatable)),
            labels=facts.labels,
            taints=facts.taints,
            drained=node.spec.unschedulable,
            attach_limits=facts.attach_limits,
        )
        self.dirty.nodes[name] = None

    def _put_pod(self, raw: bytes) -> None:
        pod = _decode_pod(raw)
        facts = read_facts(pod, self._scheduler_names, self.settings.unique_ids)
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

    def _remove(self, pod: PodFacts) -> None:
        del self.pods[pod.uid], self.uids[pod.namespace, pod.name]
        del (self._on_node[pod.node] if pod.node else self.unbound)[pod.uid]
        if pod.node and not self._on_node[pod.node]:
            del self._on_node[pod.node]
        self.dirty.pods[pod.uid] = None
        if pod.identity:
            del self.apps[pod.identity.app].table_for(pod)[pod.uid]
            self.dirty.apps[pod.identity.app] = None
