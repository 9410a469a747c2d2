"""The Python that executors run on, and their code."""

import importlib.util
import io
import marshal
import os
import pkgutil
import sys
import zipfile
from functools import cache
from importlib.abc import InspectLoader
from typing import cast

# Of bytecode that is not to be checked against its source (PEP 552).
_HEADER = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


def interpreter() -> str:
    """The real program behind any virtual environment, whose packages executors do not need."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def python_arguments(code_path: str, entry: str) -> list[str]:
    start = f"import sys; sys.path.insert(0, {code_path!r}); import melra_executors.{entry} as m; m.main()"
    return ["-I", "-S", "-B", "-X", "utf8", "-c", start]


@cache
def executor_code(
    *, with_h11: bool = False, with_source: bool = False, besides: tuple[str, ...] = ()
) -> bytes:
    """The executors as a zip of bytecode.

    A sandbox gets a copy and no mount, so it never compiles anything, and a later edit to the
    installed files cannot change what a running supervisor executes.

    Another version of Python passes over the bytecode, and needs the source.
    """
    modules = {}
    for package in ("melra_executors", *["h11"] * with_h11, *besides):
        folder = package.replace(".", "/")
        modules[f"{folder}/__init__.pyc"] = package
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
            if not module.ispkg:
                modules[f"{folder}/{module.name}.pyc"] = f"{package}.{module.name}"
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as bundle:
        for member, name in modules.items():
            spec = importlib.util.find_spec(name)
            loader = cast(InspectLoader, spec and spec.loader)
            bundle.writestr(zipfile.ZipInfo(member), _HEADER + marshal.dumps(loader.get_code(name)))
            if with_source:
                bundle.writestr(zipfile.ZipInfo(member.removesuffix("c")), loader.get_source(name) or "")
    return archive.getvalue()
