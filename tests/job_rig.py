"""Jobs for the core's rig, with a manager that only says how each attempt ended."""

from core_rig import cores
from muster.events import commands as c
from muster.events.commands import NO_INDEX

HOUR = 3_600_000
BACKFILL = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}
QUEUES = [{"name": "a"}, {"name": "sure", "resources": {"guaranteed": {"vcore": "4"}}}]


def job(number, name="", size=1, queue="root.a", members=1, **more):
    groups = (c.TaskGroup("w", members, cores(size)),)
    gang = c.Gang(cores(size * members), True, 60_000, groups, direct=True) if members > 1 else None
    app = c.AddApp(name, queue, "ann", tags={c.JOB_TAG: f"id{number}"}, gang=gang, time_limit_ms=HOUR)
    asks = tuple(c.AddAsk(str(rank), "", cores(size), "w" if gang else "") for rank in range(members))
    return c.AddJob(number, app, asks, **more)


def running(rig):
    return {name: int(app.spec.tags[c.ATTEMPT_TAG]) for name, app in rig.state.apps.items() if app.running}


def end(rig, number, index=NO_INDEX, status=c.SUCCEEDED):
    attempt = rig.state.jobs[number].live[index].number
    rig.send(c.EndAttempt(number, index, attempt, c.Outcome(status, int(status != c.SUCCEEDED))))


def status(rig, number):
    return (outcome := rig.state.jobs[number].outcome) and outcome.status
