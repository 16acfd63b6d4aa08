"""The planner and the search for victims pass over what cannot matter. Without that, they must decide the same."""

import random
from collections import Counter

import pytest
from core_rig import config
from muster.actors.recovery import read_turns
from muster.events import commands as c
from muster.events import events as e
from muster.events.resources import times
from muster.policy import backfill, planner
from muster.policy.preemption import queues

SHAPES = [{"vcore": v * 1000, "memory": m} for v, m in [(1, 1), (1, 3), (2, 1), (3, 2)]]


def next_job_by_judging_all(ledger):
    ledger.version += 1  # Not even a look that found nothing is remembered.
    ledger.replan_at = backfill.next_overrun(ledger)
    verdicts = planner.Plan(ledger, thorough=True).verdicts()
    return next(((verdict.job, verdict.placements) for verdict in verdicts if verdict.placements), None)


def planned_queue(chance, name):
    order = chance.choice(["easy", "easy", "shortest", "predicted", "none"])
    return {
        "name": name,
        "properties": {"muster.gang.admission": "atomic", "muster.backfill": order},
        "resources": {"max": {"vcore": chance.choice([18, 99])}},
        "limits": [{"users": ["*"], "maxresources": {"vcore": 18}}] * (chance.random() < 0.3),
    }


def guaranteed_queue(chance, name):
    return {"name": name, "resources": {"guaranteed": {"vcore": chance.choice([2, 10])}}}


def random_job(chance, name, shapes, leaves):
    shape, is_gang = chance.choice(shapes), chance.random() < 0.3
    count = chance.randint(2, 6) if is_gang else chance.randint(1, 2)
    gang = c.Gang(times(shape, count), timeout_ms=c.NEVER) if is_gang else None
    limit_ms = chance.choice([0, *[20_000, 60_000, 300_000, 900_000] * 3])
    app = c.AddApp(
        name, f"root.{chance.choice(leaves)}", chance.choice(["ann", "bob"]), gang=gang, time_limit_ms=limit_ms
    )
    return [app, *(c.AddAsk(f"{name}-{n}", name, shape, "w" * is_gang, is_gang) for n in range(count))]


def history(rig_for, seed, make_queue):
    chance = random.Random(seed)
    rig = rig_for(config([make_queue(chance, name) for name in "abc"]))
    rig.send(*(c.AddNode(f"n{n}", {"vcore": chance.choice([4000, 6000]), "memory": 8}) for n in range(5)))
    shapes, leaves = chance.sample(SHAPES, chance.choice([2, 4])), chance.choice(["a", "abc", "abc"])
    for step in range(70):
        running = sorted({ask.spec.app for ask in rig.state.asks.values() if ask.node})
        if running and chance.random() < 0.33:
            rig.send(c.ReleaseAll(chance.choice(running)), *map(c.Confirm, rig.releasing()))
        else:
            rig.send(*random_job(chance, f"job{step}", shapes, leaves))
        rig.wait(chance.choice([0, 1, 15]))
    return [(turn.time, event) for turn in read_turns(rig.log) for event in turn.events]


def count(events, kind):
    return Counter(type(event) for _, event in events)[kind]


@pytest.mark.parametrize("seed", range(12))
def test_the_planner_starts_what_it_would_if_it_judged_every_job(rig_for, monkeypatch, seed):
    quick = history(rig_for, seed, planned_queue)
    monkeypatch.setattr(planner, "next_job", next_job_by_judging_all)
    assert history(rig_for, seed, planned_queue) == quick
    assert 20 < count(quick, e.Allocated) < count(quick, e.AskAdded)


def test_preemption_takes_whom_it_would_if_it_tried_every_node(rig_for, monkeypatch):
    quick = [event for seed in range(6) for event in history(rig_for, seed, guaranteed_queue)]
    monkeypatch.setattr(queues._Search, "_fewest_victims", lambda self, node: 0)
    monkeypatch.setattr(queues, "_CHEAPEST", None)
    assert [event for seed in range(6) for event in history(rig_for, seed, guaranteed_queue)] == quick
    assert count(quick, e.ReleaseRequested) > 10
