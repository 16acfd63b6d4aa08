"""The manager on the real scheduler and log, with the test in place of the watches, the writer and the clock."""

import asyncio
import json

from muster import Debugger
from muster.actors.audit import check_invariants
from muster.actors.scheduler import Scheduler
from muster.events.commands import BeginReconcile, LoadConfig
from muster.events.durations import format_time
from muster.managers.kubernetes.announcer import Announcer
from muster.managers.kubernetes.cache import Cache
from muster.managers.kubernetes.devices.objects import CLAIMS, CLASSES, SLICES, TAINT_RULES
from muster.managers.kubernetes.gangs import Slot
from muster.managers.kubernetes.placeholders import placeholder_pod
from muster.managers.kubernetes.pod_status import Survey
from muster.managers.kubernetes.recorder import EventRecorder
from muster.managers.kubernetes.reports import Reports
from muster.managers.kubernetes.sync import Sync
from muster.service.manager_port import ManagerPort
from muster.service.view import View

from .objects import queues

START = 1_700_000_000_000
OPEN = queues("default", create=True)
WATCHED_AS = {"DeviceClass": CLASSES, "ResourceSlice": SLICES, "ResourceClaim": CLAIMS, "DeviceTaintRule": TAINT_RULES}


class Rig:
    """It stands for the service's runtime and follower, and notes the keys that would go to the writer."""

    def __init__(self, log, config):
        self.log, self.scheduler, self.time = log, Scheduler(log), START
        self.objects, self.written, self.during_submit = {}, [], None
        self.port, self.trials = ManagerPort(self, self), 0
        self.forget()
        self.scheduler.submit([LoadConfig(config)], self.time)

    def forget(self, shadow=False):
        """As a new process on the same log, which has listed the cluster and is yet to `start`."""
        self.cache, self.written = Cache(["muster"], self.now), []
        announcer = Announcer(self.cache, EventRecorder(None, "test"))
        self.sync = Sync(self.port, self.cache, announcer, None if shadow else self, reads_queues=False)
        self.scheduler.submit([BeginReconcile()], self.time)
        self.put(*self.objects.values())

    state = property(lambda self: self.scheduler.state)
    books = property(lambda self: self.scheduler.books)

    def now(self):
        return self.time

    def add(self, key):
        self.written.append(key)

    async def submit(self, commands, request_id="", *, wait=False):
        if self.during_submit:
            self.during_submit, meanwhile = None, self.during_submit
            meanwhile()
        reply = self.scheduler.submit(commands, self.time)
        self.wait(0)
        return reply

    async def run(self, read, *args):
        self.trials += 1
        return read(View(self.log, self.state), *args)

    def wait(self, seconds):
        self.time += seconds * 1000
        self.scheduler.advance(self.time)
        self.sync.notify(self.scheduler.commit())

    def put(self, *items, age=0):
        for item in items:
            meta = item["metadata"]
            meta.setdefault("uid", meta["name"])
            meta.setdefault("creationTimestamp", format_time(self.time - age * 1000))
            self.objects[meta["name"]] = item
            self.cache.put(WATCHED_AS.get(item["kind"], item["kind"]), json.dumps(item).encode())

    def change(self, name, part, **fields):
        self.objects[name].setdefault(part, {}).update(fields)
        self.put(self.objects[name])

    def drop(self, name):
        item = self.objects.pop(name)
        self.cache.drop(WATCHED_AS.get(item["kind"], item["kind"]), item["metadata"].get("namespace", ""), name)

    def start(self):
        asyncio.run(self.sync.reconcile())
        self.settle()

    def settle(self):
        for _ in range(10):
            self.cache.changed.clear()
            asyncio.run(self.sync.look())
            if not self.cache.changed.is_set():
                check_invariants(self.scheduler)
                assert Reports(self.cache, self.state).unmarked() == []
                return
        raise AssertionError("it does not settle")

    def make_placeholders(self):
        slots = dict.fromkeys(key for key in self.written if isinstance(key, Slot))
        self.written.clear()
        for slot in slots:
            first = self.cache.pods[slot.owner]
            made = placeholder_pod(slot.name, first, first.gang, first.gang.groups[0], self.cache.settings)
            made["metadata"]["uid"] = f"{slot.name}@{self.state.seq}"
            self.put(made)
        self.settle()
        return [slot.name for slot in slots]

    def bind_all(self):
        for ask in list(self.state.asks.values()):
            if ask.node and (found := self.cache.pods.get(ask.spec.key)):
                self.change(found.name, "spec", nodeName=ask.node)
        self.settle()

    def why(self, name):
        with Debugger.open(self.log.folder) as debugger:
            return debugger.why(name)

    def to_be_deleted(self):
        return sorted(self.cache.pods[key].name for key, ask in self.state.asks.items() if ask.release)

    def helped_by_a_node(self):
        survey = Survey(self.port, asyncio.run(self.port.asks_wanting_nodes()))
        statuses = {pod.name: survey.status(pod) for pod in map(self.cache.pods.get, self.cache.unbound)}
        return sorted(name for name, status in statuses.items() if status and status.unschedulable)
