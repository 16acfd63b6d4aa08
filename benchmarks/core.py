"""The scheduler's speed, growth, recovery and disk use, through the real actors and a synced log.

    python benchmarks/core.py [CASE...]

Each case runs in a process of its own, so that its peak memory is its own.
"""

import gc
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from muster.actors.recovery import read_turns
from muster.actors.scheduler import Scheduler
from muster.events import commands as c
from muster.events.events import Allocated, ReleaseRequested
from muster.state.apply import apply_turn
from muster.state.model import Cluster
from muster.store.log import Log

GIB = 2**30
DEFAULTS = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}  # Those of `muster serve`.
START = 1_767_225_600_000


def size(cores, gib, **more):
    return {"vcore": int(cores * 1000), "memory": int(gib * GIB), **more}


MIXED = [size(1, 2), size(1, 8), size(2, 4), size(2, 8), size(4, 8)]


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.log = Log.open(folder)
        self.scheduler = Scheduler(self.log)
        self.now = START
        self.seconds = self.cpu_seconds = 0.0
        self.allocations = 0

    def configure(self, queues, limits=(), properties=None, **partition):
        root = {"name": "root", "submitacl": "*", "queues": queues, "limits": limits, "properties": properties or {}}
        self.send([c.LoadConfig(json.dumps({"partitions": [{"name": "default", "queues": [root], **partition}]}))])

    def nodes(self, count, capacity=None, prefix="node"):
        self.send([c.AddNode(f"{prefix}{n}", capacity or size(32, 128)) for n in range(count)])

    def send(self, commands, timed=False, after_ms=0):
        began, cpu_began = time.perf_counter(), time.process_time()
        self.now += after_ms
        assert not self.scheduler.submit(commands, self.now).rejected
        self.scheduler.advance(self.now)
        notices = self.scheduler.commit()
        if timed:
            self.seconds += time.perf_counter() - began
            self.cpu_seconds += time.process_time() - cpu_began
            self.allocations += sum(type(notice) is Allocated for notice in notices)
        return notices


def teams(bench, scale=1, properties=None):
    """200 teams in 10 departments, with a limit on each user."""
    leaves = [{"name": f"t{n}", "resources": {"guaranteed": {"vcore": 20 + n}}} for n in range(20)]
    parents = [
        {"name": f"d{n}", "resources": {"guaranteed": {"vcore": 1000 + 50 * n}}, "queues": leaves} for n in range(10)
    ]
    bench.configure(parents, [{"users": ["*"], "maxresources": {"vcore": 2000 * scale}}], properties)
    bench.nodes(2000 * scale)


def team_apps(numbers, prefix="app", limits=False):
    queues = {n: f"root.d{n % 10}.t{n // 10 % 20}" for n in numbers}
    return [c.AddApp(f"{prefix}{n}", queues[n], f"user{n % 300}", time_limit_ms=limits * limit(n)) for n in numbers]


def limit(number):
    return 600_000 * (1 + number % 12)


def team_asks(numbers):
    return [c.AddAsk(f"ask{n}-{i}", f"app{n}", MIXED[n * 7 // 3 % 5]) for n in numbers for i in range(4)]


def tenants(bench, scale=1, properties=None):
    """5,000 applications of 4 asks in 200 queues, on 2,000 nodes"""
    teams(bench, scale, properties)
    bench.send(team_apps(range(5000 * scale), limits=properties is DEFAULTS), timed=True)
    bench.send(team_asks(range(5000 * scale)), timed=True)


def tenants_fair_share(bench):
    """the same, with queues and users ordered by a half-life of 7d"""
    tenants(bench, properties={"muster.fairshare.halflife": "7d"})


def tenants_by_default(bench):
    """the same, with atomic gangs, backfill and time limits"""
    tenants(bench, properties=DEFAULTS)


def gangs(bench, properties=None):
    """500 gangs of 16 on 1,000 nodes: placeholders, swaps and confirmations"""
    bench.configure([{"name": f"q{n}"} for n in range(10)], properties=properties)
    bench.nodes(1000)
    gang, need = c.Gang(size(32, 64), hard=True), size(2, 4)
    apps = (
        c.AddApp(f"g{n}", f"root.q{n % 10}", "ann", gang=gang, time_limit_ms=limit(n) * bool(properties))
        for n in range(500)
    )
    bench.send(list(apps), timed=True)
    for kind in "placeholder", "member":
        asks = (c.AddAsk(f"{kind}{n}", f"g{n // 16}", need, "w", kind == "placeholder") for n in range(8000))
        bench.send(list(asks), timed=True)
    bench.send([c.Confirm(f"placeholder{n}") for n in range(8000)], timed=True)


def gangs_by_default(bench):
    """the same, with atomic gangs, backfill and time limits"""
    gangs(bench, DEFAULTS)


def tenants_x10(bench):
    """ten times the tenants"""
    tenants(bench, 10)


def distinct_sizes(bench):
    """20,000 asks, each a different size"""
    bench.configure([{"name": "a"}, {"name": "b"}])
    bench.nodes(2000)
    bench.send([c.AddApp(name, f"root.{name}", "ann") for name in "ab"])
    shapes = (size(0.5 + n * 7919 % 3000 / 1000, 1 + n * 104729 % 9973 / 1000) for n in range(20_000))
    bench.send([c.AddAsk(f"k{n}", "ab"[n % 2], shape) for n, shape in enumerate(shapes)], timed=True)


def binpacking_nearly_full(bench):
    """10,000 asks of 100 sizes, binpacked into the last tenth of 5,000 nodes"""
    bench.configure([{"name": "a"}], nodesortpolicy={"type": "binpacking"})
    bench.nodes(5000)
    # Half of the full nodes have cores left and half have memory, so neither type alone rules a node out.
    taken = [size(32, 100) if n % 2 else size(25, 128) for n in range(4500)]
    bench.send([c.AddForeign(f"f{n}", f"node{n}", shape) for n, shape in enumerate(taken)])
    bench.send([c.AddApp("job", "root.a", "ann")])
    bench.send([c.AddAsk(f"k{n}", "job", size(1 + n % 100 / 200, 4)) for n in range(10_000)], timed=True)


def past_blocked_gpus(bench):
    """the tenants' asks, in 50 requests, past 50,000 older GPU asks that fit no node"""
    teams(bench)
    bench.nodes(100, size(32, 128, gpu=4), "gpu")
    bench.send(team_apps(range(5000), "wide"))
    bench.send([c.AddAsk(f"g{n}-{i}", f"wide{n}", size(1, 1, gpu=8)) for n in range(5000) for i in range(10)])
    bench.send([], after_ms=3000)
    for first in range(0, 5000, 100):
        numbers = range(first, first + 100)
        bench.send([*team_apps(numbers), *team_asks(numbers)], timed=True, after_ms=10)


def fair_queue(bench):
    """5,000 applications of 4 asks in one fair queue"""
    bench.configure([{"name": "a", "properties": {"application.sort.policy": "fair"}}])
    bench.nodes(2000)
    bench.send([c.AddApp(f"app{n}", "root.a", "ann") for n in range(5000)], timed=True)
    bench.send(team_asks(range(5000)), timed=True)


def quota_backlog(bench):
    """300 single releases in a queue at its max, with 10,000 asks waiting"""
    bench.configure([{"name": "a", "resources": {"max": {"vcore": 1000}}}])
    bench.nodes(1000)
    bench.send([c.AddApp(f"app{n}", "root.a", "ann") for n in range(2200)])
    bench.send([c.AddAsk(f"k{n}", f"app{n // 5}", size(1, 1)) for n in range(11_000)])
    for n in range(300):
        bench.send([c.Release(f"k{n}")], timed=True, after_ms=10)


def planned_backlog(bench):
    """300 single releases on 1,000 full nodes under EASY backfill, with 2,000 gangs of 1 to 4 waiting"""
    properties = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}
    bench.configure([{"name": f"q{n}", "properties": properties} for n in range(20)])
    bench.nodes(1000)
    member = size(8, 32)
    bench.send([c.AddApp("old", "root.q0", "ann", time_limit_ms=3_600_000)])
    bench.send([c.AddAsk(f"old{n}", "old", member) for n in range(4000)])
    for n in range(2000):
        count = 4 - n // 20 % 4
        gang = c.Gang(size(8 * count, 32 * count), timeout_ms=c.NEVER)
        app = c.AddApp(f"g{n}", f"root.q{n % 20}", "bob", gang=gang, time_limit_ms=(1 + n % 9) * 600_000)
        bench.scheduler.submit([app, *(c.AddAsk(f"g{n}-{i}", app.id, member, "w", True) for i in range(count))], START)
    bench.send([])
    for n in range(300):
        bench.send([c.Release(f"old{n}")], timed=True, after_ms=10)


def preemption(bench):
    """1,000 asks that each preempt two allocations, on 5,000 full nodes"""
    bench.configure([{"name": "a", "resources": {"guaranteed": {"vcore": 16_000}}}, {"name": "b"}])
    bench.nodes(5000)
    bench.send([c.AddApp(name, f"root.{name}", "ann") for name in "ab"])
    bench.send([c.AddAsk(f"old{n}", "b", size(8, 16)) for n in range(20_000)])
    bench.send([c.AddAsk(f"new{n}", "a", size(16, 16)) for n in range(1000)], timed=True)
    notices = bench.send([], timed=True, after_ms=30_000)
    bench.send([c.Confirm(notice.key) for notice in notices if type(notice) is ReleaseRequested], timed=True)


def come_and_go(bench):
    """100,000 applications of one ask come and go, 100 a second"""
    teams(bench)
    for first in range(0, 100_000, 100):
        numbers = range(first, first + 100)
        asks = [c.AddAsk(f"k{n}", f"app{n}", MIXED[n % 5]) for n in numbers]
        ending = [c.Release(f"k{n - 1000}") for n in numbers]
        bench.send([*team_apps(numbers), *asks, *ending], timed=True, after_ms=1000)


def disk(bench):
    """bytes on disk for a tenants ask's whole life, each application and each release a request of its own"""
    teams(bench)
    before = bench.log.size_bytes
    requests = [[*team_apps([n]), *team_asks([n])] for n in range(5000)]
    requests += [[c.Release(ask.key)] for ask in team_asks(range(5000))]
    for request in requests:
        bench.scheduler.submit(request, bench.now)
    bench.send([], after_ms=31_000)
    return {"bytes_an_ask": round((bench.log.size_bytes - before) / 20_000)}


def recovery(bench):
    """a new process recovers 100,000 live allocations from a snapshot and the longest tail, and places an ask"""
    teams(bench, 5)
    for first in range(0, 25_000, 500):
        bench.send([*team_apps(range(first, first + 500)), *team_asks(range(first, first + 500))])
    bench.scheduler.snapshot()
    for first in range(0, 8000, 500):
        asks = team_asks(range(first, first + 500))
        bench.send([command for ask in asks for command in (c.Release(ask.key), ask)])
    bench.log.close()
    began = time.perf_counter()
    subprocess.run([sys.executable, __file__, "--recover", str(bench.folder)], check=True)
    recovered = time.perf_counter() - began
    del bench.scheduler
    gc.collect()
    with Log.read(bench.folder) as log:
        state, events, began = Cluster(), 0, time.perf_counter()
        for turn in read_turns(log):
            apply_turn(state, turn)
            events += len(turn.events)
    return {"recovery_seconds": round(recovered, 2), "replayed_a_second": round(events / (time.perf_counter() - began))}


def recover(folder):
    bench = Bench(Path(folder))
    state = bench.scheduler.state
    assert len(state.asks) == 100_000
    bench.send([c.BeginReconcile(), c.EndReconcile(tuple(state.nodes), tuple(state.apps), tuple(state.asks))])
    bench.send([c.AddAsk("next", "app0", size(1, 1))], timed=True)
    assert bench.allocations == 1
    os._exit(0)  # Freeing the state is no part of scheduling again.


CASES = [
    tenants,
    tenants_fair_share,
    tenants_by_default,
    gangs,
    gangs_by_default,
    tenants_x10,
    distinct_sizes,
    binpacking_nearly_full,
    past_blocked_gpus,
    fair_queue,
    quota_backlog,
    planned_backlog,
    preemption,
    come_and_go,
    disk,
    recovery,
]


def run(case):
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        figures = case(bench) or {
            "seconds": round(bench.seconds, 2),
            "cpu_seconds": round(bench.cpu_seconds, 2),
            "allocations": bench.allocations,
            "a_second": round(bench.allocations / bench.seconds),
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }
    print(f"{case.__name__}: {case.__doc__}\n    " + ", ".join(f"{name} {value:,}" for name, value in figures.items()))


def main():
    by_name = {case.__name__: case for case in CASES}
    gc.set_threshold(500_000)  # As in `muster simulate`.
    match sys.argv[1:]:
        case ["--recover", folder]:
            recover(folder)
        case [name] if name in by_name:
            run(by_name[name])
        case names if set(names) <= set(by_name):
            for name in names or by_name:
                subprocess.run([sys.executable, __file__, name], check=True)
        case _:
            sys.exit(f"the cases are {', '.join(by_name)}")


if __name__ == "__main__":
    main()
