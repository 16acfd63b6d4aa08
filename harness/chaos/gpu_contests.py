"""A short contest for GPUs, with cores to spare, which chance seldom brings about."""

from collections.abc import Callable, Iterator
from decimal import Decimal

from ...events.resources import GPU, VCORE, Amount, Resources, times, total_of
from ...simulate.scenario.format import AppItem, AskItem, GangItem, GroupItem, NodeItem, Step
from .dice import Dice
from .gpu_shapes import NIC, GpuShapes
from .items import written

_LIMITS = (100, 300, 900, 3000)
_PARTS = (("0.5",), ("0.5", "0.25"), ("0.4", "0.6"), ("0.3", "0.55", "0.7"))


class GpuContest:
    def __init__(self, dice: Dice, shapes: GpuShapes, queues: list[str], name: Callable[[str], str]) -> None:
        self._dice, self._shapes, self._queues, self._name = dice, shapes, queues[:2], name
        self._backfills = dice.chance(0.6)
        self._parts: list[Amount] = [Decimal(part) for part in dice.choice(_PARTS)]

    def nodes(self) -> list[NodeItem]:
        dice, shapes = self._dice, self._shapes
        others: Resources = {VCORE: 4000, NIC: 4} if shapes.has_claims else {VCORE: 4000}
        ids = [self._name("g") for _ in range(dice.one_of(1, 2, 2, 3))]
        return [NodeItem(id, written(others | {GPU: dice.one_of(2, 2, 3)}), attributes=shapes.labels(id)) for id in ids]

    def properties(self) -> dict[str, str]:
        """For both queues."""
        backfill = {"muster.backfill": "easy"} if self._backfills else {}
        return backfill | self._dice.one_of({}, {"muster.preemption.victims": "gang"})

    def steps(self, gpus: Amount) -> Iterator[Step]:
        """One queue fills that many GPUs, and gaps open. Then large jobs come, with small ones behind them."""
        dice, sizes = self._dice, [self._small()]
        while total_of(sizes)[GPU] < gpus:
            sizes.append(self._small())
        apps, asks = self._jobs([self._queues[0]] * len(sizes), sizes)
        keys = [item.key for item in asks.asks or ()]
        yield from (apps, asks, Step(release=[key for key in keys if dice.chance(0.35)]))
        for _ in range(dice.one_of(2, 3)):
            yield from self._rival()
            if self._backfills:
                yield from self._jobs(dice.choices(self._queues, k=2), [self._small(), self._small()])
            yield Step(wait=31)
            yield dice.one_of(Step(confirm="all"), Step(release=dice.some(keys, 2)))

    def _app(self, queue: str) -> AppItem:
        return AppItem(self._name("job"), queue=queue, time_limit=self._dice.choice(_LIMITS))

    def _jobs(self, queues: list[str], sizes: list[Resources]) -> tuple[Step, Step]:
        apps = [self._app(queue) for queue in queues]
        asks = [AskItem(self._name("k"), app.id, written(size)) for app, size in zip(apps, sizes, strict=True)]
        return Step(apps=apps), Step(asks=asks)

    def _size(self, gpus: Amount) -> Resources:
        nics = self._dice.one_of(0, 0, 1, 2) if self._shapes.has_claims else 0
        return {VCORE: self._dice.one_of(100, 500), GPU: gpus} | ({NIC: nics} if nics else {})

    def _small(self) -> Resources:
        return self._size(self._dice.choice(self._parts) if self._dice.chance(0.85) else 1)

    def _large(self) -> Resources:
        return self._size(self._dice.one_of(1, 1, 1, 2, max(self._parts), Decimal("0.8")))

    def _rival(self) -> Iterator[Step]:
        dice, app = self._dice, self._app(self._queues[-1])
        groups = {name: (dice.randint(1, 2), self._large()) for name in dice.one_of("w", "dw")}
        if dice.chance(0.45):
            yield from (Step(apps=[app]), Step(asks=[AskItem(self._name("k"), app.id, written(groups["w"][1]))]))
            return
        total = total_of(times(size, count) for count, size in groups.values())
        items = [GroupItem(name, count, written(size)) for name, (count, size) in groups.items()]
        app.gang = GangItem(written(total), timeout="never", groups=items, direct=True, atomic=dice.chance(0.8))
        yield Step(apps=[app])
        yield Step(asks=[AskItem(self._name("k"), app.id, g.resources, g.count, task_group=g.name) for g in items])
