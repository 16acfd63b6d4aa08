"""Small generated workloads, and a way to play them."""

import json
import random
import subprocess
import sys

from muster.events.commands import AddNode
from muster.events.resources import VCORE
from muster.simulate.traces.load import build_workload
from muster.simulate.traces.player import play
from muster.simulate.traces.rows import UNDATED_START, Row, Trace
from muster.store.log import Log


def queues(*leaves, **properties):
    """Keyword names use _ for the dots of a property."""
    named = {name.replace("_", "."): value for name, value in properties.items()}
    root = {"name": "root", "submitacl": "*", "properties": named, "queues": list(leaves or [{"name": "default"}])}
    return json.dumps({"partitions": [{"name": "default", "queues": [root]}]})


def backfilling(mode, *leaves):
    return queues(*leaves, muster_gang_admission="atomic", muster_backfill=mode)


def nodes(*sizes):
    return [AddNode(f"n{number}", {VCORE: 1000 * size}) for number, size in enumerate(sizes)]


def row(name, at, run, members=1, cores=1, limit=0, **others):
    """Times are in seconds."""
    return Row(
        name, UNDATED_START + at * 1000, run * 1000, {VCORE: cores * 1000}, members, limit_ms=limit * 1000, **others
    )


def random_rows(seed, count, most_members, most_cores=1, exact_limits=False, queue_names=("",)):
    chance, at, rows = random.Random(seed), 0, []
    for number in range(count):
        at += chance.choice([0, 5, 20, 60])
        run = chance.choice([10, 30, 100, 400]) + chance.randrange(3) * 10
        limit = run if exact_limits else run * chance.choice([1, 2, 5])
        members, cores = chance.randint(1, most_members), chance.randint(1, most_cores)
        user, queue = f"u{chance.randrange(3)}", chance.choice(queue_names)
        rows.append(row(f"j{number}", at, run, members, cores, limit, user=user, queue=queue))
    return rows


def workload_of(rows, cluster, config=None):
    return build_workload(Trace("test", list(rows)), cluster, config)


def played(folder, rows, cluster, config=None):
    with Log.open(folder, sync=False) as log:
        return play(log, workload_of(rows, cluster, config))


def starts(tally):
    return {name: (job.started - UNDATED_START) // 1000 for name, job in tally.jobs.items() if job.started}


def muster(*arguments):
    return subprocess.run([sys.executable, "-m", "muster", *map(str, arguments)], capture_output=True, text=True)
