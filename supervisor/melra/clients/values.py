"""Parsed configuration, read and changed by key path. Nothing is changed in place."""

import json
import re
from collections.abc import Iterator
from typing import Any, Final

Key = str | int
Keys = tuple[Key, ...]
ABSENT: Final[Any] = object()
MAX_DEPTH: Final = 128
# More than a file of the largest size can hold, unless YAML's aliases multiply them.
MAX_VALUES: Final = 4_000_000


def is_within_bounds(data: Any) -> bool:
    """With aliases written out, as every walk here takes them. One may even hold itself."""
    level, count = [data], 0
    for _ in range(MAX_DEPTH):
        if (count := count + sum(map(len, level))) > MAX_VALUES:
            return False
        held = (
            each for holder in level for each in (holder.values() if isinstance(holder, dict) else holder)
        )
        level = [each for each in held if isinstance(each, dict | list | tuple)]
    return not level


def value_at(data: Any, keys: Keys) -> Any:
    for key in keys:
        if isinstance(data, list):
            index = _index(data, key)
            data = data[index] if index < len(data) else ABSENT
        else:
            data = data.get(key, ABSENT) if isinstance(data, dict) else ABSENT
    return data


def with_value(data: Any, keys: Keys, value: Any) -> Any:
    """`ABSENT` takes the key out. The parents must be there."""
    if not keys:
        return value
    changed = with_value(value_at(data, keys[:1]), keys[1:], value)
    if isinstance(data, list):
        index = _index(data, keys[0])
        return [*data[:index], *([] if changed is ABSENT else [changed]), *data[index + 1 :]]
    return {key: each for key, each in {**data, keys[0]: changed}.items() if each is not ABSENT}


def _index(items: list[Any], key: Key) -> int:
    """In a list, a text key means the item with that `name`."""
    if isinstance(key, int):
        return key
    names = [item.get("name") if isinstance(item, dict) else None for item in items]
    return names.index(key) if key in names else len(items)


def same(left: Any, right: Any) -> bool:
    """Unlike `==`, this tells `true` from 1, and finds NaN equal to itself."""
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list):
        return len(left) == len(right) and all(map(same, left, right))
    return bool(left == right or (left != left and right != right))


def differences(old: Any, new: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The values to put, or `ABSENT` to drop, that turn `old` into `new` when applied in this order."""
    if same(old, new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**new, **old}:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), (*keys, key))
    elif isinstance(old, list) and isinstance(new, list):
        items = list(old)
        for index, item in enumerate([*new, ABSENT]):
            while len(items) > len(new) and not same(items[index], item):
                del items[index]
                yield (*keys, index), ABSENT
            yield from differences(value_at(items, (index,)), item, (*keys, index))
    else:
        yield keys, new


def dotted(keys: Keys) -> str:
    """As TOML spells a path, which people can read too."""
    return ".".join(str(key) if re.fullmatch(r"[\w-]+", str(key), re.ASCII) else quoted(key) for key in keys)


def quoted(value: object) -> str:
    """On one line, in a spelling of strings, numbers and lists that JSON, TOML and YAML share."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)
