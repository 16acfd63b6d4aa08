"""The views against the invariants' own sums, and the intervals against the state, at every turn of random logs."""

from collections import Counter

import pytest
from muster.actors.recovery import read_turns
from muster.events.commands import Reason
from muster.events.resources import nonzero, total_of
from muster.replay.intervals import IntervalFold, Transition, intervals
from muster.replay.moments import find_period
from muster.replay.usage import usage
from muster.replay.views import ClusterView
from muster.simulate.traces.tally import JobTally
from muster.state.apply import apply_turn
from muster.state.invariants import Totals
from muster.state.model import Cluster
from random_logs import random_logs

SEEDS = range(20)


def every_turn():
    for log in random_logs(SEEDS):
        state, fold = Cluster(), IntervalFold()
        for turn in read_turns(log):
            apply_turn(state, turn)
            yield state, fold, [each for event in turn.events for each in fold.see(event, turn.time)]


def test_queues_and_nodes_add_up_as_the_invariants_do():
    seen = Counter()
    for state, _, _ in every_turn():
        cluster, totals = ClusterView(state), Totals(state)
        for queue in cluster.queues():
            assert queue.used == nonzero(totals.used.get(("queue", queue.partition, queue.path), {}))
        for name in state.partitions:
            root, nodes = cluster.queue(name), cluster.nodes(name)
            assert root.running == total_of(node.running for node in nodes)
            assert root.placeholder == total_of(node.placeholder for node in nodes)
            assert root.allocations == sum(len(cluster.allocations_on(node.spec.id)) for node in nodes)
        for node in cluster.nodes():
            assert nonzero(total_of((node.free, node.used, node.foreign))) == node.capacity
            seen.update(name for name in ("running", "placeholder", "foreign", "reserved_for") if getattr(node, name))
    assert len(seen) == 4


def test_the_open_intervals_are_the_allocations_of_the_state():
    endings = set()
    for state, fold, changed in every_turn():
        allocations = {
            key: (app.queue, ask.use, ask.node, ask.spec.resources, app.only_holds_room(ask))
            for app in state.apps.values()
            for key, ask in app.asks.items()
            if ask.node
        }
        for each in fold, IntervalFold.starting_from(state):
            assert {
                k: (i.queue, i.use, i.node, i.resources, i.placeholder) for k, i in each.open.items()
            } == allocations
        endings.update(each.ending for each in changed)
    assert endings >= {*Transition, Reason.STOPPED, Reason.PREEMPTED, Reason.REPLACED, Reason.NODE_REMOVED}


def test_a_period_has_the_intervals_of_the_whole_log_that_reach_into_it():
    def within(found, start, stop):
        cut = ((each, max(each.start, start.time), min(each.end or stop.time, stop.time)) for each in found)
        return sorted((each.use, a, b, each.placeholder, sorted(each.resources.items())) for each, a, b in cut if a < b)

    compared = 0
    for log in random_logs(SEEDS):
        start, stop = find_period(log, log.head // 3, 2 * log.head // 3)
        part = within(intervals(log, start, stop), start, stop)
        assert part == within(intervals(log, *find_period(log, None, None)), start, stop)
        compared += len(part)
    assert compared > 50


def test_a_tally_counts_as_used_what_usage_does():
    for log in random_logs(SEEDS):
        tally, ran = JobTally(), Counter()
        for turn in read_turns(log):
            tally.see_turn(turn)
        for row in usage(log, "queue", *find_period(log, None, None)):
            ran[row["resource"]] += row["used_seconds"] + row["preempted_seconds"]
        counted = total_of(queue.used.area(0, tally.now) for queue in tally.queues.values())
        assert {kind: float(ms) / 1000 for kind, ms in nonzero(counted).items()} == pytest.approx(nonzero(ran))
