"""Where an authorization code may be sent (RFC 8252, sections 7 and 8)."""

import re
from typing import Final
from urllib.parse import urlencode, urlsplit

MAX_URI_CHARS: Final = 512

# Nothing that a browser would read differently from us: no user part, backslash, fragment or space.
_TAIL: Final = r"[\w.~:/?@!$&'()*+,;=%-]*"
_PORT: Final = r"(?::(?P<port>[0-9]{1,5}))?"
LOOPBACK_ORIGIN: Final = rf"(?P<start>http://(?:127\.0\.0\.1|localhost|\[::1\])){_PORT}"
_LOOPBACK: Final = re.compile(rf"{LOOPBACK_ORIGIN}(?P<rest>(?:[/?]{_TAIL})?)", re.ASCII)
_HTTPS: Final = re.compile(rf"https://(?:[a-zA-Z0-9.-]+|\[::1\]){_PORT}(?:[/?]{_TAIL})?", re.ASCII)
# Editors use bare names, such as `vscode`, where the RFC asks for a reversed domain.
_PRIVATE_USE: Final = re.compile(rf"(?P<scheme>[a-z][a-z0-9+.-]+):/{_TAIL}", re.ASCII)
# These mean something to a browser or to the system, and belong to no app.
_NOT_PRIVATE: Final = frozenset(
    {"about", "blob", "chrome", "data", "file", "filesystem", "ftp", "http", "https", "intent", "jar"}
    | {"javascript", "mailto", "resource", "sftp", "smb", "ssh", "vbscript", "view-source", "ws", "wss"}
)


def is_allowed(uri: str) -> bool:
    if len(uri) > MAX_URI_CHARS:
        return False
    if web := _LOOPBACK.fullmatch(uri) or _HTTPS.fullmatch(uri):
        return 0 < int(web["port"] or 1) < 2**16
    private = _PRIVATE_USE.fullmatch(uri)
    return private is not None and private["scheme"] not in _NOT_PRIVATE


def is_local(uri: str) -> bool:
    return not uri.startswith("https:")


def matches(asked: str, registered: str) -> bool:
    """Exactly, but for a loopback port, which the system picks anew for each sign-in."""
    ours, theirs = _LOOPBACK.fullmatch(registered), _LOOPBACK.fullmatch(asked)
    if ours and theirs:
        return is_allowed(asked) and ours.group("start", "rest") == theirs.group("start", "rest")
    return asked == registered


def with_answer(uri: str, answer: dict[str, str]) -> str:
    return f"{uri}{'&' if urlsplit(uri).query else '' if uri.endswith('?') else '?'}{urlencode(answer)}"
