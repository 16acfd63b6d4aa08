"""Small random clusters and workloads, each of a kind that tries one of the scheduler's promises."""

from core_rig import config
from muster.actors.engine import Engine
from muster.events import commands as c
from muster.events.constraints import Constraints, Operator, PodSelector, PodTerm, Requirement, Spread
from muster.events.resources import times, total_of
from muster.events.turn import Continuation, Request, Timer
from muster.harness.chaos.forecasts import wrong_estimates
from muster.harness.chaos.oracle import Check, Objection, findings_at_rest, findings_on_event, findings_when_settled
from muster.state.apply import apply_cause, apply_event
from muster.state.model import Cluster

GPU = "nvidia.com/gpu"
ATOMIC = {"muster.gang.admission": "atomic"}
EASY = ATOMIC | {"muster.backfill": "easy"}


class Watched:
    """The real engine, with the oracle looking on. Its manager acknowledges at once, and enforces time limits."""

    def __init__(self, queues, properties):
        self.engine, self.before = Engine(Cluster()), Cluster()
        self.state, self.now = self.engine.state, 1_700_000_000_000
        self.findings, self.events = [], []
        self.send(c.LoadConfig(config(queues, properties=properties)))
        assert self.state.partitions

    def send(self, *commands):
        self._run(Request(commands))

    def wait(self, seconds):
        until = self.now + seconds * 1000
        while True:
            limits = {
                key: ask.placed_at + limit
                for key, ask in self.state.asks.items()
                if ask.node and (limit := self.state.apps[ask.spec.app].spec.time_limit_ms)
            }
            timer = self.engine.next_deadline()
            due = min([until + 1, *limits.values(), until + 1 if timer is None else timer])
            if due > until:
                break
            self.now = max(self.now, due)
            if timer == due:
                self._run(Timer())
            else:
                self.send(c.ReleaseAll(self.state.asks[min(limits, key=limits.get)].spec.app))
        self.now = until

    def nodes(self, capacities, racks=1):
        for number, capacity in enumerate(capacities):
            self.send(c.AddNode(f"n{number}", capacity, {"rack": f"r{number % racks}", "host": f"n{number}"}))

    def job(self, name, queue, need, limit=0, **fields):
        app = c.AddApp(name, f"root.{queue}", "ann", time_limit_ms=limit * 1000)
        self.send(app, c.AddAsk(name, name, need, **fields))

    def gang(self, name, queue, shapes, limit=0, placeholders=True, rules=None, priority=0, **options):
        """`shapes` has the count and the size of each task group."""
        groups = tuple(c.TaskGroup(f"g{n}", count, need) for n, (count, need) in enumerate(shapes))
        gang = c.Gang(total_of(times(g.resources, g.count) for g in groups), True, c.NEVER, groups, **options)
        self.send(c.AddApp(name, f"root.{queue}", "ann", gang=gang, time_limit_ms=limit * 1000))
        self.send(*self.members(name, placeholders, rules, priority))

    def members(self, name, placeholders=False, rules=None, priority=0):
        return [
            c.AddAsk(
                f"{name}-{group.name}-{n}{'p' * placeholders}",
                name,
                group.resources,
                group.name,
                placeholders,
                priority,
                constraints=rules and rules[position],
            )
            for position, group in enumerate(self.state.apps[name].spec.gang.groups)
            for n in range(group.count)
        ]

    def running_gang(self, name, queue, shapes, priority=0):
        self.gang(name, queue, shapes, priority=priority)
        if self.state.apps[name].pending:
            self.send(c.RemoveApp(name))
        else:
            self.send(*self.members(name, priority=priority))

    def check_estimates(self):
        self.findings += wrong_estimates(self.state, self.now)

    def check_settled(self):
        self.wait(120)
        self.findings += findings_when_settled(self.state, self.now)

    def _run(self, cause):
        for _ in range(1000):
            turn = self.engine.turn(self.now, cause)
            self.events += turn.events
            if turn.events or isinstance(cause, Request):
                self.before.seq, self.before.time = turn.seq, turn.time
                for position, event in enumerate(turn.events):
                    self.findings += findings_on_event(self.before, turn.events, position)
                    apply_event(self.before, event, turn)
                apply_cause(self.before, turn)
            if self.engine.unfinished:
                cause = Continuation()
                continue
            self.findings += findings_at_rest(self.state, self.now)
            if not (acks := [c.Confirm(key) for key, ask in self.state.asks.items() if ask.release]):
                return
            cause = Request(tuple(acks))
        raise AssertionError("the scheduler does not come to rest")


def queues(*names, **guarantees):
    return [{"name": name} for name in names] + [
        {"name": name, "resources": {"guaranteed": {GPU: amount}}} for name, amount in guarantees.items()
    ]


def like_gangs(dice):
    cluster = Watched(queues("a", "b"), dice.choice([ATOMIC, EASY]))
    cluster.nodes({GPU: dice.choice([2, 4, 8])} for _ in range(dice.randint(2, 4)))
    for number in range(4):
        cluster.gang(f"g{number}", dice.choice("ab"), [(dice.randint(2, 5), {GPU: dice.randint(1, 3)})], 60)
        cluster.wait(dice.choice([0, 30]))
    cluster.wait(300)
    return cluster


def tight_gang(dice):
    """Its members are cut from the nodes, so it fits, and often in one way only."""
    cluster = Watched(queues("a"), dice.choice([ATOMIC, EASY]))
    sizes = [
        {"vcore": 1000 * dice.randint(1, 8), "memory": dice.randint(1, 8), GPU: dice.choice([0, 0, 1, 2])}
        for _ in range(dice.randint(2, 5))
    ]
    sizes = [{kind: amount for kind, amount in size.items() if amount} for size in sizes]
    homes = [[dice.randrange(len(sizes)) for _ in range(dice.randint(1, 3))] for _ in range(dice.randint(2, 4))]
    cluster.nodes(total_of(sizes[shape] for shape in home) for home in homes)
    counts = [sum(home.count(shape) for home in homes) for shape in range(len(sizes))]
    cluster.gang("gang", "a", [(count, size) for count, size in zip(counts, sizes, strict=True) if count])
    return cluster


def choosy_gang(dice):
    cluster = Watched(queues("a"), ATOMIC)
    cluster.nodes(({GPU: dice.randint(1, 6)} for _ in range(dice.randint(2, 4))), racks=2)

    def rules(role):
        pods = PodSelector(None, (Requirement("role", Operator.IN, (dice.choice(["head", "worker"]),)),))
        key = dice.choice(["host", "rack"])
        kinds = {"affinity": PodTerm(pods, key), "anti_affinity": PodTerm(pods, key), "spread": Spread(pods, key)}
        chosen = dice.sample(sorted(kinds), dice.choice([0, 1, 1, 2]))
        return Constraints("team", (("role", role),), **{kind: (kinds[kind],) for kind in chosen})

    shapes = [(1, {GPU: dice.randint(1, 2)}), (dice.randint(2, 5), {GPU: dice.randint(1, 2)})]
    cluster.gang("gang", "a", shapes, rules=[rules("head"), rules("worker")])
    return cluster


def impossible_first_job(dice):
    cluster = Watched(queues("a", "b"), EASY)
    cluster.nodes({GPU: 8} for _ in range(dice.randint(1, 2)))
    cluster.job("running", "b", {GPU: dice.randint(1, 8)}, 600)
    absent = PodTerm(PodSelector(None, (Requirement("app", Operator.IN, ("cache",)),)), "host")
    cluster.job("lonely", "a", {GPU: 8}, constraints=Constraints("team", affinity=(absent,)))
    cluster.job("small", dice.choice("ab"), {GPU: 1})
    return cluster


def racked_gangs(dice):
    cluster = Watched(queues("a"), ATOMIC)
    cluster.nodes(({GPU: dice.choice([2, 4, 8])} for _ in range(dice.randint(4, 8))), racks=dice.randint(2, 4))
    for number in range(3):
        shapes = [(dice.randint(2, 7), {GPU: 2})]
        cluster.gang(f"g{number}", "a", shapes, same_label="rack", same_label_required=dice.random() < 0.3)
    return cluster


def gang_made_again(dice):
    cluster = Watched(queues("a", "b"), dice.choice([ATOMIC, EASY]))
    cluster.nodes([{GPU: 2}] * 4)
    cluster.running_gang("gang", "a", [(dice.randint(2, 4), {GPU: 2})])
    cluster.send(c.ReleaseAll("gang"))
    for number in range(dice.randint(0, 3)):
        cluster.job(f"rival{number}", "b", {GPU: 2}, 20)
    for member in cluster.members("gang"):
        cluster.send(member)
    cluster.wait(25)
    return cluster


def gang_loses_a_member(dice):
    cluster = Watched(queues("a", "b"), dice.choice([ATOMIC, EASY]))
    count = dice.randint(2, 4)
    cluster.nodes([{GPU: 1}] * count)
    cluster.running_gang("gang", "a", [(count, {GPU: 1})])
    cluster.job("filler", "b", {GPU: 1})
    lost = dice.choice(list(cluster.state.apps["gang"].asks.values()))
    node = cluster.state.nodes[lost.node]
    if dice.random() < 0.5:
        cluster.send(c.RemoveNode(node.id), lost.spec, node)
    else:
        cluster.send(c.UpdateNode(node.id, drained=True), c.Release(lost.spec.key), lost.spec)
        cluster.send(c.UpdateNode(node.id, drained=False))
    return cluster


def stream(dice, names="a", estimates=False):
    """Jobs with honest limits keep coming. Some end early."""
    listed = queues(*names)
    if dice.random() < 0.3:
        listed[0]["resources"] = {"max": {GPU: dice.randint(6, 12)}}
    if len(names) > 1 and dice.random() < 0.3:
        listed[-1]["properties"] = {"muster.backfill": "none"}
    cluster = Watched(listed, ATOMIC | {"muster.backfill": dice.choice(["easy", "easy", "shortest"])})
    cluster.nodes([{GPU: 4}] * dice.randint(2, 4))
    for number in range(20):
        name, queue, limit = f"j{number}", dice.choice(names), dice.choice([40, 90, 200, 500]) + number
        if dice.random() < 0.25:
            cluster.gang(name, queue, [(2, {GPU: dice.randint(2, 3)})], limit, not estimates and dice.random() < 0.5)
        else:
            cluster.job(name, queue, {GPU: dice.choice([1, 1, 2, 3, 4])}, limit)
        if estimates and number % 5 == 4:
            cluster.check_estimates()
        cluster.wait(dice.choice([1, 5, 30]))
        if dice.random() < 0.15 and (running := [ask for ask in cluster.state.asks.values() if ask.node]):
            cluster.send(c.ReleaseAll(dice.choice(running).spec.app))
    cluster.wait(10_000)
    assert not cluster.state.asks
    return cluster


def streams(dice):
    return stream(dice, "abc"[: dice.randint(2, 3)])


def estimated_streams(dice):
    return stream(dice, "abc"[: dice.randint(1, 3)], estimates=True)


def _fill(cluster, dice, queue, priorities):
    for number in range(dice.randint(3, 6)):
        name, priority = f"{queue}{number}", dice.choice(priorities)
        if dice.random() < 0.4:
            cluster.running_gang(name, queue, [(2, {GPU: dice.randint(1, 3)})], priority)
        else:
            rare = {"preempt_self": dice.random() > 0.1, "originator": dice.random() < 0.1}
            cluster.job(name, queue, {GPU: dice.randint(1, 3)}, priority=priority, preempt_other=False, **rare)
            if cluster.state.apps[name].pending:
                cluster.send(c.RemoveApp(name))
        cluster.wait(dice.choice([10, 300, 5000]))


def urgent_job(dice):
    victims = {"muster.preemption.victims": dice.choice(["gang", "allocation"])}
    cluster = Watched(queues("a"), EASY | victims | {"muster.preemption.within": "priority"})
    cluster.nodes([{GPU: 4}] * dice.randint(2, 4), racks=2)
    _fill(cluster, dice, "a", dice.choice([[0], [1, 50]]))
    if dice.random() < 0.5:
        cluster.job("urgent", "a", {GPU: dice.randint(2, 4)}, priority=100)
    else:
        rack = {"same_label": "rack", "same_label_required": True} if dice.random() < 0.5 else {}
        cluster.gang("urgent", "a", [(2, {GPU: dice.randint(2, 4)})], priority=100, **rack)
    cluster.check_settled()
    return cluster


def borrowed_guarantee(dice):
    cluster = Watched(queues(a=dice.randint(3, 6), b=6), EASY | {"muster.preemption.victims": "gang"})
    cluster.nodes([{GPU: 4}] * 3)
    cluster.running_gang("borrower", "a", [(dice.randint(2, 5), {GPU: 2})])
    _fill(cluster, dice, "a", [0])
    cluster.gang("owner", "b", [(2, {GPU: dice.randint(1, 3)})])
    cluster.check_settled()
    return cluster


def gangs_that_restart(dice):
    """Each has a guarantee, they do not fit together, and a manager restarts either when it loses a member."""
    size = dice.choice([4, 6, 8])
    kind = {"muster.preemption.victims": "gang"}
    cluster = Watched(queues(a=size // 2, b=size // 2), dice.choice([{}, {}, ATOMIC, kind, EASY | kind]))
    cluster.nodes([{GPU: 2}] * (size // 2))
    shapes = {name: [(dice.randint(size // 2 + 1, size), {GPU: 1})] for name in "ab"}
    evicted = set(shapes)
    for _ in range(20):
        for name in sorted(evicted):
            cluster.send(c.RemoveApp(name))
            cluster.gang(name, name, shapes[name])
            cluster.send(*cluster.members(name))
        seen = len(cluster.events)
        cluster.wait(60)
        evicted = {event.app for event in cluster.events[seen:] if getattr(event, "reason", "") is c.Reason.PREEMPTED}
    if evicted:
        cluster.findings.append(Objection(Check.EVICTIONS_STOP, f"{sorted(evicted)} lost members in the 20th round"))
    return cluster


KINDS = [
    *(like_gangs, tight_gang, choosy_gang, impossible_first_job, racked_gangs, gang_made_again, gang_loses_a_member),
    *(stream, streams, estimated_streams, urgent_job, borrowed_guarantee, gangs_that_restart),
]
