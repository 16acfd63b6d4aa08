"""Queue properties: which there are, what they mean, and which pass from parent to child."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..events.config import PRODUCT_LABEL
from ..events.durations import format_duration, parse_duration
from ..events.errors import MusterError, quoted
from ..events.quantities import is_bytes, parse_quantity
from ..events.resources import GPU, MEMORY, VCORE

GPU_MODELS, GPU_LABEL = "muster.gpu.models", "muster.gpu.label"
WEIGHT = "muster.fairshare.weight"
LONGEST_HALFLIFE_MS = 3650 * 86_400_000  # Keeps usage within the log's 64-bit integers.


@dataclass(frozen=True, slots=True)
class QueueRules:
    sort: str = "fifo"  # Or fair, or stateaware. It orders a leaf's applications.
    priority_first: bool = True
    priority_fence: bool = False
    priority_offset: int = 0
    preemption_fence: bool = False
    preemption_disabled: bool = False
    preemption_delay_ms: int = 30_000
    quota_delay_ms: int = 0  # 0 is off.
    backoff_asks: int = 0  # 0 is off.
    backoff_delay_ms: int = 30_000
    atomic: bool = False
    requeue: bool = False
    backfill: str = ""  # Or easy, shortest, predicted or smallest.
    predicts: bool = False  # A job is taken to last as long as its user's recent ones did.
    patience_ms: int = 2 * 86_400_000
    gang_victims: bool = False
    preempt_within: bool = False
    min_runtime_ms: int = 0
    enforce_budgets: bool = False
    halflife_ms: int = 0  # 0 is no fair share over time.
    weight: float = 1.0
    user_weights: tuple[tuple[str, float], ...] = ()
    prices: tuple[tuple[str, float], ...] = ()  # For one base unit of each type.
    default_limit_ms: int = 0
    max_limit_ms: int = 0
    packs: bool = False
    gpu_models: tuple[tuple[str, tuple[str, ...]], ...] = ()  # These two count on root only.
    gpu_label: str = PRODUCT_LABEL

    @property
    def kind_preemption(self) -> bool:
        """Whether victims are chosen by what they would lose, and not in YuniKorn's order."""
        return self.gang_victims or self.preempt_within or self.min_runtime_ms > 0


# From a property's text to the fields of QueueRules that it sets. Raises MusterError.
_Reader = Callable[[str], dict[str, Any]]


def _choice(meanings: dict[str, dict[str, Any]], *, exact_case: bool = False) -> _Reader:
    def read(text: str) -> dict[str, Any]:
        word = text if exact_case else text.lower()
        if word not in meanings and word not in ("", "default"):
            raise MusterError(f"{quoted(text)} is not one of {', '.join(meanings)}")
        return meanings.get(word, {})

    return read


def _switch(field: str, *, off: str, on: str) -> _Reader:
    return _choice({off: {field: False}, on: {field: True}})


def _duration(field: str, *, may_be_zero: bool = True) -> _Reader:
    def read(text: str) -> dict[str, Any]:
        ms = parse_duration(text)
        if not ms and not may_be_zero:
            raise MusterError(f"{quoted(text)} must be above zero")
        return {field: ms}

    return read


def _offset(text: str) -> dict[str, Any]:
    if not re.fullmatch(r"[+-]?[0-9]{1,20}", text) or not -(2**31) <= int(text) < 2**31:
        raise MusterError(f"{quoted(text)} is not a whole number from {-(2**31)} to {2**31 - 1}")
    return {"priority_offset": int(text)}


def _backoff(text: str) -> dict[str, Any]:
    if not re.fullmatch(r"[0-9]{1,19}", text):
        raise MusterError(f"{quoted(text)} is not a whole number")
    return {"backoff_asks": int(text)}


def _halflife(text: str) -> dict[str, Any]:
    ms = parse_duration(text)
    if ms and not 1000 <= ms <= LONGEST_HALFLIFE_MS:
        raise MusterError(f"{quoted(text)} must be from 1s to {format_duration(LONGEST_HALFLIFE_MS)}, or 0 for none")
    return {"halflife_ms": ms}


def _number(text: str, *, may_be_zero: bool = False) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text.strip()) or not (may_be_zero or float(text)):
        raise MusterError(f"{quoted(text)} is not a number {'' if may_be_zero else 'above zero '}such as 3 or 0.5")
    return float(text)


def _pairs(text: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for part in filter(str.strip, text.split(",")):
        name, equals, value = (each.strip() for each in part.partition("="))
        if not (name and equals):
            raise MusterError(f"{quoted(part.strip())} is not a name and a value: write pairs like {example}")
        if name in pairs:
            raise MusterError(f"{quoted(name)} is given twice")
        pairs[name] = value
    return pairs


def _user_weights(text: str) -> dict[str, Any]:
    return {"user_weights": tuple((user, _number(weight)) for user, weight in _pairs(text, "ada=2, bo=0.5").items())}


def _prices(text: str) -> dict[str, Any]:
    prices = []
    for kind, value in _pairs(text, "nvidia.com/gpu=10, vcore=1, memory=0.25/Gi").items():
        price, _, unit = (each.strip() for each in value.partition("/"))
        if is_bytes(kind) and not unit:
            raise MusterError(f"the price of {kind} needs a unit, like {kind}={price}/Gi")
        if not (amount := parse_quantity(kind, unit if unit[:1].isdigit() else f"1{unit}")):
            raise MusterError(f"the price of {kind} must be for an amount above zero")
        prices.append((kind, _number(price, may_be_zero=True) / amount))
    if prices and not any(price for _, price in prices):
        raise MusterError("at least one price must be above zero")
    return {"prices": tuple(prices)}


def _gpu_models(text: str) -> dict[str, Any]:
    models = []
    for kind, value in _pairs(text, "nvidia.com/h100=*H100*, nvidia.com/t4=Tesla-T4").items():
        if kind in (GPU, VCORE, MEMORY):
            raise MusterError(f"{kind} is a resource already: give the model a name of its own, like nvidia.com/h100")
        if not all(patterns := tuple(each.strip() for each in value.split("|"))):
            raise MusterError(f"{quoted(kind)} needs the value of its nodes' label, like {kind}=*H100*")
        models.append((kind, patterns))
    return {"gpu_models": tuple(models)}


PROPERTIES: dict[str, _Reader] = {
    "application.sort.policy": _choice(
        {name: {"sort": name} for name in ("fifo", "fair", "stateaware")}, exact_case=True
    ),
    "application.sort.priority": _switch("priority_first", off="disabled", on="enabled"),
    "application.unschedasks.backoff": _backoff,
    "application.unschedasks.backoff.delay": _duration("backoff_delay_ms", may_be_zero=False),
    "priority.policy": _switch("priority_fence", off="default", on="fence"),
    "priority.offset": _offset,
    "preemption.policy": _choice(
        {"default": {}, "fence": {"preemption_fence": True}, "disabled": {"preemption_disabled": True}}
    ),
    "preemption.delay": _duration("preemption_delay_ms", may_be_zero=False),
    "quota.preemption.delay": _duration("quota_delay_ms"),
    "muster.gang.admission": _switch("atomic", off="incremental", on="atomic"),
    "muster.gang.timeout": _switch("requeue", off="style", on="requeue"),
    "muster.backfill": _choice(
        {"none": {}}
        | {name: {"backfill": name} for name in ("easy", "shortest")}
        | {name: {"backfill": name, "predicts": True} for name in ("predicted", "smallest")}
    ),
    "muster.backfill.patience": _duration("patience_ms"),
    "muster.fairshare.halflife": _halflife,
    WEIGHT: lambda text: {"weight": _number(text)},
    "muster.fairshare.users": _user_weights,
    "muster.fairshare.prices": _prices,
    "muster.timelimit.default": _duration("default_limit_ms"),
    "muster.timelimit.max": _duration("max_limit_ms"),
    "muster.preemption.victims": _switch("gang_victims", off="allocation", on="gang"),
    "muster.preemption.within": _switch("preempt_within", off="none", on="priority"),
    "muster.preemption.minruntime": _duration("min_runtime_ms"),
    "muster.preemption.budgets": _switch("enforce_budgets", off="prefer", on="enforce"),
    "muster.placement": _switch("packs", off="nodesort", on="pack"),
    GPU_MODELS: _gpu_models,
    GPU_LABEL: lambda text: {"gpu_label": text.strip()} if text.strip() else {},
}


def queue_rules(properties: dict[str, str]) -> QueueRules:
    """What a queue's effective properties mean. A bad value means the default, and an unknown key nothing."""
    return _rules(tuple(properties.items()))


@lru_cache(maxsize=4096)
def _rules(properties: tuple[tuple[str, str], ...]) -> QueueRules:
    fields: dict[str, Any] = {}
    for key, text in properties:
        if key in PROPERTIES:
            with suppress(MusterError):
                fields |= PROPERTIES[key](text)
    return QueueRules(**fields)


def handed_down(properties: dict[str, str]) -> dict[str, str]:
    """What a configured child starts from. Fences, offsets and weights belong to the queue that sets them."""
    reset = {"priority.policy": "default", "priority.offset": "0"}
    if not queue_rules(properties).preemption_disabled:
        reset["preemption.policy"] = "default"
    return {key: reset.get(key, text) for key, text in properties.items() if key != WEIGHT}
