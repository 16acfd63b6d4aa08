"""PodDisruptionBudgets as commands, against the real scheduler and no API server."""

import json

import pytest
from core_rig import Rig, config, cores
from muster.events import commands as c
from muster.managers.kubernetes.budgets import Budgets

WEB = {"matchLabels": {"app": "web"}}


def pdb(selector=WEB, allowed=1, healthy=3, desired=2, generation=1, policy=None, disrupted=()):
    status = {"observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": healthy}
    status |= {"desiredHealthy": desired, "disruptedPods": dict.fromkeys(disrupted, "2026-01-01T00:00:00Z")}
    spec = {"selector": selector, "unhealthyPodEvictionPolicy": policy}
    metadata = {"name": "pdb", "namespace": "shop", "generation": generation}
    return json.dumps({"metadata": metadata, "spec": spec, "status": status}).encode()


class Shop:
    """Three web pods and a database, and a web pod of another namespace. A pod's UID is its name."""

    def __init__(self, rig):
        self.rig, self.budgets = rig, Budgets()
        rig.nodes(1, 8)
        rig.send(c.AddApp("app", "root.a", "ann"))
        for name in "w1", "w2", "w3", "db", "elsewhere":
            rig.send(c.AddAsk(name, "app", cores(1)))
            self.pod(name)

    def pod(self, name, app=None, running=True, ready=True):
        labels = {"app": app or ("db" if name == "db" else "web")}
        namespace = "other" if name == "elsewhere" else "shop"
        self.budgets.put_pod(name, namespace, name, labels, running=running, ready=ready)

    def look(self, *uids):
        commands = self.budgets.commands(self.rig.state, uids)
        assert not self.rig.send(*commands).rejected
        assert not self.budgets.is_marked
        return commands

    def seen(self):
        self.look()
        budget = self.rig.state.budgets.get("shop/pdb")
        return budget and (budget.allowed, sorted(budget.keys))


@pytest.fixture
def shop(tmp_path):
    rig = Rig(tmp_path, config([{"name": "a"}]))
    yield Shop(rig)
    rig.log.close()


@pytest.mark.parametrize(
    ("selector", "seen"),
    [
        (WEB, (1, ["w1", "w2", "w3"])),
        ({}, (1, ["db", "w1", "w2", "w3"])),
        (None, None),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}, (1, ["db"])),
        ({"matchExpressions": [{"key": "app", "operator": "Like"}]}, None),
    ],
)
def test_a_selector_covers_pods_of_its_own_namespace(shop, selector, seen):
    shop.budgets.put(pdb({"matchLabels": {"app": "db"}}))
    shop.look()
    shop.budgets.put(pdb(selector))
    assert shop.seen() == seen


def test_pods_of_a_namespace_with_no_budget_mark_nothing(shop):
    shop.budgets.put(pdb())
    shop.look()
    shop.pod("elsewhere", ready=False)
    shop.budgets.drop_pod("elsewhere")
    assert not shop.budgets.is_marked


def test_only_what_changed_is_sent(shop):
    shop.budgets.put(pdb())
    shop.look()
    shop.budgets.put(pdb())
    assert shop.look() == []
    shop.budgets.put(pdb(allowed=2, desired=1))
    assert shop.look() == [c.SetBudget("shop/pdb", 2)]
    shop.pod("db", app="web")
    assert shop.look() == [c.SetBudget("shop/pdb", 2, ("db",))]
    shop.pod("db")
    assert shop.look() == [c.SetBudget("shop/pdb", 2, dropped=("db",))]
    shop.budgets.drop("shop", "pdb")
    assert shop.look() == [c.RemoveBudget("shop/pdb")]


def test_a_status_of_an_earlier_spec_allows_nothing(shop):
    shop.budgets.put(pdb(generation=2))
    assert shop.seen() == (0, ["w1", "w2", "w3"])


def test_a_disrupted_pod_is_not_counted_twice(shop):
    shop.budgets.put(pdb(allowed=1, desired=1, disrupted=["w1"]))
    assert shop.seen() == (1, ["w2", "w3"])


@pytest.mark.parametrize("status_first", [False, True])
def test_a_pod_that_goes_is_taken_off_once_whichever_watch_is_quicker(shop, status_first):
    shop.budgets.put(pdb(allowed=2, desired=1))
    shop.look()
    changes = [lambda: shop.pod("w1", running=False), lambda: shop.budgets.put(pdb(allowed=1, healthy=2, desired=1))]
    for change in changes[::-1] if status_first else changes:
        change()
        assert shop.seen()[0] == 1
    assert shop.seen() == (1, ["w2", "w3"])


def test_other_schedulers_pods_count_towards_the_number(shop):
    shop.budgets.put(pdb(allowed=3, healthy=10, desired=7))
    assert shop.seen()[0] == 3
    shop.budgets.drop_pod("w1")
    assert shop.seen()[0] == 2


@pytest.mark.parametrize(
    ("desired", "policy", "covered"), [(2, None, False), (3, None, True), (0, None, True), (3, "AlwaysAllow", False)]
)
def test_an_unready_pod_is_covered_where_the_eviction_api_would_refuse_it(shop, desired, policy, covered):
    shop.pod("w1", ready=False)
    shop.budgets.put(pdb(allowed=0, healthy=2, desired=desired, policy=policy))
    assert ("w1" in shop.seen()[1]) == covered


def test_a_pod_joins_once_it_has_an_ask(shop):
    shop.budgets.put(pdb())
    shop.pod("w4")
    shop.look()
    shop.rig.send(c.AddAsk("w4", "app", cores(1)), c.Release("w1"), c.AddAsk("w1", "app", cores(1)))
    assert shop.look("w1", "w2", "w4", "unknown") == [c.SetBudget("shop/pdb", 1, ("w1", "w4"))]


def test_at_start_up_what_the_log_remembers_is_put_right(shop):
    shop.rig.send(c.SetBudget("shop/pdb", 5, ("w1", "db")), c.SetBudget("shop/gone", 0, ("w1",)))
    shop.budgets = Budgets()
    shop.budgets.put(pdb())
    for name in "w1", "w2", "w3", "db":
        shop.pod(name)
    shop.budgets.mark_everything()
    assert shop.seen() == (1, ["w1", "w2", "w3"])
    assert list(shop.rig.state.budgets) == ["shop/pdb"]
    shop.budgets.drop_pod("w1")
    assert shop.seen() == (0, ["w2", "w3"])
