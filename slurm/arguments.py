"""Command lines, read as GNU getopt reads them: joined short options, and long ones by any unique beginning."""

import os
import sys
from collections.abc import Iterable, Iterator

from ..events.errors import quoted
from .messages import VERSION, SlurmError, print_lines

SUPPORTED, IGNORED, REFUSED = "supported", "ignored", "refused"
_ABOUT_THE_COMMAND = ("help", "usage", "version")

Given = list[tuple[str, str]]  # Long names with their values, in order. A flag's is "".


class Flag:
    """Written as `t,time=`. `=` needs a value, `?` may have one joined to it, and `|` parts the names for one thing."""

    __slots__ = ("letter", "name", "names", "reason", "takes", "use")

    def __init__(self, spelling: str, use: str, reason: str = "") -> None:
        self.letter, _, names = spelling.rstrip("=?").rpartition(",")
        self.names = names.split("|")
        self.name = self.names[0]
        self.takes = spelling[-1] if spelling[-1] in "=?" else ""
        self.use = use
        self.reason = reason  # For refusing it.


class Options(dict[str, str]):
    """The last value of each option, by its long name."""

    def __init__(self, *layers: Given) -> None:
        """Later layers win, and the last is the command line."""
        super().__init__(pair for layer in layers for pair in layer)
        self.given = layers[-1] if layers else []
        self.typed = {name for name, _ in self.given}

    def listed(self, name: str) -> list[str]:
        return [word for word in self.get(name, "").split(",") if word]

    def gathered(self, name: str) -> list[str]:
        """For a list that grows each time that its option is repeated."""
        return [word for each, text in self.given if each == name for word in text.split(",") if word]


class Syntax:
    def __init__(
        self, usage: str, supported: str, ignored: str = "", refused: dict[str, str] | None = None, status: int = 1
    ) -> None:
        """`refused` has the options for each reason. `status` is the exit status for a line that cannot be read."""
        self.usage, self.status = usage, status
        self.flags = [Flag(word, SUPPORTED) for word in (*supported.split(), "usage", "V,version")]
        self.flags += [Flag(word, IGNORED) for word in ignored.split()]
        self.flags += [Flag(word, REFUSED, why) for why, words in (refused or {}).items() for word in words.split()]
        self.by_name = {name: flag for flag in self.flags for name in flag.names}
        self._by_letter = {flag.letter: flag for flag in self.flags}

    def read(self, words: list[str], variables: dict[str, str] | None = None) -> tuple[Options, list[str]]:
        """Options may follow operands."""
        given, operands = self.parse(words, in_order=False)
        return Options(self.from_variables(variables or {}), given), operands

    def parse(self, words: list[str], in_order: bool = True) -> tuple[Given, list[str]]:
        """`in_order` leaves all that follows the first operand alone."""
        given: Given = []
        operands: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                operands += rest
            elif word.startswith("--"):
                given.append(self._long(word, rest))
            elif word.startswith("-") and word != "-":
                given += self._short(word, rest)
            else:
                operands += [word, *rest] if in_order else [word]
        return given, operands

    def from_variables(self, variables: dict[str, str]) -> Given:
        """`variables` has the option that each stands for."""
        given = []
        for variable, name in variables.items():
            if (value := os.environ.get(variable)) is not None and (flag := self.by_name.get(name)):
                if flag.takes or _is_on(value):
                    given.append(self._accepted(flag, value if flag.takes else "", f"${variable} (--{name})"))
        return given

    def _long(self, word: str, rest: Iterator[str]) -> tuple[str, str]:
        name, has_value, value = word[2:].partition("=")
        if not (flag := self.by_name.get(name)):
            near = {flag.name: flag for each, flag in self.by_name.items() if each.startswith(name)}
            if len(near) != 1:
                doubt = f"could be any of {_spelt(near)}" if near else "is not an option: --help lists them"
                raise SlurmError(f"{quoted('--' + name)} {doubt}", self.status)
            (flag,) = near.values()
        if has_value and not flag.takes:
            raise SlurmError(f"--{flag.name} takes no value", self.status)
        return self._accepted(flag, value if has_value or flag.takes != "=" else self._next(flag, rest))

    def _short(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        for end, letter in enumerate(word[1:], 2):
            if not (flag := self._by_letter.get(letter)):
                raise SlurmError(f"{quoted('-' + letter)} is not an option: --help lists them", self.status)
            if flag.takes:
                yield self._accepted(flag, word[end:] or (self._next(flag, rest) if flag.takes == "=" else ""))
                return
            yield self._accepted(flag, "")

    def _next(self, flag: Flag, rest: Iterator[str]) -> str:
        if (value := next(rest, None)) is None:
            raise SlurmError(f"--{flag.name} needs a value", self.status)
        return value

    def _accepted(self, flag: Flag, value: str, called: str = "") -> tuple[str, str]:
        if flag.use == REFUSED and (value or flag.takes != "="):
            raise SlurmError(f"{called or '--' + flag.name} is not supported: {flag.reason}")
        if flag.name in _ABOUT_THE_COMMAND:
            print_lines([VERSION] if flag.name == "version" else self._help())
            sys.exit(0)
        return flag.name, value

    def _help(self) -> list[str]:
        import textwrap

        lines = [f"Usage: {self.usage}", "", "Slurm's command, on a Muster service. Its options mean the same."]
        for use in (SUPPORTED, IGNORED, REFUSED):
            flags = sorted((flag for flag in self.flags if flag.use == use), key=lambda flag: flag.name)
            if text := "  ".join(f"-{flag.letter}/" * bool(flag.letter) + f"--{flag.name}" for flag in flags):
                wrapped = textwrap.wrap(text, 100, break_on_hyphens=False)
                lines += ["", f"{use.capitalize()}:", *(f"  {line}" for line in wrapped)]
        return lines


def _is_on(value: str) -> bool:
    return value.lower() in ("", "yes") or (value.isdecimal() and bool(value.strip("0")))


def _spelt(names: Iterable[str]) -> str:
    return ", ".join(f"--{name}" for name in sorted(names))


def no_operands(operands: list[str]) -> None:
    if operands:
        raise SlurmError(f"{quoted(operands[0])} is not an option: --help lists them")
