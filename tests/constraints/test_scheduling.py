"""Constraints through the whole scheduler, on a real log."""

import random

import pytest
from constrained_clusters import generate, index, uid
from msgspec.structs import replace
from muster.actors.audit import check_invariants
from muster.actors.scheduler import Scheduler
from muster.events import commands as c
from muster.events import events as e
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
    Volume,
)
from muster.policy.constraints import Topology
from muster.state.snapshot import encode_state
from muster.store.log import Log

QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: plain
            resources: {guaranteed: {slots: 1}}
          - name: atomic
            properties: {muster.gang.admission: atomic}
          - name: owed-whole
            properties: {preemption.delay: 1s, muster.gang.admission: atomic}
            resources: {guaranteed: {slots: 100}}
          - name: owed
            properties: {preemption.delay: 1s}
            resources: {guaranteed: {slots: 100}}
"""
PORT = (HostPort(80),)


def of(app):
    return PodSelector(("ns",), (Requirement("app", Operator.IN, (app,)),))


def pod(app="", **fields):
    return Constraints("ns", (("app", app),) if app else (), **fields)


def apart(app, key="host"):
    return pod(app, anti_affinity=(PodTerm(of(app), key),))


def node(name, slots=4, zone="a", **fields):
    return c.AddNode(name, {"slots": slots}, {"host": name, "zone": zone}, **fields)


def ask(key, constraints=None, app="plain", slots=1, **fields):
    return c.AddAsk(key, app, {"slots": slots}, constraints=constraints, **fields)


def gang(size, constraints=None, queue="plain"):
    members = (ask(f"hold-{n}", constraints, "gang", task_group="g", placeholder=True) for n in range(size))
    return [c.AddApp("gang", f"root.{queue}", "user", gang=c.Gang({"slots": size})), *members]


def members(*constraints):
    return [ask(f"real-{n}", each, "gang", task_group="g") for n, each in enumerate(constraints)]


class Rig:
    def __init__(self, log, restarts):
        self.log, self.restarts, self.now = log, restarts, 1_000_000
        self.scheduler = Scheduler(log)
        self.send(c.LoadConfig(QUEUES))

    def send(self, *commands, wait_ms=0):
        apps = self.scheduler.state.apps
        wanted = dict.fromkeys(each.app for each in commands if isinstance(each, c.AddAsk) and each.app != "gang")
        missing = [name for name in wanted if name not in apps or apps[name].state is e.AppState.COMPLETED]
        new = [c.AddApp(name, f"root.{name}", "user") for name in missing]
        assert self.scheduler.submit([*new, *commands], self.now).rejected == ()
        self.now += wait_ms
        self.scheduler.advance(self.now)
        self.scheduler.commit()
        assert not self.scheduler.faults
        check_invariants(self.scheduler)
        if self.restarts:
            before, self.scheduler = encode_state(self.scheduler.state), Scheduler(self.log)
            assert encode_state(self.scheduler.state) == before

    def releasing(self):
        return [key for key, each in self.scheduler.state.asks.items() if each.release]

    def confirm_all(self):
        while self.releasing():
            self.send(*map(c.Confirm, self.releasing()))

    def where(self, prefix=""):
        return [each.node for key, each in self.scheduler.state.asks.items() if key.startswith(prefix)]


@pytest.fixture(params=[False, True], ids=["live", "restarted at every step"])
def rig(request, tmp_path):
    with Log.open(tmp_path, sync=False) as log:
        yield Rig(log, request.param)


def test_taints_and_selectors_steer_placement(rig):
    rig.send(node("gpu", taints=(Taint("gpu"),)), node("small", 1))
    picky = pod(node_selector=(("host", "gpu"),))
    rig.send(ask("a"), ask("b"), ask("c", picky), ask("d", replace(picky, tolerations=(Toleration("gpu"),))))
    assert rig.where() == ["small", "", "", "gpu"]
    rig.send(c.UpdateNode("gpu", taints=()))
    assert rig.where() == ["small", "gpu", "gpu", "gpu"]


NEAR_DB = pod(affinity=(PodTerm(of("db"), "zone"),))
SHUNS_WEB = pod(anti_affinity=(PodTerm(of("web"), "zone"),))
EVEN = pod("web", spread=(Spread(of("web"), "zone"),))
DISK = pod(volumes=(Volume("csi"),))
FULL_ELSEWHERE = [node("m", 1, "b"), c.AddForeign("filler", "m", {"slots": 1})]


def other(constraints, on="n"):
    return c.AddForeign("other", on, {"pods": 1}, constraints=constraints)


@pytest.mark.parametrize(
    ("setting", "constraints", "change"),
    [
        ([], pod(node_selector=(("zone", "b"),)), c.UpdateNode("n", labels={"zone": "b"})),
        ([other(pod(host_ports=PORT))], pod(host_ports=PORT), c.Release("other")),
        ([other(DISK)], DISK, c.UpdateNode("n", attach_limits={"csi": 2})),
        ([other(SHUNS_WEB)], pod("web"), c.Release("other")),
        ([other(pod("web"))], SHUNS_WEB, other(pod("relabelled"))),
        ([ask("mine", pod("web"))], SHUNS_WEB, ask("mine", pod("relabelled"))),
        ([], NEAR_DB, other(pod("db"))),
        ([], NEAR_DB, ask("mine", pod("db"))),
        ([*FULL_ELSEWHERE, other(pod("web"))], EVEN, c.RemoveNode("m")),
        ([*FULL_ELSEWHERE, other(pod("web"))], EVEN, c.AddForeign("filler", "m", {"slots": 1}, constraints=pod("web"))),
        ([*FULL_ELSEWHERE, other(pod("web"))], EVEN, other(pod("web", terminating=True))),
        ([], pod(unsupported="its claim does not exist"), ask("waiter", pod())),
    ],
)
@pytest.mark.parametrize("queue", ["plain", "atomic"])
def test_a_blocked_ask_wakes(rig, setting, constraints, change, queue):
    rig.send(node("n", attach_limits={"csi": 1}), *setting)
    rig.send(ask("waiter", constraints, queue), wait_ms=5000)
    assert rig.where("waiter") == [""]
    rig.send(replace(change, app=queue) if getattr(change, "key", "") == "waiter" else change)
    assert rig.where("waiter") == ["n"]


def test_an_atomic_gang_waits_until_its_members_can_keep_apart(rig):
    rig.send(node("a"), node("b"), *gang(3, apart("train"), "atomic"))
    assert rig.where() == ["", "", ""]
    rig.send(node("c"))
    assert sorted(rig.where()) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "rules", [apart("train"), apart("train", "zone"), pod("train", spread=(Spread(of("train"), "zone"),))]
)
def test_a_real_ask_is_not_put_off_by_the_placeholder_that_it_replaces(rig, rules):
    size = 5 if rules.spread else 3
    rig.send(node("a", zone="1"), node("b", zone="2"), node("c", zone="3"), *gang(size, rules))
    held = rig.where()
    rig.send(*members(*[rules] * size))
    assert len(rig.releasing()) == size
    rig.confirm_all()
    assert rig.where("real") == rig.where() == held


@pytest.mark.parametrize(
    "real", [(pod(host_ports=PORT),) * 2, (apart("train"),) * 2, (SHUNS_WEB, pod("web")), (pod("web"), SHUNS_WEB)]
)
def test_swaps_in_flight_see_each_other(rig, real):
    rig.send(node("a"), *gang(2))
    rig.send(node("b", zone="b"))
    rig.send(*members(*real))
    rig.confirm_all()
    assert rig.where() == ["a", "b"]


def test_nothing_takes_a_port_while_a_swap_waits_for_it(rig):
    rig.send(node("a"), *gang(1))
    rig.send(*members(pod(host_ports=PORT)))
    rig.send(ask("rival", pod(host_ports=PORT)))
    rig.confirm_all()
    assert (rig.where("real"), rig.where("rival")) == (["a"], [""])


def test_a_swap_moves_within_the_zone_when_the_placeholders_node_will_not_do(rig):
    rules = apart("train", "zone")
    rig.send(node("a"), *gang(1, rules))
    rig.send(node("b"), *members(replace(rules, node_selector=(("host", "b"),))))
    rig.confirm_all()
    assert rig.where("real") == rig.where() == ["b"]


def test_a_reservation_holds_only_a_node_that_the_ask_can_use(rig):
    rig.send(node("a", zone="1"), node("b", zone="2"), node("c", zone="3"))
    rig.send(*(c.AddForeign(name, name, {"slots": 2}) for name in "abc"), other(pod("db"), "b"))
    rig.send(ask("big", NEAR_DB, slots=3), wait_ms=5000)
    assert rig.scheduler.state.asks["big"].reserved == "b"
    rig.send(other(pod("db"), "c"))
    assert rig.scheduler.state.asks["big"].reserved == "c"
    rig.send(c.Release("b"))
    assert rig.where() == [""]
    rig.send(c.Release("c"))
    assert rig.where() == ["c"]


def test_preemption_takes_victims_only_where_the_ask_may_run(rig):
    rig.send(node("a", 2), node("b", 2), *(ask(f"{name}{n}", node=name) for name in "ab" for n in range(2)))
    rig.send(ask("nowhere", pod(node_selector=(("host", "c"),)), "owed"), wait_ms=60_000)
    assert rig.releasing() == []
    rig.send(ask("urgent", pod(node_selector=(("host", "b"),)), "owed"), wait_ms=60_000)
    assert rig.releasing() == ["b1"]
    rig.confirm_all()
    assert rig.where("urgent") == ["b"]


@pytest.mark.parametrize("slots", [3, 4])
def test_preemption_frees_a_port_by_evicting_its_holder_alone(rig, slots):
    rig.send(node("a", slots), ask("holder", pod(host_ports=PORT)), ask("x", pod()), ask("y", pod()))
    rig.send(ask("urgent", pod(host_ports=PORT), "owed"), wait_ms=60_000)
    assert rig.releasing() == ["holder"]
    rig.confirm_all()
    assert rig.where("urgent") == ["a"]


def test_preemption_evicts_nobody_in_vain(rig):
    rig.send(node("a", 2), ask("x", pod()), ask("y", pod()), other(pod("web"), "a"))
    rig.send(ask("urgent", SHUNS_WEB, "owed"), wait_ms=60_000)
    assert rig.releasing() == []


def test_preemption_spares_the_neighbour_that_the_ask_needs(rig):
    rig.send(node("a", 2), ask("x", pod()), ask("db", pod("db")))
    rig.send(ask("urgent", NEAR_DB, "owed"), wait_ms=60_000)
    assert rig.releasing() == ["x"]


def test_preemption_for_a_whole_gang_keeps_its_members_apart(rig):
    rig.send(node("a"), node("b"), *(ask(f"{name}{n}", pod(), node=name) for name in "ab" for n in range(4)))
    rig.send(*gang(3, apart("train"), "owed-whole"), wait_ms=60_000)
    assert rig.releasing() == []
    rig.send(c.RemoveApp("gang"))
    rig.send(*gang(2, apart("train"), "owed-whole"), wait_ms=60_000)
    assert rig.releasing() == ["a3", "b3"]
    rig.confirm_all()
    assert sorted(rig.where("hold")) == ["a", "b"]


def test_preemption_for_a_whole_gang_evicts_the_neighbours_in_its_way(rig):
    rig.send(node("0", zone="taken"), other(pod("web"), "0"), node("a"))
    rig.send(ask("web", pod("web"), node="a"), ask("x", pod(), node="a"))
    rig.send(*gang(2, SHUNS_WEB, "owed-whole"), wait_ms=60_000)
    assert rig.releasing() == ["web"]
    rig.confirm_all()
    assert rig.where("hold") == ["a", "a"]


def from_scratch(nodes, placed):
    topology = Topology()
    for each in nodes.values():
        topology.set_node(each)
    for key, (node_id, constraints) in placed.items():
        topology.add(key, node_id, constraints)
    return topology


class Witness:
    """Follows the events, and judges each placement by an index built from nothing."""

    def __init__(self):
        self.nodes, self.specs, self.placed, self.judged = {}, {}, {}, 0

    def __call__(self, turn):
        for event in turn.events:
            match event:
                case e.NodeAdded(node=spec) | e.NodeChanged(node=spec):
                    self.nodes[spec.id] = spec
                case e.AskAdded(spec=spec):
                    self.specs[spec.key] = spec.constraints
                case e.Allocated(key=key, node=node_id):
                    check = from_scratch(self.nodes, self.placed).node_filter(self.specs[key])
                    assert check(self.nodes[node_id]) is None, event
                    self.placed[key] = (node_id, self.specs[key])
                    self.judged += 1
                case e.AskEnded(key=key):
                    self.placed.pop(key, None)


@pytest.mark.parametrize("seed", range(10))
def test_no_placement_breaks_a_constraint_and_no_ask_is_forgotten(seed, tmp_path):
    chance, cluster = random.Random(seed), generate(seed, nodes=5, running=0, pending=40)
    translator, _, shapes = index(cluster.objects + cluster.pending)
    rules = [translator.constraints(uid(item)) for item in cluster.pending]
    with Log.open(tmp_path, sync=False) as log:
        rig, witness, turns = Rig(log, restarts=False), Witness(), []
        rig.scheduler.on_turn.append(turns.append)
        rig.send(*(replace(each, capacity={"slots": 5}) for each in shapes))
        for step in range(200):
            state, roll, like = rig.scheduler.state, chance.random(), chance.choice(shapes)
            if roll < 0.5 or not state.asks:
                queue = chance.choice(("plain", "plain", "atomic", "owed"))
                command = ask(f"ask-{step}", chance.choice(rules), queue, chance.choice((1, 1, 3)))
            elif roll < 0.9:
                command = c.Release(chance.choice(rig.releasing() or list(state.asks)))
            else:
                command = c.UpdateNode(chance.choice(shapes).id, labels=like.labels, taints=like.taints)
            rig.send(command, wait_ms=chance.choice((0, 0, 3000)))
            while turns:
                witness(turns.pop(0))

            topology, accounts = from_scratch(witness.nodes, witness.placed), rig.scheduler.books.ledgers["default"]
            for key, waiting in state.asks.items():
                if not waiting.node and not waiting.victims:
                    check = topology.node_filter(waiting.spec.constraints)
                    for each in accounts.nodes.by_id.values():
                        roomy = not each.holders and each.free["slots"] >= waiting.spec.resources["slots"]
                        assert not roomy or check(each.spec), f"{key} could run on {each.id} at step {step}"
    assert witness.judged >= 10
