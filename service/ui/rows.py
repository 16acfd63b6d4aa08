"""A job and a member as rows of the page's tables."""

import os
from typing import Any

from ...actors.app_index import pod_names
from ...events.commands import JOB_TAG
from ...events.durations import format_time
from ...events.plain import plain
from ...managers.local.job import STOPPING
from ...managers.local.spool import is_job_id
from ...replay.forecast import Estimate
from ...replay.roster import ListedJob
from ...replay.views import JobView, job_view, plain_halt
from ...replay.why.start import told_start
from ...replay.wording import time_or_none
from ...state.model import App, Ask, element_name
from ...store.spool_files import CANCEL, SPOOL
from .links import links_in
from .scene import Scene


def job_row(scene: Scene, job: JobView, estimate: Estimate | None) -> dict[str, Any]:
    name, now = job.app.spec.id, scene.moment.time
    row = _figures(job, now)
    if (record := scene.state.jobs.get(job.app.job)) is not None:
        row["title"] = record.spec.title or None
    if reason := scene.explainer.first_reason_of_app(name):
        links = links_in(reason.details, scene.state, name)
        row["reason"] = {"code": reason.code, "text": reason.text, "never": reason.never, "links": links}
    if estimate:
        row |= {"position": estimate.position, "estimated_start": told_start(scene.explainer, name, estimate)}
    return row | {"status": STOPPING} if job.status == "running" and _is_stopping(scene, job.app) else row


def _is_stopping(scene: Scene, app: App) -> bool:
    """Only a local job is. A cancellation may be in the spool alone, and then only the present shows it."""
    if (job := scene.state.jobs.get(app.job)) is not None and app.index in job.live and job.live[app.index].stop:
        return True
    if not is_job_id(job_id := app.spec.tags.get(JOB_TAG, "")):
        return False
    log = scene.view.log
    is_cancelled = scene.moment.seq == log.head and os.path.exists(log.folder / SPOOL / job_id / CANCEL)
    return is_cancelled or any(ask.release for ask in app.asks.values())


def gone_row(job: ListedJob) -> dict[str, Any]:
    row = _figures(job_view(job.app), job.left_at) | {"status": job.status, "gone": True, "held": None}
    if row["ended_at"] is None:
        started = job.app.running_since or None
        row |= {"started_at": time_or_none(started), "ended_at": format_time(job.left_at), "message": job.rejection}
        row["run_seconds"] = started and (job.left_at - started) / 1000
    return row


def _figures(job: JobView, now: int) -> dict[str, Any]:
    app, ran = job.app, job.run_ms(now)
    gathered = app.gathered - app.placeholders
    return dict.fromkeys(("position", "estimated_start", "reason", "title")) | {
        "name": app.spec.id,
        "run": app.added_seq,
        "number": element_name(app.job, app.index) if app.job else None,
        "array": None,
        "gone": False,
        "user": app.spec.user,
        "queue": app.queue,
        "status": job.status,
        "exit_code": job.exit_code,
        "message": job.message,
        "outcome": plain(app.outcome),
        "state": app.state,
        "state_since": format_time(app.state_since),
        "submitted": format_time(app.submitted),
        "waiting_since": time_or_none(job.waiting_since),
        "started_at": time_or_none(job.started),
        "ended_at": time_or_none(job.ended),
        "run_seconds": None if ran is None else ran / 1000,
        "time_limit_seconds": job.time_limit_ms and job.time_limit_ms / 1000,
        "held": job.held and plain_halt(job.held),
        "gang": app.spec.gang is not None,
        "pending": app.pending,
        "running": app.running - gathered,
        "gathered": gathered,
        "placeholders": app.placeholders,
        "needs": job.needs,
        "holds": job.used,
    }


def member_row(app: App, ask: Ask) -> dict[str, Any]:
    if ask.release:
        state, since = "releasing", ask.release.since
    elif ask.node and app.gathers_members:
        state, since = "gathered", ask.placed_at
    elif ask.node:
        state, since = "placeholder" if ask.spec.placeholder else "running", ask.placed_at
    else:
        state, since = "reserved" if ask.reserved else "pending", ask.created
    return {
        "key": ask.spec.key,
        "pod": next(iter(pod_names(ask.spec.tags)), None),
        "application": ask.spec.app,
        "run": app.added_seq,
        "task_group": ask.spec.task_group,
        "placeholder": ask.spec.placeholder,
        "state": state,
        "since": format_time(since),
        "node": ask.node or ask.reserved or None,
        "resources": ask.spec.resources,
        "devices": ask.devices if ask.node else (),
    }
