"""JSON with comments and trailing commas, and JSON5. What is added is always plain JSON."""

import json
import re
from typing import Any

from melra.clients.formats import spans
from melra.clients.formats.spans import Malformed, Member, Node
from melra.clients.values import Key, Keys, quoted

# Ctrl-Z is how DOS tools end a file.
_GAP = re.compile(r"(?:[ \t\r\n]++|//[^\r\n]*+|/\*.*?\*/|\x1a\s*\Z)*", re.DOTALL)
_SCALAR = re.compile(r'"(?:[^"\\\r\n]++|\\.)*"|true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?')
_GAP_5 = re.compile(r"(?:[\s\ufeff]++|//[^\r\n]*+|/\*.*?\*/)*", re.DOTALL)
_STRING_5 = re.compile(r"""(["'])((?:(?!\1)[^\\\r\n]|\\\r\n|\\.)*)\1""", re.DOTALL)
_NUMBER_5 = re.compile(r"[+-]?(?:0[xX][\da-fA-F]+|Infinity|NaN|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)")
_NAME_5 = re.compile(r"(?!\d)(?:[\w$]|\\u[\da-fA-F]{4})+")
_ESCAPE_5 = re.compile(r"\\(?:u([\da-fA-F]{4})|x([\da-fA-F]{2})|(\r\n|.))", re.DOTALL)
_ESCAPED_5 = dict(zip("bfnrtv0", "\b\f\n\r\t\v\0", strict=True)) | dict.fromkeys(("\n", "\r", "\r\n"), "")


class JsonText:
    def __init__(self, *, json5: bool) -> None:
        self._json5 = json5

    def parse(self, text: str) -> Any:
        return _Reader(text, self._json5).document()[0]

    def put(self, text: str, keys: Keys, value: Any) -> str:
        root = _Reader(text, self._json5).document()[1]
        if root is None:
            return self.put(spans.append_lines(text, ["{}"]), keys, value)
        parent, member = spans.descend(root, keys)
        unit, newline = _indent_unit(text, root), spans.newline_of(text)
        lines = json.dumps(value, indent=unit, ensure_ascii=False).split("\n")
        if member is not None:
            spread = spans.begins_line(text, member.start)
            new = (newline + spans.indent_at(text, member.start)).join(lines) if spread else quoted(value)
            return spans.splice(text, member.value.start, member.value.end, new)
        label = f"{quoted(keys[-1])}: " if isinstance(keys[-1], str) else ""
        lines[0] = label + lines[0]
        on_one_line = root.members and spans.line_end(text, root.start) >= root.end
        if parent.members or on_one_line:
            return spans.add_between_brackets(text, parent, lines, label + quoted(value))
        indent, position = spans.indent_at(text, parent.start), spans.end_of_content(text, parent)
        added = "".join(newline + indent + unit + line for line in lines)
        if spans.line_end(text, position) < parent.end:
            return spans.splice(text, position, position, added)
        return spans.splice(text, position, parent.end - 1, added + newline + indent)

    def drop(self, text: str, keys: Keys) -> str:
        parent, member = spans.descend(_Reader(text, self._json5).document()[1] or Node(0, 0), keys)
        if member is None:
            raise spans.Uneditable
        return spans.drop_between_brackets(text, parent, member)


def _indent_unit(text: str, root: Node) -> str:
    starts = (each.start for each in root.members or () if spans.begins_line(text, each.start))
    indents = (spans.indent_at(text, at).removeprefix(spans.indent_at(text, root.start)) for at in starts)
    return next(indents, "") or "  "


class _Reader:
    def __init__(self, text: str, json5: bool) -> None:
        self._text = text
        self._json5 = json5
        self._at = 0

    def document(self) -> tuple[Any, Node | None]:
        if not self._peek():
            return {}, None
        found = self._value()
        if self._peek():
            raise self._expected("the end of the file")
        return found

    def _peek(self) -> str:
        self._take(_GAP_5 if self._json5 else _GAP)
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _value(self) -> tuple[Any, Node]:
        opening, start = self._peek(), self._at
        if opening not in ("{", "["):
            return self._scalar("a value"), Node(start, self._at)
        closing = "}" if opening == "{" else "]"
        self._at += 1
        members: list[Member] = []
        values: dict[Key, Any] = {}
        while self._peek() != closing:
            if members and members[-1].comma is None:
                raise self._expected(f"a comma or {closing}")
            member_start = self._at
            key = self._key() if opening == "{" else len(members)
            values[key], node = self._value()
            members.append(Member(key, member_start, node))
            if self._peek() == ",":
                members[-1].comma = self._at
                self._at += 1
        self._at += 1
        return values if opening == "{" else list(values.values()), Node(start, self._at, members)

    def _key(self) -> Key:
        if self._json5 and (name := self._take(_NAME_5)):
            key = _unescaped(name[0])
        elif self._peek() in ('"', "'"):
            key = self._scalar("a key in double quotes")
        else:
            raise self._expected("a key in double quotes")
        if self._peek() != ":":
            raise self._expected("a colon")
        self._at += 1
        return key

    def _scalar(self, wanted: str) -> Any:
        if self._json5 and (string := self._take(_STRING_5)):
            return _unescaped(string[2])
        if self._json5 and (number := self._take(_NUMBER_5)):
            if "x" in number[0].lower():
                return int(number[0], 16)
            return int(number[0]) if number[0].lstrip("+-").isdigit() else float(number[0])
        if not (found := self._take(_SCALAR)):
            raise self._expected(wanted)
        try:
            return json.loads(found[0])
        except json.JSONDecodeError:
            problem = r"this string has a control character, or a backslash that is not written as \\"
            raise Malformed(spans.line_number(self._text, self._at), problem) from None

    def _expected(self, wanted: str) -> Malformed:
        rest = self._text[self._at :]
        found = repr(rest[0]) if rest else "the end of the file"
        if rest.startswith("/*"):
            found = "a comment that is never closed"
        elif rest.startswith('"') and not _SCALAR.match(rest):
            found = "a string that is never closed"
        position = self._at if rest else len(self._text.rstrip())
        return Malformed(spans.line_number(self._text, position), f"expected {wanted}, but found {found}")


def _unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        digits = found[1] or found[2]
        return chr(int(digits, 16)) if digits else _ESCAPED_5.get(found[3], found[3])

    return _ESCAPE_5.sub(character, text)
