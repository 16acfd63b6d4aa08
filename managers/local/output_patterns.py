"""Slurm's patterns for the names of output files, such as `logs/%x-%3a.out`."""

import os
import re
from collections.abc import Mapping

from ...events.errors import MusterError, quoted

_LETTERS = "AabJjNnstux%"
_SYMBOL = re.compile(r"%([0-9]*)(.?)", re.DOTALL)
_WIDEST = 10
_NO_INDEX = 4294967294  # What Slurm gives outside an array.

Symbols = Mapping[str, int | str | tuple[int, int]]


def check_pattern(field: str, pattern: str) -> None:
    for match in _symbols_in(pattern):
        if not match[2] or match[2] not in _LETTERS:
            known = " ".join(f"%{letter}" for letter in _LETTERS[:-1])
            raise MusterError(f"{field}: {quoted(match[0])} is not a pattern: use {known}, or %% for a percent sign")
    if pattern.endswith("/"):
        raise MusterError(f"{field}: {quoted(pattern)} is a folder: add a file's name, such as %j.out")


def host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def symbols_of(name: str, user: str, number: int, index: int | None, rank: int) -> Symbols:
    job, place = (number, _NO_INDEX) if index is None else ((number, index), index)
    about_job: Symbols = {"A": number, "a": place, "b": place % 10, "J": job, "j": job, "x": name or str(number)}
    return {**about_job, "N": host_name(), "n": 0, "s": "batch", "t": rank, "u": user}


def batch_symbols(
    name: str, user: str, number: int, array: int, index: int | None, step: int | None = None, task: int = 0
) -> Symbols:
    """Where each element has a number. With no step, they are the script's."""
    of_step: Symbols = {"J": number} if step is None else {"J": f"{number}.{step}", "s": step}
    return {**symbols_of(name, user, array, index, task), "j": number, **of_step}


def expand(pattern: str, symbols: Symbols) -> str:
    def fill(match: re.Match[str]) -> str:
        value, width = symbols.get(match[2], "%" if match[2] == "%" else match[0]), min(int(match[1][:9] or 0), _WIDEST)
        if isinstance(value, tuple):
            return f"{value[0]:0{width}}_{value[1]}"
        return f"{value:0{width}}" if isinstance(value, int) else value

    return _SYMBOL.sub(fill, pattern) if _symbols_in(pattern) else pattern.replace("\\", "")


def differs_by_element(pattern: str) -> bool:
    return has_symbol(pattern, "aJj")


def has_symbol(pattern: str, letters: str) -> bool:
    return any(match[2] and match[2] in letters for match in _symbols_in(pattern))


def folders_to_make(pattern: str, symbols: Symbols) -> list[str]:
    """From the first whose name has a pattern: those are the ones that the user could not have made."""
    return [
        expand(pattern[:end], symbols)
        for end, character in enumerate(pattern)
        if character == "/" and _symbols_in(pattern) and _symbols_in(pattern[:end])
    ]


def _symbols_in(pattern: str) -> list[re.Match[str]]:
    """A backslash anywhere turns them all off."""
    return [] if "\\" in pattern else list(_SYMBOL.finditer(pattern))
