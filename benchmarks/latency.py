"""Latency, idle cost and recovery time, through a running service.

    python benchmarks/latency.py [--via http|grpc] [--rate 1000] [--seconds 60] [--json]

Asks leave on a fixed schedule whether or not earlier ones were answered, and each is timed from when it was
due until the news of its durable allocation. So a stall counts against every ask that it delays. Each ask is a
request of its own, which also releases the oldest allocation, so that `--live` stay allocated.
"""

import argparse
import gc
import json
import selectors
import signal
import socket
import sys
import tempfile
import threading
import time
from collections import deque
from pathlib import Path

import msgspec
import psutil
from muster.events.commands import AddApp, AddAsk, AddNode, Release
from muster.service.address import PREFIX, SOCKET_FILE
from muster.service.configuration import DEFAULT_CONFIG
from muster.store.log import Log

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from service_rig import Service, wait_until

SIZE = {"vcore": 100, "memory": 1 << 26}
NODES = [AddNode(f"node-{n}", {"vcore": 64_000, "memory": 1 << 38}) for n in range(1000)]
APPS = [AddApp(f"app-{n}", f"root.team-{n % 20}", f"user-{n % 50}") for n in range(200)]
CONNECTIONS = 256


def ask(number):
    return AddAsk(f"ask-{number}", APPS[number % len(APPS)].id, SIZE)


def thousands(count):
    return (range(start, min(start + 1000, count)) for start in range(0, count, 1000))


def fill(service, live):
    service.send(*NODES, *APPS)
    for numbers in thousands(live):
        service.send(*map(ask, numbers), until_placed=ask(numbers[-1]).key)


class ViaHttp:
    """Requests on the Unix socket, to a resource manager that passes them on as commands.

    HTTP is written by hand here: a client library would use as much of the machine as the service does.
    """

    def __init__(self, folder):
        self.service = Service.raw(folder)

    def fill(self, live):
        fill(self.service, live)

    @staticmethod
    def request(old, new):
        body = msgspec.json.encode({"commands": [Release(old.key), new], "until_placed": new.key})
        return f"POST {PREFIX}/raw HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body

    def time(self, requests, rate):
        idle, busy, waits = deque(), {}, []
        with selectors.DefaultSelector() as selector:
            for _ in range(CONNECTIONS):
                idle.append(socket.socket(socket.AF_UNIX))
                idle[-1].connect(str(self.service.folder / SOCKET_FILE))
                selector.register(idle[-1], selectors.EVENT_READ, bytearray())
            self.service.client.get("/ready")  # They have all been accepted.
            sent, began = 0, time.perf_counter()
            while len(waits) < len(requests):
                while idle and sent < len(requests) and began + sent / rate <= time.perf_counter():
                    connection = idle.popleft()
                    connection.sendall(requests[sent])
                    busy[connection] = began + sent / rate
                    sent += 1
                more = idle and sent < len(requests)
                for key, _ in selector.select(began + sent / rate - time.perf_counter() if more else None):
                    connection, reply = key.fileobj, key.data
                    reply += connection.recv(4096) or sys.exit("the service hung up")
                    if reply.endswith(b"}"):
                        waits.append(time.perf_counter() - busy.pop(connection))
                        assert reply.endswith(b'"rejected":[]}'), reply
                        reply.clear()
                        idle.append(connection)
        for connection in idle:
            connection.close()
        return waits

    def restart(self):
        began = time.perf_counter()
        with Service.raw(self.service.folder) as service:
            service.send(ask(-1), until_placed=ask(-1).key)
            return {"restart_to_allocation_seconds": time.perf_counter() - began}


class ViaGrpc:
    """Messages on the allocation stream of `muster serve --grpc-port`."""

    class Started(Service):
        def is_ready(self):
            return self.logged("waiting for a resource manager")

    def __init__(self, folder):
        import grpc
        from muster.managers.grpc import si

        self.si = si
        self.service = self.Started.local(folder, "--grpc-port", 0)
        self.channel = grpc.insecure_channel(self.service.is_ready()[0]["grpc"])
        self.scheduler = si.SchedulerStub(self.channel)

    def fill(self, live):
        si, scheduler = self.si, self.scheduler
        scheduler.RegisterResourceManager(si.RegisterResourceManagerRequest(rmID="rm", config=DEFAULT_CONFIG))
        nodes = [{"nodeID": n.id, "action": "CREATE", "schedulableResource": si.resource(n.capacity)} for n in NODES]
        list(scheduler.UpdateNode(iter([si.NodeRequest(rmID="rm", nodes=nodes)])))
        apps = [{"applicationID": app.id, "queueName": app.queue, "ugi": {"user": app.user}} for app in APPS]
        list(scheduler.UpdateApplication(iter([si.ApplicationRequest(rmID="rm", new=apps)])))
        wait_until(lambda: Service.is_ready(self.service))
        batches = ([self.item(ask(n)) for n in numbers] for numbers in thousands(live))
        filled, placed = threading.Event(), 0

        def requests():
            yield from (si.AllocationRequest(rmID="rm", allocations=each) for each in batches)
            filled.wait(60)  # A long pass goes on after its request, and a closed stream would not hear the rest.

        for response in scheduler.UpdateAllocation(requests()):
            if (placed := placed + len(response.new)) == live:
                filled.set()
        assert placed == live, placed

    def item(self, spec):
        size = self.si.resource(spec.resources)
        return {"allocationKey": spec.key, "applicationID": spec.app, "resourcePerAlloc": size}

    def request(self, old, new):
        release = {"allocationKey": old.key, "applicationID": old.app, "terminationType": "STOPPED_BY_RM"}
        return self.si.AllocationRequest(
            rmID="rm", allocations=[self.item(new)], releases={"allocationsToRelease": [release]}
        )

    def time(self, requests, rate):
        due, waits = {}, []

        def on_schedule():
            began = time.perf_counter()
            for number, request in enumerate(requests):
                moment = due[request.allocations[0].allocationKey] = began + number / rate
                time.sleep(max(0, moment - time.perf_counter()))
                yield request

        for response in self.scheduler.UpdateAllocation(on_schedule()):
            assert not response.rejectedAllocations, response
            now = time.perf_counter()
            waits += [now - due.pop(placed.allocationKey) for placed in response.new]
        assert not due
        self.channel.close()
        return waits

    def restart(self):
        """Not timed: a registration's reports end only with some seconds of silence."""
        return {}


def cpu_seconds(service):
    process = psutil.Process(service.process.pid)
    return [sum(each.cpu_times()[:2]) for each in (process, *process.children())]


def measure_latency(folder, options):
    client = {"http": ViaHttp, "grpc": ViaGrpc}[options.via](folder)
    with client.service as service:
        client.fill(options.live)
        requests = [client.request(ask(n), ask(options.live + n)) for n in range(int(options.rate * options.seconds))]
        gc.freeze()
        service.client.get("/queues")  # The follower has caught up.
        before = cpu_seconds(service)
        waits = sorted(client.time(requests, options.rate))
        service.client.get("/queues")
        busy = cpu_seconds(service)
        time.sleep(options.idle_seconds)
        idle = cpu_seconds(service)
        service.stop(signal.SIGKILL)
    with Log.read(folder) as log:
        snapshots = len(log.snapshots.seqs())
    return {
        "asks": len(waits),
        "live_allocations": options.live,
        "snapshots": snapshots,
        **{f"p{share:g}_ms": 1000 * waits[int(share / 100 * len(waits))] for share in (50, 99, 99.9)},
        "max_ms": 1000 * waits[-1],
        "service_cpu_percent": 100 * (busy[0] - before[0]) / options.seconds,
        "follower_cpu_percent": 100 * (busy[1] - before[1]) / options.seconds,
        "idle_cpu_percent": 100 * (sum(idle) - sum(busy)) / options.idle_seconds,
        **client.restart(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--via", choices=("http", "grpc"), default="http")
    parser.add_argument("--rate", type=int, default=1000, help="asks a second")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--idle-seconds", type=float, default=10)
    parser.add_argument("--live", type=int, default=100_000, help="allocations held throughout")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = measure_latency(Path(folder), options)
    figures = {name: round(value, 2) for name, value in figures.items()}
    print(
        json.dumps(figures) if options.json else "\n".join(f"{name:32}{value:>10}" for name, value in figures.items())
    )


if __name__ == "__main__":
    main()
