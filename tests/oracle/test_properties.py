"""Muster's own scheduling against the oracle, on random clusters of the kind that tries each promise."""

import random

import pytest
from muster.harness.chaos.oracle import KNOWN, Check
from oracle import clusters

SEEDS = 40
KINDS = [
    (clusters.like_gangs, Check.ALIKE_FIT),
    (clusters.like_gangs, Check.WHOLE_AT_FIRST),
    (clusters.tight_gang, Check.UNLIKE_FIT),
    (clusters.choosy_gang, Check.UNLIKE_FIT),
    (clusters.impossible_first_job, Check.NO_ROOM_KEPT_IN_VAIN),
    (clusters.racked_gangs, Check.FEWEST_RACKS),
    (clusters.gang_made_again, Check.WHOLE_EVERY_TIME),
    (clusters.gang_loses_a_member, Check.FIRST_CLAIM),
    (clusters.stream, Check.PROMISE_BINDS_ITS_QUEUE),
    (clusters.streams, Check.PROMISE_BINDS_OTHERS),
    (clusters.gangs_that_restart, Check.EVICTIONS_STOP),
    (clusters.urgent_job, Check.LEAST_VICTIMS),
    (clusters.borrowed_guarantee, Check.RECLAIM),
    (clusters.estimated_streams, Check.FORECAST),
]


def as_parameter(kind, check):
    marks = [pytest.mark.xfail(strict=True, raises=AssertionError, reason="the planner does not keep this promise")]
    return pytest.param(kind, check, id=f"{kind.__name__}-{check.name}", marks=marks if check in KNOWN else [])


@pytest.mark.parametrize(("kind", "check"), [as_parameter(*each) for each in KINDS])
def test_the_oracle_finds_nothing(kind, check):
    findings = [(seed, found) for seed in range(SEEDS) for found in kind(random.Random(seed)).findings]
    assert [each for each in findings if each[1].check is check or each[1].check not in KNOWN] == []


def test_every_check_has_clusters_that_try_it():
    assert {check for _, check in KINDS} == set(Check)
