"""Refuse a set-up in which writing the workspace would mean writing what the supervisor obeys."""

import os
import re
import shutil
import stat
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import melra
import melra_executors
import melra_profiles
from melra.contract.errors import MelraError
from melra.sandbox.reach import leads_through

Asset = Literal["data", "policy", "code"]

_FIXES: dict[Asset, str] = {
    "data": "Set MELRA_HOME to a folder outside the workspace.",
    "policy": "Keep it outside the workspace, as in MELRA's home.",
    "code": "Install MELRA outside it, as copies: `uv tool install --reinstall --link-mode copy .`",
}


class _Place(NamedTuple):
    """Where something is in its filesystem, whatever mounts lead there."""

    device: str
    path: Path


def own_code() -> list[str]:
    """All that this process, or the next one, may import or run."""
    return [*own_packages(), sys.executable, *(os.path.abspath(entry) for entry in sys.path)]


def own_packages() -> list[str]:
    return [os.path.dirname(str(each.__file__)) for each in (melra, melra_executors, melra_profiles)]


def refuse_reachable(roots: Sequence[Path], assets: Iterable[tuple[Asset, str]]) -> None:
    """By its path, by a link on the way to it, or by a mount. `roots` are what an agent can write."""
    mounts = _mounts()
    writable = [_place(root, mounts) for root in roots]
    writable += [place for point, place in mounts if any(root in point.parents for root in roots)]
    for asset, spelt in assets:
        real = _place(Path(os.path.realpath(spelt)), mounts)
        by_place = any(real.device == device and real.path.is_relative_to(path) for device, path in writable)
        if by_place or any(leads_through(os.path.abspath(spelt), root) for root in roots):
            raise _exposed(asset, f"{spelt} lies in the workspace, or is reached through it")
    for library in (*own_packages(), *map(sysconfig.get_path, ("purelib", "stdlib"))):
        real = _place(Path(os.path.realpath(library)), mounts)
        if any(real.device == device and path.is_relative_to(real.path) for device, path in writable):
            raise _exposed("code", f"Part of {library} lies in the workspace")


def refuse_hard_links(roots: Sequence[Path], assets: Iterable[tuple[Asset, str]]) -> None:
    """uv and conda link one copy of a package into every environment, and a job writes `.venv` directly."""
    devices = {os.stat(root).st_dev for root in roots}
    linked = {
        (status.st_dev, status.st_ino): (asset, path)
        for asset, top in assets
        for path, status in _linked_files(top)
        if status.st_dev in devices
    }
    inodes = {inode for _, inode in linked}
    for entry in (entry for root in roots if linked for entry in _walk(str(root))):
        if entry.inode() in inodes:
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if found := linked.get((status.st_dev, status.st_ino)):
                    raise _exposed(found[0], f"{found[1]} is the same file as {entry.path!r}, by a hard link")


def refuse_agents_command(argv: Sequence[str], search_path: str, workspace: Path) -> None:
    """The notify command runs outside every sandbox."""
    # A path can be a whole argument, the value of an option, or a word in a shell's script.
    words = (word for each in argv for word in (each, *re.split(r"""[\s'"=:;&|()<>]""", each)))
    named = [os.path.join("/", os.path.expanduser(word), ".any") for word in words if "/" in word]
    named.append(shutil.which(argv[0], path=search_path) or "/")
    if any(f"{workspace}/" in each for each in argv) or any(leads_through(each, workspace) for each in named):
        raise MelraError(
            "notify_command_inside_workspace",
            "The policy's `notifyCommand` names a file in the workspace, which an agent can change.",
            "Keep the program and its script outside.",
        )


def _linked_files(top: str) -> Iterator[tuple[str, os.stat_result]]:
    for path in (os.path.realpath(top), *(entry.path for entry in _walk(top, "site-packages"))):
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                yield path, status


def _walk(top: str, passing_over: str = "") -> Iterator[os.DirEntry[str]]:
    waiting = [top]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif entry.name != passing_over:
                    waiting.append(entry.path)


def _mounts() -> list[tuple[Path, _Place]]:
    def path(field: bytes) -> Path:
        return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field)))

    rows = (line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n") if line)
    return [(path(row[4]), _Place(row[2].decode(), path(row[3]))) for row in rows]


def _place(real: Path, mounts: list[tuple[Path, _Place]]) -> _Place:
    above = [mount for mount in reversed(mounts) if real.is_relative_to(mount[0])]
    if not above:
        return _Place("", real)
    point, place = max(above, key=lambda mount: len(mount[0].parts))
    return _Place(place.device, place.path / real.relative_to(point))


def _exposed(asset: Asset, how: str) -> MelraError:
    return MelraError(
        f"enforced_mode_refuses_{asset}_inside_workspace",
        f"{how}, so an agent could change it.",
        _FIXES[asset],
    )
