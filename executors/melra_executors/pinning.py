"""Make the layer over a worktree that gives its checks the base's recipes, and a Git folder of their own."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path

from melra_executors.changes import ancestors, child, parent
from melra_executors.failure import printable
from melra_executors.gitasking import LINK, PROGRAM, SUBMODULE, Git
from melra_executors.gitfiles import Files
from melra_executors.view import OBJECTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_CARRIED_SETTINGS = ("core.repositoryformatversion", "extensions.objectformat", "core.filemode")


class Pinning:
    def __init__(self, git: Git, files: Files, setup: Message, request: Message) -> None:
        self._git, self._files, self._request = git, files, request
        self._common, self._patch = Path(setup["common"]), Path(request["patch"])
        self._base = files.tree(request["base"])
        self._folders = {folder for path in self._base for folder in ancestors(path)}
        self._taken: set[str] = set()

    def lay(self) -> Message:
        request = self._request
        for path in request["scripts"]:
            self._take(path)
        ends = [self._take(path) for path in request["recipes"]]
        # `just` takes these two names in any case.
        for folder in {parent(end) for end in ends if end and os.path.basename(end).endswith("justfile")}:
            with suppress(OSError):
                names = os.listdir(f"{self._git.folder}/{folder}")
                ends += [child(folder, each) for each in names if each.lower() in ("justfile", ".justfile")]
        for path in filter(None, ends):
            if self._take(path) and not self._is_the_bases(path):
                self._hide(path)
        waiting = list(request["hidden"])
        while waiting:
            if (path := waiting.pop()) in self._base and self._base[path].mode != SUBMODULE:
                # A secret may have been added to it since.
                self._take(path)
            elif path not in self._folders:
                self._hide(path)
            elif os.path.isdir(place := f"{self._git.folder}/{path}") and not os.path.islink(place):
                waiting += [child(path, name) for name in os.listdir(place)]
        if ".git" not in request["hidden"]:
            self._lay_git_folder()
        return {"fromBase": sorted(map(printable, self._taken))}

    def _is_the_bases(self, path: str) -> bool:
        above = (self._base.get(each) for each in ancestors(path))
        return (
            path in self._base
            or path in self._folders
            or any(each and each.mode == SUBMODULE for each in above)
        )

    def _take(self, path: str) -> str | None:
        """Gives where it ends, among the base's links."""
        links, end = self._files.follow(self._request["base"], path)
        for each in filter(None, (*links, end)):
            tracked, place = self._base.get(each), self._patch / each
            if tracked is None or tracked.mode == SUBMODULE or os.path.lexists(place):
                continue
            place.parent.mkdir(parents=True, exist_ok=True)
            content, theirs = self._files.blob(tracked), Path(self._git.folder, each)
            if tracked.mode == LINK:
                place.symlink_to(os.fsdecode(content))
                is_same = theirs.is_symlink() and theirs.readlink() == place.readlink()
            else:
                place.write_bytes(content)
                place.chmod(0o755 if tracked.mode == PROGRAM else 0o644)
                is_same = (
                    theirs.is_file()
                    and theirs.stat().st_size == len(content)
                    and theirs.read_bytes() == content
                )
            self._taken |= set() if is_same else {each}
        return end

    def _hide(self, path: str) -> None:
        """If the way to it goes through a link, that goes instead."""
        if not os.path.lexists(f"{self._git.folder}/{path}"):
            return
        way = [*reversed(ancestors(path)[:-1]), path]
        first = next((each for each in way if os.path.islink(f"{self._git.folder}/{each}")), path)
        place = self._patch / first
        with suppress(FileExistsError, NotADirectoryError):
            if os.path.realpath(place.parent) == str(place.parent):
                place.parent.mkdir(parents=True, exist_ok=True)
                os.mknod(place, stat.S_IFCHR, 0)

    def _lay_git_folder(self) -> None:
        """With the repository's names and objects, but not its settings, which can hold a token."""
        git, own = self._git, self._patch / ".git"
        for folder in ("objects/info", "refs/heads", "info"):
            (own / folder).mkdir(parents=True)
        settings = {key: git.line("config", "--local", key) for key in _CARRIED_SETTINGS}
        settings["core.checkstat"] = "minimal"
        lines = ("[{}]\n{} = {}\n".format(*key.split("."), value) for key, value in settings.items() if value)
        (own / "config").write_text("".join(lines))
        (own / "HEAD").write_bytes(b"ref: " + git.run("symbolic-ref", "HEAD"))
        (own / "packed-refs").write_bytes(git.run("for-each-ref", "--format=%(objectname) %(refname)"))
        for name in ("shallow", "info/exclude"):
            if (self._common / name).is_file():
                (own / name).write_bytes((self._common / name).read_bytes())
        # The index's entries, without the flags that would have Git pass over a file.
        ours = git.at(git.folder, GIT_DIR=str(own), GIT_WORK_TREE=git.folder)
        ours.run("update-index", "-z", "--index-info", given=git.run("ls-files", "--stage", "-z"))
        ours.attempt("update-index", "-q", "--refresh")
        (own / "objects/info/alternates").write_text(OBJECTS)
