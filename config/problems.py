"""What checking a configuration finds."""

from dataclasses import dataclass

from ..events.config import DEFAULT_PARTITION, Config
from ..events.errors import MusterError


@dataclass(frozen=True, slots=True)
class Problem:
    line: int
    message: str
    partition: str = ""
    queue: str = ""

    @property
    def detail(self) -> str:
        """The message with its queue, and its partition unless that goes without saying."""
        partition = "" if self.partition in ("", DEFAULT_PARTITION) else f"partition {self.partition}"
        return ": ".join(part for part in (partition, self.queue, self.message) if part)

    def __str__(self) -> str:
        return f"line {self.line}: {self.detail}"


class ConfigError(MusterError):
    """The message gives the first error; `problems` holds them all, in the order of their lines."""

    def __init__(self, problems: tuple[Problem, ...], source: str = "") -> None:
        more = f" (and {len(problems) - 1} more: run `muster config check`)" if len(problems) > 1 else ""
        super().__init__(f"{source}: {problems[0]}{more}" if source else f"{problems[0]}{more}")
        self.problems = problems


@dataclass(frozen=True, slots=True)
class Checked:
    config: Config | None  # None if there are errors.
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()

    def require(self, source: str = "") -> Config:
        if self.config is None:
            raise ConfigError(self.errors, source)
        return self.config
