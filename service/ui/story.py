"""A job's timeline. It runs on past the moment shown, so that each of its lines is a place to jump to."""

from functools import lru_cache
from typing import Any

from ...replay.history import history
from ...replay.lookup import app_named
from ...replay.moments import Moment
from .scene import Scene

MOST_LINES = 200

_history = lru_cache(maxsize=4)(history)  # The slider asks for the same story again and again.


def story_around(scene: Scene, name: str, end: Moment) -> dict[str, Any] | None:
    """None if the log knows nothing of the name. A long story is cut to the lines nearest the moment."""
    log, moment = scene.view.log, scene.moment
    app = scene.state.apps.get(name)
    app_id = name if app else app_named(log, name, end.seq)
    if app_id is None:
        return None
    told = _history(log, app_id, end)
    if app and any(line["kind"] == "AppAdded" and line["seq"] > moment.seq for line in told["story"]):
        told = _history(log, app_id, moment)  # A later job took the same name.
    lines = told["story"]
    happened = sum(line["seq"] <= moment.seq for line in lines)
    start = max(0, min(happened - MOST_LINES // 2, len(lines) - MOST_LINES))
    shown = lines[start : start + MOST_LINES]
    return {"complete": told["complete"], "earlier": start, "later": len(lines) - start - len(shown), "lines": shown}
