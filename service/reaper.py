"""The duty of a container's first process: every orphan becomes its child, and stays a zombie until it is waited for.

The service cannot do that itself, since it would take the exit statuses of its own children from those who await them.
"""

import os
from pathlib import Path

from ..store.process_ids import claim_process_id, go_on_in_a_child


def fork_if_init(folder: Path) -> None:
    """As process 1, returns only in a child. The parent reaps, passes signals on, and exits as that child does."""
    if os.getpid() == 1:
        go_on_in_a_child()
        claim_process_id(folder)
