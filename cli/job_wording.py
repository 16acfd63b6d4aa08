"""How commands speak of a job."""

from ..client.calls import STATUSES, Description, is_array, number_of
from ..events.durations import format_duration
from ..managers.local.supervisor import CANCELLED_VERDICT


def label(job: Description) -> str:
    """What to call it, and what to type for it."""
    return str(job["name"]) if job.get("index") is None else number_of(job)


def subject(job: Description) -> str:
    """For the start of a line, where a bare number would read as one more of an array's counts."""
    return f"Array {label(job)}" if is_array(job) and job["name"] == str(job["number"]) else label(job)


def seconds_text(seconds: float) -> str:
    return format_duration(round(seconds * 1000))


def limit_text(job: Description) -> str:
    """Empty if it has none."""
    return seconds_text(seconds) if (seconds := job.get("time_limit_seconds")) else ""


def queue_limit_note(job: Description) -> str:
    """For a job that asked for no limit. Empty if its queue gave it none."""
    limit = limit_text(job)
    return limit and f"{job['queue']} gives it a time limit of {limit}: --time-limit asks for another"


def counts_text(job: Description) -> str:
    """Of an array's elements."""
    counts = job["array"]["counts"]
    return ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts.get(status))


def fate(job: Description) -> str:
    """The rest of a sentence that starts with its subject."""
    counts = f": {counts_text(job)}" if is_array(job) else ""
    if not job["ended_at"]:
        return f"is still {job['status']}{counts}."
    if job["status"] == "failed":
        return f"failed{counts or ': ' + job['message']}."
    if why := cancellation_cause(job):
        return f"was cancelled: {why}."
    fates = {"succeeded": "succeeded", "cancelled": "was cancelled", "timed-out": "reached its time limit"}
    return f"{fates[job['status']]}{counts}."


def cancellation_cause(job: Description) -> str:
    """Empty if there is no more to say than that someone cancelled it."""
    is_mixed = is_array(job) and set(job["array"]["counts"]) != {"cancelled"}  # Then the counts say it better.
    return remark(job) if job["status"] == "cancelled" and not is_mixed else ""


def remark(job: Description) -> str:
    """Its message, unless that only repeats its status."""
    return "" if (job["status"], job["exit_code"], job["message"]) == CANCELLED_VERDICT else str(job["message"])
