"""The agenda, backfill and the search for victims skip what cannot matter. Without that, they must decide the same."""

import random
from collections import Counter

import pytest
from core_rig import config
from muster.actors.recovery import read_turns
from muster.events import commands as c
from muster.events import events as e
from muster.events.resources import times
from muster.policy.schedule import streak, victim_search
from muster.policy.schedule.promises import Promises
from muster.policy.schedule.scheduling import SchedulingPass
from muster.policy.schedule.waiting import Waiting

SHAPES = [{"vcore": v * 1000, "memory": m} for v, m in [(1, 1), (1, 3), (2, 1), (3, 2)]]


def decide_with_nothing_remembered(self, most_steps, next_decision=SchedulingPass.next_decision):
    """Every unit is awake, and every promise is in doubt."""
    self.catch_up()
    self._until_a_streak = 1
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


def crowded_history(rig_for, seed):
    """Requests with many asks, in queues that differ in everything that bears on the order."""
    chance = random.Random(seed)

    def queue(name, children=()):
        properties = [{"application.sort.policy": "fair"}, {"priority.offset": "1"}, {"muster.backfill": "easy"}]
        properties += [{"muster.fairshare.halflife": "1h"}, *[{}] * 5]
        limit = {"users": ["*"], "maxresources": {"vcore": 60}}
        extra = chance.choice([{"limits": [limit]}, {"maxapplications": 9}, {"resources": {"max": {"vcore": 70}}}, {}])
        resources = {"resources": {"guaranteed": {"vcore": chance.randint(1, 9)}}}
        return {"name": name, "properties": chance.choice(properties), "queues": children} | (
            {} if children else resources | extra
        )

    rig = rig_for(config([queue("p", [queue("a"), queue("b")]), queue("c"), queue("d")]))
    rig.send(*(c.AddNode(f"n{n}", {"vcore": chance.choice([12_000, 16_000]), "memory": 24}) for n in range(16)))
    for step in range(8):
        ended = sorted(name for name, app in rig.state.apps.items() if app.asks and chance.random() < 0.7)
        commands = list(map(c.ReleaseAll, ended))
        for name in (f"job{step}-{n}" for n in range(10)):
            app, *asks = random_job(chance, name, SHAPES, ["p.a", "p.b", "c", "d"])
            more = (
                c.AddAsk(f"{name}+{n}", name, chance.choice(SHAPES[:2]), priority=int(chance.random() < 0.01))
                for n in range(3)
            )
            commands += [app, *asks, *more]
        rig.send(*commands)
        rig.wait(chance.choice([0, 3]))
    return [(turn.seq, event) for turn in read_turns(rig.log) for event in turn.events]


def test_a_streak_makes_the_placements_that_the_pass_would_make_one_by_one(rig_for, monkeypatch):
    lengths, real = [], streak.streak
    monkeypatch.setattr("muster.actors.engine.DECISIONS_PER_TURN", 25)
    monkeypatch.setattr(streak, "streak", lambda *args: lengths.append(len(orders := real(*args))) or orders)
    quick = [crowded_history(rig_for, seed) for seed in range(16)]
    monkeypatch.setattr(streak, "is_possible", lambda ledger: False)
    assert [crowded_history(rig_for, seed) for seed in range(16)] == quick
    assert sum(lengths) > 400 and max(lengths) > 15


def test_preemption_takes_whom_it_would_if_it_tried_every_node(rig_for, monkeypatch):
    quick = [event for seed in range(6) for event in history(rig_for, seed, guaranteed_queue)]
    monkeypatch.setattr(victim_search.VictimSearch, "_fewest_victims", lambda self, node: 0)
    monkeypatch.setattr(victim_search, "_ONE_ORDINARY_VICTIM", None)
    assert [event for seed in range(6) for event in history(rig_for, seed, guaranteed_queue)] == quick
    assert count(quick, e.ReleaseRequested) > 10
