"""Applying settings to parsed configuration, in steps that can each be taken back."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from melra.clients.model import Setting
from melra.clients.values import ABSENT, Keys, dotted, same, value_at, with_value


@dataclass(frozen=True)
class Step:
    # `entry` made MELRA's entry, `set` wrote a value or an empty parent, and `include` added a list's item.
    kind: Literal["entry", "set", "include"]
    keys: Keys
    value: Any
    # What it replaced: no item, or one.
    replaced: tuple[Any, ...] = ()


class WrongShape(Exception):
    """A value is not of the kind that a setting can go into."""


def apply(
    data: Any, settings: Iterable[Setting], earlier: Sequence[Step], entry: Keys
) -> tuple[Any, list[Step]]:
    """The new data, and all steps so far. `entry` is where MELRA's entry goes."""
    steps = list(earlier)

    def write(keys: Keys, value: Any) -> None:
        nonlocal data
        old = value_at(data, keys)
        if old is not ABSENT and not _can_be_recorded(old):
            raise WrongShape(f"`{dotted(keys)}` holds a value that could not be put back, such as a date")
        steps.append(Step("entry" if keys == entry else "set", keys, value, () if old is ABSENT else (old,)))
        data = with_value(data, keys, value)

    def make(keys: Keys, empty: Any) -> None:
        old = value_at(data, keys)
        if old is ABSENT or old is None:
            write(keys, {"name": keys[-1]} if isinstance(value_at(data, keys[:-1]), list) else empty)
        elif type(old) is not type(empty) and keys not in lists:
            raise WrongShape(f"`{dotted(keys)}` is not {'a list' if empty == [] else 'a table of keys'}")

    lists: set[Keys] = set()
    for setting in settings:
        keys = setting.keys
        for length in range(1, len(keys)):
            make(keys[:length], {})
        old = value_at(data, keys)
        if setting.how == "include":
            make(keys, [])
            lists.add(keys)
            for item in setting.value:
                if item not in (items := value_at(data, keys)):
                    steps.append(Step("include", keys, item))
                    data = with_value(data, keys, [*items, item])
        elif not same(old, setting.value):
            is_ours = any(step.keys == keys and same(step.value, old) for step in steps)
            if setting.how == "set" or old is ABSENT or is_ours:
                write(keys, setting.value)
    return data, steps


def _can_be_recorded(value: Any) -> bool:
    """Steps are kept as JSON, which has no dates, and no keys but text."""
    return same(json.loads(json.dumps(value, default=str, skipkeys=True)), value)


def take_back(data: Any, steps: Sequence[Step]) -> Any:
    """A value that the user has changed since is theirs, and stays. An entry that setup made goes whole."""
    for step in reversed(steps):
        now = value_at(data, step.keys)
        if step.kind == "include":
            if isinstance(now, list) and step.value in now:
                data = with_value(data, (*step.keys, now.index(step.value)), ABSENT)
        elif now is not ABSENT and (step.kind == "entry" or same(now, step.value)):
            data = with_value(data, step.keys, step.replaced[0] if step.replaced else ABSENT)
    return data
