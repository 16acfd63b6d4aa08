"""The formats of `squeue` and `sinfo`: `-o '%.8j %t'` and `-O name:.8,state`."""

from __future__ import annotations

import re
import time

from ..events.errors import quoted
from .arguments import Options
from .messages import SlurmError, print_lines, say
from .values import WIDEST_COLUMN, whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from .rows import Row

_NAMED_WIDTH = 20
FITTED = -1  # As wide as its longest value.


class ListedField:
    """`names` has its letter for -o, if any, and its names for -O. `needs` are the service's fields that it reads."""

    __slots__ = ("header", "names", "needs", "order", "value")

    def __init__(
        self,
        names: str,
        header: str,
        needs: str,
        value: Callable[[Row], object] | str,
        order: Callable[[Row], Any] | None = None,
    ) -> None:
        self.names, self.header, self.needs = names.split(), header, needs
        self.value: Callable[[Row], object] = (lambda row: value) if isinstance(value, str) else value
        self.order: Callable[[Row], Any] = order or self.value


class FieldTable(dict[str, ListedField]):
    def __init__(self, *fields: ListedField) -> None:
        super().__init__((name, field) for field in fields for name in field.names)


class ListingLayout:
    def __init__(self, fields: FieldTable, options: Options, default: str) -> None:
        self._fields = fields
        self._columns: list[tuple[ListedField, int, bool]] = []  # Each with its width, and whether it is set right.
        self._texts = [""]  # Before the first column, and after each.
        if {"format", "Format"} <= options.typed:
            raise SlurmError("give -o (--format) or -O (--Format), not both")
        chosen = next((name for name in ("format", "Format") if name in options.typed), None)
        chosen = chosen or next((name for name in ("format", "Format") if name in options), None)
        if chosen == "Format" and options[chosen].lower() != "all":
            self._read_names(options[chosen])
        else:
            self._read_letters("%all" if chosen == "Format" else options.get("format", default))

    @property
    def needs(self) -> str:
        return " ".join(field.needs for field, _, _ in self._columns)

    @property
    def headers(self) -> list[str]:
        return [field.header for field, _, _ in self._columns]

    def lines(self, rows: Sequence[Row], header: bool) -> list[str]:
        columns, template = [], self._texts[0].replace("%", "%%")
        for (field, width, right), text in zip(self._columns, self._texts[1:], strict=True):
            cells = [field.header] * header + list(map(field.value, rows))
            if width == FITTED:
                width = max(len(str(cell)) for cell in (field.header, *cells))
            columns.append(cells)
            template += (f"%{'' if right else '-'}{width}.{width}s" if width else "%s") + text.replace("%", "%%")
        return [template % cells for cells in (zip(*columns, strict=True) if columns else [()] * (header + len(rows)))]

    def _add(self, field: ListedField, width: str, right: str) -> None:
        self._columns.append((field, FITTED if width == "#" else min(int(width[:9] or 0), WIDEST_COLUMN), bool(right)))
        self._texts.append("")

    def _read_letters(self, text: str) -> None:
        if text == "%all":
            text = "|".join(f"%{name}" for name in sorted(self._fields, key=str.swapcase) if len(name) == 1)
        for match in re.finditer(r"%(\.?)([0-9]*|#)([^#0-9]|$)|[^%]+|%", text, re.DOTALL):
            if field := self._fields.get(match[3] or ""):
                self._add(field, match[2], match[1])
                continue
            if match[0] != "%%" and match[0].startswith("%") and match[3]:
                say(f"error: {quoted(match[0])} is not a field of this format")
            self._texts[-1] += "%" if match[0] == "%%" else match[0]

    def _read_names(self, text: str) -> None:
        for word in filter(None, text.split(",")):
            name, has_width, rest = word.partition(":")
            if len(name) < 2 or not (field := self._fields.get(name.lower())):
                say(f"error: {quoted(name)} is not a field of this format")
                continue
            right = "." * rest.startswith(".")
            after = rest[len(right) :].lstrip("0123456789")
            self._add(field, rest[len(right) : len(rest) - len(after)] if has_width else str(_NAMED_WIDTH), right)
            self._texts[-1] = after


def sort_keys(fields: FieldTable, text: str) -> list[tuple[ListedField, bool]]:
    """Of `P,-t`: each field, and whether it falls."""
    keys = []
    for word in filter(None, text.split(",")):
        falls, name = word.startswith("-"), word.lstrip("+-#")
        names = [name.lower()] if len(name) > 1 and name.lower() in fields else list(name)
        if not all(each in fields for each in names):
            raise SlurmError(f"--sort: {quoted(word)} is not a field: use the letters of --format, as in P,-t")
        keys += [(fields[each], falls) for each in names]
    return keys


def sort_rows(rows: list[Row], keys: list[tuple[ListedField, bool]]) -> None:
    for field, falls in reversed(keys):
        rows.sort(key=field.order, reverse=falls)


def show(options: Options, listing: Callable[[], list[str]]) -> None:
    """Once, or again and again with --iterate."""
    pause = whole(options, "iterate")
    while True:
        dated = options.keys() & {"iterate", "long", "verbose"} and "noheader" not in options
        print_lines([time.ctime()] * bool(dated) + listing() + [""] * bool(pause))
        if not pause:
            return
        time.sleep(pause)
