"""A manager that stops a whole gang when it loses one member, and asks for all of it again."""

from msgspec.structs import replace

from ...events.commands import ATTEMPT_TAG
from ...events.events import AppState
from ...simulate.scenario.format import Restart, Step
from ...simulate.scenario.manager import RESTART_TAG, SimulatedManager
from ...state.model import FINISHED
from .items import app_item, as_item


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
