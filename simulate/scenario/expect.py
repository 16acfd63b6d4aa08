"""Holds what was observed against a scenario's `expect` blocks."""

from collections.abc import Iterable, Mapping
from typing import Any

from ...events.errors import quoted
from ...events.resources import tidy
from .manager import SimulatedManager

ABSENT = "gone"
EITHER = "?"
_DEVICES = " devices"

Fact = str | dict[str, str]  # Numbers are text, as they are in a file.


def check_expect_block(block: Mapping[str, Any]) -> str | None:
    """What is wrong with its form, if anything."""
    for name, value in block.items():
        if name == "rejected":
            if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
                return "rejected takes a list, such as [app job, config]"
        elif not name.startswith(("app ", "ask ", "queue ")):
            return f"{quoted(name)} is not a fact: begin with app, ask or queue, or write rejected"
        elif _is_about_devices(name) and isinstance(value, list | dict):
            if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
                return f"{quoted(name)} takes a list of names, such as [0, 1]"
        elif not isinstance(value, str | dict):
            return f"{quoted(name)} needs a value: text, a mapping, or {ABSENT}"
    return None


def _is_about_devices(name: str) -> bool:
    return name.startswith("ask ") and name.endswith(_DEVICES)


def _listed(names: Iterable[str]) -> str:
    return f"[{', '.join(sorted(names))}]"


class Expectations:
    """Give it each step's block and observation, in order."""

    def __init__(self, partial: bool) -> None:
        self._partial = partial
        self._standing: dict[str, Fact] = {}

    def unmet(
        self, block: Mapping[str, Any] | None, observation: Mapping[str, Any], manager: SimulatedManager
    ) -> list[str]:
        named = dict(block or {})
        refusals = sorted(named.pop("rejected", ()))
        if self._partial:
            self._standing.clear()
        for name, value in named.items():
            if isinstance(value, dict):
                self._standing[name] = {k: str(v) for k, v in value.items()}
            else:
                self._standing[name] = _listed(value) if isinstance(value, list) else value

        actual = _facts(observation, manager)
        names = set(self._standing) if self._partial else {*self._standing, *actual}
        actual |= _devices(manager)  # A file need not name them, even if it is not partial.
        problems = []
        for name in sorted(names):
            expected, found = self._standing.get(name, ABSENT), actual.get(name, ABSENT)
            anywhere = expected == "allocated" and isinstance(found, str) and found.startswith("allocated ")
            if expected not in (found, EITHER) and not anywhere:
                problems.append(f"{name}: expected {_show(expected)}, found {_show(found)}")
        if refusals != [EITHER] and refusals != (refused := sorted(observation["rejected"])):
            problems.append(f"rejected: expected [{', '.join(refusals)}], found [{', '.join(refused)}]")
        return problems


def _facts(observation: Mapping[str, Any], manager: SimulatedManager) -> dict[str, Fact]:
    facts: dict[str, Fact] = {
        f"queue {path}": {kind: str(tidy(amount)) for kind, amount in used.items()}
        for path, used in observation["queues"].items()
        if used
    }
    for id, app in observation["apps"].items():
        facts |= {f"app {id}": app["state"], f"app {id} queue": app["queue"]}
    statuses: dict[str, list[str]] = {}
    for key, ask in observation["asks"].items():
        facts[f"ask {key}"] = f"{ask['status']} {ask.get('reason') or ask.get('node', '')}".rstrip()
        statuses.setdefault(manager.tasks[key].spec.app, []).append(ask["status"])
    for id, seen in statuses.items():
        facts[f"app {id} asks"] = {status: str(seen.count(status)) for status in sorted(set(seen))}
    return facts


def _devices(manager: SimulatedManager) -> dict[str, Fact]:
    known = ((key, task.devices) for key, task in manager.tasks.items() if not task.stopped)
    return {f"ask {key}{_DEVICES}": _listed(names) for key, names in known if names is not None}


def _show(fact: Fact) -> str:
    return fact if isinstance(fact, str) else "{" + ", ".join(f"{k}: {v}" for k, v in fact.items()) + "}"
