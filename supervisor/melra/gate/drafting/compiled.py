"""Rust and Go."""

import re

from melra.contract.errors import MelraError
from melra.gate import locks
from melra.gate.drafting.parts import Folder, NotReady, Part

_USES_A_CRATE = re.compile(r"^\[[^\]\n]*dependencies(\.|\]\s*^[ \t]*[\w\"#])", re.MULTILINE)
_GO_USE = re.compile(r"^[ \t]*(?:use[ \t]+)?\"?(\.[^\s\"]*)\"?[ \t]*(?://.*)?\r?$", re.MULTILINE)


def draft_rust(folder: Folder) -> Part | None:
    if not folder.has("Cargo.toml"):
        return None
    argv, remark = (
        ["cargo", "test", "--workspace"],
        "Every run compiles afresh. Raise `timeout` if it needs more.",
    )
    if not folder.has("Cargo.lock"):
        manifests = (path for path in folder.files() if path.rpartition("/")[2] == "Cargo.toml")
        if any(_USES_A_CRATE.search(folder.text(path)) for path in manifests):
            raise NotReady("It has no Cargo.lock. Make one with `cargo generate-lockfile`.")
        return Part({folder.path: {"argv": argv, "timeout": "30m"}}, remark)
    lock = folder.within("Cargo.lock")
    try:
        locks.require_cargo_checksums(lock, folder.text("Cargo.lock"))
    except MelraError as error:
        raise NotReady(error.advice) from None
    check: dict[str, object] = {"argv": [*argv, "--locked"], "timeout": "30m"}
    return Part({folder.path: check}, remark, {"kind": "cargo", "lock": lock})


def draft_go(folder: Folder) -> Part | None:
    if not folder.has("go.mod", "go.work"):
        return None
    # At the top of a workspace, `./...` stops at each module.
    modules = _GO_USE.findall(folder.text("go.work")) or ["."]
    argv = ["go", "test", *(f"{each.rstrip('/')}/..." for each in modules)]
    lock = folder.within("go.work" if folder.has("go.work") else "go.sum")
    bootstrap: dict[str, object] | None = (
        None if folder.has("vendor/modules.txt") else {"kind": "go", "lock": lock}
    )
    return Part(
        {folder.path: {"argv": argv}}, "It uses the Go that is on PATH, and fetches no other.", bootstrap
    )
