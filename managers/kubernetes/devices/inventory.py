"""The devices of each node, tagged with the selections that they pass. No I/O."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ....events.devices import Device
from ....policy.rules.admission import MAX_DEVICES
from .cel import SelectorError, SelectorInput, program_of, selector_input
from .objects import (
    MOST_RESULTS,
    DeviceClassSpec,
    DeviceId,
    DeviceSelection,
    DeviceTaint,
    PublishedDevice,
    SliceSpec,
    TaintRuleSpec,
)

_PoolKey = tuple[str, str]  # The driver, and the pool's name.
_NO_NODE = ""


@lru_cache(maxsize=1024)
def tag_of(selection: DeviceSelection) -> str:
    own = (*selection.expressions, *selection.tolerations)
    digest = hashlib.blake2b(repr(own).encode(), digest_size=6).hexdigest()
    return selection.device_class + f"#{digest}" * bool(own) + "/all" * selection.takes_all


@dataclass(slots=True)
class DeviceOffer:
    id: DeviceId
    node: str
    published: PublishedDevice
    unusable: str  # What it is, if Muster cannot allocate it.
    kind: str = ""
    input: SelectorInput | None = None
    verdicts: dict[str, bool | str] = field(default_factory=dict)  # By expression. Text is an error.

    def passes(self, expressions: Iterable[str]) -> bool | str:
        for expression in expressions:
            if expression not in self.verdicts:
                self.input = self.input or selector_input(self.id.driver, self.published)
                try:
                    self.verdicts[expression] = program_of(expression).matches(self.input)
                except SelectorError as error:
                    self.verdicts[expression] = f"a selector fails on the device {'/'.join(self.id)}: {error}"
            if (verdict := self.verdicts[expression]) is not True:
                return verdict
        return True

    def attribute(self, qualified: str) -> str | None:
        """Values of different types differ."""
        attributes = self.published.attributes
        typed = attributes.get(qualified) or attributes.get(qualified.removeprefix(f"{self.id.driver}/"), {})
        return next((f"v{value}" if kind == "version" else json.dumps(value) for kind, value in typed.items()), None)


class SelectionFinding(NamedTuple):
    """What a selection finds, on one node or on all."""

    kinds: frozenset[str] = frozenset()  # Of the devices that it can have.
    error: str = ""
    obstacle: str = ""  # To some other device that it selects.


class DeviceInventory:
    def __init__(self) -> None:
        self.classes: dict[str, DeviceClassSpec] = {}
        self.devices: dict[str, tuple[Device, ...]] = {}  # By node.
        self.offers: dict[DeviceId, DeviceOffer] = {}
        self.selections: dict[DeviceSelection, dict[str, SelectionFinding]] = {}  # By node.
        self._compared: set[str] = set()  # Attributes.
        self._class_kinds: Mapping[str, str] = {}
        self._slices: dict[str, SliceSpec] = {}
        self._taint_rules: dict[str, TaintRuleSpec] = {}
        self._pools: dict[_PoolKey, dict[str, SliceSpec]] = {}
        self._unsettled: set[_PoolKey] = set()  # Their drivers are part way through publishing them.
        self._on_node: dict[str, dict[_PoolKey, list[DeviceOffer]]] = {}
        self._nodes_of: dict[_PoolKey, set[str]] = {}
        self._stale_pools: set[_PoolKey] = set()
        self._stale_nodes: dict[str, None] = {}
        self._overall: dict[DeviceSelection, SelectionFinding] = {}

    @property
    def is_behind(self) -> bool:
        return bool(self._stale_pools or self._stale_nodes)

    def set_class(self, name: str, spec: DeviceClassSpec | None) -> None:
        self.classes.pop(name, None)
        if spec is not None:
            self.classes[name] = spec
        self._doubt_every_node()

    def set_class_kinds(self, kinds: Mapping[str, str]) -> None:
        if kinds != self._class_kinds:
            self._class_kinds = kinds
            self._doubt_every_node()

    def set_taint_rule(self, name: str, spec: TaintRuleSpec | None) -> None:
        if self._taint_rules.pop(name, None) != spec:  # Its status changes with each pod that it evicts.
            self._doubt_every_node()
        if spec is not None:
            self._taint_rules[name] = spec

    def set_slice(self, name: str, spec: SliceSpec | None) -> None:
        if (old := self._slices.pop(name, None)) is not None:
            del self._pools[old.driver, old.pool.name][name]
            self._stale_pools.add((old.driver, old.pool.name))
        if spec is not None:
            self._slices[name] = self._pools.setdefault((spec.driver, spec.pool.name), {})[name] = spec
            self._stale_pools.add((spec.driver, spec.pool.name))

    def want(self, selections: Iterable[DeviceSelection], attributes: Iterable[str]) -> None:
        before = len(self.selections), len(self._compared)
        for selection in selections:
            self.selections.setdefault(selection, {})
        self._compared.update(attributes)
        if before != (len(self.selections), len(self._compared)):
            self._doubt_every_node()

    def want_only(self, selections: set[DeviceSelection], attributes: set[str]) -> None:
        self.selections = {each: found for each, found in self.selections.items() if each in selections}
        self._overall = {each: found for each, found in self._overall.items() if each in selections}
        self._compared = attributes
        for offer in self.offers.values():
            offer.verdicts.clear()
        self._doubt_every_node()

    def kind_of_class(self, name: str) -> str:
        spec = self.classes.get(name)
        return self._class_kinds.get(name, spec.extended_resource_name if spec else "")

    def finding(self, selection: DeviceSelection) -> SelectionFinding:
        return self._overall.get(selection, SelectionFinding())

    def selects(self, selection: DeviceSelection, offer: DeviceOffer) -> bool | str:
        spec = self.classes.get(selection.device_class)
        return spec is not None and offer.passes((*spec.expressions, *selection.expressions))

    def offers_on(self, node: str) -> list[DeviceOffer]:
        return [offer for _, offers in sorted(self._on_node.get(node, {}).items()) for offer in offers][:MAX_DEVICES]

    def refresh(self, seconds: float) -> tuple[list[str], bool]:
        """Work for about so long. Returns the nodes that it has redone, and whether any finding has changed."""
        while self._stale_pools:
            self._read_pool(self._stale_pools.pop())
        until, done = time.monotonic() + seconds, []
        for node in list(self._stale_nodes):
            del self._stale_nodes[node]
            self._tag(node)
            done.append(node)
            if time.monotonic() > until:
                break
        before = self._overall
        if done:
            self._overall = {each: _together(set(found.values())) for each, found in self.selections.items()}
        return done, before != self._overall

    def _doubt_every_node(self) -> None:
        self._stale_nodes.update(dict.fromkeys(self._on_node))

    def _read_pool(self, key: _PoolKey) -> None:
        for node in self._nodes_of.pop(key, ()):
            for offer in self._on_node[node].pop(key):
                self.offers.pop(offer.id, None)
            self._stale_nodes[node] = None
        self._unsettled.discard(key)
        if not (by_name := self._pools[key]):
            del self._pools[key]
            return
        generation = max(spec.pool.generation for spec in by_name.values())
        slices = [spec for _, spec in sorted(by_name.items()) if spec.pool.generation == generation]
        names = Counter(device.name for spec in slices for device in spec.devices)
        is_faulty = names.total() > len(names)
        if is_faulty or len(slices) != slices[0].pool.resource_slice_count:
            self._unsettled.add(key)
        nodes = self._nodes_of[key] = set()
        for spec in slices:
            for node in {spec.node_name, *(device.node_name or spec.node_name for device in spec.devices)}:
                self._on_node.setdefault(node, {}).setdefault(key, [])
                self._stale_nodes[node] = None
                nodes.add(node)
            for device in spec.devices:
                node = spec.node_name or device.node_name
                offer = DeviceOffer(DeviceId(*key, device.name), node, device, _unusable(device, node, is_faulty))
                if self.offers.setdefault(offer.id, offer) is offer:
                    self._on_node[node][key].append(offer)

    def _tag(self, node: str) -> None:
        offers = self.offers_on(node)
        classes = dict.fromkeys((*self._class_kinds, *sorted(self.classes)))
        counted = [(DeviceSelection(name), kind) for name in classes if (kind := self.kind_of_class(name))]
        for offer in offers:  # By what the device is, or a claim could escape its quota through another class.
            kinds = (kind for selection, kind in counted if self.selects(selection, offer) is True)
            offer.kind = next(kinds, f"{offer.id.driver}/device")
        is_settled = self._unsettled.isdisjoint(self._on_node.get(node, ()))
        tags: dict[DeviceId, list[str]] = {offer.id: [] for offer in offers}
        taints = {offer.id: self._taints_of(offer) for offer in offers}
        for selection, by_node in self.selections.items():
            verdicts = [(offer, self.selects(selection, offer)) for offer in offers]
            selected = [offer for offer, verdict in verdicts if verdict is True]
            obstacles = {offer.id: _obstacle(selection, offer, taints[offer.id]) for offer in selected}
            usable = [offer for offer in selected if not obstacles[offer.id]]
            if selection.takes_all and not (is_settled and len(selected) == len(usable) <= MOST_RESULTS):
                usable = []
            for offer in usable:
                tags[offer.id].append(tag_of(selection))
            by_node[node] = SelectionFinding(
                frozenset(offer.kind for offer in usable),
                next((verdict for _, verdict in verdicts if isinstance(verdict, str)), ""),
                next(filter(None, obstacles.values()), ""),
            )
            if by_node[node] == SelectionFinding():
                del by_node[node]
        # kube-scheduler takes a node's first free devices, so we begin at the other end.
        self.devices[node] = tuple(self._as_device(offer, tags[offer.id]) for offer in reversed(offers))
        if node == _NO_NODE or not offers:
            del self.devices[node]
        if not self._on_node.get(node):
            self._on_node.pop(node, None)

    def _taints_of(self, offer: DeviceOffer) -> list[DeviceTaint]:
        taints = list(offer.published.taints)
        for rule in self._taint_rules.values():
            if (chosen := rule.device_selector) is None or not chosen.names(offer.id):
                continue
            name = chosen.device_class_name
            is_of_class = name is None or self.selects(DeviceSelection(name), offer) is True
            if is_of_class and offer.passes(chosen.expressions) is True:
                taints.append(rule.taint)
        return taints

    def _as_device(self, offer: DeviceOffer, tags: list[str]) -> Device:
        values = ((name, offer.attribute(name)) for name in sorted(self._compared if tags else ()))
        attributes = tuple((name, value) for name, value in values if value is not None)
        return Device(offer.id.name_on(offer.node), offer.kind, True, tuple(sorted(tags)), attributes)


def _together(findings: set[SelectionFinding]) -> SelectionFinding:
    return SelectionFinding(
        frozenset(kind for each in findings for kind in each.kinds),
        min((each.error for each in findings if each.error), default=""),
        min((each.obstacle for each in findings if each.obstacle), default=""),
    )


def _obstacle(selection: DeviceSelection, offer: DeviceOffer, taints: list[DeviceTaint]) -> str:
    if offer.unusable:
        return f"{offer.unusable}, which Muster does not allocate"
    key = min((taint.key for taint in taints if selection.is_repelled_by(taint)), default="")
    return key and f"devices with the taint {key}, which it does not tolerate"


def _unusable(device: PublishedDevice, node: str, in_faulty_pool: bool) -> str:
    reasons = {
        "devices that belong to no one node": not node,
        "devices of a pool that lists one twice": in_faulty_pool,
        "partitionable devices": device.consumes_counters,
        "devices that allow several allocations": device.allow_multiple_allocations,
        "devices with binding conditions": device.binding_conditions,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")
