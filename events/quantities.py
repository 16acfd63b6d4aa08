"""Amounts as people write them, in YuniKorn's notation: `500m`, `2`, `4Gi`."""

import re
from decimal import Decimal

from .errors import MusterError, quoted
from .resources import GPU, MAX_AMOUNT, MEMORY, VCORE, Amount, Resources, tidy

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
_FACTORS = {"": 1, **_DECIMAL, **_BINARY}
_LARGEST_FIRST = [*reversed(_BINARY.items()), *reversed(_DECIMAL.items())]
_QUANTITY = re.compile(r"([0-9]+)\s*([A-Za-z]*)", re.ASCII)
_GPU_PARTS = re.compile(r"[0-9]{0,15}\.([0-9]+)", re.ASCII)


def parse_amount_or_part(kind: str, text: str) -> Amount:
    """As `parse_quantity`, but GPUs may have up to three decimals."""
    if kind != GPU or not (match := _GPU_PARTS.fullmatch(text.strip())):
        return parse_quantity(kind, text)
    if len(match[1].rstrip("0")) > 3:
        raise MusterError(f"{quoted(text)} is too fine: the least part of a GPU is 0.001")
    return tidy(Decimal(match[0]))


def parse_quantity(kind: str, text: str) -> int:
    """The amount in base units: thousandths for `vcore`, and otherwise whole bytes or items."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        examples = "2 or 500m" if kind == VCORE else "4Gi or 1536Mi" if is_bytes(kind) else "2 or 10k"
        raise MusterError(
            f"{quoted(text)} is not a quantity: write a whole number and an optional unit, like {examples}"
        )
    digits, suffix = match[1].lstrip("0") or "0", match[2]
    if suffix == "m" and kind == VCORE:
        factor = 1
    elif suffix == "m":
        raise MusterError(f"{quoted(text)}: the unit m (thousandths) is only for vcore; M is millions and Mi is 2^20")
    elif suffix in _FACTORS:
        factor = _FACTORS[suffix] * (1000 if kind == VCORE else 1)
    else:
        raise MusterError(f"{quoted(text)} has an unknown unit: use one of {' '.join(_FACTORS).strip()}")
    if len(digits) > len(str(MAX_AMOUNT)) or int(digits) * factor > MAX_AMOUNT:
        raise MusterError(f"{quoted(text)} is too large: an amount must be below 2^63")
    return int(digits) * factor


def format_amount(kind: str, amount: Amount | float) -> str:
    """Exact, so that parsing gives back any amount that is not negative. A part read from JSON is a float."""
    amount = tidy(Decimal(str(amount)) if isinstance(amount, float) else amount)
    if kind == VCORE:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and is_bytes(kind):
        exact = [f"{amount // factor}{suffix}" for suffix, factor in _LARGEST_FIRST if amount % factor == 0]
        return min(exact, key=lambda text: len(text.rstrip("i")), default=str(amount))
    return str(amount)


def format_resources(resources: Resources) -> str:
    """Such as `vcore=2,memory=4Gi`: cores, memory, then the rest by name. Empty if there are none."""
    kinds = sorted(resources, key=lambda kind: (kind != VCORE, kind != MEMORY, kind))
    return ",".join(f"{kind}={format_amount(kind, resources[kind])}" for kind in kinds)


def is_bytes(kind: str) -> bool:
    return kind.endswith((MEMORY, "storage")) or kind.startswith("hugepages-")
