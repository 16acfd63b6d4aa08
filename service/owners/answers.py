"""The three answers for a user who may see only some namespaces. These are read functions, for the follower."""

from typing import Any

from ...events.errors import MusterError
from ...policy.index import Books
from ...replay import names
from ...replay.cursor import Cursor
from ...replay.history import history_of
from ...replay.json_text import to_json
from ...replay.moments import Moment, find_moment, present
from ...replay.why import Explainer
from ...replay.why.report import explain, explain_absence
from ...state.model import App, Cluster
from .. import cluster_jobs
from ..errors import ApiError
from ..view import View
from . import past, sentences, sieve
from .sight import Grants, Sight


def jobs(view: View, grants: Grants, now: int, name: str) -> bytes:
    own = Sight(grants).part_of(view.state)
    explainer = Explainer(view.state, view.books, now)
    apps = cluster_jobs.chosen(own, name)
    return cluster_jobs.listing(view, apps, now, name, lambda app: _first_reason(explainer, own, app))


def why(view: View, grants: Grants, now: int, name: str, at: str | None) -> bytes:
    sight, (moment, state) = Sight(grants), _state_at(view, now, at)
    own = sight.part_of(state)
    if (subject := _subject(own, name)) is None:
        life = _life(view, sight, own, name, moment)
        return _encoded(moment, explain_absence(name, life.app, life.turns))
    app = own.apps[subject.app]
    if not subject.key and len(app.asks) < len(state.apps[subject.app].asks) and app.asks:
        # The others' pods in it may wait for other things, so one of the user's own stands for it.
        subject = names.Subject(subject.app, min(app.asks, key=lambda key: bool(app.asks[key].node)))
    explainer = Explainer(state, view.books if state is view.state else Books(state), moment.time)
    answer = sieve.explanation(explain(explainer, subject), sieve.Known(state, own, app))
    return _encoded(moment, sentences.with_words(answer, own, app, own.asks.get(subject.key), moment.time))


def history(view: View, grants: Grants, now: int, name: str, at: str | None) -> bytes:
    sight, (moment, state) = Sight(grants), _state_at(view, now, at)
    own = sight.part_of(state)
    if (subject := _subject(own, name)) is None:
        life = _life(view, sight, own, name, moment)
    else:
        lives = past.lives_of(view.log, sight, own, subject.app, moment.seq)
        life = lives[-1] if lives else past.AppLife(subject.app, [], whole=False)

    def reason_of(then: Cluster, app: str) -> tuple[str, str] | None:
        seen, explainer = sight.part_of(then), Explainer(then, Books(then), then.time)
        reason = _first_reason(explainer, seen, seen.apps[app]) if app in seen.apps else None
        return None if reason is None else (reason["code"], reason["text"])

    return _encoded(moment, history_of(view.log, life.app, life.turns, moment, reason_of) | {"complete": life.whole})


def _state_at(view: View, now: int, at: str | None) -> tuple[Moment, Cluster]:
    try:
        moment = find_moment(view.log, at, present(view.log, now, view.state.seq))
    except MusterError as error:
        if type(error) is not MusterError:  # A fault of the log, and not of the question.
            raise
        raise ApiError(400, str(error)) from None
    return moment, view.state if moment.seq == view.state.seq else Cursor(view.log).state_at(moment.seq)


def _subject(own: Cluster, name: str) -> names.Subject | None:
    try:
        return names.find_subject(own, name)
    except MusterError as error:
        raise ApiError(400, str(error)) from None


def _life(view: View, sight: Sight, own: Cluster, name: str, moment: Moment) -> past.AppLife:
    if (life := past.life_named(view.log, sight, own, name, moment.seq)) is None:
        raise ApiError(404, str(names.unknown("application or pod", name, names.known_names(own), " that you may see")))
    return life


def _first_reason(explainer: Explainer, own: Cluster, app: App) -> dict[str, Any] | None:
    if app.pending:
        found = explainer.first_reason(
            next(b.spec.key for b in explainer.pending_of(app.spec.id) if b.spec.key in app.asks)
        )
    else:
        found = None if explainer.state.apps[app.spec.id].pending else explainer.first_reason_of_app(app.spec.id)
    if found is None:
        return None
    reason = sieve.reason(found.plain(), sieve.Known(explainer.state, own, app))
    return {"code": reason["code"], "text": sentences.reason_text(reason)}


def _encoded(moment: Moment, answer: dict[str, Any]) -> bytes:
    return to_json({"at": moment.plain(), **answer})
