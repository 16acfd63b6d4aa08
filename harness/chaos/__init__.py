"""The fault harness: seeded workloads and faults against the real actors and log. See docs/reliability.md."""

from .broken import Broken
from .flaky import Disconnected, FlakyScheduler
from .runner import Failure, Report, run_seed, run_seeds

__all__ = ["Broken", "Disconnected", "Failure", "FlakyScheduler", "Report", "run_seed", "run_seeds"]
