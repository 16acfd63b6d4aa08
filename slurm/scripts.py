"""A batch script: finding it, checking it, and reading its directives."""

import os
import sys

from ..events.errors import quoted
from .arguments import Given, Syntax
from .messages import BAD_OPTION, SlurmError

MAX_SCRIPT_BYTES = 2 << 20
_DIRECTIVES = (b"#SBATCH", b"#SLURM")
_FOREIGN = (b"#PBS", b"#BSUB")


def find_script(name: str) -> str:
    """Here, or else on the PATH."""
    if "/" not in name and not os.path.exists(name):
        for folder in os.get_exec_path():
            if os.path.isfile(path := os.path.join(folder, name)):
                return path
    return name


def read_script(path: str | None) -> bytes:
    """From standard input, if there is no path."""
    called = "the script on standard input" if path is None else path
    try:
        with open(0 if path is None else path, "rb") as file:
            script = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise SlurmError(f"cannot read {called}: {error.strerror}") from None
    if fault := _fault(script):
        raise SlurmError(f"{called} {fault}")
    return script


def _fault(script: bytes) -> str:
    if not script.strip():
        return "is empty"
    if len(script) > MAX_SCRIPT_BYTES:
        return f"is larger than {MAX_SCRIPT_BYTES >> 20} MiB: keep its data in another file"
    if script.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        return "begins with a byte order mark: save it as UTF-8 without one"
    if b"\0" in script:
        return "holds NUL bytes: save it as UTF-8, or run a program with --wrap"
    if not script.startswith(b"#!"):
        return "must begin with #! and the path of an interpreter, as in #!/bin/sh"
    if b"\r\n" in script or b"\r" in script.partition(b"\n")[0]:
        return "has DOS or Mac line breaks: save it with Unix ones, as dos2unix does"
    return ""


def _head(script: bytes) -> list[bytes]:
    """The lines before the first command."""
    lines = []
    for line in script.split(b"\n"):
        if line.strip() and not line.lstrip().startswith(b"#"):
            break
        lines.append(line)
    return lines


def directives_of(script: bytes, name: str, syntax: Syntax) -> Given:
    words: list[str] = []
    try:
        for line in _head(script):
            if mark := next(filter(line.startswith, _DIRECTIVES), None):
                words += _words(line[len(mark) :].decode(sys.getfilesystemencoding(), "surrogateescape"))
        if {"hetjob", "packjob", ":"} & set(words):
            raise SlurmError("hetjob is not supported: a job has one component")
        given, strays = syntax.parse(words)
        if strays:
            raise SlurmError(f"{quoted(strays[0])} is not an option: write --name=value, and quote spaces", BAD_OPTION)
    except SlurmError as error:
        raise SlurmError(f"{name}: #SBATCH: {error}", error.status) from None
    return [(option, value) for option, value in given if option != "wrap"]


def foreign_directive(script: bytes) -> str:
    """The mark of another scheduler, whose lines Slurm would translate."""
    return next((mark.decode() for line in _head(script) for mark in _FOREIGN if line.startswith(mark)), "")


def _words(line: str) -> list[str]:
    """Only quotes protect a space, nothing is expanded, and # begins a comment anywhere."""
    words, quote = [""], ""
    characters = iter(line)
    for character in characters:
        if character == "\\":
            escaped = next(characters, "")
            words[-1:] = [words[-1], ""] if escaped.isspace() and not quote else [words[-1] + escaped]
        elif character == quote or (not quote and character in "\"'"):
            quote = "" if quote else character
        elif not quote and character == "#":
            break
        elif not quote and character.isspace():
            words.append("")
        else:
            words[-1] += character
    if quote:
        raise SlurmError(f"the {quote} in {quoted(line.strip())} is not closed")
    return [word for word in words if word]
