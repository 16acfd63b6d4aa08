"""`muster`, as `soak.py` runs it: the same code, with small stores and a way to count what its heap holds.

Each store of what has ended keeps $SOAK_KEPT, or its usual number if that is 0. $SOAK_LEAK objects are lost for each
job that ends. On SIGUSR1 the service, or a follower, writes to the file $SOAK_BLOCKS how many blocks of memory it uses.
"""

import asyncio
import gc
import os
import signal
import sys
import time
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace
from muster.service.follower import main as follow

KEPT, LEAK = int(os.environ["SOAK_KEPT"]), int(os.environ["SOAK_LEAK"])


def count_blocks(*_):
    gc.collect()
    sys._clear_type_cache()  # It holds on to up to 4,096 names.
    Path(os.environ["SOAK_BLOCKS"]).write_text(str(sys.getallocatedblocks()))


def shrink(limits):
    for name, value in limits.items() if KEPT else ():
        patch(f"muster.{name}", value).start()


def fill_thread_pool():
    """It would add a thread, and its memory, whenever a burst happened to need one more."""
    from muster.managers.local.manager import LocalManager

    run = LocalManager.run

    async def fill_and_run(manager, port):
        await asyncio.gather(*(asyncio.to_thread(time.sleep, 0.05) for _ in range(32)))
        await run(manager, port)

    LocalManager.run = fill_and_run


def plant_leak():
    from muster.managers.local.manager import LocalManager

    lost, retire = [], LocalManager._retire

    def retire_and_leak(manager, job):
        lost.extend(object() for _ in range(LEAK))
        retire(manager, job)

    LocalManager._retire = retire_and_leak


def main():
    """A follower's. The service starts one by this name."""
    signal.signal(signal.SIGUSR1, count_blocks)
    shrink({"service.chronicle.reader.KEPT_RECORDS": KEPT})
    follow()


def run_muster():
    import soak_service  # By its name, which a follower must import.
    from muster.actors.cluster import MEMORY_LIMITS
    from muster.cli.main import main as muster

    signal.signal(signal.SIGUSR1, count_blocks)
    patch("muster.service.follower.main", soak_service.main).start()
    shrink(
        {
            "actors.timers.MAX_FINISHED": KEPT,
            "actors.jobs.KEPT_ENDED_JOBS": KEPT,
            "actors.engine.MEMORY_LIMITS": replace(MEMORY_LIMITS, answers=KEPT // 10),  # Few jobs leave one.
            "managers.local.manager.KEPT_JOBS": KEPT,
        }
    )
    fill_thread_pool()
    if LEAK:
        plant_leak()
    muster()


# On import, since all that replay the log must agree on it: the workers of `verify` too.
shrink({"state.apply._ANSWERS_DROPPED_AT_ONCE": 1})

if __name__ == "__main__":
    run_muster()
