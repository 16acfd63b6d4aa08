import cProfile
import json
import pstats

import pytest
from muster.actors.engine import Engine
from muster.events.commands import AddApp, LoadConfig
from muster.events.errors import MusterError
from muster.events.events import Rejected
from muster.events.turn import Request
from muster.managers.local.admission import admit
from muster.state.model import Cluster

MACHINE = {"vcore": 64_000}
RULES = [{"name": "provided", "create": True}, {"name": "user", "create": True}]
QUEUES = [
    {"name": "lab", "parent": True, "submitacl": "*", "childtemplate": {"resources": {"max": {"vcore": 2}}}},
    {"name": "closed", "submitacl": "bob"},
    {"name": "ann", "submitacl": "ann"},
    {"name": "team", "submitacl": " staff", "resources": {"max": {"vcore": 3}}, "queues": [{"name": "inner"}]},
]


def engine_with(queues):
    partition = {"name": "default", "placementrules": RULES, "queues": [{"name": "root", "queues": queues}]}
    engine = Engine(Cluster())
    turn = engine.turn(1, Request((LoadConfig(json.dumps({"partitions": [partition]})),)))
    assert not [event for event in turn.events if isinstance(event, Rejected)]
    return engine


@pytest.mark.parametrize("user", ["ann", "bob", "eve"])
@pytest.mark.parametrize("queue", ["", "lab", "root.lab.New", "closed", "root.team.inner", "root.closed.x", "a b"])
def test_it_foretells_what_the_scheduler_does_and_changes_nothing(user, queue):
    engine, app = engine_with(QUEUES), AddApp("job", queue, user, ("staff",))
    try:
        foretold = admit(engine.state, app, {"vcore": 1000}, MACHINE)
    except MusterError as error:
        foretold = str(error).removeprefix("job job was rejected: ")
    assert engine.state == engine_with(QUEUES).state
    reasons = [event.reason for event in engine.turn(2, Request((app,))).events if isinstance(event, Rejected)]
    assert foretold == (reasons[0] if reasons else engine.state.apps["job"].queue)


@pytest.mark.parametrize(("queue", "limit"), [("root.lab.new", "root.lab.new"), ("root.team.inner", "root.team")])
def test_a_template_and_a_parent_both_limit_a_job(queue, limit):
    with pytest.raises(MusterError, match=f"the max of {limit} is"):
        admit(engine_with(QUEUES).state, AddApp("job", queue, "ann", ("staff",)), {"vcore": 4000}, MACHINE)


def test_other_queues_add_no_work():
    def calls(others):
        state = engine_with([*QUEUES, *({"name": f"q{n}"} for n in range(others))]).state
        with cProfile.Profile() as profile:
            admit(state, AddApp("job", "ann", "ann"), {"vcore": 1000}, MACHINE)
        return pstats.Stats(profile).total_calls

    few = calls(5)
    assert calls(1000) < few + 1000
