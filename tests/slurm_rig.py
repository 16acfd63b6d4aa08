"""Slurm's commands, installed as a user would, on a real service."""

import os
import subprocess

from local_rig import Box
from service_rig import PATIENCE_SECONDS, muster

CAPACITY = "vcore=4,memory=8Gi,gpu=2"  # That of the Slurm on which the cases were recorded.
_CHANGE_THE_COMMANDS = ("SLURM_", "SBATCH_", "SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_", "SRUN_", "SALLOC_", "MUSTER_")


def install(folder):
    done = muster("slurm", "install", folder)
    assert done.returncode == 0, done.stderr
    return folder


def environment(commands, data):
    env = {name: value for name, value in os.environ.items() if not name.startswith(_CHANGE_THE_COMMANDS)}
    return {**env, "PATH": f"{commands}:{env['PATH']}", "MUSTER_DATA": str(data)}


class SlurmBox(Box):
    def __init__(self, folder, *serve_args, capacity=CAPACITY):
        super().__init__(folder, *serve_args, capacity=capacity)
        self.commands = install(folder / "bin")
        self.env = environment(self.commands, self.data)

    def run(self, *command, env=None, **options):
        options = {"cwd": self.work, "timeout": PATIENCE_SECONDS, "input": "", **options}
        words = list(map(str, command))
        return subprocess.run(words, env={**self.env, **(env or {})}, capture_output=True, text=True, **options)

    def says(self, *command, **options):
        done = self.run(*command, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.removesuffix("\n")

    def sbatch(self, *words, **options):
        return self.says("sbatch", "--parsable", *words, **options)

    def accounts(self, fields, *words):
        """Each job's values of those fields."""
        listed = self.says("sacct", "-nPX", "-S", "now-1hour", "-o", fields, *words)
        return [tuple(line.split("|")) for line in listed.splitlines()]
