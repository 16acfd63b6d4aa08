"""`--retain`: the follower chooses and verifies the new base, and the writer drops what lies before it."""

import asyncio
import logging

from ..events.errors import MusterError
from ..store.log import Log
from .reads import Reads
from .timekeeper import Timekeeper
from .upkeep import SNAPSHOTS_PER_RETENTION, find_base

CHECK_SECONDS = (0.5, 3600.0)  # Shortest and longest pause.

logger = logging.getLogger(__name__)


async def keep_pruning(log: Log, timekeeper: Timekeeper, reads: Reads, retain_ms: int) -> None:
    """Until cancelled."""
    pause = min(max(retain_ms / 1000 / SNAPSHOTS_PER_RETENTION, CHECK_SECONDS[0]), CHECK_SECONDS[1])
    while True:
        try:
            if base := int(await reads.run(find_base, timekeeper.cutoff(retain_ms))):
                await asyncio.to_thread(log.prune, base)
                logger.info("history pruned", extra={"first_seq": base})
        except MusterError as error:
            logger.error("pruning failed", extra={"reason": str(error)})
        await asyncio.sleep(pause)
