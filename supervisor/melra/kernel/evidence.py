"""Weigh a request's predicates against its result, and against the world."""

from collections.abc import Sequence

from melra.contract.canonical import JsonObject
from melra.contract.evidence import (
    EvidenceItem,
    ExitCode,
    FileHash,
    FilePredicate,
    PageContains,
    Predicate,
    ResultContains,
    ResultEquals,
    ResultPredicate,
    UrlMatches,
)
from melra.contract.globs import glob_matches
from melra.workspace.verifier import Verifier
from melra_executors.changes import Change

_MISSING = object()


async def gather_evidence(
    verifier: Verifier, predicates: Sequence[Predicate], output: JsonObject, changes: Sequence[Change] = ()
) -> list[EvidenceItem]:
    on_files = [predicate for predicate in predicates if isinstance(predicate, FilePredicate)]
    seen, landed = await verifier.check(on_files, changes)
    observed = iter(seen)
    items = [
        next(observed) if isinstance(each, FilePredicate) else judge_result(each, output)
        for each in predicates
    ]
    # Changes are always checked. Where the predicates cover them all, a pass would say nothing new.
    named = {predicate.path for predicate in on_files}
    hashed = {predicate.path for predicate in on_files if isinstance(predicate, FileHash)}
    covered = all(path in (hashed if old else named) for path, old, new in changes if new and new.sha256)
    if landed and not (landed.passed and on_files and covered):
        items.append(landed)
    return items


def judge_result(predicate: ResultPredicate, output: JsonObject) -> EvidenceItem:
    match predicate:
        case ResultEquals(path=path, value=expected):
            passed = _same(_value_at(output, path), expected)
            summary = f"{path} {'has' if passed else 'does not have'} the expected value"
        case ResultContains(path=path, value=text) | PageContains(text=text, path=path):
            passed = isinstance(found := _value_at(output, path), str) and text in found
            summary = f"{path} {'contains' if passed else 'does not contain'} the expected text"
        case ExitCode(value=code):
            passed = _same(output.get("exitCode"), code)
            summary = f"exit code is {output.get('exitCode')}" + ("" if passed else f", not {code}")
        case UrlMatches(pattern=pattern):
            passed = isinstance(url := output.get("url"), str) and glob_matches(pattern, url)
            summary = f"url {'fits' if passed else 'does not fit'} the pattern"
    return EvidenceItem(type=predicate.type, passed=passed, summary=summary, strength="execution")


def own_word(kind: str, *, passed: bool, summary: str) -> EvidenceItem:
    return EvidenceItem(type=kind, passed=passed, summary=summary, strength="execution")


def _value_at(value: object, path: str) -> object:
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step, _MISSING)
        elif isinstance(value, list) and step.isascii() and step.isdigit() and int(step) < len(value):
            value = value[int(step)]
        else:
            return _MISSING
    return value


def _same(found: object, expected: object) -> bool:
    # To Python, True == 1. To JSON they differ, while 1 and 1.0 do not.
    return isinstance(found, bool) == isinstance(expected, bool) and found == expected
