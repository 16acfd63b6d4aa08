"""The queue configuration that a service starts with, and reloading it."""

import asyncio
import logging
from pathlib import Path

from ..config import Problem, check_file
from ..config.idle_quotas import idle_quotas
from ..events.commands import LoadConfig
from ..events.errors import MusterError
from ..managers.config_warnings import log_warnings
from ..managers.port import Receipt
from .runtime import Runtime

DEFAULT_CONFIG = """\
partitions:
  - name: default
    placementrules:
      - name: provided
        create: true
    queues:
      - name: root
        submitacl: "*"
        properties:
          muster.gang.admission: atomic
          muster.backfill: easy
        childtemplate:
          properties:
            muster.gang.admission: atomic
            muster.backfill: easy
        queues:
          - name: default
"""

logger = logging.getLogger(__name__)


def read_to_apply(file: Path) -> tuple[str, tuple[Problem, ...]]:
    """The bare text and its warnings."""
    checked = check_file(file)
    # Valid, but far more often a failed export or a file caught while being saved.
    if file.is_file() and not file.stat().st_size:
        raise MusterError(f"{file} is empty, which would drain every queue: give a file with a `partitions` list")
    return checked.require(str(file)).text, checked.warnings


def read_and_warn(file: Path) -> str:
    text, warnings = read_to_apply(file)
    log_warnings(warnings, file=file)
    return text


def require_accepted(reply: Receipt) -> None:
    if reply.rejected:
        raise MusterError(f"the configuration was refused: {reply.rejected[0].reason}")


async def apply_config(runtime: Runtime, text: str, by: str) -> bool:
    """Put a checked, bare configuration in force. False if it already was."""
    before = runtime.state.config.text
    require_accepted(await runtime.submit([LoadConfig(text)]))
    changed = runtime.state.config.text != before
    logger.info("configuration applied" if changed else "configuration unchanged", extra={"by": by})
    for warning in idle_quotas(runtime.state.config, runtime.state.nodes.values()):
        logger.warning("a quota does not apply", extra={"reason": warning})
    return changed


async def reload_when_asked(runtime: Runtime, file: Path | None, asked: asyncio.Event) -> None:
    """Until cancelled. A refused file is logged and changes nothing."""
    while True:
        await asked.wait()
        asked.clear()
        if file is None:
            logger.warning("nothing to reload: the service was started without --config")
            continue
        try:
            await apply_config(runtime, await asyncio.to_thread(read_and_warn, file), by="SIGHUP")
        except MusterError as error:
            logger.error("reload refused", extra={"reason": str(error)})
