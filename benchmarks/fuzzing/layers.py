"""Overlay layers: collected, received and applied, the workspace must be as the overlay showed it."""

import json
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.fuzzing import trees
from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.target import Target, noise, refused, require
from benchmarks.fuzzing.trees import HIDDEN, Contents
from melra_executors import collecting
from melra_executors.changes import ancestors, within
from melra_executors.failure import Failure
from melra_executors.pipe import HEADER_BYTES
from melra_executors.tree import Tree, outermost

_IN_A_WORKSPACE = ("folder", "file", "folder", "file", "link", "fifo")
_IN_A_LAYER = ("folder", "file", "folder", "file", "link", "opaque", "whiteout", "whiteout")


def check(data: bytes) -> str:
    choices = Choices(data)
    with trees.scene() as workspace:
        lower = trees.generated(choices, workspace, _IN_A_WORKSPACE)
        upper = trees.generated(choices, workspace, _IN_A_LAYER)
        layer = workspace.with_name("layer") / "upper"
        layer.mkdir(parents=True)
        trees.plant(lower, workspace)
        trees.plant(upper, layer)
        hidden = outermost(path for path in lower if _has_a_hidden_name(path))
        try:
            # A file may have appeared since the survey.
            grafts, said = _collect(workspace, [] if choices.one_in(4) else hidden)
        except Failure as failure:
            return refused(failure)
        journalled, contents = trees.received(said, writable=["."], reserved=[])
        require(trees.OUTSIDE_SECRET not in contents.values(), "no link is followed")
        trees.land(workspace, journalled, contents)
        after = trees.contents_of(workspace)

    for path in lower:
        if any(within(path, each) for each in hidden):
            require(after.get(path) == lower[path], "hidden files stay as they were")
    holders = {folder for path in hidden for folder in ancestors(path)}
    merged = _merged(lower, upper)
    for path in {*merged, *after}:
        # Scratch folders are renamed into place by another executor.
        if path not in holders and not any(within(path, each) for each in (*hidden, *grafts)):
            require(after.get(path) == merged.get(path), "the workspace is as the overlay showed it")
    return "applied" if journalled.change_set.changes else "nothing to apply"


def _has_a_hidden_name(path: str) -> bool:
    *folders, name = path.split("/")
    return name == HIDDEN and ".git" not in folders


def _collect(workspace: Path, hidden: list[str]) -> tuple[list[str], bytes]:
    pipe = trees.MemoryPipe([])
    request = {"layer": "layer", "startedNs": 2**62, "hidden": hidden, "reveal": [], "indexes": []}
    request |= {"maxJournalBytes": 1 << 20, "protected": [".git/"]}
    with ExitStack() as stack:

        def closed_later(*arguments: object) -> Tree:
            # A real collector ends with its process.
            stack.callback((tree := Tree(*arguments)).close)
            return tree

        stack.enter_context(patch.object(collecting, "Tree", closed_later))
        collecting.collect(stack.enter_context(trees.job_in(workspace, pipe, request)))
    end = HEADER_BYTES + int.from_bytes(pipe.said[:4], "big")
    return [path for path, _ in json.loads(pipe.said[HEADER_BYTES:end])["grafts"]], pipe.said[end:]


def _merged(lower: Contents, upper: Contents) -> Contents:
    """By the rules in the kernel's Documentation/filesystems/overlayfs.rst."""
    merged = dict(lower)
    for path, (kind, mode, content) in upper.items():
        if kind != "folder":
            merged = {name: entry for name, entry in merged.items() if not within(name, path)}
        if kind != "whiteout":
            merged[path] = "folder" if kind == "opaque" else kind, mode, content
    return merged


TARGET = Target(
    check,
    seeds=noise(60, 96),
    modules=[f"melra_executors.{name}" for name in ("collecting", "layer", "staging", "applying", "drafts")],
    runs=6_000,
)
