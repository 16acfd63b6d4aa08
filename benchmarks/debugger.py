"""How long `why`, `state` and `history` take on a large log, and what a reader costs the writer.

    python benchmarks/debugger.py [--events 5000000] [--nodes 1000] [--data DIR]

The real scheduler writes the log: a full cluster with a backlog, in which jobs of eight asks come and go, and one
job lives from start to end. Each command is timed as a whole process, at random moments and at the worst ones, just
before a snapshot. With --data, the log is kept there and used again.

The commands run from compiled bytecode, as those of an installed package do.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from muster.actors.recovery import load_state
from muster.actors.scheduler import Scheduler
from muster.events import commands as c
from muster.events.events import Allocated
from muster.store.folder import Folder
from muster.store.log import Log

QUEUES, ASKS_PER_JOB, CORES = 20, 8, 16
BEGINNING = 1_767_225_600_000
TASK = {"vcore": 1000, "memory": 4 << 30}
LONG_LIVED = "long-lived"


def config(nodes):
    most = {"vcore": str(max(ASKS_PER_JOB, nodes * CORES * 3 // (2 * QUEUES)))}
    queues = [{"name": f"q{number}", "resources": {"max": most}} for number in range(QUEUES)]
    return json.dumps(
        {"partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": queues}]}]}
    )


def write_log(folder, events, nodes, sync=False):
    """Returns the seconds that it took."""
    dice, running, count = random.Random(0), deque(), 0

    def note(turn):
        nonlocal count
        count += len(turn.events)
        running.extend(e.key for e in turn.events if type(e) is Allocated and e.app != LONG_LIVED)

    began = time.perf_counter()
    with Log.open(folder, sync=sync) as log:
        scheduler, now = Scheduler(log), BEGINNING
        scheduler.on_turn.append(note)
        capacity = {kind: amount * CORES for kind, amount in TASK.items()}
        scheduler.submit([c.LoadConfig(config(nodes)), *(c.AddNode(f"node-{n}", capacity) for n in range(nodes))], now)
        scheduler.submit([c.AddApp(LONG_LIVED, "root.q0", "ann"), c.AddAsk("driver", LONG_LIVED, TASK)], now)
        for number in itertools.count():
            if count >= events:
                break
            now += 500
            job = f"job-{number}"
            asks = [c.AddAsk(f"{job}-{rank}", job, TASK) for rank in range(ASKS_PER_JOB)]
            scheduler.submit([c.AddApp(job, f"root.q{dice.randrange(QUEUES)}", f"user-{number % 50}"), *asks], now)
            if len(scheduler.state.asks) > nodes * CORES * 5 // 4:
                for _ in range(ASKS_PER_JOB):  # Each in a turn of its own, as tasks end in life.
                    scheduler.submit([c.Release(running.popleft())], now)
            if number % 100 == 0:
                key = f"executor-{number}"
                scheduler.submit([c.Release(f"executor-{number - 100}"), c.AddAsk(key, LONG_LIVED, TASK)], now)
            scheduler.advance(now)
            if number % 20 == 0:
                scheduler.commit()
        scheduler.commit()
    return time.perf_counter() - began


def muster(*args):
    """Seconds by the clock, and of processor time."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, "-m", "muster", *map(str, args)], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compile_commands(cache, folder):
    """A checkout may have no bytecode, or stale bytecode that Python is told not to replace."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(cache)
    for args in ("why", LONG_LIVED), ("state",), ("history", LONG_LIVED):
        muster(*args, "--at", 10, "--data", folder)


def time_commands(folder, samples):
    dice, seconds = random.Random(1), {}
    with Log.read(folder) as log:
        snapshots = log.snapshots.seqs()
        worst = [seq - 1 for seq in dice.sample(snapshots, min(samples, len(snapshots)))]
        moments = [*worst, *(dice.randint(10, log.head) for _ in range(samples)), log.head]
        for seq in moments:
            state = load_state(log, seq)
            waiting = [name for name, app in state.apps.items() if app.pending] or [LONG_LIVED]
            for label, args in {
                "why": ("why", waiting[-1]),
                "state": ("state",),
                "history of a waiting job": ("history", waiting[0]),
                "history of the first job": ("history", "job-0"),
                "history of a job as long as the log": ("history", LONG_LIVED),
            }.items():
                seconds.setdefault(label, []).append(muster(*args, "--at", seq, "--data", folder))
        print(f"{log.head:,} turns, {log.size_bytes >> 20} MiB, {len(snapshots)} snapshots; {len(moments)} moments")
        print(f"at the end: {len(state.nodes):,} nodes, {len(state.asks):,} asks, {len(state.apps):,} applications")
    for label, pairs in seconds.items():
        wall, cpu = zip(*pairs, strict=True)
        print(f"{label:<38} median {statistics.median(wall):.2f} s, worst {max(wall):.2f} s ({max(cpu):.2f} s of CPU)")


def keep_reading(folder, done):
    """One reader that is stuck, as under a pager, and one that asks as fast as it can."""
    command = [sys.executable, "-m", "muster"]
    while subprocess.run([*command, "state", "--data", folder], capture_output=True).returncode and not done.wait(0.2):
        pass
    with subprocess.Popen([*command, "log", "--follow", "--data", folder], stdout=subprocess.PIPE) as stuck:
        while not done.is_set():
            muster("why", LONG_LIVED, "--data", folder)
        stuck.kill()


def time_writer(scratch, events, nodes):
    alone = write_log(scratch / "alone", events, nodes, sync=True)
    context = multiprocessing.get_context("spawn")
    done = context.Event()
    reader = context.Process(target=keep_reading, args=(scratch / "read", done))
    reader.start()
    try:
        beside = write_log(scratch / "read", events, nodes, sync=True)
    finally:
        done.set()
        reader.join()
    if reader.exitcode:
        sys.exit("the reader failed")
    sizes = [Folder(scratch / name).data_file.stat().st_size for name in ("alone", "read")]
    print(f"writing {events:,} events: {alone:.1f} s alone, {beside:.1f} s beside readers")
    print(f"the log's file: {sizes[0]:,} bytes alone, {sizes[1]:,} beside readers")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--samples", type=int, default=5, help="moments of each kind")
    parser.add_argument("--writer-events", type=int, default=500_000, help="0 leaves that part out")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="muster-debugger-") as scratch:
        folder = options.data or Path(scratch, "log")
        if not Folder(folder).has_held_a_log():
            print(
                f"wrote {options.events:,} events in {write_log(folder, options.events, options.nodes):.0f} s",
                flush=True,
            )
        compile_commands(Path(scratch, "bytecode"), folder)
        time_commands(folder, options.samples)
        if options.writer_events:
            time_writer(Path(scratch), options.writer_events, options.nodes)


if __name__ == "__main__":
    main()
