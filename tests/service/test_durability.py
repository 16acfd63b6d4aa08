"""Real processes and files: kills, syncs, a full disk, a flood, backups and retention."""

import itertools
import os
import random
import re
import resource
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest
from muster.actors.audit import check_invariants
from muster.actors.recovery import load_state, read_turns
from muster.actors.scheduler import Scheduler
from muster.cli.client import Client, ServiceError, Unreachable
from muster.events.commands import AddApp, AddAsk, AddNode, Release
from muster.events.events import Allocated, AskAdded, AskEnded
from muster.store.log import Log
from service_rig import Service, muster, wait_until

KILL_ROUNDS = int(os.environ.get("MUSTER_KILL_ROUNDS", "5"))
CLUSTER = AddNode("n", {"vcore": 10**9}), AddApp("app", user="u"), AddAsk("anchor", "app", {"vcore": 1})


def ask(key):
    return AddAsk(key, "app", {"vcore": 1})


class Writer:
    """Asks, and releases the ask before. A request whose reply it missed is the first that it sends again.

    Each also adds and releases a brief ask, which only the request's id keeps a repeat from adding anew.
    """

    def __init__(self, name):
        self.name = name
        self.acknowledged = []  # The seq of each request.

    def keys(self, number):
        return f"{self.name}-{number}", f"{self.name}-{number}-brief"

    def write_one(self, service):
        number = len(self.acknowledged)
        key, brief = self.keys(number)
        reply = service.send(ask(key), ask(brief), Release(brief), Release(self.keys(number - 1)[0]), id=key)
        self.acknowledged.append(reply["seq"])

    def write_until_lost(self, service):
        try:
            while True:
                self.write_one(service)
        except Unreachable:
            pass


@contextmanager
def under_load(service, writers):
    """Kills the service on the way out."""
    with ThreadPoolExecutor(len(writers)) as pool:
        running = [pool.submit(writer.write_until_lost, service) for writer in writers]
        try:
            yield
        finally:
            service.stop(signal.SIGKILL)
        for future in running:
            future.result()


def wait_for_writes(writer, count):
    target = len(writer.acknowledged) + count
    wait_until(lambda: len(writer.acknowledged) >= target)


def test_kill_9_under_load_loses_and_repeats_nothing(tmp_path):
    chance = random.Random(1)
    writers = [Writer(f"w{n}") for n in range(4)]
    for round_number in range(KILL_ROUNDS):
        with Service.raw(tmp_path) as service:
            if round_number == 0:
                service.send(*CLUSTER)
            with under_load(service, writers):
                wait_for_writes(writers[0], 1)
                time.sleep(chance.uniform(0, 0.5))
    with Service.raw(tmp_path) as service:
        for writer in writers:
            writer.write_one(service)

    with Log.open(tmp_path) as log:
        turns = list(read_turns(log))
        check_invariants(Scheduler(log))
    added_in = {}
    times = Counter()
    for turn in turns:
        for event in turn.events:
            if isinstance(event, AskAdded):
                added_in[event.spec.key] = turn.seq
                times[AskAdded, event.spec.key] += 1
            elif isinstance(event, Allocated | AskEnded):
                times[type(event), event.key] += 1
    assert set(times.values()) == {1}
    del added_in["anchor"]
    assert added_in == {key: seq for w in writers for n, seq in enumerate(w.acknowledged) for key in w.keys(n)}
    assert all(times[Allocated, w.keys(n)[0]] for w in writers for n in range(len(w.acknowledged)))
    print(f"{KILL_ROUNDS} kills, {sum(len(writer.acknowledged) for writer in writers)} requests")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_no_reply_leaves_before_its_sync(tmp_path):
    trace = tmp_path / "trace"
    calls = "recvfrom,sendto,sendmsg,writev,pwrite64,pwritev,fsync,fdatasync,openat"
    with Service.raw(tmp_path / "data", prefix=["strace", "-o", trace, "-s", 200, "-e", f"trace={calls}"]) as service:
        pid = service.health()["pid"]
        try:
            service.send(*CLUSTER)
            for n in range(20):
                service.send(ask(f"k{n}"))
        finally:
            os.kill(pid, signal.SIGTERM)
            service.process.wait(60)
    text = trace.read_text()
    # LMDB writes its pages, syncs them, then writes the root through a descriptor that is itself synchronous.
    *_, synchronous = re.findall(r'data\.mdb", [^)]*O_D?SYNC[^)]*\) = (\d+)', text)
    exchanges = re.findall(r"POST /muster/v1/raw .*?HTTP/1\.1 200", text, re.DOTALL)
    assert len(exchanges) == 21
    for exchange in exchanges:
        assert re.search(rf"^f(data)?sync\(\d+\) += 0\npwrite64\({synchronous},", exchange, re.MULTILINE), exchange


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_refuses_writes_serves_reads_and_resumes_by_itself(tmp_path):
    with Service.raw(tmp_path) as service:
        service.send(*CLUSTER)
        unlimited = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (4096, unlimited[1]))
        for key in ("refused", "refused-too"):
            with pytest.raises(ServiceError, match="nothing was changed") as refusal:
                service.send(ask(key))
            assert refusal.value.status == 503
        assert service.client.get("/nodes")[0]["allocations"] == 1
        assert service.client.get("/live") == {"live": True}
        assert not service.is_ready()
        assert not service.health()["healthy"]

        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, unlimited)
        wait_until(service.is_ready)
        service.send(ask("accepted"))
        assert [item["key"] for item in service.client.get("/raw/asks")] == ["anchor", "accepted"]


def test_a_flood_meets_back_pressure_not_memory_growth(tmp_path):
    # 150 clients offer 300 MB at once, twice over.
    body = {"commands": [["Release", "x" * 1000]] * 2000, "id": "the same, so that it is logged once"}
    statuses = Counter()
    together = threading.Barrier(150)

    def flood(client):
        for _ in range(2):
            together.wait(90)
            try:
                client.post("/raw", body)
                statuses[200] += 1
            except ServiceError as error:
                statuses[error.status] += 1

    with Service.raw(tmp_path) as service, ThreadPoolExecutor(150) as pool:
        process = psutil.Process(service.process.pid)
        before = peak = process.memory_info().rss
        running = [pool.submit(flood, Client(tmp_path)) for _ in range(150)]
        while not all(future.done() for future in running):
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        for future in running:
            future.result()
        assert set(statuses) == {200, 429}
        assert peak - before < 200 << 20
        assert service.send(*CLUSTER)["rejected"] == []


def test_a_backup_of_a_busy_service_can_be_served(tmp_path):
    data, copy, writer = tmp_path / "data", tmp_path / "copy", Writer("w")
    with Service.raw(data) as service:
        service.send(*CLUSTER)
        with under_load(service, [writer]):
            wait_for_writes(writer, 20)
            acknowledged = writer.acknowledged[-1]
            result = muster("backup", copy, "--data", data)
            assert result.returncode == 0, result.stderr
            wait_for_writes(writer, 20)
    with Log.read(copy) as backup, Log.read(data) as original:
        assert acknowledged <= backup.head < original.head
        state = load_state(original, backup.head)
        assert load_state(backup) == state
    with Service.raw(copy) as restored:
        assert [item["key"] for item in restored.client.get("/raw/asks")] == list(state.asks)


def test_retention_drops_old_history_and_keeps_live_state(tmp_path):
    with Service.raw(tmp_path, retain_ms=200) as service, Log.read(tmp_path) as log:
        service.send(*CLUSTER)
        keys = (f"k{n}" for n in itertools.count())

        def churn():
            key = next(keys)
            service.send(ask(key), Release(key))
            return log.first > 10

        wait_until(churn, "history to be dropped")
    with Log.read(tmp_path) as log:
        assert len(log.snapshots.seqs()) >= 2
    with Service.raw(tmp_path) as service:
        assert service.client.get("/raw/asks") == [{"key": "anchor", "node": "n", "resources": {"vcore": 1}}]
