"""All that the console sends: its files, and JSON. Each has the same strict headers."""

import json
import re
from functools import cache
from pathlib import Path

from starlette.responses import Response

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# No challenge is ever sent. This is for a phrase that an agent has copied into a goal, an argument or a file.
_PHRASE = re.compile(r"APPROVE [0-9a-f]{12}")


def document(value: JsonObject) -> Response:
    # In ASCII, since a file's name need not be valid Unicode.
    text = _PHRASE.sub("[REDACTED_APPROVAL_PHRASE]", json.dumps(value, separators=(",", ":")))
    return Response(text, headers=_HEADERS, media_type="application/json")


def asset(name: str) -> Response:
    if (content := _assets().get(name)) is None:
        raise MelraError("not_found", "The console has no such file.", "Reload the page.")
    return Response(content, headers=_HEADERS, media_type=_TYPES[Path(name).suffix])


@cache
def _assets() -> dict[str, bytes]:
    """Read once, so that no request names a path, and a page is never of two releases."""
    folder = Path(__file__).with_name("assets")
    files = (path for path in folder.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
