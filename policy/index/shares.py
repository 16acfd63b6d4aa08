"""Fair share over time: what each queue and user has had of the cluster, fading with a half-life.

Usage is logged only when its rate changes, and now and then while anything waits. Between two counts it follows from
the last by a formula, so it is known for any moment. The order of queues and users rests on the logged counts alone,
and so changes only with an event.
"""

import math

from ...config.properties import QueueRules
from ...events.events import Usage
from ...events.resources import Resources, ratio
from ...state.model import Partition

WHOLE_CLUSTER = 10**9
NEVER_RAN = -math.inf


class Sharer:
    """A queue among its siblings, or a user in one queue."""

    __slots__ = ("apps", "path", "rules", "standing", "used", "user", "weight")

    def __init__(self, path: str, user: str, rules: QueueRules, weight: float, used: Resources) -> None:
        self.path = path
        self.user = user  # Empty for the queue itself.
        self.rules = rules  # Of the queue that orders it.
        self.weight = weight
        self.used = used
        self.standing = NEVER_RAN  # Lower goes first.
        self.apps: dict[str, None] = {}  # A user's.

    @property
    def is_accruing(self) -> bool:
        return any(self.used.values())


def logged_usage(partition: Partition, path: str, user: str) -> Usage | None:
    return partition.usage.get(path, {}).get(user)


def user_weight(rules: QueueRules, user: str) -> float:
    weights = dict(rules.user_weights)
    return weights.get(user) or weights.get("*", 1.0)


def dominant_share(used: Resources, capacity: Resources) -> float:
    return max((ratio(amount, capacity[kind]) for kind, amount in used.items() if capacity.get(kind)), default=0.0)


def rate_of(used: Resources, capacity: Resources, rules: QueueRules) -> int:
    """Its dominant share of the cluster or, with prices, its share of the whole cluster's price."""
    if rules.prices:
        cost, whole = (
            sum(price * float(each.get(kind, 0)) for kind, price in rules.prices) for each in (used, capacity)
        )
        share = cost / whole if whole else 0.0
    else:
        share = dominant_share(used, capacity)
    return math.ceil(min(share, 1.0) * WHOLE_CLUSTER)


def amount_at(usage: Usage, time: int) -> int:
    """What is left of the last count, and of each instant since."""
    exponent = math.log(2) * (usage.at - time) / usage.halflife_ms
    mean_life_seconds = usage.halflife_ms / 1000 / math.log(2)
    return round(usage.amount * math.exp(exponent) - usage.rate * mean_life_seconds * math.expm1(exponent))


def standing_of(usage: Usage | None, weight: float) -> float:
    """The logarithm of usage over weight, scaled to one common moment, so that fading alone never changes it.

    A second of its present rate is included, which tells apart those who have only just started.
    """
    if usage is None or not (usage.amount or usage.rate):
        return NEVER_RAN
    return math.log2((usage.amount + usage.rate) / weight) + usage.at / usage.halflife_ms
