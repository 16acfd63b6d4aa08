"""The whole answer to `why`, as plain data."""

from functools import partial
from typing import Any

from ...actors.app_index import pod_names
from ...events import events as e
from ...events.durations import format_time
from ...events.resources import total_of
from ...events.turn import Turn
from ...policy.index.accounts import Booking
from ...state.model import FINISHED, App, Ask
from ..about import key_of
from ..aside import aside
from ..forecast import Estimate, estimate_starts
from ..json_text import with_plain_numbers
from ..lookup import has_id
from ..names import Subject, name_of
from ..serving_order import is_in_line
from ..wording import counted, signed, span, time_or_none
from .changes import plain_step
from .explainer import Explainer
from .gangs import gathering
from .limits import release_rows
from .line import describe_line, describe_preemption
from .promises import describe_promise
from .reasons import WaitReason
from .search import smallest_change
from .start import told_start
from .turn import describe_fair_share, describe_size

MOST_GROUPS = 20  # Of asks with the same reasons.
_KEYS_LISTED = 10
_OF_THE_WAITING = ("ahead", "preemption", "promise", "fair_share", "by_size", "position", "estimated_start", "change")


def explain(explainer: Explainer, subject: Subject, estimate: Estimate | None = None) -> dict[str, Any]:
    """`estimate` is the application's, from a caller that has run the forecast already."""
    state, now = explainer.state, explainer.now
    app = state.apps[subject.app]
    pending = [b for b in explainer.pending_of(subject.app) if subject.key in ("", b.spec.key)]
    idle = None if subject.key or pending else explainer.first_reason_of_app(subject.app)
    groups = _grouped(explainer, pending) if pending else [([], [idle])] if idle else []
    never = bool(groups) and groups[0][1][0].never
    report = {
        "application": subject.app,
        "ask": subject.key or None,
        "queue": app.queue,
        "user": app.spec.user,
        "state": app.state.value,
        "waiting": bool(groups),
        "never": never,
        "summary": _summary(app, state.asks.get(subject.key), pending, never, now),
        "waits": [_plain_group(bookings, reasons) for bookings, reasons in groups[:MOST_GROUPS]],
        "releases": release_rows([state.asks[subject.key]] if subject.key else app.asks.values(), now),
        "gang_deadline": time_or_none(app.gang_deadline),
    } | dict.fromkeys(_OF_THE_WAITING)
    if pending:
        ledger, first = explainer.ledger_of(subject.app), pending[0]
        if is_in_line(first) and not app.is_gated:
            report["ahead"] = describe_line(ledger, first)
            report["fair_share"] = describe_fair_share(explainer, first)
            report["by_size"] = describe_size(ledger, first.account)
            if explainer.is_blocked(first.spec.key):
                report["preemption"] = describe_preemption(ledger, explainer.unit(first))
        if (hold := first.account.hold) is not None and any(each.spec.key in hold.promise.nodes for each in pending):
            report["promise"] = describe_promise(hold, now)
        is_next = first is explainer.pending_of(subject.app)[0]
        forecast = partial(estimate_starts, state, app.spec.partition, now, [subject.app], explainer.books)
        with aside(forecast, explainer.books_to_fork if is_next else None) as estimates:
            report["change"] = _plain_change(explainer, pending)
            if is_next:
                estimate = estimate or estimates()[subject.app]
                report["position"] = estimate.position
                report["estimated_start"] = told_start(explainer, subject.app, estimate)
    return with_plain_numbers(report)


def _plain_change(explainer: Explainer, pending: list[Booking]) -> dict[str, Any] | None:
    gang = set(gathering(pending[0].account))
    keys = [booking.spec.key for booking in pending if booking in gang] or [pending[0].spec.key]
    if (change := smallest_change(explainer, keys)) is None:
        return None
    return {"steps": [plain_step(step, explainer.state) for step in change.steps], "tested": change.tested}


def explain_absence(name: str, app: str, turns: list[Turn]) -> dict[str, Any]:
    """For what is no longer in the state, or never got in. `turns` are its application's."""
    events = [(turn.time, event) for turn in turns for event in turn.events]
    key = "" if name == app or has_id(turns, name) else name
    for _, event in events:
        if isinstance(event, e.AskAdded) and name in pod_names(event.spec.tags):
            key = event.spec.key
    own = [(time, event) for time, event in events if key and key_of(event) == key]
    time, last = (own or events)[-1]
    if isinstance(last, e.Rejected):
        summary = f"{name} was rejected at {format_time(time)}: {last.reason}."
    else:
        how = f" ({last.reason})" if isinstance(last, e.AskEnded) else ""
        summary = f"{name} is gone since {format_time(time)}{how}. `muster history {name}` tells its story."
    never = isinstance(last, e.Rejected)
    return not_waiting(app, "Rejected" if never else "Gone", summary) | {"ask": key or None, "never": never}


def not_waiting(app: str, state: str, summary: str) -> dict[str, Any]:
    return {
        **dict.fromkeys(("queue", "user", "gang_deadline", *_OF_THE_WAITING)),
        "application": app,
        "ask": None,
        "state": state,
        "summary": summary,
        "waiting": False,
        "never": False,
        "waits": [],
        "releases": [],
    }


def verdict(never: bool) -> str:
    return "Waiting will not help: something has to change" if never else "It can start once this clears"


def _grouped(explainer: Explainer, pending: list[Booking]) -> list[tuple[list[Booking], list[WaitReason]]]:
    groups: dict[tuple[str, ...], tuple[list[Booking], list[WaitReason]]] = {}
    for booking in pending:
        reasons = explainer.reasons(booking.spec.key)
        groups.setdefault(tuple(reason.text for reason in reasons), ([], reasons))[0].append(booking)
    return list(groups.values())


def _plain_group(bookings: list[Booking], reasons: list[WaitReason]) -> dict[str, Any]:
    return {
        "asks": len(bookings),
        "keys": [booking.spec.key for booking in bookings[:_KEYS_LISTED]],
        "names": [name_of(booking.spec) for booking in bookings[:_KEYS_LISTED]],
        "need": total_of(booking.spec.resources for booking in bookings),
        "reasons": [reason.plain() for reason in reasons],
    }


def _summary(app: App, ask: Ask | None, pending: list[Booking], never: bool, now: int) -> str:
    name = app.spec.id if ask is None else f"{name_of(ask.spec)} of {app.spec.id}"
    if pending:
        waited = span(now - min(booking.ask.created for booking in pending))
        whole = ask is not None or not app.running
        what = "" if whole else f" with {counted(len(pending), 'ask')}, beside {app.running:,} running,"
        return f"{name} has waited {waited}{what} in {app.queue}. {verdict(never)}."
    if ask is not None:
        going = f", and is being released ({ask.release.reason})" if ask.release else ""
        return f"{name} is not waiting: it has been on {ask.node} since {format_time(ask.placed_at)}{going}."
    outcome = (app.outcome.status, app.outcome.message) if app.outcome else ()
    why = ", ".join(filter(None, (app.cause, *outcome)))
    if outcome and not app.asks:  # "Completed" would read as success.
        return f"{name} has ended ({why}). `muster history` tells when, and what it waited for."
    holds = "" if app.state in FINISHED else f", with {counted(app.running + app.placeholders, 'allocation')}"
    if holds and (halt := app.held) is not None:
        holds += f". It is held{signed(halt.by, halt.reason)}, so it gets no more room"
    return f"{name} has been {app.state} since {format_time(app.state_since)}{f' ({why})' if why else ''}{holds}."
