"""What the log adds to LMDB's own cost of a synced append, and how fast it reads.

python benchmarks/store.py [APPENDS]
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import lmdb
from muster.store.log import Log, Record

PAYLOAD = random.Random(0).randbytes(120)


def main(appends: int) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        lmdb.open(f"{scratch}/bare", map_size=1 << 30) as bare,
        Log.open(Path(scratch, "log")) as log,
    ):

        def append_bare(seq: int) -> None:
            with bare.begin(write=True) as transaction:
                transaction.put(seq.to_bytes(6), PAYLOAD, append=True)

        ways = {"bare LMDB": append_bare, "the log": lambda seq: log.append([Record(seq, 0, PAYLOAD)])}
        costs: dict[str, list[tuple[float, float]]] = {name: [] for name in ways}
        for seq in range(1, appends + 1):
            for name, append in ways.items():  # In turn, so that both meet the same disk.
                wall, cpu = time.perf_counter(), time.process_time()
                append(seq)
                costs[name].append((time.perf_counter() - wall, time.process_time() - cpu))
        for name, samples in costs.items():
            wall, cpu = (statistics.median(column) * 1e6 for column in zip(*samples, strict=True))
            print(f"synced append, {name}: median {wall:.0f} us, of which CPU {cpu:.0f} us")

        log.append(Record(seq, 0, PAYLOAD) for seq in range(appends + 1, 100 * appends + 1))
        began = time.process_time()
        count = sum(1 for _ in log.records())
        print(f"reading: {count / (time.process_time() - began):,.0f} records a CPU-second")
        print(f"disk: {log.size_bytes / count - len(PAYLOAD):.0f} bytes a record beyond its payload")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
