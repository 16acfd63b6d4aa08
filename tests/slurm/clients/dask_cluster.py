import os
import subprocess
import time

from dask_jobqueue import SLURMCluster
from distributed import Client


def await_jobs(count):
    while len(subprocess.check_output(["squeue", "-h", "-n", "dask-worker"]).splitlines()) != count:
        time.sleep(0.2)
    print("jobs:", count)


if __name__ == "__main__":
    scheduler = {"host": "127.0.0.1", "dashboard_address": None}
    cluster = SLURMCluster(
        cores=1, memory="1GiB", nanny=False, log_directory="logs", local_directory=".", scheduler_options=scheduler
    )
    with cluster, Client(cluster) as client:
        cluster.scale(2)
        client.wait_for_workers(2)
        print(sorted(client.run(lambda: os.environ["SLURM_JOB_ID"]).values()))
        await_jobs(2)
        cluster.scale(1)
        await_jobs(1)
        print(sum(client.gather(client.map(lambda number: number * 2, range(10)))))
    await_jobs(0)
