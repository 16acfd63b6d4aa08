"""A manager that stops a whole gang when it loses one member, and asks for all of it again."""

from msgspec.structs import replace

from ...events.commands import ATTEMPT_TAG
from ...events.events import AppState
from ...events.resources import fits, total_of
from ...policy.state import FINISHED, Cluster
from ..scenario.format import Restart, Step
from ..scenario.manager import RESTART_TAG, SimulatedManager
from .broken import Broken, Promise
from .items import app_item, as_item
from .tally import leaf_property

MANAGER = "a manager that restarts whole jobs"


def due(manager: SimulatedManager) -> list[str]:
    return [id for id, job in manager.jobs.items() if job.lost]


def steps(manager: SimulatedManager, id: str) -> list[Step]:
    """The last one asks. An application that is over cannot be used again, so its job gets a new attempt."""
    job = manager.jobs[id]
    live = {key: task.spec for key, task in manager.tasks.items() if task.spec.app == id and not task.stopped}
    had = {key: spec for key, (spec, _) in job.lost.items()} | live
    if job.spec.tags[RESTART_TAG] == Restart.IN_PLACE and job.state not in (*FINISHED, AppState.FAILING):
        return [Step(release_app=id), Step(asks=[as_item(spec) for spec in had.values()])]
    attempt = job.spec.tags.get(ATTEMPT_TAG, "")
    tags = job.spec.tags | {ATTEMPT_TAG: str(int(attempt) + 1 if attempt.isdecimal() else 2)}
    asks = [as_item(spec) for spec in (job.placeholders | had).values()]
    return [Step(remove_app=id), Step(apps=[replace(app_item(job.spec), tags=tags)]), Step(asks=asks)]


def check_whole(state: Cluster, id: str, keys: list[str]) -> None:
    """`keys` were asked for in one request. If they make up an atomic gang, no mere part of it may have started."""
    app = state.apps.get(id)
    if app is None or app.spec.gang is None or app.state in FINISHED:
        return
    members = [ask for key, ask in app.asks.items() if key in keys and ask.spec.task_group]
    if any(ask.spec.placeholder for ask in members) or leaf_property(state, app, "muster.gang.admission") != "atomic":
        return  # The witness judges placeholders as they are placed.
    started = [ask for ask in members if ask.node]
    asked, held = (total_of(ask.spec.resources for ask in asks) for asks in (members, started))
    if started and fits(app.spec.gang.total, asked) and not fits(app.spec.gang.total, held):
        part = f"{len(started)} of the {len(members)} members of the atomic gang {id}"
        raise Broken(Promise.EVICTIONS, f"with {MANAGER}, {part} were started without the rest")
