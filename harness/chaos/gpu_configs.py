"""Models of GPU, quotas that name them, and `pack`, added to a seed's made-up configurations."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace

from ...events.config import PRODUCT_LABEL
from ...events.resources import GPU, MEMORY
from .configs import Configs, Data
from .dice import Dice

_LARGE, _SMALL = "nvidia.com/h100", "nvidia.com/t4"
_MODELS = f"{_LARGE}=*H100*, {_SMALL}=T4|Tesla-T4"
_PRODUCTS = ("H100", "NVIDIA-H100-PCIe", "T4", "Tesla-T4", "unheard-of")


class GpuConfigs:
    def __init__(self, configs: Configs, dice: Dice) -> None:
        self._configs, self._dice = configs, dice
        self._kinds = [GPU, _LARGE, _SMALL] if dice.chance(0.6) else [GPU]
        self._packs = dice.chance(0.4)
        self._shares = {quota: dice.one_of(0, 0.4, 0.8) for quota in ("max", "guaranteed", "limits")}
        self.names = replace(configs.names, gpu_labels=[{PRODUCT_LABEL: product} for product in _PRODUCTS])
        self.first = self._with_gpus(configs.first)

    def reload(self) -> Data | str:
        return self._with_gpus(self._configs.reload())

    def halved(self, millicores: int, properties: dict[str, str]) -> Data | str:
        """Mostly both are guaranteed GPUs too."""
        config = self._with_gpus(self._configs.halved(millicores, properties))
        if not isinstance(config, str) and self._dice.chance(0.9):
            kinds = self._dice.one_of([GPU], self._kinds[-2:], self._kinds)
            leaves = _leaves(config["partitions"][0]["queues"][0])
            for leaf, choices in zip(leaves, ((0, 0, 1), (2, 4, 8)), strict=True):
                most = leaf["resources"].get("max", {}) if self._dice.chance(0.4) else {}
                guarantee = {kind: min(self._dice.choice(choices), most.get(kind, math.inf)) for kind in kinds}
                leaf["resources"] = {"max": most, "guaranteed": guarantee}
        return config

    def _with_gpus(self, config: Data | str) -> Data | str:
        if isinstance(config, str):
            return config
        config, dice = copy.deepcopy(config), self._dice
        for partition in config["partitions"]:
            root = partition["queues"][0]
            properties = root.setdefault("properties", {})
            if _LARGE in self._kinds and dice.chance(0.95):
                properties["muster.gpu.models"] = _MODELS if dice.chance(0.9) else f"{_LARGE}=*"
                if "muster.fairshare.prices" in properties:
                    properties["muster.fairshare.prices"] += f", {_LARGE}=20"
            if self._packs:
                dice.one_of(root, root, root["queues"][0]).setdefault("properties", {})["muster.placement"] = "pack"
            for leaf in _leaves(root):
                self._add_quotas(leaf)
        return config

    def _add_quotas(self, leaf: Data) -> None:
        dice, resources = self._dice, leaf.get("resources", {})
        if dice.chance(self._shares["max"]):
            resources["max"] = resources.get("max", {}) | self._amounts({}, 0, 1, 1.5, 2, 3)
        most = resources.get("max", {})
        if dice.chance(self._shares["guaranteed"]):
            kept = resources.get("guaranteed", {}) if dice.chance(0.6) else {}
            resources["guaranteed"] = kept | self._amounts(most, 0, 0.5, 1, 2, 4)
        if leaf["name"] in "ab" and dice.chance(self._shares["limits"] / 1.5):  # Others must suit their parent's.
            leaf["limits"] = leaf.get("limits") or [{"limit": "each", "users": ["*"], "maxresources": {MEMORY: "1Ti"}}]
            dice.choice(leaf["limits"])["maxresources"] |= self._amounts(most, 0.5, 1, 2)
        if resources:
            leaf["resources"] = resources

    def _amounts(self, most: Data, *choices: float) -> Data:
        drawn = {kind: self._dice.choice(choices) for kind in self._dice.some(self._kinds, 2)}
        return {kind: min(n if kind == GPU else math.ceil(n), most.get(kind, math.inf)) for kind, n in drawn.items()}


def _leaves(queue: Data) -> Iterator[Data]:
    for child in queue.get("queues", ()):
        if child.get("queues"):
            yield from _leaves(child)
        elif not child.get("parent"):
            yield child
