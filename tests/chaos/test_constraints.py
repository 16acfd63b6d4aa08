"""The harness's own reading of Kubernetes' rules, held against the scheduler's on random clusters."""

import random
from collections import Counter

from muster.events.commands import AddAsk, AddNode
from muster.events.constraints import (
    Constraints,
    HostPort,
    NodeTerm,
    Operator,
    PodSelector,
    PodTerm,
    Requirement,
    Spread,
    Taint,
    Toleration,
    Volume,
)
from muster.harness.chaos.constraints import allows
from muster.policy.constraints import Topology
from muster.policy.constraints.mismatch import Code

KEYS = ("rack", "zone")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


def few(dice, make, share=0.2):
    return tuple(make() for _ in range(dice.randint(1, 2))) if dice.random() < share else ()


def random_node(dice, id):
    labels = {key: dice.choice("123") for key in KEYS if dice.random() < 0.85}
    taints = few(dice, lambda: Taint(dice.choice("tu"), dice.choice("xy"), dice.choice(EFFECTS)))
    return AddNode(id, {}, labels, taints, attach_limits={"disk": dice.randint(0, 3)})


def random_pod(dice):
    def requirement(*keys):
        return Requirement(
            dice.choice(keys), dice.choice(list(Operator)), tuple(dice.sample("123", dice.randint(1, 2)))
        )

    def node_terms():
        return few(dice, lambda: NodeTerm((requirement(*KEYS),), few(dice, lambda: requirement("name"))), 1)

    def selector():
        return PodSelector(dice.choice([None, ("a",), ("a", "b")]), few(dice, lambda: requirement("app"), 0.9))

    def toleration():
        return Toleration(dice.choice(["", "t"]), dice.choice([None, "x"]), dice.choice(["", *EFFECTS]))

    def spread():
        honoured = dice.random() < 0.5, dice.random() < 0.5
        return Spread(selector(), dice.choice(KEYS), dice.randint(1, 2), dice.choice([1, 1, 3]), *honoured)

    if dice.random() < 0.1:
        return None
    return Constraints(
        namespace=dice.choice("aab"),
        labels=(("app", dice.choice("123")),),
        node_selector=few(dice, lambda: ("rack", dice.choice("123")), 0.1),
        tolerations=few(dice, toleration, 0.5),
        node_affinity=node_terms() if dice.random() < 0.15 else None,
        anti_affinity=few(dice, lambda: PodTerm(selector(), dice.choice(KEYS)), 0.1),
        affinity=few(dice, lambda: PodTerm(selector(), dice.choice(KEYS))),
        spread=few(dice, spread, 0.4),
        host_ports=few(dice, lambda: HostPort(80, dice.choice(["TCP", "UDP"]), dice.choice(["", "a", "b"]))),
        volumes=few(dice, lambda: Volume(dice.choice(["", "disk"]), dice.choice(["", "v"]), dice.random() < 0.3)),
        volume_affinity=few(dice, node_terms, 0.05),
        terminating=dice.random() < 0.1,
        unsupported="no" if dice.random() < 0.02 else "",
    )


def test_it_agrees_with_the_scheduler_on_every_kind_of_rule():
    verdicts = Counter()
    for seed in range(400):
        dice, topology = random.Random(seed), Topology()
        nodes = {id: random_node(dice, id) for id in "1234"}
        residents = [(random_pod(dice), dice.choice("1234")) for _ in range(dice.randrange(8))]
        for node in nodes.values():
            topology.set_node(node)
        for key, (pod, id) in enumerate(residents):
            topology.add(str(key), id, pod)
        for pod in [random_pod(dice) for _ in range(10)]:
            for node in nodes.values():
                mismatch = topology.node_filter(pod)(node)
                allowed = allows(AddAsk("k", "job", {}, constraints=pod), node, nodes, residents)
                assert allowed == (mismatch is None), (seed, pod, node, mismatch)
                verdicts[mismatch and mismatch.code] += 1
    assert set(verdicts) == {None, *Code}


def test_a_required_node_rules_out_the_others():
    nodes = {id: AddNode(id, {}) for id in "ab"}
    ask = AddAsk("k", "job", {}, required_node="b")
    assert [allows(ask, node, nodes, []) for node in nodes.values()] == [False, True]


def test_work_in_another_partition_is_no_neighbour():
    loner = Constraints(anti_affinity=(PodTerm(PodSelector(None), "rack"),))
    nodes = {id: AddNode(id, {}, {"rack": "r1"}, partition=name) for id, name in zip("abc", "ppq", strict=True)}
    ask = AddAsk("k", "job", {}, constraints=loner)
    assert [allows(ask, nodes["a"], nodes, [(loner, id)]) for id in "bc"] == [False, True]
