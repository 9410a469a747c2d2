"""YAML. ruamel.yaml says what a text means, and its events say where each value lies."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from melra.clients.formats import spans
from melra.clients.formats.spans import Malformed, Member, Node, Uneditable
from melra.clients.values import Key, Keys, dotted, quoted

_COMMA = re.compile(r"(?:\s++|#[^\r\n]*+)*,")
_EXPLICIT_KEY = re.compile(r"\? +$")
_COLON = re.compile(r""""(?:[^"\\]|\\.)*"\s*:|'[^']*+'\s*:|.*?:(?!\S)""")


class YamlText:
    def parse(self, text: str) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                data = YAML(typ="safe", pure=True).load(text)
        except MarkedYAMLError as error:
            # The rest of such a message quotes values, which may be secrets.
            problem = str(error.problem).partition(" with value ")[0]
            raise Malformed(error.problem_mark.line + 1, problem) from None
        except ReaderError as error:
            line = spans.line_number(text, error.position)
            raise Malformed(line, "there is a character that YAML does not allow") from None
        except Exception as error:
            # The library lets out whatever building a value raised, such as a KeyError for `!!bool x`.
            raise ValueError from error
        return {} if data is None else data

    def put(self, text: str, keys: Keys, value: Any) -> str:
        root = _tree(text)
        if root.members is None:
            return spans.append_lines(text, _block(keys[0], value, "  "))
        parent, member = spans.descend(root, keys)
        unit = _indent_unit(text, root)
        if member is not None:
            return _replace(text, parent, member, value, unit)
        if not parent.bracketed and parent.members:
            indent = _column(text, parent.members[0].start)
            return spans.add_lines(
                text, parent.end, [indent + line for line in _block(keys[-1], value, unit)]
            )
        if not parent.members and len(keys) > 1 and isinstance(keys[-1], str):
            # `{}` stood for "none yet", and is no wish for brackets.
            return self.put(text, keys[:-1], {keys[-1]: value})
        new = quoted(value) if isinstance(keys[-1], int) else f"{quoted(keys[-1])}: {quoted(value)}"
        return spans.add_between_brackets(text, parent, [new], new)

    def drop(self, text: str, keys: Keys) -> str:
        parent, member = spans.descend(_tree(text), keys)
        if member is None:
            raise Uneditable
        if parent.bracketed:
            return spans.drop_between_brackets(text, parent, member)
        if parent.members == [member] and len(keys) > 1:
            return self.put(text, keys[:-1], [] if isinstance(keys[-1], int) else {})
        return spans.delete_lines(text, member.start, member.value.end)


def _replace(text: str, parent: Node, member: Member, value: Any, unit: str) -> str:
    old = member.value
    if parent.bracketed or isinstance(member.key, int):
        return spans.splice(text, old.start, old.end, quoted(value))
    if not (colon := _COLON.match(text, member.start)):
        raise Uneditable
    head, *below = _block(member.key, value, unit)
    scalar = "" if value is None else head.removeprefix(f"{dotted((member.key,))}:")
    if not old.bracketed:
        return spans.splice(spans.delete_lines(text, old.start, old.end), colon.end(), colon.end(), scalar)
    if scalar and old.start < old.end:
        return spans.splice(text, old.start, old.end, scalar.lstrip())
    text = spans.splice(text, colon.end(), max(old.end, colon.end()), scalar)
    return spans.add_lines(text, colon.end(), [_column(text, member.start) + line for line in below])


def _block(key: Key, value: Any, unit: str) -> list[str]:
    if isinstance(value, dict):
        below = [line for name, each in value.items() for line in _block(name, each, unit)]
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        below = [line for index, item in enumerate(value) for line in _block(index, item, unit)]
    else:
        below = []
    if isinstance(key, int):
        first, *rest = below or [quoted(value)]
        return [f"- {first}", *(f"  {line}" for line in rest)]
    label = f"{dotted((key,))}:"
    return [label, *(unit + line for line in below)] if below else [f"{label} {quoted(value)}"]


def _column(text: str, position: int) -> str:
    return " " * (position - spans.line_start(text, position))


def _indent_unit(text: str, root: Node) -> str:
    nested = (each for each in root.members or () if not each.value.bracketed)
    steps = (_column(text, each.value.start)[len(_column(text, each.start)) :] for each in nested)
    return next(filter(None, steps), "  ")


def _tree(text: str) -> Node:
    stream = iter(YAML(typ="safe", pure=True).parse(text))
    first = next((event for event in stream if isinstance(event, events.NodeEvent)), None)
    return _node(text, first, stream) if first else Node(0, 0)


def _node(text: str, event: Any, stream: Iterator[Any]) -> Node:
    start, end = event.start_mark.index, event.end_mark.index
    if not isinstance(event, events.CollectionStartEvent):
        # A block scalar takes in its last line end.
        return Node(start, spans.previous_line_end(text, end) if text[start:end].endswith("\n") else end)
    members: list[Member] = []
    while not isinstance(inner := next(stream), events.CollectionEndEvent):
        first = _node(text, inner, stream)
        if isinstance(event, events.MappingStartEvent):
            value = _node(text, next(stream), stream)
            if value.start == value.end and (colon := _COLON.match(text, first.start)):
                # An empty value is marked where the next one begins, which may be lines away.
                value = Node(colon.end(), colon.end())
            explicit = _EXPLICIT_KEY.search(text, spans.line_start(text, first.start), first.start)
            member = Member(getattr(inner, "value", ""), explicit.start() if explicit else first.start, value)
        else:
            member = Member(
                len(members), first.start if event.flow_style else text.rfind("-", 0, first.start), first
            )
        if event.flow_style and (comma := _COMMA.match(text, member.value.end)):
            member.comma = comma.end() - 1
        members.append(member)
    if event.flow_style:
        # The start is that of the bracket, after any anchor or tag.
        return Node(end - 1, inner.end_mark.index, members)
    return Node(members[0].start, members[-1].value.end, members, bracketed=False)
