"""Cuts a failing scenario down to the few steps that matter."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from ...simulate.scenario.format import Scenario

MOST_TRIES = 1500

T = TypeVar("T")
Data = dict[str, Any]


def shrink(scenario: Scenario, steps_to_fail: Callable[[Scenario], int | None]) -> Scenario:
    """`steps_to_fail` plays a scenario, and says how many steps it took to fail in the same way, if it did."""
    best: Data = msgspec.json.decode(msgspec.json.encode(scenario))
    tries = 0

    def improves(candidate: Data) -> bool:
        nonlocal best, tries
        try:
            typed = msgspec.convert(candidate, Scenario)
        except msgspec.ValidationError:
            return False
        tries += 1
        if tries > MOST_TRIES or (steps := steps_to_fail(typed)) is None:
            return False
        best = candidate | {"steps": candidate["steps"][:steps]}
        return True

    before = None
    while best != before and tries < MOST_TRIES:
        before = best
        for size in (16, 8, 4, 2, 1):
            end = len(best["steps"])
            while end > 0:
                steps = best["steps"]
                improves(best | {"steps": steps[: max(end - size, 0)] + steps[end:]})
                end = min(end - size, len(best["steps"]))
        for number, step in enumerate(best["steps"]):
            if "config" in step and improves(
                best | {"config": step["config"], "steps": _without(best["steps"], number)}
            ):
                break
        _prune(lambda: best, improves)
    return msgspec.convert(best, Scenario)


def _prune(current: Callable[[], Data], improves: Callable[[Data], bool]) -> None:
    """Try to do without each field and each list item, outermost first."""
    position = 0
    while position < len(
        places := [*_places(current()["steps"], ("steps",)), *_places(current()["config"], ("config",))]
    ):
        if not improves(_drop(current(), places[position])):
            position += 1


def _places(data: Any, above: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    children = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for name, child in children:
        if name != "name" and above != ("steps",):
            yield (*above, name)
        yield from _places(child, (*above, name))


def _drop(data: Any, place: tuple[Any, ...]) -> Any:
    name, *rest = place
    if not rest:
        return _without(data, name) if isinstance(data, list) else {k: v for k, v in data.items() if k != name}
    copy = data.copy()
    copy[name] = _drop(data[name], tuple(rest))
    return copy


def _without(items: list[T], index: int) -> list[T]:
    return items[:index] + items[index + 1 :]
