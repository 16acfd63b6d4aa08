"""The answer to `why` for a job: an array as a whole, an element that has no application, or what has ended."""

from operator import indexOf
from typing import Any

from ...events.durations import format_time
from ...policy.rules.dependencies import is_by_element, readiness
from ...state.model import App, element_name
from ..forecast import Estimate, estimate_element
from ..job_facts import counts_text, element_counts, job_title, plain_job
from ..job_words import MeantJob
from ..names import Subject
from ..wording import counted, span
from .explainer import Explainer
from .job_gates import gate_reason
from .reasons import WaitCode
from .report import explain, not_waiting, verdict
from .start import told_start


def explain_job(explainer: Explainer, meant: MeantJob) -> dict[str, Any]:
    job, index, state = meant.job, meant.index, explainer.state
    if index in job.live:
        report = explain(explainer, Subject(meant.app_id))
    elif index in job.ended or job.outcome is not None:
        report = _ended(explainer, meant)
    elif (first := _first_waiting(explainer, meant)) is None:
        report = _about(meant, "Running" if job.live else "New", _standing(explainer, meant))
    else:
        report = explain(explainer, Subject(first.spec.id))
        waiting = element_name(job.spec.number, first.index)
        report["summary"] = f"{_standing(explainer, meant)} The next to start is {waiting}. {verdict(report['never'])}."
        if index is not None:
            start = estimate_element(state, first.spec.partition, explainer.now, meant.app_id)
            estimate = told_start(explainer, first.spec.id, Estimate(report["position"], start))
            report |= {"application": meant.app_id, "estimated_start": estimate, "promise": None, "change": None}
            report |= _for_its_counterpart(explainer, meant, index, report)
    return report | {"job": plain_job(job, index, state)}


def _for_its_counterpart(explainer: Explainer, meant: MeantJob, index: int, report: dict[str, Any]) -> dict[str, Any]:
    """Elements that wait for their counterparts do not start in order, so the next one's reason is not theirs."""
    job, state = meant.job, explainer.state
    if not any(is_by_element(each, job, state.jobs) for each in job.awaits):
        return {}
    if is_ready := readiness(job, index, state.jobs):
        return {}
    reason = gate_reason(WaitCode.DEPENDENCY if is_ready is None else WaitCode.DEPENDENCY_NEVER, job, index, state)
    waited = f"{job_title(job.spec, index)} has waited {span(explainer.now - job.submitted)}"
    waits = [report["waits"][0] | {"asks": 0, "keys": [], "names": [], "reasons": [reason.plain()]}]
    return {"waits": waits, "never": reason.never, "summary": f"{waited}. {verdict(reason.never)}."}


def _first_waiting(explainer: Explainer, meant: MeantJob) -> App | None:
    job = meant.job
    apps = (explainer.state.apps[job.app_id(index)] for index in job.live)
    waiting = (app for app in apps if app.pending and (meant.index is None or app.index == job.in_line))
    return min(waiting, key=lambda app: app.serial, default=None)


def _standing(explainer: Explainer, meant: MeantJob) -> str:
    job, index, title = meant.job, meant.index, job_title(meant.job.spec, meant.index)
    if index is None:
        counts = counts_text(element_counts(job, explainer.state))
        return f"{title} is an array of {len(job.spec.indexes):,}: {counts}."
    before = indexOf(job.backlog, index) + (job.in_line is not None)
    behind = f", behind {counted(before, 'other element')} of its array" if before else ""
    return f"{title} has waited {span(explainer.now - job.submitted)}{behind}."


def _ended(explainer: Explainer, meant: MeantJob) -> dict[str, Any]:
    job, index = meant.job, meant.index
    outcome, at = (job.outcome, job.ended_at) if index is None else (job.ended[index].outcome, job.ended[index].at)
    assert outcome is not None
    app = explainer.state.apps.get(meant.app_id)
    app = app if app is not None and app.job == job.spec.number else None
    name = meant.app_id if meant.app_id == job.spec.app.id else job_title(job.spec, index)
    how = ", ".join(filter(None, (outcome.status, outcome.message)))
    summary = f"{name} has ended ({how}), at {format_time(at)}. `muster history` tells what it waited for."
    return _about(meant, app.state.value if app else "Gone", summary) | {"queue": app and app.queue}


def _about(meant: MeantJob, state: str, summary: str) -> dict[str, Any]:
    return not_waiting(meant.app_id, state, summary) | {"user": meant.job.spec.app.user}
