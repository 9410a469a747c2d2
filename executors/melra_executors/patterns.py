"""Path patterns in gitignore syntax: the one matcher for hidden, protected, scratch and ignored paths."""

from __future__ import annotations

import re
from collections.abc import Iterable

POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?>(?:\[:[a-z]+:\]|\\.|[^\]])*)\]|.", re.DOTALL)
_IN_BRACKETS = re.compile(r"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_FIXED_NAMES = re.compile(r"(?:(?:[^*?[\\/]|\\[^/])+(?:/|\Z))+")
_NEVER = "(?!)"


class Patterns:
    def __init__(self, lines: Iterable[str], *, ignore_case: bool = False) -> None:
        flags = re.DOTALL | (re.IGNORECASE if ignore_case else 0)
        # Neighbours with one sign share an expression. The last rule wins, so the last run comes first.
        runs: list[tuple[bool, list[tuple[str, bool, bool]]]] = []
        for line in lines:
            if rule := _parse(line):
                if not runs or runs[0][0] != rule[0]:
                    runs.insert(0, (rule[0], []))
                runs[0][1].append(rule[1:])

        def compiled(rules: list[tuple[str, bool, bool]], anchored: bool, folder: bool) -> re.Pattern[str]:
            chosen = [text for text, whole, only in rules if whole == anchored and (folder or not only)]
            return re.compile("|".join(chosen) or _NEVER, flags)

        self._runs = {
            folder: [
                (sign, compiled(rules, False, folder), compiled(rules, True, folder)) for sign, rules in runs
            ]
            for folder in (False, True)
        }

    def __bool__(self) -> bool:
        return bool(self._runs[True])

    def verdict(self, path: str, *, folder: bool) -> bool | None:
        """What the last rule that names this very path says; None if no rule does."""
        name = path.rpartition("/")[2]
        for sign, by_name, by_path in self._runs[folder]:
            if by_name.fullmatch(name) or by_path.fullmatch(path):
                return sign
        return None

    def covers(self, path: str, *, folder: bool) -> bool:
        """Whether the path, or a folder above it, is matched. As in Git, `!` cannot reach into one."""
        end = path.find("/", 1)
        while end > 0:
            if self.verdict(path[:end], folder=True):
                return True
            end = path.find("/", end + 1)
        return bool(self.verdict(path, folder=folder))


def literal(path: str) -> str:
    """The pattern that matches this path and no other."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path)


def fixed_start(line: str) -> str | None:
    """The path with which every match of a pattern begins, if it has one: `ci` for `ci/*.yml`."""
    rule = _parse(line)
    if rule is None or not (rule[0] and rule[2]):
        return None
    match = _FIXED_NAMES.match(line.rstrip(" ").lstrip("/"))
    return match and re.sub(r"\\(.)", r"\1", match[0]).rstrip("/")


def _parse(line: str) -> tuple[bool, str, bool, bool] | None:
    """Sign, expression, whether it is matched against the whole path, and whether only against folders."""
    line = line.rstrip("\r\n")
    bare = line.rstrip(" ")
    if (len(bare) - len(bare.rstrip("\\"))) % 2 and bare != line:
        bare += " "
    if bare.startswith("#"):
        return None
    sign = not bare.startswith("!")
    bare = bare.removeprefix("!")
    folders_only = bare.endswith("/")
    bare = bare.removesuffix("/")
    anchored = "/" in bare
    if not (bare := bare.removeprefix("/")):
        return None
    tokens = _TOKEN.findall(bare)
    return sign, _path_expression(tokens) if anchored else _name_expression(tokens), anchored, folders_only


def _path_expression(tokens: list[str]) -> str:
    segments: list[list[str]] = [[]]
    for token in tokens:
        if token in ("/", "\\/"):
            segments.append([])
        else:
            segments[-1].append(token)
    if not all(segments):
        return _NEVER
    groups: list[list[str]] = [[]]
    for segment in segments:
        if len(segment) > 1 and set(segment) == {"*"}:
            groups.append([])
        else:
            groups[-1].append(_name_expression(segment))
    first, *rest = ("/".join(group) for group in groups)
    if not rest:
        return first
    *middle, last = rest
    # Atomic groups take the earliest fit and never reconsider, which keeps matching linear.
    inner = "".join(f"(?>(?:[^/]+/)*?{group}/)" for group in middle if group)
    return (first and first + "/") + inner + (f"(?:[^/]+/)*{last}" if last else ".+")


def _name_expression(tokens: list[str]) -> str:
    pieces = [""]
    for token in tokens:
        if token == "*":
            pieces.append("")
        elif token == "?":
            pieces[-1] += "[^/]"
        elif token in ("[", "\\"):
            return _NEVER
        else:
            pieces[-1] += _bracket(token[1:-1]) if token[0] == "[" else re.escape(token[-1])
    first, *rest = pieces
    if not rest:
        return first
    return first + "".join(f"(?>[^/]*?{piece})" for piece in rest[:-1] if piece) + "[^/]*" + rest[-1]


def _bracket(body: str) -> str:
    negated = body[0] in "!^"
    members = ""
    for named, low, high in _IN_BRACKETS.findall(body[negated:]):
        if named and named not in POSIX_CLASSES:
            return _NEVER
        members += (
            POSIX_CLASSES[named] if named else re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
        )
    return f"(?!/)[{'^' * negated}{members}]"
