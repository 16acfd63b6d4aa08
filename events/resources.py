"""Amounts of resources, by type, in base units: thousandths of a core, bytes, or a plain count.

A `Resources` is never changed once made, except by `add_to` and `take_from` on a running total.
"""

from collections.abc import Iterable
from decimal import Decimal

Amount = int | Decimal  # Only GPUs come in parts. Decimals add up exactly, and whole GPUs keep their unit.
Resources = dict[str, Amount]

VCORE = "vcore"
MEMORY = "memory"
GPU = "nvidia.com/gpu"
MAX_AMOUNT = 2**63 - 1
LEAST_PART = Decimal("0.001")


def ratio(amount: Amount, whole: Amount) -> float:
    """The same whether or not a whole amount happens to be a sum of parts."""
    return float(amount) / float(whole)


def tidy(amount: Amount) -> Amount:
    """Equal amounts come out with the same type and digits."""
    return amount.normalize() if isinstance(amount, Decimal) and amount % 1 else int(amount)


def add_to(total: Resources, amounts: Resources) -> None:
    for kind, amount in amounts.items():
        total[kind] = total.get(kind, 0) + amount


def take_from(total: Resources, amounts: Resources) -> None:
    for kind, amount in amounts.items():
        total[kind] = total.get(kind, 0) - amount


def total_of(many: Iterable[Resources]) -> Resources:
    total: Resources = {}
    for amounts in many:
        add_to(total, amounts)
    return total


def times(amounts: Resources, count: int) -> Resources:
    return {kind: amount * count for kind, amount in amounts.items()}


def nonzero(amounts: Resources) -> Resources:
    return {kind: amount for kind, amount in amounts.items() if amount}


def nonnegative(room: Resources) -> Resources:
    """What is really there: an overfull node has less than none of some type."""
    return {kind: amount for kind, amount in room.items() if amount > 0}


def fits(need: Resources, room: Resources) -> bool:
    """Whether `room` has enough of everything. A type that it does not name counts as none."""
    for kind, amount in need.items():  # noqa: SIM110 (a generator is three times slower here)
        if amount > room.get(kind, 0):
            return False
    return True


def shortfall(need: Resources, room: Resources) -> Resources:
    return {kind: amount - room.get(kind, 0) for kind, amount in need.items() if amount > room.get(kind, 0)}


def within(need: Resources, used: Resources, limit: Resources) -> bool:
    """Whether `need` can join `used` under `limit`. A type that the limit does not name is unlimited."""
    for kind, most in limit.items():  # noqa: SIM110
        if kind in need and need[kind] + used.get(kind, 0) > most:
            return False
    return True


def excess(need: Resources, used: Resources, limit: Resources) -> Resources:
    """By how much `need` and `used` together would pass `limit`, in the types that `need` has."""
    over = {kind: need[kind] + used.get(kind, 0) - most for kind, most in limit.items() if kind in need}
    return {kind: amount for kind, amount in over.items() if amount > 0}
