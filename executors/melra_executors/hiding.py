"""Which paths no effect may see: those that policy names, and those that a `.melraignore` does."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from melra_executors.changes import DIRECTORY, ancestors, child, parent
from melra_executors.failure import Failure
from melra_executors.ignoring import MAX_FILE_BYTES, FolderRules, lines_of
from melra_executors.patterns import Patterns
from melra_executors.repositories import read_or_nothing
from melra_executors.tree import Tree, type_of

IGNORE_FILE = ".melraignore"
# Quotes, and marks that cannot be seen.
_STRAY = "\"'\u201c\u201d\u2018\u2019\u200b\ufeff\x1a"
_WINDOWS_SEPARATOR = re.compile(r"\\(?=[\w.*]|$)")


class Hiding:
    """Good for one look: it reads each `.melraignore` once."""

    def __init__(self, tree: Tree, patterns: Iterable[str]) -> None:
        self._tree = tree
        lines = tuple(patterns)
        # Apart from the files, so that no `!` in the workspace can undo the operator's word.
        self._policy = hiding_patterns(lines, tree.host_path)
        self._files = FolderRules(self._load)
        self._said = "\n".join(lines).lower()
        # The content of each file that has been read.
        self.sources: dict[str, bytes] = {}

    def has_rules_for(self, folder: str) -> bool:
        return bool(self._files.for_folder(folder) or self._policy) and not _is_gits(folder)

    def forget(self, folder: str) -> None:
        self._files.forget(folder)
        self.sources.pop(child(folder, IGNORE_FILE), None)

    def is_outdated(self) -> bool:
        """Whether a file that has been read now says something else."""
        return any(
            read_or_nothing(self._tree, path, MAX_FILE_BYTES) != data for path, data in self.sources.items()
        )

    def mentions(self, name: str) -> bool:
        return f"{name.lower()}/" in self._said

    def hides(self, path: str, *, folder: bool) -> bool:
        """For a path whose own folder is not hidden."""
        above = parent(path)
        return not (_is_gits(above) or self._tree.is_linked(path)) and (
            bool(self._policy.verdict(path, folder=folder))
            or self._files.match(above, path, is_folder=folder)
        )

    def hidden_part(self, path: str, *, folder: bool) -> str | None:
        """The path itself if it is hidden, or the hidden folder that it lies in."""
        for above in reversed(ancestors(path)[:-1]):
            if self.hides(above, folder=True):
                return above
        return path if path != "." and self.hides(path, folder=folder) else None

    def _load(self, folder: str) -> Patterns | None:
        path = child(folder, IGNORE_FILE)
        try:
            # Anyone may make an empty folder, and that must not stop all work.
            if (status := self._tree.status(path)) is None or type_of(status) == DIRECTORY:
                return None
            data = self._tree.read(path, MAX_FILE_BYTES)
        except (OSError, Failure):
            data = None
        if data is None:
            raise Failure(
                "melraignore_unreadable",
                f"{path!r} cannot be read, so nobody can tell what it hides, and nothing ran.",
                f"Make it a readable file, not a link, of at most {MAX_FILE_BYTES} bytes.",
            )
        self.sources[path] = data
        lines = tuple(lines_of(data))
        self._said += "\n" + "\n".join(lines).lower().replace("\\", "/")
        return hiding_patterns(lines, self._tree.on_host(folder))


def _is_gits(folder: str) -> bool:
    # Patterns such as `logs/` are about the working tree, and would break the repository.
    return "/.git/" in f"/{folder}/"


@lru_cache(maxsize=64)
def hiding_patterns(lines: tuple[str, ...], folder_on_host: str) -> Patterns:
    return Patterns([each for line in lines for each in _readings(line, folder_on_host)], ignore_case=True)


def _readings(line: str, folder_on_host: str) -> list[str]:
    """A line as Git reads it, and as its author may have meant it: a slip must not show a secret."""
    meant = re.sub(r"\s+#\s.*", "", line).strip().strip(_STRAY)
    if meant.startswith(("!", "#")):
        return [line]
    meant = _WINDOWS_SEPARATOR.sub("/", meant)
    meant = meant[1:] if meant.startswith("./") else meant
    meant = meant[len(folder_on_host) :] if meant.startswith(f"{folder_on_host}/") else meant
    return list(dict.fromkeys([line, *(unicodedata.normalize(form, meant) for form in ("NFC", "NFD"))]))


def hidden_path(path: str) -> Failure:
    return Failure(
        "path_hidden",
        f"{path!r} is hidden from agents, by the policy or by a .melraignore.",
        "If the work needs it, run a command with that path in `reveal`, which a person must approve.",
    )
