"""The one source of chance. Everything that a seed does is drawn from it, in a fixed order."""

import random
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def one_of(self, *options: T) -> T:
        return self.choice(options)

    def weighted(self, weights: Mapping[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]

    def some(self, options: list[T], most: int) -> list[T]:
        """At least one, unless there are none."""
        return self.sample(options, self.randint(1, min(most, len(options)))) if options else []
