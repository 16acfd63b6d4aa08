"""Whom a job runs as."""

import grp
import os
import pwd

import msgspec


class Submitter(msgspec.Struct, frozen=True):
    user: str
    uid: int
    gids: tuple[int, ...]  # The primary one first.
    groups: tuple[str, ...]  # Their names.
    home: str = ""  # Empty if the user has no account.


def look_up(uid: int, gid: int) -> Submitter:
    """May wait for a directory server."""
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return Submitter(str(uid), uid, (gid,), (_group_name(gid),))
    gids = tuple(dict.fromkeys([gid, *os.getgrouplist(account.pw_name, account.pw_gid)]))
    return Submitter(account.pw_name, uid, gids, tuple(map(_group_name, gids)), account.pw_dir)


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)
