"""Which lines of a target's modules its corpus reaches."""

import importlib
import inspect
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from benchmarks.fuzzing.target import Target

Line = tuple[str, int]


def functions_of(module: ModuleType) -> list[FunctionType]:
    values = list(vars(module).values())
    values += [member for each in values if inspect.isclass(each) for member in vars(each).values()]
    bare = (getattr(each, "fget", None) or getattr(each, "__func__", each) for each in values)
    functions = dict.fromkeys(filter(inspect.isfunction, bare))
    return [each for each in functions if each.__code__.co_filename == module.__file__]


def replay(target: Target, corpus: Iterable[bytes]) -> tuple[set[Line], set[Line], Counter[str]]:
    """The lines in the modules' functions, those of them that were not run, and the inputs' outcomes."""
    functions = [each for name in target.modules for each in functions_of(importlib.import_module(name))]
    lines = {line for function in functions for line in _lines(function.__code__)}
    files, missed, outcomes = {file for file, _ in lines}, set(lines), Counter()

    def trace(frame: FrameType, *_: object) -> Any:
        missed.discard((frame.f_code.co_filename, frame.f_lineno))
        return trace if frame.f_code.co_filename in files else None

    sys.settrace(trace)
    try:
        for data in corpus:
            # The run has already reported it.
            with suppress(Exception):
                outcomes[target.check(data)] += 1
    finally:
        sys.settrace(None)
    return lines, missed, outcomes


def _lines(code: CodeType) -> Iterator[Line]:
    yield from (
        (code.co_filename, line) for *_, line in code.co_lines() if line and line != code.co_firstlineno
    )
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _lines(inner)
