"""Reading the JSON files that people write, whichever editor or shell saved them."""

import codecs
import json
import math
import re
from pathlib import Path
from typing import Final

from melra.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from melra.contract.errors import MelraError

MAX_DOCUMENT_BYTES: Final = 4_000_000
MAX_DEPTH: Final = 32

# UTF-32 comes first, because its little-endian forms begin like those of UTF-16.
_ENCODING_BY_MARK: Final = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Without a mark, the zero bytes of the first character give the encoding away.
_ENCODING_BY_ZEROS: Final = {
    re.compile(rb"[^\0].\0\0", re.DOTALL): "utf-32-le",
    re.compile(rb"\0\0.[^\0]", re.DOTALL): "utf-32-be",
    re.compile(rb"[^\0]\0"): "utf-16-le",
    re.compile(rb"\0[^\0]"): "utf-16-be",
}

# Each scan matches strings first, to step over their contents. Strings and comments match even when
# unclosed, which keeps the scans linear.
_STRING: Final = r'"(?>(?:[^"\\\n]+|\\.)*)"?'
_COMMENTS: Final = re.compile(rf"{_STRING}|(?P<line>//.*)|(?P<block>/\*(?s:.*?)(?:\*/|(?P<unclosed>\Z)))")
_TRAILING_COMMAS: Final = re.compile(rf"{_STRING}|[\[{{]\s*+,|(?P<comma>,)(?=\s*+[\]}}])")
_BRACKETS: Final = re.compile(rf"{_STRING}|(?P<opening>[\[{{])|(?P<closing>[\]}}])")
_VALUES: Final = re.compile(
    rf"(?P<string>{_STRING})(?P<colon>\s*+:)?|(?P<number>NaN|-?Infinity|-?\d[\d.eE+-]*+)|[{{}}]"
)
_SURROGATE: Final = re.compile(r"[\ud800-\udfff]")
_SMART_QUOTE: Final = re.compile(r"[\u2018-\u201f\xab\xbb]")

_SMART_QUOTE_FIX: Final = 'Replace the smart quotes with straight double quotes (").'
# By the text at which the parser stopped.
_SYNTAX_FIXES: Final = {
    _SMART_QUOTE.pattern: _SMART_QUOTE_FIX,
    r"'": 'Replace the single quotes with double quotes (").',
    r"[\xa0\u2007\u202f]": "Replace the no-break space there with an ordinary space.",
    r"[\u200b-\u200f\u2060\ufeff]": "Delete the invisible character there.",
    r"\\|(?<=\\)u": r"Write each backslash in a string as \\.",
    r"`{3}": "Remove the Markdown code fence around the JSON.",
    r"#": "Start a comment with // instead of #.",
    r"(True|False|None)\b": "Write true, false and null in lower case, as JSON spells them.",
    r"\Z": "Close every string and bracket; the file may have been cut short.",
}


class _Refused(json.JSONDecodeError):
    """A fault that `json` lets through or does not explain."""

    def __init__(self, problem: str, text: str, position: int, fix: str) -> None:
        super().__init__(problem, text, position)
        self.fix = fix


class _TooDeep(_Refused):
    pass


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or raise UnicodeDecodeError."""
    for mark, encoding in _ENCODING_BY_MARK.items():
        if data.startswith(mark):
            return data.decode(encoding)
    for zeros, encoding in _ENCODING_BY_ZEROS.items():
        if zeros.match(data):
            return data.decode(encoding)
    return data.decode("utf-8-sig")


def read_document(path: Path, *, what: str) -> JsonObject:
    """Read a JSON object from a file or a pipe. `what` names it in errors and prefixes their codes."""
    return parse_document(read_bounded(path, what=what), what=what, source=str(path))


def read_bounded(path: Path, *, what: str) -> bytes:
    """No more than is needed to tell that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_DOCUMENT_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise MelraError(
            f"{what}_not_found",
            f"There is no {what} file at {path}.",
            "Check the path; a relative one starts from the current directory.",
        ) from None
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise MelraError(
            f"{what}_unreadable",
            f"The {what} at {path} could not be read ({reason}).",
            "Give the path of a file that you have permission to read.",
        ) from None


def document_text(data: bytes, *, what: str, source: str) -> str:
    """Decoded, with no byte order mark, and with one kind of line end."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise MelraError(
            f"{what}_too_large",
            f"The {what} in {source} is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes.",
            "Check that this is the right file, or make it smaller.",
        )
    try:
        return decode_text(data).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise MelraError(
            f"{what}_malformed",
            f"The {what} in {source} is not UTF-8, UTF-16 or UTF-32 text, from byte {error.start + 1} on.",
            "Save it as UTF-8.",
        ) from None


def parse_document(data: bytes, *, what: str, source: str) -> JsonObject:
    """Parse a JSON object that may have comments and trailing commas. `source` says where it came from."""
    subject = f"The {what} in {source}"
    malformed = f"{what}_malformed"
    try:
        # DOS tools end a file with Ctrl-Z.
        text = _blank_extras(document_text(data, what=what, source=source).rstrip("\x1a\n\t "))
        if not text.strip():
            raise MelraError(malformed, f"{subject} is empty.", f"Write the {what} as a JSON object.")
        document = parse_json(text)
    except json.JSONDecodeError as error:
        problem = re.sub(r"( starting)? at$", "", error.msg[0].lower() + error.msg[1:])
        raise MelraError(
            f"{what}_too_deep" if isinstance(error, _TooDeep) else malformed,
            f"{subject} has a fault at line {error.lineno}, column {error.colno}: {problem}.",
            error.fix if isinstance(error, _Refused) else _syntax_fix(error),
        ) from None
    if not isinstance(document, dict):
        raise MelraError(
            malformed, f"{subject} is not a JSON object.", f"Write the {what} as one object, inside {{ }}."
        )
    return document


def parse_json(text: str) -> object:
    """Parse plain JSON that has one meaning and a canonical form, or raise json.JSONDecodeError."""
    _check_depth(text)
    # Syntax goes first, so that the next check sees only valid JSON. `int` would choke on a huge number.
    json.loads(text, parse_int=str)
    _check_values(text)
    return json.loads(text, parse_float=_number)


def _number(text: str) -> int | float:
    # JSON has one kind of number, and some writers spell 5000 as 5000.0.
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= MAX_SAFE_INTEGER else number


def _blank_extras(text: str) -> str:
    """Turn comments and trailing commas into spaces, so that lines and columns stay where they were."""
    without_comments = _COMMENTS.sub(_blank_comment, text)
    return _TRAILING_COMMAS.sub(lambda match: " " if match["comma"] else match[0], without_comments)


def _blank_comment(match: re.Match[str]) -> str:
    if match["unclosed"] is not None:
        raise _Refused("this comment is never closed", match.string, match.start(), "End it with */.")
    if match["line"] or match["block"]:
        return "\n".join(" " * len(line) for line in match[0].split("\n"))
    return match[0]


def _check_depth(text: str) -> None:
    depth = 0
    for match in _BRACKETS.finditer(text):
        if match["opening"]:
            depth += 1
        elif match["closing"]:
            depth -= 1
        if depth > MAX_DEPTH:
            problem = f"objects and lists are nested more than {MAX_DEPTH} levels deep"
            raise _TooDeep(problem, text, match.start(), "Flatten them, or add the missing closing brackets.")


def _check_values(text: str) -> None:
    keys_by_open_object: list[set[str]] = []
    for match in _VALUES.finditer(text):
        if match[0] == "{":
            keys_by_open_object.append(set())
        elif match[0] == "}":
            keys_by_open_object.pop()
        elif match["number"]:
            _check_number(match)
        else:
            _check_string(match, keys_by_open_object[-1] if match["colon"] else set())


def _check_number(match: re.Match[str]) -> None:
    number = float(match[0])
    if not math.isfinite(number) or (match[0].lstrip("-").isdigit() and abs(number) > MAX_SAFE_INTEGER):
        fix = f"Use a finite number between -{MAX_SAFE_INTEGER} and {MAX_SAFE_INTEGER}."
        raise _Refused("this is not a number that JSON can hold", match.string, match.start(), fix)


def _check_string(match: re.Match[str], earlier_keys: set[str]) -> None:
    string = json.loads(match["string"])
    if _SURROGATE.search(string):
        problem = "this string has half of a surrogate pair"
        raise _Refused(problem, match.string, match.start(), r"Write the character itself, not a \u escape.")
    if string in earlier_keys:
        problem = f"the key {json.dumps(string[:60])} appears twice in one object"
        raise _Refused(problem, match.string, match.start(), "Keep only one of the two.")
    earlier_keys.add(string)


def _syntax_fix(error: json.JSONDecodeError) -> str:
    line = error.doc.split("\n")[error.lineno - 1]
    # A smart quote in place of a closing quote stops the parser only further along the line.
    if _SMART_QUOTE.search(line) and re.sub(r"\\.", "", line).count('"') % 2:
        return _SMART_QUOTE_FIX
    for pattern, fix in _SYNTAX_FIXES.items():
        if re.compile(pattern).match(error.doc, error.pos):
            return fix
    return "Correct the JSON there; look for a missing comma, quote or bracket just before it."
