"""The search for a gang whose members have rules about each other is complete."""

import random

import pytest
from muster.events import commands as c
from muster.events.constraints import Constraints, HostPort, Operator, PodSelector, PodTerm, Requirement, Spread
from muster.events.events import Allocated
from muster.events.resources import total_of
from muster.harness.chaos.constraints import allows
from oracle.clusters import ATOMIC, Watched, queues


def role(name):
    return PodSelector(None, (Requirement("role", Operator.IN, (name,)),))


def has_role(name, **rules):
    return Constraints(labels=(("role", name),), **rules)


# Each is met when member n is on node n % 4.
RULES = {
    "one spread": lambda n: has_role("w", spread=(Spread(role("w"), "host"),)),
    "spread over racks": lambda n: has_role("w", spread=(Spread(role("w"), "rack"),)),
    "three spreads": lambda n: has_role(f"g{n // 4}", spread=(Spread(role(f"g{n // 4}"), "host"),)),
    "three that repel": lambda n: has_role(f"g{n // 4}", anti_affinity=(PodTerm(role(f"g{n // 4}"), "host"),)),
    "four that huddle": lambda n: has_role(f"g{n % 4}", affinity=(PodTerm(role(f"g{n % 4}"), "host"),)),
    "each its own foes, under one spread": lambda n: has_role(
        f"m{n}",
        anti_affinity=(PodTerm(role(f"m{(n + 1) % 12}"), "host"),),
        spread=(Spread(PodSelector(None), "host"),),
    ),
    "chains": lambda n: has_role(f"m{n}", affinity=(PodTerm(role(f"m{n - 4}"), "rack"),) * (n >= 4)),
}


def start(cluster, sizes, rules, dice):
    """Returns the nodes taken, once each has been judged beside those before it."""
    asks = [c.AddAsk(f"m{n}", "gang", size, "w", constraints=rules[n]) for n, size in enumerate(sizes)]
    dice.shuffle(asks)
    cluster.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(total_of(sizes))), *asks)
    state, beside = cluster.state, []
    for event in cluster.events:
        if isinstance(event, Allocated):
            spec = state.asks[event.key].spec
            assert allows(spec, state.nodes[event.node], state.nodes, beside)
            beside.append((spec.constraints, event.node))
    return beside


@pytest.mark.parametrize("name", RULES)
def test_twelve_unlike_members_that_fill_four_nodes_exactly_start(name):
    for seed in range(5):
        dice, cluster = random.Random(seed), Watched(queues("a"), ATOMIC)
        sizes = [{"vcore": dice.randint(1, 16), "memory": dice.randint(1, 16)} for _ in range(12)]
        cluster.nodes((total_of(sizes[n::4]) for n in range(4)), racks=2)
        assert len(start(cluster, sizes, list(map(RULES[name], range(12))), dice)) == 12, seed


def test_a_gang_with_random_rules_waits_only_if_the_oracle_finds_no_way():
    started = 0
    for seed in range(300):
        dice, cluster = random.Random(seed), Watched(queues("a"), ATOMIC)
        kinds = [random_rules(dice) for _ in range(dice.randint(1, 4))]
        sizes = [{"vcore": dice.randint(1, 4)} for _ in range(dice.randint(2, 6))]
        cluster.nodes(({"vcore": dice.randint(2, 9)} for _ in range(dice.randint(2, 4))), racks=2)
        started += bool(start(cluster, sizes, [dice.choice(kinds) for _ in sizes], dice))
        assert cluster.findings == [], seed
    assert 75 < started < 225


def random_rules(dice):
    def some(rule, chance):
        count = sum(dice.random() < chance for _ in range(2))
        return tuple(rule(role(dice.choice("xy")), dice.choice(["host", "rack"])) for _ in range(count))

    return has_role(
        dice.choice("xy"),
        affinity=some(PodTerm, 0.2),
        anti_affinity=some(PodTerm, 0.1),
        spread=some(Spread, 0.3),
        host_ports=(HostPort(80),) * (dice.random() < 0.1),
    )
