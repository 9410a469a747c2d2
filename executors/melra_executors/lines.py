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
    line, unended, line_end = 0, False, b""
    is_utf8, is_ascii, tail = False, True, b""
    for chunk in tree.content(path):
        if not size and (wide := text.wide_encoding(chunk)):
            decoder = codecs.getincrementaldecoder(wide)("replace")
        digest.update(chunk)
        size += len(chunk)
        if not (data := decoder.decode(chunk).encode() if decoder else chunk):
            continue
        # A part must read as it does in the whole, so the whole decides. The tail mends a split character.
        is_utf8, tail = is_utf8 or text.rules_out_legacy(tail + data), data[-3:]
        is_ascii = is_ascii and data.isascii()
        line_end = line_end or (b"\r" if b"\n" not in data and b"\r" in data[:-1] else b"\n")
        ends = data.count(line_end)
        if line + ends >= skip and line < stop:
            pieces = data.split(line_end)
            first, last = max(0, skip - line), int(min(ends + 1, stop - line))
            kept += line_end.join(pieces[first:last]) + (line_end if last <= ends else b"")
            if len(kept) > max_bytes:
                return None, {}
        line, unended = line + ends, not data.endswith(line_end)
    whole = {"size": size, "sha256": digest.hexdigest(), "totalLines": line + unended}
    encoding = wide or (text.UTF8 if is_utf8 or is_ascii else text.LEGACY)
    return bytes(kept), {"whole": whole, "textEncoding": encoding}
