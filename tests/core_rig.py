"""A scheduler on a real log and a virtual clock, checked after every request."""

import json

from muster.actors.audit import check_invariants
from muster.actors.recovery import load_state
from muster.actors.scheduler import Scheduler
from muster.events import commands as c
from muster.state.invariants import TurnChecker
from muster.state.snapshot import encode_state
from muster.store.log import Log


def config(queues, **root):
    root = {"name": "root", "submitacl": "*", "queues": queues, **root}
    return json.dumps({"partitions": [{"name": "default", "queues": [root]}]})


def cores(count):
    return {"vcore": 1000 * count}


class Rig:
    def __init__(self, folder, text):
        self.log = Log.open(folder, sync=False)
        self.now = 1_700_000_000_000
        self.notices = []
        self.crash()
        self.send(c.LoadConfig(text))

    def crash(self):
        """Lose all memory."""
        self.scheduler = Scheduler(self.log)
        self.scheduler.on_turn.append(TurnChecker(load_state(self.log)).apply)

    @property
    def state(self):
        return self.scheduler.state

    def send(self, *commands, request_id=""):
        reply = self.scheduler.submit(commands, self.now, request_id)
        self.wait(0)
        return reply

    def wait(self, seconds):
        self.now += int(seconds * 1000)
        self.scheduler.advance(self.now)
        self.notices += self.scheduler.commit()
        check_invariants(self.scheduler)

    def restart(self):
        before = encode_state(self.state)
        self.crash()
        self.wait(0)
        assert encode_state(self.state) == before

    def nodes(self, count, size, **labels):
        self.send(*(c.AddNode(f"n{n}", cores(size), {k: v[n] for k, v in labels.items()}) for n in range(count)))

    def gang(self, name, queue, count, size, priority=0, **options):
        gang = c.Gang(cores(count * size), groups=(c.TaskGroup("w", count, cores(size)),), **options)
        asks = (c.AddAsk(f"{name}-p{n}", name, cores(size), "w", True, priority) for n in range(count))
        self.send(c.AddApp(name, queue, "ann", gang=gang), *asks)

    def run_gang(self, name, queue, count, size, extra=0, priority=0):
        self.gang(name, queue, count, size, priority)
        self.send(*(c.AddAsk(f"{name}-{n}", name, cores(size), "w", priority=priority) for n in range(count + extra)))
        self.confirm()

    def confirm(self, *keys):
        self.send(*(c.Confirm(key) for key in keys or self.releasing()))

    def releasing(self):
        return sorted(key for key, ask in self.state.asks.items() if ask.release is not None)

    def placed(self, app):
        return sorted(ask.node for ask in self.state.apps[app].asks.values() if ask.node)
