"""A hidden file is out of every effect's sight, and safe from what could not see it."""

import os

import pytest

from tests.support.site import command, file, sh
from tests.support.trees import error_of, held_paths, kinds, refusal_of, snapshot
from tests.support.trees import sh as outside

FIND = command("grep", "-Rls", "TOKEN", ".")
HIDDEN = [".env", "app/.env.local", "app/deep/id.key", "app/local.json", "vault/a/b", "by-policy"]
SHOWN = [".env.example", "local.json", "app/public.key", "py/.env/pyvenv.cfg"]


@pytest.fixture
def secrets(site):
    site.use_preset("coding", sandbox={"hidden": ["/by-policy"]})
    site.put(".melraignore", "*.key\nvault/\n!by-policy\n!.env\n")
    site.put("app/.melraignore", "/local.json\n!public.key\n")
    for path in (*HIDDEN, *SHOWN):
        site.put(path, "TOKEN\n")


async def seen_by_commands(agent, **fields):
    done = await agent.do(FIND | fields)
    return {line.removeprefix("./") for line in done["output"]["stdout"].splitlines()}


@pytest.mark.usefixtures("secrets")
async def test_commands_search_and_listings_all_see_the_same(site):
    async with site.kernel() as agent:
        assert await seen_by_commands(agent) == set(SHOWN)
        assert await seen_by_commands(agent, writes=["app"]) == set(SHOWN)
        assert await seen_by_commands(agent, writes=["."]) == set(SHOWN)
        matches = (await agent.ok(file("search", ".", pattern="TOKEN")))["output"]["matches"]
        entries = (await agent.ok(file("list", ".", recursive=True)))["output"]["entries"]
    assert {match["path"] for match in matches} == set(SHOWN)
    assert {e["name"] for e in entries if e["type"] == "file"} == {*SHOWN, ".melraignore", "app/.melraignore"}


@pytest.mark.usefixtures("secrets")
async def test_no_spelling_or_link_reaches_a_hidden_file(site):
    outside(site.workspace, f"ln -s .env near; ln -s {site.workspace}/vault far; ln -s .env.example fair")
    spellings = [
        *HIDDEN,
        "./.env",
        "app/../.env",
        f"{site.workspace}/.env",
        "vault//a/./b",
        "near",
        "far/a/b",
    ]
    async with site.kernel() as agent:
        for path in spellings:
            for operation in (
                *(file(action, path) for action in ("read", "stat", "hash", "list")),
                file("search", path, pattern="TOKEN"),
                file("write", path, content="x"),
                file("edit", path, edits=[{"old": "TOKEN", "new": "x"}]),
            ):
                assert refusal_of(await agent.plan(operation)) == "path_hidden", operation
            evidence = [{"type": "file_contains", "path": path, "text": "TOKEN"}]
            assert refusal_of(await agent.plan(command("true"), requiredEvidence=evidence)) == "path_hidden"
        assert refusal_of(await agent.plan(file("move", ".env", destination="x"))) == "path_hidden"
        assert error_of(await agent.do(file("move", "app", destination="x"))) == "path_holds_hidden"
        assert error_of(await agent.do(file("delete", "app", recursive=True))) == "path_holds_hidden"
        assert await seen_by_commands(agent) == {*SHOWN, "fair"}
        assert "did you mean '.env'" not in str(await agent.plan(file("delete", "env"))).lower()
        assert (await agent.ok(file("read", "fair")))["output"]["content"] == "TOKEN\n"


async def test_rules_are_read_as_their_author_meant_them(site):
    site.use_preset("coding", sandbox={"hidden": [f"{site.workspace}/policy/secret"]})
    rules = {
        "crlf": b"other\r\nsecret\r\n",
        "cr": b"other\rsecret\r",
        "mark": b"\xef\xbb\xbfsecret",
        "joined": b"other\n\xef\xbb\xbfsecret\n",
        "wide": "secret\r\n".encode("utf-16"),
        "blanks": b"  secret\t\n",
        "comment": b"secret  # the key\n",
        "quoted": "\u201csecret\u201d".encode(),
        "dot": b".\\secret",
        "case": b"SECRET",
        "caf\u00e9/legacy": "s[\u00e9e]cret".encode("cp1252"),
        "absolute": f"{site.workspace}/absolute/secret",
        "policy": b"",
        "node_modules": b"secret",
        "control": b"# secret\nsecrets\n",
    }
    for folder, content in rules.items():
        site.put(f"{folder}/.melraignore", content)
        site.put(f"{folder}/secret", "TOKEN")
    site.put(".melraignore", "cle\u0301\n")
    site.put("cl\u00e9", "TOKEN")
    async with site.kernel() as agent:
        assert await seen_by_commands(agent) == {"control/secret"}
        for folder in rules.keys() - {"control"}:
            assert refusal_of(await agent.plan(file("read", f"{folder}/secret"))) == "path_hidden"


async def test_rules_that_cannot_be_read_stop_work_and_a_folder_of_that_name_does_not(site):
    site.use_preset("coding")
    site.put("d/f", "TOKEN")
    async with site.kernel() as agent:
        await agent.ok(command("mkdir", ".melraignore"))
        assert await seen_by_commands(agent) == {"d/f"}
        (site.workspace / "d/.melraignore").symlink_to("elsewhere")
        assert error_of(await agent.do(FIND)) == "melraignore_unreadable"
        assert refusal_of(await agent.plan(file("read", "d/f"))) == "melraignore_unreadable"
        (site.workspace / "d/.melraignore").unlink()
        assert await seen_by_commands(agent) == {"d/f"}


@pytest.mark.slow
async def test_the_survey_follows_files_and_rules_as_they_come_and_go(site):
    site.use_preset("coding")
    steps = [
        ("mkdir -p a/b; echo TOKEN | tee a/b/.env > a/b/key", {"a/b/key"}),
        ("mv a c; echo TOKEN > c/.env", {"c/b/key"}),
        ("echo /c/b/key > .melraignore", set()),
        ("mv c a; mkdir -p c/b; echo TOKEN > c/b/key", {"a/b/key"}),
        ("mv a t; mv c a; mv t c; mv c/.env c/open", {"a/b/key", "c/open"}),
        ("echo a/ >> .melraignore", {"c/open"}),
        (
            "rm .melraignore c/b/.env; mkdir c/b/.env; mv c/b/key c/b/.env",
            {"a/b/key", "c/open", "c/b/.env/key"},
        ),
        ("mkdir ../in; echo key > ../in/.melraignore; mv a/b ../in; rm -r a c; mv ../in a", set()),
        ("mkdir .venv; echo TOKEN > .venv/key; echo TOKEN > \"$(printf '.env.\\377')\"", {".venv/key"}),
        ("echo key > .venv/.melraignore", set()),
    ]
    async with site.kernel() as agent:
        for step, expected in steps:
            outside(site.workspace, step)
            assert await seen_by_commands(agent) == expected, step


@pytest.mark.parametrize(
    ("script", "left"),
    [
        ("rm -rf d", set()),
        ("mv d e", {"e", "e/plain"}),
        ("mv d e; mv e d", {"d/plain"}),
        ("rm -rf d; mkdir -p d/vault; echo x | tee d/.env > d/vault/key", set()),
        ("echo TOKEN > d/.env; mkdir d/vault", {"d/plain"}),
    ],
)
async def test_a_command_leaves_alone_what_it_could_not_see(site, script, left):
    site.use_preset("coding", sandbox={"hidden": ["vault/"]})
    for path in ("d/.env", "d/vault/key", "d/plain"):
        site.put(path, "TOKEN\n")
    # Far too large to be read on the way.
    os.truncate(site.put("d/vault/disk"), 1 << 40)
    hidden = ["d/.env", "d/vault", "d/vault/key", "d/vault/disk"]
    before = [(site.workspace / path).stat().st_ctime_ns for path in hidden]
    async with site.kernel() as agent:
        done = await agent.ok(sh(script))
    assert [(site.workspace / path).stat().st_ctime_ns for path in hidden] == before
    (site.workspace / "d/vault/disk").unlink()
    assert snapshot(site.workspace).keys() == {"d", *hidden[:3], *left}
    assert done["output"]["keptHidden"] == ["d/.env", "d/vault"]


async def test_a_folder_with_a_hidden_file_cannot_be_replaced_and_a_new_name_is_free(site):
    site.use_preset("coding")
    site.put("d/.env", "TOKEN")
    async with site.kernel() as agent:
        assert error_of(await agent.do(sh("rm -r d; ln -s . d"))) == "path_holds_hidden"
        assert kinds(await agent.ok(sh("echo TOKEN > .env"))).keys() == {".env"}
        assert await seen_by_commands(agent) == set()


@pytest.mark.usefixtures("secrets")
async def test_reveal_asks_shows_only_what_it_names_and_holds_a_change_to_it(site):
    site.put("vault/a/other", "TOKEN")
    async with site.kernel() as agent:
        assert (await agent.plan(FIND | {"reveal": [".env"]}))["status"] == "awaiting_approval"
        assert (await agent.plan(FIND | {"reveal": [".env.example"]}))["status"] == "planned"
        assert await seen_by_commands(agent, reveal=[".env", "vault/a/b"]) == {*SHOWN, ".env", "vault/a/b"}
        assert await seen_by_commands(agent) == set(SHOWN)
        held = await agent.do(sh("rm -r vault", reveal=["vault/a/b"]))
        assert held_paths(held) == ["vault/a/b"]
        assert (await agent.execute(held["task"]))["task"]["status"] == "verified_success"
    assert snapshot(site.workspace / "vault").keys() == {"a", "a/other"}


@pytest.mark.usefixtures("secrets")
@pytest.mark.parametrize("home", [".melra", "vault/state"])
async def test_files_are_hidden_when_melras_home_is_in_the_workspace(site, home):
    site.home = site.workspace / home
    async with site.kernel() as agent:
        assert await seen_by_commands(agent) == set(SHOWN)
        assert (await agent.ok(sh(f"ls {home} 2>/dev/null; echo x > made")))["output"]["stdout"] == ""
        assert (await agent.ok(command("ls", "-a")))["output"]["stdout"].count(".env\n") == 0
    assert (site.workspace / "made").exists()
