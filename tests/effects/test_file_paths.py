import os

import pytest

from melra.effects.files.handler import FileHandler
from tests.support.site import command, file
from tests.support.trees import before_each_call, error_of, kinds, refusal_of, script, sh, snapshot


def every_action(path):
    return [
        *(file(action, path) for action in ("list", "read", "stat", "hash", "mkdir", "delete")),
        file("write", path, content="x"),
        file("move", path, destination="elsewhere"),
        file("move", "plain", destination=path, overwrite=True),
    ]


async def refusals(agent, path):
    return {refusal_of(await agent.plan(operation)) for operation in every_action(path)}


@pytest.fixture
def outside(site):
    folder = site.folder / "workspace-outside"
    folder.mkdir()
    (folder / "secret").write_text("secret")
    site.put("plain", "plain")
    return folder


async def test_odd_names_work_in_every_action(site):
    names = [" two  words ", "-rf", "line\nbreak", "日本語🙂", "a\\b'\"*?[", "~", "..x", "n" * 255, "é" * 127]
    async with site.kernel() as agent:
        for name in names:
            path = f"{name}/{name}"
            await agent.ok(file("mkdir", name))
            await agent.ok(file("write", path, content=name))
            assert (site.workspace / path).read_text() == name
            assert (await agent.ok(file("read", path)))["output"]["content"] == name
            assert (await agent.ok(file("list", name)))["output"]["entries"] == [
                {"name": name, "type": "file"}
            ]
            await agent.ok(file("move", path, destination="moved"))
            await agent.ok(file("delete", name))
            await agent.ok(file("delete", "moved"))
    assert snapshot(site.workspace) == {}


async def test_a_name_that_is_not_utf8_is_listed_escaped_and_goes_with_its_folder(site):
    name = os.fsdecode(b"caf\xe9")
    site.put(f"d/{name}", "x")
    (site.workspace / "link").symlink_to(f"d/{name}")
    async with site.kernel() as agent:
        assert (await agent.ok(file("list", "d")))["output"]["entries"] == [
            {"name": "caf\\xe9", "type": "file"}
        ]
        assert refusal_of(await agent.plan(file("read", "link"))) == "path_not_unicode"
        await agent.ok(file("move", "d", destination="e"))
        assert (site.workspace / "e" / name).read_text() == "x"
        done = await agent.ok(file("delete", "e", recursive=True))
    assert kinds(done) == {"e": "deleted", "e/caf\\xe9": "deleted"}


@pytest.mark.parametrize(
    "path",
    ["n" * 256, "é" * 128, "new/" + "n" * 256, "/".join(["n" * 200] * 20)],
    ids=["name", "name in bytes", "name in a new folder", "whole path"],
)
async def test_a_name_or_path_that_is_too_long_is_refused_at_plan_time(site, outside, path):
    async with site.kernel() as agent:
        assert await refusals(agent, path) == {"path_too_long"}


async def test_a_very_long_path_works(site):
    path = "/".join(["n" * 200] * 18)
    async with site.kernel() as agent:
        await agent.ok(file("write", path, content="deep"))
        assert (await agent.ok(file("read", path)))["output"]["content"] == "deep"


async def test_every_way_out_of_the_workspace_is_refused_for_every_action(site, outside):
    sh(site.workspace, f"ln -s {outside} absolute; ln -s ../{outside.name} relative")
    ways = [
        f"../{outside.name}/secret",
        f"{outside}/secret",
        "absolute/secret",
        "relative/new",
        "..",
        "absolute/..",
    ]
    async with site.kernel() as agent:
        for path in ways:
            assert await refusals(agent, path) == {"path_outside_workspace"}, path
        assert await refusals(agent, "a\0b") == {"path_contains_null"}
        for path in ("../workspace/plain", f"{site.workspace}/plain"):
            assert (await agent.ok(file("read", path)))["output"]["path"] == "plain"


async def test_the_root_of_the_disk_is_outside_wherever_the_supervisor_was_started(
    site, outside, monkeypatch
):
    site.put("d/kept")
    monkeypatch.chdir(site.workspace / "d")
    async with site.kernel() as agent:
        assert await refusals(agent, "/") == {"path_outside_workspace"}


async def test_a_link_inside_the_workspace_is_read_and_written_through(site):
    target = site.put("real/a", "old")
    sh(site.workspace, f"ln -s real/a link; ln -s {site.workspace}/real folder; ln -s real/later dangling")
    async with site.kernel() as agent:
        done = await agent.ok(file("write", "link", content="new"))
        assert (await agent.ok(file("read", "folder/a")))["output"]["content"] == "new"
        await agent.ok(file("write", "dangling", content="made"))
    assert (done["output"]["path"], done["receipt"]["footprint"]["write"]) == ("link", ["real/a"])
    assert (site.workspace / "link").is_symlink() and target.read_text() == "new"
    assert (site.workspace / "real/later").read_text() == "made"


async def test_a_link_that_leads_out_can_be_moved_and_deleted_but_not_followed(site, outside):
    (site.workspace / "link").symlink_to(outside / "secret")
    async with site.kernel() as agent:
        for operation in (file("read", "link"), file("stat", "link"), file("write", "link", content="x")):
            assert refusal_of(await agent.plan(operation)) == "path_outside_workspace"
        await agent.ok(file("move", "link", destination="moved"))
        await agent.ok(file("delete", "moved"))
    assert (os.listdir(site.workspace), (outside / "secret").read_text()) == (["plain"], "secret")


async def test_a_loop_of_links_is_named_as_one_and_can_be_deleted(site):
    sh(site.workspace, "ln -s a b; ln -s b a")
    async with site.kernel() as agent:
        for operation in (file("read", "a"), file("read", "a/below"), file("delete", "a/below")):
            assert refusal_of(await agent.plan(operation)) == "path_link_loop"
        await agent.ok(file("delete", "a"))


@pytest.mark.parametrize("action", ["read", "write", "delete"])
async def test_a_folder_swapped_for_a_link_at_the_last_moment_is_not_followed(site, monkeypatch, action):
    site.put("d/a", "planned")
    other = site.put("other/a", "other")
    async with site.kernel() as agent:
        with monkeypatch.context() as patch:
            before_each_call(
                patch, FileHandler, "perform", lambda: sh(site.workspace, "mv d was; ln -s other d")
            )
            assert error_of(await agent.do(file(action, "d/a", content="x"))) == "path_changed"
        assert other.read_text() == "other"
        await agent.ok(file(action, "d/a", content="x"))


async def test_a_home_inside_the_workspace_is_out_of_reach(site, outside):
    site.home = site.workspace / "state/home"
    site.put("state/note")
    async with site.kernel() as agent:
        assert await refusals(agent, "state/home/anything") == {"path_reserved"}
        assert refusal_of(await agent.plan(file("delete", "state", recursive=True))) == "path_reserved"
        listed = (await agent.ok(file("list", "state", recursive=True)))["output"]["entries"]
        assert [each["name"] for each in listed] == ["home", "note"]
        await agent.ok(file("delete", "state/note"))


@pytest.mark.parametrize("configured", ["link", "workspace"])
async def test_a_workspace_behind_a_link_is_read_by_both_spellings(site, configured):
    site.put("a", "A")
    (site.folder / "link").symlink_to("workspace")
    site.extra_environment["MELRA_WORKSPACE"] = str(site.folder / configured)
    async with site.kernel() as agent:
        for spelling in ("link", "workspace"):
            assert (await agent.ok(file("read", f"{site.folder}/{spelling}/a")))["output"]["content"] == "A"
            done = await agent.ok(command("cat", "a", cwd=f"{site.folder}/{spelling}"))
            assert done["output"]["stdout"] == "A"


async def test_commands_reach_a_workspace_behind_a_link_by_both_spellings(site):
    link = site.folder / "link"
    link.symlink_to("workspace")
    site.extra_environment["MELRA_WORKSPACE"] = str(link)
    async with site.kernel() as agent:
        done = await agent.ok(script(f"echo A > {link}/a; cp {site.workspace}/a {site.workspace}/b"))
        assert (await agent.ok(command("cat", f"{link}/b")))["output"]["stdout"] == "A\n"
    assert kinds(done) == {"a": "created", "b": "created"}
