"""The parts of the product that only some seeds use. With all on at once, little would ever be placed."""

from enum import Enum, auto

from .configs import Theme
from .dice import Dice


class Extra(Enum):
    PARTITIONS = auto()
    SHADOW = auto()
    RACKS = auto()
    TAINTS = auto()
    NODE_AFFINITY = auto()
    POD_AFFINITY = auto()
    ANTI_AFFINITY = auto()
    SPREAD = auto()
    UNLIKE_GANGS = auto()
    RESTARTS = auto()
    NO_PLACEHOLDERS = auto()
    ATOMIC_GANGS = auto()
    BUDGETS = auto()
    CONTROLS = auto()
    DEVICES = auto()


RULES = (Extra.TAINTS, Extra.NODE_AFFINITY, Extra.POD_AFFINITY, Extra.ANTI_AFFINITY, Extra.SPREAD)


def draw_extras(dice: Dice, theme: Theme) -> set[Extra]:
    for_gangs = 0.4 if theme.gangs else 0.1
    shares = {Extra.PARTITIONS: 0.2, Extra.SHADOW: 0.2, Extra.RACKS: 0.15, Extra.NO_PLACEHOLDERS: 0.35}
    shares |= {Extra.UNLIKE_GANGS: for_gangs, Extra.RESTARTS: 0.35 if theme.preemption else for_gangs}
    shares |= {Extra.ATOMIC_GANGS: 0.3, Extra.BUDGETS: 0.5 if theme.preemption or theme is Theme.QUOTAS else 0.1}
    shares[Extra.CONTROLS] = 0.35
    if dice.chance(0.4):
        shares |= dict.fromkeys((Extra.RACKS, *RULES), 0.45)
    return {extra for extra, share in shares.items() if dice.chance(share)}
