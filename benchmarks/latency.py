"""Latency, idle cost, recovery time and the cost of readers, through a running service's socket.

    python benchmarks/latency.py [--rate 1000] [--seconds 60] [--only latency|readers] [--json]

Asks leave on a fixed schedule whether or not earlier ones were answered, and each is timed from when it was
due until the reply that follows its durable allocation. So a stall counts against every ask that it delays.
"""

import argparse
import asyncio
import gc
import itertools
import json
import multiprocessing
import signal
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import aiohttp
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


def poll(folder, clients, pause, answers):
    async def client(session, paths):
        for path in itertools.cycle(paths):
            async with session.get(f"http://localhost{PREFIX}{path}", raise_for_status=True) as response:
                async for _ in response.content.iter_any():
                    pass
            answers.value += 1
            await asyncio.sleep(pause)

    async def run():
        paths = ["/queues", "/nodes", "/raw/asks"]
        async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(folder / SOCKET_FILE))) as session:
            await asyncio.gather(*(client(session, paths[n % 3 :] + paths[: n % 3]) for n in range(clients)))

    asyncio.run(run())


def churn(service, numbers, live, seconds):
    """Allocations a second, and a second of the service's own CPU, with it as busy as one client can keep it."""
    began, cpu, done = time.perf_counter(), cpu_seconds(service)[0], 0
    while time.perf_counter() - began < seconds:
        batch = list(itertools.islice(numbers, 500))
        commands = [command for n in batch for command in (Release(ask(n).key), ask(live + n))]
        service.send(*commands, until_placed=commands[-1].key)
        done += len(batch)
    return done / (time.perf_counter() - began), done / (cpu_seconds(service)[0] - cpu)


def measure_readers(folder, options):
    """Spells with and without the pollers alternate, so that a drift in the machine's speed hits both."""
    spawn = multiprocessing.get_context("spawn")
    numbers, answers, alone, polled = itertools.count(), spawn.RawValue("q", 0), [], []
    with Service.raw(folder) as service:
        fill(service, options.live)
        for _ in range(3):
            service.client.get("/queues")
            alone.append(churn(service, numbers, options.live, options.seconds / 6))
            pollers = spawn.Process(target=poll, args=(folder, options.clients, options.poll_pause, answers))
            before = answers.value
            pollers.start()
            while answers.value == before and pollers.is_alive():
                time.sleep(0.05)
            polled.append(churn(service, numbers, options.live, options.seconds / 6))
            assert pollers.is_alive()
            pollers.kill()
            pollers.join()
    (alone, alone_by_cpu), (polled, polled_by_cpu) = (map(fmean, zip(*runs, strict=True)) for runs in (alone, polled))
    return {
        "allocations_per_second_alone": alone,
        "allocations_per_second_polled": polled,
        "speed_kept_percent": 100 * polled / alone,
        "speed_kept_by_cpu_percent": 100 * polled_by_cpu / alone_by_cpu,
        "reads_per_second": answers.value / (options.seconds / 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rate", type=int, default=1000, help="asks a second")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--idle-seconds", type=float, default=10)
    parser.add_argument("--live", type=int, default=50_000, help="allocations held throughout")
    parser.add_argument("--clients", type=int, default=20, help="how many poll")
    parser.add_argument("--poll-pause", type=float, default=0, help="seconds between a client's reads")
    parser.add_argument("--only", choices=["latency", "readers"])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    figures = {}
    for name, measure in ("latency", measure_latency), ("readers", measure_readers):
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                figures |= measure(Path(folder), options)
    figures = {name: round(value, 2) for name, value in figures.items()}
    print(
        json.dumps(figures) if options.json else "\n".join(f"{name:32}{value:>10}" for name, value in figures.items())
    )


if __name__ == "__main__":
    main()
