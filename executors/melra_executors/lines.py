"""Read some lines of a file of any size, in bounded memory."""

from __future__ import annotations

import codecs
import hashlib

from melra_executors import text
from melra_executors.tree import Tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message


def read_lines(
    tree: Tree, path: str, max_bytes: int, skip: int, count: int | None
) -> tuple[bytes | None, Message]:
    """The lines, or None if they hold too much, and facts about the whole file. UTF-16 comes as UTF-8."""
    digest, size, kept = hashlib.sha256(), 0, bytearray()
    stop = float("inf") if count is None else skip + count
    decoder, wide = None, None
    line, unended = 0, False
    for chunk in tree.content(path):
        if not size and (wide := text.wide_encoding(chunk)):
            decoder = codecs.getincrementaldecoder(wide)("replace")
        digest.update(chunk)
        size += len(chunk)
        if not (data := decoder.decode(chunk).encode() if decoder else chunk):
            continue
        ends = data.count(b"\n")
        if line + ends >= skip and line < stop:
            pieces = data.split(b"\n")
            first, last = max(0, skip - line), int(min(ends + 1, stop - line))
            kept += b"\n".join(pieces[first:last]) + (b"\n" if last <= ends else b"")
            if len(kept) > max_bytes:
                return None, {}
        line, unended = line + ends, not data.endswith(b"\n")
    whole = {"size": size, "sha256": digest.hexdigest(), "totalLines": line + unended}
    return bytes(kept), {"whole": whole, "transcodedFrom": wide}
