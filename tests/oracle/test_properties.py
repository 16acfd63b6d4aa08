"""Muster's own scheduling against the oracle, on random clusters of the kind that tries each promise."""

import random

import pytest
from oracle import clusters

SEEDS = 40


@pytest.mark.parametrize("kind", clusters.KINDS, ids=lambda kind: kind.__name__)
def test_the_oracle_finds_nothing(kind):
    assert [(seed, found) for seed in range(SEEDS) for found in kind(random.Random(seed)).findings] == []
