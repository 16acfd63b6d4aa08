import os
import time
from pathlib import Path

import submitit


def square(number):
    Path(f"started-{number}").touch()
    while not Path("go").exists():
        time.sleep(0.05)
    if number == 3:
        raise ValueError("three is refused")
    return number * number, os.environ["SLURM_ARRAY_TASK_ID"]


executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(name="squares", timeout_min=5, mem_gb=1, gpus_per_node=1, slurm_array_parallelism=2)
print(executor.cluster)
for job in executor.map_array(square, range(4)):
    try:
        print(job.job_id, job.result())
    except submitit.core.utils.FailedJobError as error:
        print(job.job_id, "three is refused" in str(error))
