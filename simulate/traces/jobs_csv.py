"""Any CSV of jobs, with its columns named by the user: `submit=submit_time:us,run=duration_s,gpu=num_chips`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...events.errors import MusterError, quoted
from ...events.resources import GPU, MEMORY, VCORE, Amount
from .rows import (
    NEVER_STARTED,
    NO_RUN_TIME,
    NO_SIZE,
    NO_SUBMIT_TIME,
    UNDATED_START,
    Row,
    Trace,
    gpus_of,
    outcome_named,
    shared_out,
)
from .text import Cells, Table
from .values import SECOND, clock_span, is_number, moment, number, whole_number

# Each unit in base units. The first is the default.
_TIME_UNITS: dict[str, float] = {"s": 1e3, "ns": 1e-6, "us": 1e-3, "ms": 1, "m": 6e4, "h": 3.6e6, "d": 8.64e7}
_BYTE_UNITS: dict[str, float] = {"Mi": 2**20, "B": 1, "Ki": 2**10, "Gi": 2**30, "k": 1e3, "M": 1e6, "G": 1e9}
_FIELDS: dict[str, dict[str, float]] = {
    **dict.fromkeys(("submit", "run", "start", "end", "limit"), _TIME_UNITS),
    "cpu": {"cores": 1000, "m": 1},
    "memory": _BYTE_UNITS,
    "gpu": {"gpus": 1, "m": 1e-3},
    **{name: {} for name in ("members", "id", "user", "group", "queue", "priority", "status")},
}
_RESOURCES = {"cpu": VCORE, "memory": MEMORY, "gpu": GPU}
_MISSING = frozenset({"na", "n/a", "nan", "none", "null", "unknown", "-"})
_MAX_PRIORITY = 2**31 - 1
_COUNTS_FROM_ZERO_BELOW_MS = 10 * 365 * 86_400_000
_SPREADSHEET_DAYS = range(36_526, 73_051)  # The years 2000 to 2099, as a spreadsheet counts them.


@dataclass(frozen=True)
class _Column:
    name: str
    unit: float
    unit_given: bool


def read_jobs_csv(path: Path, mappings: Iterable[str], share_gpus: bool = False) -> Trace:
    columns = parse_columns(mappings)
    names = [column.name for column in columns.values()]
    table = Table.find(path, names)
    if table is None:
        missing = next((name for name in names if not Table.find(path, [name])), names[0])
        raise MusterError(f"no header names every column of --columns: look for {quoted(missing)}")
    trace = Trace("csv")
    for cells in table.rows():
        trace.add(_CsvLine(cells, columns, share_gpus).job())
    submit = columns["submit"]
    if trace.rows and not submit.unit_given and all(row.submit // SECOND in _SPREADSHEET_DAYS for row in trace.rows):
        raise MusterError(
            f"{quoted(submit.name)} may hold seconds or a spreadsheet's day numbers: "
            "in --columns, put :s or :d after it, and after any start and end"
        )
    if min((row.submit for row in trace.rows), default=0) < _COUNTS_FROM_ZERO_BELOW_MS:
        for row in trace.rows:
            row.submit += UNDATED_START
    return trace


def parse_columns(mappings: Iterable[str]) -> dict[str, _Column]:
    columns: dict[str, _Column] = {}
    for mapping in (part for text in mappings for part in text.split(",") if part.strip()):
        field, _, source = (part.strip() for part in mapping.partition("="))
        name, _, unit = source.partition(":")
        if field not in _FIELDS or not name:
            raise MusterError(f"--columns: {quoted(mapping)} is not FIELD=COLUMN with one of {', '.join(_FIELDS)}")
        units = _FIELDS[field]
        if unit and unit not in units:
            raise MusterError(f"--columns: {quoted(mapping)}: the units of {field} are {', '.join(units) or 'fixed'}")
        if field in columns:
            raise MusterError(f"--columns: {field} is given twice")
        columns[field] = _Column(name.lower(), units[unit] if unit else next(iter(units.values()), 1), bool(unit))
    given = columns.keys()
    if "submit" not in given or not ("run" in given or given >= {"start", "end"}) or not given & _RESOURCES.keys():
        raise MusterError("--columns must name submit; run, or start and end; and one of cpu, memory and gpu")
    return columns


class _CsvLine:
    def __init__(self, cells: Cells, columns: dict[str, _Column], share_gpus: bool) -> None:
        self._share_gpus = share_gpus
        self._cells = cells
        self._columns = columns

    def job(self) -> Row | str:
        submit, start, end = self._moment("submit"), self._moment("start"), self._moment("end")
        run, limit = self._span("run"), self._span("limit")
        members = self._whole("members")
        total = {kind: self._amount(field) for field, kind in _RESOURCES.items()}
        if submit is None:
            return NO_SUBMIT_TIME
        if run is None and start is not None and end is not None:
            run = end - start
        if run is None or run < 0:
            return NEVER_STARTED if "start" in self._columns and start is None else NO_RUN_TIME
        if members is not None and members < 1:
            return NO_SIZE
        if not (parts := shared_out(total, members or 1, run, self._share_gpus)):
            return NO_SIZE
        return Row(
            id=self._text("id") or f"line-{self._cells.line}",
            submit=submit,
            run_ms=run,
            resources=total,
            limit_ms=max(limit or 0, 0),
            user=self._text("user"),
            group=self._text("group"),
            queue=self._text("queue"),
            priority=max(-_MAX_PRIORITY, min(self._whole("priority") or 0, _MAX_PRIORITY)),
            outcome=outcome_named(self._text("status")),
            may_span=members is None,
        ).made_of(parts)

    def _text(self, field: str) -> str:
        return self._cells.text(self._columns[field].name) if field in self._columns else ""

    def _filled(self, field: str) -> _Column | None:
        text = self._text(field)
        return self._columns[field] if text and text.lower() not in _MISSING else None

    def _whole(self, field: str) -> int | None:
        column = self._filled(field)
        return self._cells.read(column.name, whole_number) if column else None

    def _amount(self, field: str) -> Amount:
        column = self._filled(field)
        amount = (self._cells.read(column.name, number) or 0) * column.unit if column else 0
        return gpus_of(amount, self._share_gpus) if field == "gpu" else math.ceil(round(amount, 6))

    def _span(self, field: str) -> int | None:
        column = self._filled(field)
        if column is None:
            return None
        unit = column.unit
        return self._cells.read(
            column.name, lambda text: clock_span(text) if ":" in text else round(number(text) * unit)
        )

    def _moment(self, field: str) -> int | None:
        column = self._filled(field)
        if column is None:
            return None
        if not is_number(self._text(field)):
            return self._cells.read(column.name, moment)
        time = self._span(field)
        return time if time is not None and time >= 0 else None
