"""Disruption budgets: what a set of victims takes from them, and whether it may."""

from collections.abc import Iterable
from copy import copy

from ..index.accounts import Booking
from ..index.ledger import Ledger


class Spending:
    """The budgets as some victims would leave them. It is good for one decision, and taking more makes a new one."""

    def __init__(self, ledger: Ledger, enforce: bool = True) -> None:
        self._state = ledger.state
        self._enforce = enforce
        self._left: dict[str, int] = {}  # Counted when first needed, and shared with those made from this one.
        self._taken: dict[str, int] = {}
        self._enforced: frozenset[str] = frozenset()  # Those with a victim whose queue forbids breaking them.
        self.covered = ledger.state.covered
        self.overdraft = 0  # Evictions beyond what each budget has left, added up.

    @property
    def broken(self) -> list[str]:
        return sorted(name for name, taken in self._taken.items() if taken > self.left(name))

    @property
    def forbidden(self) -> list[str]:
        return [name for name in self.broken if name in self._enforced]

    def left(self, name: str) -> int:
        """The manager's number may not yet show the releases that are under way, so they are taken off it."""
        if name not in self._left:
            budget, asks = self._state.budgets[name], self._state.asks
            going = sum(asks[key].release is not None for key in budget.keys) if budget.allowed else 0
            self._left[name] = max(0, budget.allowed - going)
        return self._left[name]

    def after(self, victims: Iterable[Booking]) -> "Spending":
        after = self
        for victim in victims if self.covered else ():
            for name in self.covered.get(victim.spec.key, ()):
                if after is self:
                    after = copy(self)
                    after._taken = dict(self._taken)
                after._taken[name] = after._taken.get(name, 0) + 1
                after.overdraft += after._taken[name] > self.left(name)
                if self._enforce and victim.account.queue.rules.enforce_budgets:
                    after._enforced |= {name}
        return after

    def if_allowed(self, victims: Iterable[Booking], may_break: bool) -> "Spending | None":
        """Even where they may break a budget, they may not break one that is enforced."""
        after = self.after(victims)
        if (after.overdraft > self.overdraft and not may_break) or (after.overdraft and after.forbidden):
            return None
        return after

    def remark(self, victim: Booking) -> str:
        """To end the reason that is logged for its eviction."""
        broken = [name for name in self.covered.get(victim.spec.key, ()) if self._taken[name] > self.left(name)]
        return f", breaking the disruption budget {' and '.join(broken)}" if broken else ""
