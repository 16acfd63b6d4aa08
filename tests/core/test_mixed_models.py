"""Gangs that may mix models of GPU, within the quota of each."""

import random
from collections import Counter
from itertools import product

import pytest
from core_rig import Rig, config
from muster.events import commands as c
from muster.events.constraints import Constraints, Operator, PodSelector, PodTerm, Requirement
from muster.events.resources import GPU, total_of
from muster.policy.rules import gates, mixed_models, packing
from muster.policy.rules.attempt import attempt_now
from muster.policy.rules.choices import unit_of
from muster.replay.why.explainer import Explainer

HOUR = 3_600_000
BACKFILL = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}
FOUR_MODELS = {"muster.gpu.models": ", ".join(f"nvidia.com/{model}100={model.upper()}100" for model in "ahpv")}


def nodes_of(models):
    return [f"{model}100-{number}" for number, model in enumerate(models)]


def unlike_mixing_gang(rig, needs, rules=None):
    groups = tuple(c.TaskGroup(str(n), 1, {GPU: count, "vcore": cpu}) for n, (count, cpu) in enumerate(needs))
    whole = c.Gang(total_of(group.resources for group in groups), groups=groups, direct=True, mixes_models=True)
    asks = (
        c.AddAsk(group.name, "g", group.resources, group.name, constraints=rules and rules[n])
        for n, group in enumerate(groups)
    )
    rig.send(c.AddApp("g", "root.a", "ann", gang=whole), *asks)


def add_models(rig, quota, sizes, properties=BACKFILL):
    most = {f"nvidia.com/{model}": count for model, count in quota.items()}
    rig.send(c.LoadConfig(config([{"name": "a", "resources": {"max": most}}], properties=FOUR_MODELS | properties)))
    for name, (count, cpu) in sizes.items():
        rig.send(
            c.AddNode(name, {GPU: count, "vcore": cpu}, {"nvidia.com/gpu.product": name[:4].upper(), "host": name})
        )


@pytest.mark.parametrize("models", ["aahh", "aaah", "aahp", "ahpv"])
@pytest.mark.parametrize("search", ["small", "hard", "large"])
def test_unlike_members_start_whenever_some_way_keeps_within_the_quotas(tmp_path, monkeypatch, models, search):
    if search == "hard":
        monkeypatch.setattr(packing, "_STEPS_BEFORE_SPLITS", 0)
    elif search == "large":
        monkeypatch.setattr(mixed_models, "is_searched_completely", lambda unit, nodes: False)
    chance, nodes, started = random.Random(models), nodes_of(models), Counter()
    rig = Rig(tmp_path, config([{"name": "a"}]))
    for _ in range(60):
        quota = {node[:4]: chance.randint(1, 4) for node in nodes}
        sizes = {name: (chance.randint(1, 4), chance.randint(2, 6)) for name in nodes}
        needs = [(chance.randint(1, 2), chance.randint(1, 3)) for _ in range(chance.randint(2, 4))]
        add_models(rig, quota, sizes)
        unlike_mixing_gang(rig, needs)

        def taken(homes, prefix, kind, needs=needs):
            return sum(need[kind] for need, home in zip(needs, homes, strict=True) if home.startswith(prefix))

        is_possible = any(
            all(taken(homes, node, kind) <= sizes[node][kind] for node in nodes for kind in (0, 1))
            and all(taken(homes, model, 0) <= quota[model] for model in quota)
            for homes in product(nodes, repeat=len(needs))
        )
        assert bool(rig.placed("g")) == is_possible, (quota, sizes, needs)
        started[is_possible] += 1
        rig.send(c.RemoveApp("g"), *map(c.RemoveNode, nodes))
    rig.log.close()
    assert min(started[True], started[False]) > 10


@pytest.mark.parametrize("models", ["aahp", "ahpv"])
def test_twelve_unlike_members_that_use_up_every_models_quota_are_placed(tmp_path, models):
    chance, rig = random.Random(1), Rig(tmp_path, config([{"name": "a"}]))
    for _ in range(3):
        loads = {
            node: [(chance.randint(1, 3), chance.randint(100, 999)) for _ in range(3)] for node in nodes_of(models)
        }
        quota = Counter(node[:4] for node, load in loads.items() for count, _ in load for _ in range(count))
        add_models(rig, quota, {node: (16, sum(cpu for _, cpu in load) + 20) for node, load in loads.items()})
        unlike_mixing_gang(rig, sorted(need for load in loads.values() for need in load))
        assert len(rig.placed("g")) == 12
        rig.send(c.RemoveApp("g"), *map(c.RemoveNode, loads))
    rig.log.close()


@pytest.fixture
def rig(rig_for):
    return rig_for(config([{"name": "a"}]))


def reason(rig):
    return Explainer(rig.state, rig.scheduler.books, rig.now).first_reason("0")


@pytest.mark.parametrize("is_small", [True, False])
def test_members_that_differ_only_in_labels_start_whenever_some_way_keeps_within_the_quotas(rig, monkeypatch, is_small):
    if not is_small:
        monkeypatch.setattr(mixed_models, "is_searched_completely", lambda unit, nodes: False)
    apart = PodTerm(PodSelector(None, (Requirement("role", Operator.IN, ("loud",)),)), "host")
    chance, started = random.Random(3), Counter()
    for _ in range(80):
        nodes = nodes_of(chance.choice(["aah", "aahh", "aaah"]))
        quota = {"a100": chance.randint(1, 4), "h100": chance.randint(1, 4)}
        sizes = {node: (chance.randint(1, 4), 9) for node in nodes}
        roles = chance.choices(["loud", "quiet", "quiet"], k=chance.randint(3, 5))
        add_models(rig, quota, sizes, {"muster.gang.admission": "atomic"})
        rules = [Constraints(labels=(("role", role),), anti_affinity=(apart,)) for role in roles]
        unlike_mixing_gang(rig, [(1, 1)] * len(roles), rules)

        def is_allowed(homes, roles=roles, quota=quota, sizes=sizes):
            alone = all(homes.count(home) == 1 for role, home in zip(roles, homes, strict=True) if role == "loud")
            by_model = Counter(home[:4] for home in homes)
            return alone and by_model <= Counter(quota) and all(homes.count(home) <= sizes[home][0] for home in homes)

        can_start = any(map(is_allowed, product(nodes, repeat=len(roles))))
        homes = [rig.state.asks[str(n)].node for n in range(len(roles))]
        assert (all(homes) and is_allowed(homes)) if can_start else not any(homes), (quota, sizes, roles)
        started[can_start] += 1
        rig.send(c.RemoveApp("g"), *map(c.RemoveNode, nodes))
    assert min(started[True], started[False]) > 10


def test_a_gang_is_divided_around_the_quota_that_is_promised(rig):
    add_models(rig, {"a100": 6, "h100": 4}, dict.fromkeys(nodes_of("aahh"), (8, 9)))
    on_a100 = Constraints(node_selector=(("nvidia.com/gpu.product", "A100"),))
    for name, count, rules in ("runs", 2, on_a100), ("promised", 5, on_a100):
        rig.send(
            c.AddApp(name, "root.a", "ann", time_limit_ms=HOUR), c.AddAsk(name, name, {GPU: count}, constraints=rules)
        )
    assert rig.state.apps["promised"].promise.start == rig.now + HOUR
    unlike_mixing_gang(rig, [(3, 1), (2, 1), (2, 1)])
    assert rig.placed("g") == [] and reason(rig).code == "backfill"
    rig.send(c.RemoveApp("g"))
    unlike_mixing_gang(rig, [(2, 1), (2, 2), (1, 1)])
    assert [node[:4] for node in rig.placed("g")] == ["a100", "h100", "h100"]
    assert rig.state.apps["promised"].promise.start == rig.now + HOUR


def test_a_small_gang_with_no_way_is_not_searched_once_for_each_division(rig, monkeypatch):
    searches = []
    original = packing.NeighbourSearch
    monkeypatch.setattr(
        packing, "NeighbourSearch", lambda *args, **named: searches.append(1) or original(*args, **named)
    )
    sizes = dict(zip(nodes_of("aahh"), [(12, 700), (12, 700), (12, 250), (12, 250)], strict=True))
    add_models(rig, {"a100": 7, "h100": 7}, sizes, {"muster.gang.admission": "atomic"})
    unlike_mixing_gang(rig, [(1, 101 + n) for n in range(12)])
    assert not rig.placed("g") and "gave up" not in reason(rig).text
    searches.clear()
    ledger = rig.scheduler.books.ledgers["default"]
    assert attempt_now(ledger, unit_of(ledger, ledger.bookings["0"])) == gates.Blocker(gates.DEVICE_QUOTA)
    assert len(searches) == 1


def test_why_does_not_deny_a_way_that_the_search_did_not_reach(rig, monkeypatch):
    add_models(
        rig, {"a100": 4, "h100": 3}, dict.fromkeys(nodes_of("aaaah"), (8, 9)), {"muster.gang.admission": "atomic"}
    )
    with monkeypatch.context() as patch:
        patch.setattr(mixed_models, "SEARCH_STEPS", 0)
        unlike_mixing_gang(rig, [(3, 1), (2, 1), (2, 1)])
        told = reason(rig)
    assert not rig.placed("g") and not told.never
    assert told.text.endswith("no placement was found before the search gave up")
    rig.crash()
    rig.wait(0)
    assert len(rig.placed("g")) == 3


def test_quotas_that_add_up_to_too_little_are_hopeless_though_the_search_for_nodes_gave_up(rig, monkeypatch):
    monkeypatch.setattr(packing, "SEARCH_STEPS", -4)
    monkeypatch.setattr(packing, "COMPLETE_UP_TO", (1, 1))
    add_models(rig, {"a100": 1, "h100": 1}, dict.fromkeys(nodes_of("ah"), (6, 6)))
    unlike_mixing_gang(rig, [(3, 3), (3, 3), *[(2, 2)] * 3])
    told = reason(rig)
    assert (told.code, told.never) == ("device-quota", True) and "gave up" not in told.text


def test_unlike_members_are_divided_among_models_however_many_like_nodes_there_are(rig):
    add_models(rig, {"a100": 4, "h100": 3}, dict.fromkeys(nodes_of("ah" * 100), (8, 9)))
    unlike_mixing_gang(rig, [(3, 1), (2, 1), (2, 1)])
    assert [rig.state.asks[key].node[:4] for key in "012"] == ["h100", "a100", "a100"]
