"""Fair share's usage, integrated from the allocations turn by turn."""

import math
from collections.abc import Iterator

from ....config.properties import QueueRules, queue_rules
from ....events.events import Usage
from ....events.resources import Resources, add_to, ratio, total_of
from ....state.model import Cluster
from ..charges import capacity_of, charged
from ..tally import path_of
from .findings import Check, Objection
from .jobs import waiting_jobs

Sharer = tuple[str, str, str]  # Partition, queue and user. With no user it is the queue, among its siblings.

_ROUNDING = 0.01  # Seconds of the whole cluster. What is forgotten after twenty half-lives is less.
_LONGEST_PAUSE_MS = 600_000


def rules_over(state: Cluster, sharer: Sharer) -> QueueRules:
    """Those of the queue that orders it."""
    name, path, user = sharer
    owner = state.partitions[name].queues.get(path if user else path.rpartition(".")[0])
    return queue_rules(owner.settings.properties if owner else {})


def logged(state: Cluster, sharer: Sharer) -> Usage | None:
    name, path, user = sharer
    return state.partitions[name].usage.get(path, {}).get(user)


def after(amount: float, share: float, ms: int, halflife_ms: int) -> float:
    """Seconds of the whole cluster, after that long with that share of it."""
    steady = share * halflife_ms / 1000 / math.log(2)
    return steady + (amount - steady) * math.exp2(-ms / halflife_ms)


def logged_until(usage: Usage, now: int) -> float:
    return after(usage.amount / 1e9, usage.rate / 1e9, now - usage.at, usage.halflife_ms)


class UsageIntegral:
    def __init__(self) -> None:
        self._amounts: dict[Sharer, float] = {}
        self._halflives: dict[Sharer, int] = {}  # The last that each had, by which it fades once it has none.
        self._time = 0

    def run_until(self, state: Cluster, time: int) -> None:
        """`state` is as it has been since the last call."""
        if state.paused_until > self._time:  # After a fault nothing is counted for a while, so the last rates stand.
            self._amounts = {sharer: logged_until(usage, time) for sharer, usage in _in_log(state).items()}
            self._halflives = {sharer: usage.halflife_ms for sharer, usage in _in_log(state).items()}
            self._time = time
            return
        shares = _shares(state)
        for sharer in self._amounts.keys() | shares.keys():
            if sharer[0] not in state.partitions:
                del self._amounts[sharer]
                continue
            halflife = self._halflives[sharer] = rules_over(state, sharer).halflife_ms or self._halflives[sharer]
            amount = self._amounts.get(sharer, 0)
            self._amounts[sharer] = after(amount, shares.get(sharer, 0), time - self._time, halflife)
        self._time = time

    def findings(self, state: Cluster, now: int) -> Iterator[Objection]:
        """At rest."""
        self.run_until(state, state.time)
        shares = _shares(state)
        waiting = {job.app.spec.partition for job in waiting_jobs(state)} if shares else set()
        for sharer in sorted(self._amounts.keys() | _in_log(state).keys()):
            usage, name = logged(state, sharer) or Usage(0, 0, state.time, 1), " ".join(sharer).rstrip()
            counted, true = logged_until(usage, state.time), self._amounts.get(sharer, 0)
            if not math.isclose(counted, true, rel_tol=1e-5, abs_tol=_ROUNDING):
                yield Objection(Check.USAGE, f"{name} has had {true:.3f} s of the cluster, not {counted:.3f}")
            if abs(usage.rate / 1e9 - shares.get(sharer, 0)) > 1e-8:
                yield Objection(Check.USAGE, f"{name} holds {shares.get(sharer, 0):g}, not {usage.rate / 1e9:g}")
            pause = min(max(usage.halflife_ms // 100, 1000), _LONGEST_PAUSE_MS)
            if usage.rate and sharer[0] in waiting and now - usage.at > pause:
                yield Objection(Check.USAGE, f"jobs wait, and {name} was last counted {now - usage.at} ms ago")


def _in_log(state: Cluster) -> dict[Sharer, Usage]:
    by_queue = ((name, *item) for name, partition in state.partitions.items() for item in partition.usage.items())
    return {(name, path, user): usage for name, path, by_user in by_queue for user, usage in by_user.items()}


def _shares(state: Cluster) -> dict[Sharer, float]:
    held: dict[Sharer, Resources] = {}
    queues = (queue for partition in state.partitions.values() for queue in partition.queues.values())
    is_on = any("muster.fairshare.halflife" in queue.settings.properties for queue in queues)
    for app in state.apps.values() if is_on else ():
        if app.running or app.placeholders:
            name = app.spec.partition
            for sharer in ((name, app.queue, app.spec.user), *((name, path, "") for path in path_of(state, app))):
                if rules_over(state, sharer).halflife_ms:
                    placed = (charged(state, ask) for ask in app.asks.values() if ask.node)
                    add_to(held.setdefault(sharer, {}), total_of(placed))
    return {sharer: _share(state, sharer, resources) for sharer, resources in held.items()}


def _share(state: Cluster, sharer: Sharer, held: Resources) -> float:
    cluster = capacity_of(state, sharer[0])
    if prices := dict(rules_over(state, sharer).prices):
        cost, whole = (sum(prices.get(kind, 0) * float(n) for kind, n in each.items()) for each in (held, cluster))
        return min(cost / whole, 1) if whole else 0
    return min(max((ratio(held.get(kind, 0), amount) for kind, amount in cluster.items() if amount), default=0), 1)
