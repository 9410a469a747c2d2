import base64
import os
import random

import pytest

from tests.support.site import file
from tests.support.trees import error_of, refusal_of, sh, sha256

ONCE = {"execution": {"attempts": 1, "retried": False}}


async def test_reads_need_no_approval_and_answer_in_the_contracts_shapes(site):
    os.utime(site.put("docs/a.txt", "héllo"), ns=(0, 1_700_000_000_123_999_999))
    digest = {"size": 6, "sha256": sha256("héllo")}
    expected = {
        "read": {"content": "héllo", "encoding": "utf8", **digest},
        "hash": digest,
        "stat": {"exists": True, "type": "file", "size": 6, "modifiedAt": "2023-11-14T22:13:20.123Z"},
    }
    async with site.kernel() as agent:
        for action, fields in expected.items():
            task = await agent.plan(file(action, "./docs//a.txt"))
            assert (task["status"], task["capability"]) == ("planned", f"file.{action}")
            done = await agent.execute(task)
            assert done["output"] == {"path": "docs/a.txt", **fields, **ONCE}
            assert done["receipt"]["sandbox"]["backend"] == "bubblewrap"
            assert done["receipt"]["footprint"]["read"] == ["docs/a.txt"]
            assert "changes" not in done["receipt"]


async def test_list_gives_each_name_with_its_type(site):
    sh(site.workspace, "mkdir d; touch a d/inner; ln -s d link; mkfifo pipe")
    async with site.kernel() as agent:
        done = await agent.ok(file("list", "."))
    types = {"a": "file", "d": "directory", "link": "symlink", "pipe": "other"}
    entries = [{"name": name, "type": kind} for name, kind in types.items()]
    assert done["output"] == {"path": ".", "entries": entries, "truncated": False, **ONCE}


async def test_recursive_list_enters_folders_but_not_links_or_closed_folders(site):
    sh(site.workspace, "mkdir -p top/a/b top/shut; touch top/a/b/c top/shut/x top/z; ln -s a top/link")
    (site.workspace / "top/shut").chmod(0)
    async with site.kernel() as agent:
        done = await agent.ok(file("list", "top", recursive=True))
    assert [each["name"] for each in done["output"]["entries"]] == ["a", "a/b", "a/b/c", "link", "shut", "z"]


async def test_list_is_cut_after_a_thousand_entries_and_keeps_the_shallowest(site):
    for number in range(1000):
        site.put(f"big/{number}")
    site.put("z")
    async with site.kernel() as agent:
        whole = (await agent.ok(file("list", "big")))["output"]
        deep = (await agent.ok(file("list", ".", recursive=True)))["output"]
        site.put("big/more")
        cut = (await agent.ok(file("list", "big")))["output"]
    assert [(len(each["entries"]), each["truncated"]) for each in (whole, deep, cut)] == [
        (1000, False),
        (1000, True),
        (1000, True),
    ]
    assert {"name": "z", "type": "file"} in deep["entries"]


async def test_stat_of_a_missing_path_succeeds_and_says_so(site):
    site.put("a")
    async with site.kernel() as agent:
        for path in ("none", "none/below", "a/below"):
            assert (await agent.ok(file("stat", path)))["output"] == {"path": path, "exists": False, **ONCE}


async def test_bytes_that_are_not_text_are_exact_in_base64_and_flagged_in_utf8(site):
    site.put("blob", b"\xff\x00a")
    async with site.kernel() as agent:
        exact = (await agent.ok(file("read", "blob", encoding="base64")))["output"]
        text = (await agent.ok(file("read", "blob")))["output"]
    assert (base64.b64decode(exact["content"]), "lossy" in exact) == (b"\xff\x00a", False)
    assert (text["content"], text["lossy"]) == ("\ufffd\0a", True)


@pytest.mark.parametrize("size", [0, 1 << 20, (2 << 20) + 1])
async def test_a_read_is_exact_at_the_edges_of_a_frame(site, size):
    content = random.Random(size).randbytes(size)
    site.put("blob", content)
    async with site.kernel() as agent:
        output = (await agent.ok(file("read", "blob", encoding="base64")))["output"]
    assert base64.b64decode(output["content"]) == content


async def test_a_file_past_the_size_limit_can_be_hashed_but_not_read(site):
    site.set_policy(maxFileBytes=10)
    site.put("fits", "x" * 10)
    site.put("large", "x" * 11)
    async with site.kernel() as agent:
        await agent.ok(file("read", "fits"))
        assert error_of(await agent.do(file("read", "large"))) == "file_size_limit_exceeded"
        assert (await agent.ok(file("hash", "large")))["output"]["sha256"] == sha256("x" * 11)


async def test_a_read_that_cannot_work_fails_with_a_code_a_cause_and_a_fix(site):
    site.set_policy(circuitBreaker={"threshold": 0})
    sh(site.workspace, "mkdir d; touch a shut; chmod 0 shut; mkfifo pipe")
    cases = [
        ("read", "none", "ENOENT: no such file or directory, 'none'"),
        ("hash", "none", "ENOENT: no such file or directory, 'none'"),
        ("list", "none", "ENOENT: no such file or directory, 'none'"),
        ("list", "a", "ENOTDIR: not a directory, 'a'"),
        ("list", "pipe", "ENOTDIR: not a directory, 'pipe'"),
        ("read", "shut", "EACCES: permission denied, 'shut'"),
        ("read", "d", "file_read_requires_regular_file"),
        ("read", "pipe", "file_read_requires_regular_file"),
        ("hash", "pipe", "file_read_requires_regular_file"),
    ]
    async with site.kernel() as agent:
        for action, path, code in cases:
            done = await agent.do(file(action, path))
            assert (error_of(done), done["receipt"]["error"], "output" in done) == (code, code, False)
        assert (await agent.ok(file("stat", "pipe")))["output"]["type"] == "other"


async def test_reading_a_fifo_does_not_open_it(site):
    """Opening it would wake a writer outside, whose next write would then kill it."""
    os.mkfifo(site.workspace / "pipe", 0)
    async with site.kernel() as agent:
        # At mode 0 an open would fail, with another code.
        assert error_of(await agent.do(file("read", "pipe"))) == "file_read_requires_regular_file"


async def test_the_workspace_folder_itself_can_only_be_listed(site):
    async with site.kernel() as agent:
        await agent.ok(file("list", str(site.workspace)))
        for action in ("read", "stat", "hash", "mkdir", "delete"):
            assert refusal_of(await agent.plan(file(action, "."))) == "path_outside_workspace"
