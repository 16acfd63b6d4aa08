"""Matching sacct's cells to its columns. It quotes nothing, so free text may hold the separator or a line break.

A line with too many cells has several readings, by which free text gets the surplus. Those go that put something
malformed in another column, and then those that the rest of the file supports less. What is left must be one job.
"""

import math
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby, product
from typing import TypeVar

from ...events.errors import MusterError
from .text import Cells, Table

_MAX_READINGS = 10_000

_MULTILINE = frozenset({"submitline", "comment", "admincomment", "systemcomment", "extra"})
_FREE_TEXT = _MULTILINE | {
    *("jobname", "constraints", "workdir", "stdin", "stdout", "stderr"),
    *("container", "licenses", "wckey", "mcslabel", "reservation", "reqreservation"),
}
_NAMES = ("user", "account", "group", "partition", "qos", "cluster")
_JOB_ID = r"[0-9]+([_+.]\S+)?"
_COUNTS = ("nnodes", "allocnodes", "reqnodes", "ncpus", "alloccpus", "reqcpus", "ntasks", "uid", "gid", "priority")
_FORMS = {
    column: re.compile(f"({form})?", re.IGNORECASE)
    for columns, form in (
        (("jobid", "jobidraw"), _JOB_ID),
        (_NAMES, r"\w[\w.,@$+\\-]*( \w+)?"),
        (("submit", "eligible", "start", "end"), r"[0-9]{4}-[0-9T:.+Z -]+|[0-9]{9,10}|unknown|none"),
        (("elapsed", "timelimit"), r"[0-9:-]+:[0-9.]+|unlimited|partition_limit|invalid"),
        (("elapsedraw", "timelimitraw"), r"[0-9]+|unlimited|partition_limit|invalid"),
        ((*_COUNTS, "reqmem"), r"[0-9][0-9.KMGTP-]*[nc?]?"),
        (("state",), r"(?-i:[A-Z_]+)( by \w+)?\+?"),
        (("exitcode", "derivedexitcode"), r"[0-9]+:[0-9]+"),
        (("alloctres", "reqtres"), r"[^\s=,]+=[^\s=,]+(,[^\s=,]+=[^\s=,]+)*"),
        (("allocgres", "reqgres"), r"[\w/]+[:=].*|gpu|none"),
    )
    for column in columns
}
_FEATURE = re.compile(r"[\w.=-]+")
_DANGLING_BAR = re.compile(r"(^|[\[(&])\||\|($|[\])&])")  # In Constraints a bar stands between features.

_T = TypeVar("_T")
_Reading = dict[str, str]
_Fact = tuple[str, str]  # A column, and a name in it.


class SacctLines:
    def __init__(self, table: Table) -> None:
        self._table = table
        columns = table.columns
        # Between commas, a list of resources spills over too, and nothing tells it from free text.
        lists_spill = table.separator == "," and any(name.endswith(("tres", "gres")) for name in columns)
        self._free = [] if lists_spill else [name for name in columns if name in _FREE_TEXT]
        # The columns between two free texts move as one. A run of them with no known form cannot matter.
        runs = (
            list(run) for free, run in groupby(range(len(columns)), lambda at: columns[at] in self._free) if not free
        )
        self._runs = [run for run in runs if any(columns[at] in _FORMS for at in run)]

    def read(self, parse: Callable[[Cells], _T]) -> Iterator[_T]:
        for line, cells in self._records():
            if len(cells) > len(self._table.columns) and self._free:
                yield self._only_result(line, cells, parse)
            else:
                yield parse(_unbroken(self._table.named(line, cells)))

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Lines, each with those that continue its free text."""
        if not self._free:
            yield from self._table.split_lines()
            return
        first_line, record = 0, list[str]()
        for line, cells in self._table.split_lines():
            if record and self._continues(record, cells):
                record[-1:] = [f"{record[-1]}\n{cells[0]}", *cells[1:]]
                continue
            if record:
                yield first_line, record
            first_line, record = line, cells
        if record:
            yield first_line, record

    def _continues(self, record: list[str], cells: list[str]) -> bool:
        columns = self._table.columns
        opening = self._runs[0][: len(cells)] if self._runs[0][0] == 0 else []
        if opening and len(cells) > 1 and cells[0] and self._well_formed(opening, cells, 0):
            return False
        # Bars can make an unfinished record look whole, but only where line breaks are usual is that believed.
        return len(record) < len(columns) or (len(cells) < len(columns) and not _MULTILINE.isdisjoint(self._free))

    def _only_result(self, line: int, cells: list[str], parse: Callable[[Cells], _T]) -> _T:
        readings = self._readings(cells)
        if len(readings) > 1:
            readings = self._best_supported(readings)
        results = [parse(_unbroken(Cells(line, reading))) for reading in readings]
        if results and all(result == results[0] for result in results):
            return results[0]
        doubted = [name for name in _FORMS if len({reading.get(name) for reading in readings}) > 1]
        cause = (
            f"leaves {' and '.join(doubted)} in doubt" if doubted else "does not explain it, or a value is malformed"
        )
        raise MusterError(
            f"line {line}: has {len(cells)} fields where {len(self._table.columns)} are expected, and a "
            f"{self._table.separator!r} in {' or '.join(self._free)} {cause}: export the jobs without free text"
        )

    def _best_supported(self, readings: list[_Reading]) -> list[_Reading]:
        """One loses to another that has a name known from other lines in the same columns, and in more."""
        known = [self._known_columns(reading) for reading in readings]
        rivals = set(known)
        return [each for each, own in zip(readings, known, strict=True) if not any(own < other for other in rivals)]

    def _known_columns(self, reading: _Reading) -> frozenset[str]:
        facts = _facts(reading)
        return frozenset(column for column, _ in facts) - {column for column, _ in facts - self._certain_facts}

    def _readings(self, cells: list[str]) -> list[_Reading]:
        """Each run of columns lies at least as far to the right of its place as the one before it."""
        choices = [self._shifts(run, cells) for run in self._runs]
        if math.prod(map(len, choices)) > _MAX_READINGS:
            return []
        readings = [self._shifted(cells, shifts) for shifts in product(*choices) if list(shifts) == sorted(shifts)]
        return [reading for reading in readings if not _DANGLING_BAR.search(reading.get("constraints", ""))] or readings

    def _shifts(self, run: list[int], cells: list[str]) -> list[int]:
        width = len(self._table.columns)
        if run[0] == 0:
            return [0]
        if run[-1] == width - 1:
            return [len(cells) - width]
        return [shift for shift in range(len(cells) - width + 1) if self._well_formed(run, cells, shift)]

    def _well_formed(self, run: list[int], cells: list[str], shift: int) -> bool:
        forms = ((_FORMS.get(self._table.columns[at]), cells[at + shift].strip()) for at in run)
        return all(form is None or form.fullmatch(cell) for form, cell in forms)

    def _shifted(self, cells: list[str], shifts: tuple[int, ...]) -> _Reading:
        columns = self._table.columns
        places = {at: at + shift for run, shift in zip(self._runs, shifts, strict=True) for at in run}
        reading = {columns[at]: cells[place].strip() for at, place in places.items()}
        if "constraints" in columns:  # Its text is known only if no other free text lies beside it.
            at, places = columns.index("constraints"), places | {-1: -1, len(columns): len(cells)}
            if at - 1 in places and at + 1 in places:
                reading["constraints"] = self._table.separator.join(cells[places[at - 1] + 1 : places[at + 1]])
        return reading

    @cached_property
    def _certain_facts(self) -> set[_Fact]:
        """From the lines that can be read in only one way."""
        columns, facts = self._table.columns, set()
        for _, cells in self._records():
            if len(cells) == len(columns):
                facts |= _facts(dict(zip(columns, cells, strict=True)))
            elif len(cells) > len(columns) and len(readings := self._readings(cells)) == 1:
                facts |= _facts(readings[0])
        return facts


def _unbroken(cells: Cells) -> Cells:
    if broken := next((column for column in _FORMS if "\n" in cells.text(column)), None):
        raise MusterError(f"line {cells.line}, {broken}: runs on into a line that is no whole job: mend or remove that")
    return cells


def _facts(reading: _Reading) -> set[_Fact]:
    names = {(column, reading[column]) for column in _NAMES if reading.get(column)}
    return names | {("constraints", feature) for feature in _FEATURE.findall(reading.get("constraints", ""))}
