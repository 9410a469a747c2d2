"""Whoever can write a home, a policy or a store decides what agents may do, and what is remembered."""

import grp
import os
import pwd
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from melra.doctor.check import Check
from melra.store.home import database_path

_TRUSTED = (
    "policy.json",
    "fleet.json",
    "workspaces",
    "workspaces/*",
    "workspaces/*/policy.json",
    "workspaces/*/hosts.json",
)


def check_permissions(homes: Iterable[Path], policies: Iterable[Path]) -> list[Check]:
    paths = dict.fromkeys([*(path for home in homes for path in _trusted_in(home)), *policies])
    if not (exposed := [path for path in paths if _others_can_write(path)]):
        return []
    names = [str(path) for path in exposed]
    # A sticky folder, such as /tmp, is meant to be shared.
    automatic = not any(path.stat().st_mode & stat.S_ISVTX for path in exposed)
    detail = f"Other users can write {', '.join(names)}."
    return [Check("permissions", "fail", detail, ["chmod", "go-w", *names], automatic)]


def _trusted_in(home: Path) -> Iterator[Path]:
    yield home
    # A client's entry may name a home that cannot even be looked for.
    if os.path.isdir(home):
        for pattern in (f"{database_path(home).name}*", *_TRUSTED):
            yield from sorted(home.glob(pattern))


def _others_can_write(path: Path) -> bool:
    try:
        status = path.stat()
    except OSError:
        return False
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return False
    return bool(status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and not _is_private(status)))


def _is_private(status: os.stat_result) -> bool:
    """Many systems give each user a group of their own, and a umask that lets it write."""
    try:
        owner, group = pwd.getpwuid(status.st_uid).pw_name, grp.getgrgid(status.st_gid)
    except KeyError:
        return False
    return {group.gr_name, *group.gr_mem} == {owner}
