"""Comparing configured amounts. A type that a ceiling does not name is unlimited."""

from ..events.quantities import format_amount
from ..events.resources import Resources, excess


def overruns(amounts: Resources, ceiling: Resources) -> str:
    """Such as `vcore 8 > 4`, for each type above the ceiling. Empty if there is none."""
    return ", ".join(
        f"{kind} {format_amount(kind, amounts[kind])} > {format_amount(kind, ceiling[kind])}"
        for kind in excess(amounts, {}, ceiling)
    )


def tightest(one: Resources, other: Resources) -> Resources:
    return one | {kind: min(amount, one.get(kind, amount)) for kind, amount in other.items()}
