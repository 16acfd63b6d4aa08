"""The agenda, backfill and the search for victims skip what cannot matter. Without that, they must decide the same."""

import random
from collections import Counter

import pytest
from core_rig import config
from muster.actors.recovery import read_turns
from muster.events import commands as c
from muster.events import events as e
from muster.events.resources import times
from muster.policy.schedule import victim_search
from muster.policy.schedule.promises import Promises
from muster.policy.schedule.scheduling import SchedulingPass
from muster.policy.schedule.waiting import Waiting

SHAPES = [{"vcore": v * 1000, "memory": m} for v, m in [(1, 1), (1, 3), (2, 1), (3, 2)]]


def decide_with_nothing_remembered(self, next_decision=SchedulingPass.next_decision):
    """Every unit is awake, and every promise is in doubt."""
    self.catch_up()
    early_looks, self.waiting = self._promises and self._promises._early_looks, Waiting(self.ledger)
    if self._promises:
        self._promises = Promises(self.ledger, self.waiting)
        self._promises._early_looks, self._promises._has_room_before = early_looks, lambda *_: True
    return next_decision(self)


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
def test_backfill_starts_and_promises_what_it_would_if_it_judged_every_job_every_time(rig_for, monkeypatch, seed):
    quick = history(rig_for, seed, planned_queue)
    monkeypatch.setattr(SchedulingPass, "next_decision", decide_with_nothing_remembered)
    assert history(rig_for, seed, planned_queue) == quick
    asked_at = {event.spec.key: time for time, event in quick if isinstance(event, e.AskAdded)}
    waits = [time - asked_at[event.key] for time, event in quick if isinstance(event, e.Allocated)]
    assert len(waits) > 20 and any(waits)


def test_preemption_takes_whom_it_would_if_it_tried_every_node(rig_for, monkeypatch):
    quick = [event for seed in range(6) for event in history(rig_for, seed, guaranteed_queue)]
    monkeypatch.setattr(victim_search.VictimSearch, "_fewest_victims", lambda self, node: 0)
    monkeypatch.setattr(victim_search, "_ONE_ORDINARY_VICTIM", None)
    assert [event for seed in range(6) for event in history(rig_for, seed, guaranteed_queue)] == quick
    assert count(quick, e.ReleaseRequested) > 10
