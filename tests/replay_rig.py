"""Ask the debugger about a rig's cluster, and run its commands."""

import json

from click.testing import CliRunner
from muster import Debugger
from muster.cli.main import muster
from muster.events import commands as c
from muster.replay.why import Explainer
from muster.replay.why.changes import commands_for
from muster.replay.why.search import smallest_change


def debugger(rig):
    return Debugger(rig.log, lambda: rig.now)


def explainer(rig):
    return Explainer(rig.state, rig.scheduler.books, rig.now)


def codes(rig, key):
    return [reason.code.value for reason in explainer(rig).reasons(key)]


def job(rig, name, queue, resources, user="ann", groups=(), limit=0, **ask):
    """An application with one ask, whose key is NAME-0."""
    rig.send(
        c.AddApp(name, queue, user, groups, time_limit_ms=limit * 1000), c.AddAsk(f"{name}-0", name, resources, **ask)
    )


def make_the_change(rig, *keys):
    """Carry out on the real scheduler what `why` proposes, check that it starts the asks, and return the steps."""
    change = smallest_change(explainer(rig), list(keys))
    assert change.tested
    assert not rig.send(*commands_for(change.steps, rig.state)).rejected
    own = rig.state.asks[keys[0]].spec.app
    while mine := [key for key in rig.releasing() if rig.state.asks[key].spec.app == own]:
        rig.confirm(*mine)
    assert all(rig.state.asks[key].node for key in keys)
    return change.steps


def run(*args, stdin=None, status=0):
    """In this process. A MusterError is raised as it is."""
    result = CliRunner().invoke(muster, list(map(str, args)), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def run_json(*args, **options):
    return json.loads(run(*args, "--json", **options))
