"""What each language's drafter looks through, and what it gives back."""

import os
import stat
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from melra.contract.documents import decode_text

_MAX_BYTES = 8 << 20
_MAX_WALKED = 20_000
_NOT_ITS_OWN = ("node_modules", "vendor", "target", "venv", "build", "dist", "third_party", "__pycache__")


class NotReady(Exception):
    """What to do before this project can have a gate."""


@dataclass
class Part:
    """One project's tables. A check's key is its folder."""

    checks: dict[str, dict[str, object]]
    remark: str
    bootstrap: dict[str, object] | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Folder:
    """It follows no link, as the gate follows none."""

    top: Path
    path: str = "."

    def within(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.path, name))

    def below(self, name: str) -> "Folder":
        return Folder(self.top, self.within(name))

    def _mode(self, name: str) -> int:
        path = Path(os.path.normpath(self.top / self.within(name)))
        with suppress(OSError, ValueError):
            if path.is_relative_to(self.top) and Path(os.path.realpath(path)) == path:
                return path.lstat().st_mode
        return 0

    def has(self, *names: str) -> bool:
        return any(stat.S_ISREG(self._mode(name)) for name in names)

    def has_folder(self, name: str) -> bool:
        return stat.S_ISDIR(self._mode(name))

    def names(self) -> list[str]:
        with suppress(OSError):
            if self.has_folder("."):
                return sorted(filter(str.isprintable, os.listdir(self.top / self.path)))
        return []

    def folders(self) -> list["Folder"]:
        own = (name for name in self.names() if not name.startswith(".") and name not in _NOT_ITS_OWN)
        return [self.below(name) for name in own if self.has_folder(name)]

    def files(self) -> list[str]:
        """From here, the nearest first."""

        def walk() -> Iterator[str]:
            waiting = [self]
            for folder in waiting:
                waiting += [each for each in folder.folders() if not each.has("pyvenv.cfg")]
                yield from (os.path.relpath(folder.within(name), self.path) for name in folder.names())

        return list(islice(walk(), _MAX_WALKED))

    def text(self, name: str) -> str:
        if not self.has(name):
            return ""
        try:
            with (self.top / self.within(name)).open("rb") as file:
                data = file.read(_MAX_BYTES)
        except OSError as error:
            raise NotReady(f"{self.within(name)} cannot be read ({error.strerror}).") from None
        try:
            return decode_text(data)
        except UnicodeDecodeError:
            return data.decode("latin-1")

    def toml(self, name: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(name))
        except (ValueError, RecursionError):
            raise NotReady(f"{self.within(name)} is not TOML. Correct it.") from None


def table(value: object, *keys: str) -> dict[str, Any]:
    """The table at these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
