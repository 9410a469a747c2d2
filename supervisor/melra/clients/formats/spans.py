"""Where values lie in a text, and the splices that all formats share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from melra.clients.values import Key, Keys
from melra.contract.visible import visible

_LINE_END = re.compile(r"\r\n|\n|\r")


class Malformed(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {visible(problem)}")


class Uneditable(Exception):
    """The text is valid, but the value is spelt in a way that cannot be changed alone."""


@dataclass
class Node:
    start: int
    end: int
    # None for a scalar.
    members: "list[Member] | None" = None
    bracketed: bool = True


@dataclass
class Member:
    key: Key
    start: int
    value: Node
    # Where the comma after it is, if it has one.
    comma: int | None = None


def descend(root: Node, keys: Keys) -> tuple[Node, Member | None]:
    """The collection that holds the last key, and that key's member if it is there."""
    if root.members is None:
        raise Uneditable
    # Of two members with one key, the last counts.
    member = next((each for each in reversed(root.members) if each.key == keys[0]), None)
    if len(keys) == 1:
        return root, member
    if member is None:
        raise Uneditable
    return descend(member.value, keys[1:])


def splice(text: str, start: int, end: int, new: str = "") -> str:
    return text[:start] + new + text[end:]


def newline_of(text: str) -> str:
    ends = _LINE_END.findall(text)
    return max(("\n", "\r\n", "\r"), key=ends.count)


def line_number(text: str, position: int) -> int:
    return len(_LINE_END.findall(text, 0, position)) + 1


def line_start(text: str, position: int) -> int:
    return max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1


def line_end(text: str, position: int) -> int:
    found = _LINE_END.search(text, position)
    return found.start() if found else len(text)


def previous_line_end(text: str, position: int) -> int:
    start = line_start(text, position)
    return max(0, start - (2 if text.endswith("\r\n", 0, start) else 1))


def indent_at(text: str, position: int) -> str:
    line = text[line_start(text, position) : line_end(text, position)]
    return line[: len(line) - len(line.lstrip(" \t"))]


def begins_line(text: str, position: int) -> bool:
    return not text[line_start(text, position) : position].strip()


def add_lines(text: str, position: int, lines: Sequence[str]) -> str:
    """After the line that `position` is on. A text that had no final line end gets none."""
    end, newline = line_end(text, position), newline_of(text)
    return splice(text, end, end, "".join(newline + line for line in lines))


def append_lines(text: str, lines: Sequence[str]) -> str:
    if not text:
        return "".join(f"{line}\n" for line in lines)
    return add_lines(text, previous_line_end(text, len(text)) if text[-1] in "\r\n" else len(text), lines)


def delete_lines(text: str, start: int, end: int) -> str:
    """The inverse of `add_lines`."""
    end = line_end(text, end)
    if line_start(text, start) == 0:
        return text[end:].removeprefix("\r").removeprefix("\n")
    return splice(text, previous_line_end(text, start), end)


def add_between_brackets(text: str, node: Node, lines: Sequence[str], one_line: str) -> str:
    """Add a last member, laid out like the one before it, with a trailing comma if that has one."""
    if not node.members:
        return splice(text, node.start + 1, node.start + 1, one_line)
    last = node.members[-1]
    if not begins_line(text, last.start):
        return splice(text, last.value.end, last.value.end, f", {one_line}")
    indent, newline = indent_at(text, last.start), newline_of(text)
    added = "".join(newline + indent + line for line in lines)
    position = end_of_content(text, node)
    if last.comma is not None:
        return splice(text, position, position, f"{added},")
    return splice(splice(text, position, position, added), last.value.end, last.value.end, ",")


def end_of_content(text: str, node: Node) -> int:
    """Before the closing bracket, and after any comment, which so stays with the line that it is about."""
    content = len(text[: node.end - 1].rstrip())
    end = line_end(text, content)
    return end if end < node.end else content


def drop_between_brackets(text: str, node: Node, member: Member) -> str:
    """The inverse of `add_between_brackets`. Comments around the member stay."""
    members = node.members or []
    before = members[: members.index(member)]
    start, end, length = member.start, member.value.end, len(text)
    if member.comma is not None:
        text = splice(text, member.comma, member.comma + 1)
    rest = text[end : line_end(text, end)].strip()
    if begins_line(text, start) and rest[:1] in ("", "}", "]"):
        start = previous_line_end(text, start)
    elif before and not begins_line(text, start):
        start = len(text[:start].rstrip(" \t"))
    else:
        end = len(text) - len(text[end:].lstrip(" \t"))
    text = splice(text, start, end)
    if member.comma is None and before and (comma := before[-1].comma) is not None:
        text = splice(text, comma, comma + 1)
    closing = node.end - 1 - (length - len(text))
    return text if text[node.start + 1 : closing].strip() else splice(text, node.start + 1, closing)
