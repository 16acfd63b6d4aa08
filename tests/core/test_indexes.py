"""Every index and wait list must give the answer that sorting and scanning everything would."""

import json
import random

import pytest
from muster.config.properties import queue_rules
from muster.events import commands as c
from muster.events.config import PartitionSettings
from muster.events.resources import nonzero, total_of
from muster.policy.index import bookkeeping, nodes
from muster.policy.rules.decisions import Place, Reserve
from muster.policy.schedule import agenda
from muster.policy.schedule.scheduling import SchedulingPass
from muster.state.invariants import Totals

SHAPES = [{"vcore": v * 1000, "memory": m} for v, m in [(1, 1), (1, 4), (2, 1), (3, 3)]] + [{"vcore": 1000, "gpu": 1}]
LEAVES = [f"root.{parent}.{leaf}" for parent in "ab" for leaf in "xy"]


def random_config(chance):
    def queue(name, most, children=()):
        properties = {
            "application.sort.policy": chance.choice(["fifo", "fair"]),
            "application.sort.priority": chance.choice(["enabled", "disabled"]),
            "priority.offset": str(chance.choice([0, 0, 1])),
            "priority.policy": chance.choice(["default", "default", "fence"]),
        }
        resources = {
            "max": {"vcore": chance.choice(most)},
            "guaranteed": {"vcore": 6 if children else chance.randint(1, 3)},
        }
        limits = [{"users": ["*"], "maxresources": {"vcore": chance.randint(3, 5)}}] * (
            not children and chance.random() < 0.3
        )
        slots = {"maxapplications": 2} if not children and chance.random() < 0.3 else {}
        return {
            "name": name,
            "properties": properties,
            "resources": resources,
            "limits": limits,
            "queues": children,
        } | slots

    parents = [queue(name, [12, 90], [queue(leaf, [6, 12]) for leaf in "xy"]) for name in "ab"]
    partition = {
        "name": "default",
        "preemption": {"enabled": False},
        "nodesortpolicy": {"type": chance.choice(["fair", "binpacking"])},
        "queues": [{"name": "root", "submitacl": "*", "queues": parents}],
    }
    return json.dumps({"partitions": [partition]})


class PlainScheduler:
    """Sorts and scans everything for each decision."""

    def __init__(self, state):
        self.state, self.totals = state, Totals(state)
        self.partition = state.partitions["default"]
        self.capacity = total_of(node.capacity for node in state.nodes.values())

    def pending(self, path):
        apps = [app for app in self.state.apps.values() if (app.queue + ".").startswith(path + ".")]
        return [ask for app in apps for ask in app.asks.values() if not ask.node]

    def rules(self, path):
        return queue_rules(self.partition.queues[path].settings.properties)

    def children(self, path):
        return [other for other in self.partition.queues if other.rpartition(".")[0] == path and self.pending(other)]

    def priority(self, path):
        below = [self.priority(child) for child in self.children(path)] or [a.spec.priority for a in self.pending(path)]
        return self.rules(path).priority_offset + (0 if self.rules(path).priority_fence else max(below))

    def asks_in_order(self, path):
        flip = 1 if self.rules(path).priority_first else -1
        guaranteed = self.partition.queues[path].settings.guaranteed

        def queue_key(child):
            base = self.capacity | self.partition.queues[child].settings.guaranteed
            used = self.totals.used["queue", "default", child]
            share = max((n / base[kind] if base.get(kind) else 1 for kind, n in used.items()), default=0)
            waiting = sum(sum(ask.spec.resources.values()) for ask in self.pending(child))
            return (*(-self.priority(child), share)[::flip], -waiting, child)

        def app_key(app):
            urgency = -max(ask.spec.priority for ask in app.asks.values() if not ask.node)
            used = total_of(ask.spec.resources for ask in app.asks.values() if ask.node)
            usage = sorted((n / guaranteed.get(kind, 1) for kind, n in used.items()), reverse=True)
            if self.rules(path).sort == "fair":
                return (*(urgency, usage)[::flip], app.serial)
            return (urgency, app.serial)[::flip]

        for child in sorted(self.children(path), key=queue_key):
            yield from self.asks_in_order(child)
        for app in sorted((a for a in self.state.apps.values() if a.queue == path and a.pending), key=app_key):
            pending = (ask for ask in app.asks.values() if not ask.node)
            yield from sorted(pending, key=lambda ask: (-ask.spec.priority, ask.use))

    def free(self, node):
        return {kind: n - self.totals.used["node", node.id].get(kind, 0) for kind, n in node.capacity.items()}

    def open_nodes(self):
        def score(node):
            mean = sum(1 - self.free(node)[kind] / node.capacity[kind] for kind in ("memory", "vcore")) / 2
            return (1 - mean if self.partition.settings.binpacking else mean, node.id)

        reserved = {ask.reserved for ask in self.state.asks.values()}
        return sorted((n for n in self.state.nodes.values() if not n.drained and n.id not in reserved), key=score)

    def is_within_limits(self, ask):
        app, need = self.state.apps[ask.spec.app], ask.spec.resources
        for holder, most, max_apps in self.totals.limits(app):
            if any(self.totals.used[holder].get(kind, 0) + need[kind] > n for kind, n in most.items()):
                return False
            if not app.queue_slot and 0 < max_apps <= self.totals.slots[holder]:
                return False
        return True

    def decide(self, now):
        asks = [ask for ask in self.asks_in_order("root") if self.is_within_limits(ask)]
        nodes, used = self.open_nodes(), self.totals.used["queue", "default", "root"]
        for ask in sorted(asks, key=lambda ask: not ask.reserved):
            spec = ask.spec

            def covers(room, need=spec.resources):
                return all(room.get(kind, 0) >= n for kind, n in need.items())

            def spare(node, need=spec.resources):
                return sum(max(0, n - need.get(k, 0)) / n for k, n in sorted(self.free(node).items()) if n > 0)

            own = [self.state.nodes[ask.reserved]] if ask.reserved else []
            if node := next((node for node in own + nodes if covers(self.free(node))), None):
                return [Place(spec.app, [(spec.key, node.id)])]
            may_reserve = not own and now - ask.created >= 2000
            if may_reserve and covers({kind: n - used.get(kind, 0) for kind, n in self.capacity.items()}):
                if node := min((node for node in nodes if covers(node.capacity)), key=spare, default=None):
                    return [Reserve(spec.app, spec.key, node.id)]
        return []


def random_request(chance, state, step):
    def node(name):
        capacity = {
            "vcore": chance.choice([2000, 4000]),
            "memory": chance.choice([4, 8]),
            "gpu": chance.choice([0, 0, 1]),
        }
        return c.AddNode(name, capacity)

    kind = chance.random()
    if step == 0:
        return [node(f"n{n}") for n in range(chance.randint(3, 12))]
    if kind < 0.45:
        app = f"app{chance.randrange(14)}"
        asks = [
            c.AddAsk(f"k{step}-{n}", app, chance.choice(SHAPES), priority=chance.choice([0, 0, 0, 1, 2]))
            for n in range(chance.randint(1, 5))
        ]
        return [c.AddApp(app, chance.choice(LEAVES), chance.choice(["ann", "bob"])), *asks]
    if kind < 0.85:
        keys = [key for key, ask in state.asks.items() if ask.node or kind < 0.55]
        return [c.Release(key) for key in chance.sample(keys, min(len(keys), chance.randint(1, 3)))]
    if kind < 0.9:
        return [node(f"n{step}")]
    if kind < 0.93:
        return [c.RemoveNode(name) for name in list(state.nodes)[:1]]
    return [c.AddAsk(ask.spec.key, ask.spec.app, chance.choice(SHAPES[:3])) for ask in state.asks.values() if ask.node][
        :1
    ]


@pytest.mark.parametrize("seed", range(30))
def test_each_decision_is_the_one_that_a_plain_sort_and_scan_makes(rig_for, monkeypatch, seed):
    chance, decisions = random.Random(seed), []
    next_decision = SchedulingPass.next_decision

    def compared(self, most_steps=1):
        decision = next_decision(self)
        decisions.append((decision, PlainScheduler(self.ledger.state).decide(self.ledger.now)))
        rooms = [node.free for node in self.ledger.nodes.by_id.values() if not (node.holders or node.spec.drained)]
        free = total_of({kind: max(0, amount) for kind, amount in room.items()} for room in rooms)
        assert nonzero(self.ledger.nodes.open_room()) == nonzero(free)
        return decision

    monkeypatch.setattr(nodes, "BLOCK_SIZE", 4)
    monkeypatch.setattr(agenda, "LONG_GROUP", 2)
    monkeypatch.setattr(SchedulingPass, "next_decision", compared)
    rig = rig_for(random_config(chance))
    for step in range(90):
        rig.send(*random_request(chance, rig.state, step))
        rig.wait(chance.choice([0, 0, 0, 1, 3]))
        assert not SchedulingPass(bookkeeping.open_ledger(rig.state, "default")).next_decision()
    assert [pair for pair in decisions if pair[0] != pair[1]] == []
    assert sum(bool(decision) for decision, _ in decisions) > 20


@pytest.mark.parametrize("seed", range(5))
def test_nodes_are_in_order_whether_few_or_most_of_them_change_at_once(monkeypatch, seed):
    monkeypatch.setattr(nodes, "BLOCK_SIZE", 4)
    chance, index = random.Random(seed), nodes.NodeIndex(PartitionSettings(weights={"vcore": 1.0}))
    everyone = [index.add(c.AddNode(f"n{n}", {"vcore": 8})) for n in range(40)]
    index.reorder(everyone)
    for _ in range(60):
        changed = chance.sample(everyone, chance.choice([1, 3, 25, 40]))
        for node in changed:
            node.free["vcore"] = chance.randint(0, chance.choice([2, 8]))
            node.holders = {"an ask": None} if chance.random() < 0.2 else {}
        index.reorder(changed)
        expected = sorted((n for n in everyone if not n.holders), key=lambda node: (-node.free["vcore"], node.id))
        assert list(index.open_nodes()) == expected
        assert index.open_room().get("vcore", 0) == sum(node.free["vcore"] for node in expected)
        for need in range(1, 10):
            first = next((node for node in expected if node.free["vcore"] >= need), None)
            assert index.first_fit({"vcore": need}, None, memo=need) is first
