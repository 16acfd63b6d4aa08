"""The index against itself. What its answers should be is settled against kube-scheduler, in tests/kubernetes."""

import random

import msgspec
import pytest
from constrained_clusters import generate, index, uid
from muster.events.commands import AddNode
from muster.events.constraints import (
    Constraints,
    HostPort,
    Operator,
    PodSelector,
    PodTerm,
    Requirement,
    Spread,
    Taint,
    Toleration,
)
from muster.policy.constraints import Topology, census, selectors, static_mismatch


def of(app):
    return PodSelector(("ns",), (Requirement("app", Operator.IN, (app,)),))


def pod(app, **fields):
    return Constraints("ns", (("app", app),), **fields)


def built(nodes, placed):
    topology = Topology()
    for node in nodes:
        topology.set_node(node)
    for key, (node_id, constraints) in placed.items():
        topology.add(key, node_id, constraints)
    return topology


@pytest.mark.parametrize("seed", range(8))
def test_after_any_history_it_answers_like_a_fresh_one(seed, monkeypatch):
    monkeypatch.setattr(census, "MAX_TALLIES", 2048 if seed % 2 else 5)
    chance = random.Random(seed)
    cluster = generate(seed, running=30, pending=50)
    pods = cluster.running + cluster.pending
    translator, _, shapes = index(cluster.objects + pods)
    rules = {uid(item): translator.constraints(uid(item)) for item in pods}
    for key, constraints in rules.items():
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(constraints), type=Constraints) == rules[key]
    topology, nodes, placed, codes = built(shapes, {}), {node.id: node for node in shapes}, {}, set()
    for _ in range(250):
        key, node_id, roll = chance.choice(list(rules)), chance.choice(shapes).id, chance.random()
        if roll < 0.5:
            placed[key] = (node_id, rules[key])
            topology.add(key, *placed[key])
        elif roll < 0.9:
            placed.pop(key, None)
            topology.remove(key)
        elif roll < 0.97:
            like = chance.choice(shapes)
            nodes[node_id] = msgspec.structs.replace(like, id=node_id)
            topology.set_node(nodes[node_id])
        else:
            nodes.pop(node_id, None)
            topology.remove_node(node_id)
        without = chance.sample(list(rules), chance.choice((0, 0, 20)))
        staying = [(key, where) for key, where in placed.items() if key not in without and where[0] in nodes]
        fresh = built(reversed(nodes.values()), dict(chance.sample(staying, len(staying))))
        for asking in chance.sample(list(rules.values()), 6):
            answers = list(map(topology.node_filter(asking, without), nodes.values()))
            assert answers == list(map(fresh.node_filter(asking), nodes.values()))
            if not topology.depends_on_neighbours(asking):
                assert answers == [static_mismatch(asking, node) for node in nodes.values()]
            codes.update(answer and answer.code for answer in answers)
    assert len(codes) >= 10


def test_work_without_constraints_tolerates_no_hard_taint():
    tainted = AddNode("n", {}, taints=(Taint("spot", "", "PreferNoSchedule"), Taint("gpu", "yes")))
    assert static_mismatch(None, tainted) == ("taint", "the taint gpu=yes:NoSchedule is not tolerated")
    assert Topology().node_filter(None)(tainted).code == "taint"
    assert static_mismatch(Constraints(tolerations=(Toleration("gpu"),)), tainted) is None


def test_a_refusal_names_the_rule():
    node = AddNode("n", {}, {"zone": "a"})
    other = AddNode("m", {}, {"zone": "b"})
    running = pod("db", anti_affinity=(PodTerm(of("web"), "zone"),), host_ports=(HostPort(80),))
    topology = built([node, other], {"db": ("n", running)})
    for asking, detail in {
        pod("x", node_selector=(("zone", "b"),)): "the node selector needs zone=b",
        pod("x", host_ports=(HostPort(80, address="10.0.0.1"),)): "host port 80/TCP is taken",
        pod("web"): "a pod in the same zone has anti-affinity to any pod with app=web",
        pod("x", anti_affinity=(PodTerm(of("db"), "zone"),)): "anti-affinity: a pod with app=db is in the same zone",
        pod("x", affinity=(PodTerm(of("web"), "zone"),)): "affinity: no pod with app=web is in the same zone",
        pod("db", spread=(Spread(of("db"), "zone"),)): "spread: the skew over zone would be more than 1",
    }.items():
        assert topology.node_filter(asking)(node).detail == detail


def test_a_decision_does_not_look_at_unrelated_pods(monkeypatch):
    nodes = [AddNode(f"n{number}", {}, {"host": f"n{number}"}) for number in range(50)]
    apart = {f"a{n}": pod(f"a{n}", anti_affinity=(PodTerm(of(f"a{n}"), "host"),)) for n in range(300)}
    topology = built(nodes, {f"{app}-{n}": (f"n{n}", rules) for app, rules in apart.items() for n in range(10)})
    matches = []
    real = selectors.labels_match
    monkeypatch.setattr(selectors, "labels_match", lambda *arguments: matches.append(1) or real(*arguments))
    check = topology.node_filter(apart["a7"])
    assert [node.id for node in nodes if check(node)] == [f"n{number}" for number in range(10)]
    topology.add("one more", "n20", apart["a7"])
    assert 0 < len(matches) < 10


def test_it_keeps_nothing_of_work_that_has_gone():
    cluster = generate(1, running=60, pending=0)
    _, topology, nodes = index(cluster.objects + cluster.running)
    for item in cluster.running:
        topology.remove(uid(item))
    for node in nodes:
        topology.remove_node(node.id)
    assert not any(value for value in vars(topology).values() if isinstance(value, dict))
    assert not topology._census._whereabouts
