"""Tell each waiting pod why it waits: in an event for people, and in a condition for autoscalers."""

import asyncio
import logging
import time

from ...events.durations import format_time
from ..port import Port
from .cache import Cache
from .client import STRATEGIC_PATCH, ApiError, Client, path_of
from .lease import Lease
from .news import News, Survey
from .pods import PodFacts
from .recorder import Recorder

SURVEY_SECONDS = 1.0
REVIEW_MS = 30_000  # A reason is worked out again after this long, if anything has happened.
RETELL_MS = 30 * 60_000  # The API server forgets an event after an hour.
_TELLERS = 4
_CPU_SHARE = 0.2
_MAX_BACKLOG = 1000

logger = logging.getLogger(__name__)


class Waiting:
    def __init__(self, port: Port, cache: Cache, client: Client, lease: Lease, recorder: Recorder) -> None:
        self._port = port
        self._cache = cache
        self._client = client
        self._lease = lease
        self._recorder = recorder

    async def run(self) -> None:
        """A pod is told in the second survey that finds it, so one that is placed at once costs nothing."""
        seen: set[str] = set()
        surveyed, quiet_until = None, 0
        while True:
            await asyncio.sleep(SURVEY_SECONDS)
            moment = (self._port.state.seq, self._cache.changes)
            due = [uid for uid in self._cache.unbound if uid in seen]
            newcomers = len(due) < len(self._cache.unbound)
            seen = set(self._cache.unbound)
            if due and (moment != surveyed or self._port.now() > quiet_until):
                surveyed, quiet_until = None if newcomers else moment, self._port.now() + REVIEW_MS
                await self._survey(due)

    async def _survey(self, uids: list[str]) -> None:
        began = time.monotonic()
        survey, remaining = Survey(self._port), iter(uids)
        await _rest_after(began)

        async def tell_all() -> None:
            for uid in remaining:
                if pod := self._cache.pods.get(uid):
                    await self._tell(pod, survey)

        await asyncio.gather(*(tell_all() for _ in range(_TELLERS)))

    async def _tell(self, pod: PodFacts, survey: Survey) -> None:
        now, progress, ask = self._port.now(), pod.progress, self._port.state.asks.get(pod.uid)
        being_bound = ask is not None and ask.node and progress.provisioning_use != ask.use
        if pod.node or pod.deleting or pod.finished or progress.bound or being_bound:
            return
        asked = ask and (ask.spec.constraints, ask.node, ask.swap_placeholder, pod.uid in survey.within_quota)
        standing = (asked, pod.gates, progress.verdict, pod.unschedulable)
        if standing == progress.surveyed and now < progress.surveyed_at + REVIEW_MS:
            return
        began = time.monotonic()
        if news := survey.news(pod):
            self._record(pod, news)
        await _rest_after(began)
        if news and news.unschedulable != pod.unschedulable:
            await self._set_condition(pod, news)
        elif news:
            progress.surveyed, progress.surveyed_at = standing, now
        while self._recorder.backlog > _MAX_BACKLOG:
            await asyncio.sleep(SURVEY_SECONDS)

    def _record(self, pod: PodFacts, news: News) -> None:
        progress, now = pod.progress, self._port.now()
        if pod.placeholder or (progress.told == news.gist and now < progress.told_at + RETELL_MS):
            return  # A placeholder's reason goes to the pods that wait for it.
        progress.told, progress.told_at = news.gist, now
        if news.refused:
            self._recorder.warning(pod, "FailedScheduling", news.text)
        else:
            self._recorder.normal(pod, "PodUnschedulable" if news.unschedulable else "Scheduling", news.text)

    async def _set_condition(self, pod: PodFacts, news: News) -> None:
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable" if news.unschedulable else "SchedulingSkipped",
            "message": news.text,
            "lastTransitionTime": format_time(self._port.now() // 1000 * 1000),
        }
        # With the version, it cannot land on a pod that has been bound since.
        patch = {"metadata": {"uid": pod.uid, "resourceVersion": pod.version}, "status": {"conditions": [condition]}}
        await self._lease.held()
        try:
            await self._client.send("PATCH", path_of("Pod", pod.namespace, pod.name, "status"), patch, STRATEGIC_PATCH)
        except ApiError as error:
            if error.code not in (404, 409):  # A later survey tries again.
                logger.warning("cannot set a pod's condition", extra={"reason": str(error)})
                await asyncio.sleep(error.retry_seconds)


async def _rest_after(began: float) -> None:
    """Explaining must leave most of the one thread to scheduling."""
    worked = time.monotonic() - began
    await asyncio.sleep(worked * _TELLERS / _CPU_SHARE if worked > 0.001 else 0)
