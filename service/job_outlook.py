"""Why jobs wait and when they may start. These are read functions, for the follower."""

from collections.abc import Collection

import msgspec

from ..events.commands import NO_INDEX
from ..managers.local import steps
from ..managers.local.spool import Ticket
from ..policy.index import Books
from ..policy.rules.gates import DEPENDENCY
from ..replay.forecast import estimate_starts
from ..replay.json_text import to_json
from ..replay.trial import Trial
from ..replay.why import Explainer
from ..replay.why.start import told_start
from ..state.model import Cluster
from .control_facts import terms_of
from .view import View


def outlook_of_waiting_jobs(view: View, names: tuple[str, ...], now: int) -> bytes:
    return to_json(_outlooks(view.state, view.books, names, now))


def outlook_of_new_job(view: View, ticket_json: bytes, now: int) -> bytes:
    """The job is really submitted, to a copy of the scheduler."""
    ticket = msgspec.json.decode(ticket_json, type=Ticket)
    trial = Trial(view.state, now, lambda _: False)
    ticket = msgspec.structs.replace(ticket, number=max(ticket.number, view.state.next_job))
    trial.send(steps.enter(trial.state, ticket))
    job = trial.state.jobs.get(ticket.number)
    name = job.app_id(job.spec.indexes[0] if job.spec.indexes else NO_INDEX) if job else ticket.spec.name
    app = trial.state.apps.get(name)
    starts = job is not None and app is not None and steps.holds_all(job, app)
    outlook = _outlooks(trial.state, trial.engine.books, [name], now)[name]
    if ticket.never:
        outlook["reason"] = {"code": DEPENDENCY, "text": f"It would be cancelled at once: {ticket.never}."}
    limit = terms_of(app)["time_limit_seconds"] if app else None
    facts = {"starts_at_once": starts, "never": bool(ticket.never), "time_limit_seconds": limit}
    return to_json(facts | outlook)


def _outlooks(state: Cluster, books: Books, names: Collection[str], now: int) -> dict[str, dict[str, object]]:
    explainer = Explainer(state, books, now)
    estimates = estimate_starts(state, steps.partition_of(state), now, set(names), books)
    outlooks: dict[str, dict[str, object]] = {}
    for name in names:
        reason, estimate = explainer.first_reason_of_app(name), estimates.get(name)
        outlooks[name] = {
            "reason": None if reason is None else {"code": reason.code, "text": reason.text},
            "position": None if estimate is None else estimate.position,
            "estimated_start": told_start(explainer, name, estimate),
        }
    return outlooks
