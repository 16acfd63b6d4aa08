"""What a seed's nodes, asks and gangs look like: their sizes, labels, taints and constraints."""

from ...events.constraints import Operator
from ...events.resources import GPU, VCORE, Resources
from ...simulate.scenario.rules import PodItem, RequirementItem, SpreadItem, TaintItem, TermItem, TolerationItem
from .dice import Dice
from .extras import RULES, Extra

RACK = "rack"
_HOST, _GENERATION = "host", "generation"
_ROLES = ("web", "db")
_TAINTS = [TaintItem("team", "ml"), TaintItem("team", "etl")]
_TAINTS += [TaintItem("ill", effect="NoExecute"), TaintItem("old", effect="PreferNoSchedule")]
_TOLERATIONS = [TolerationItem(), TolerationItem("team"), TolerationItem("team", "ml")]
_TOLERATIONS += [TolerationItem(effect="NoExecute")]
_MOST_MEMBERS = 8

Groups = dict[str, tuple[int, Resources]]  # By task group: how many members, and the size of each.


class Shapes:
    def __init__(self, dice: Dice, extras: set[Extra], units: Resources) -> None:
        self._dice, self._extras, self._units = dice, extras, {GPU: 1} | units
        self._kinds = [VCORE, *(kind for kind in units if kind != VCORE and dice.chance(0.35))]
        self._has_rules = not extras.isdisjoint(RULES)
        self._rule_share = dice.one_of(0.2, 0.35, 0.6)  # How often an ask has each rule that the seed uses.
        self._gpu_next = dice.chance(0.5)
        self.racks = ("r1", "r2", "r3", "r4") if Extra.RACKS in extras else ("r1", "r2")

    def size(self, *cores: int) -> Resources:
        size = {kind: self._units[kind] * self._dice.one_of(0, 1, 1, 2) for kind in self._kinds}
        size[VCORE] = self._units[VCORE] * self._dice.choice(cores)
        return {kind: amount for kind, amount in size.items() if amount}

    def capacity(self) -> Resources:
        capacity = {kind: self._units[kind] * self._dice.one_of(2, 4, 4, 6, 8) for kind in self._kinds}
        if Extra.UNLIKE_GANGS in self._extras:
            capacity.pop(GPU, None)
            if self._gpu_next:
                capacity[GPU] = self._units[GPU] * self._dice.one_of(2, 4, 4)
            self._gpu_next ^= self._dice.chance(0.8)
        return capacity

    def labels(self, node: str) -> dict[str, str]:
        labels = {RACK: self._dice.choice(self.racks)} if self._dice.chance(0.9) else {}
        return labels | {_HOST: node, _GENERATION: self._dice.choice("123")} if self._has_rules else labels

    def taints(self) -> list[TaintItem]:
        tainted = Extra.TAINTS in self._extras and self._dice.chance(0.4)
        return self._dice.some(_TAINTS, 2) if tainted else []

    def gang(self, capacities: list[Resources]) -> Groups:
        dice = self._dice
        if Extra.UNLIKE_GANGS in self._extras and dice.chance(0.75):
            return self._head_and_workers(capacities)
        return {name: (dice.randint(1, 3), self.size(1, 1, 2, 3)) for name in dice.one_of("w", "w", "dw")}

    def large_gang(self, capacities: list[Resources]) -> Groups:
        """Two of them do not fit together."""
        cores = int(sum(capacity[VCORE] for capacity in capacities) // self._units[VCORE])
        each = 1 if cores <= _MOST_MEMBERS else 2
        return {
            "w": (
                min(max(cores // each - self._dice.randrange(2), 1), _MOST_MEMBERS),
                {VCORE: self._units[VCORE] * each},
            )
        }

    def pod(self, job: str) -> PodItem | None:
        dice = self._dice
        if not self._has_rules or dice.chance(0.1):
            return None
        pod = PodItem(dice.one_of("a", "a", "a", "b"), {"job": job, "role": dice.choice(_ROLES)})
        if Extra.TAINTS in self._extras and dice.chance(0.6):
            pod.tolerations = dice.some(_TOLERATIONS, 2)
        if self._uses(Extra.NODE_AFFINITY):
            pod.node_affinity = [[self._requirement()] for _ in range(dice.one_of(1, 1, 2))]
        if self._uses(Extra.POD_AFFINITY):
            pod.affinity = [TermItem(dice.one_of(RACK, RACK, _HOST), *self._selector(pod))]
        if self._uses(Extra.ANTI_AFFINITY):
            pod.anti_affinity = [TermItem(dice.one_of(RACK, _HOST, _HOST), *self._selector(pod))]
        if self._uses(Extra.SPREAD):
            pod.spread = [self._spread(pod, key) for key in dice.some([RACK, _HOST], 2)]
        return pod

    def _head_and_workers(self, capacities: list[Resources]) -> Groups:
        """Mostly as many workers as the nodes could hold, so that the head must keep out of their way."""
        dice, units = self._dice, self._units
        worker = {VCORE: units[VCORE] * dice.one_of(1, 1, 2), GPU: units[GPU] * dice.one_of(1, 1, 2)}
        groups = {"d": (1, {VCORE: units[VCORE] * dice.one_of(1, 2, 3, 4)})}
        if dice.chance(0.3):
            groups["s"] = (1, self.size(1, 2))
        room = sum(int(min(had.get(kind, 0) // each for kind, each in worker.items())) for had in capacities)
        workers = room if dice.chance(0.6) else dice.randint(0, room + 1)
        return groups | {"w": (min(max(workers, 1), _MOST_MEMBERS - len(groups)), worker)}

    def _uses(self, rule: Extra) -> bool:
        return rule in self._extras and self._dice.chance(self._rule_share)

    def _requirement(self) -> RequirementItem:
        dice = self._dice
        return dice.one_of(
            RequirementItem(RACK, dice.one_of(Operator.IN, Operator.NOT_IN), tuple(dice.some(list(self.racks), 2))),
            RequirementItem(RACK, dice.one_of(Operator.EXISTS, Operator.EXISTS, Operator.DOES_NOT_EXIST)),
            RequirementItem(_GENERATION, *dice.one_of((Operator.GREATER, ("1",)), (Operator.LESS, ("3",)))),
        )

    def _selector(self, pod: PodItem) -> tuple[dict[str, str], tuple[str, ...] | None]:
        """Labels and namespaces: the pods of its own job, or of a role that may be its own."""
        dice = self._dice
        labels = dice.one_of({"job": pod.labels["job"]}, {"role": dice.choice(_ROLES)})
        return labels, dice.one_of((pod.namespace,), None)

    def _spread(self, pod: PodItem, key: str) -> SpreadItem:
        dice = self._dice
        skew, domains = dice.one_of(1, 1, 2), dice.one_of(1, 1, 1, 3)
        return SpreadItem(key, *self._selector(pod), skew, domains, dice.chance(0.7), dice.chance(0.3))
