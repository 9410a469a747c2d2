"""Ways to change the product in memory. Each fails if what it would change is not there."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class StalePatch(Exception):
    """The product has changed, and a patch has not followed."""


def find(target: str) -> tuple[Any, str]:
    """For `module:name` or `module:Class.name`, what holds the name, and the name."""
    module, _, path = target.partition(":")
    *outer, name = path.split(".")
    try:
        holder: Any = importlib.import_module(module)
        for each in outer:
            holder = getattr(holder, each)
        vars(holder)[name]
    except (ImportError, AttributeError, KeyError):
        raise StalePatch(f"{target} no longer exists") from None
    return holder, name


@dataclass(frozen=True)
class Patch:
    """In the supervisor. `change` is given the original, and returns what takes its place."""

    target: str
    change: Callable[[Any], Any]

    def apply(self) -> None:
        holder, name = find(self.target)
        old = getattr(holder, name)
        new = self.change(old)
        setattr(holder, name, new)
        for module in [module for each, module in sys.modules.items() if each.startswith("melra")]:
            if vars(module).get(name) is old:
                setattr(module, name, new)


def returning(target: str, value: object) -> Patch:
    return Patch(target, lambda _: lambda *_, **__: value)


@dataclass(frozen=True)
class ExecutorPatch:
    """In every executor, which is another process, so the replacement is source text."""

    target: str
    source: str

    def apply(self) -> None:
        find(self.target)
        module, _, path = self.target.partition(":")
        line = f"import os, {module}; {module}.{path} = {self.source}; "

        def change(arguments: Callable[..., list[str]]) -> Callable[..., list[str]]:
            def patched(*given: str) -> list[str]:
                *flags, start = arguments(*given)
                before, found, after = start.partition("import melra_executors.")
                if not found:
                    raise StalePatch("an executor no longer starts by importing its entry")
                return [*flags, before + line + found + after]

            return patched

        Patch("melra.sandbox.runtime:python_arguments", change).apply()
