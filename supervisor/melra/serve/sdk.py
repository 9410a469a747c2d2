"""Load only as much of the MCP SDK as a server uses. The whole takes as long as all the rest of a start."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import cast

from pydantic import BaseModel

# Their `__init__` only gathers names, for which it loads a client, an HTTP library and a second server.
_GATHERING = ("mcp", "mcp.server")


def load_sdk() -> None:
    """Call this before importing what imports the SDK. It is for MELRA's own processes alone."""
    if "mcp" in sys.modules:
        return
    try:
        # The SDK's event streams patch uvicorn if they find it, and MELRA has a web server of its own.
        with _models_built_when_used(), _as_if_missing("uvicorn"):
            for package in _GATHERING:
                _gather_when_asked(package)
            import_module("mcp.server.lowlevel")
    except Exception:
        # Another release may need to be loaded in its own order, which the next import does.
        for name in [name for name in sys.modules if name.partition(".")[0] == "mcp"]:
            del sys.modules[name]


@contextmanager
def _models_built_when_used() -> Iterator[None]:
    # A model copies its base's settings as it is defined, so no later one is affected.
    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]


@contextmanager
def _as_if_missing(name: str) -> Iterator[None]:
    sys.modules.setdefault(name, cast(ModuleType, None))
    try:
        yield
    finally:
        if sys.modules[name] is None:
            del sys.modules[name]


def _gather_when_asked(name: str) -> None:
    """Make a package whose modules can be imported, and whose `__init__` runs when a name is missed."""
    spec = cast(ModuleSpec, find_spec(name))
    package = sys.modules[name] = module_from_spec(spec)

    def gathered(attribute: str) -> object:
        del package.__getattr__
        cast(Loader, spec.loader).exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = gathered
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)
