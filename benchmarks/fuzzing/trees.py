"""A generated workspace with a folder beside it, and executors' work done on it in this process.

There is no sandbox and no Landlock here, so the code alone must keep to the workspace.
"""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.pipes import heard
from benchmarks.fuzzing.target import require
from melra.workspace import receiving
from melra.workspace.journal import Journalled
from melra_executors import applying
from melra_executors.job import Job
from melra_executors.pipe import frame

HIDDEN = ".env"
NAMES = ("a", "b", "a.b", HIDDEN, "node_modules", ".git", "caf\udce9", "x\n y")
OUTSIDE_SECRET = b"what lies outside the workspace"
# By path: the kind, the permission bits, and the content or the link's target.
Contents = dict[str, tuple[str, int, bytes]]


class MemoryPipe:
    def __init__(self, orders: list[tuple[dict[str, Any], bytes]]) -> None:
        self.said = b""
        self.receive = iter(orders).__next__

    def send(self, message: dict[str, Any], blob: bytes = b"") -> None:
        self.said += frame(message, blob)

    def pulse(self) -> None:
        pass


class _UnconfinedJob(Job):
    def confine(self, **_: Any) -> None:
        pass


@contextmanager
def scene() -> Iterator[Path]:
    """The workspace. It lies so deep that even a path that did climb would stay in the scratch folder."""
    with tempfile.TemporaryDirectory() as scratch, patch("os.fsync", lambda _: None):
        top = Path(scratch, "1", "2")
        for name in ("outside", "workspace"):
            (top / name).mkdir(parents=True)
        (top / "outside" / "a").write_bytes(OUTSIDE_SECRET)
        before = contents_of(top / "outside")
        try:
            yield top / "workspace"
        finally:
            require(contents_of(top / "outside") == before, "nothing outside the workspace changes")


@contextmanager
def job_in(workspace: Path, pipe: MemoryPipe, request: dict[str, Any]) -> Iterator[Job]:
    setup = {
        **dict.fromkeys(("root", "workspace"), str(workspace)),
        "layers": str(workspace.parent),
        "linked": None,
        "reserved": [],
        "protected": [".git/"],
        "hidden": [HIDDEN],
        "scratch": ["node_modules/"],
        "scratchIfIgnored": [],
    }
    job = _UnconfinedJob(pipe, setup, request, b"")
    try:
        yield job
    finally:
        job.tree.close()


def generated(choices: Choices, workspace: Path, kinds: tuple[str, ...]) -> Contents:
    outside = os.fsencode(workspace.parent / "outside")
    tree: Contents = {}
    for _ in range(choices.below(9)):
        folders = [f"{path}/" for path, (kind, *_) in tree.items() if kind in ("folder", "opaque")]
        path, kind = choices.pick(["", *folders]) + choices.pick(NAMES), choices.pick(kinds)
        if kind == "file":
            entry = kind, choices.pick((0o644, 0o755, 0o600)), choices.pick((b"one", b"two", b""))
        elif kind == "link":
            entry = kind, 0o777, choices.pick((outside, outside + b"/a", b"../outside", b"a", b".", b"\xff"))
        else:
            entry = kind, choices.pick((0o755, 0o700)), b""
        tree.setdefault(path, entry)
    return tree


def plant(tree: Contents, root: Path) -> None:
    for name, (kind, mode, content) in tree.items():
        path = root / name
        if kind == "link":
            os.symlink(content, path)
        elif kind == "whiteout":
            os.mknod(path, stat.S_IFCHR, 0)
        elif kind == "file":
            path.write_bytes(content)
        else:
            (os.mkfifo if kind == "fifo" else os.mkdir)(path)
        if kind != "link":
            path.chmod(mode)
        if kind == "opaque":
            os.setxattr(path, "user.overlay.opaque", b"y")


def contents_of(root: Path, below: str = "") -> Contents:
    found: Contents = {}
    for name in os.listdir(root / below):
        path = root / below / name
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            found[below + name] = "folder", stat.S_IMODE(mode), b""
            found |= contents_of(root, f"{below}{name}/")
        elif stat.S_ISLNK(mode):
            found[below + name] = "link", 0o777, os.readlink(os.fsencode(path))
        elif stat.S_ISREG(mode):
            found[below + name] = "file", stat.S_IMODE(mode), path.read_bytes()
        else:
            found[below + name] = "fifo", stat.S_IMODE(mode), b""
    return found


def received(said: bytes, **limits: Any) -> tuple[Journalled, dict[str, bytes]]:
    """The change set, and its contents by digest. They are less than a chunk, so no store is needed."""

    async def listen(channel: Any) -> tuple[Journalled, dict[str, bytes]]:
        journalled = await receiving.receive_set(channel, None, "task", **limits)
        return journalled, {each: await journalled.whole(each) for each, _ in journalled.change_set.contents}

    return heard(said, listen)


def land(workspace: Path, journalled: Journalled, contents: dict[str, bytes]) -> None:
    orders = [
        order
        for sha256, content in contents.items()
        for order in (({"sha256": sha256}, b""), ({"last": False}, content), ({"last": True}, b""))
    ]
    changes = [list(change) for change in journalled.change_set.changes]
    request = {"id": "task", "changes": changes, "rename": None, "recovering": False, "begunNs": None}
    with job_in(workspace, MemoryPipe([*orders, ({}, b"")]), request) as job:
        applying.apply(job)
