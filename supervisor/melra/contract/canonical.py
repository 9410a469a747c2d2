"""Canonical JSON (RFC 8785), which digests and signatures are computed over."""

import hashlib
import json
import re
from typing import Any, Final, NoReturn, TypeAlias

import rfc8785

JsonObject: TypeAlias = dict[str, Any]

# Canonical JSON has no exact form for a larger integer.
MAX_SAFE_INTEGER: Final = 2**53 - 1

# Its string escapes are exactly those of RFC 8785; numbers and key order are not always.
_C_ENCODER: Final = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, sort_keys=True, separators=(",", ":")
)


def canonical(value: Any) -> bytes:
    """Raises ValueError for what has no canonical form: NaN, a lone surrogate, an integer past 2**53."""
    if _encoders_agree(value):
        # A lone surrogate raises UnicodeEncodeError here, which is a ValueError.
        return _C_ENCODER.encode(value).encode()
    return rfc8785.dumps(value)


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()


def _encoders_agree(value: Any) -> bool:
    """Whether `json` spells this value as RFC 8785 does. Types are exact: a subclass may do anything."""
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            # Beyond the BMP, order by code point is not order by UTF-16 unit.
            if type(key) is not str or not (key.isascii() or max(key) <= "\uffff"):
                return False
            if type(item) is not str and not _encoders_agree(item):
                return False
        return True
    if kind is list or kind is tuple:
        return all(map(_encoders_agree, value))
    if kind is int:
        return bool(abs(value) <= MAX_SAFE_INTEGER)
    if kind is float:
        # Python ends whole numbers in ".0", and takes to exponents sooner than ECMAScript.
        return 1e-4 <= abs(value) < 1e16 and not value.is_integer()
    return kind is str or kind is bool or value is None


def parse_if_canonical(text: str) -> Any:
    """The value of which `text` is the canonical form, if that can be shown quickly. Otherwise None.

    Text that is spelt the same when encoded again can hold no repeated key, so none is looked for.
    """
    try:
        if text.isascii() or not _BEYOND_THE_BMP_OR_A_SURROGATE.search(text):
            value = _PLAIN_DECODER.decode(text)
            return value if _C_ENCODER.encode(value) == text else None
    except (ValueError, RecursionError):
        pass
    return None


def _safe_integer(text: str) -> int:
    return number if abs(number := int(text)) <= MAX_SAFE_INTEGER else _not_plain(text)


def _not_plain(text: str) -> NoReturn:
    raise ValueError(text)


# Between them, these two turn away all on which the encoders might disagree.
_BEYOND_THE_BMP_OR_A_SURROGATE: Final = re.compile(r"[\ud800-\udfff\U00010000-\U0010ffff]")
_PLAIN_DECODER: Final = json.JSONDecoder(
    parse_int=_safe_integer, parse_float=_not_plain, parse_constant=_not_plain
)
