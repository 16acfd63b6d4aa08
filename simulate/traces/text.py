"""A trace file as lines, or as a table with named columns."""

import csv
import gzip
import io
import json
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar

from ...events.errors import MusterError, quoted

MAX_LINES = 5_000_000
MAX_LINE_CHARACTERS = 100_000
HEADER_WITHIN_LINES = 200

_GZIP_MAGIC = b"\x1f\x8b"
_SEPARATORS = ",;\t|"
_TOTALS = ("total", "grand total")  # The last line of a spreadsheet.
_T = TypeVar("_T")


def read_lines(path: Path) -> Iterator[str]:
    """Lines with their ends, from a file that may be gzipped and in UTF-8, -16 or -32."""
    if path.exists() and not path.is_file():
        raise MusterError("is not a regular file: a trace is read twice, so save it first")
    number = 0
    try:
        with open(path, "rb") as raw:
            packed = raw.peek(2).startswith(_GZIP_MAGIC)
            data: IO[bytes] = io.BufferedReader(gzip.GzipFile(fileobj=raw)) if packed else raw
            encoding = json.detect_encoding(data.read(4))
            data.seek(0)
            text = io.TextIOWrapper(data, encoding)
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if number > MAX_LINES:
                    raise MusterError(f"has more than the limit of {MAX_LINES:,} lines: play a part of it")
                if len(line) > MAX_LINE_CHARACTERS or "\0" in line:
                    raise MusterError(f"line {number} is not a line of text: give a plain or gzipped text file")
                yield line.replace("\xa0", " ")
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start) + 1
        raise MusterError(
            f"line {number}: this is not UTF-8 text: save the file as UTF-8, as `iconv -f latin1 -t utf8` does"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise MusterError("the gzip data is damaged or cut short: fetch the file again") from None
    except OSError as error:
        raise MusterError(f"cannot be read: {error.strerror}") from None


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except MusterError as error:
        raise MusterError(f"{path}: {error}") from None


class Cells:
    """One line's values, by lower-case column name."""

    def __init__(self, line: int, values: dict[str, str]) -> None:
        self.line = line
        self._values = values

    def text(self, *columns: str) -> str:
        """The first of these columns that has a value."""
        return next((value for column in columns if (value := self._values.get(column, "").strip())), "")

    def read(self, column: str, parse: Callable[[str], _T]) -> _T | None:
        """None if the cell is empty or the column absent."""
        text = self.text(column)
        try:
            return parse(text) if text else None
        except MusterError as error:
            raise MusterError(f"line {self.line}, {column}: {error}") from None


class Table:
    """The header is the first line that names the wanted columns, so comments and titles may come before it."""

    def __init__(self, path: Path, header_line: int, separator: str, columns: list[str], quotes: bool = False) -> None:
        self.quotes = quotes or separator != "|"  # sacct quotes nothing, so a quote in its output is only text.
        self.path = path
        self.header_line = header_line
        self.separator = separator
        self.columns = columns

    @classmethod
    def find(cls, path: Path, wanted: Collection[str]) -> "Table | None":
        for number, line in enumerate(islice(read_lines(path), HEADER_WITHIN_LINES), 1):
            for separator in _SEPARATORS:
                columns = [name.strip().lower() for name in next(csv.reader([line], delimiter=separator), [])]
                if all(name in columns for name in wanted):
                    return cls(path, number, separator, columns, quotes='"' in line)
        return None

    def rows(self) -> Iterator[Cells]:
        return (self.named(line, cells) for line, cells in self.split_lines())

    def split_lines(self) -> Iterator[tuple[int, list[str]]]:
        """Each line of data with its number, however many cells it has."""
        named = [name for name in self.columns if name]
        if twice := next((name for name in named if named.count(name) > 1), ""):
            raise MusterError(f"line {self.header_line}: two columns are named {quoted(twice)}")
        lines = islice(read_lines(self.path), self.header_line, None)
        quoting = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=self.separator, quoting=quoting, skipinitialspace=True, strict=True)  # type: ignore[arg-type]
        try:
            for cells in reader:
                if self._is_data(cells):
                    yield self.header_line + reader.line_num, cells
        except csv.Error as error:
            raise MusterError(f"line {self.header_line + reader.line_num}: not valid CSV: {error}") from None

    def _is_data(self, cells: list[str]) -> bool:
        if not "".join(cells).strip(" \t\x1a") or (cells[0].startswith("#") and len(cells) != len(self.columns)):
            return False
        # A job or a user may have that name too, but a line of sums has gaps.
        if cells[0].strip().lower() in _TOTALS and sum(bool(cell.strip()) for cell in cells) < len(self.columns):
            return False
        # Files that were joined end to end repeat their header.
        return [cell.strip().lstrip("\ufeff").lower() for cell in cells] != self.columns

    def named(self, line: int, cells: list[str]) -> Cells:
        if len(cells) < len(self.columns) or any(cell.strip() for cell in cells[len(self.columns) :]):
            raise MusterError(f"line {line}: has {len(cells)} fields where {len(self.columns)} are expected")
        return Cells(line, dict(zip(self.columns, cells, strict=False)))
