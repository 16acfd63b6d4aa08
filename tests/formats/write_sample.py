"""Writes a sample folder that holds every command and event: `python tests/formats/write_sample.py NAME`.

Add a new sample when the vocabulary grows. Never replace an old one: it stands for the logs that users hold.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from core_rig import Rig, cores  # noqa: E402
from muster.events import commands as c  # noqa: E402
from muster.events.constraints import Constraints, Taint  # noqa: E402
from muster.events.plain import plain  # noqa: E402
from muster.policy.scheduling import SchedulingPass  # noqa: E402


def configuration(most=8, with_extras=True):
    limit = {"limit": "each", "users": ["*"], "maxresources": {"vcore": 8}, "maxapplications": 9}
    queues = [
        {"name": "a", "resources": {"guaranteed": {"vcore": 4}}, "limits": [limit]},
        {"name": "b", "resources": {"max": {"vcore": most}}, "properties": {"quota.preemption.delay": "1s"}},
        {"name": "c", "properties": {"application.unschedasks.backoff": "1"}},
    ]
    root = {"name": "root", "submitacl": "*", "childtemplate": {"maxapplications": 3}}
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


def state_as_data(state):
    return {name: plain(getattr(state, name)) for name in state.__slots__ if name != "asks"}


if __name__ == "__main__":
    sample = HERE / "samples" / sys.argv[1]
    with tempfile.TemporaryDirectory() as scratch:
        rig = Rig(Path(scratch), configuration())
        play(rig)
        rig.log.close()
        shutil.copytree(scratch, sample / "data", ignore=shutil.ignore_patterns("lock.mdb", "*.lock"))
    (sample / "state.json").write_text(json.dumps(state_as_data(rig.state), indent=1) + "\n")
