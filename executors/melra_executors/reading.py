"""File effects that change nothing, and the verifier's look at the world."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from itertools import islice

from melra_executors.changes import DIRECTORY, FILE, OTHER, Change, child, same_state
from melra_executors.failure import Failure, not_regular, os_failure, printable
from melra_executors.hiding import Hiding
from melra_executors.job import Job
from melra_executors.lines import read_lines
from melra_executors.pipe import CHUNK_BYTES
from melra_executors.scratch import named_as_scratch
from melra_executors.tree import Tree, type_of

MAX_LISTED = 1000


def list_folder(job: Job) -> None:
    folder = job.request["path"]
    hiding = job.hiding(folder)
    job.confine(read=[folder])
    found = list(islice(_listing(job, hiding, folder), MAX_LISTED + 1))
    kept = sorted(found[:MAX_LISTED], key=lambda named: named[0].split("/"))
    entries = [{"name": printable(name), "type": kind} for name, kind in kept]
    job.answer({"entries": entries, "truncated": len(found) > MAX_LISTED})


def _listing(job: Job, hiding: Hiding, top: str) -> Iterator[tuple[str, str]]:
    """Level by level, so that one large folder cannot crowd its neighbours out of a list that is cut."""
    tree, folders = job.tree, [(top, ".")]
    for folder, shown in folders:
        for name, kind in tree.names(folder):
            path = child(folder, name)
            if hiding.hides(path, folder=kind == DIRECTORY):
                continue
            yield child(shown, name), kind
            enters = job.request.get("recursive") and kind == DIRECTORY and name != ".git"
            if enters and not named_as_scratch(job.setup, path) and tree.can_list(path):
                folders.append((path, child(shown, name)))


def read(job: Job) -> None:
    path, limit = job.request["path"], job.request["maxBytes"]
    _confine_to_file(job, path)
    lines = job.request.get("lines")
    data, facts = read_lines(job.tree, path, limit, *lines) if lines else (job.tree.read(path, limit), {})
    if data is None:
        raise Failure(
            "file_size_limit_exceeded",
            f"That much of {path!r} is more than the {limit} bytes that policy lets one read return.",
            "Read fewer lines, with `offset` and `limit`. For a part of one line, run a command.",
        )
    start = 0
    while len(data) - start > CHUNK_BYTES:
        job.pipe.send({"type": "data"}, data[start : start + CHUNK_BYTES])
        start += CHUNK_BYTES
    job.answer({"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), **facts}, data[start:])


def stat(job: Job) -> None:
    job.confine()
    status = job.tree.status(job.request["path"])
    if status is None:
        job.answer({})
    else:
        job.answer({"kind": type_of(status), "size": status.st_size, "mtimeNs": status.st_mtime_ns})


def hash_file(job: Job) -> None:
    path = job.request["path"]
    _confine_to_file(job, path)
    digest, size = hashlib.sha256(), 0
    for chunk in job.tree.content(path):
        digest.update(chunk)
        size += len(chunk)
    job.answer({"size": size, "sha256": digest.hexdigest()})


def _confine_to_file(job: Job, path: str) -> None:
    job.confine(read=[path])
    # Merely opening a FIFO would wake whoever waits to write to it.
    if (status := job.tree.status(path)) and type_of(status) == OTHER:
        raise not_regular(path)


def observe(job: Job) -> None:
    """Report facts. Whether they satisfy a predicate is the supervisor's to say."""
    changes = [Change.from_row(row) for row in job.request["changes"]]
    probes = job.request["probes"]
    paths = [probe["path"] for probe in probes] + [change.path for change in changes]
    job.confine(read=paths, past_permissions=True)
    astray = [change.path for change in changes if not same_state(job.tree.entry(change.path), change.after)]
    job.answer(
        {
            "seen": [_look(job.tree, probe["path"], probe["hash"], probe["text"]) for probe in probes],
            "astray": [printable(path) for path in astray[:10]],
        }
    )


def _look(tree: Tree, path: str, wants_hash: bool, text: str | None) -> dict[str, object]:
    try:
        status = tree.status(path)
        if status is None:
            return {}
        seen: dict[str, object] = {"kind": type_of(status)}
        if seen["kind"] == FILE and wants_hash:
            seen["sha256"] = tree.entry_of(path, status).sha256
        if seen["kind"] == FILE and text is not None:
            seen["contains"] = _contains(tree, path, os.fsencode(text))
        return seen
    except OSError as error:
        return {"unreadable": os_failure(error.errno, path).cause}


def _contains(tree: Tree, path: str, needle: bytes) -> bool:
    window = b""
    for chunk in tree.content(path):
        window = window[-len(needle) :] + chunk
        if needle in window:
            return True
    return False
