"""Canonical JSON (RFC 8785), which digests and signatures are computed over."""

import hashlib
from typing import Any, TypeAlias

import rfc8785

JsonObject: TypeAlias = dict[str, Any]


def canonical(value: Any) -> bytes:
    """Raises ValueError for what has no canonical form: NaN, a lone surrogate, an integer past 2**53."""
    return rfc8785.dumps(value)


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()
