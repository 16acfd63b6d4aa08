"""Latency, idle cost and recovery time, through a running service's socket.

    python benchmarks/latency.py [--rate 1000] [--seconds 60] [--json]

Asks leave on a fixed schedule whether or not earlier ones were answered, and each is timed from when it was
due until the reply that follows its durable allocation. So a stall counts against every ask that it delays.
"""

import argparse
import asyncio
import gc
import json
import signal
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import psutil
from muster.events.commands import AddApp, AddAsk, AddNode, Release
from muster.service.address import PREFIX, SOCKET_FILE
from muster.store.log import Log

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from service_rig import Service

NODES = 1000
APPS = 200
SIZE = {"vcore": 100, "memory": 1 << 26}
CONNECTIONS = 256


def ask(number):
    return AddAsk(f"ask-{number}", f"app-{number % APPS}", SIZE)


def fill(service, allocations):
    service.send(*(AddNode(f"node-{n}", {"vcore": 64_000, "memory": 1 << 38}) for n in range(NODES)))
    service.send(*(AddApp(f"app-{n}", f"root.team-{n % 20}", f"user-{n % 50}") for n in range(APPS)))
    for start in range(0, allocations, 1000):
        last = min(start + 1000, allocations) - 1
        service.send(*map(ask, range(start, last + 1)), until_placed=ask(last).key)


async def time_asks(folder, rate, seconds, live):
    """Each request also releases the oldest allocation, so `live` stay allocated.

    HTTP is written by hand here: a client library would use as much of the machine as the service does.
    """
    idle = [await asyncio.open_unix_connection(folder / SOCKET_FILE) for _ in range(CONNECTIONS)]
    slots = asyncio.Semaphore(CONNECTIONS)
    waits = []

    async def one(number, due):
        new = ask(live + number)
        body = msgspec.json.encode({"commands": [Release(ask(number).key), new], "until_placed": new.key})
        async with slots:
            reader, writer = idle.pop(0)
            writer.write(
                f"POST {PREFIX}/raw HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
            )
            reply = await reader.readuntil(b"}")
            idle.append((reader, writer))
        waits.append(time.perf_counter() - due)
        assert reply.endswith(b'"rejected":[]}'), reply

    gc.disable()
    began = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for number in range(int(rate * seconds)):
            due = began + number / rate
            await asyncio.sleep(due - time.perf_counter())
            group.create_task(one(number, min(due, time.perf_counter())))
    gc.enable()
    for _, writer in idle:
        writer.close()
    return sorted(waits)


def cpu_seconds(service):
    process = psutil.Process(service.process.pid)
    return [sum(each.cpu_times()[:2]) for each in (process, *process.children())]


def measure_latency(folder, options):
    with Service.raw(folder) as service:
        fill(service, options.live)
        service.client.get("/queues")  # The follower has caught up.
        before = cpu_seconds(service)
        waits = asyncio.run(time_asks(folder, options.rate, options.seconds, options.live))
        service.client.get("/queues")
        busy = cpu_seconds(service)
        time.sleep(options.idle_seconds)
        idle = cpu_seconds(service)
        service.stop(signal.SIGKILL)
    with Log.read(folder) as log:
        snapshots = len(log.snapshots.seqs())
    began = time.perf_counter()
    with Service.raw(folder) as service:
        service.send(ask(-1), until_placed=ask(-1).key)
        recovery = time.perf_counter() - began
    return {
        "asks": len(waits),
        "live_allocations": options.live,
        "snapshots": snapshots,
        **{f"p{share:g}_ms": 1000 * waits[int(share / 100 * len(waits))] for share in (50, 99, 99.9)},
        "max_ms": 1000 * waits[-1],
        "service_cpu_percent": 100 * (busy[0] - before[0]) / options.seconds,
        "follower_cpu_percent": 100 * (busy[1] - before[1]) / options.seconds,
        "idle_cpu_percent": 100 * (sum(idle) - sum(busy)) / options.idle_seconds,
        "restart_to_allocation_seconds": recovery,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rate", type=int, default=1000, help="asks a second")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--idle-seconds", type=float, default=10)
    parser.add_argument("--live", type=int, default=50_000, help="allocations held throughout")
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
