"""The loop that tells the scheduler what has changed in the cluster, and passes on what the cluster is owed."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from ...config import YUNIKORN_DEFAULT, check_config
from ...events.commands import (
    AddApp,
    AddAsk,
    Command,
    EndReconcile,
    HoldApp,
    LoadConfig,
    Reason,
    RemoveApp,
    SetShadow,
    UpdateApp,
)
from ...events.errors import MusterError
from ...events.events import (
    Allocated,
    AppAdded,
    AppRemoved,
    AppState,
    AppStateChanged,
    AppUpdated,
    AskEnded,
    AskRequeued,
    GangTimedOut,
    NodeAdded,
    Notice,
    Rejected,
    ReleaseRequested,
)
from ..config_warnings import log_warnings
from ..port import Port
from . import gangs
from .announcer import Announcer
from .cache import Cache
from .members import Members
from .pods import PodFacts, PodVerdict
from .reports import Reports
from .settings import BadSetting, read_settings
from .time_limits import deadline_above_max
from .work_queue import WorkQueue

TURN_COMMANDS = 1000  # A longer turn would keep the first bindings, and the lease, waiting.
REJECTION_GRACE_MS = 3000  # A job may be applied together with its queue, and either watch may be the quicker.
_BURST_PAUSE_SECONDS = 0.05  # While writes wait, one look serves many of the changes that they cause.
_REJECTED = "ApplicationRejected"
_LIMIT_REJECTED = "TimeLimitRejected"
_REJECTED_ABROAD = "it joins a rejected application of another namespace: give it an application id of its own"

logger = logging.getLogger(__name__)


class Sync:
    def __init__(
        self,
        port: Port,
        cache: Cache,
        announcer: Announcer,
        writes: WorkQueue[gangs.Write] | None,
        reads_queues: bool,
    ) -> None:
        """With no `writes` it is in shadow mode. `reads_queues` is whether the ConfigMaps' queues apply."""
        self._port = port
        self._cache = cache
        self._announcer = announcer
        self._writes = writes
        self._reads_queues = reads_queues
        self._looking = asyncio.Lock()
        self._refused_queues = ""
        self._config_checksum = ""

    def notify(self, notices: Sequence[Notice]) -> None:
        """A notice only says where to look. What to do there comes from the state."""
        cache = self._cache
        for notice in notices:
            if isinstance(notice, Allocated | AskEnded | AskRequeued | ReleaseRequested):
                cache.touch_pod(notice.key)
                cache.touch_app(notice.app)
                if isinstance(notice, ReleaseRequested) and notice.reason is Reason.PREEMPTED:
                    self._touch_claimants(notice.for_key)
            elif isinstance(notice, AppAdded | AppRemoved | AppStateChanged | AppUpdated | GangTimedOut):
                running = isinstance(notice, AppStateChanged) and notice.state is AppState.RUNNING
                cache.touch_app(notice.app, with_pods=not running)
            elif isinstance(notice, NodeAdded):
                cache.touch_node(notice.node.id)
        self._announcer.notices(notices)

    def _touch_claimants(self, lead: str) -> None:
        """So that they are nominated before their victims go."""
        if lead not in self._cache.dirty.pods and (ask := self._port.state.asks.get(lead)) is not None:
            others = self._port.state.apps[ask.spec.app].asks.values() if ask.claim_lead else ()
            for key in (lead, *(other.spec.key for other in others if other.claim_lead == lead)):
                self._cache.touch_pod(key)

    async def reconcile(self) -> None:
        """The scheduler decides nothing until it knows of everything that runs, so the listing order is no matter."""
        if self._port.state.shadow != (self._writes is None):
            await self._port.submit([SetShadow(self._writes is None)], wait=True)
        self._cache.refresh_devices(math.inf)
        self._touch_everything()
        for _ in range(2):  # Which pods of a gang may ask depends on what the first look reported.
            await self.look()
        state = self._port.state
        # What has gone was released above, with its outcome, so all that is left is known.
        keys = (*state.asks, *state.foreign)
        await self._submit([EndReconcile(tuple(state.nodes), tuple(state.apps), keys, tuple(state.budgets))])

    async def run(self) -> None:
        while True:
            await self._cache.changed.wait()
            async with self._looking:
                self._cache.changed.clear()
                await self.look()
            if self._writes is not None and self._writes.has_backlog():
                await asyncio.sleep(_BURST_PAUSE_SECONDS)
            elif self._cache.claims.inventory.is_behind:
                await asyncio.sleep(0.01)

    async def audit(self) -> None:
        """Compare everything, not only what was marked as changed. There should be nothing to do."""
        async with self._looking:
            await self.look()
            repairs = Reports(self._cache, self._port.state).unmarked()
            if repairs:
                kinds = Counter(type(command).__name__ for command in repairs)
                logger.warning("the audit found the scheduler out of step, and repairs it", extra=dict(kinds))
            self._touch_everything()

    async def load_settings(self) -> None:
        """A bad ConfigMap changes nothing. Only at the very first start is there nothing to fall back on."""
        cache, state = self._cache, self._port.state
        first_start = state.reconciling and not state.nodes and state.config.text == YUNIKORN_DEFAULT
        try:
            settings = read_settings(cache.config_maps)
            source, text = settings.queues_from, settings.queues
            if self._reads_queues and source and text and text not in (state.config.text, self._refused_queues):
                if rejected := (await self._port.submit([LoadConfig(text)], wait=True)).rejected:
                    self._refused_queues = text
                    raise BadSetting(source, "the queues are refused", rejected[0].reason)
                self._announcer.queues_loaded(source)
                log_warnings((await asyncio.to_thread(check_config, text)).warnings, config_map=source.name)
            if text != self._refused_queues:
                self._refused_queues = ""
            cache.adopt(settings, at_start=state.reconciling)
        except BadSetting as error:
            if first_start:
                raise MusterError(str(error)) from None
            self._announcer.config_refused(error)

    async def look(self) -> None:
        """Nodes and applications go first, since what a pod needs depends on how they were received."""
        cache, dirty = self._cache, self._cache.take_dirty()
        if dirty.config:
            await self.load_settings()
        if self._config_checksum != self._port.state.config.checksum:
            self._config_checksum = self._port.state.config.checksum
            self._forgive(final_too=True)
        reports = Reports(cache, self._port.state)
        commands = [command for name in dirty.nodes for command in reports.of_node(name)]
        added = [command for app_id in dirty.apps for command in reports.of_app(app_id)]
        await self._submit([*commands, *added, *cache.budgets.commands(self._port.state)])

        # What is marked now stays marked, since its application may not have been looked at yet.
        later = cache.peek_dirty()
        state, reports = self._port.state, Reports(cache, self._port.state)
        uids = dirty.pods | later.pods
        for app_id in dirty.apps:
            uids |= self._pods_moved_by_gang(reports, app_id)
        # Facts before wishes, and new placeholders before the end of those that they succeed.
        per_pod = sorted(filter(None, map(reports.of_pod, uids)), key=self._order)
        held_room = map(reports.of_held_room, dirty.apps | later.apps)
        named = {each[-1].key for each in per_pod if isinstance(each[-1], AddAsk) and each[-1].devices}
        nodes = dirty.held_devices | later.held_devices | dirty.nodes
        held_devices = (reports.of_held_devices(node, named) for node in nodes)
        await self._submit([command for each in (*per_pod, *held_devices, *held_room) for command in each])
        await self._submit(cache.budgets.commands(self._port.state, uids))

        self._announcer.pods_seen(uids, self._port.state)
        if self._writes is not None:
            self._pass_on(self._writes, uids, dirty.apps)
        for app_id in dirty.apps:
            app = gangs.live_app(state, app_id)
            if app_id not in cache.dirty.apps and (app is None or app.state is AppState.COMPLETING):
                cache.forget_if_empty(app_id)

    def _order(self, commands: list[Command]) -> tuple[int, int]:
        last = commands[-1]
        if isinstance(last, AddAsk) and not last.node:
            return (1 if last.placeholder else 3), last.created
        return (0, 0) if getattr(last, "node", "") else (2, 0)

    def _pods_moved_by_gang(self, reports: Reports, app_id: str) -> dict[str, None]:
        app = gangs.live_app(self._port.state, app_id)
        if app is None or app.spec.gang is None:
            return {}
        members = self._cache.apps.setdefault(app_id, Members())
        stage, before = reports.stage(app), members.stage
        members.stage = stage
        if stage == before:
            return {}
        self._announcer.gang_moved(self._port.state, app, members, before, stage)
        return dict.fromkeys((*app.asks, *members.real, *members.placeholders))

    def _pass_on(self, writes: WorkQueue[gangs.Write], uids: dict[str, None], app_ids: dict[str, None]) -> None:
        state = self._port.state
        for uid in uids:
            if (pod := self._cache.pods.get(uid)) and pod.identity:
                writes.add(uid)
        for app_id in app_ids:
            app, members = gangs.live_app(state, app_id), self._cache.apps.get(app_id)
            if app and members and gangs.is_gathering(state, app, members):
                for slot in gangs.empty_slots(self._cache, app, members):
                    writes.add(slot)
            elif app and app.running and gangs.never_starts_in_part(state, app):
                writes.add(gangs.GangStart(app_id))

    async def _submit(self, commands: Sequence[Command]) -> None:
        for turn in _in_turns(commands):
            reply = await self._port.submit(turn, wait=True)
            for rejection in reply.rejected:
                self._take_rejection(rejection)

    def _take_rejection(self, rejection: Rejected) -> None:
        if rejection.kind != "app":
            asker = self._cache.pods.get(rejection.id)
            if asker and asker.waiting and (problem := deadline_above_max(self._port.state, asker)):
                self._refuse(asker, _LIMIT_REJECTED, problem)
                self._cache.touch_app(rejection.app)
            else:
                self._announcer.rejected(rejection)
            return
        members = self._cache.apps.get(rejection.id) or Members()
        first = gangs.first_pod(members)
        for pod in members:
            if first and pod.waiting:
                # The reason names the first pod's user and queue.
                reason = rejection.reason if pod.namespace == first.namespace else _REJECTED_ABROAD
                self._refuse(pod, _REJECTED, reason)

    def _refuse(self, pod: PodFacts, reason: str, message: str) -> None:
        # Failing a ReplicaSet's pod would only have another made, and failed, without end.
        final = not pod.replaced_at_once and self._writes is not None
        pod.progress.verdict = PodVerdict(reason, message, final, self._port.now() + REJECTION_GRACE_MS)
        self._cache.touch_pod(pod.uid)

    def _forgive(self, final_too: bool) -> None:
        """Give another try to the pods that are waiting for a configuration that accepts them."""
        for pod in map(self._cache.pods.__getitem__, self._cache.unbound):
            verdict = pod.progress.verdict
            is_rejection = verdict and verdict.reason in (_REJECTED, _LIMIT_REJECTED)
            if pod.identity and verdict and is_rejection and (final_too or not verdict.final):
                pod.progress.verdict = None
                self._cache.touch_pod(pod.uid)
                self._cache.touch_app(pod.identity.app)

    def _touch_everything(self) -> None:
        cache, state = self._cache, self._port.state
        self._forgive(final_too=False)
        live = (app_id for app_id in state.apps if gangs.live_app(state, app_id))
        cache.dirty.nodes |= dict.fromkeys((*state.nodes, *cache.nodes))
        cache.dirty.apps |= dict.fromkeys((*live, *cache.apps))
        cache.dirty.pods |= dict.fromkeys((*state.asks, *state.foreign, *cache.pods))
        cache.budgets.mark_everything()
        cache.changed.set()


def _in_turns(commands: Sequence[Command]) -> Iterator[list[Command]]:
    """An application that starts over does so in one turn, or a crash could lose its hold."""
    turn: list[Command] = []
    for command in commands:
        if len(turn) >= TURN_COMMANDS:
            follows = isinstance(command, AddApp) and turn[-1] == RemoveApp(command.id)
            if not (follows or isinstance(command, UpdateApp | HoldApp)):
                yield turn
                turn = []
        turn.append(command)
    if turn:
        yield turn
