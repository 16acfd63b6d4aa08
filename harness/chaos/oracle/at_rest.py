"""The scheduler says that it has nothing to do. Is that true?"""

from collections.abc import Iterator

from ....state.model import Cluster
from ..tally import swaps_across_nodes
from .findings import Check, OracleFinding
from .jobs import OracleJob, backfill_of, is_choosy, only_room_is_lacking, waiting_jobs
from .promises import could_ever_start, fits_without
from .victims import missed_eviction

_LONGEST_DELAY_MS = 45_000  # The default `preemption.delay`, and the pause between two tries.


def findings_at_rest(state: Cluster) -> Iterator[OracleFinding]:
    if state.reconciling or state.shadow:
        return
    jobs = list(waiting_jobs(state))
    tried = set()
    for job in jobs:
        kind = (job.app.spec.id, *((spec.constraints, *spec.resources.items()) for spec in job.specs))
        if kind not in tried and not job.asks[0].spec.required_node and not _quota_may_be_held(state, job):
            tried.add(kind)
            if only_room_is_lacking(state, job) and fits_without(state, job, []):
                yield from _idle(state, job, jobs)


def findings_when_settled(state: Cluster, now: int) -> Iterator[OracleFinding]:
    if state.reconciling or state.shadow or now - state.time < _LONGEST_DELAY_MS:
        return
    for job in waiting_jobs(state):
        if victims := missed_eviction(state, job):
            yield OracleFinding(
                Check.RECLAIM, f"{job.name} is within its guarantee and waits, but could evict {victims}"
            )


def _idle(state: Cluster, job: OracleJob, jobs: list[OracleJob]) -> Iterator[OracleFinding]:
    partition = job.app.spec.partition
    waiting = (app for app in state.apps.values() if app.pending and app.spec.partition == partition)
    apps = (app for app in waiting if backfill_of(state, app))
    pending = {key for app in apps for key, ask in app.asks.items() if not ask.node}
    others = [other for other in jobs if other.asks[0].spec.key in pending]
    if pending - {spec.key for other in others for spec in other.specs} or any(a.reserved for a in state.asks.values()):
        if pending - {spec.key for spec in job.specs}:
            return  # Room may be kept for asks that the oracle cannot judge.
    blocked = [other for other in others if not fits_without(state, other, [])]
    if any(could_ever_start(state, other) for other in blocked):
        return
    detail = f"{job.name} waits, but fits the open nodes and every limit"
    unlike = len({(spec.constraints, *spec.resources.items()) for spec in job.specs}) > 1
    if len(job.asks) > 1 and (unlike or any(map(is_choosy, job.specs))):
        yield OracleFinding(Check.UNLIKE_FIT, detail)
    elif len(job.asks) > 1 and not job.specs[0].placeholder:
        yield OracleFinding(Check.WHOLE_EVERY_TIME, detail)
    elif blocked or len(others) > 1:
        yield OracleFinding(Check.NO_ROOM_KEPT_IN_VAIN, detail)
    else:
        yield OracleFinding(Check.ALIKE_FIT, detail)


def _quota_may_be_held(state: Cluster, job: OracleJob) -> bool:
    asks = (ask for ask in state.asks.values() if state.apps[ask.spec.app].spec.partition == job.app.spec.partition)
    return any(ask.victims or ask.claim_lead or swaps_across_nodes(state, ask) for ask in asks)
