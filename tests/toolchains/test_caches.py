"""A workspace keeps its own caches, over the user's, which never change."""

import shutil
import zipfile

from tests.support.site import sh

# The user's, and how a command names it.
CACHES = {
    ".cache/uv": "$UV_CACHE_DIR",
    ".npm/_cacache": "~/.npm/_cacache",
    "go/pkg/mod": "~/go/pkg/mod",
    ".m2/repository": "~/.m2/repository",
    ".cargo/registry": "$CARGO_HOME/registry",
    ".cargo/git": "$CARGO_HOME/git",
}


def in_each(script):
    return f"for cache in {' '.join(CACHES.values())}; do cd $cache && {script} || exit; done"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


async def test_the_users_caches_show_through_and_changes_stay_with_the_workspace(equipped, site):
    for cache in CACHES:
        equipped.put(f"{cache}/old", "theirs ")
        equipped.put(f"{cache}/doomed")
    before = contents(equipped.home)
    await equipped.inside(in_each("printf 'edited ' >> old && printf 'new ' > new && rm doomed"))
    assert await equipped.inside(in_each("cat old new")) == "theirs edited new " * len(CACHES)
    assert contents(equipped.home) == before

    (site.folder / "other").mkdir()
    equipped.variables["MELRA_WORKSPACE"] = str(site.folder / "other")
    assert await equipped.inside(in_each("cat *")) == "theirs " * len(CACHES)


async def test_what_the_user_fetches_meanwhile_shows_without_a_restart(equipped, site):
    async with site.kernel() as agent:
        assert await equipped.inside(in_each("ls"), agent) == ""
        for cache in CACHES:
            equipped.put(f"{cache}/fetched")
        assert await equipped.inside(in_each("ls"), agent) == "fetched\n" * len(CACHES)


async def test_caches_that_the_user_has_moved_are_found(equipped):
    equipped.put(".npmrc", "cache=~/moved/npm\n")
    equipped.put(".config/go/env", f"GOMODCACHE={equipped.home}/moved/go\n")
    equipped.put("moved/npm/_cacache/npm")
    equipped.put("moved/go/go")
    assert await equipped.inside(in_each("ls")) == "npm\ngo\n"


async def test_the_general_cache_is_the_workspaces_alone_and_can_be_deleted(user, site):
    user.put(".cache/browser/cookies")
    async with site.kernel() as agent:
        await user.inside("touch ~/.cache/kept ~/lost", agent)
        await agent.do(sh("touch ~/.cache/killed; kill -9 $$"))
        assert await user.inside("ls ~/.cache; test ! -e ~/lost", agent) == "kept\n"
        [caches] = site.home.glob("*/*/caches")
        shutil.rmtree(caches)
        assert await user.inside("ls ~/.cache; touch ~/.cache/again", agent) == ""
        assert await user.inside("ls ~/.cache", agent) == "again\n"


async def test_go_resolves_a_new_dependency_from_the_users_cache(user, site):
    user.use_real_toolchains()
    module, versions = "example.invalid/adder", "go/pkg/mod/cache/download/example.invalid/adder/@v"
    user.put(f"{versions}/list", "v1.0.0\n")
    user.put(f"{versions}/v1.0.0.info", '{"Version": "v1.0.0"}')
    user.put(f"{versions}/v1.0.0.mod", f"module {module}\n")
    with zipfile.ZipFile(user.home / versions / "v1.0.0.zip", "w") as archive:
        archive.writestr(f"{module}@v1.0.0/adder/adder.go", "package adder\n")
    site.put("go.mod", "module mine\n\ngo 1.19\n")
    site.put("mine.go", f'package mine\n\nimport _ "{module}/adder"\n')
    before = contents(user.home)
    await user.inside("go mod tidy")
    assert f"require {module} v1.0.0" in (site.workspace / "go.mod").read_text()
    # Go unpacks into folders that not even their owner may write.
    assert await user.inside(f"ls ~/go/pkg/mod/{module}@v1.0.0/adder") == "adder.go\n"
    assert contents(user.home) == before


async def test_a_sandbox_started_ahead_has_what_was_cached_since(equipped, site):
    equipped.put(".npm/_cacache/first", "a")
    async with site.kernel(warm=True) as agent:
        for count in (1, 2, 3):
            equipped.put(f".npm/_cacache/theirs{count}", "b")
            said = await equipped.inside("cd ~/.npm/_cacache; printf c >> first; cat *", agent)
            assert said == "a" + "c" * count + "b" * count
