"""Real pip, npm, cargo and go fetch from a mirror on loopback, and a lane's commands then run offline."""

import pytest
import trio

from melra.contract.errors import MelraError
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel
from melra.mesh.dependencies import provide
from melra.mesh.worktrees import create, discard_unused
from melra.policy.lanes import Lane
from tests.egress.test_tools import put
from tests.gate.test_bootstraps import npm_project
from tests.support.gates import checks
from tests.support.registries import CRATE, gate_file
from tests.support.site import Agent, sh


async def provided(repository):
    return await provide(repository.environment, repository.workspace, repository.base)


async def in_the_lane(repository, script):
    settings = load_settings(repository.environment, lane=Lane(("src",), "lane"))
    async with open_kernel(settings) as kernel:
        done = await Agent(kernel).do(sh(script, timeoutMs=120_000))
    assert "output" in done, done
    return done["output"]


def python_project(registry):
    members = {
        "tiny.py": "import sys\ndef main(): print(sys.prefix)\n",
        "tiny-1.0.dist-info/entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
    }
    gate = gate_file("python", "needs/dev.txt", "tiny", [registry.host])
    return {"melra-gate.toml": gate, "needs/dev.txt": registry.wheel("tiny", members)}


@pytest.mark.parametrize("files", [{}, {"melra-gate.toml": checks(test="true")}])
async def test_with_no_bootstraps_nothing_is_done(repository, files):
    repository.branch_off(files).commit({"melra-gate.toml": gate_file("go", "go.sum", "true")})
    assert await provided(repository) == []
    assert not (repository.home / "gate").exists()


@pytest.mark.slow
async def test_each_worktree_gets_a_working_venv_of_its_own(equipped, registry):
    equipped.branch_off(python_project(registry))
    assert await provided(equipped) == [{"name": "own", "kind": "python", "cached": False}]
    output = await in_the_lane(equipped, ".venv/bin/tiny && uv run tiny && . .venv/bin/activate && tiny")
    assert output["stdout"] == f"{equipped.workspace}/.venv\n" * 3, output
    assert equipped.status == ""
    next(equipped.workspace.glob(".venv/lib/*/site-packages/tiny.py")).write_text("Spoilt.")

    asked, environment = registry.asked, equipped.environment
    others = {"spaced": equipped.folder / "it's spaced", "long": equipped.folder / ("long" * 60)}

    async def another(branch, folder):
        await create(environment, equipped.primary, branch, equipped.base, folder)
        assert await provide(environment, folder, equipped.base) == [
            {"name": "own", "kind": "python", "cached": True}
        ]
        script = ["sh", "-c", ".venv/bin/tiny && . .venv/bin/activate && tiny"]
        done = await trio.run_process(script, cwd=folder, env=environment, capture_stdout=True)
        assert done.stdout.decode() == f"{folder}/.venv\n" * 2
        assert await discard_unused(environment, equipped.primary, branch, equipped.base, folder)

    async with trio.open_nursery() as nursery:
        for each in others.items():
            nursery.start_soon(another, *each)
    assert registry.asked == asked


@pytest.mark.slow
async def test_uv_takes_the_venv_beside_its_lock_for_up_to_date(equipped, registry):
    python_project(registry)
    put(equipped.user_home / ".config/uv/uv.toml", f'index-url = "{registry.url}/simple"\n')
    equipped.put("api/pyproject.toml", '[project]\nname = "api"\nversion = "1"\ndependencies = ["tiny"]\n')
    assert (await registry.plainly("cd api && uv lock"))["exitCode"] == 0
    equipped.branch_off({"melra-gate.toml": gate_file("python", "api/uv.lock", "tiny", [registry.host])})
    await provided(equipped)
    output = await in_the_lane(equipped, "cd api && uv run tiny")
    assert (output["stdout"], equipped.status) == (f"{equipped.workspace}/api/.venv\n", ""), output


@pytest.mark.slow
async def test_node_modules_are_in_place_with_their_workspaces(equipped, registry):
    gate = gate_file("npm", "web/package-lock.json", "tiny", [registry.host])
    equipped.branch_off(
        npm_project(registry, "web/") | {"melra-gate.toml": gate, ".gitignore": "node_modules/\n"}
    )
    equipped.put("web/node_modules/stale/index.js")
    assert await provided(equipped) == [{"name": "own", "kind": "npm", "cached": False}]
    output = await in_the_lane(equipped, "cd web && ls node_modules && node_modules/.bin/own")
    assert output["stdout"] == "own\ntiny\ntiny\n2\n", output
    assert (equipped.status, registry.asked) == ("", ["/tiny/-/tiny-1.0.0.tgz"])
    equipped.put("web/node_modules/tiny/index.js", "Spoilt.")
    assert (await equipped.check()).state == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cargo", "go"])
async def test_crates_and_modules_are_in_the_workspaces_caches(equipped, registry, kind):
    if kind == "cargo":
        lock, script = "Cargo.lock", "cargo check --locked"
        files = {
            lock: registry.crate({"src/lib.rs": "pub const N: u8 = 1;"}),
            "Cargo.toml": CRATE.format("adder") + '[dependencies]\ntiny = "1"\n',
            "src/lib.rs": "pub const N: u8 = tiny::N;",
        }
    else:
        lock, script = "go.sum", "go build ./..."
        files = registry.go_module() | {
            "a.go": 'package a\n\nimport "tiny.invalid/tiny"\n\nconst N = tiny.N\n'
        }
    gate = gate_file(kind, lock, script, [registry.host])
    equipped.branch_off(files | {"melra-gate.toml": gate, ".gitignore": "target/\n"})
    assert (await in_the_lane(equipped, script))["exitCode"] != 0
    assert [[each["cached"] for each in await provided(equipped)] for _ in range(2)] == [[False], [True]]
    output = await in_the_lane(equipped, script)
    assert (output["exitCode"], equipped.status) == (0, ""), output


@pytest.mark.slow
async def test_a_failure_raises_with_what_the_tool_said_and_a_tracked_folder_is_kept(equipped, registry):
    files = python_project(registry)
    equipped.branch_off(files | {".venv/mine": "1"})
    with pytest.raises(MelraError, match="dependencies_place_taken"):
        await provided(equipped)
    assert equipped.status == ""
    equipped.commit({"needs/dev.txt": files["needs/dev.txt"].replace("==1.0", "==2.0")})
    with pytest.raises(MelraError, match=r"(?s)gate_bootstrap_failed.*tiny==2\.0"):
        await provided(equipped)
