"""Where a seed's queue configurations come from: made up, or the operator's own."""

import copy
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol

from ...config import parse_config
from ...events.config import DEFAULT_PARTITION
from ...events.errors import MusterError
from ...events.resources import GPU, MEMORY, VCORE, Resources
from .dice import Dice

Data = dict[str, Any]

# A seed switches each on or off for its whole run. With all on at once, most would rarely get to act.
FEATURES = {
    "max": 0.6,
    "guarantees": 0.6,
    "maxapplications": 0.3,
    "limits": 0.3,
    "fair": 0.25,
    "stateaware": 0.25,
    "priorities": 0.3,
    "fences": 0.2,
    "quota preemption": 0.3,
    "back-off": 0.15,
    "rules": 0.3,
    "acls": 0.15,
    "atomic": 0.35,
    "requeue": 0.25,
    "backfill": 0.3,
    "gang victims": 0.25,
    "within": 0.2,
    "minruntime": 0.15,
    "budgets": 0.6,
    "time limits": 0.2,
    "fair share": 0.25,
    "smallest": 0.15,
}


class Theme(Enum):
    """What a seed dwells on. Evictions and gang timeouts need several things at once, which chance seldom brings."""

    ANYTHING = auto()
    GANGS = auto()
    PREEMPTION = auto()
    GANGS_AND_PREEMPTION = auto()
    QUOTAS = auto()
    BACKFILL = auto()

    @property
    def gangs(self) -> bool:
        return self in (Theme.GANGS, Theme.GANGS_AND_PREEMPTION)

    @property
    def preemption(self) -> bool:
        return self in (Theme.PREEMPTION, Theme.GANGS_AND_PREEMPTION)


_OTHER_PARTITIONS = ("east", "west")
_HALFLIVES = ("4s", "10m", "30m", "1h", "1h", "1d")  # The shorter, the more often usage is counted.
_SHARING = (
    ("muster.fairshare.halflife", "0"),
    ("muster.fairshare.halflife", "20m"),
    ("muster.fairshare.prices", "vcore=1, nvidia.com/gpu=10"),
    ("muster.fairshare.prices", "vcore=2, memory=0.25/Gi"),
)
_UNITS: Resources = {VCORE: 1000, MEMORY: 2**30, GPU: 1}


@dataclass(frozen=True)
class Names:
    """What a workload must know to suit a configuration."""

    queues: list[str]
    users: list[str]
    groups: list[str]
    units: Resources  # The size of a small ask, by type.
    gpu_labels: list[dict[str, str]] = field(default_factory=list)  # Of nodes with each model of GPU.


class Configs(Protocol):
    names: Names
    first: Data | str

    def reload(self) -> Data | str:
        """The next configuration, which may be one that must be refused."""

    def halved(self, millicores: int, properties: dict[str, str]) -> Data | str:
        """One in which the first two queues are each guaranteed half of that, if it may be made up."""


class GivenConfig:
    def __init__(self, text: str, dice: Dice) -> None:
        partition = parse_config(text).partitions.get(DEFAULT_PARTITION)
        if partition is None:
            raise MusterError(f"the configuration needs a partition named {DEFAULT_PARTITION}, where the work is sent")
        self.first: Data | str = text
        self._text, self._dice = text, dice
        queues = partition.queues
        limits = [limit for queue in queues.values() for limit in queue.limits]
        acls = [acl.partition(" ") for queue in queues.values() for acl in (queue.submit_acl, queue.admin_acl)]
        users = [name for limit in limits for name in limit.users] + [n for acl in acls for n in acl[0].split(",")]
        groups = [name for limit in limits for name in limit.groups] + [n for acl in acls for n in acl[2].split(",")]
        # A few queues at a time, so that they compete.
        chosen = dice.some([path for path, queue in queues.items() if queue.leaf], 4)
        chosen += [f"{path}.new" for path in dice.some([path for path, queue in queues.items() if not queue.leaf], 1)]
        on_path = [queue for path, queue in queues.items() if any(f"{leaf}.".startswith(f"{path}.") for leaf in chosen)]
        caps = [cap for queue in on_path for cap in (queue.max, queue.guaranteed)]
        models = dict(partition.settings.gpu_models)  # Work asks for GPUs, and never for a model.
        kinds = list(dict.fromkeys([VCORE, MEMORY, *(GPU if kind in models else kind for cap in caps for kind in cap)]))
        smallest = {kind: min((cap[kind] for cap in caps if cap.get(kind)), default=0) for kind in kinds}
        units: Resources = {
            kind: max(int(least // 6), 1) if least else _UNITS.get(kind, 1) for kind, least in smallest.items()
        }
        products = (patterns[0].replace("*", "").replace("?", "x") for patterns in models.values())
        labels = [{partition.settings.gpu_label: product} for product in products]
        self.names = Names(chosen, _real_names(users, "ann"), _real_names(groups, "dev"), units, labels)

    def reload(self) -> Data | str:
        return "partitions: [" if self._dice.chance(0.3) else f"{self._text}\n# {self._dice.randrange(1000)}\n"

    def halved(self, millicores: int, properties: dict[str, str]) -> Data | str:
        return self._text


def _real_names(names: list[str], spare: str) -> list[str]:
    return [*sorted(set(names) - {"", "*"}), spare]


class RandomConfigs:
    def __init__(self, dice: Dice, theme: Theme, several_partitions: bool = False, fair_gangs: bool = False) -> None:
        self._dice, self._theme, self._several_partitions = dice, theme, several_partitions
        shares = dict(FEATURES)
        if theme.gangs:
            shares |= {"fair": 0, "atomic": 0.4, "requeue": 0.4}
        if fair_gangs:
            shares["fair"] = 0.5
        if theme.preemption:
            shares |= {"guarantees": 1, "within": 0.4, "gang victims": 0.4, "maxapplications": 0.1, "limits": 0.1}
            shares |= {"max": 0.35, "stateaware": 0.1}
        if theme is Theme.QUOTAS:
            shares |= {"max": 1, "quota preemption": 1, "limits": 0.7, "maxapplications": 0.5}
        if theme is Theme.BACKFILL:
            shares = {feature: share / 3 for feature, share in shares.items()} | {"max": 0.4}
            shares |= {"fair share": 0.35, "smallest": 0.35}
        self._on = {feature for feature, share in shares.items() if dice.chance(share)}
        leaves = ["root.a", "root.b", "root.p.x", "root.p.y"]
        others = ["root.made.one", "root.made.two"] if "rules" in self._on else []
        self.names = Names([*leaves, *others], ["ann", "bob", "cy"], ["dev", "ops"], _UNITS)
        self._history = [self._partition()]
        self._dropped = False  # The latest reload took a queue away.
        self._others: dict[str, Data] = {}  # Their queues have the same paths, and settings of their own.
        if several_partitions:
            self._others = {name: self._partition(name) for name in dice.some(list(_OTHER_PARTITIONS), 2)}
        self.first: Data | str = self._with_others(self._history[0])

    def reload(self) -> Data | str:
        dice = self._dice
        if self._several_partitions and dice.chance(0.4):
            name = dice.choice(_OTHER_PARTITIONS)
            if not self._others.pop(name, None) or dice.chance(0.3):
                self._others[name] = self._partition(name)
            return self._with_others(self._history[-1])
        cut = 12 if self._theme is Theme.QUOTAS else 2
        change = dice.weighted({"afresh": 3, "revert": 2, "drop": 4, "cut": cut, "reshape": 1, "invalid": 1})
        partition = copy.deepcopy(self._history[-1])
        if self._dropped and dice.chance(0.6):
            change = "revert"
        self._dropped = change == "drop"
        children = partition["queues"][0]["queues"]
        child = dice.choice(children)
        if change == "afresh":
            partition = self._partition()
        elif change == "revert":
            partition = dice.choice(self._history)
        elif change == "drop" and len(children) > 1:
            children.remove(child)
        elif change == "cut":
            child["resources"] = {"max": {VCORE: dice.randint(1, 4)}}
            for queue in (child, *child.get("queues", ())):
                queue.pop("limits", None)
            for queue in child.get("queues", ()):
                queue.pop("resources", None)
        elif change == "reshape" and not child.pop("queues", None):
            child["queues"] = [self._queue("x", None, child.get("maxapplications", 0), leaf=True, quotas=False)]
        elif change == "invalid":
            children.append(child)
            return self._with_others(partition)
        self._history.append(partition)
        return self._with_others(partition)

    def halved(self, millicores: int, properties: dict[str, str]) -> Data | str:
        halves = [{"name": name, "resources": {"guaranteed": {VCORE: f"{millicores // 2}m"}}} for name in "ab"]
        inherited = self._properties(leaf=False) | properties
        root = {"name": "root", "submitacl": "*", "properties": inherited, "queues": halves}
        return self._with_others({"name": DEFAULT_PARTITION, "queues": [root]})

    def _with_others(self, default: Data) -> Data:
        return {"partitions": [default, *self._others.values()]}

    def _uses(self, feature: str, share: float = 0.5) -> bool:
        return feature in self._on and self._dice.chance(share)

    def _partition(self, partition_name: str = DEFAULT_PARTITION) -> Data:
        dice = self._dice
        parent = self._queue("p", None, 0, leaf=False)
        most = parent.get("resources", {}).get("max", {}).get(VCORE)
        parent["queues"] = [self._queue(name, most, parent.get("maxapplications", 0), leaf=True) for name in "xy"]
        if self._uses("guarantees", 0.3):
            below = sum(q.get("resources", {}).get("guaranteed", {}).get(VCORE, 0) for q in parent["queues"])
            parent.setdefault("resources", {})["guaranteed"] = {VCORE: min(below + dice.randint(1, 3), most or 99)}
        children = [*(self._queue(name, None, 0, leaf=True) for name in "ab"), parent]
        root: Data = {"name": "root", "submitacl": "ann,bob" if self._uses("acls") else "*", "queues": children}
        always = {"quota.preemption.delay": "10s"} if self._theme is Theme.QUOTAS else {}
        if self._theme is Theme.BACKFILL:
            always = {"muster.gang.admission": "atomic", "muster.backfill": dice.one_of("easy", "easy", "shortest")}
        if self._uses("smallest", 0.8):
            always |= {"muster.backfill": "smallest", "muster.backfill.patience": dice.one_of("20s", "1m", "3m")}
        if self._uses("fair share", 0.75):
            always["muster.fairshare.halflife"] = dice.choice(_HALFLIVES)
        if inherited := self._properties(leaf=False) | always:
            root["properties"] = inherited
        if self._uses("limits", 0.3):
            root["limits"] = [{"limit": "all", "users": ["*"], "maxresources": {VCORE: dice.randint(6, 10)}}]
        partition: Data = {"name": partition_name, "queues": [root]}
        if "rules" in self._on:
            template = self._queue("", None, 0, leaf=True)
            kept = {key: template[key] for key in ("resources", "maxapplications", "properties") if key in template}
            children.append({"name": "made", "parent": True, "childtemplate": kept})
            partition["placementrules"] = self._rules()
        if dice.chance(0.3):
            partition["nodesortpolicy"] = {"type": "binpacking"}
        if "quota preemption" in self._on or dice.chance(0.1):
            partition["preemption"] = {"enabled": dice.chance(0.9), "quotapreemptionenabled": dice.chance(0.9)}
        return partition

    def _rules(self) -> list[Data]:
        under = {"name": "fixed", "value": "root.made"}
        provided: Data = {"name": "provided", "create": self._dice.chance(0.8)}
        if self._dice.chance(0.3):
            provided["filter"] = {"type": "deny", "users": ["bob"]}
        others: list[Data] = [
            {"name": "user", "create": True, "parent": under},
            {"name": "tag", "value": "namespace", "create": True, "parent": under},
            {"name": "fixed", "value": "root.a"},
        ]
        return [provided, *self._dice.some(others, 2)]

    def _queue(self, name: str, most: int | None, most_apps: int, leaf: bool, quotas: bool = True) -> Data:
        dice = self._dice
        resources: Data = {}
        if quotas and self._uses("max"):
            resources["max"] = {VCORE: dice.randint(3 if leaf else 6, most or 12)}
            if leaf and dice.chance(0.2):
                resources["max"][GPU] = dice.randint(0, 2)
        guaranteed_share = (0.3 if name == "a" else 0.9) if self._theme.preemption else 0.7
        if quotas and leaf and self._uses("guarantees", guaranteed_share):
            own = min(resources.get("max", {}).get(VCORE, 8), most // 2 if most else 3 if name == "a" else 12)
            resources["guaranteed"] = {VCORE: dice.randint((own + 2) // 3, own)}
        queue: Data = {"name": name, "resources": resources, "properties": self._properties(leaf)}
        if most_apps or self._uses("maxapplications"):
            queue["maxapplications"] = dice.randint(1, most_apps or 3)
        if quotas and (leaf == (name in "ab")) and self._uses("limits"):
            queue["limits"] = self._limits(min(resources.get("max", {}).get(VCORE, 6), 6))
        return {key: value for key, value in queue.items() if value}

    def _limits(self, most: int) -> list[Data]:
        subjects = [("users", "ann"), ("users", "*"), ("groups", "dev"), ("groups", "*")]
        limits: list[Data] = []
        for kind, name in subjects:
            needs_a_named_group = (kind, name) == ("groups", "*") and not any("groups" in limit for limit in limits)
            if self._dice.chance(0.5) and not needs_a_named_group:
                limits.append({"limit": kind, kind: [name], "maxresources": {VCORE: self._dice.randint(2, most)}})
                if self._dice.chance(0.3):
                    limits[-1]["maxapplications"] = 1
        return limits

    def _properties(self, leaf: bool) -> dict[str, str]:
        dice = self._dice
        choices = [
            ("fair", "application.sort.policy", "fair"),
            ("stateaware", "application.sort.policy", "stateaware"),
            ("priorities", "priority.offset", str(dice.randint(-5, 5))),
            ("priorities", *dice.one_of(("priority.policy", "fence"), ("application.sort.priority", "disabled"))),
            ("fences", "preemption.policy", dice.one_of("fence", "disabled")),
            ("guarantees", "preemption.delay", dice.one_of("5s", "20s")),
            ("quota preemption", "quota.preemption.delay", dice.one_of("10s", "1m")),
            ("back-off", "application.unschedasks.backoff", "2"),
            ("atomic", "muster.gang.admission", "atomic"),
            ("requeue", "muster.gang.timeout", "requeue"),
            ("backfill", "muster.backfill", dice.one_of("easy", "shortest", "predicted")),
            ("gang victims", "muster.preemption.victims", "gang"),
            ("within", "muster.preemption.within", "priority"),
            ("minruntime", "muster.preemption.minruntime", "45s"),
            ("budgets", "muster.preemption.budgets", "enforce"),
            ("time limits", "muster.timelimit.default", dice.one_of("40s", "5m")),
            ("time limits", "muster.timelimit.max", dice.one_of("2m", "20m", "1h")),
            ("fair share", "muster.fairshare.weight", dice.one_of("0.5", "3", "10")),
            ("fair share", "muster.fairshare.users", dice.one_of("ann=4", "bob=0.2, *=2")),
            ("fair share", *dice.one_of(*_SHARING)),
        ]
        return {key: value for feature, key, value in choices if self._uses(feature, 0.5 if leaf else 0.35)}
