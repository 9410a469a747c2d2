"""Git's index file, versions 2 to 4 (gitformat-index(5)): what it tracks, and its skip-worktree bits."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

MAX_BYTES = 256 << 20
_STAT_BYTES = 40
_EXTENDED, STAGE, _NAME_MASK = 0x4000, 0x3000, 0xFFF
_SKIP_WORKTREE = 0x4000
# Both hold offsets into the file, and Git does without them.
_POSITIONAL = (b"EOIE", b"IEOT")
_HASHES = {20: "sha1", 32: "sha256"}


class IndexEntry(NamedTuple):
    path: bytes
    # The file's stat data, then its object's id.
    fixed: bytes
    flags: int
    extended_flags: int


class Index(NamedTuple):
    entries: list[IndexEntry]
    extensions: list[tuple[bytes, bytes]]
    hash_bytes: int

    @property
    def is_split(self) -> bool:
        """Most entries are then in another file."""
        return any(name == b"link" for name, _ in self.extensions)

    @property
    def shared_name(self) -> str:
        return "sharedindex." + dict(self.extensions)[b"link"][: self.hash_bytes].hex()

    def joined(self, shared: list[IndexEntry]) -> Index:
        """A split index as a whole one. Its first entries replace shared ones, and the rest are new."""
        bitmaps = dict(self.extensions)[b"link"][self.hash_bytes :]
        second = bitmaps[12 + 8 * int.from_bytes(bitmaps[4:8], "big") :]
        deleted, replaced = set(_set_bits(bitmaps, len(shared))), list(_set_bits(second, len(shared)))
        entries = list(shared)
        for at, entry in zip(replaced, self.entries, strict=False):
            length = min(len(shared[at].path), _NAME_MASK)
            entries[at] = entry._replace(path=shared[at].path, flags=entry.flags & ~_NAME_MASK | length)
        entries = [entry for at, entry in enumerate(entries) if at not in deleted]
        by_stage = {(e.path, e.flags & STAGE): e for e in (*entries, *self.entries[len(replaced) :])}
        extensions = [each for each in self.extensions if each[0] != b"link"]
        return Index([by_stage[key] for key in sorted(by_stage)], extensions, self.hash_bytes)

    def staged(self) -> list[tuple[bytes, bytes, int, int]]:
        """What a commit would be made of, without the stat data that `git status` refreshes."""
        return [
            (path, fixed[24:28] + fixed[_STAT_BYTES:], flags & 0xB000, extended)
            for path, fixed, flags, extended in self.entries
        ]

    def skipping(self, should: Callable[[bytes], bool | None]) -> bytes:
        """The file, with each entry's skip-worktree bit set or cleared, or for None left as it is."""
        rows, version = [], 2
        for path, fixed, flags, extended in self.entries:
            if (skip := should(path)) is not None:
                extended = extended | _SKIP_WORKTREE if skip else extended & ~_SKIP_WORKTREE
            flags = flags & ~_EXTENDED | (_EXTENDED if extended else 0)
            version = 3 if extended else version
            row = fixed + flags.to_bytes(2, "big") + (extended.to_bytes(2, "big") if extended else b"") + path
            rows.append(row + bytes(8 - len(row) % 8))
        header = b"DIRC" + version.to_bytes(4, "big") + len(rows).to_bytes(4, "big")
        kept = (
            n + len(data).to_bytes(4, "big") + data for n, data in self.extensions if n not in _POSITIONAL
        )
        body = b"".join((header, *rows, *kept))
        return body + hashlib.new(_HASHES[self.hash_bytes], body).digest()

    def skipped(self) -> set[bytes]:
        return {entry.path for entry in self.entries if entry.extended_flags & _SKIP_WORKTREE}


def may_track(data: bytes, path: bytes) -> bool:
    """A quick no, for a path or the start of one. Version 4 does not spell its paths out."""
    return path in data or data[4:8] == b"\0\0\0\4"


def parse(data: bytes) -> Index | None:
    # The file does not say which hash it uses, and only the right size adds up.
    for hash_bytes in _HASHES if data[:4] == b"DIRC" else ():
        try:
            return _parse(data, hash_bytes)
        except (ValueError, IndexError):
            continue
    return None


def _parse(data: bytes, hash_bytes: int) -> Index:
    version, count = int.from_bytes(data[4:8], "big"), int.from_bytes(data[8:12], "big")
    if version not in (2, 3, 4):
        raise ValueError
    entries, at, path, path_bytes = [], 12, b"", 0
    for _ in range(count):
        start, at = at, at + _STAT_BYTES + hash_bytes
        fixed, flags, extended = data[start:at], data[at] << 8 | data[at + 1], 0
        at += 2
        if flags & _EXTENDED:
            extended, at = data[at] << 8 | data[at + 1], at + 2
        shared = b""
        if version == 4:
            dropped, at = _varint(data, at)
            shared = path[: max(0, len(path) - dropped)]
        end = data.index(b"\0", at)
        path = shared + data[at:end]
        if min(len(path), _NAME_MASK) != flags & _NAME_MASK or len(path) > 2 * _NAME_MASK:
            raise ValueError
        # Version 4 can stand for a hundred times its size in paths.
        if (path_bytes := path_bytes + len(path)) > MAX_BYTES:
            raise ValueError
        at = end + 1 if version == 4 else end + 8 - (end - start) % 8
        entries.append(IndexEntry(path, fixed, flags, extended))
    extensions = []
    while at + 8 <= len(data) - hash_bytes:
        end = at + 8 + int.from_bytes(data[at + 4 : at + 8], "big")
        extensions.append((data[at : at + 4], data[at + 8 : end]))
        at = end
    if at != len(data) - hash_bytes:
        raise ValueError
    return Index(entries, extensions, hash_bytes)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = data[at] & 0x7F
    while data[at] & 0x80:
        at += 1
        value = (value + 1) << 7 | data[at] & 0x7F
        if value > MAX_BYTES:
            raise ValueError
    return value, at + 1


def _set_bits(bitmap: bytes, limit: int) -> Iterator[int]:
    """Of an EWAH bitmap. A marker word gives a run of equal words, and how many plain ones follow."""
    end = min(len(bitmap), 8 + 8 * int.from_bytes(bitmap[4:8], "big"))
    position = plain = 0
    for at in range(8, end, 8):
        word = int.from_bytes(bitmap[at : at + 8], "big")
        if plain:
            yield from (position + bit for bit in range(min(64, limit - position)) if word >> bit & 1)
            position, plain = position + 64, plain - 1
        else:
            run, plain = 64 * (word >> 1 & 0xFFFFFFFF), word >> 33
            yield from range(position, min(position + run, limit)) if word & 1 else ()
            position += run


def same_staging(one: bytes, other: bytes) -> bool:
    first, second = parse(one), parse(other)
    if first is None or second is None or first.is_split or second.is_split:
        return False
    return first.staged() == second.staged()
