"""Check a lane's changes to the common Git folder, by the content that the journal would land."""

import hashlib
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import aclosing

import trio

from melra.policy import lane_refusals as refusals
from melra.policy.lanes import ITS_OWN_DIGEST, ITS_OWN_OBJECT, GitRules
from melra.workspace.journal import Journalled
from melra_executors.changes import Change, Entry

# Of all the objects of one set. zlib can unpack to a thousand times its size.
MAX_INFLATED_BYTES = 8 << 30
_MAX_TEXT_BYTES = 4 << 20
_PIECE_BYTES = 1 << 20
_HEADER_BYTES = 32
_HEADER = re.compile(rb"(?:blob|tree|commit|tag) (0|[1-9][0-9]*)\0")
_HASHES = {40: "sha1", 64: "sha256"}


async def require_admitted(rules: GitRules, staged: Journalled, changes: Sequence[Change]) -> None:
    refused, objects = [], []
    for change in changes:
        path, _, after = change
        if (rule := rules.admitting(change)) is None:
            refused.append(path)
        elif after is None or rule.content is None:
            continue
        elif rule.content == ITS_OWN_OBJECT:
            objects.append((path, after))
        elif rule.content == ITS_OWN_DIGEST:
            # The applier writes nothing that lacks the digest of its entry.
            if not path.endswith(f"/{after.sha256}"):
                raise refusals.false_object(path)
        elif not await _matches(rules.pattern(rule.content), staged, after):
            refused.append(path)
    if refused:
        raise refusals.in_git_folder(refused)
    room = MAX_INFLATED_BYTES
    for path, entry in objects:
        room -= await _require_true_object(staged, path, entry, room)


async def _matches(pattern: re.Pattern[str], staged: Journalled, entry: Entry) -> bool:
    content = await staged.whole(entry.sha256) if entry.size <= _MAX_TEXT_BYTES else None
    return content is not None and bool(pattern.fullmatch(os.fsdecode(content)))


async def _require_true_object(staged: Journalled, path: str, entry: Entry, room: int) -> int:
    """Returns its size. Git neither hashes an object that it reads, nor writes one that seems to be there."""
    name = "".join(path.split("/")[-2:])
    if entry.sha256 not in staged:
        raise refusals.false_object(path)
    inflater, digest, start, size = zlib.decompressobj(), hashlib.new(_HASHES[len(name)]), b"", 0
    async with aclosing(staged.content(entry.sha256)) as pieces:
        async for packed in pieces:
            rest = packed
            while rest:
                await trio.lowlevel.checkpoint()
                try:
                    piece = inflater.decompress(rest, _PIECE_BYTES)
                except zlib.error:
                    raise refusals.false_object(path) from None
                if inflater.unused_data:
                    raise refusals.false_object(path)
                if (size := size + len(piece)) > room:
                    raise refusals.objects_too_large(MAX_INFLATED_BYTES)
                digest.update(piece)
                start, rest = start + piece[: _HEADER_BYTES - len(start)], inflater.unconsumed_tail
    header = _HEADER.match(start)
    if not (inflater.eof and header and header.end() + int(header[1]) == size and digest.hexdigest() == name):
        raise refusals.false_object(path)
    return size
