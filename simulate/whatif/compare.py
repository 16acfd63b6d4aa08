"""Plays a recording under other conditions and sets the result beside what happened."""

import dataclasses
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from ...config import parse_config
from ...events.commands import (
    AddForeign,
    AddNode,
    Command,
    DrainDevice,
    DrainNode,
    EndDrain,
    LoadConfig,
    RemoveNode,
    UpdateNode,
)
from ...events.durations import format_time
from ...events.errors import MusterError
from ...events.quantities import format_resources
from ...events.resources import Resources, total_of
from ...replay.moments import find_period, present
from ...replay.wording import counted
from ...store.log import Log
from ..traces.cluster import EmptyCluster, choose_nodes
from ..traces.player import play
from ..traces.summary import ScheduleReport, summarise
from ..traces.tally import JobTally
from ..traces.unplayed import Unplayed
from ..traces.workload import TraceJob, TraceWorkload
from . import drafts
from .past_usage import PastUsage, past_usage
from .recording import Recording

NOTICEABLE_MS = 1000  # A real manager takes some milliseconds over each step, and the player takes none.
TOO_BIG = "it can never fit the new cluster"

_GUESSES = {
    drafts.ASSUMED_RUN: "Work that never ran in the log is given its queue's median run time, at most its limit; if it "
    "was withdrawn while it waited, it gives up as soon here",
    drafts.CUT_SHORT: "Work that was interrupted and not run again under the same name runs for as long as it had, "
    "and is not run again here either",
    drafts.LIMITED: "Work that was stopped at a time limit from its queue runs no longer here, whatever the limit",
    drafts.WITHDRAWN: "Asks that a running job withdrew before they were placed are left out",
}


@dataclass(frozen=True, slots=True)
class Side:
    tally: JobTally
    report: ScheduleReport


@dataclass(frozen=True, slots=True)
class Comparison:
    """The jobs compared are those that arrived from `start` to `end`, and started in the log."""

    start: int
    end: int
    recorded: Side
    whatif: Side
    wait_changes_ms: dict[str, int]  # By job, for those that started on both sides.
    never_started: int  # Jobs of the period that did not start in the log,
    now_start: int  # and how many of them do in the play.
    unplayed: Unplayed
    conditions: list[str]
    assumptions: list[str]

    @property
    def sooner(self) -> int:
        return sum(change <= -NOTICEABLE_MS for change in self.wait_changes_ms.values())

    @property
    def later(self) -> int:
        return sum(change >= NOTICEABLE_MS for change in self.wait_changes_ms.values())

    @property
    def largest_change_ms(self) -> int:
        return max(map(abs, self.wait_changes_ms.values()), default=0)


def what_if(
    log: Log,
    config: str | None = None,
    nodes: list[AddNode] | int | None = None,
    capacity: Resources | None = None,
    period: tuple[str | None, str | None] = (None, None),
    on_progress: Callable[[int, int], None] | None = None,
    now: int | None = None,
) -> Comparison:
    """`config` is a configuration's text. With neither it nor a cluster, the recorded ones are played.

    `period` is two moments as people write them; None is the log's own start or end.
    """
    first, last = find_period(log, *period, present(log, now))
    since, until = (first.time if period[0] else None), (last.time if period[1] else None)
    recording = Recording(log, since, until)
    doubts: Counter[str] = Counter()
    jobs = recording.jobs(doubts)
    new = (job for job in jobs if job.names and job.app.id not in recording.carried)
    arrived = [job for job in new if until is None or job.arrival <= until]
    if not arrived:
        raise MusterError("no job arrived in that period" if since or until else "the log holds no jobs to play yet")
    known = list((recording.last_nodes or recording.nodes).values())
    cluster = choose_nodes(nodes, capacity, known) if nodes is not None or capacity else None
    workload, too_big = _workload(recording, jobs, config, cluster)
    past = PastUsage([])
    if recording.resumed_from is not None:
        past = past_usage(
            log, recording.resumed_from, recording.start, None if config is None else parse_config(config)
        )
    workload.usage, workload.mixes = past.counts, recording.mixes
    with tempfile.TemporaryDirectory(prefix="muster-") as scratch, Log.open(scratch, sync=False) as scratch_log:
        played, unplayed = play(scratch_log, workload, on_progress, snapshots=False)
    unplayed.rejected.update(dict.fromkeys(too_big, TOO_BIG))

    before = recording.tally
    start = arrived[0].arrival if since is None else since
    end = before.last_change if until is None else min(until, before.now)
    names = {name for job in arrived for name in job.names if not recording.waits_again(name)}
    compared = {name for name in names if before.jobs[name].started is not None}
    starters = {name for name, job in played.jobs.items() if job.started is not None}
    return Comparison(
        start,
        end,
        recorded=Side(before, summarise(before, start, end, compared)),
        whatif=Side(played, summarise(played, start, end, compared)),
        wait_changes_ms={
            name: played.jobs[name].waited_ms - job.waited_ms
            for name, job in before.jobs.items()
            if name in compared and name in starters
        },
        never_started=len(names - compared),
        now_start=len((names - compared) & starters),
        unplayed=unplayed.among(names),
        conditions=_conditions(config, cluster, known),
        assumptions=_assumptions(recording, doubts, past, cluster is not None, until is not None),
    )


def _workload(
    recording: Recording, jobs: list[TraceJob], config: str | None, cluster: list[AddNode] | None
) -> tuple[TraceWorkload, list[str]]:
    changes = recording.changes
    start = min([jobs[0].arrival, *(time for time, _ in changes[:1])])
    configs = [command for _, command in changes if isinstance(command, LoadConfig)]
    setup: list[Command] = [*configs[:1]] if config is None else [LoadConfig(config)]
    if config is not None:
        changes = [change for change in changes if not isinstance(change[1], LoadConfig)]
    if cluster is None:
        return TraceWorkload(start, setup, jobs, changes, recording.controls), []
    kept = {node.id for node in cluster}
    changes = [change for change in changes if _applies(change[1], kept)]
    controls = [
        dataclasses.replace(request, commands=tuple(each for each in request.commands if _applies(each, kept)))
        for request in recording.controls
    ]
    empty = EmptyCluster(cluster)
    fitting = [_unpinned(job, kept) for job in jobs if empty.could_start(job)]
    too_big = [name for job in jobs if not empty.could_start(job) for name in job.names]
    return TraceWorkload(start, [*setup, *cluster], fitting, changes, controls), too_big


def _applies(command: Command, nodes: set[str]) -> bool:
    if isinstance(command, AddForeign | DrainNode | EndDrain | DrainDevice):
        return command.node in nodes
    return not isinstance(command, AddNode | UpdateNode | RemoveNode)


def _unpinned(job: TraceJob, nodes: set[str]) -> TraceJob:
    """Work that ran on a node that has gone must find another."""
    members = tuple(
        dataclasses.replace(group, ask=replace(group.ask, node="", devices=()))
        if group.ask.node and group.ask.node not in nodes
        else group
        for group in job.members
    )
    return dataclasses.replace(job, members=members)


def _conditions(config: str | None, cluster: list[AddNode] | None, known: list[AddNode]) -> list[str]:
    def size(nodes: list[AddNode]) -> str:
        total = format_resources(total_of(node.capacity for node in nodes))
        return f"{counted(len(nodes), 'node')} ({total})"

    return [
        "the recorded configuration" if config is None else "the new configuration",
        "the recorded cluster" if cluster is None else f"{size(cluster)} instead of {size(known)}",
    ]


def _assumptions(
    recording: Recording, doubts: Counter[str], past: PastUsage, new_cluster: bool, has_end: bool
) -> list[str]:
    said = [
        "Jobs arrive when they did and run as long as they did, wherever and whenever they are placed.",
        "Releases take no time, and a preempted job is submitted again and starts over.",
    ]
    jobs_by_assumption = {
        "Jobs that were running where the reading of the log stops are taken to end there": recording.still_running,
        **{text: doubts[guess] for guess, text in _GUESSES.items()},
        "Applications that were rejected are not played, since their work is not in the log": recording.rejected,
        "Jobs from before the period keep the room they had, and are not compared": len(recording.carried),
    }
    said += [f"{text} ({counted(count, 'job')})." for text, count in jobs_by_assumption.items() if count]
    if recording.resumed_from is not None:
        said.append("Run-time prediction starts with no history.")
    if recording.mixes:
        said.append("Packing starts from the mix of asks learned by then, and may next learn at another moment.")
    if past.recounted_from is not None:
        since = format_time(past.recounted_from)
        said.append(
            f"Fair share starts from what the log says was used since {since}, by the new half-life and prices."
        )
    elif past.counts:
        said.append("Fair share starts from the usage that had been counted by then.")
    if recording.controls or any(draft.controls for draft in recording.drafts.values()):
        said.append("Holds, updates, pauses and drains come when they did, and are left out if they no longer apply.")
    if recording.has_jobs:
        said.append(
            "Each element of an array counts as a job. Its attempts end as they did, and its wait runs from its "
            "submission, through dependencies, throttles and retries."
        )
    if recording.has_budgets:
        said.append("Disruption budgets are not played, since their numbers followed what ran then.")
    if has_end:
        said.append("Jobs that came after the period are played too, and are not compared.")
    if recording.shadow:
        said.append("The recorded side is the watched scheduler's work, so its waits include that scheduler's delays.")
    if new_cluster:
        said.append("The new cluster stays the same throughout: recorded changes of nodes are not played.")
    return said
