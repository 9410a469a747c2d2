"""What setup did to each file, kept in MELRA's home so that it can be taken back."""

import difflib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from melra.clients import files
from melra.clients.formats.document import Syntax
from melra.clients.steps import Step
from melra.contract.errors import MelraError


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Layout:
    """Restores what taking steps back cannot, such as the spelling of a value or the space inside `{ }`.

    It holds just the lines that differ, so the rest of the file, and its secrets, are not copied.
    """

    applies_to: str = ""
    # Each is a range of lines, and the text that was there.
    hunks: tuple[tuple[int, int, str], ...] = ()

    @classmethod
    def between(cls, text: str, original: str) -> Self:
        lines, originals = text.splitlines(keepends=True), original.splitlines(keepends=True)
        codes = difflib.SequenceMatcher(None, lines, originals).get_opcodes()
        hunks = ((start, end, "".join(originals[a:b])) for tag, start, end, a, b in codes if tag != "equal")
        return cls(digest(ascii(text).encode()), tuple(hunks))

    def restore(self, text: str) -> str:
        if digest(ascii(text).encode()) != self.applies_to:
            return text
        lines = text.splitlines(keepends=True)
        for start, end, original in reversed(self.hunks):
            lines[start:end] = [original]
        return "".join(lines)


@dataclass(frozen=True)
class Record:
    client: str
    path: Path
    syntax: Syntax
    # Set for a file in a project.
    workspace: Path | None
    steps: tuple[Step, ...] = ()
    layout: Layout = Layout()
    # The digest of the file as setup left it.
    written: str = ""
    made_file: bool = False
    made_folders: tuple[Path, ...] = ()
    backups: tuple[Path, ...] = ()


class Records:
    def __init__(self, home: Path) -> None:
        self._folder = home / "setup"

    def all(self) -> list[Record]:
        found = filter(None, map(_load, self._folder.glob("*.json")))
        return sorted(found, key=lambda record: record.path)

    def of(self, path: Path) -> Record | None:
        return _load(self._file(path))

    def keep(self, path: Path, record: Record | None) -> None:
        if record is None:
            self._file(path).unlink(missing_ok=True)
        else:
            content = json.dumps(asdict(record), indent=2, default=str).encode()
            files.replace(self._file(path), content, new_mode=files.PRIVATE)

    @contextmanager
    def locked(self) -> Iterator[None]:
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _file(self, path: Path) -> Path:
        # The folder may be reached by several spellings. The file may become a link later.
        return self._folder / f"{digest(os.fsencode(files.target_of(path.parent) / path.name))[:32]}.json"


def _load(file: Path) -> Record | None:
    try:
        return TypeAdapter(Record).validate_python(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None
    except ValueError:
        raise MelraError(
            "setup_record_malformed",
            f"{file}, the record of what setup changed in one file, is damaged.",
            "Delete it. What it recorded can then be taken back by hand, or from the .bak file.",
        ) from None
