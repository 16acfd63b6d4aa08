"""Giving a run its port, and the GPUs that the log names once no other run has them."""

from collections.abc import Callable, Iterable, Iterator

from ...events.commands import LOCAL_NODE, AddForeign
from ...events.resources import GPU, Resources, add_to, total_of
from ..port import Unavailable
from . import descriptors
from .environment import GpusByRank, Grant, make_grant
from .job import LocalJob
from .machine import Machine
from .runs import Run
from .spec import JobSpec


class Grants:
    def __init__(self, machine: Machine, on_stray_change: Callable[[], None]) -> None:
        self.holders: set[LocalJob] = set()  # All that run, and some that did.
        self.strays: list[Run] = []  # They belong to no job that the log has, and keep their GPUs.
        self._machine = machine
        self._on_stray_change = on_stray_change
        self._short_of_gpus: set[LocalJob] = set()

    def grant(self, job: LocalJob, gpus: GpusByRank, now: int) -> Grant | None:
        """With None, the job is woken when a run has gone. One may outlast its room, as after a forced release."""
        runs, spec = self._runs(), job.ticket.spec
        descriptors.require_one_more(len(runs))
        if any(gpus) and any(run.grant_lost for run in runs):
            raise Unavailable("a running job's list of GPUs is damaged, so none is handed out until it ends")
        if not self.are_free(spec, gpus):
            self._short_of_gpus.add(job)
            return None
        self.holders.add(job)
        return make_grant(spec, gpus, [run.grant for run in runs], now)

    def can_give(self, spec: JobSpec, gpus: GpusByRank) -> bool:
        """Not if they were chosen among other devices, or by a release that named none."""
        members = zip(spec.members, gpus, strict=True)
        has_enough = all(len(own) >= group.need.get(GPU, 0) for group, own in members)
        return has_enough and all(gpu in self._machine.gpus for own in gpus for gpu in own)

    def are_free(self, spec: JobSpec, gpus: GpusByRank) -> bool:
        return not any(gpus) or has_room(self._machine, (run.grant for run in self._runs()), spec, gpus)

    def held_by(self, grant: Grant) -> GpusByRank:
        """By the names that the node has now. A name that could mean several counts for all, and a lost GPU stays."""
        machine = self._machine
        meant = ((sorted(machine.gpus_meant_by(name)) or [name] for name in own) for own in grant.gpus)
        return tuple(tuple(dict.fromkeys(gpu for some in own for gpu in some)) for own in meant)

    def strays_on_gpus(self) -> Iterator[AddForeign]:
        """The log must know of them, or it would give their GPUs to jobs that could only wait."""
        for run in (run for run in self.strays if run.alive):
            for rank, held in enumerate(self.held_by(run.grant)):
                if gpus := tuple(gpu for gpu in held if gpu in self._machine.gpus):
                    amount = part if (part := run.grant.part(rank)) < 1 else len(gpus)
                    yield AddForeign(f"#stray-{run.steps_name[:12]}:{rank}", LOCAL_NODE, {GPU: amount}, devices=gpus)

    def adopt(self, run: Run) -> None:
        run.unwatch()
        run.watch(self._stray_has_gone)
        self.strays.append(run)
        self._on_stray_change()

    def run_has_gone(self) -> None:
        while self._short_of_gpus:
            self._short_of_gpus.pop().changed.set()

    def _stray_has_gone(self) -> None:
        self.run_has_gone()
        self._on_stray_change()

    def _runs(self) -> list[Run]:
        self.holders = {job for job in self.holders if job.runs}
        return [*(run for job in self.holders for run in job.runs.values()), *(run for run in self.strays if run.alive)]


def has_room(machine: Machine, others: Iterable[Grant], spec: JobSpec, gpus: GpusByRank) -> bool:
    """Whether the job's members can have those GPUs beside the other runs."""
    members = zip(spec.members, gpus, strict=True)
    load: Resources = total_of(dict.fromkeys(own, min(group.need.get(GPU, 0), 1)) for group, own in members)
    for other in others:
        for rank, own in enumerate(other.gpus):
            meant = {gpu for name in own for gpu in machine.gpus_meant_by(name)}
            add_to(load, dict.fromkeys(meant.intersection(load), other.part(rank)))
    return all(amount <= 1 for amount in load.values())
