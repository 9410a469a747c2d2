"""Statements with `?`, as the text of one message. Those that recur are prepared, since planning is slow."""

import base64
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

Statement = tuple[str, Sequence[Any]]

_PREPARABLE = ("SELECT", "INSERT", "UPDATE", "DELETE")
# Some statements differ with the length of a list, and so are without number.
_MAX_PREPARED = 300
_MAX_PREPARED_CHARS = 1000
_TYPES = {int: b"int8", bool: b"int8", float: b"float8", bytes: b"bytea", bytearray: b"bytea"}


class Speller:
    """For one connection, which must be closed if a message of its making fails."""

    def __init__(self, escaped: Callable[[bytes], bytes]) -> None:
        self._escaped = escaped
        # By the statement and its parameters' types: its name, or nothing if it has come only once.
        self._prepared: dict[tuple[object, ...], bytes] = {}

    def message(self, statements: Sequence[Statement]) -> bytes:
        return b";".join([self._spelt(*statement) for statement in statements])

    def _spelt(self, sql: str, parameters: Sequence[Any]) -> bytes:
        literals, key = list(map(self._literal, parameters)), (sql, *map(type, parameters))
        if name := self._prepared.get(key):
            return _execution(name, literals)
        if name is None:
            is_worth_it = sql.startswith(_PREPARABLE) and len(sql) <= _MAX_PREPARED_CHARS
            if is_worth_it and len(self._prepared) < _MAX_PREPARED:
                self._prepared[key] = b""
            return _filled(sql, literals)
        name = self._prepared[key] = b"s%d" % list(self._prepared).index(key)
        types = [_TYPES.get(type(each), b"unknown" if each is None else b"text") for each in parameters]
        body = _filled(sql, [b"$%d" % number for number in range(1, len(types) + 1)])
        return b"PREPARE %b%b AS %b;%b" % (name, _listed(types), body, _execution(name, literals))

    def _literal(self, value: object) -> bytes:
        if isinstance(value, str):
            # PostgreSQL's text cannot hold a NUL, and libpq would cut the string there.
            return self._escaped(value.replace("\0", "\ufffd").encode())
        if value is None:
            return b"NULL"
        if isinstance(value, int):
            return b"(%d)" % value
        if isinstance(value, float):
            return b"'%r'::float8" % value
        if isinstance(value, bytes | bytearray):
            return b"decode('%b', 'base64')" % base64.b64encode(value)
        raise TypeError(f"{type(value).__name__} has no SQL literal")


def _execution(name: bytes, literals: list[bytes]) -> bytes:
    return b"EXECUTE %b%b" % (name, _listed(literals))


def _listed(items: list[bytes]) -> bytes:
    return b"(%b)" % b",".join(items) if items else b""


def _filled(sql: str, values: list[bytes]) -> bytes:
    first, *rest = _pieces(sql)
    return first + b"".join([value + piece for value, piece in zip(values, rest, strict=True)])


@lru_cache(512)
def _pieces(sql: str) -> list[bytes]:
    return sql.encode().split(b"?")
