"""A real gRPC client and the real service, on one loop that the test turns, with a clock that the test sets."""

import asyncio
import contextlib
import itertools

import aiohttp
import grpc
from muster.actors.scheduler import Scheduler
from muster.config import YUNIKORN_DEFAULT
from muster.events import commands as c
from muster.managers.grpc import si
from muster.managers.grpc.manager import GrpcManager, GrpcOptions
from muster.service import operator_api
from muster.service.access import Access
from muster.service.app import make_app
from muster.service.listeners import serving, tcp_listener
from muster.service.runtime import Runtime
from muster.service.web import RUNTIME
from muster.simulate.scenario.player import START
from muster.store.log import Log

RM = "rm"
TOKEN = "the-operator's-token"
PATIENCE_SECONDS = 60
KINDS = ("UpdateNode", "UpdateApplication", "UpdateAllocation")


class Alarms:
    """Stands in for both the service's clock and the quiet period's."""

    def __init__(self):
        self.time = START
        self._set = {}

    def now(self):
        return self.time

    def call_at(self, when, callback):
        alarm = asyncio.get_running_loop().create_future()
        self._set[alarm] = callback
        return alarm

    def ring(self):
        ringing, self._set = self._set, {}
        callbacks = [callback for alarm, callback in ringing.items() if not alarm.cancelled()]
        for callback in callbacks:
            callback()
        return bool(callbacks)


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.clock = Alarms()
        self.marks = itertools.count()

    async def start(self):
        stack = self._stack = contextlib.AsyncExitStack()
        self.scheduler = Scheduler(stack.enter_context(Log.open(self.folder, sync=False)), snapshots=False)
        config = [] if self.state.partitions else [c.LoadConfig(YUNIKORN_DEFAULT)]
        self.scheduler.submit([c.BeginReconcile(), *config], self.clock.now())
        self.scheduler.commit()
        runtime, self.quiet = Runtime(self.scheduler, self.clock), Alarms()
        self.manager = GrpcManager(GrpcOptions(port=0), self.quiet.call_at)
        runtime.on_commit.append(lambda commit: self.manager.notify(commit.notices))
        for work in (runtime.run(), self.manager.run(runtime)):
            stack.push_async_callback(_stop, asyncio.create_task(work))
        app = make_app(self.folder, None, Access(TOKEN), [operator_api.routes])
        app[RUNTIME] = runtime
        self._http = stack.enter_context(tcp_listener("127.0.0.1", 0))
        await stack.enter_async_context(serving(app, [self._http]))
        await until(lambda: self.manager.address)
        self.stub = si.SchedulerStub(await stack.enter_async_context(grpc.aio.insecure_channel(self.manager.address)))
        self.streams = {}

    async def stop(self):
        await self._stack.aclose()

    @property
    def state(self):
        return self.scheduler.state

    async def register(self, **fields):
        await self.stub.RegisterResourceManager(si.RegisterResourceManagerRequest(**{"rmID": RM, **fields}))
        self.streams = {kind: getattr(self.stub, kind)() for kind in KINDS}

    async def fall_quiet(self):
        heard = await self.hear()
        assert self.quiet.ring()
        await until(lambda: not self.state.reconciling)
        return heard + await self.hear()

    async def reload(self, text):
        """The refusal, if there is one."""
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session:
            response = await session.put(f"{self._http.url}/muster/v1/config", json={"text": text})
            assert response.status in (200, 400)
            return (await response.json()).get("error")

    async def pass_time(self, until_ms):
        while (deadline := self.scheduler.next_deadline()) is not None and deadline <= until_ms:
            self.clock.time = max(self.clock.time, deadline)
            self.clock.ring()
            await asyncio.sleep(0)
        self.clock.time = until_ms

    async def send(self, *commands):
        """Returns all that is heard up to their answers."""
        heard = []
        for kind, batch in itertools.groupby(map(encode, commands), key=lambda pair: pair[0]):
            await self.streams[kind].write(merged(request for _, request in batch))
            heard += await self.hear_on(kind)
        return heard + await self.hear()

    async def hear(self):
        await self.pass_time(self.clock.time)
        return [item for items in await asyncio.gather(*map(self.hear_on, KINDS)) for item in items]

    async def hear_on(self, kind):
        """(field, item) pairs. Responses are not paired with requests, so one that must be rejected marks the end."""
        mark = f"mark-{next(self.marks)}"
        markers = {
            "UpdateNode": c.AddNode(mark, {}, partition="nowhere"),
            "UpdateApplication": c.AddApp(mark, partition="nowhere"),
            "UpdateAllocation": c.AddAsk(mark, "", {}),
        }
        await self.streams[kind].write(encode(markers[kind])[1])
        heard, marked = [], False
        while not marked:
            for field, items in (await self.streams[kind].read()).ListFields():
                marked |= any(name_of(item) == mark for item in items)
                heard += [(field.name, item) for item in items if not name_of(item).startswith("mark-")]
        return heard


async def _stop(task):
    task.cancel()
    await asyncio.wait([task])


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.001)


def name_of(item):
    return next(getattr(item, field) for field in ("allocationKey", "applicationID", "nodeID") if hasattr(item, field))


def merged(requests):
    first, *others = requests
    for other in others:
        first.MergeFrom(other)
    return first


def encode(command):
    """The stream that carries a command, and its request."""
    match command:
        case c.AddNode(name, capacity, labels):
            attributes = {**labels, "si/node-partition": command.partition}
            action = "CREATE_DRAIN" if command.drained else "CREATE"
            return _node(name, action, attributes=attributes, schedulableResource=si.resource(capacity))
        case c.UpdateNode(name, capacity) if capacity is not None:
            return _node(name, "UPDATE", schedulableResource=si.resource(capacity))
        case c.UpdateNode(name):
            return _node(name, "DRAIN_NODE" if command.drained else "DRAIN_TO_SCHEDULABLE")
        case c.RemoveNode(name):
            return _node(name, "DECOMISSION")
        case c.AddApp():
            return "UpdateApplication", si.ApplicationRequest(rmID=RM, new=[_application(command)])
        case c.RemoveApp(name):
            return "UpdateApplication", si.ApplicationRequest(rmID=RM, remove=[{"applicationID": name}])
        case c.AddAsk() | c.AddForeign():
            return "UpdateAllocation", si.AllocationRequest(rmID=RM, allocations=[_allocation(command)])
        case c.Release(key):
            return _release(allocationKey=key, terminationType="STOPPED_BY_RM")
        case c.ReleaseAll(app):
            return _release(applicationID=app, terminationType="STOPPED_BY_RM")
        case c.Confirm(key):
            return _release(allocationKey=key, terminationType=command.reason.value)
        case c.ReturnAsk(key):
            return _release(allocationKey=key, terminationType="SCHEDULING_FAILED_ON_RM")
    raise AssertionError(f"gRPC cannot carry {command}")


def _node(name, action, **fields):
    return "UpdateNode", si.NodeRequest(rmID=RM, nodes=[{"nodeID": name, "action": action, **fields}])


def _release(**fields):
    return "UpdateAllocation", si.AllocationRequest(rmID=RM, releases={"allocationsToRelease": [fields]})


def _application(app):
    fields = {
        "applicationID": app.id,
        "queueName": app.queue,
        "partitionName": app.partition,
        "ugi": {"user": app.user, "groups": app.groups},
        "tags": app.tags | ({"yunikorn.apache.org/creationTime": str(app.created // 1000)} if app.created else {}),
    }
    if gang := app.gang:
        fields["placeholderAsk"] = si.resource(gang.total)
        fields["gangSchedulingStyle"] = "Hard" if gang.hard else "Soft"
        fields["executionTimeoutMilliSeconds"] = gang.timeout_ms
    return fields


def _allocation(ask):
    fields = {"allocationKey": ask.key, "nodeID": ask.node, "resourcePerAlloc": si.resource(ask.resources)}
    if isinstance(ask, c.AddForeign):
        return fields | {"allocationTags": {"foreign": "default"}}
    tags = {"yunikorn.apache.org/requiredNode": ask.required_node, "creationTime": str(ask.created // 1000 or "")}
    return fields | {
        "applicationID": ask.app,
        "allocationTags": {name: value for name, value in tags.items() if value},
        "priority": ask.priority,
        "taskGroupName": ask.task_group,
        "placeholder": ask.placeholder,
        "originator": ask.originator,
        "preemptionPolicy": {"allowPreemptSelf": ask.preempt_self, "allowPreemptOther": ask.preempt_other},
    }
