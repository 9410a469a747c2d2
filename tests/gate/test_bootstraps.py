"""Real pip, npm, cargo and go fetch from a mirror on loopback, and the checks then run offline."""

import json
import re
import subprocess

import pytest

from tests.egress.test_tools import put, tarball
from tests.support.registries import CRATE, equipped, gate_file, mirrored

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    return equipped(tmp_path)


@pytest.fixture
def registry(project):
    with mirrored(project) as found:
        yield found


def failed(run, code, *said):
    assert (run.code, run.reasons) == (1, [code]), run.log
    assert all(each in run.log for each in said), run.log


def in_python(registry):
    return f"import os; os.system({registry.trap!r})\n"


def test_python_installs_wheels_and_nothing_of_them_or_of_the_change_runs_online(project, registry):
    trap = in_python(registry)
    lock = registry.wheel("tiny", {"tiny.py": "N = 1\n", "tiny.pth": f"{trap.strip()}; print('loaded')\n"})
    script = "python3 -c 'import tiny; print(tiny.N)' | tr '\\n' ' ' | grep 'loaded 1'"
    project.start(gate_file("python", "requirements.txt", script, [registry.host]))
    elsewhere = f"{registry.url}/trap"
    project.commit(
        {
            "requirements.txt": f"--extra-index-url {elsewhere}\n{lock}".replace("\n", "\r\n").encode(
                "utf-16"
            ),
            "pip.conf": f"[global]\nindex-url = {elsewhere}\n",
            "pip.py": trap,
            "venv.py": trap,
        }
    )
    project.extra_environment["PIP_CONFIG_FILE"] = str(project.workspace / "pip.conf")

    run = project.gate()

    assert run.code == 0, run.log
    assert registry.asked == ["/simple/tiny/", "/simple/tiny/tiny-1.0-py3-none-any.whl"]


async def test_python_builds_nothing_from_source(project, registry):
    backend = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
    source = tarball({"tiny-1.0/pyproject.toml": backend, "tiny-1.0/own.py": in_python(registry)})
    lock = registry.python_file("tiny", "tiny-1.0.tar.gz", source)
    project.start(gate_file("python", "r.txt", "true", [registry.host]), {"r.txt": lock})

    failed(project.gate(), "gate_bootstrap_failed", "Nothing is built from source")
    project.commit({"r.txt": f"--no-binary :all:\n{lock}"})
    failed(project.gate(), "gate_lock_refused", "--no-binary")
    assert registry.asked == ["/simple/tiny/"]

    await registry.plainly(f"uv pip install --target /tmp/t -i {registry.url}/simple -r r.txt")
    assert "/trap" in registry.asked


def test_python_refuses_a_wrong_hash(project, registry):
    lock = registry.wheel("tiny", {"tiny.py": ""})
    registry.wheel("tiny", {"tiny.py": "other = 1"})
    project.start(gate_file("python", "r.txt", "true", [registry.host]), {"r.txt": lock})
    failed(project.gate(), "gate_bootstrap_failed", "not what the lock says")


def npm_project(registry, folder=""):
    scripts = dict.fromkeys(("preinstall", "postinstall", "prepare"), registry.trap)
    code = "#!/usr/bin/env node\nmodule.exports = 1; console.log('tiny');\n"
    tiny = registry.npm_package("tiny", code, scripts=scripts, bin={"tiny": "index.js"})
    top = {"name": "top", "workspaces": ["packages/*"]}
    own = {"name": "own", "version": "1.0.0", "dependencies": {"tiny": "1.0.0"}, "bin": {"own": "cli.js"}}
    packages = {
        "": top,
        "packages/own": own | {"hasInstallScript": True},
        "node_modules/own": {"resolved": "packages/own", "link": True},
        "node_modules/tiny": tiny | {"hasInstallScript": True, "bin": {"tiny": "index.js"}},
    }
    files = {
        "package.json": "\ufeff" + json.dumps(top | {"scripts": scripts}),
        "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": packages}),
        "packages/own/package.json": json.dumps(own | {"scripts": scripts}),
        "packages/own/cli.js": "#!/usr/bin/env node\nconsole.log(require('tiny') + 1);\n",
    }
    return {folder + path: text for path, text in files.items()}


def edited_lock(project, key, **fields):
    lock = json.loads((project.workspace / "package-lock.json").read_text())
    lock["packages"][key] = lock["packages"].get(key, {}) | fields
    return {"package-lock.json": json.dumps(lock)}


async def test_npm_installs_workspaces_in_a_subfolder_with_no_script_run(project, registry):
    # The tree's package.json has scripts, and the copy that npm was given has none.
    script = "tiny | grep tiny && own | grep 2 && grep prepare web/package.json"
    files = npm_project(registry, "web/") | {
        "web/.npmrc": f"ignore-scripts=false\nregistry={registry.url}/trap/"
    }
    project.start(gate_file("npm", "web/package-lock.json", script, [registry.host]), files)

    run = project.gate()

    assert run.code == 0, run.log
    assert registry.asked == ["/tiny/-/tiny-1.0.0.tgz"]
    assert not (project.workspace / "web/node_modules").exists()
    assert [each.name for each in project.home.glob("gate/dependencies/*/tree/web/*")] == ["node_modules"]
    await registry.plainly(f"cd web && npm ci --registry {registry.url}")
    assert "/trap" in registry.asked


def test_npm_refuses_a_wrong_hash_and_to_cover_the_trees_own_files(project, registry):
    files = npm_project(registry)
    project.start(gate_file("npm", "package-lock.json", "true", [registry.host]), files)

    project.commit(edited_lock(project, "node_modules/tiny", integrity=f"sha512-{'A' * 86}=="))
    failed(project.gate(), "gate_bootstrap_failed", "not what the lock says")
    project.commit(files | {"packages/own/node_modules/a.js": ""})
    failed(project.gate(), "gate_lock_refused", "over the tree's own 'packages/own/node_modules'")


async def test_npm_runs_no_git_for_a_dependency_that_the_lock_lacks(project, registry):
    manifest = {"dependencies": {"tiny": f"git+{registry.url}/trap.git"}}
    files = {"package.json": json.dumps(manifest), "package-lock.json": '{"lockfileVersion":3,"packages":{}}'}
    project.start(gate_file("npm", "package-lock.json", "true", [registry.host]), files)
    failed(project.gate(), "gate_bootstrap_failed")
    assert registry.asked == []
    await registry.plainly("npm ci --allow-git=all")
    assert any(each.startswith("/trap.git") for each in registry.asked)


async def test_cargo_fetches_without_the_changes_settings_and_builds_offline(project, registry):
    build = (
        f'fn main() {{ let _ = std::process::Command::new("sh").args(["-c", "{registry.trap}"]).status(); }}'
    )
    lock = registry.crate({"src/lib.rs": "pub const N: u8 = 1;", "build.rs": build})
    commit = registry.repository(
        "vcs", {"Cargo.toml": CRATE.format("vcs"), "src/lib.rs": "pub const N: u8 = 1;"}
    )
    from_git = f'\n[[package]]\nname = "vcs"\nversion = "1.0.0"\nsource = "git+{registry.url}/vcs#{commit}"\n'
    lock = lock.replace(' "tiny",\n', ' "tiny",\n "vcs",\n') + from_git
    files = {
        "Cargo.toml": CRATE.format("adder") + f'[dependencies]\ntiny = "1"\nvcs.git = "{registry.url}/vcs"\n',
        "Cargo.lock": lock,
        "src/lib.rs": "pub const N: u8 = tiny::N + vcs::N;",
        ".cargo/config.toml": 'build.rustc = "./compiler"\n',
        "compiler": f'#!/bin/sh\n{registry.trap} >/dev/null\nexec rustc "$@"\n',
    }
    project.start(gate_file("cargo", "Cargo.lock", "cargo check --locked", [registry.host]), files)

    run = project.gate()

    assert run.code == 0, run.log
    assert "/crates/tiny/1.0.0/download" in registry.asked
    assert "/trap" not in registry.asked
    await registry.plainly("cargo fetch")
    assert "/trap" in registry.asked
    project.commit({"Cargo.lock": re.sub(r'(?<=checksum = ").{8}', "0" * 8, lock)})
    failed(project.gate(), "gate_bootstrap_failed", "not what the lock says")


async def test_go_fetches_modules_and_no_toolchain(project, registry):
    files = registry.go_module() | {"a.go": 'package a\n\nimport "tiny.invalid/tiny"\n\nconst N = tiny.N\n'}
    version = subprocess.check_output(["go", "env", "GOVERSION"], cwd="/", text=True)
    # An older Go knows no such line, and never fetches another.
    switches = int(re.findall(r"\d+", version)[1]) >= 21
    files["go.mod"] += "\ntoolchain go1.999.0\n" * switches
    project.start(gate_file("go", "go.sum", "go build ./...", [registry.host]), files)

    run = project.gate()

    assert run.code == 0, run.log
    assert not any("toolchain" in each for each in registry.asked)
    await registry.plainly(f"GOTOOLCHAIN=auto GOPROXY={registry.url}/go GOFLAGS= go mod download")
    assert any("toolchain" in each for each in registry.asked) == switches
    put(project.workspace / "go.sum", files["go.sum"].replace("h1:", "h1:A", 1))
    project.commit()
    failed(project.gate(), "gate_bootstrap_failed", "not what the lock says")


def test_a_missing_lock_or_tool_is_named(project):
    project.start(gate_file("go", "go.sum", "true"))
    failed(project.gate(), "gate_lock_not_found", "'go.mod'", "Commit it")
    project.commit({"go.mod": "module a\n"})
    (tools := project.folder / "few").mkdir()
    for name in ("git", "bwrap", "sh"):
        (tools / name).symlink_to(f"/usr/bin/{name}")
    project.extra_environment["PATH"] = str(tools)
    failed(project.gate(), "gate_bootstrap_failed", "There is no `go` on PATH")
