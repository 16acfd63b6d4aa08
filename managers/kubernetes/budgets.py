"""PodDisruptionBudgets (`policy/v1`), as the commands that make the scheduler's budgets agree with them. No I/O.

A budget covers the pods for which the Eviction API would consult it, under the id NAMESPACE/NAME. To use `Budgets`:

- Pass on what the watches show, to `put`, `drop`, `put_pod` and `drop_pod`. Other schedulers' pods are not needed.
- In each look, submit `commands(state)` before the pods' own commands, so that a budget is lowered before the
  eviction that lowered it ends. Submit `commands(state, uids)` after them, since a pod joins only once it has an ask.
- Call `mark_everything` at start-up, once the listings are in, and for an audit.
- List `tuple(state.budgets)` in `EndReconcile`, which removes the others.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from ...events.commands import Command, RemoveBudget, SetBudget
from ...events.constraints import PodSelector
from ...policy.constraints.selectors import SelectorIndex, labels_match
from ..read_only import ReadOnlyState
from .constraints.selectors import LabelSelector, Unsupported
from .objects import Object


class _Meta(Object):
    name: str = ""
    namespace: str = ""
    generation: int = 0


class _BudgetSpec(Object):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str | None = None


class _Status(Object):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, str | None] | None = None  # By name: evicted, and taken off the number already.


class _Object(Object):
    metadata: _Meta
    spec: _BudgetSpec = msgspec.field(default_factory=_BudgetSpec)
    status: _Status = msgspec.field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


class _Pod(NamedTuple):
    namespace: str
    name: str
    labels: Mapping[str, str]
    ready: bool


class _Terms(NamedTuple):
    """All that decides which pods a budget covers."""

    selector: PodSelector | None
    disrupted: frozenset[str]
    covers_unready: bool


@dataclass(slots=True)
class _Budget:
    terms: _Terms
    status: _Status
    is_stale: bool  # Its status is of an earlier spec.
    covered: dict[str, None] = field(default_factory=dict)  # By UID.
    healthy: set[str] = field(default_factory=set)
    healthy_elsewhere: int = 0  # What its status counted besides our pods.

    def consider(self, uid: str, pod: _Pod) -> bool:
        """Returns whether it covers the pod."""
        selector, disrupted, covers_unready = self.terms
        if selector is None or pod.name in disrupted or not labels_match(selector.labels, pod.labels):
            return False
        if pod.ready:
            self.healthy.add(uid)
        if pod.ready or covers_unready:
            self.covered[uid] = None
        return uid in self.covered

    def believe_status(self) -> None:
        self.healthy_elsewhere = max(0, self.status.current_healthy - len(self.healthy))

    @property
    def allowed(self) -> int:
        """The controller writes its number a moment after a pod goes, so pods that have gone since are taken off."""
        to_spare = len(self.healthy) + self.healthy_elsewhere - self.status.desired_healthy
        return 0 if self.is_stale else max(0, min(self.status.disruptions_allowed, to_spare))


class Budgets:
    def __init__(self) -> None:
        self._budgets: dict[str, _Budget] = {}
        self._selectors: dict[str, SelectorIndex[str]] = {}  # By namespace, as is the next.
        self._pods_in: defaultdict[str, dict[str, _Pod]] = defaultdict(dict)
        self._pods: dict[str, _Pod] = {}
        self._marked: dict[str, dict[str, None]] = {}  # By budget: the pods that may have joined or left it.
        self._everything_marked = False

    @property
    def is_marked(self) -> bool:
        """Whether `commands` may have something to say."""
        return self._everything_marked or bool(self._marked)

    def put(self, raw: bytes) -> None:
        """A PodDisruptionBudget's JSON, new or changed."""
        found = _decode(raw)
        meta, status, terms = found.metadata, found.status, _terms_of(found)
        name = f"{meta.namespace}/{meta.name}"
        before, budget = self._budgets.get(name), _Budget(terms, status, status.observed_generation < meta.generation)
        if before is not None and before.terms == terms:
            budget.covered, budget.healthy = before.covered, before.healthy
            self._mark(name)
        else:
            self.drop(meta.namespace, meta.name)
            if terms.selector is not None:
                self._selectors.setdefault(meta.namespace, SelectorIndex()).add(name, terms.selector)
            for uid, pod in self._pods_in.get(meta.namespace, {}).items():
                budget.consider(uid, pod)
            self._mark(name, budget.covered)
        if before is not None and (before.status, before.terms) == (status, terms):
            budget.healthy_elsewhere = before.healthy_elsewhere
        else:
            budget.believe_status()
        self._budgets[name] = budget

    def drop(self, namespace: str, name: str) -> None:
        if (budget := self._budgets.pop(name := f"{namespace}/{name}", None)) is not None:
            self._mark(name, budget.covered)
            if budget.terms.selector is not None:
                self._selectors[namespace].remove(name)
                if not self._selectors[namespace]:
                    del self._selectors[namespace]

    def put_pod(
        self, uid: str, namespace: str, name: str, labels: Mapping[str, str], *, running: bool, ready: bool
    ) -> None:
        """`running`: its phase is Running, and it has no deletion timestamp. `ready`: its Ready condition is True."""
        pod = _Pod(namespace, name, labels, ready) if running else None
        if pod == self._pods.get(uid):
            return
        self.drop_pod(uid)
        if pod is not None:
            self._pods[uid] = self._pods_in[namespace][uid] = pod
            for each in self._candidates(pod):
                if self._budgets[each].consider(uid, pod):
                    self._mark(each, [uid])

    def drop_pod(self, uid: str) -> None:
        if (pod := self._pods.pop(uid, None)) is None:
            return
        del self._pods_in[pod.namespace][uid]
        if not self._pods_in[pod.namespace]:
            del self._pods_in[pod.namespace]
        for name in self._candidates(pod):
            if uid in (budget := self._budgets[name]).covered:
                del budget.covered[uid]
                budget.healthy.discard(uid)
                self._mark(name, [uid])

    def mark_everything(self) -> None:
        self._everything_marked = True

    def commands(self, state: ReadOnlyState, uids: Iterable[str] = ()) -> list[Command]:
        """For what has changed since the last call, and for `uids`, pods that may have got a new ask."""
        for uid in uids if self._budgets else ():
            for name in self._candidates(self._pods[uid]) if uid in self._pods else ():
                self._mark(name, [uid])
        if self._everything_marked:
            for name, known in state.budgets.items():
                self._mark(name, known.keys)
            for name, budget in self._budgets.items():
                budget.believe_status()  # It may have been listed before its pods.
                self._mark(name, budget.covered)
        marked, self._marked, self._everything_marked = self._marked, {}, False
        return [command for name, pods in marked.items() if (command := self._command(state, name, pods))]

    def _command(self, state: ReadOnlyState, name: str, uids: Iterable[str]) -> Command | None:
        budget, known = self._budgets.get(name), state.budgets.get(name)
        had = known.keys if known else {}
        if budget is None or not budget.covered:  # One over no pod of ours would only fill the log.
            return RemoveBudget(name) if known else None
        uids = uids if known else budget.covered
        added = tuple(uid for uid in uids if uid in budget.covered and uid not in had and uid in state.asks)
        dropped = tuple(uid for uid in uids if uid in had and uid not in budget.covered)
        if added or dropped or (known and known.allowed != budget.allowed):
            return SetBudget(name, budget.allowed, added, dropped)
        return None

    def _candidates(self, pod: _Pod) -> Iterable[str]:
        index = self._selectors.get(pod.namespace)
        return index.candidates(tuple(pod.labels.items())) if index else ()

    def _mark(self, name: str, uids: Iterable[str] = ()) -> None:
        self._marked.setdefault(name, {}).update(dict.fromkeys(uids))


def _terms_of(found: _Object) -> _Terms:
    """An empty selector selects the whole namespace. A missing or invalid one selects nothing."""
    spec, status = found.spec, found.status
    try:
        selector = None if spec.selector is None else PodSelector(None, spec.selector.requirements())
    except Unsupported:
        selector = None
    is_met = status.current_healthy >= status.desired_healthy > 0
    covers_unready = spec.unhealthy_pod_eviction_policy != "AlwaysAllow" and not is_met
    return _Terms(selector, frozenset(status.disrupted_pods or ()), covers_unready)
