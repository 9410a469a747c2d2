"""Just enough of Git's configuration syntax to tell what a change to it sets."""

from __future__ import annotations

import re

# Git's spellings of false, in lower case.
OFF = ("false", "no", "off", "0", "")

_NAME = r"[\w./-]+"
_FLAG = "true|false"
# Keys that make Git run nothing and fetch from nowhere new, with the values that they may take.
_HARMLESS = {
    r"branch\..+\.remote": r"[\w-]+|\.",
    r"branch\..+\.merge": _NAME,
    r"branch\..+\.rebase|pull\.rebase": _FLAG,
    r"branch\..+\.description|user\.(name|email)": ".*",
    r"core\.repositoryformatversion": "0",
    r"core\.bare": "false",
    r"core\.(filemode|logallrefupdates|ignorecase|symlinks|precomposeunicode)": _FLAG,
    r"init\.defaultbranch|push\.default|core\.(autocrlf|eol)": _NAME,
    r"push\.autosetupremote|rerere\.enabled": _FLAG,
}
_HARMLESS_RULES = [(re.compile(key), re.compile(value, re.DOTALL)) for key, value in _HARMLESS.items()]

# Atomic groups, because `(?:...)*+` keeps half of a failed repeat before Python 3.11.5.
_GAP = re.compile(r"(?>(?:[ \t\r\n]+|[#;][^\n]*)*)")
_SECTION = re.compile(r'\[(?!\])([A-Za-z0-9.-]*)(?:[ \t\r]+"((?>(?:[^"\\\n]+|\\[^\n])*))")?\]')
_ESCAPE = r'\\[ntb"\\\n]'
_VALUE = rf'(?>(?:[^"\\\n#;]+|{_ESCAPE}|"(?>(?:[^"\\\n]+|{_ESCAPE})*)")*)'
_SETTING = re.compile(rf"([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:=({_VALUE})(?=[\n#;]|\Z)|(?=\n))")
_PIECE = re.compile(r'\\.|"|[ \t\r]+|[^\\" \t\r]+', re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


def settings(data: bytes) -> list[tuple[str, str]] | None:
    """Each `section.subsection.name` with its value, in order. None for what we cannot be sure of."""
    text = data.decode(errors="surrogateescape").removeprefix("\ufeff").replace("\r\n", "\n") + "\n"
    if "\0" in text:
        return None
    found, section, position = [], "", 0
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < len(text):
        if match := _SECTION.match(text, position):
            section = match[1].lower() + ("" if match[2] is None else "." + re.sub(r"\\(.)", r"\1", match[2]))
        elif match := _SETTING.match(text, position):
            key = f"{section}.{match[1].lower()}" if section else match[1].lower()
            found.append((key, "true" if match[2] is None else _value(match[2])))
        else:
            return None
        position = match.end()
    return found


def _value(raw: str) -> str:
    """Blanks outside quotes count only after some text, and only if more follows."""
    value, blanks, quoted = "", "", False
    for piece in _PIECE.findall(raw):
        if piece[0] in " \t\r" and not quoted:
            blanks = value and piece
            continue
        value += blanks
        blanks = ""
        if piece == '"':
            quoted = not quoted
        else:
            value += _ESCAPES.get(piece[1], piece[1]) if piece[0] == "\\" else piece
    return value


def is_harmless_change(before: bytes, after: bytes) -> bool:
    old, new = settings(before), settings(after)
    return old is not None and new is not None and _weighty(old) == _weighty(new)


def _weighty(found: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [
        (key, value)
        for key, value in found
        if not any(keys.fullmatch(key) and values.fullmatch(value) for keys, values in _HARMLESS_RULES)
    ]
