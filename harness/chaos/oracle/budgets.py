"""By how much some victims would overdraw the disruption budgets."""

from collections.abc import Sequence

from ....state.model import Ask, Cluster
from ..tally import leaf_property


def overdraft(state: Cluster, victims: Sequence[Ask], only_enforced: bool = False) -> int:
    """A budget is enforced if it covers a victim whose queue says so."""
    total = 0
    for budget in state.budgets.values():
        own = [ask for ask in victims if ask.spec.key in budget.keys]
        rules = [leaf_property(state, state.apps[ask.spec.app], "muster.preemption.budgets") for ask in own]
        if "enforce" in rules or not only_enforced:
            going = [key for key in budget.keys if state.asks[key].release]
            total += min(len(own), max(0, len(own) + len(going) - budget.allowed))
    return total
