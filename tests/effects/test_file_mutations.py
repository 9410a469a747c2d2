import os

import pytest

from melra.effects.files.handler import FileHandler
from tests.support.site import file
from tests.support.trees import before_each_call, error_of, kinds, mode_of, refusal_of, sh, sha256, snapshot

ONCE = {"execution": {"attempts": 1, "retried": False}}


def move(source, destination, **fields):
    return file("move", source, destination=destination, **fields)


def evidence(done):
    return [(item["type"], item["passed"], item["strength"]) for item in done["receipt"]["evidence"]]


async def test_a_write_waits_for_approval_makes_parents_and_is_verified_by_hash(site):
    async with site.kernel() as agent:
        task = await agent.plan(file("write", "a/b/n.md", content="done"))
        assert (task["status"], snapshot(site.workspace)) == ("awaiting_approval", {})
        done = await agent.execute(task)
    digest = sha256("done")
    assert done["output"] == {"written": True, "path": "a/b/n.md", "size": 4, "sha256": digest, **ONCE}
    assert evidence(done) == [("file_exists", True, "state"), ("file_hash", True, "state")]
    assert kinds(done) == dict.fromkeys(["a", "a/b", "a/b/n.md"], "created")
    control = site.folder / "control"
    control.mkdir()
    sh(control, "mkdir -p a/b; printf done > a/b/n.md")
    assert snapshot(site.workspace) == snapshot(control)


async def test_mkdir_move_and_delete_answer_in_the_contracts_shapes(site):
    async with site.kernel() as agent:
        made = await agent.ok(file("mkdir", "a/b"))
        again = await agent.ok(file("mkdir", "a/b"))
        moved = await agent.ok(move("a/b", "c/d"))
        deleted = await agent.ok(file("delete", "c/d"))
    assert made["output"] == {"created": True, "path": "a/b", **ONCE}
    assert (again["output"]["created"], again["receipt"]["changes"]) == (False, [])
    assert moved["output"] == {"moved": True, "path": "a/b", "destination": "c/d", **ONCE}
    assert evidence(moved) == [("file_absent", True, "state"), ("file_exists", True, "state")]
    assert deleted["output"] == {"deleted": True, "path": "c/d", **ONCE}
    assert [each["receipt"]["effect"] for each in (made, moved, deleted)] == [
        "mutate",
        "mutate",
        "destructive",
    ]
    assert set(snapshot(site.workspace)) == {"a", "c"}


@pytest.mark.parametrize("mode", [0o755, 0o600, 0o444])
async def test_rewriting_a_file_keeps_its_mode(site, mode):
    target = site.put("run.sh", "old", mode)
    async with site.kernel() as agent:
        done = await agent.ok(file("write", "run.sh", content="new"))
    assert (target.read_text(), mode_of(target)) == ("new", mode)
    assert done["receipt"]["changes"] == [
        {
            "path": "run.sh",
            "kind": "modified",
            "type": "file",
            "before": sha256("old"),
            "after": sha256("new"),
        }
    ]


async def test_rewriting_a_file_keeps_its_extended_attributes(site):
    target = site.put("a", "old")
    os.setxattr(target, "user.note", b"kept")
    async with site.kernel() as agent:
        await agent.ok(file("write", "a", content="new"))
    assert os.getxattr(target, "user.note") == b"kept"


@pytest.mark.parametrize("content", ["old", "new"])
async def test_a_write_leaves_a_hard_link_outside_the_workspace_alone(site, content):
    outside = site.folder / "outside"
    outside.hardlink_to(site.put("a", "old"))
    os.utime(outside, (1000, 1000))
    async with site.kernel() as agent:
        await agent.ok(file("write", "a", content=content))
    assert (outside.read_text(), outside.stat().st_mtime) == ("old", 1000)
    assert (site.workspace / "a").stat().st_mtime > 1000


@pytest.mark.parametrize("spelling", ["+//+AA==", "+//+\nAA", "-__-AA"])
async def test_base64_is_taken_wrapped_unpadded_or_url_safe(site, spelling):
    async with site.kernel() as agent:
        await agent.ok(file("write", "blob", content=spelling, encoding="base64"))
    assert (site.workspace / "blob").read_bytes() == b"\xfb\xff\xfe\x00"


async def test_the_size_limit_on_a_write_counts_bytes(site):
    site.set_policy(maxFileBytes=4)
    async with site.kernel() as agent:
        await agent.ok(file("write", "a", content="éé"))
        assert refusal_of(await agent.plan(file("write", "a", content="ééx"))) == "file_size_limit_exceeded"


async def test_what_is_sure_to_fail_is_refused_before_anyone_is_asked(site):
    sh(site.workspace, "mkdir d e; touch a d/inner; mkfifo pipe")
    cases = [
        (file("write", "a"), "file_write_requires_content"),
        (file("write", "a", content="*", encoding="base64"), "file_content_not_base64"),
        (file("write", "d", content=""), "EISDIR"),
        (file("write", "new/", content=""), "EISDIR"),
        (file("write", "a/below", content=""), "ENOTDIR"),
        (file("write", "pipe", content=""), "file_write_requires_regular_file"),
        (file("mkdir", "a"), "EEXIST"),
        (file("delete", "none"), "ENOENT"),
        (file("delete", "d"), "ENOTEMPTY"),
        (file("move", "a"), "file_move_requires_destination"),
        (move("none", "b"), "ENOENT"),
        (move("a", "new/"), "ENOTDIR"),
        (move("a", "a", overwrite=True), "file_move_into_itself"),
        (move("d", "d/below"), "file_move_into_itself"),
        (move("a", "e", overwrite=True), "file_destination_exists"),
        (move("d", "a", overwrite=True), "file_destination_exists"),
    ]
    async with site.kernel() as agent:
        codes = [refusal_of(await agent.plan(operation)).partition(":")[0] for operation, _ in cases]
    assert codes == [code for _, code in cases]


async def test_a_move_onto_a_file_is_refused_unless_overwrite_is_asked_for(site):
    site.put("a.txt", "A")
    target = site.put("b.txt", "B")
    async with site.kernel() as agent:
        assert refusal_of(await agent.plan(move("a.txt", "b.txt"))) == "file_destination_exists"
        assert target.read_text() == "B"
        done = await agent.ok(move("a.txt", "b.txt", overwrite=True))
    assert (os.listdir(site.workspace), target.read_text()) == (["b.txt"], "A")
    assert (done["receipt"]["effect"], kinds(done)) == (
        "destructive",
        {"a.txt": "deleted", "b.txt": "modified"},
    )


async def test_a_move_does_not_replace_a_file_that_appears_at_the_last_moment(site, monkeypatch):
    site.put("a", "A")
    before_each_call(monkeypatch, FileHandler, "perform", lambda: site.put("b", "B"))
    async with site.kernel() as agent:
        assert error_of(await agent.do(move("a", "b"))) == "file_destination_exists"
    assert (site.workspace / "b").read_text() == "B"


@pytest.mark.parametrize("making", ["cp a b", "ln a b", "ln -s a b", "mkfifo b"])
async def test_overwrite_replaces_a_copy_a_link_or_a_fifo(site, making):
    site.put("a", "A")
    moved = snapshot(site.workspace, times=True)["a"]
    sh(site.workspace, making)
    async with site.kernel() as agent:
        await agent.ok(move("a", "b", overwrite=True))
    assert snapshot(site.workspace, times=True) == {"b": moved}


async def test_a_moved_folder_is_the_same_folder_with_all_that_it_held(site):
    sh(site.workspace, "mkdir -p d/e; echo x > d/e/f; touch -d @0 d/old; ln -s none d/link; mkfifo d/pipe")
    before, inode = snapshot(site.workspace / "d", times=True), (site.workspace / "d/e/f").stat().st_ino
    async with site.kernel() as agent:
        await agent.ok(move("d", "new/d2"))
    assert snapshot(site.workspace / "new/d2", times=True) == before
    assert (site.workspace / "new/d2/e/f").stat().st_ino == inode
    assert os.listdir(site.workspace) == ["new"]


async def test_recursive_delete_lists_each_path_and_follows_no_link(site):
    sh(site.workspace, "mkdir -p d/e kept; touch d/e/f kept/file; ln -s ../kept d/link; mkfifo d/pipe")
    async with site.kernel() as agent:
        done = await agent.ok(file("delete", "d", recursive=True))
    assert kinds(done) == dict.fromkeys(["d", "d/e", "d/e/f", "d/link", "d/pipe"], "deleted")
    assert set(snapshot(site.workspace)) == {"kept", "kept/file"}


async def test_a_folder_filled_at_the_last_moment_is_not_deleted_without_recursive(site, monkeypatch):
    (site.workspace / "d").mkdir()
    before_each_call(monkeypatch, FileHandler, "perform", lambda: site.put("d/late"))
    async with site.kernel() as agent:
        assert error_of(await agent.do(file("delete", "d"))).startswith("ENOTEMPTY")
    assert (site.workspace / "d/late").exists()


@pytest.mark.parametrize(
    "operation",
    [
        file("write", "top/shut/new", content=""),
        file("mkdir", "top/shut/new"),
        file("delete", "top", recursive=True),
        move("top/z", "top/shut/z"),
    ],
    ids=lambda operation: operation["action"],
)
async def test_a_read_only_folder_stops_a_file_effect_before_it_changes_anything(site, operation):
    sh(site.workspace, "mkdir -p top/shut; touch top/shut/f top/z; chmod 555 top/shut")
    before = snapshot(site.workspace)
    async with site.kernel() as agent:
        done = await agent.do(operation)
        assert error_of(done).startswith("EACCES")
        assert (snapshot(site.workspace), "output" in done) == (before, False)
        (site.workspace / "top/shut").chmod(0o755)
        await agent.ok(operation)
