"""A value of the wrong type can be encoded, but would make its record unreadable."""

import pytest
from core_rig import config, cores
from muster.events import commands as c


@pytest.mark.parametrize("others", [1, 200])
@pytest.mark.parametrize("app", ["a", "unknown"])
def test_it_never_reaches_the_log_whether_or_not_its_ask_is_taken(rig_for, others, app):
    rig = rig_for(config([{"name": "a"}]))
    rig.send(c.AddApp("a", "root.a", "ann"))
    sound = [c.AddAsk(str(n), "a", cores(1)) for n in range(others)]
    (refusal,) = rig.send(*sound, c.AddAsk("bad", app, cores(1), tags={"size": 5})).rejected
    assert refusal.kind == "request" and not rig.state.asks
    rig.restart()
