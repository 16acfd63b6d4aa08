"""Lists of users and groups: a queue's ACL and a placement rule's filter."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import re2

from ..events.config import Filter
from ..events.errors import MusterError, quoted
from .names import GROUP_NAME, USER_NAME, WILDCARD

# Narrower than names elsewhere. Widening them would grant access that the same file refuses under YuniKorn.
_ACL_USER = re.compile(r"[A-Za-z_][A-Za-z0-9_.@-]*\$?")
_ACL_GROUP = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_PATTERN_CHARACTERS = frozenset("^$*+?()[{}|")


@dataclass(frozen=True, slots=True)
class Acl:
    everybody: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    ignored: tuple[str, ...] = ()  # Names that can never match.

    def admits(self, user: str, groups: tuple[str, ...]) -> bool:
        return self.everybody or user in self.users or not self.groups.isdisjoint(groups)


@lru_cache(maxsize=16_384)
def parse_acl(text: str) -> Acl:
    if text.count(" ") > 1 or len(text.split()) > 2:
        raise MusterError(
            f"{quoted(text)} has more than one space: write users, one space, groups, as in 'a,b dev,ops'"
        )
    users, _, groups = text.partition(" ")
    if WILDCARD in (users, groups, text.strip()):
        return Acl(everybody=True)
    user_names, group_names = users.split(","), groups.split(",")
    ignored = [name for name in user_names if name and not _ACL_USER.fullmatch(name)]
    ignored += [name for name in group_names if name and not _ACL_GROUP.fullmatch(name)]
    return Acl(
        users=frozenset(filter(_ACL_USER.fullmatch, user_names)),
        groups=frozenset(filter(_ACL_GROUP.fullmatch, group_names)),
        ignored=tuple(ignored),
    )


def is_pattern(entry: str) -> bool:
    return not _PATTERN_CHARACTERS.isdisjoint(entry)


def compile_pattern(pattern: str) -> Callable[[str], object]:
    """An unanchored search. RE2 takes time in proportion to the text, whatever the pattern."""
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        search: Callable[[str], object] = re2.compile(pattern, options).search
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise MusterError(f"{quoted(pattern)} is not a valid RE2 pattern ({reason.partition(':')[0]})") from None
    return search


@lru_cache(maxsize=16_384)
def passes(who: Filter, user: str, groups: tuple[str, ...]) -> bool:
    if not who.users and not who.groups:
        return not who.deny
    listed = _matcher(who.users, USER_NAME)(user) or any(map(_matcher(who.groups, GROUP_NAME), groups))
    return bool(listed) != who.deny


@lru_cache(maxsize=1024)
def _matcher(entries: tuple[str, ...], valid: re.Pattern[str]) -> Callable[[str], object]:
    if len(entries) == 1 and is_pattern(entries[0]):
        return compile_pattern(entries[0])
    return frozenset(filter(valid.fullmatch, entries)).__contains__
