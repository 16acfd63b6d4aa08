"""What placement constraints cost for each decision, without the rest of the scheduler.

python benchmarks/constraints.py [NODES [PODS [BYSTANDERS]]]
"""

import sys
import time

from muster.events.commands import AddNode
from muster.events.constraints import Constraints, Operator, PodSelector, PodTerm, Requirement, Spread
from muster.policy.constraints import Topology

JOB_SIZE = 100
RULES = {
    "none": lambda peers: {},
    "anti-affinity by host": lambda peers: {"anti_affinity": (PodTerm(peers, "host"),)},
    "affinity by zone": lambda peers: {"affinity": (PodTerm(peers, "zone"),)},
    "spread by host and zone": lambda peers: {"spread": (Spread(peers, "host"), Spread(peers, "zone"))},
}


def member(job, rule):
    peers = PodSelector(("batch",), (Requirement("job", Operator.IN, (job,)),))
    return Constraints("batch", (("job", job),), **RULES[rule](peers))


def measure(rule, node_count, pods, bystanders):
    """CPU microseconds to prepare a filter, find the next node that passes it, and record the placement."""
    nodes = [AddNode(f"n{n}", {}, {"host": f"n{n}", "zone": f"z{n % 3}"}) for n in range(node_count)]
    topology = Topology()
    for node in nodes:
        topology.set_node(node)
    for n in range(bystanders):
        topology.add(f"other-{n}", nodes[n % node_count].id, member(f"other-{n // 10}", "none"))
    asks = [member(f"job-{n // JOB_SIZE}", rule) for n in range(pods)]
    started, position = time.process_time(), 0
    for n, constraints in enumerate(asks):
        check = topology.node_filter(constraints)
        position = next(
            at for at in range(position + 1, position + 1 + node_count) if not check(nodes[at % node_count])
        )
        topology.add(f"pod-{n}", nodes[position % node_count].id, constraints)
    return (time.process_time() - started) / pods * 1e6


if __name__ == "__main__":
    sizes = [*map(int, sys.argv[1:]), *(500, 3000, 30_000)[len(sys.argv) - 1 :]]
    print("{} nodes, {} pods to place, {} running".format(*sizes))
    for rule in RULES:
        print(f"{rule:<26}{measure(rule, *sizes):6.0f} µs a decision")
