"""The memory that Muster keeps beside each running local job: its supervisor, its keeper and the service's share.

python benchmarks/job_memory.py [--jobs 50]
"""

import argparse
import base64
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from service_rig import Service, wait_until

MIB = 1 << 20
SETTLE_SECONDS = 3  # Each supervisor has then been round its loop several times.
KINDS = {"command": {}, "script": {"batch": {"script": base64.b64encode(b"#!/bin/sh\nexec sleep 600\n").decode()}}}


def supervisors_of(ids):
    """With their keepers. Each has its job's id as its last argument."""
    return [each for each in psutil.process_iter(["cmdline"]) if ids.intersection((each.info["cmdline"] or ())[-1:])]


def measure(service, kind, count):
    job = {"directory": "/", "groups": [{"command": ["sleep", "600"]}], **KINDS[kind]}
    process = psutil.Process(service.process.pid)
    before = process.memory_full_info().uss
    ids = {service.client.post("/jobs", {"job": job})["id"] for _ in range(count)}
    try:
        wait_until(lambda: len(service.client.get("/jobs", status="running")) == count, "the jobs to run")
        time.sleep(SETTLE_SECONDS)
        used = [each.memory_full_info() for each in supervisors_of(ids)]
        grown = process.memory_full_info().uss - before
    finally:
        service.client.post("/jobs/cancel", {"jobs": list(ids)})
        for job_id in ids:
            service.client.get(f"/jobs/{job_id}", wait=60)
    pss, rss = (sum(getattr(each, field) for each in used) / count / MIB for field in ("pss", "rss"))
    print(
        f"{count} running, each a {kind}: {pss:.1f} MiB proportional ({rss:.1f} resident) in {len(used) / count:g} "
        f"processes for each, and {grown / count / MIB:.2f} MiB in the service"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=50)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Service.local(Path(folder, "data"), "--capacity", f"vcore={options.jobs}") as service,
    ):
        for kind in KINDS:
            measure(service, kind, options.jobs)
