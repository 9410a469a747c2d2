"""Reading YAML 1.2 as the JSON object that it stands for.

ruamel.yaml parses. The values are built here, from its events, so that nothing but JSON can come of a file
and each limit is met before the work that it bounds.
"""

import json
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError

from melra.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from melra.contract.documents import MAX_DEPTH, MAX_DOCUMENT_BYTES, document_text
from melra.contract.errors import MelraError

# The parser is slow, and would take minutes over a file of the largest size that held only short values.
MAX_VALUES: Final = 200_000

_WORDS: Final[dict[str, bool | None]] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# Not with a leading zero: 0644 is one number in YAML 1.1 and another in 1.2, so it stays text.
_DECIMAL: Final = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_PREFIXED: Final = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
# What YAML forbids, and what its versions disagree on as line ends.
_FORBIDDEN: Final = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_ODD_SPACE: Final = re.compile(r"^[ -]*+(\w++:)?[\xa0\u2007\u202f]", re.MULTILINE)
_TEXT_TAGS: Final = ("!", "tag:yaml.org,2002:str")
_MERGE: Final = "<<"
_QUOTE_IT: Final = "If it is meant as text, put it in quotes."


class _Place(NamedTuple):
    line: int
    column: int


class _Fault(Exception):
    def __init__(self, place: _Place, problem: str, fix: str, kind: str = "malformed") -> None:
        self.place, self.problem, self.fix, self.kind = place, problem, fix, kind


class _Value(NamedTuple):
    data: Any
    # About what it would take as JSON, and how deep it would nest, with every alias written out.
    size: int
    depth: int


def parse_yaml_document(data: bytes, *, what: str, source: str) -> JsonObject:
    subject = f"The {what} in {source}"
    # A block of text at the end of a file keeps its line end, whether or not the editor saved one.
    text = document_text(data, what=what, source=source).rstrip("\x1a").removesuffix("\n") + "\n"
    try:
        document = _load(text)
    except _Fault as fault:
        where = f"line {fault.place.line + 1}, column {fault.place.column + 1}"
        cause = f"{subject} has a fault at {where}: {fault.problem}."
        raise MelraError(f"{what}_{fault.kind}", cause, fault.fix) from None
    if not isinstance(document, dict):
        problem = "is empty" if document is None else "is not a mapping"
        raise MelraError(f"{what}_malformed", f"{subject} {problem}.", "Write it as lines of `key: value`.")
    return document


def _load(text: str) -> object:
    if found := _FORBIDDEN.search(text):
        fix = f'Delete it, or write "\\u{ord(found[0]):04x}" in double quotes.'
        raise _Fault(_place_in(text, found.start()), "this is a control character", fix)
    if found := re.search(r"^%YAML(?! +1\.2\s)", text, re.MULTILINE):
        raise _Fault(_place_in(text, found.start()), "only YAML 1.2 is read", "Delete this line.")
    reader = _Reader(iter(YAML(typ="safe", pure=True).parse(text)))
    try:
        with warnings.catch_warnings(action="ignore"):
            return reader.document()
    except MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except (ValueError, OverflowError):
        # The parser's answer to an escape past the end of Unicode.
        raise _Fault(reader.place, "an escape after this names no character", "Correct it.") from None


class _Reader:
    def __init__(self, stream: Iterator[events.Event]) -> None:
        self._stream = stream
        self._anchors: dict[str, _Value] = {}
        self._size = self._count = 0
        self.place = _Place(0, 0)

    def document(self) -> object:
        document = None
        while not isinstance(event := self._next(), events.StreamEndEvent):
            if isinstance(event, events.NodeEvent):
                place, data = self.place, self._value(event, 0).data
                if document is not None and data is not None:
                    raise _Fault(place, "a second document starts here", "Keep one to a file.")
                document = document if data is None else data
        return document

    def _next(self) -> events.Event:
        event = next(self._stream)
        self.place = _Place(event.start_mark.line, event.start_mark.column)
        return event

    def _value(self, event: Any, above: int) -> _Value:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Fault(self.place, "no finished value above has this anchor", _QUOTE_IT)
            return self._counted(self._anchors[event.anchor], above)
        is_scalar = isinstance(event, events.ScalarEvent)
        if event.tag is not None and not (is_scalar and event.tag in _TEXT_TAGS):
            raise _Fault(self.place, "a value that starts with ! is a tag, and none is read", _QUOTE_IT)
        if is_scalar:
            value = self._counted(_Value(self._scalar(event), len(event.value) + 2, 0), above)
        else:
            before = self._size
            self._counted(_Value(None, 2, 1), above)
            read = self._list if isinstance(event, events.SequenceStartEvent) else self._mapping
            data, depth = read(above + 1)
            value = _Value(data, self._size - before, depth + 1)
        if event.anchor is not None:
            self._anchors[event.anchor] = value
        return value

    def _counted(self, value: _Value, above: int) -> _Value:
        self._size, self._count = self._size + value.size, self._count + 1
        if self._count > MAX_VALUES:
            problem = f"it passes the limit of {MAX_VALUES:,} keys and values"
            raise _Fault(self.place, problem, "Make it smaller, or write it as JSON.", "too_large")
        if above + value.depth > MAX_DEPTH:
            problem = f"mappings and lists are nested more than {MAX_DEPTH} levels deep"
            raise _Fault(self.place, problem, "Flatten them, or check the indentation.", "too_deep")
        if self._size > MAX_DOCUMENT_BYTES:
            problem = f"with its aliases written out, it passes the limit of {MAX_DOCUMENT_BYTES:,} bytes"
            raise _Fault(self.place, problem, "Repeat less.", "too_large")
        return value

    def _list(self, above: int) -> tuple[Any, int]:
        items = []
        while not isinstance(event := self._next(), events.SequenceEndEvent):
            items.append(self._value(event, above))
        return [item.data for item in items], max((item.depth for item in items), default=0)

    def _mapping(self, above: int) -> tuple[Any, int]:
        own: JsonObject = {}
        merged: JsonObject = {}
        keys, depth = set[str](), 0
        while not isinstance(event := self._next(), events.MappingEndEvent):
            place = self.place
            if not isinstance(event, events.ScalarEvent):
                fix = "Put a value that starts with {, [ or * in quotes."
                raise _Fault(place, "this would be a key, and is not text", fix)
            self._value(event, above)
            if (key := self._text(event)) in keys:
                problem = f"the key {json.dumps(key[:60])} appears twice in one mapping"
                raise _Fault(place, problem, "Keep only one of the two.")
            keys.add(key)
            value = self._value(self._next(), above)
            depth = max(depth, value.depth)
            if key == _MERGE and event.style is None:
                merged = _merged(value.data, place)
            else:
                own[key] = value.data
        return merged | own, depth

    def _scalar(self, event: events.ScalarEvent) -> object:
        text = self._text(event)
        if event.style is not None or event.tag is not None:
            return text
        if _PREFIXED.fullmatch(text):
            number: float = min(int(text, 0), MAX_SAFE_INTEGER + 1)
        elif _DECIMAL.fullmatch(text):
            number = float(text)
        else:
            return _WORDS.get(text, text)
        if not math.isfinite(number) or abs(number) > MAX_SAFE_INTEGER:
            raise _Fault(self.place, "this is not a number that JSON can hold", _QUOTE_IT)
        return int(number) if number == int(number) else number

    def _text(self, event: events.ScalarEvent) -> str:
        """A pair of escapes is one character, as in JSON."""
        try:
            return str(event.value).encode("utf-16-le", "surrogatepass").decode("utf-16-le")
        except UnicodeDecodeError:
            fix = r"Write the character itself, not a \u escape."
            raise _Fault(self.place, "this text has half of a surrogate pair", fix) from None


def _merged(data: object, place: _Place) -> JsonObject:
    merged: JsonObject = {}
    for source in reversed(data if isinstance(data, list) else [data]):
        if not isinstance(source, dict):
            raise _Fault(place, f"{_MERGE} merges only mappings", "Give it an alias of one.")
        merged |= source
    return merged


def _syntax_fault(error: MarkedYAMLError, text: str) -> _Fault:
    # Pasted from a page, it looks right, and stops the parser only lines later.
    if (found := _ODD_SPACE.search(text)) and found.start() <= error.problem_mark.index:
        return _Fault(_place_in(text, found.end() - 1), "this is a no-break space", "Use an ordinary one.")
    mark = error.problem_mark
    fix = "Check the indentation there, and put quotes around text that has `: ` or starts with a sign."
    if "escape" in str(error.problem):
        fix = r"Write each backslash as \\, or use single quotes."
    elif error.context_mark and "quoted scalar" in (error.context or ""):
        mark, fix = error.context_mark, "Close the quotes."
    elif error.context_mark and "simple key" in (error.context or ""):
        mark = error.context_mark
    elif text[mark.index : mark.index + 1] == "\t":
        fix = "Use spaces in place of tabs."
    elif text.startswith("```", mark.index):
        fix = "Remove the Markdown code fence around the YAML."
    return _Fault(_Place(mark.line, mark.column), str(error.problem)[:200], fix)


def _place_in(text: str, index: int) -> _Place:
    return _Place(text.count("\n", 0, index), index - text.rfind("\n", 0, index) - 1)
