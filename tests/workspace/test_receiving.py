"""An executor's change set is untrusted."""

import socket

import pytest
import trio

from melra.sandbox.channel import Channel, ExecutorFault
from melra.workspace import receiving
from melra.workspace.changeset import ChangeSet
from melra_executors.pipe import CHUNK_BYTES, frame
from tests.support.trees import sha256

SHA = sha256("x")
FILE = ["file", 0o644, 1, SHA, 5]
FOLDER = ["directory", 0o755, 0, "", 0]
FIFO = ["other", 0o644, 0, "", 0]


class DiscardingStore:
    async def write(self, change, *, durable):
        pass


def staged(blob=b"x", **fields):
    rows = {"changes": [["d/a", None, FILE]], "contents": [[SHA, 1]], "protected": [], "undoable": True}
    return frame({"type": "staged", **rows, **fields}, blob)


def rows(changes):
    return frame({"type": "rows", "changes": changes, "contents": [], "protected": []})


def removals(*paths):
    return [[path, FILE, None] for path in paths]


async def receive(*frames, writable=(".",), reserved=(), rename=None):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Channel(theirs).send_frames, b"".join(frames))
            try:
                limits = {"writable": writable, "reserved": reserved, "rename": rename}
                return await receiving.receive_set(Channel(ours), DiscardingStore(), "task", **limits)
            except ExecutorFault as fault:
                return fault.code
            finally:
                nursery.cancel_scope.cancel()


async def accepted(*frames, **limits):
    answer = await receive(*frames, **limits)
    assert answer == "executor_reply_invalid" or not isinstance(answer, str)
    return not isinstance(answer, str)


async def test_a_sound_set_is_taken_and_survives_being_stored():
    journalled = await receive(rows(removals("caf\udce9")), staged(protected=["d/a"]))
    change_set = journalled.change_set
    assert [change.path for change in change_set.changes] == ["caf\udce9", "d/a"]
    assert await journalled.whole(SHA) == b"x"
    stored = ChangeSet.from_manifest(change_set.manifest)
    assert (stored, stored.digest) == (change_set, change_set.digest)


@pytest.mark.parametrize(
    "path",
    [
        "",
        ".",
        "..",
        "../a",
        "/a",
        "a/",
        "a//b",
        "a/./b",
        "a\0",
        "\ud800",
        "\udcc3\udca9",
        "a/" * 5000 + "a",
        7,
        None,
    ],
    ids=lambda path: ascii(path)[:20],
)
async def test_a_path_that_is_not_plain_and_relative_is_refused(path):
    assert not await accepted(staged(changes=[[path, None, FILE]]))


MALFORMED = {
    "no state": {"changes": [["a", None, None]]},
    "short row": {"changes": [["a", FILE]]},
    "short entry": {"changes": [["a", None, FILE[:4]]]},
    "unknown type": {"changes": [["a", None, ["device", *FILE[1:]]]]},
    "special file": {"changes": [["a", None, FIFO]]},
    "setuid": {"changes": [["a", None, ["file", 0o4755, 1, SHA, 5]]]},
    "mode as a flag": {"changes": [["a", None, ["file", True, 1, SHA, 5]]]},
    "negative size": {"changes": [["a", ["file", 0o644, -1, SHA, 5], None]]},
    "endless size": {"changes": [["a", ["file", 0o644, 10**30, SHA, 5], None]]},
    "endless time": {"changes": [["a", None, ["file", 0o644, 1, SHA, 10**40]]]},
    "bad digest": {"changes": [["a", None, ["file", 0o644, 1, SHA.upper(), 5]]]},
    "no list": {"changes": None},
    "text for a list": {"changes": [["a", None, FILE]], "protected": "a"},
    "path twice": {"changes": [["a", None, FILE], ["a", FILE, None]]},
    "file before its folder": {"changes": [["d/a", None, FILE], ["d", None, FOLDER]]},
    "file below a link": {"changes": [["d", None, ["symlink", 0o777, 1, SHA, 5]], ["d/a", None, FILE]]},
    "file in a removed folder": {"changes": [["d", FOLDER, None], ["d/a", None, FILE]]},
    "protected stranger": {"protected": ["other"]},
    "undoable as text": {"undoable": "yes"},
    "content too short": {"blob": b""},
    "content too long": {"blob": b"xx"},
    "content twice": {"contents": [[SHA, 1], [SHA, 1]], "blob": b"xx"},
    "content missing": {"contents": [], "blob": b""},
    "content of another size": {"contents": [[SHA, 2]], "blob": b"xx"},
}


@pytest.mark.parametrize("name", MALFORMED)
async def test_a_malformed_set_is_refused(name):
    assert not await accepted(staged(**MALFORMED[name]))


async def test_only_a_move_may_bring_a_special_file_or_content_that_is_not_kept():
    moved = [["a", FOLDER, None], ["b", None, FOLDER], ["b/f", None, FILE], ["b/p", None, FIFO]]
    message = staged(changes=moved, contents=[], blob=b"")
    assert await accepted(message, rename=("a", "b"))
    assert not await accepted(message, rename=("a", "c"))


async def test_a_change_outside_the_footprint_is_refused():
    assert await accepted(staged(changes=[["d", None, FOLDER], ["d/a", None, FILE]]), writable=["d/a"])
    for change in (["d/ab", None, FILE], ["d", FOLDER, None], ["e", None, FOLDER]):
        assert not await accepted(staged(changes=[change]), writable=["d/a"])


async def test_a_change_to_the_home_or_to_the_way_there_is_refused():
    assert await accepted(staged(), reserved=["d/home"])
    for change in (["d/home/key", None, FILE], ["d/home", FOLDER, None], ["d", FOLDER, FILE]):
        assert not await accepted(staged(changes=[change]), reserved=["d/home"])


async def test_too_many_changes_are_refused_in_whichever_frame_they_come(monkeypatch):
    monkeypatch.setattr(receiving, "MAX_CHANGES", 3)
    assert await accepted(rows(removals("a", "b")), staged())
    assert await receive(rows(removals("a", "b", "c", "d")), staged()) == "executor_flooded"
    assert await receive(rows(removals("a", "b", "c")), staged()) == "executor_flooded"


async def test_names_that_add_up_to_too_much_are_refused(monkeypatch):
    monkeypatch.setattr(receiving, "MAX_SET_PATH_CHARS", 100)
    assert await accepted(rows(removals("a" * 97)), staged())
    assert await receive(rows(removals("a" * 98)), staged()) == "executor_flooded"


async def test_too_much_content_is_refused(monkeypatch):
    monkeypatch.setattr(receiving, "MAX_SET_BYTES", CHUNK_BYTES)
    chunk = frame({"type": "data"}, bytes(CHUNK_BYTES))

    def ending(size, blob=b""):
        return staged(blob, changes=[["a", None, ["file", 0o644, size, SHA, 5]]], contents=[[SHA, size]])

    assert await accepted(chunk, ending(CHUNK_BYTES))
    assert await receive(chunk, chunk, ending(2 * CHUNK_BYTES)) == "executor_flooded"
    assert await receive(chunk, ending(CHUNK_BYTES + 1, b"x")) == "executor_flooded"


@pytest.mark.parametrize("idle", [rows([]), frame({"type": "data"}, b"x")], ids=["rows", "data"])
async def test_frames_that_could_go_on_for_ever_are_refused(idle):
    assert await receive(idle, staged()) == "executor_flooded"
