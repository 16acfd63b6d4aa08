"""Lists of hosts, such as `n[08-10],m`."""

import re
from itertools import groupby

from ..events.errors import quoted
from .messages import SlurmError

_MOST_HOSTS = 1 << 16


def expand_hosts(text: str) -> list[str]:
    hosts: list[str] = []
    for word in re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text):
        names = [""]
        for place, part in enumerate(re.split(r"\[([^\]]*)\]", word)):
            endings = _numbers(part) if place % 2 else [part]
            if not endings or "[" in part or "]" in part or len(hosts) + len(names) * len(endings) > _MOST_HOSTS:
                raise SlurmError(f"{quoted(text)} is not a list of up to {_MOST_HOSTS:,} hosts, such as n[01-04],m")
            names = [name + ending for name in names for ending in endings]
        hosts += names
    return hosts


def _numbers(ranges: str) -> list[str]:
    """None if they are badly written."""
    numbers: list[str] = []
    for part in ranges.split(","):
        if not (match := re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)):
            return []
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if not 0 < len(span) <= _MOST_HOSTS - len(numbers):
            return []
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def fold_hosts(hosts: list[str]) -> str:
    words = []
    for (stem, numbered), alike in groupby(hosts, lambda host: (_stem(host), _stem(host) != host)):
        names = list(alike)
        if not numbered or len(names) == 1:
            words += names
            continue
        runs: list[list[str]] = []
        for digits in (name[len(stem) :] for name in names):
            if runs and digits == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][-1])):
                runs[-1][1:] = [digits]
            else:
                runs.append([digits])
        words.append(f"{stem}[{','.join('-'.join(run) for run in runs)}]")
    return ",".join(words)


def _stem(host: str) -> str:
    return host.rstrip("0123456789")


def names_host(text: str, host: str) -> list[bool]:
    """For each host in the list, whether it is the service's machine."""
    return [name.partition(".")[0] in (host, "localhost") for name in expand_hosts(text)]
