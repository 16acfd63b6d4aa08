"""Whether memory, threads, file handles and disk stay level under real jobs, pollers, reloads and kills.

    python benchmarks/soak.py [--minutes 20] [--rate 2.5] [--retain 1m] [--samples FILE] [--json]

The service and its follower are killed only in the first part of the run, since a restart would hide a leak. Each
figure's median over the last third of the calm that follows is compared with its median over the middle third. The
spool keeps 1,000 finished jobs, so it levels off only in a run that gets well past that many. Job names come from a
pool, because a finished application stays in memory for three days unless its name is used again.

A process's heap is its resident memory less mapped files, which are libraries and the log. A leak shows there
undiluted, so it is held to a tighter bound.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from muster.cli.client import ServiceError

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from local_rig import Box
from service_rig import muster, wait_until

KILLING_SHARE = 0.3
NAMES = 200
MAX_UNFINISHED = 40
GROWTH_ALLOWED = 0.05
HEAP_GROWTH_ALLOWED = 0.02
NOISE = {"mib": 1, "threads": 1, "handles": 4}  # Handles come and go with running jobs and requests.
POLLED = ("/queues", "/nodes", "/health", "/releases", "/state", "/page/overview")
CONFIG = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
            maxapplications: %d
            properties: {muster.gang.admission: atomic, muster.backfill: easy}
          - name: urgent
            resources: {guaranteed: {nvidia.com/gpu: 4}}
            properties: {preemption.delay: 100ms}
"""
# kind: (weight, script, fields, the status that it must end with)
KINDS = {
    "single": (45, "echo done; sleep 0.5", {}, "succeeded"),
    "gang": (20, "echo $RANK; sleep 1", {"count": 3}, "succeeded"),
    "failing": (12, "[ $RANK = 0 ] && exit 3; sleep 60", {"count": 2}, "failed"),
    "overrunning": (8, "sleep 60", {"time_limit_seconds": 1}, "timed-out"),
    "endless": (10, "sleep 600", {}, "cancelled"),
    "victim": (3, "sleep 4", {"count": 2, "gpus": 2}, "succeeded"),
    "urgent": (2, "sleep 0.5", {"gpus": 1, "queue": "root.urgent"}, "succeeded"),
}


class Soak:
    def __init__(self, box, seed):
        self.box = box
        self.random = random.Random(seed)
        self.counts = Counter()
        self.faults = []
        self.samples = []
        self.cpu_seconds = {}  # By process id.
        self.unfinished = {}  # Kinds, by name.
        self.began = time.monotonic()

    def submit(self):
        if len(self.unfinished) >= MAX_UNFINISHED:
            return
        name = self.random.choice([name for n in range(NAMES) if (name := f"job-{n}") not in self.unfinished])
        [kind] = self.random.choices(list(KINDS), [weight for weight, *_ in KINDS.values()])
        _, script, fields, _ = KINDS[kind]
        self.box.submit(name, f"echo $MUSTER_JOB_ID $MUSTER_ATTEMPT $RANK >> starts; {script}", **fields)
        self.unfinished[name] = kind
        self.counts["submitted"] += 1

    def collect(self):
        latest = {job["name"]: job for job in self.box.client.get("/jobs")}
        for name, kind in list(self.unfinished.items()):
            job = latest[name]
            if job["ended_at"]:
                del self.unfinished[name]
                self.counts[job["status"]] += 1
                self.counts["preemptions"] += job["attempt"] - 1
                if job["status"] != KINDS[kind][-1]:
                    self.faults.append(f"{kind} {name} ended as {job['status']}: {job['message']}")
            elif kind == "endless":
                self.box.client.post(f"/jobs/{name}/cancel")

    def poll(self):
        self.box.client.get(self.random.choice(POLLED))
        b"".join(self.box.client.stream("/metrics"))
        if self.unfinished:
            name = self.random.choice(list(self.unfinished))
            self.box.output(name)
            self.box.client.get(self.random.choice(("/why", "/history")), name=name)
        self.counts["polls"] += 1

    def reload(self):
        self.counts["reloads"] += 1
        self.box.client.put("/config", {"text": CONFIG % (100 + self.counts["reloads"] % 2)})

    def kill(self):
        self.note_errors()
        if self.random.random() < 0.5:
            self.counts["service_kills"] += 1
            self.box.restart()
        else:
            self.counts["follower_kills"] += 1
            os.kill(self.follower(), signal.SIGKILL)

    def follower(self):
        return wait_until(lambda: self.box.service.health()["follower_pid"])

    def note_errors(self):
        for line in self.box.service.errors().splitlines():
            expected = '"level": "info"' in line or "follower lost" in line
            if not expected and line not in self.faults:
                self.faults.append(line)

    def sample(self):
        service, follower = psutil.Process(self.box.service.process.pid), self.follower()
        processes = {"service": service, "follower": psutil.Process(follower)}
        for child in service.children():
            with suppress(psutil.Error):
                if child.pid != follower and "follower" in child.cmdline()[-1]:
                    processes["page_follower"] = child
        figures = {"seconds": round(time.monotonic() - self.began)}
        for name, process in processes.items():
            memory = process.memory_info()
            figures[f"{name}_mib"] = memory.rss / 2**20
            figures[f"{name}_heap_mib"] = (memory.rss - memory.shared) / 2**20
            figures[f"{name}_threads"] = process.num_threads()
            figures[f"{name}_handles"] = process.num_fds()
            self.cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
        for part in self.box.data.iterdir():
            if part.is_dir():
                figures[f"disk_{part.name}_mib"] = disk_bytes(part) / 2**20
        self.samples.append(figures)

    def run(self, seconds, rate):
        pauses = {self.submit: 1 / rate, self.collect: 2, self.poll: 2, self.reload: 15, self.sample: 10, self.kill: 25}
        due = {action: self.began + pause for action, pause in pauses.items()}
        while (now := time.monotonic()) < self.began + seconds:
            if now > self.began + seconds * KILLING_SHARE:
                due.pop(self.kill, None)
            action = min(due, key=due.get)
            time.sleep(max(due[action] - now, 0))
            due[action] = max(due[action] + pauses[action] * self.random.uniform(0.5, 1.5), now)
            try:
                action()
            except ServiceError as error:
                self.faults.append(f"{action.__name__}: {error}")

    def finish(self):
        deadline = time.monotonic() + 90
        while self.unfinished and time.monotonic() < deadline:
            self.collect()
            time.sleep(1)
        self.note_errors()
        self.faults += [f"{kind} {name} never ended" for name, kind in self.unfinished.items()]
        starts = Counter((self.box.work / "starts").read_text().splitlines())
        self.faults += [f"{start} started {times} times" for start, times in starts.items() if times > 1]
        if used := self.box.used():
            self.faults.append(f"still charged: {used}")
        if (verified := muster("verify", "--data", self.box.data)).returncode:
            self.faults.append(verified.stdout + verified.stderr)


def disk_bytes(folder):
    total = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


def trends(samples, seconds):
    calm = [sample for sample in samples if sample["seconds"] > seconds * KILLING_SHARE]
    third = len(calm) // 3
    if not third:
        sys.exit("too few samples to judge: run for longer")
    parts = calm[:third], calm[third:-third], calm[-third:]
    found = {}
    for name in sorted(calm[-1].keys() - {"seconds"}):
        first, middle, last = (round(median(sample.get(name, 0) for sample in part), 2) for part in parts)
        allowed = HEAP_GROWTH_ALLOWED if name.endswith("_heap_mib") else GROWTH_ALLOWED
        level = last - middle <= max(middle * allowed, NOISE[name.rpartition("_")[2]])
        found[name] = {"first": first, "middle": middle, "last": last, "level": level}
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=2.5, help="jobs a second")
    parser.add_argument("--retain", default="1m")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--samples", type=Path, help="write every sample here, as JSON")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    seconds = options.minutes * 60
    with tempfile.TemporaryDirectory() as folder, Box(Path(folder), "--retain", options.retain) as box:
        soak = Soak(box, options.seed)
        soak.reload()
        soak.run(seconds, options.rate)
        soak.finish()
    if options.samples:
        options.samples.write_text(json.dumps(soak.samples))
    figures = trends(soak.samples, seconds)
    cores = round((sum(soak.cpu_seconds.values()) + time.process_time()) / seconds, 2)  # Without the jobs' own.
    if options.json:
        print(json.dumps({"counts": soak.counts, "cores": cores, "figures": figures, "faults": soak.faults}, indent=2))
    else:
        print(", ".join(f"{name} {count}" for name, count in soak.counts.items()) + f"; {cores} cores")
        print(f"{'thirds of the calm':24}{'first':>9}{'middle':>9}{'last':>9}")
        for name, row in figures.items():
            print(f"{name:24}{row['first']:9}{row['middle']:9}{row['last']:9}  {'level' if row['level'] else 'GROWS'}")
        print(*soak.faults or ["No faults."], sep="\n")
    sys.exit(bool(soak.faults) or not all(row["level"] for row in figures.values()))


if __name__ == "__main__":
    main()
