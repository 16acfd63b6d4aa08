"""How a service begins to decide: at once, or as a replica when its turn comes."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from ..actors.scheduler import Scheduler
from ..config import check_config
from ..events.commands import BeginReconcile, Command, LoadConfig
from ..events.errors import MusterError
from ..managers.config_warnings import log_warnings
from ..managers.port import Term
from ..store.errors import WriteFailed
from .configuration import read_and_warn, require_accepted
from .replication import Replication
from .runtime import Runtime
from .settings import Settings
from .tasks import running, until_one_ends
from .view import View

logger = logging.getLogger(__name__)


def begin(settings: Settings, config: str | None, view: View, runtime: Runtime) -> None:
    """With a log of its own. If the configuration is refused, the turn is never committed."""
    scheduler = Scheduler(view.log, snapshots=False, books=view.books)
    runtime.lead(scheduler)
    commands = _beginning(_config_to_load(settings, config, runtime), runtime)
    require_accepted(scheduler.submit(commands, runtime.now()))
    try:
        scheduler.commit()  # Its notices can go unsent, since a manager starts from the state.
    except WriteFailed as error:
        if not settings.starts_on_full_disk:
            raise
        runtime.write_first(commands, error)


async def lead_in_turn(
    settings: Settings,
    config: str | None,
    replica: Replication,
    runtime: Runtime,
    manage: Callable[[], Coroutine[Any, Any, None]],
    has_begun: asyncio.Event,
) -> None:
    """Take over as after any restart: reconcile, then decide."""

    async def lead(term: Term) -> None:
        if settings.before_leading is not None:
            await settings.before_leading(term)
        text = _config_to_load(settings, _read_again(settings.config_file, config), runtime)
        replica.take_over()
        reply = await runtime.submit(_beginning(text, runtime), wait=True)
        if reply.rejected and runtime.state.config.text:  # Better the queues that there are than no leader.
            _log_refusal(reply.rejected[0].reason)
        else:
            require_accepted(reply)
        logger.info("leading", extra={"epoch": term.epoch, "seq": reply.seq})
        has_begun.set()
        await manage()

    try:
        if settings.before_standing_by is not None:
            await settings.before_standing_by()
        term = await replica.stand_by(alone=settings.is_sole_replica)
        heartbeats = replica.keep_leading(steps_down=settings.manager_calls_in)
        async with running(heartbeats) as heartbeat, running(lead(term)) as leading:
            await until_one_ends([heartbeat, leading])
    finally:
        await replica.resign()


def _read_again(file: Path | None, before: str | None) -> str | None:
    """A standby may have started long ago."""
    try:
        return read_and_warn(file) if file and file.is_file() else before
    except MusterError as error:
        _log_refusal(str(error))
        return before


def _log_refusal(reason: str) -> None:
    logger.error("the configuration was refused", extra={"reason": reason})


def _config_to_load(settings: Settings, config: str | None, runtime: Runtime) -> str | None:
    if config is None and not runtime.state.config.text:
        return settings.default_config
    if config is None:
        log_warnings(check_config(runtime.state.config.text).warnings, by="the log")
    return config


def _beginning(config: str | None, runtime: Runtime) -> list[Command]:
    if config is None or config == runtime.state.config.text:
        return [BeginReconcile()]
    return [BeginReconcile(), LoadConfig(config)]
