"""The words for jobs, and for the elements of an array."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from ..events.bounds import MAX_ELEMENTS
from ..events.errors import quoted
from .messages import SlurmError


class JobWord:
    """`17`, `17_3`, `17_[1-5,9]` or `17_*`, perhaps with a step: `17.0`, `17_3.batch`."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([0-9]{1,18})(?:_(\*|[0-9]+|\[.+\]))?(?:\.([0-9]{1,9}|batch|extern))?", text.strip())
        if not match or not int(match[1]):
            raise SlurmError(f"{quoted(text)} is not a job's id: write one such as 17, 17_3 or 17_[1-5]")
        self.text, self.number, self.step = match[0], int(match[1]), match[3] or ""
        self.indexes = parse_array(match[2])[0] if match[2] not in (None, "*") else []

    @property
    def words(self) -> list[str]:
        """As the service takes them. The # keeps out a job whose name is a number."""
        return [f"#{self.number}_{index}" for index in self.indexes] or [f"#{self.number}"]


def job_words(texts: Sequence[str]) -> list[JobWord]:
    """Each text may be a list with commas."""
    return [JobWord(word) for text in texts for word in re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text)]


def service_words(words: Iterable[JobWord]) -> list[str]:
    return [word for each in words for word in each.words]


def parse_array(text: str) -> tuple[list[int], int]:
    """The indexes, rising, and the throttle. Slurm allows more than `muster submit`: brackets, spaces, and %0."""
    ranges, _, throttle = re.sub(r"[\[\] ]", "", text).partition("%")
    indexes: set[int] = set()
    fix = "write indexes and rising ranges such as 0-199, 1,4,7 or 0-20:5, and perhaps a limit such as %8"
    for part in ranges.rstrip(",").split(","):
        match = re.fullmatch(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::(0*[1-9][0-9]{0,9}))?)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)) if match else range(0)
        if not span or not re.fullmatch("[0-9]{0,9}", throttle):
            raise SlurmError(f"array {quoted(text)}: {fix}")
        if len(indexes) + len(span) > MAX_ELEMENTS:
            raise SlurmError(f"array {quoted(text)}: an array may have {MAX_ELEMENTS:,} elements at most")
        indexes.update(span)
    return sorted(indexes), int(throttle or 0)


def with_stride(text: str) -> str:
    """`0-20:4` for `0,4,8,12,16,20`. As in Slurm, only for six or more that span over ten."""
    indexes = [] if "-" in text else [int(word) for word in text.split(",")]
    strides = {after - before for before, after in pairwise(indexes)}
    if len(strides) == 1 and len(indexes) > 5 and indexes[-1] - indexes[0] > 10:
        return f"{indexes[0]}-{indexes[-1]}:{strides.pop()}"
    return text


def format_indexes(indexes: Sequence[int]) -> str:
    runs: list[list[int]] = []
    for index in indexes:
        if runs and index == runs[-1][-1] + 1:
            runs[-1][1:] = [index]
        else:
            runs.append([index])
    return ",".join("-".join(map(str, run)) for run in runs)
