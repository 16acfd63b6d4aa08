"""Drains devices, and adds to other moves' steps what concerns devices: their names, claims, and reports of them."""

import math

from msgspec.structs import replace

from ...events.resources import GPU, Resources
from ...simulate.scenario.devices import Claim, ClaimItem, DeviceItem
from ...simulate.scenario.format import AppItem, AskItem, DrainItem, NodeChange, Quantities, Step, UndrainItem, amounts
from ...simulate.scenario.manager import SimulatedManager
from .dice import Dice
from .gpu_shapes import NIC
from .items import as_item
from .seats import devices_on

_BUS = {"near": "bus"}


class DeviceMoves:
    def __init__(self, dice: Dice, manager: SimulatedManager, has_claims: bool) -> None:
        self._dice, self._manager, self._has_claims = dice, manager, has_claims
        self._salt = dice.random()
        self._drained: list[UndrainItem] = []

    def drain(self) -> Step:
        dice = self._dice
        if self._drained and dice.chance(0.4):
            return Step(undrain=self._drained.pop(dice.randrange(len(self._drained))))
        devices = [(id, device.name) for id, node in self._manager.nodes.items() for device in devices_on(node)]
        node, name = dice.choice(devices) if devices and dice.chance(0.95) else ("n1", "no-such")
        self._drained.append(UndrainItem(node, name))
        return Step(drain=DrainItem(node, device=name))

    def completed(self, step: Step) -> Step:
        if step.nodes:
            return replace(step, nodes=[replace(n, devices=self._devices(n.id, n.capacity)) for n in step.nodes])
        if step.resize_node:
            return replace(step, resize_node=self._resized(step.resize_node))
        if step.apps:
            return replace(step, apps=[self._app(app) for app in step.apps])
        if step.asks:
            return replace(step, asks=[self._reported(self._claiming(ask)) for ask in step.asks])
        if step.foreign:
            named = [replace(f, devices=self._some_of(f.node, amounts(f.resources), {})) for f in step.foreign]
            return replace(step, foreign=named)
        return step

    def _dice_for(self, *subject: object) -> Dice:
        """They fall alike each time, so that a node comes back as it was, and a member is like its placeholder."""
        return Dice(f"{self._salt} {subject}")

    def _devices(self, node: str, capacity: Quantities) -> list[str | DeviceItem] | None:
        dice, counts = self._dice_for(node), amounts(capacity)
        style, gpus = dice.one_of("numbered", "named", "claimable", "both", "both", "unnamed"), int(counts.get(GPU, 0))
        if not self._has_claims:
            style = style if style in ("named", "unnamed") else "numbered"
        if style == "numbered":
            return None
        plain = {"named": gpus, "both": (gpus + 1) // 2}.get(style, 0)
        claimable = [(f"dra-{n}", GPU, "gpu") for n in range(0 if style == "unnamed" else gpus - plain)]
        claimable += [(f"nic-{n}", NIC, "nic") for n in range(int(counts.get(NIC, 0)) - dice.one_of(0, 0, 1))]
        claimable += [(f"key-{n}", "", "key") for n in range(dice.one_of(0, 1, 2) if self._has_claims else 0)]
        return [*(f"gpu-{n}" for n in range(plain)), *(self._claimable(node, *each) for each in claimable)]

    def _claimable(self, node: str, name: str, kind: str, tag: str) -> DeviceItem:
        dice = self._dice_for(node, name)
        tags = (tag, f"fast-{tag}") if dice.chance(0.5) else (tag,)
        return DeviceItem(name, kind, True, tags, {"bus": dice.choice("aab")} if dice.chance(0.9) else {})

    def _resized(self, change: NodeChange) -> NodeChange:
        return replace(change, devices=self._devices(change.id, change.capacity)) if change.capacity else change

    def _app(self, app: AppItem) -> AppItem:
        return replace(app, gang=app.gang and replace(app.gang, mixes_models=self._dice_for(app.id).chance(0.35)))

    def _claiming(self, ask: AskItem) -> AskItem:
        if (task := self._manager.tasks.get(ask.key)) is not None:  # A pod's claims never change.
            known = as_item(task.spec)
            resources = ask.resources | {kind: known.resources[kind] for kind in known.claimed}
            return replace(ask, resources=resources, claims=known.claims, claimed=known.claimed)
        if not self._has_claims:
            return ask
        need = amounts(ask.resources)
        dice = self._dice_for(ask.app, sorted(need.items())) if self._dice.chance(0.9) else self._dice
        shares = {NIC: 0.85, GPU: 0.5}
        claimed = {kind: int(need[kind]) for kind in shares if need.get(kind, 0) >= 1 and dice.chance(shares[kind])}
        claims = [claim for kind, count in claimed.items() for claim in _claims(dice, kind.rpartition("/")[2], count)]
        return replace(ask, claims=claims + _claims(dice, "key", 1) * dice.chance(0.15), claimed=claimed)

    def _reported(self, ask: AskItem) -> AskItem:
        return replace(ask, devices=self._some_of(ask.node, amounts(ask.resources), ask.claimed)) if ask.node else ask

    def _some_of(self, node: str, need: Resources, claimed: dict[str, int]) -> tuple[str, ...]:
        """Mostly free ones. Now and then the manager cannot tell, or another scheduler has been careless."""
        dice, manager = self._dice, self._manager
        if node not in manager.nodes or dice.chance(0.3):
            return ()
        busy = {name for task in manager.tasks.values() if task.node == node for name in task.devices or ()}
        devices = sorted(devices_on(manager.nodes[node]), key=lambda each: (each.name in busy) + dice.random() * 1.2)
        names = [each.name for each in devices if not each.claimable][
            : math.ceil(need.get(GPU, 0) - claimed.get(GPU, 0))
        ]
        for kind, count in claimed.items():
            names += [each.name for each in devices if each.claimable and each.kind == kind][:count]
        return tuple(names)


def _claims(dice: Dice, tag: str, count: int) -> list[Claim]:
    """They take that many devices at least."""
    fast, same = f"fast-{tag}", _BUS if dice.chance(0.35) else {}
    forms: list[list[Claim]] = [
        [ClaimItem(tag, count, same=same)],
        [ClaimItem(fast, count, same=same)],
        [[ClaimItem(fast, count), ClaimItem(tag, count, same=same)]],
        [[ClaimItem(fast, count + 1, same=same), ClaimItem(tag, count)]],
        [ClaimItem(tag, count - 1, same=same), ClaimItem(fast, same=same)]
        if count > 1
        else [ClaimItem(fast, all=True)],
    ]
    return dice.choice(forms)
