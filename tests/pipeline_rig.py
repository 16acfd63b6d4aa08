"""A day of jobs on one machine of four cores, for those who read the log."""

from types import SimpleNamespace

from core_rig import Rig, config, cores
from muster.events import commands as c

MINUTE, HOUR = 60_000, 3_600_000
BACKFILL = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}


def machine(folder, size=4):
    rig = Rig(folder, config([{"name": "a"}], properties=BACKFILL))
    rig.send(c.AddNode(c.LOCAL_NODE, cores(size)))
    return rig


def job(number, name="", size=1, **more):
    app = c.AddApp(name, "root.a", "ann", tags={c.JOB_TAG: f"{number:016x}"}, time_limit_ms=HOUR)
    return c.AddJob(number, app, (c.AddAsk("0", "", cores(size)),), **more)


def end(rig, number, index=c.NO_INDEX, status=c.SUCCEEDED, **more):
    outcome = c.Outcome(status, int(status == c.FAILED), **more)
    rig.send(c.EndAttempt(number, index, rig.state.jobs[number].live[index].number, outcome))


def write_pipeline(folder):
    """From 22:13:20: `prep` (1), then `sweep` (2), then a report (3). `mail` (4) is for failure, and 5 for later."""
    rig = machine(folder)
    rig.send(job(1, "prep", retries=1))
    rig.send(job(2, "sweep", indexes=tuple(range(30)), throttle=2, after=(c.Dependency(1),), retries=1))
    rig.send(job(3, after=(c.Dependency(2, c.DependencyKind.ANY),)))
    rig.send(job(4, "mail", after=(c.Dependency(1, c.DependencyKind.FAILURE),)))
    rig.send(job(5, begin=rig.now + 2 * HOUR))
    submitted = rig.state.seq
    rig.wait(60)
    end(rig, 1, status=c.FAILED)
    rig.wait(600)
    end(rig, 1, at=rig.now - 4 * MINUTE)  # The service was down.
    for _ in range(2):
        rig.wait(60)
        end(rig, 2, 0, c.FAILED, message="<b>no</b> data")
    rig.wait(60)
    end(rig, 2, 1)
    rig.wait(60)
    rig.send(c.CancelJob(2, (9, 10), "bo"))
    rig.log.close()
    return SimpleNamespace(folder=folder, submitted=submitted, state=rig.state)
