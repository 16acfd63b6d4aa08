import os
import time

import submitit


class Training(submitit.helpers.Checkpointable):
    def __init__(self):
        self.runs = []

    def __call__(self):
        self.runs.append((os.environ["SLURM_JOB_ID"], os.environ.get("SLURM_RESTART_COUNT")))
        print("training", flush=True)
        while len(self.runs) == 1:
            open("training", "w").close()
            time.sleep(0.05)
        return self.runs


executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(timeout_min=10, slurm_signal_delay_s=60)
job = executor.submit(Training())
print(job.result(), job.stdout().count("training\n"))
