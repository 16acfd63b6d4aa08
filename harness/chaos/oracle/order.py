"""Who is plainly ahead of whom: by fair share, under `smallest`, or by arrival. In doubt, neither is."""

import math

from ....config.properties import QueueRules, queue_rules
from ....events.resources import ratio, total_of
from ....state.model import App, Ask, Cluster
from ..tally import is_under, path_of, time_limit
from .jobs import backfill_of, has_priority_rules
from .usage import Sharer, logged, logged_until, rules_over

_DAY_MS = 24 * 3_600_000
_MARGIN = 1.001


def is_overdue(state: Cluster, app: App, now: int) -> bool:
    return _patience_ends(state, app) <= now


def is_predicted(state: Cluster, app: App) -> bool:
    """Whether it may be taken to end before its time limit."""
    has_history = app.spec.user in state.partitions[app.spec.partition].run_times
    return has_history and backfill_of(state, app) in ("predicted", "smallest")


def goes_first_in_its_queue(state: Cluster, app: App, other: App) -> bool:
    """Priorities apart."""
    rules, ends, others_ends = _rules(state, app), _patience_ends(state, app), _patience_ends(state, other)
    if rules.halflife_ms and app.spec.user != other.spec.user:
        return _is_lower(state, _user(app), _user(other))
    if min(ends, others_ends) <= state.time:
        return ends < others_ends
    if rules.backfill == "smallest":
        return _area(state, app)[1] * _MARGIN < _area(state, other)[0]
    return rules.sort == "fifo" and (app.submitted, app.serial) < (other.submitted, other.serial)


def has_had_less(state: Cluster, app: App, other: App) -> bool:
    """Whether usage over weight puts it first, with all priorities level and no guarantee where their paths part."""
    name = app.spec.partition
    if app.queue == other.queue:
        ours, theirs = _user(app), _user(other)
    else:
        paths = zip(reversed(path_of(state, app).items()), reversed(path_of(state, other).items()), strict=False)
        fork = next((pair for pair in paths if pair[0][0] != pair[1][0]), None)
        if fork is None or any(settings.guaranteed for _, settings in fork):
            return False
        ours, theirs = ((name, path, "") for path, _ in fork)
    if not rules_over(state, ours).halflife_ms or not _is_lower(state, ours, theirs):
        return False
    waiting = [each for each in state.apps.values() if each.pending and each.spec.partition == name]
    priorities = {ask.spec.priority for each in waiting for ask in each.asks.values() if not ask.node}
    return len(priorities) == 1 and not any(has_priority_rules(state, each) for each in waiting)


def may_wait_for_its_share(state: Cluster, app: App, now: int) -> bool:
    """Whether fair share may be why the first job of this application's queue, whichever it is, has no promise yet."""
    name = app.spec.partition
    apps = [each for each in state.apps.values() if each.asks and each.spec.partition == name]
    waiting = [each for each in apps if each.pending and each.queue == app.queue]
    sharers = [*((name, path, "") for path in path_of(state, app)), *map(_user, waiting)]
    sharers = [each for each in sharers if rules_over(state, each).halflife_ms]
    arrived = max(ask.created for each in waiting for ask in each.asks.values() if not ask.node)
    if not sharers:
        return False
    accruing = False
    for sharer in sharers:
        _, path, user = sharer
        below = [each for each in apps if is_under(each, path)]
        if any(each.running + each.placeholders for each in below if not user or _user(each) == sharer):
            accruing, latest = True, max(ask.placed_at for each in below for ask in each.asks.values() if ask.node)
            if now < max(arrived, latest) + max(rules_over(state, sharer).halflife_ms, _DAY_MS):
                return True
    rivals = [each for each in apps if each.pending and each.queue != app.queue]
    is_sure_to_accrue = accruing and any(not user for _, _, user in sharers) and not _rules(state, app).halflife_ms
    return not is_sure_to_accrue and not all(has_had_less(state, app, rival) for rival in rivals)


def _rules(state: Cluster, app: App) -> QueueRules:
    return queue_rules(path_of(state, app)[app.queue].properties)


def _user(app: App) -> Sharer:
    return app.spec.partition, app.queue, app.spec.user


def _pending(app: App) -> list[Ask]:
    return [ask for ask in app.asks.values() if not (ask.node or ask.swap_placeholder)]


def _patience_ends(state: Cluster, app: App) -> float:
    if backfill_of(state, app) != "smallest":
        return math.inf
    oldest = min((ask.created for ask in _pending(app)), default=math.inf)
    return oldest + _rules(state, app).patience_ms


def _area(state: Cluster, app: App) -> tuple[float, float]:
    """The least and the most that its size times its predicted run could be."""
    specs = [ask.spec for ask in _pending(app)]
    cluster = total_of(node.capacity for node in state.nodes.values() if node.partition == app.spec.partition)
    asked = total_of(spec.resources for spec in specs)
    size = max((ratio(asked.get(kind, 0), amount) for kind, amount in cluster.items() if amount), default=0)
    limit = max(time_limit(app, spec) or math.inf for spec in specs)
    history = state.partitions[app.spec.partition].run_times.get(app.spec.user, ())
    runs = [min(max(run, 1000), limit) for run, _ in history] or [limit]
    return (size * min(runs), size * max(runs)) if size else (0, 0)


def _is_lower(state: Cluster, sharer: Sharer, other: Sharer) -> bool:
    return _over_weight(state, sharer)[1] * _MARGIN < _over_weight(state, other)[0]


def _over_weight(state: Cluster, sharer: Sharer) -> tuple[float, float]:
    """The least and the most that it may count for: what has run since the last count need not be in yet."""
    if (usage := logged(state, sharer)) is None:
        return 0, 0
    name, path, user = sharer
    rules = queue_rules(state.partitions[name].queues[path].settings.properties)
    weights = dict(rules.user_weights)
    weight = weights.get(user, weights.get("*", 1)) if user else rules.weight
    least = usage.amount / 1e9 * 0.5 ** ((state.time - usage.at) / usage.halflife_ms)
    return least / weight, (max(logged_until(usage, state.time), least) + usage.rate / 1e9) / weight
