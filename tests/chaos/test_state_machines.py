"""Hypothesis chooses the steps here. With so few names, it uses them again in ways that a seed's workload does not."""

from contextlib import ExitStack

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from muster.harness.chaos.player import ChaosPlayer
from muster.harness.chaos.runner import scratch_rig
from muster.simulate.scenario.format import AppItem, AskItem, GangItem, NodeItem, Step, StepFault

pytestmark = pytest.mark.chaos

nodes = st.sampled_from(["n1", "n2"])
apps = st.sampled_from(["one", "two"])
sizes = st.integers(1, 3).map(lambda cores: {"vcore": cores})
crashes = st.sampled_from(
    [None, None, StepFault.CRASH_BEFORE_COMMIT, StepFault.CRASH_AFTER_COMMIT, StepFault.DISK_FULL]
)
bad_acks = st.sampled_from([StepFault.ACKS_DOUBLED, StepFault.ACKS_REORDERED, StepFault.ACKS_LATE])


def config(a, b):
    queues = [{"name": "a", **a}, {"name": "b", **b}]
    return {"partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": queues}]}]}


class Cluster(RuleBasedStateMachine):
    """The player checks every promise after every turn, so the rules only have to act."""

    def __init__(self):
        super().__init__()
        self.opened = ExitStack()
        self.player = ChaosPlayer(self.opened.enter_context(scratch_rig()))

    def play(self, **step):
        self.player.play(Step(**step))

    def begin(self, queues, gang=None):
        self.player.start(queues)
        self.play(nodes=[NodeItem("n1", {"vcore": 3}), NodeItem("n2", {"vcore": 2})])
        self.play(apps=[AppItem("one", queue="root.a", gang=gang), AppItem("two", queue="root.b", gang=gang)])

    def keys(self):
        return st.sampled_from(sorted(self.player.manager.tasks))

    @rule(seconds=st.sampled_from([3, 16, 31]), fault=crashes)
    def wait(self, seconds, fault):
        self.play(wait=seconds, fault=fault)

    @precondition(lambda self: self.player.manager.releasing())
    @rule(data=st.data(), fault=crashes | bad_acks)
    def confirm(self, data, fault):
        keys = data.draw(st.lists(st.sampled_from(self.player.manager.releasing()), min_size=1, unique=True))
        self.play(confirm=keys, fault=fault)

    @precondition(lambda self: self.player.manager.tasks)
    @rule(data=st.data(), action=st.sampled_from(["release", "return_asks"]), fault=crashes)
    def stop(self, data, action, fault):
        self.play(**{action: [data.draw(self.keys())]}, fault=fault)

    @rule(node=nodes, size=sizes, fault=crashes)
    def flap(self, node, size, fault):
        if node in self.player.manager.nodes:
            self.play(remove_node=node, fault=fault)
        else:
            self.play(nodes=[NodeItem(node, size)], fault=fault)

    @rule(fault=st.sampled_from([None, StepFault.LOG_LOST, StepFault.REPORTS_REORDERED]), snapshot=st.booleans())
    def restart(self, fault, snapshot):
        if snapshot:
            self.play(snapshot=True)
        self.play(restart=True, fault=fault)

    def teardown(self):
        with self.opened:
            if self.player.state.partitions:
                self.play(settle=True)
                self.play(finish=True)


class Gangs(Cluster):
    @initialize(
        style=st.sampled_from(["Hard", "Soft"]),
        admission=st.sampled_from(["incremental", "atomic"]),
        timeout=st.sampled_from(["style", "requeue"]),
    )
    def start(self, style, admission, timeout):
        queue = {"properties": {"muster.gang.admission": admission, "muster.gang.timeout": timeout}}
        self.begin(config(queue, queue), GangItem({"vcore": 3}, style, timeout=20))

    @rule(app=apps, count=st.integers(1, 3), fault=crashes)
    def placeholders(self, app, count, fault):
        self.play(deliver=True)
        self.play(asks=[AskItem(f"{app}-ph", app, {"vcore": 1}, count, task_group="w", placeholder=True)], fault=fault)

    @rule(app=apps, number=st.integers(1, 3), size=sizes, pin=st.just("") | nodes, fault=crashes)
    def member(self, app, number, size, pin, fault):
        self.play(deliver=True)
        self.play(asks=[AskItem(f"{app}-{number}", app, size, task_group="w", required_node=pin)], fault=fault)


class Preemption(Cluster):
    queues = st.builds(
        lambda guaranteed, within: {
            "resources": {"guaranteed": {"vcore": guaranteed}},
            "properties": {"preemption.delay": "2s", "muster.preemption.within": within},
        },
        st.integers(0, 4),
        st.sampled_from(["none", "priority"]),
    )

    @initialize(a=queues, b=queues)
    def start(self, a, b):
        self.begin(config(a, b))
        self.play(asks=[AskItem("old", "one", {"vcore": 1}, count=5)])

    @rule(a=queues, b=queues, fault=crashes)
    def reload(self, a, b, fault):
        self.play(config=config(a, b), fault=fault)

    @rule(app=apps, number=st.integers(1, 3), size=sizes, priority=st.integers(0, 1), pin=st.just("") | nodes)
    def ask(self, app, number, size, priority, pin):
        self.play(deliver=True)
        self.play(asks=[AskItem(f"{app}-{number}", app, size, priority=priority, required_node=pin)])


TestGangs, TestPreemption = Gangs.TestCase, Preemption.TestCase
TestGangs.settings = TestPreemption.settings = settings(max_examples=25, stateful_step_count=25)
