"""Short contests for GPUs, with cores to spare, which chance seldom brings about."""

from collections.abc import Callable, Iterator

from ...events.resources import GPU, VCORE, Resources, times, total_of
from ...simulate.scenario.format import AppItem, AskItem, GangItem, GroupItem, Step
from .dice import Dice
from .gpu_shapes import NIC, GpuShapes
from .items import written

_LIMITS = (100, 300, 900, 3000)


class GpuContests:
    def __init__(self, dice: Dice, shapes: GpuShapes, queues: list[str], name: Callable[[str], str]) -> None:
        self._dice, self._shapes, self._queues, self._name = dice, shapes, queues[:2], name
        self._backfills = dice.chance(0.5)

    def properties(self) -> dict[str, str]:
        """For both queues."""
        backfill = {"muster.backfill": "easy"} if self._backfills else {}
        return backfill | self._dice.one_of({}, {"muster.preemption.victims": "gang"})

    def steps(self) -> Iterator[Step]:
        """One queue fills the GPUs, and gaps open. Then large jobs come, with small ones behind them."""
        dice = self._dice
        hogs = [self._app(self._queues[0]) for _ in range(dice.one_of(6, 9, 12))]
        fill = [AskItem(self._name("k"), app.id, written(self._size())) for app in hogs]
        yield from (Step(apps=hogs), Step(asks=fill), Step(release=[item.key for item in dice.some(fill, 3)]))
        for _ in range(dice.one_of(1, 2, 3)):
            yield from self._rival()
            if self._backfills:
                small = [self._app(dice.choice(self._queues)) for _ in range(3)]
                yield Step(apps=small)
                yield Step(asks=[AskItem(self._name("k"), app.id, written(self._size())) for app in small])
            yield dice.one_of(Step(wait=31), Step(wait=31), Step(release=[dice.choice(fill).key]))

    def _app(self, queue: str) -> AppItem:
        return AppItem(self._name("job"), queue=queue, time_limit=self._dice.choice(_LIMITS))

    def _size(self, is_large: bool = False) -> Resources:
        sizes = sorted(({GPU: 1} | self._shapes.size(1) for _ in "ab"), key=lambda size: size[GPU], reverse=is_large)
        return {kind: amount for kind, amount in sizes[0].items() if kind in (GPU, NIC)} | {VCORE: 100}

    def _rival(self) -> Iterator[Step]:
        dice, app = self._dice, self._app(self._queues[-1])
        groups = {name: (dice.randint(1, 2), self._size(is_large=True)) for name in dice.one_of("w", "dw")}
        if dice.chance(0.5):
            yield from (Step(apps=[app]), Step(asks=[AskItem(self._name("k"), app.id, written(groups["w"][1]))]))
            return
        total = total_of(times(size, count) for count, size in groups.values())
        items = [GroupItem(name, count, written(size)) for name, (count, size) in groups.items()]
        app.gang = GangItem(written(total), timeout="never", groups=items, direct=True, atomic=dice.chance(0.8))
        yield Step(apps=[app])
        yield Step(asks=[AskItem(self._name("k"), app.id, g.resources, g.count, task_group=g.name) for g in items])
