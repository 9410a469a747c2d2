"""What has changed in a worktree, found without believing anything that its writer controls.

Every file is hashed, whatever the index says of it. The rules for ignoring and converting files are those of
the commit from which the writer began.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from melra_executors.changes import ancestors, child, name_of, parent
from melra_executors.gitasking import FILE, LINK, PROGRAM, SUBMODULE, Git, Tracked
from melra_executors.gitconfig import OFF
from melra_executors.ignoring import FolderRules
from melra_executors.patterns import Patterns
from melra_executors.scratch import may_be_scratch, named_as_scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_CONVERSIONS = ("text", "crlf", "eol", "ident", "filter", "working-tree-encoding")
_MAX_SUBMODULE_DEPTH = 8


def _setting(row: str) -> tuple[str, str]:
    """A key with no value is on, and one with an empty value is off."""
    key, has_value, value = row.partition("\n")
    return key, value.lower() if has_value else "true"


class Dirt:
    def __init__(self, git: Git, setup: Message, since: str, head: str, depth: int = 0) -> None:
        self._git, self._setup, self._since, self._depth = git, setup, since, depth
        self._now = git.tree(head)
        self._then = self._now if since == head else git.tree(since)
        parents = {".", *map(parent, self._now)}
        self._folders = parents.union(*map(ancestors, parents))
        self._algorithm = "sha1" if len(head) == 40 else "sha256"
        rows = git.rows("config", "--list", "--show-scope", "-z")
        settings = [(scope, *_setting(row)) for scope, row in zip(rows[::2], rows[1::2], strict=True)]
        self._shared = {key: value for scope, key, value in settings if scope != "worktree"}
        sparse = [value for _, key, value in settings if key == "core.sparsecheckout"]
        self._is_sparse = bool(sparse) and sparse[-1] not in OFF

    def changed(self, untracked: list[str]) -> set[str]:
        """`untracked` is Git's own list, which follows the ignore rules as they now are."""
        now, then = self._now, self._then
        committed = {path for path in now.keys() | then.keys() if now.get(path) != then.get(path)}
        unignored = {folder for path in untracked for folder in ancestors(path.rstrip("/"))}
        listed = {path for path in untracked if path not in now and not self._lies_in_named_scratch(path)}
        strays = self.strays(unignored, ignores=self._earlier_ignores())
        return committed | self.edited() | {path.rstrip("/") for path in listed}.union(strays)

    def edited(self) -> set[str]:
        """Where the index or the files differ from HEAD."""
        index, skipped = {}, set()
        for row in self._git.rows("ls-files", "--stage", "-t", "-z"):
            about, _, path = row.partition("\t")
            tag, staged_mode, name, stage = about.split(" ")
            index[path] = Tracked(staged_mode, name if stage == "0" else "")
            if tag == "S" and self._is_sparse:
                skipped.add(path)
        found = {path for path in index.keys() | self._now.keys() if index.get(path) != self._now.get(path)}
        real, suspects = {"."}, []
        for folder in sorted(self._folders - real):
            if parent(folder) in real and stat.S_ISDIR(self._mode(folder)):
                real.add(folder)
        for path, tracked in self._now.items():
            self._git.pulse()
            mode = self._mode(path) if parent(path) in real else 0
            if not mode:
                found |= {path} - skipped
            elif not self._is_of_its_kind(path, tracked, mode):
                found.add(path)
            elif stat.S_ISREG(mode) and self._file_id(path) != tracked.id:
                suspects.append(path)
        return found | set(suspects).difference(self._only_converted(suspects))

    def strays(self, unignored: set[str], ignores: FolderRules | None = None) -> Iterator[str]:
        """The files that HEAD lacks, outside scratch folders. `unignored` folders hold an untracked file."""
        waiting = ["."]
        while waiting:
            self._git.pulse()
            folder = waiting.pop()
            try:
                with os.scandir(f"{self._git.folder}/{folder}") as listing:
                    entries = list(listing)
            except OSError:
                yield folder
                continue
            for entry in entries:
                path, is_folder = child(folder, entry.name), entry.is_dir(follow_symlinks=False)
                if is_folder and path in self._folders:
                    waiting.append(path)
                    continue
                if path in self._now or path == ".git":
                    continue
                if ignores and ignores.match(folder, path, is_folder=is_folder):
                    continue
                if is_folder and entry.name != ".git":
                    is_scratch = may_be_scratch(self._setup, path) and path not in unignored
                    waiting += [] if is_scratch or named_as_scratch(self._setup, path) else [path]
                elif is_folder or entry.is_symlink() or entry.is_file():
                    yield path

    def _lies_in_named_scratch(self, path: str) -> bool:
        return any(
            each not in self._folders and named_as_scratch(self._setup, each) for each in ancestors(path)
        )

    def _earlier_ignores(self) -> FolderRules:
        named = {
            parent(path): each.id
            for path, each in self._then.items()
            if name_of(path) == ".gitignore" and each.mode in (FILE, PROGRAM)
        }
        blobs, users = self._git.blobs(named.values()), []
        for path in (self._setup["ignore"], f"{self._setup['common']}/info/exclude"):
            with suppress(OSError), open(path, "rb") as file:
                users.append(file.read())

        def load(folder: str) -> Patterns | None:
            files = [*(users if folder == "." else ()), blobs.get(named.get(folder, ""), b"")]
            lines = [line for each in files for line in os.fsdecode(each).removeprefix("\ufeff").split("\n")]
            is_folded = self._shared.get("core.ignorecase", "") not in OFF
            return Patterns(lines, ignore_case=is_folded) if any(lines) else None

        return FolderRules(load)

    def _mode(self, path: str) -> int:
        try:
            return os.lstat(f"{self._git.folder}/{path}").st_mode
        except OSError:
            return 0

    def _is_of_its_kind(self, path: str, tracked: Tracked, mode: int) -> bool:
        """For a link or a submodule, that includes what it holds."""
        if tracked.mode == SUBMODULE:
            return stat.S_ISDIR(mode) and self._is_clean_submodule(path, tracked.id)
        if tracked.mode == LINK and stat.S_ISLNK(mode):
            return self._blob_id(os.fsencode(os.readlink(f"{self._git.folder}/{path}"))) == tracked.id
        if tracked.mode == LINK:
            return stat.S_ISREG(mode) and self._shared.get("core.symlinks") in OFF
        has_its_bit = bool(mode & stat.S_IXUSR) == (tracked.mode == PROGRAM)
        return stat.S_ISREG(mode) and (has_its_bit or self._shared.get("core.filemode") in OFF)

    def _is_clean_submodule(self, path: str, commit: str) -> bool:
        folder = f"{self._git.folder}/{path}"
        if not os.access(folder, os.R_OK | os.X_OK) or self._depth == _MAX_SUBMODULE_DEPTH:
            return False
        if not os.listdir(folder):
            return True
        git = self._git.at(folder, GIT_DIR=f"{folder}/.git", GIT_WORK_TREE=folder)
        if git.line("rev-parse", "--verify", "HEAD") != commit:
            return False
        untracked = git.rows("ls-files", "--others", "--exclude-standard", "-z")
        return not Dirt(git, self._setup, commit, commit, self._depth + 1).changed(untracked)

    def _blob_id(self, content: bytes) -> str:
        return hashlib.new(self._algorithm, b"blob %d\0%s" % (len(content), content)).hexdigest()

    def _file_id(self, path: str, *, as_pointer: bool = False) -> str | None:
        """`as_pointer` gives that of the pointer which Git LFS would store for it."""
        with suppress(OSError), open(f"{self._git.folder}/{path}", "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256() if as_pointer else hashlib.new(self._algorithm, b"blob %d\0" % size)
            while piece := file.read(1 << 16):
                digest.update(piece)
                self._git.pulse()
            if not as_pointer:
                return digest.hexdigest()
            pointer = (
                f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest.hexdigest()}\nsize {size}\n"
            )
            return self._blob_id(pointer.encode())
        return None

    def _only_converted(self, suspects: list[str]) -> Iterator[str]:
        """Git hashes each through a link, in a folder whose only attributes are those that it had."""
        if not suspects:
            return
        import tempfile  # Both are slow to import, and seldom needed.
        from pathlib import Path

        with tempfile.TemporaryDirectory() as bench:
            git = self._git.at(self._git.folder, GIT_INDEX_FILE=f"{bench}/index")
            git.run("-c", "core.splitIndex=false", "-c", "index.sparse=false", "read-tree", self._since)
            rows = git.rows("check-attr", "--cached", "--stdin", "-z", *_CONVERSIONS, given=suspects)
            attributes: dict[str, list[str]] = {path: [] for path in suspects}
            for path, name, value in zip(rows[::3], rows[1::3], rows[2::3], strict=True):
                spellings = {"set": name, "unset": f"-{name}", "unspecified": f"!{name}"}
                attributes[path].append(spellings.get(value, f"{name}={value}"))
            groups: dict[str, int] = {}
            links = {}
            for number, (path, own) in enumerate(attributes.items()):
                if "filter=lfs" in own:
                    yield from [path] if self._file_id(path, as_pointer=True) == self._now[path].id else ()
                elif os.access(place := f"{git.folder}/{path}", os.R_OK):
                    if (line := " ".join(own)) not in groups:
                        groups[line] = len(groups)
                        os.mkdir(f"{bench}/{groups[line]}")
                        Path(bench, str(groups[line]), ".gitattributes").write_bytes(
                            os.fsencode(f"* {line}\n")
                        )
                    links[path] = f"{groups[line]}/{number}"
                    os.symlink(place, f"{bench}/{links[path]}")
            hasher = git.at(bench, GIT_DIR=f"{git.folder}/.git", GIT_WORK_TREE=bench)
            said = hasher.attempt("hash-object", "--stdin-paths", given="\n".join(links.values()).encode())
            # Those after one that a filter failed on count as changed.
            ids = zip(links, said.out.decode(errors="replace").split(), strict=False)
            yield from (path for path, name in ids if name == self._now[path].id)
