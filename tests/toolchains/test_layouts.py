"""Whatever is on PATH runs, and nothing that is kept beside it shows."""

import json
import os

import pytest

from tests.support.site import command, sh


async def test_a_pyenv_shim_runs_and_cannot_be_changed(user, site):
    user.program(".pyenv/shims/demo", 'exec "$PYENV_ROOT/libexec/pyenv" demo')
    user.program(".pyenv/libexec/pyenv", 'exec "$PYENV_ROOT/versions/$(cat ~/.pyenv/version)/bin/$1"')
    real = user.program(".pyenv/versions/3.12.1/bin/demo", "echo demo ran")
    user.put(".pyenv/version", "3.12.1\n")
    user.on_path(".pyenv/shims")
    async with site.kernel() as agent:
        assert (await agent.ok(command("demo")))["output"]["stdout"] == "demo ran\n"
        changed = await agent.do(sh(f"echo >> {real}"))
    assert "Read-only file system" in changed["output"]["stderr"]


# A folder on PATH, the program in it, a file that the program needs, and files with tokens.
LAYOUTS = {
    "pyenv": (".pyenv/shims", ".pyenv/versions/3/lib/x", [".pyenv/versions/3/pip.conf", ".pypirc"]),
    "nvm": (
        ".nvm/versions/node/v20/bin",
        ".nvm/versions/node/v20/lib/x",
        [".nvm/versions/node/v20/etc/npmrc", ".nvm/.npmrc", ".npmrc"],
    ),
    "rustup": (".cargo/bin", ".rustup/toolchains/stable/x", [".cargo/credentials.toml", ".cargo/bin/notes"]),
    "go": ("sdk/go/bin", "sdk/go/pkg/tool/x", [".netrc", "sdk/notes"]),
    "maven": ("maven/bin", "maven/lib/x", ["maven/conf/settings.xml", ".m2/settings-security.xml"]),
    "venv": ("project/bin", "project/lib/x", ["project/pip.conf", "project/.env"]),
    "uv": (".local/bin", ".local/share/uv/python/3/x", [".local/share/uv/credentials/credentials.toml"]),
    "zig": ("zig", "zig/lib/x", ["zig/notes", "zig/private/notes"]),
}


@pytest.mark.parametrize("name", LAYOUTS)
async def test_a_toolchain_runs_without_the_tokens_beside_it(user, site, name):
    folder, needed, secrets = LAYOUTS[name]
    user.program(f"{folder}/tool", f"cat {user.put(needed, 'it ran')}")
    for index, path in enumerate([".ssh/id", *secrets]):
        user.put(path, f"TOKEN-{'abcd'[index]}")
    user.on_path(folder)
    assert await user.inside(f"tool; grep -Rs TOKEN {user.home} ~ || true") == "it ran"
    site.use_preset("coding", sandbox={"readOnly": [str(user.home)]})
    assert len(await user.tokens_in_sight()) == 1 + len(secrets)


@pytest.mark.parametrize("name", ["cargo", "cargo [1]"])
async def test_cargos_token_is_covered_where_its_home_is_shown(user, name):
    user.program("kit/bin/tool")
    user.put(f"kit/share/{name}/credentials.toml", "TOKEN-cargo")
    user.put(f"kit/share/{name}/plain", "TOKEN-shown")
    user.on_path("kit/bin")
    user.variables["CARGO_HOME"] = str(user.home / "kit/share" / name)
    assert await user.tokens_in_sight() == ["TOKEN-shown"]


async def test_notes_among_scripts_stay_unseen_as_they_come_and_go(user, site):
    user.program("bin/one", "echo TOKEN-script")
    user.program("bin/two")
    first = user.put("bin/.first", "TOKEN-first")
    user.on_path("bin")
    async with site.kernel() as agent:
        assert await user.tokens_in_sight(agent) == ["TOKEN-script"]
        first.unlink()
        user.put("bin/second", "TOKEN-second")
        assert await user.tokens_in_sight(agent) == ["TOKEN-script"]


async def test_a_folder_of_scripts_may_hold_other_toolchains(user):
    for name in ("one", "two", "three"):
        user.program(f"tools/{name}", f"echo {name}")
    user.program("tools/kit/bin/kit", "echo kit")
    user.program("tools/four-1.0/four", "echo four")
    user.link("tools/four", "four-1.0/four")
    user.link("tools/say", "/bin/echo")
    user.put("tools/private/notes", "TOKEN-notes")
    user.on_path("tools", "tools/kit/bin")
    assert (await user.inside("one; kit; four; say five")).split() == ["one", "kit", "four", "five"]
    assert await user.tokens_in_sight() == []


@pytest.mark.parametrize("linked", [True, False])
async def test_a_tool_with_a_virtual_environment_of_its_own_runs(user, linked):
    venv = user.home / ".local/share/pipx/venvs/tool"
    user.outside(f"python3 -m venv --without-pip {venv}")
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "tool.py").write_text("print('it ran')")
    user.put(venv / "pip.conf", "TOKEN-pip")
    user.put(venv / "bin/tool" if linked else ".local/bin/tool", f"#!{venv}/bin/python\nimport tool", 0o755)
    if linked:
        user.link(".local/bin/tool", venv / "bin/tool")
    user.on_path(".local/bin")
    assert await user.inside(f"tool; test ! -e {venv}/pip.conf") == "it ran\n"


async def test_the_home_itself_on_path_shows_nothing(user):
    user.put("notes", "TOKEN-notes")
    user.put(".cache/notes", "TOKEN-cache")
    user.program("bin/uv")
    user.on_path(".", "..", "bin", "missing")
    user.variables |= {"UV_CACHE_DIR": str(user.home / ".cache"), "UV_PYTHON_INSTALL_DIR": str(user.home)}
    assert await user.tokens_in_sight() == []


async def test_a_link_in_the_workspace_cannot_choose_what_is_shown(user, site):
    user.program("private/run", "echo TOKEN-private")
    (site.workspace / "bin").symlink_to(user.home / "private")
    user.on_path(site.workspace / "bin")
    assert await user.tokens_in_sight() == []
    user.on_path("private")
    assert await user.tokens_in_sight() == ["TOKEN-private"]


@pytest.mark.parametrize("listed", [".", ".cargo", ".cargo/registry", ".cargo/config.toml"])
async def test_listing_cargos_home_as_read_only_does_not_stop_commands(user, site, listed):
    user.program(".cargo/bin/cargo", "echo it ran")
    user.put(".cargo/config.toml", "[build]\njobs = 1\n")
    user.put(".cargo/registry/crate")
    user.on_path(".cargo/bin")
    site.use_preset("coding", sandbox={"readOnly": [str(user.home / listed)]})
    assert await user.inside("cargo; ls $CARGO_HOME/registry") == "it ran\ncrate\n"


async def test_a_refusal_names_the_setting_and_tells_nothing_of_the_host(user, site):
    present = user.program("private/tool", "echo it ran")
    async with site.kernel() as agent:
        plans = [await agent.plan(command(str(path))) for path in (present, present.with_name("lost"))]
    there, lost = (json.dumps(plan["advice"]) for plan in plans)
    assert there.replace("private/tool", "private/lost") == lost
    assert "sandbox.readOnly" in there
    site.use_preset("coding", sandbox={"readOnly": [str(present.parent)]})
    assert await user.inside(str(present)) == "it ran\n"


async def test_many_versions_and_scripts_take_no_more_mounts_than_one(user):
    def install(number):
        user.program(f"bin/tool{number}")
        user.program(f".nvm/versions/node/v{number}/bin/node")
        os.makedirs(user.home / f".nvm/versions/node/v{number}/lib")

    install(0)
    user.on_path("bin", ".nvm/versions/node/v0/bin")
    few = await user.inside("wc -l < /proc/self/mountinfo")
    for number in range(1, 20):
        install(number)
    assert await user.inside("wc -l < /proc/self/mountinfo") == few
