"""Both SDKs as users get them: built into packages, and installed outside the checkout."""

import fcntl
import json
import os
import shutil
from pathlib import Path

from melra.sandbox.runtime import interpreter
from tests.support.installing import CHECKOUT, downloaded, repository_in, run

PROGRAMS = Path(__file__).with_name("programs")
NODE = CHECKOUT / ".tools" / "clients" / "bin" / "node"


def prepared(name):
    path = CHECKOUT / ".tools" / "sdks" / name
    assert path.exists(), f"{path} is missing: run `scripts/setup --tests`"
    return path


def made_once(tmp_path_factory, name, make):
    """A folder that all of pytest's workers share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "made").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "made").touch()
    return folder


def install_wheel(folder):
    """With uv, which is far quicker. tests/end_to_end installs the wheel with pip."""
    uv = shutil.which("uv", path=f"{CHECKOUT / '.tools' / 'bin'}:{os.environ['PATH']}")
    assert uv, "uv is missing: run `scripts/setup --tests`"
    offline = ["--offline", "--no-index", "--find-links", downloaded("wheels"), "--python", folder / "venv"]
    repository = repository_in(folder)
    run(folder, uv, "venv", "--no-project", "--python", interpreter(), "venv")
    run(folder, uv, "build", *offline, "--wheel", "--out-dir", "dist", repository)
    shutil.rmtree(repository)
    run(folder, uv, "pip", "install", *offline, *folder.glob("dist/*.whl"))


def tsc():
    return [NODE, prepared("sdk-ts") / "node_modules" / "typescript" / "bin" / "tsc"]


def install_tarball(folder):
    """Leaves a project in `app`. Packing compiles, so this is also the type check of the SDK's source."""
    source, app, modules = folder / "source", folder / "app", prepared("sdk-ts") / "node_modules"
    shutil.copytree(
        CHECKOUT / "sdk-ts", source, ignore=shutil.ignore_patterns("node_modules", "dist", "*.tgz")
    )
    (source / "node_modules").symlink_to(modules)
    npm = ["env", f"PATH={NODE.parent}:{os.environ['PATH']}", "npm", "--offline", "--no-audit", "--no-fund"]
    # Even offline, npm would ask its registry for a newer npm.
    npm.append("--no-update-notifier")
    run(source, *npm, "pack", "--pack-destination", folder)
    # With no registry, npm finds what the package needs already here. It removes whatever is not declared.
    lock = json.loads((source / "package-lock.json").read_text())
    needed = {name: package for name, package in lock["packages"].items() if name and not package.get("dev")}
    for name in (*needed, "node_modules/.bin"):
        shutil.copytree(modules.parent / name, app / name, symlinks=True, dirs_exist_ok=True)
    (app / "package-lock.json").write_text(json.dumps({"lockfileVersion": 3, "packages": {"": {}, **needed}}))
    shutil.rmtree(source)
    (app / "package.json").write_text('{"type": "module"}')
    run(app, *npm, "install", *folder.glob("*.tgz"))
    shutil.copy(PROGRAMS / "driver.mjs", app)
