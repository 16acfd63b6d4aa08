"""When some members make a whole gang."""

from collections import defaultdict

from ..events.commands import AddAsk, Gang
from ..events.resources import Resources, add_to, fits, take_from


class Headcount:
    """Some of a gang's placeholders and members, added up."""

    __slots__ = ("by_group", "size", "total")

    def __init__(self, *parts: "Headcount") -> None:
        self.size = 0
        self.by_group: defaultdict[str, int] = defaultdict(int)
        self.total: Resources = {}
        for part in parts:
            self.size += part.size
            for group, count in part.by_group.items():
                self.by_group[group] += count
            add_to(self.total, part.total)

    def add(self, spec: AddAsk, sign: int = 1) -> None:
        self.size += sign
        self.by_group[spec.task_group] += sign
        (add_to if sign > 0 else take_from)(self.total, spec.resources)

    def covers(self, gang: Gang, known_size: int = 0) -> bool:
        """By count where the counts are known, since members are often smaller than their placeholders were."""
        if gang.groups:
            return all(self.by_group[group.name] >= group.count for group in gang.groups)
        return 0 < known_size <= self.size or fits(gang.total, self.total)

    def lacks(self, gang: Gang, spec: AddAsk, known_size: int = 0) -> bool:
        """Whether this member would bring the gang nearer to being whole."""
        if gang.groups:
            return any(self.by_group[g.name] < g.count for g in gang.groups if g.name == spec.task_group)
        return not self.covers(gang, known_size)
