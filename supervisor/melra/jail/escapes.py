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
# Colours, erasing, and moving or hiding the cursor. A terminal answers none of these, and keeps no mode.
_PLAIN = re.compile(r"\x1b\[(?:[0-9;:]{0,64}[mA-HJK]|\?25[hl])")
_SEQUENCE = re.compile(r"\x1b(?:\[[ -?]{0,80}[@-~]?|\][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]{0,8}[0-~]?)|\x05")
_UNFINISHED = re.compile(r"\x1b(?:\[[ -?]{0,80}|[ -/]{0,8})\Z")


class EscapeFilter:
    def __init__(self, *, is_plain: bool = False) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._after_escape = False
        self._string: str | None = None
        self._unfinished = ""
        # For a terminal whose keys the agent does not have. Its answers would be typed at someone else.
        self.is_plain = is_plain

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
        shown, self._unfinished = self._unfinished + "".join(kept), ""
        return (self._plain(shown) if self.is_plain else shown).encode(errors="surrogateescape")

    def _plain(self, text: str) -> str:
        if end := _UNFINISHED.search(text, max(0, len(text) - 100)):
            text, self._unfinished = text[: end.start()], end[0]
        return _SEQUENCE.sub(lambda found: found[0] if _PLAIN.fullmatch(found[0]) else "", text)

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
