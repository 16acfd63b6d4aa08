"""The warnings of a queue configuration in the service's log, whichever way the configuration came."""

import logging

from ..config import Problem

logger = logging.getLogger(__name__)


def log_warnings(warnings: tuple[Problem, ...], **source: object) -> None:
    for warning in warnings:
        logger.warning("doubtful configuration", extra={**source, "line": warning.line, "reason": warning.detail})
