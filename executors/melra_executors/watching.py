"""inotify, for names alone: which folders have gained or lost one."""

from __future__ import annotations

import os
import struct
from contextlib import suppress

from melra_executors import linux

_ATTRIBUTES, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x4, 0x40, 0x80, 0x100, 0x200
_UNMOUNTED, _OVERFLOW = 0x2000, 0x4000
_ONLY_FOLDER, _NO_LINK, _IS_FOLDER = 0x1000000, 0x2000000, 0x40000000
_NAMES = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_EVENT = struct.Struct("iIII")
# ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs, overlay. Others can change without this kernel's knowledge.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0xF2F52010, 0x2FC12FC1, 0xCA451A4E, 0x794C7630}


class Watcher:
    def __init__(self, root: str) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self._fd: int | None = None
        with suppress(OSError):
            self._fd = linux.inotify()

    @property
    def fd(self) -> int | None:
        return self._fd

    def add(self, folder: str) -> None:
        """Call this before listing the folder, so that no name falls in between."""
        if self._fd is None:
            return
        path = f"{self._root}/{folder}"
        try:
            watch = linux.watch(self._fd, path, _NAMES | _ATTRIBUTES | _ONLY_FOLDER | _NO_LINK)
            reliable = linux.filesystem_type(path) in _LOCAL and self._folders.get(watch, folder) == folder
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            # The watch on its parent tells of whatever becomes of it.
            return
        except OSError:
            reliable = False
        if reliable:
            self._folders[watch], self._watches[folder] = folder, watch
        else:
            # Out of watches, most likely: give them all back to the user's editor.
            self.close()

    def remove(self, folder: str) -> None:
        if self._fd is not None and (watch := self._watches.pop(folder, None)) is not None:
            del self._folders[watch]
            linux.unwatch(self._fd, watch)

    def changes(self) -> list[tuple[str, str, bool]] | None:
        """Each folder and name, with whether that is a folder's. None if anything may have changed."""
        if self._fd is None:
            return None
        found = []
        with suppress(BlockingIOError):
            while data := os.read(self._fd, 1 << 16):
                at = 0
                while at < len(data):
                    watch, mask, _, size = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + size
                    if mask & (_OVERFLOW | _UNMOUNTED):
                        return None
                    name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                    if name and watch in self._folders and mask & (_NAMES | _IS_FOLDER):
                        found.append((self._folders[watch], name, bool(mask & _IS_FOLDER)))
        return found

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
