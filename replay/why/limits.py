"""Words and numbers for what the gates refuse, and for releases that have not been acknowledged."""

from collections.abc import Iterable, Iterator

from ...actors.saga import OVERDUE_MS
from ...events.durations import format_time
from ...events.events import AppState
from ...events.resources import Resources, excess, nonzero, total_of, within
from ...policy.index.accounts import Allowance, AppAccount, Meter, QueueAccount
from ...policy.rules import gates
from ...state.lifecycle import state_deadline
from ...state.model import Ask
from ..names import name_of
from ..wording import amounts, counted, listed, span
from . import controls
from .holders import MOST_LISTED, Holding, largest_first, named, plain_holders
from .reasons import WaitCode, WaitReason


def describe_meter(meter: Meter) -> tuple[str, dict[str, str]]:
    """The limit's name, in words and as data."""
    if isinstance(meter, Allowance):
        who = "all other groups" if meter.name == "*" and meter.kind == "group" else f"{meter.kind} {meter.name}"
        return f"{who} in {meter.queue.path}", {"queue": meter.queue.path, meter.kind: meter.name}
    assert isinstance(meter, QueueAccount)
    return f"queue {meter.path}", {"queue": meter.path}


def accounts_under(meter: Meter) -> Iterator[AppAccount]:
    top = meter.queue if isinstance(meter, Allowance) else meter
    assert isinstance(top, QueueAccount)
    return (account for queue in top.subtree() for account in queue.apps.values() if meter in account.meters)


def has_slot(account: AppAccount, meter: Meter) -> bool:
    return account.app.user_slot if isinstance(meter, Allowance) else account.app.queue_slot


class Limits:
    """Shares the search for who holds a limit among all that wait for it."""

    def __init__(self, now: int) -> None:
        self._now = now
        self._known: dict[object, WaitReason] = {}
        self._usage: dict[Meter, list[Holding]] = {}
        self._largest: dict[tuple[Meter, str], list[Holding]] = {}

    def reason(self, blocker: gates.Blocker, account: AppAccount, need: Resources) -> WaitReason:
        code, meter = WaitCode(blocker.code), blocker.meter
        if code is WaitCode.SET_ASIDE:
            error = account.app.set_aside
            return WaitReason(code, f"It was set aside after a fault in the scheduler: {error}", True, {"error": error})
        if code is WaitCode.HELD and account.app.held is not None:
            return controls.held(account.app.held)
        if code is WaitCode.QUEUE_PAUSED and account.queue.paused_by is not None:
            return controls.paused(account.queue.paused_by)
        if code is WaitCode.RELEASING:
            lead = f"Its gang timed out, so it is {account.app.state} and gets nothing"
            return awaited_releases(code, lead, account.app.asks.values(), self._now)
        if code is WaitCode.BACK_OFF:
            until, queue = format_time(account.app.backoff_until or 0), account.queue
            text = f"{queue.rules.backoff_asks} of its asks found no node, so {queue.path} passes it over until {until}"
            return WaitReason(code, text, details={"queue": queue.path, "until": until})
        short = blocker.shortfall
        key = (code, meter or account.queue, short and (*need.items(), *short.items()))
        if key not in self._known:
            if meter is None:
                self._known[key] = _stateaware(account.queue)
            else:
                self._known[key] = self._amounts(code, meter, need, short) if short else _slots(code, meter)
        return self._known[key]

    def _amounts(self, code: WaitCode, meter: Meter, need: Resources, short: Resources) -> WaitReason:
        name, details = describe_meter(meter)
        never = not within(need, {}, meter.max)
        holders = self._holders(meter, min(short))
        held = nonzero(meter.held) if isinstance(meter, QueueAccount) else {}
        if never:
            over = excess(need, {}, meter.max)
            text = f"It needs {amounts(need, over)}, and {name} may use {amounts(meter.max, over)} in all"
        else:
            text = (
                f"The limit for {name} is {amounts(meter.max, short)}, with {amounts(meter.used, short)} in use"
                + (f" ({'; '.join(named(holders, short))})" if holders else "")
                + (f" and {amounts(held, short)} held for preemptors" if held else "")
                + f": it needs {amounts(need, short)} and is {amounts(short)} short"
            )
        numbers = {"max": meter.max, "used": nonzero(meter.used), "held": held, "need": need, "shortfall": short}
        return WaitReason(code, text, never, {**details, **numbers, **plain_holders(holders)})

    def _holders(self, meter: Meter, kind: str) -> list[Holding]:
        if meter not in self._usage:
            self._usage[meter] = [
                (account, total_of(each.spec.resources for each in account.bookings.values() if each.ask.node))
                for account in accounts_under(meter)
                if account.app.running or account.app.placeholders
            ]
        if (meter, kind) not in self._largest:
            self._largest[meter, kind] = largest_first(self._usage[meter], kind)
        return self._largest[meter, kind]


def _slots(code: WaitCode, meter: Meter) -> WaitReason:
    name, details = describe_meter(meter)
    running = [account.app for account in accounts_under(meter) if has_slot(account, meter)]
    names = [app.spec.id for app in sorted(running, key=lambda app: app.serial)]
    text = f"The limit for {name} is {counted(meter.max_apps, 'application')} at once, taken by {listed(names)}"
    numbers = {"max_applications": meter.max_apps, "running": meter.running, "applications": names[:MOST_LISTED]}
    return WaitReason(code, text, details={**details, **numbers})


def _stateaware(leaf: QueueAccount) -> WaitReason:
    lead = f"Queue {leaf.path} starts one application at a time"
    starting = [account.app for account in leaf.apps.values() if account.app.state is AppState.STARTING]
    app = min(starting, key=lambda app: app.serial) if starting else leaf.accepted[0][2].app
    details = {"queue": leaf.path, "application": app.spec.id}
    if not starting:
        return WaitReason(WaitCode.STATEAWARE, f"{lead}, and it is the turn of {app.spec.id}", details=details)
    until = format_time(state_deadline(app) or 0)
    text = f"{lead}, and {app.spec.id} is Starting until its next allocation, or {until}"
    return WaitReason(WaitCode.STATEAWARE, text, details={**details, "until": until})


def release_rows(asks: Iterable[Ask], now: int) -> list[dict[str, object]]:
    """Those that are being released, oldest first."""
    releasing = sorted(((ask.release, ask) for ask in asks if ask.release), key=lambda pair: pair[0].since)
    return [
        {
            "key": ask.spec.key,
            "name": name_of(ask.spec),
            "application": ask.spec.app,
            "node": ask.node,
            "reason": release.reason.value,
            "requested_at": format_time(release.since),
            "waited_seconds": (now - release.since) / 1000,
            "overdue": now - release.since >= OVERDUE_MS,
        }
        for release, ask in releasing
    ]


def awaited_releases(code: WaitCode, lead: str, asks: Iterable[Ask], now: int) -> WaitReason:
    asks = list(asks)
    rows = release_rows(asks, now)
    since = min((ask.release.since for ask in asks if ask.release), default=now)
    overdue = any(row["overdue"] for row in rows)
    text = (
        f"{lead} until the release of {listed([str(row['name']) for row in rows])} is acknowledged"
        f" (requested at {format_time(since)}{f', overdue by {span(now - since - OVERDUE_MS)}' if overdue else ''})"
    )
    return WaitReason(code, text, details={"releases": rows, "overdue": overdue})
