"""How long `sbatch` and `squeue` take, against starting Python. They run in turn, so a busy machine slows all alike.

python benchmarks/slurm.py [--rounds 40] [--jobs 1000] [--python PATH]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from service_rig import MUSTER, Service
from slurm_rig import CAPACITY, environment, install


def compare(commands, rounds, **options):
    """The first command is the yardstick."""
    seconds = {label: [] for label in commands}
    for _ in range(rounds):
        for label, command in commands.items():
            began = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
            seconds[label].append(time.perf_counter() - began)
    medians = {label: statistics.median(times) for label, times in seconds.items()}
    for label, median in medians.items():
        print(f"{label}: {median * 1000:.0f} ms, {median / next(iter(medians.values())):.1f} times")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--jobs", type=int, default=1000, help="how many squeue lists")
    parser.add_argument("--python", default=sys.executable, help="the yardstick; an editable install slows its start")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Service.local(Path(name, "data"), "--capacity", CAPACITY) as service:
        options = {"cwd": name, "env": environment(install(Path(name, "bin")), service.folder)}
        python = {"python -c pass": [args.python, "-c", "pass"]}
        job = {"directory": "/", "groups": [{"command": ["true"]}], "batch": {}, "begin": "2099-01-01T00:00:00Z"}
        for _ in range(args.jobs):
            service.client.post("/jobs", {"job": job})
        compare({**python, f"squeue of {args.jobs:,} jobs": ["squeue"]}, args.rounds, **options)
        submit = [MUSTER, "submit", "--begin", "+1h", "--", "true"]
        sbatch = ["sbatch", "--begin=now+1hour", "--time=5", "--mem=1G", "--wrap=true"]
        compare({**python, "sbatch": sbatch, "muster submit": submit}, args.rounds, **options)


if __name__ == "__main__":
    main()
