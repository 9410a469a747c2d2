"""The terms in which a client is described."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from melra.clients.formats.document import Syntax
from melra.clients.values import Keys


@dataclass(frozen=True)
class IfPresent:
    """A folder that counts only if it exists."""

    folder: str


@dataclass(frozen=True)
class NamedIn:
    """The folder whose path is written in a file."""

    file: str


@dataclass(frozen=True)
class Place:
    """Where a file is. A folder starts with `~`, `.` (the workspace) or a `$VARIABLE`, which must be set."""

    # The first that applies.
    folders: tuple[str | IfPresent | NamedIn, ...]
    # The first that exists, or else the first.
    names: tuple[str, ...]
    syntax: Syntax = "json"
    # Names the file itself, and wins.
    variable: str | None = None

    @property
    def in_project(self) -> bool:
        return str(self.folders[0]).startswith(".")


@dataclass(frozen=True)
class Setting:
    keys: Keys
    value: Any
    # `set` replaces a value of the user's, `offer` gives way to one, and `include` adds items to a list.
    how: Literal["set", "offer", "include"] = "set"


@dataclass(frozen=True)
class Shape:
    """How an entry is spelt."""

    keys: Keys = ("mcpServers", "melra")
    command: str = "command"
    # None if the arguments follow the program in one list.
    args: str | None = "args"
    env: str = "env"
    required: Mapping[str, Any] = field(default_factory=dict)
    # Written unless the user has chosen otherwise.
    offered: Mapping[str, Any] = field(default_factory=dict)
    # What the file needs besides the entry.
    preamble: tuple[Setting, ...] = ()


@dataclass(frozen=True)
class BuiltinTools:
    """What turns off a client's own shell and edit tools."""

    settings: tuple[Setting, ...]
    # None for the file that holds the entry.
    place: Place | None = None
    # The table that the settings are in, if its keys are patterns and the last match wins.
    ordered_rules: Keys = ()


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    # None if there is no file that setup could write.
    place: Place | None
    shape: Shape = field(default_factory=Shape)
    # Signs that it is installed, besides its file: programs on PATH, and folders.
    programs: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    # If not, the entry names the workspace.
    starts_in_project: bool = True
    # Variables that its servers would lack, which the entry carries from the user's shell.
    carries: tuple[str, ...] = ()
    # Whether it may replace `${NAME}` and the like in values.
    expands: bool = True
    builtin_tools: BuiltinTools | None = None
    # What the user does next.
    next_step: str = "Restart it, and look for melra among its MCP servers."
