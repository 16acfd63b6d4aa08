"""The read functions. One answer holds a whole screen, so that all its parts show the same moment."""

from collections import Counter
from contextlib import suppress
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from ...actors.recovery import read_turns
from ...events.durations import format_time
from ...events.events import AppAdded
from ...events.resources import total_of
from ...replay.bars import RecentBars
from ...replay.entries import describe_cause
from ...replay.job_words import MeantJob, meant_job, own_turns
from ...replay.jobs import read_job
from ...replay.json_text import to_json
from ...replay.life import Life, job_meant
from ...replay.moments import find_period, present
from ...replay.names import Subject, UnknownName
from ...replay.questions import PeriodQuestion
from ...replay.roster import Roster
from ...state.model import Job
from ..view import View
from .cluster import gpu_rows, node_details, node_map, queue_rows
from .controls import pause_of
from .job import job_details, past_of
from .job_parts import job_parts
from .jobs import job_list
from .plan import plan_of
from .scene import Query, Scene, resource_of, scene_for
from .share import PastShares, share_of
from .story import story_around

JOBS_ON_OVERVIEW = 10
JOBS_PER_PAGE = 50
ACTIVITY_BARS = 160
MOST_ASKS_WHEN_QUICK = 5_000


def overview(view: View, query: Query, now: int | None) -> bytes:
    """A quick one of a large cluster leaves out the waiting jobs' rows, whose reasons and starts cost the most."""
    scene = scene_for(view, query, now)
    counts_only = query.quick and len(scene.state.asks) > MOST_ASKS_WHEN_QUICK
    return _answer(
        scene,
        query,
        foreign=total_of(node.foreign for node in scene.view.cluster.nodes(scene.partition)),
        queues=queue_rows(scene),
        gpus=[] if counts_only else gpu_rows(scene),
        nodes=node_map(scene, query),
        jobs=job_list(scene, Query(), 0 if counts_only else JOBS_ON_OVERVIEW),
    )


def jobs(view: View, query: Query, now: int | None) -> bytes:
    scene = scene_for(view, query, now)
    roster, reading = _roster(view, scene)
    chosen = (queue for queue in scene.view.cluster.queues(scene.partition) if queue.path == query.queue.lower())
    paused = next(map(pause_of, chosen), None)
    return _answer(scene, query, jobs=job_list(scene, query, JOBS_PER_PAGE, roster), paused=paused, reading=reading)


def job(view: View, query: Query, now: int | None) -> bytes:
    """`job` is null at a moment before it arrived or after it was removed. Its story is told all the same."""
    scene, life, subject, meant = _about_job(view, query, now)
    then = meant and read_job(view.log, scene.state, meant.job.spec.number)
    roster, reading = _roster(view, scene)
    return _answer(
        scene,
        query,
        job=subject and job_details(scene, subject, query.page),
        parts=meant
        and then
        and job_parts(scene, MeantJob(then, meant.index), query, _is_its_own(scene, subject, then)),
        story=story_around(view, life, meant, scene.moment, present(view.log, now, view.state.seq)),
        reading=reading,
        **past_of(scene, life, roster, is_present=subject is not None),
    )


def _about_job(view: View, query: Query, now: int | None) -> tuple[Scene, Life | None, Subject | None, MeantJob | None]:
    """The scene is that of the job's own partition. The last is the job as it is at the log's end."""
    scene = scene_for(view, query, now)
    life, subject = job_meant(view.log, scene.state, query.name, query.run, view.state.seq)
    meant = None
    if life is not None and (element := life.element) is not None:
        found = read_job(view.log, view.state, element[0])
        meant = MeantJob(found, element[1]) if found else None
    elif life is None and subject is None:
        with suppress(UnknownName):
            meant = meant_job(view.log, view.state, query.name) if query.name else None
        turns = own_turns(view.log, meant, view.state.seq) if meant and meant.index is not None else []
        if meant and (run := next((each.seq for each in turns if AppAdded in map(type, each.events)), 0)):
            life, subject = job_meant(view.log, scene.state, meant.app_id, run, view.state.seq)
    if subject:
        scene = scene_for(view, replace(query, partition=scene.state.apps[subject.app].spec.partition), now)
    return scene, life, subject, meant


def _is_its_own(scene: Scene, subject: Subject | None, job: Job) -> bool:
    """Not if the application is of an attempt that is over, and the next has none yet."""
    return subject is not None and scene.state.apps[subject.app].index not in job.backlog


def _roster(view: View, scene: Scene) -> tuple[Roster, dict[str, int] | None]:
    """With how far it has come, if that is short of the moment. The page then asks again."""
    roster, wanted = view.kept(Roster), scene.moment.seq
    roster.read_on(view.log, wanted)
    return roster, {"seq": roster.seq, "of": wanted} if roster.seq < wanted else None


def nodes(view: View, query: Query, now: int | None) -> bytes:
    scene = scene_for(view, query, now)
    return _answer(scene, query, nodes=node_map(scene, query), node=node_details(scene, query))


def plan(view: View, query: Query, now: int | None) -> bytes:
    scene, _, subject, _ = (
        _about_job(view, query, now) if query.name else (scene_for(view, query, now), None, None, None)
    )
    return _answer(scene, query, **plan_of(scene, query, subject.app if subject else None, view.kept(RecentBars)))


def share(view: View, query: Query, now: int | None) -> bytes:
    scene = scene_for(view, query, now)
    return _answer(scene, query, **share_of(scene, query, view.kept(PastShares)))


def timeline(view: View, period: PeriodQuestion, now: int | None) -> bytes:
    """The log's extent, and how many turns fall in each equal part of a period."""
    log = view.log
    end = present(log, now, view.state.seq)
    start, stop = find_period(log, period.since, period.until, end)
    inner = (start.time + (stop.time - start.time) * bar // ACTIVITY_BARS for bar in range(1, ACTIVITY_BARS))
    edges = [start.seq, *(min(log.seq_at(time), stop.seq) for time in inner), stop.seq]
    return to_json(
        {
            "live": now is not None,
            "first": {"seq": log.first, "time": format_time(log.time_at(log.first))},
            "last": end.plain(),
            "from": format_time(start.time),
            "to": format_time(stop.time),
            "turns": [after - before for before, after in pairwise(edges)],
        }
    )


def _answer(scene: Scene, query: Query, **parts: Any) -> bytes:
    state = scene.state
    turn = next(read_turns(scene.view.log, state.seq, state.seq))
    return to_json(
        {
            "moment": scene.moment.plain(),
            "turn": {
                "cause": describe_cause(turn.cause),
                "events": Counter(type(event).__name__ for event in turn.events),
            },
            "shadow": state.shadow,
            "reconciling": state.reconciling,
            "partitions": list(state.partitions),
            "partition": scene.partition,
            "resources": scene.resources,
            "resource": resource_of(scene, query),
            "capacity": scene.capacity,
            **parts,
        }
    )
