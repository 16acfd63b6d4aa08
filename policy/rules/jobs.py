"""The rules of a job: what may be submitted or changed, and what follows an attempt."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from ...events.bounds import MAX_ELEMENTS, MAX_INDEX, MAX_RETRIES, MAX_SPAN_MS
from ...events.commands import (
    CANCELLED,
    FAILED,
    NO_INDEX,
    PREEMPTED,
    SUCCEEDED,
    AddJob,
    Outcome,
    UpdateJob,
)
from ...events.events import Attempt, GateKind, Stop
from ...state.model import Cluster, Job
from .admission import MAX_NAME_LENGTH, bad_devices, bad_name, bad_request
from .dependencies import bad_dependencies, readiness

MAX_NUMBER = 2**52
EXIT_NOT_RUN, EXIT_STOPPED = 125, 143


def bad_job(spec: AddJob, state: Cluster) -> str | None:
    is_taken = spec.number in state.jobs or (spec.number < state.next_job and not state.reconciling)
    if is_taken or not 0 < spec.number <= MAX_NUMBER:
        return f"its number must be {state.next_job} or more"
    if "#" in spec.app.id:
        return "its name may not have a #"
    if len(spec.indexes) > MAX_ELEMENTS:
        return f"an array may have {MAX_ELEMENTS:,} elements at most"
    if spec.indexes and not all(a < b for a, b in pairwise((-1, *spec.indexes, MAX_INDEX + 1))):
        return f"an array's indexes must rise, from 0 to {MAX_INDEX} at most"
    if not (0 <= spec.retries <= MAX_RETRIES and spec.throttle >= 0 and 0 <= spec.begin <= MAX_SPAN_MS):
        return f"its throttle, its earliest start or its retries (up to {MAX_RETRIES}) are out of range"
    if (partition := state.partitions.get(spec.app.partition)) is not None:
        if problem := next(filter(None, (bad_devices(ask, partition.settings) for ask in spec.asks)), None):
            return problem
    return bad_title(spec.title) or bad_dependencies(spec.number, spec.after, state.jobs) or _bad_asks(spec)


def bad_update(update: UpdateJob, job: Job, jobs: Mapping[int, Job]) -> str | None:
    if job.outcome is not None:
        return "it has ended"
    if (update.throttle or 0) < 0 or not 0 <= (update.begin or 0) <= MAX_SPAN_MS:
        return "its throttle or its earliest start is out of range"
    if update.throttle is not None and not job.spec.indexes:
        return "only an array has a throttle"
    if not (update.begin is None and update.after is None) and job.in_line is None and not job.backlog:
        return "it has started, so it has nothing more to wait for"
    return bad_title(update.title or "") or bad_dependencies(update.job, update.after or (), jobs)


def bad_title(*texts: str) -> str | None:
    too_long = any(len(text) > MAX_NAME_LENGTH for text in texts)
    return f"a name may have {MAX_NAME_LENGTH:,} characters at most" if too_long else None


def _bad_asks(spec: AddJob) -> str | None:
    if not spec.asks or len({ask.key for ask in spec.asks}) < len(spec.asks):
        return "it needs one ask or more, each with its own key"
    for ask in spec.asks:
        if ask.node or ask.placeholder or ask.time_limit_ms or not 0 <= ask.created <= MAX_SPAN_MS:
            return "its asks may have no node, placeholder or time limit of their own"
        if problem := bad_name("key", f"{spec.app.id}#{MAX_NUMBER}_{MAX_INDEX}:{ask.key}") or bad_request(
            ask.resources
        ):
            return problem
    return None


def cancellation(reason: str = "") -> Outcome:
    return Outcome(CANCELLED, EXIT_STOPPED, reason or "it was cancelled")


def refusal(reason: str) -> Outcome:
    return Outcome(FAILED, EXIT_NOT_RUN, f"it could not be queued again: {reason}")


def next_attempt(job: Job, attempt: Attempt, outcome: Outcome | None, had_room: bool) -> Attempt | None:
    """With no outcome, it lost its room or its place. One that never had room is tried again under the same number."""
    status = PREEMPTED if outcome is None else outcome.status
    if attempt.stop is Stop.CANCEL or status == CANCELLED:
        return None
    if attempt.stop is Stop.REQUEUE or status == PREEMPTED:
        return Attempt(attempt.number + had_room, attempt.failures)
    if status != SUCCEEDED and had_room and attempt.failures < job.spec.retries:
        return Attempt(attempt.number + 1, attempt.failures + 1)
    return None


def outcome_of(job: Job) -> Outcome:
    """Of a job whose elements have all ended. An array has succeeded only if each did."""
    if NO_INDEX in job.ended:
        return job.ended[NO_INDEX].outcome
    bad = [job.ended[index].outcome for index in job.spec.indexes if job.ended[index].outcome.status != SUCCEEDED]
    if not bad:
        return Outcome(SUCCEEDED)
    worst = next((each for each in bad if each.status != CANCELLED), bad[0])
    with_a_reason = [each for each in bad if each.message != cancellation().message] or bad
    is_one_cause = len({each.status for each in bad}) == len({each.message for each in with_a_reason}) == 1
    if len(bad) == len(job.ended) and is_one_cause:
        return Outcome(worst.status, worst.exit_code, with_a_reason[0].message)
    counts = ", ".join(f"{count:,} {status}" for status, count in Counter(each.status for each in bad).items())
    return Outcome(worst.status, worst.exit_code, f"of its {len(job.ended):,} elements, {counts}")


def gate_of(job: Job, jobs: Mapping[int, Job]) -> GateKind | None:
    """For the element that is in line."""
    if not (is_ready := readiness(job, job.in_line, jobs)):
        return GateKind.DEPENDENCY if is_ready is None else GateKind.DEPENDENCY_NEVER
    return GateKind.ARRAY_LIMIT if 0 < job.spec.throttle < len(job.live) else None
