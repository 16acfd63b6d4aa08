"""Whether memory, threads, file handles and disk stay level under real jobs, pollers, reloads and kills.

    python benchmarks/soak.py [--minutes 20] [--rate 2] [--kept 100 | --full-size] [--leak N] [--samples FILE] [--json]

The service and its follower are killed only in the first part of the run, since a restart would hide a leak. Each
figure's median over the last third of the calm that follows is compared with its median over the middle third.

The service remembers thousands of ended jobs, finished applications and answers, and grows until those stores are full.
So here each keeps only `--kept`, and turns over many times. With `--full-size` they are as shipped, and are filled
first, through the socket, with jobs that are held and cancelled. Real jobs then take their places.

A process's heap is its resident memory less mapped files, which are libraries and the log. A small leak can hide in its
free room, so with small stores each one's blocks in use are counted too. `--leak` shows that the count would tell.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from muster.actors.cluster import MEMORY_LIMITS
from muster.actors.jobs import KEPT_ENDED_JOBS
from muster.cli.client import Client, ServiceError
from muster.state.lifecycle import MAX_FINISHED

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import slurm_rig
from local_rig import Box
from service_rig import Service, wait_until

MUSTER = (sys.executable, Path(__file__).with_name("soak_service.py"))
KILLING_SHARE = 0.3
REUSED_NAMES = 20
MAX_UNFINISHED = 40
GROWTH_ALLOWED = 0.05
HEAP_GROWTH_ALLOWED = 0.02
BLOCKS_ALLOWED_PER_JOB = 2
NOISE = {"mib": 1, "threads": 1, "handles": 4}  # Handles come and go with running jobs and requests.
POLLED = ("/jobs", "/queues", "/nodes", "/health", "/releases", "/state", "/page/overview")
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
    "single": (4, "echo done; sleep 0.5", {}, "succeeded"),
    "held": (5, "true", {"hold": True}, "succeeded"),
    "gang": (3, "echo $RANK; sleep 1", {"count": 3}, "succeeded"),
    "array": (2, "echo done", {"array": "0-2%2"}, "succeeded"),
    "shared": (2, "sleep 1", {"gpus": 0.25}, "succeeded"),
    "sbatch": (1, "srun -n 2 true && srun -n 1 true", {}, "succeeded"),
    "failing": (2, "[ $RANK = 0 ] && exit 3; sleep 60", {"count": 2}, "failed"),
    "overrunning": (2, "sleep 60", {"time_limit_seconds": 1}, "timed-out"),
    "endless": (2, "sleep 600", {}, "cancelled"),
    "victim": (1, "sleep 4", {"count": 2, "gpus": 2}, "succeeded"),
    "urgent": (1, "sleep 0.5", {"gpus": 1, "queue": "root.urgent"}, "succeeded"),
}


class SoakedBox(Box):
    def __init__(self, folder, options):
        self._blocks = folder / "blocks"
        settings = {"SOAK_KEPT": options.kept, "SOAK_LEAK": options.leak, "SOAK_BLOCKS": self._blocks}
        self._env = {name: str(value) for name, value in (os.environ | settings).items()}
        self._env.pop("CUDA_VISIBLE_DEVICES", None)
        super().__init__(folder, "--retain", options.retain)
        self._slurm = slurm_rig.environment(slurm_rig.install(folder), self.data)

    def start(self):
        command = [*MUSTER, "serve", "--data", self.data, "--log-format", "json", *self._args]
        self.service = Service(self.data, command, env=self._env)
        self.client = self.service.client

    def verify(self):
        return subprocess.run([*MUSTER, "verify", "--data", self.data], env=self._env, capture_output=True, text=True)

    def sbatch(self, script):
        command = ["sbatch", "--parsable", "-n", "2", "-o", "/dev/null", "--wrap", script]
        return subprocess.check_output(command, cwd=self.work, env=self._slurm, text=True).strip()

    def blocks(self, process):
        self._blocks.write_text("")
        process.send_signal(signal.SIGUSR1)
        return int(wait_until(self._blocks.read_text))

    def fill_stores(self):
        def add(number):
            client, name = Client(self.data), f"filler-{number}"
            client.post("/jobs", self.body(name, "true", hold=True))
            for turn in range(-(-MEMORY_LIMITS.answers // jobs) - 1):
                client.post("/hold", {"jobs": [name], "request_id": f"{name}-{turn}"})
            client.post("/jobs/cancel", {"jobs": [name], "request_id": name})

        jobs = max(KEPT_ENDED_JOBS, MAX_FINISHED)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(add, range(jobs)))


class Soak:
    def __init__(self, box, seed, counts_blocks):
        self.box = box
        self.counts_blocks = counts_blocks
        self.random = random.Random(seed)
        self.counts = Counter()
        self.faults = []
        self.samples = []
        self.cpu_seconds = {}  # By process id.
        self.unfinished = {}  # Kinds, by name or number.
        self.deck = []  # Kinds are dealt, so that the stores always hold about the same mix.
        self.began = time.monotonic()

    def submit(self):
        if len(self.unfinished) >= MAX_UNFINISHED:
            return
        if not self.deck:
            self.deck = [kind for kind, (weight, *_) in KINDS.items() for _ in range(weight)]
            self.random.shuffle(self.deck)
        kind, number = self.deck.pop(), self.counts["submitted"]
        _, script, fields, _ = KINDS[kind]
        script = f"echo $MUSTER_JOB_ID $MUSTER_ARRAY_INDEX $MUSTER_ATTEMPT $RANK >> starts; {script}"
        if number % 2 or (name := f"again-{number % REUSED_NAMES}") in self.unfinished:
            name = f"job-{number}"
        if kind == "sbatch":
            name = self.box.sbatch(script)
        else:
            self.box.submit(name, script, **fields)
        if kind == "held":
            self.box.client.post("/unhold", {"jobs": [name], "request_id": f"unhold-{number}"})
        self.unfinished[name] = kind
        self.counts["submitted"] += 1

    def collect(self):
        for name, kind in list(self.unfinished.items()):
            job = self.box.job(name)
            if job["ended_at"]:
                del self.unfinished[name]
                self.counts[job["status"]] += 1
                self.counts["preemptions"] += (job["attempt"] or 1) - 1
                if job["status"] != KINDS[kind][-1]:
                    self.faults.append(f"{kind} {name} ended as {job['status']}: {job['message']}")
            elif kind == "endless":
                self.box.client.post(f"/jobs/{name}/cancel")

    def poll(self):
        self.box.client.get(self.random.choice(POLLED))
        b"".join(self.box.client.stream("/metrics"))
        if self.unfinished:
            name = self.random.choice(list(self.unfinished))
            self.box.output(f"{name}_0" if self.unfinished[name] == "array" else name)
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
        for route in "/queues", "/page/overview":  # So both followers are past their start.
            self.box.client.get(route)
        service, follower = psutil.Process(self.box.service.process.pid), self.follower()
        processes = {"service": service, "follower": psutil.Process(follower)}
        for child in service.children():
            with suppress(psutil.Error):
                if child.pid != follower and "import main" in " ".join(child.cmdline()):
                    processes["page_follower"] = child
        figures = {"seconds": round(time.monotonic() - self.began), "jobs": self.counts["submitted"]}
        for name, process in processes.items():
            if self.counts_blocks:
                figures[f"{name}_blocks"] = self.box.blocks(process)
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
        pauses = {self.submit: 1 / rate, self.collect: 2, self.poll: 2, self.reload: 15, self.sample: 5, self.kill: 25}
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
        if (verified := self.box.verify()).returncode:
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
    jobs = median(sample["jobs"] for sample in parts[2]) - median(sample["jobs"] for sample in parts[1])
    for name in sorted(calm[-1].keys() - {"seconds", "jobs"}):
        first, middle, last = (round(median(sample.get(name, 0) for sample in part), 2) for part in parts)
        if name.endswith("_blocks"):
            allowed = jobs * BLOCKS_ALLOWED_PER_JOB
        else:
            share = HEAP_GROWTH_ALLOWED if name.endswith("_heap_mib") else GROWTH_ALLOWED
            allowed = max(middle * share, NOISE[name.rpartition("_")[2]])
        level = last - middle <= allowed
        found[name] = {"first": first, "middle": middle, "last": last, "allowed": round(allowed, 2), "level": level}
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=2, help="jobs a second")
    stores = parser.add_mutually_exclusive_group()
    stores.add_argument("--kept", type=int, default=100, help="what each store of ended things keeps")
    stores.add_argument("--full-size", dest="kept", action="store_const", const=0, help="fill the real stores first")
    parser.add_argument("--leak", type=int, default=0, help="objects to lose for each job, so that the run must fail")
    parser.add_argument("--retain", default="1m")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--samples", type=Path, help="write every sample here, as JSON")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    seconds = options.minutes * 60
    with tempfile.TemporaryDirectory() as folder, SoakedBox(Path(folder), options) as box:
        if not options.kept:
            box.fill_stores()
        soak = Soak(box, options.seed, counts_blocks=bool(options.kept))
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
        print(f"{'thirds of the calm':24}{'first':>9}{'middle':>9}{'last':>9}{'may rise':>9}")
        for name, row in figures.items():
            cells = "".join(f"{row[column]:9}" for column in ("first", "middle", "last", "allowed"))
            print(f"{name:24}{cells}  {'level' if row['level'] else 'GROWS'}")
        print(*soak.faults or ["No faults."], sep="\n")
    sys.exit(bool(soak.faults) or not all(row["level"] for row in figures.values()))


if __name__ == "__main__":
    main()
