"""Takes payloads and credentials out of what is stored in the clear.

What goes leaves a marker: the label `github_token` stands for `[REDACTED_GITHUB_TOKEN]`.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, Final

from melra.receipts.secret_patterns import (
    ARGUMENT_RULES,
    CREDENTIAL_FLAG,
    CREDENTIAL_NAME,
    TEXT_RULES,
    USER_AND_PASSWORD,
    USER_FLAGS,
    Rule,
)

REDACTED_FIELD: Final = "[REDACTED_SENSITIVE_FIELD]"
REDACTED_ARGUMENT: Final = "[REDACTED_SENSITIVE_ARG]"
REDACTED_NESTING: Final = "[REDACTED_DEEP_NESTING]"

# Well inside what a chain entry may hold, so that no output can stop its own receipt from being written.
MAX_DEPTH: Final = 64

_SENSITIVE_KEY: Final = re.compile(
    "authorization|proxyauthorization|constraints|content|cookies?|setcookie|env|goal|headers?|pass|secrets"
    f"|stdout|stderr|text|html|elements|values?|input|old|new|pattern|query|idempotencykey|.*{CREDENTIAL_NAME}",
    re.DOTALL,
)
_MAX_CACHED_KEY_CHARS: Final = 100
_RULES_BY_HINT: Final = {
    hint: [rule for rule in TEXT_RULES if hint in rule.hints] for each in TEXT_RULES for hint in each.hints
}


class _Role(Enum):
    SENSITIVE = auto()
    URL = auto()
    ARGUMENTS = auto()


def redact(value: Any) -> tuple[Any, list[str]]:
    """A redacted deep copy of a JSON value, and the sorted labels of what was removed."""
    labels: set[str] = set()
    strings: list[str] = []
    copy = _redact_by_key(value, labels, strings, 0)
    if _holds_a_credential(strings):
        copy = _redact_by_shape(copy, labels)
    return copy, sorted(labels)


def redact_text(text: str) -> str:
    return _apply(TEXT_RULES, text, set())


def _redact_by_key(value: Any, labels: set[str], strings: list[str], depth: int) -> Any:
    """Copies a value, and gathers in `strings` the text in it that may still hold a credential."""
    if isinstance(value, str):
        strings.append(value)
        return value
    if not isinstance(value, (dict, list, tuple)):
        return value
    if depth >= MAX_DEPTH:
        labels.add("deep_nesting")
        return REDACTED_NESTING
    if not isinstance(value, dict):
        return [_redact_by_key(item, labels, strings, depth + 1) for item in value]
    copy = {}
    for key, item in value.items():
        role, holds_a_credential = _cached_study(key) if len(key) <= _MAX_CACHED_KEY_CHARS else _study(key)
        if holds_a_credential:
            strings.append(key)
        if role is not None:
            item = _redact_as(role, item, labels)
        if type(item) is str:
            strings.append(item)
            copy[key] = item
        else:
            copy[key] = _redact_by_key(item, labels, strings, depth + 1)
    return copy


def _role(key: str) -> _Role | None:
    name = key.lower().replace("_", "").replace("-", "").replace(" ", "")
    if _SENSITIVE_KEY.fullmatch(name):
        return _Role.SENSITIVE
    return {"url": _Role.URL, "args": _Role.ARGUMENTS}.get(name)


def _study(key: str) -> tuple[_Role | None, bool]:
    return _role(key), _holds_a_credential([key])


_cached_study: Final = lru_cache(maxsize=4096)(_study)


def _redact_as(role: _Role, value: Any, labels: set[str]) -> Any:
    redacted: Any
    if role is _Role.SENSITIVE:
        label, redacted = "sensitive_field", REDACTED_FIELD
    elif role is _Role.URL and isinstance(value, str):
        label, redacted = "url_query", value.partition("?")[0].partition("#")[0]
    elif role is _Role.ARGUMENTS and isinstance(value, (list, tuple)):
        value = list(value)
        label, redacted = "sensitive_arg", list(map(_redact_argument, ["", *value], value))
    else:
        return value
    if redacted != value:
        labels.add(label)
    return redacted


def _redact_argument(previous: Any, word: Any) -> Any:
    flag = previous if isinstance(previous, str) else ""
    if CREDENTIAL_FLAG.fullmatch(flag):
        return REDACTED_ARGUMENT
    if not isinstance(word, str):
        return word
    rules = (USER_AND_PASSWORD, *ARGUMENT_RULES) if flag in USER_FLAGS else ARGUMENT_RULES
    return _apply(rules, word, set(), REDACTED_ARGUMENT)


def _holds_a_credential(strings: list[str]) -> bool:
    # One look at all the strings together rules out most patterns, usually all of them.
    everything = "\n".join(strings).lower()
    for hint, rules in _RULES_BY_HINT.items():
        if hint in everything:
            suspects = [text for text in strings if hint in text.lower()]
            if any(rule.pattern.search(text) for rule in rules for text in suspects):
                return True
    return False


def _redact_by_shape(value: Any, labels: set[str]) -> Any:
    if isinstance(value, str):
        return _apply(TEXT_RULES, value, labels)
    if isinstance(value, list):
        return [_redact_by_shape(item, labels) for item in value]
    if isinstance(value, dict):
        return {_redact_by_shape(key, labels): _redact_by_shape(item, labels) for key, item in value.items()}
    return value


def _apply(rules: Sequence[Rule], text: str, labels: set[str], marker: str | None = None) -> str:
    lowered = text.lower()
    for rule in rules:
        for hint in rule.hints:
            if hint in lowered:
                context = r"\1" if rule.pattern.groups else ""
                redacted = rule.pattern.sub(context + (marker or f"[REDACTED_{rule.label.upper()}]"), text)
                if redacted != text:
                    labels.add(rule.label)
                    text = redacted
                break
    return text
