"""Keep an agent's output to drawing. A terminal can also be told to use the clipboard, files and programs.

All such orders are control strings: OSC, DCS, APC, PM and SOS. Only a few harmless ones are passed on.
"""

import codecs
import re

_ESC, _BEL = "\x1b", "\x07"
_OPENS_A_STRING = "]PX^_k"
# Titles, colours and their queries, links, plain notifications, and the marks of shell prompts.
_HARMLESS = re.compile(
    r"\](?:[0124]|8|1[012]|104|11[012]|133|9(?!;\d+;)|9;4|777;notify)(?:;[^\x00-\x1f\x7f]*)?"
)
# Each of these is the short form of an escape sequence. The second range is of bytes that are not UTF-8.
_SHORT_FORMS = re.compile("[\x80-\x9f\udc80-\udc9f]")
_STRING_END = re.compile("[\x07\x18\x1a\x1b]")
_MAX_STRING_CHARS = 8192


class EscapeFilter:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._after_escape = False
        self._string: str | None = None

    def feed(self, data: bytes) -> bytes:
        text, kept, at = _SHORT_FORMS.sub("\ufffd", self._decoder.decode(data)), list[str](), 0
        while at < len(text):
            if self._string is not None:
                at = self._in_string(self._string, text, at, kept)
            elif self._after_escape:
                self._after_escape = False
                if text[at] in _OPENS_A_STRING:
                    self._string, at = text[at], at + 1
                elif text[at] == "\\":
                    at += 1
                elif " " <= text[at] <= "~":
                    # After any other character a terminal would still be waiting for one of those above.
                    kept.append(_ESC)
            else:
                end = text.find(_ESC, at)
                kept.append(text[at:] if end < 0 else text[at:end])
                self._after_escape, at = end >= 0, len(text) if end < 0 else end + 1
        return "".join(kept).encode(errors="surrogateescape")

    def _in_string(self, so_far: str, text: str, at: int, kept: list[str]) -> int:
        end = _STRING_END.search(text, at)
        string = (so_far + text[at : end.start() if end else None])[: _MAX_STRING_CHARS + 1]
        self._string = None if end else string
        if end is None:
            return len(text)
        if len(string) <= _MAX_STRING_CHARS and _HARMLESS.fullmatch(string) and end[0] in (_BEL, _ESC):
            kept.append(_ESC + string + (_BEL if end[0] == _BEL else f"{_ESC}\\"))
        self._after_escape = end[0] == _ESC
        return end.end()
