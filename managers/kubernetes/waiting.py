"""Tell each waiting pod why it waits: in an event for people, and in a condition for autoscalers."""

import asyncio
import logging
import time
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ...events.durations import format_time
from ...policy import gates
from ...policy.constraints import static_mismatch
from ..port import Port
from . import gangs
from .cache import Cache
from .client import STRATEGIC_PATCH, ApiError, Client, path_of
from .demand import wanting_nodes
from .lease import Lease
from .pods import PodFacts
from .recorder import Recorder

SURVEY_SECONDS = 1.0
REVIEW_MS = 30_000  # A reason is worked out again after this long, if anything has happened.
RETELL_MS = 30 * 60_000  # The API server forgets an event after an hour.
_TELLERS = 4
_CPU_SHARE = 0.2
_MAX_BACKLOG = 1000

logger = logging.getLogger(__name__)


class News(NamedTuple):
    gist: Hashable  # The same while only the numbers in the text change.
    text: str
    refused: bool = False


class Waiting:
    def __init__(self, port: Port, cache: Cache, client: Client, lease: Lease, recorder: Recorder) -> None:
        self._port = port
        self._cache = cache
        self._client = client
        self._lease = lease
        self._recorder = recorder
        self._wanting: set[str] = set()
        self._explained: dict[Hashable, News | None] = {}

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
        self._wanting, self._explained = wanting_nodes(self._port.books), {}
        await _rest_after(began)
        remaining = iter(uids)
        await asyncio.gather(*(self._tell_all(remaining) for _ in range(_TELLERS)))

    async def _tell_all(self, uids: Iterator[str]) -> None:
        for uid in uids:
            pod, ask = self._cache.pods.get(uid), self._port.state.asks.get(uid)
            if pod is None or pod.node or pod.deleting or pod.finished or pod.progress.bound:
                continue
            now, progress = self._port.now(), pod.progress
            unschedulable = uid in self._wanting and ask is not None and not ask.node
            standing = (unschedulable, pod.gates, progress.verdict, ask and (ask.spec.constraints, ask.node))
            placed = ask is not None and bool(ask.node) and not progress.provisioning_use  # Binding clears it.
            same = standing == progress.surveyed and now < progress.surveyed_at + REVIEW_MS
            if placed or (same and unschedulable == pod.unschedulable):
                continue
            began = time.monotonic()
            if news := self._news(pod):
                progress.surveyed, progress.surveyed_at = standing, now
                self._record(pod, news, unschedulable)
            await _rest_after(began)
            if news and unschedulable != pod.unschedulable:
                await self._set_condition(pod, unschedulable, news.text)
            while self._recorder.backlog > _MAX_BACKLOG:
                await asyncio.sleep(SURVEY_SECONDS)

    def _record(self, pod: PodFacts, news: News, unschedulable: bool) -> None:
        progress, now = pod.progress, self._port.now()
        if pod.placeholder or (progress.told == (news.gist, unschedulable) and now < progress.told_at + RETELL_MS):
            return  # A placeholder's reason goes to the pods that wait for it.
        progress.told, progress.told_at = (news.gist, unschedulable), now
        if news.refused:
            self._recorder.warning(pod, "FailedScheduling", news.text)
        else:
            self._recorder.normal(pod, "PodUnschedulable" if unschedulable else "Scheduling", news.text)

    def _news(self, pod: PodFacts) -> News | None:
        assert pod.identity
        if pod.gates:
            return News(pod.gates, f"Waiting for its scheduling gates to be removed: {', '.join(pod.gates)}")
        if verdict := pod.progress.verdict:
            return None if verdict.final else News(verdict, f"{verdict.reason}: {verdict.message}", refused=True)
        ask = self._port.state.asks.get(pod.uid)
        if ask is not None and ask.node:
            return News("volumes", f"Waiting for its volumes to be ready on {ask.node}")
        if ask is not None and (constraints := ask.spec.constraints) and constraints.unsupported:
            return News(constraints.unsupported, constraints.unsupported, refused=True)
        alike = (
            pod.identity.app
            if ask is None
            else (
                ask.spec.app,
                tuple(pod.resources.items()),
                ask.spec.constraints,
                ask.spec.task_group,
                ask.spec.placeholder,
                ask.spec.priority,
                ask.reserved,
                ask.swap_placeholder,
                pod.uid in self._wanting,
            )
        )
        if alike not in self._explained:
            self._explained[alike] = self._explain_ask(pod.uid) if ask else self._explain_hold(pod.identity.app)
        return self._explained[alike]

    def _explain_hold(self, app_id: str) -> News | None:
        app = gangs.live_app(self._port.state, app_id)
        if app is None or app.spec.gang is None:
            return None
        if not gangs.is_incomplete(app) or app.requeuing:
            return News(app.state, f"Waiting for the placeholders of application {app_id}, which is {app.state}")
        count = sum(group.count for group in app.spec.gang.groups)
        text = f"Waiting for its gang: {app.placeholders} of {count} placeholders have room"
        pending = next((key for key, ask in app.asks.items() if not ask.node), None)
        behind = self._explain_ask(pending) if pending else None
        return News(("gang", behind.gist), f"{text}. {behind.text}") if behind else News("gang", text)

    def _explain_ask(self, key: str) -> News | None:
        state = self._port.state
        ask = state.asks[key]
        account = self._port.books.of_app(ask.spec.app).accounts[ask.spec.app]
        if blocker := gates.first_blocker(account, ask.spec.resources):
            return News(blocker.code, f"Held back in {account.queue.path}: {blocker.code}")
        mismatches = (static_mismatch(ask.spec.constraints, node) for node in state.nodes.values())
        details = sorted({mismatch.detail if mismatch else "not enough room" for mismatch in mismatches})
        return News(tuple(details), f"No node will do: {'; '.join(details) or 'there is none'}")

    async def _set_condition(self, pod: PodFacts, unschedulable: bool, text: str) -> None:
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable" if unschedulable else "SchedulingSkipped",
            "message": text,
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
