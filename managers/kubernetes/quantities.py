"""Kubernetes' notation for amounts, which unlike YuniKorn's has fractions and exponents: `1.5Gi`, `250m`, `1e9`."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from ...events.errors import MusterError, quoted
from ...events.resources import MAX_AMOUNT, VCORE, Resources

CPU = "cpu"
PODS = "pods"

_FACTORS = {
    **{letter: Fraction(1000) ** power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]{1,60}\.?[0-9]{0,60}|\.[0-9]{1,60}))(?:[eE]([+-]?[0-9]{1,3})|([A-Za-z]{0,2}))")


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text.strip())
    if not match or (match[3] or "") not in _FACTORS:
        raise MusterError(f"{quoted(text)} is not a Kubernetes quantity, such as 2, 500m or 1.5Gi")
    factor = Fraction(10) ** int(match[2]) if match[2] else _FACTORS[match[3]]
    return Fraction(match[1]) * factor


@lru_cache(maxsize=4096)
def parse_amount(text: str, scale: int = 1) -> int:
    """The quantity times `scale`, rounded up. Like Kubernetes, it stops at the largest 64-bit number."""
    amount = parse_quantity(text) * scale
    if amount < 0:
        raise MusterError(f"{quoted(text)} is negative")
    return min(math.ceil(amount), MAX_AMOUNT)


def parse_resources(quantities: Mapping[str, object]) -> Resources:
    """In base units, with `cpu` as `vcore` in thousandths."""
    return {
        VCORE if kind == CPU else kind: parse_amount(str(text), 1000 if kind == CPU else 1)
        for kind, text in quantities.items()
    }
