"""Queue properties: which there are, what they mean, and which pass from parent to child."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..events.durations import parse_duration
from ..events.errors import MusterError, quoted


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
    backfill: str = ""  # Or easy, shortest or predicted.
    gang_victims: bool = False
    preempt_within: bool = False
    min_runtime_ms: int = 0
    enforce_budgets: bool = False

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
        {"none": {}, **{name: {"backfill": name} for name in ("easy", "shortest", "predicted")}}
    ),
    "muster.preemption.victims": _switch("gang_victims", off="allocation", on="gang"),
    "muster.preemption.within": _switch("preempt_within", off="none", on="priority"),
    "muster.preemption.minruntime": _duration("min_runtime_ms"),
    "muster.preemption.budgets": _switch("enforce_budgets", off="prefer", on="enforce"),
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
    """What a configured child starts from. Fences and offsets belong to the queue that sets them."""
    reset = {"priority.policy": "default", "priority.offset": "0"}
    if not queue_rules(properties).preemption_disabled:
        reset["preemption.policy"] = "default"
    return {key: reset.get(key, text) for key, text in properties.items()}
