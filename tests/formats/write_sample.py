"""Writes a sample folder that holds every command and event: `python tests/formats/write_sample.py`.

It writes the log with its snapshots, the same log cut by `serve --retain`, a backup of it, and the format's
layout. Add a sample with each new format. Never replace an old one: it stands for what users hold.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from core_rig import Rig, cores  # noqa: E402
from formats.layout import layout  # noqa: E402
from muster.actors.recovery import load_state  # noqa: E402
from muster.events import commands as c  # noqa: E402
from muster.events.constraints import Constraints, Taint  # noqa: E402
from muster.events.devices import Device, DeviceChoice  # noqa: E402
from muster.events.events import MemoryLimits  # noqa: E402
from muster.events.format import FORMAT  # noqa: E402
from muster.events.plain import plain  # noqa: E402
from muster.events.resources import GPU  # noqa: E402
from muster.policy.schedule.scheduling import SchedulingPass  # noqa: E402
from muster.store.log import Log  # noqa: E402

MUSTER = [sys.executable, "-m", "muster"]
NOT_STORED = shutil.ignore_patterns("lock.mdb", "*.lock", "*.sock", "*token")

# Requests that a sample has answered, by id. They may be added to, and never changed.
RETRIED = {
    "node": [c.AddNode("spare", cores(1), {"rack": "r2"}, (Taint("gpu"),))],
    "job": [
        c.AddApp("retried", "root.a", "ann", gang=c.Gang(cores(1), groups=(c.TaskGroup("w", 1, cores(1)),))),
        c.AddAsk("retried-0", "retried", cores(1), "w", True, constraints=Constraints("team", (("app", "x"),))),
        c.AddAsk("refused", "nobody", cores(1)),
    ],
}


def configuration(most=8, with_extras=True, backfill="none", packs=False):
    limit = {"limit": "each", "users": ["*"], "maxresources": {"vcore": 8}, "maxapplications": 9}
    queues = [
        {"name": "a", "resources": {"guaranteed": {"vcore": 4}}, "limits": [limit]},
        {"name": "b", "resources": {"max": {"vcore": most}}, "properties": {"quota.preemption.delay": "1s"}},
        {"name": "c", "properties": {"application.unschedasks.backoff": "1"}},
    ]
    root = {"name": "root", "submitacl": "*", "childtemplate": {"maxapplications": 3}}
    root["properties"] = {"muster.backfill": backfill, "muster.fairshare.halflife": "0" if with_extras else "1h"}
    root["properties"] |= {"muster.placement": "pack", "muster.gpu.models": "nvidia.com/h100=H100"} if packs else {}
    rule = {"name": "provided", "create": True, "filter": {"type": "deny", "users": ["eve"]}}
    default = {
        "name": "default",
        "placementrules": [rule],
        "preemption": {"quotapreemptionenabled": True},
        "queues": [root | {"queues": queues if with_extras else queues[:2]}],
    }
    return json.dumps({"partitions": [default, *[{"name": "spare", "queues": [{"name": "root"}]}] * with_extras]})


def play(rig):
    rig.send(c.BeginReconcile(), c.AddNode("n0", cores(4), {"rack": "r1"}), c.AddNode("n1", cores(4)))
    rig.send(c.EndReconcile(("n0", "n1")), c.SetShadow(True), c.SetShadow(False), request_id="first")
    rig.send(c.AddNode("odd", cores(1), taints=(Taint("gpu"),)), c.UpdateNode("odd", drained=True))
    rig.send(c.AddForeign("foreign", "odd", cores(1)), c.RemoveNode("odd"), c.AddApp("refused", "root.a", "eve"))

    rig.gang("gang", "root.a", 2, 1)
    rig.send(*(c.AddAsk(key, "gang", cores(1), "w") for key in ("real", "grown")), c.AddAsk("x", "nobody", cores(1)))
    rig.send(c.AddAsk("grown", "gang", cores(2), "w"), c.Confirm("gang-p0"), c.ForceRelease("gang-p1", "ann"))
    rig.send(c.ReturnAsk("real"), c.SetOutcome("gang", c.Outcome("succeeded")), c.ReleaseAll("gang"))
    rig.gang("half", "root.dynamic", 3, 4, hard=True, timeout_ms=1000)
    rig.wait(3)
    rig.confirm()
    rig.scheduler.snapshot()

    rig.send(c.AddApp("low", "root.b", "bob", ("ml",)), *(c.AddAsk(f"low{n}", "low", cores(2)) for n in range(4)))
    rig.send(c.AddApp("high", "root.a", "ann"), c.AddAsk("high", "high", cores(2)))
    rig.wait(30)
    rig.confirm()
    rig.send(c.LoadConfig(configuration(most=4)))
    rig.wait(1)
    rig.confirm()

    nowhere = Constraints("team", node_selector=(("rack", "r9"),))
    asks = (c.AddAsk(key, "picky", cores(1), tags={"a": "b"}, constraints=nowhere) for key in "pq")
    rig.send(c.AddApp("picky", "root.c", "ann"), *asks)
    rig.send(c.AddForeign("other", "n0", cores(1)), c.AddForeign("another", "n1", cores(1)))
    rig.send(c.Release("high"), c.AddAsk("wide", "high", cores(4)))
    rig.wait(2)
    rig.send(c.SetAside("high", "a sample"), c.RemoveApp("half"), c.LoadConfig(configuration(4, with_extras=False)))
    with patch.object(SchedulingPass, "begin", side_effect=RuntimeError("a sample")):
        rig.send()
    rig.wait(10)
    with patch("muster.actors.engine.DECISIONS_PER_TURN", 1):
        rig.send(c.ReleaseAll("low"), c.AddAsk("y", "low", cores(1)), c.AddAsk("z", "low", cores(1)))


def play_more(rig):
    """More runs than a user's history keeps, a gang that loses a node, and answers that only a snapshot holds."""
    rig.send(c.RemoveApp("low"), c.RemoveApp("high"), c.RemoveApp("picky"), c.Release("other"), c.Release("another"))
    with patch("muster.actors.engine.MEMORY_LIMITS", MemoryLimits(answers=5, users=5, run_times=2)):
        rig.send()
    for number in range(20):
        rig.send(c.AddApp(f"run{number}", "root.a", "ann"), c.AddAsk("run", f"run{number}", cores(1)))
        rig.wait(number + 1)
        rig.send(c.Release("run"))
    rig.run_gang("wide", "root.a", 2, 3)
    rig.send(c.SetBudget("kept", 1, ("wide-0", "wide-1")), c.SetBudget("removed", 0, ("wide-0",)))
    rig.send(c.SetBudget("kept", 2, dropped=("wide-1",)), c.RemoveBudget("removed"))
    rig.send(c.RemoveNode("n1"))
    rig.send(c.LoadConfig(configuration(4, with_extras=False, backfill="easy")))
    for name in "withdrawn", "promised":
        rig.send(c.RemoveApp("withdrawn"), c.AddApp(name, "root.b", "bob"), c.AddAsk(name, name, cores(4)))
    play_controls(rig)
    play_jobs(rig)
    play_devices(rig)
    for request_id, commands in RETRIED.items():
        rig.send(*commands, request_id=request_id)
    for _ in range(3):
        rig.scheduler.snapshot()
        rig.wait(40)
        rig.send(c.SetOutcome("wide", c.Outcome("failed", rig.state.seq)))


def play_controls(rig):
    """One of each is left in force."""
    rig.send(c.AddApp("held", "root.a", "ann"), c.HoldApp("held", True, "ann", "a reason"))
    rig.send(c.AddAsk("held", "held", cores(1)), c.UpdateApp("held", 5, 60_000, "root.b", "root", as_operator=True))
    rig.send(c.AddApp("paused", "root.paused", "ann"), c.PauseQueue("root.paused", True, "root", "a reason"))
    rig.send(c.AddNode("old", cores(1)), c.DrainNode("old"), c.EndDrain("old", "root"))
    rig.send(c.DrainNode("old", rig.now + 1000, rig.now + 10**14, "root", "new fans"))


def play_jobs(rig):
    """An array under way, a job that waits for it, and one that has been forgotten."""
    rig.send(c.AddNode("wide", {"slot": 2}))
    app, asks = c.AddApp("", "root.a", "ann"), (c.AddAsk("0", "", {"slot": 1}),)
    rig.send(c.AddJob(1, app, asks), c.AddJob(2, app, asks, (0, 1, 2, 5, 9), 1, (c.Dependency(1),), retries=1))
    rig.send(c.AddJob(3, app, asks, after=(c.Dependency(2, c.DependencyKind.ANY, 9),), begin=rig.now + 10**9))
    with patch("muster.actors.jobs.KEPT_ENDED_JOBS", 0):
        rig.send(c.EndAttempt(1, c.NO_INDEX, 1, c.Outcome(c.SUCCEEDED, at=rig.now, peak_memory=5, cpu_ms=7)))
    rig.send(c.CancelJob(2, (2, 5), "ann"), c.RequeueJob(2, (0, 2), "ann"), c.ReportAttempt(2, 0, 1, "wide"))
    rig.send(
        c.AddJob(4, app, asks, (1, 2), after=(c.Dependency(3),), title="a title", numbered=True, keeps_waiting=True)
    )
    rig.send(c.UpdateJob(4, "another", 1, by="ann"), c.SignalJob(2, (0,), "USR1", "steps", "ann"))
    rig.send(c.NoteStep(2, 0, 1, 0, "sh", 2, rig.now, c.Outcome(c.SUCCEEDED)))


def play_devices(rig):
    """Part of a GPU, a claim, a drained device, and a mix that has been learned."""
    rig.send(c.LoadConfig(configuration(4, with_extras=False, backfill="easy", packs=True)))
    devices = (Device("0"), Device("1"), Device("nic", "", True, ("fast",), (("numa", "0"),)))
    rig.send(c.AddNode("gpus", {GPU: 2}, {"nvidia.com/gpu.product": "H100"}, devices=devices))
    claim = Constraints(devices=((DeviceChoice("fast", 1, (("claim", "numa"),)),),))
    part = c.AddAsk("part", "shares", {GPU: Decimal("0.46")}, constraints=claim)
    rig.send(c.AddApp("shares", "root.a", "ann"), part, c.DrainDevice("gpus", "0", True, "root", "ECC errors"))
    rig.send(c.AddAsk("part", "shares", part.resources, node="gpus", devices=("0", "nic")))


def cut(folder):
    """The service drops what is older than a second, which is all but the last snapshots."""
    service = subprocess.Popen([*MUSTER, "serve", "--data", folder, "--grpc-port", "0", "--retain", "1s"])
    try:
        for _ in range(600):
            time.sleep(0.1)
            with Log.read(folder) as log:
                if log.first > 1 and log.snapshots.seqs()[0] == log.first:
                    return
        raise TimeoutError("the service cut nothing")
    finally:
        service.terminate()
        service.wait()


def state_as_data(state):
    fields = {name: plain(getattr(state, name)) for name in state.__slots__ if name != "asks"}
    return json.loads(json.dumps(fields))  # As a file has it, with numbers that are keys as text.


if __name__ == "__main__":
    name = HERE / "samples" / f"format-{FORMAT}"
    (HERE / "layouts" / f"format-{FORMAT}.json").write_text(json.dumps(layout(), indent=1) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {kind: Path(scratch, kind) for kind in ("log", "retained", "backup")}
        rig = Rig(folders["log"], configuration())
        play(rig)
        play_more(rig)
        rig.log.close()
        subprocess.run([*MUSTER, "backup", folders["backup"], "--data", folders["log"]], check=True)
        cut(shutil.copytree(folders["log"], folders["retained"]))
        for kind, folder in folders.items():
            sample = Path(f"{name}-{kind}")
            shutil.copytree(folder, sample / "data", ignore=NOT_STORED)
            with Log.read(folder) as log:
                (sample / "state.json").write_text(json.dumps(state_as_data(load_state(log))) + "\n")
