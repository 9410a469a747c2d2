"""JSON through the standard library's C codec alone.

`import json` pulls in `re` and `enum`, which is a third of the start of every command sandbox.
"""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Options:
    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


def _refuse(value: object) -> None:
    raise TypeError(f"{type(value).__name__} is not JSON")


_codec: Any = _json
_scan = _codec.make_scanner(_Options)
_encode = _codec.make_encoder(
    None, _refuse, _json.encode_basestring_ascii, None, ":", ",", False, False, False
)


def dumps(value: object) -> str:
    return "".join(_encode(value, 0))


def loads(text: str) -> Any:
    return _scan(text, 0)[0]
