"""Real projects with real compilers, inside and outside."""

import shutil
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[1] / "samples"
# How to build, what a build says when it does work, how to test, what passing says, and a change.
PROJECTS = {
    "python": (
        "test -d .venv || python3 -m venv --without-pip .venv; .venv/bin/python -m compileall -l .",
        "Compiling",
        ".venv/bin/python -m unittest",
        "Ran 1 test",
        "echo 'ONE = 1' >> adder.py; touch -d yesterday adder.py",
    ),
    "node": ("npm install --offline", "added 1 package", "npm test", "pass 1", "rm -r node_modules"),
    "rust": ("cargo test --no-run", "Compiling", "cargo test", "1 passed", "echo // >> src/lib.rs"),
    "go": ("go build -v", "invalid/adder", "go test -vet=off -v", "PASS: TestAdd", "echo // >> adder.go"),
    "c": ("make", "gcc ", "make test", "passed", "echo // >> adder.c"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROJECTS)
async def test_a_project_builds_once_and_passes_its_tests_on_both_sides(user, site, name):
    build, working, test, passed, change = PROJECTS[name]
    shutil.copytree(SAMPLES / name, site.workspace, dirs_exist_ok=True)
    site.git("init")
    user.use_real_toolchains()
    async with site.kernel() as agent:
        assert working in await user.inside(build, agent)
        assert passed in await user.inside(test, agent)
    async with site.kernel() as agent:
        assert working not in await user.inside(build, agent)
        # Go keeps its objects in a cache, and each side has its own. One serves both here, to save time.
        [caches] = site.home.glob("*/*/caches")
        user.variables["GOCACHE"] = str(caches / "general" / "go-build")
        assert working not in user.outside(build)
        assert passed in user.outside(test)
        assert working in user.outside(f"{change}; {build}")
        assert working not in await user.inside(build, agent)


@pytest.mark.slow
async def test_the_users_compiler_flags_apply_inside_too(user, site):
    shutil.copytree(SAMPLES / "rust", site.workspace, dirs_exist_ok=True)
    user.use_real_toolchains()
    user.put(".cargo/config.toml", "[profile.dev]\ndebug = 1\n")
    user.variables["RUSTFLAGS"] = "-C overflow-checks=off"
    user.outside("cargo build")
    said = await user.inside("cargo build -v")
    assert said.split()[:2] == ["Fresh", "adder"]
    assert "Compiling" in await user.inside("RUSTFLAGS= cargo build")
