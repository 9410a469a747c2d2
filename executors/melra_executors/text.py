"""Bytes as text, in a way that gives every byte back."""

from __future__ import annotations

import codecs
import re

UTF8, LEGACY = "utf-8", "windows-1252"
# UTF-32 comes first, because its little-endian mark begins like that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SAMPLE_BYTES = 1024
_UNDECODED = re.compile("[\ud800-\udfff]")

# Loaded now, since an executor that has narrowed itself can import nothing.
for _name in (*_MARKS.values(), LEGACY):
    codecs.lookup(_name)


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, by its mark or by the zero in every other byte."""
    for mark, name in _MARKS.items():
        if start.startswith(mark):
            return name
    even, odd = start[0:_SAMPLE_BYTES:2], start[1:_SAMPLE_BYTES:2]
    for name, low, high in (("utf-16-le", even, odd), ("utf-16-be", odd, even)):
        if len(high) > 1 and 0 not in low and high.count(0) > len(high) * 0.8:
            return name
    return None


def decode(data: bytes) -> tuple[str, str]:
    """The text, with any byte order mark, and the encoding that turns it back into `data`."""
    if wide := wide_encoding(data):
        try:
            return data.decode(wide, "surrogatepass"), wide
        except UnicodeDecodeError:
            pass
    encoding = UTF8 if data.isascii() or rules_out_legacy(data) else LEGACY
    return data.decode(encoding, "surrogateescape"), encoding


def rules_out_legacy(data: bytes) -> bool:
    """Stray bytes among real UTF-8 are damage. With none of that, they are an 8-bit encoding."""
    return b"\0" in data or not (data.isascii() or data.decode(UTF8, "ignore").isascii())


def line_end_of(text: str) -> str:
    """What lines are counted by. CR alone ends them only in a text that has no LF."""
    return "\r" if "\n" not in text and "\r" in text else "\n"


def encode(text: str, encoding: str) -> bytes:
    return text.encode(encoding, "surrogateescape" if encoding in (UTF8, LEGACY) else "surrogatepass")


def shown(text: str) -> str:
    """As valid Unicode, with a replacement character for each byte that is none."""
    return text if text.isascii() else _UNDECODED.sub("\ufffd", text)
