"""TOML. `tomllib` says what a text means, and a scan of the valid text finds where each statement lies."""

import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from typing import Any

from melra.clients.formats import spans
from melra.clients.formats.spans import Malformed, Member, Node, Uneditable
from melra.clients.values import ABSENT, Keys, dotted, quoted, value_at

_GAP = re.compile(r"(?:\s++|#[^\n]*+)*")
_SHORT_STRING = r""""(?:[^"\\]|\\.)*"|'[^']*+'"""
_PART = rf"[ \t]*+(?:[\w-]++|{_SHORT_STRING})[ \t]*+"
_KEY = rf"(?P<key>{_PART}(?:\.{_PART})*)"
_HEADER = re.compile(rf"\[(?P<array>\[)?{_KEY}\]\]?")
_ASSIGNMENT = re.compile(rf"{_KEY}=[ \t]*")
_SCALAR = re.compile(
    rf'''"""(?:[^\\]|\\.)*?"{{3,5}}|\'\'\'.*?'{{3,5}}|{_SHORT_STRING}|[\w:.+-]+(?: \d[\w:.+-]*)?''', re.DOTALL
)
# A schema directive, and comments that a blank line sets apart, are about the whole file.
_PREAMBLE = re.compile(r"(?:#[^\n]*\n)+(?=\r?\n|\Z)|(?:#:[^\n]*\n)*")


@dataclass
class _Statement:
    """A header, or a key with its value. Paths are from the root, with indexes into arrays of tables."""

    path: Keys
    table: Keys
    start: int
    end: int
    value: Node | None


class TomlText:
    def parse(self, text: str) -> Any:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            problem, _, place = str(error).rpartition(" (at ")
            found = re.match(r"line (\d+)", place)
            line = int(found[1]) if found else spans.line_number(text, len(text.rstrip()))
            raise Malformed(line, problem[:1].lower() + problem[1:]) from None

    def put(self, text: str, keys: Keys, value: Any) -> str:
        statements = _scan(text)
        for each in statements:
            if each.value and _under(keys, each.path):
                return _put_inline(text, each.value, keys[len(each.path) :], value)
        if any(_under(each.path, keys) for each in statements):
            raise Uneditable
        if _is_section(value):
            return _add_section(text, statements, keys, _section(keys, value))
        parent = keys[:-1]
        siblings = [each for each in statements if _under(parent, each.table) and _under(each.path, parent)]
        if siblings:
            last = siblings[-1]
            line = f"{spans.indent_at(text, last.start)}{dotted(keys[len(last.table) :])} = {_inline(value)}"
            return spans.add_lines(text, last.end, [line])
        line = f"{dotted(keys[-1:])} = {_inline(value)}"
        if parent:
            return _add_section(text, statements, parent, ["", f"[{dotted(parent)}]", line])
        top = _matched(_PREAMBLE, text, 0).end()
        return spans.splice(text, top, top, line + spans.newline_of(text))

    def drop(self, text: str, keys: Keys) -> str:
        for each in reversed(_scan(text)):
            if _under(each.path, keys):
                above = spans.previous_line_end(text, each.start)
                with_blank_line = each.value is None and spans.begins_line(text, above)
                text = spans.delete_lines(text, above if with_blank_line else each.start, each.end)
            elif each.value and _under(keys, each.path):
                parent, member = spans.descend(each.value, keys[len(each.path) :])
                if member is None:
                    raise Uneditable
                return spans.drop_between_brackets(text, parent, member)
        # A table that had no header of its own has gone with its last key.
        if value_at(self.parse(text), keys[:-1]) is ABSENT:
            return self.put(text, keys[:-1], [] if isinstance(keys[-1], int) else {})
        return text


def _under(path: Keys, prefix: Keys) -> bool:
    return path[: len(prefix)] == prefix


def _put_inline(text: str, node: Node, keys: Keys, value: Any) -> str:
    if keys:
        parent, member = spans.descend(node, keys)
        if member is None:
            new = _inline(value) if isinstance(keys[-1], int) else f"{dotted(keys[-1:])} = {_inline(value)}"
            return spans.add_between_brackets(text, parent, [new], new)
        node = member.value
    return spans.splice(text, node.start, node.end, _inline(value))


def _add_section(text: str, statements: list[_Statement], keys: Keys, lines: list[str]) -> str:
    """After the last section of its nearest kin, or else at the end."""
    for length in range(len(keys) - 1, 0, -1):
        if kin := [each for each in statements if _under(each.table, keys[:length])]:
            return spans.add_lines(text, kin[-1].end, lines)
    return spans.append_lines(text, lines if text else lines[1:])


def _is_section(value: Any) -> bool:
    items = value if isinstance(value, list) and value else [value]
    return all(isinstance(item, dict) for item in items)


def _section(keys: Keys, value: Any) -> list[str]:
    if isinstance(value, list):
        return [line for index, item in enumerate(value) for line in _section((*keys, index), item)]
    name = dotted(tuple(key for key in keys if isinstance(key, str)))
    pairs = [f"{dotted((key,))} = {_inline(each)}" for key, each in value.items() if not _is_section(each)]
    below = [
        line for key, each in value.items() if _is_section(each) for line in _section((*keys, key), each)
    ]
    if isinstance(keys[-1], int):
        return ["", f"[[{name}]]", *pairs, *below]
    return ["", f"[{name}]", *pairs, *below] if pairs or not below else below


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        pairs = ", ".join(f"{dotted((key,))} = {_inline(each)}" for key, each in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else quoted(value)


def _scan(text: str) -> list[_Statement]:
    statements: list[_Statement] = []
    lengths: Counter[Keys] = Counter()
    table: Keys = ()
    at = 0
    while (at := _past_gap(text, at)) < len(text):
        if header := _HEADER.match(text, at):
            table, parts = (), _parts(header["key"])
            for count, part in enumerate(parts, 1):
                table = (*table, part)
                if header["array"] and count == len(parts):
                    lengths[table] += 1
                if lengths[table]:
                    table = (*table, lengths[table] - 1)
            statements.append(_Statement(table, table, at, header.end(), None))
        else:
            assignment = _matched(_ASSIGNMENT, text, at)
            value = _value(text, assignment.end())
            statements.append(_Statement((*table, *_parts(assignment["key"])), table, at, value.end, value))
        at = statements[-1].end
    return statements


def _value(text: str, start: int) -> Node:
    if text[start] not in "[{":
        return Node(start, _matched(_SCALAR, text, start).end())
    members: list[Member] = []
    at = start + 1
    while text[at := _past_gap(text, at)] not in "]}":
        if text[at] == ",":
            members[-1].comma = at
            at += 1
            continue
        if text[start] == "[":
            members.append(Member(len(members), at, _value(text, at)))
        else:
            assignment = _matched(_ASSIGNMENT, text, at)
            members.append(Member(dotted(_parts(assignment["key"])), at, _value(text, assignment.end())))
        at = members[-1].value.end
    return Node(start, at + 1, members)


def _parts(key: str) -> Keys:
    parts: Keys = ()
    nested = tomllib.loads(f"{key} = 0")
    while isinstance(nested, dict):
        [(part, nested)] = nested.items()
        parts = (*parts, part)
    return parts


def _past_gap(text: str, at: int) -> int:
    return _matched(_GAP, text, at).end()


def _matched(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if not (found := pattern.match(text, at)):
        raise Uneditable
    return found
