"""Finding clients and their files, from an environment and a workspace."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from melra.clients import files
from melra.clients.model import Client, IfPresent, NamedIn, Place
from melra.contract.errors import MelraError


@dataclass(frozen=True)
class Host:
    environment: Mapping[str, str]
    workspace: Path

    @property
    def user_home(self) -> Path:
        return Path(os.path.abspath(self.environment.get("HOME") or Path.home()))

    def file(self, place: Place) -> Path:
        if place.variable and (named := self._folder(f"${place.variable}")):
            return named
        folder = next(filter(None, map(self._folder, place.folders)))
        paths = [folder / name for name in place.names]
        return next(filter(os.path.lexists, paths), paths[0])

    def has(self, client: Client) -> bool:
        if client.place is None:
            return False
        file = self.file(client.place)
        # A project's `.vscode`, or the folder of a file that a variable names, says nothing of the client.
        own_folder = not client.place.in_project and not self.environment.get(client.place.variable or "")
        signs = [file.parent if own_folder else file, *filter(None, map(self._folder, client.folders))]
        return any(map(os.path.exists, signs)) or any(map(self.program, client.programs))

    def program(self, name: str) -> str | None:
        return shutil.which(name, path=self.environment.get("PATH", os.defpath))

    def absolute(self, path: str) -> Path:
        first, _, rest = path.partition("/")
        return self.user_home / rest if first == "~" else Path(os.path.abspath(path))

    def _folder(self, spec: str | IfPresent | NamedIn) -> Path | None:
        if isinstance(spec, IfPresent):
            folder = self.absolute(spec.folder)
            return folder if os.path.isdir(folder) else None
        if isinstance(spec, NamedIn):
            with suppress(MelraError, ValueError):
                named = (files.read(self.absolute(spec.file)) or b"").decode("utf-8-sig").strip()
                return self.absolute(named) if named and "\0" not in named else None
            return None
        first, _, rest = spec.partition("/")
        if not first.startswith("$"):
            return (self.workspace if first == "." else self.user_home) / rest
        value = self.environment.get(first[1:], "")
        # The XDG specification and Goose both ignore a relative path.
        if not value or (first.startswith(("$XDG_", "$GOOSE_")) and not os.path.isabs(value)):
            return None
        return self.absolute(value) / rest
