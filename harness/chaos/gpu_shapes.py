"""Sizes for a seed that dwells on GPUs: parts of one, nodes of several models, and cards that claims can have."""

from decimal import Decimal

from ...events.resources import GPU, VCORE, Amount, Resources
from .configs import Names
from .dice import Dice
from .extras import Extra
from .shapes import Shapes

NIC = "example.com/nic"
_PARTS = (("0.5",), ("0.25", "0.5", "0.75"), ("0.3", "0.4", "0.6", "0.7"), ("0.001", "0.46", "0.999"))


class GpuShapes(Shapes):
    def __init__(self, dice: Dice, extras: set[Extra], names: Names) -> None:
        super().__init__(dice, extras, names.units)
        self._gpu_labels = names.gpu_labels or [{}]
        parts = [Decimal(part) for part in dice.choice(_PARTS)] if dice.chance(0.75) else []
        self._gpus: list[Amount] = [0, 1, 1, 2, *(dice.choices(parts, k=6) if parts else ())]
        self._cores = dice.one_of(1, 2, 3)  # With more of them, GPUs run out first.
        self.has_claims = dice.chance(0.4)

    def size(self, *cores: int) -> Resources:
        dice, size = self._dice, super().size(*cores)
        size[GPU] = dice.choice(self._gpus)
        size[NIC] = dice.one_of(0, 0, 0, 1, 1, 2) if self.has_claims else 0
        return {kind: amount for kind, amount in size.items() if amount}

    def capacity(self) -> Resources:
        dice, capacity = self._dice, super().capacity()
        capacity[VCORE] *= self._cores
        capacity[GPU] = dice.one_of(0, 1, 2, 2, 2, 3, 4, 4)
        capacity[NIC] = dice.one_of(0, 2, 3, 4) if self.has_claims else 0
        return {kind: amount for kind, amount in capacity.items() if amount}

    def labels(self, node: str) -> dict[str, str]:
        return super().labels(node) | self._dice.choice(self._gpu_labels)
