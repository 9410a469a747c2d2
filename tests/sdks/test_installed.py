"""Each SDK, installed from its package, in a user's own program."""

import json
import re
import shutil
import sys
import tarfile

import pytest

import melra
from tests.sdks.driving import Driver, raised
from tests.sdks.packages import NODE, PROGRAMS, tsc
from tests.sdks.test_python import METHODS
from tests.support.installing import CHECKOUT, run
from tests.support.listening import listening
from tests.support.site import Site, file, request

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def compiled(app, tmp_path_factory):
    """The journey, type-checked against the installed package, with its declarations."""
    folder = tmp_path_factory.mktemp("journey")
    (folder / "node_modules").symlink_to(app / "node_modules")
    shutil.copy(PROGRAMS / "journey.ts", folder / "journey.mts")
    strict = [
        "--strict",
        "--exactOptionalPropertyTypes",
        "--noUncheckedIndexedAccess",
        "--skipLibCheck",
        "false",
    ]
    run(folder, *tsc(), *strict, "--module", "nodenext", "--target", "es2022", "journey.mts")
    return folder / "journey.mjs"


@pytest.fixture(scope="module", params=["stdio", "http", "socket"])
def supervisor(request, venv, tmp_path_factory):
    """A site, and the options that lead to its supervisor."""
    site = Site(tmp_path_factory.mktemp("journey"))
    if request.param == "stdio":
        yield site, {"command": str(venv / "melra"), "environment": site.environment}
        return
    with listening(site, request.param) as listener:
        where = {"socket": str(listener.path)} if listener.path else {"url": listener.url}
        yield site, where | {"token": listener.token}


@pytest.mark.parametrize("way", ["asyncio", "trio", "sync", "typescript"])
def test_an_approved_task_and_a_workflow(supervisor, venv, compiled, tmp_path, way):
    site, options = supervisor
    for each in site.workspace.iterdir():
        each.unlink()
    program = [venv / "python", shutil.copy(PROGRAMS / "journey.py", tmp_path), way]
    if way == "typescript":
        program, options = (
            [NODE, compiled],
            {name.replace("environment", "env"): options[name] for name in options},
        )
    assert run(tmp_path, *program, json.dumps(options)) == "verified_success confirm verified_complete\n"
    assert {each.name: each.read_text() for each in site.workspace.iterdir()} == {
        "task": "approved",
        "flow": "answered",
    }


def test_a_users_python_and_the_examples_type_check_against_the_installed_package(venv, tmp_path):
    shutil.copytree(CHECKOUT / "examples" / "python", tmp_path, dirs_exist_ok=True)
    shutil.copy(PROGRAMS / "journey.py", tmp_path)
    run(tmp_path, sys.executable, "-m", "mypy", "--strict", "--python-executable", venv / "python", ".")


def test_a_task_is_planned_by_one_sdk_approved_by_the_operator_and_finished_by_the_other(venv, app, site):
    site.extra_environment["MELRA_MODE"] = "enforced"
    python = Driver([venv / "python", shutil.copy(PROGRAMS / "driver.py", site.folder), "trio"])
    typescript = Driver([NODE, app / "driver.mjs"])
    options = {"command": venv / "melra", "environment": site.environment}
    try:
        with python.connected(**options) as one, typescript.connected(**options) as other:
            for path, planner, finisher in (("first", one, other), ("second", other, one)):
                task = planner.plan(request(file("write", path, content="once")))
                early = raised(finisher.execute, task["id"], task["approval"])
                assert early.code == "approval_awaiting_operator"
                approved = site.cli("approve", task["id"], "--yes")
                assert approved.returncode == 0, approved.stderr
                done = finisher.execute(task["id"], task["approval"])
                assert raised(planner.execute, task["id"]).code == "task_not_executable:verified_success"
                assert planner.receipt(task_id=task["id"])["receipts"] == [done["receipt"]]
                assert done["receipt"]["policyDecision"]["approval"]["channel"] == "out_of_band"
                assert (site.workspace / path).read_text() == "once"
                # Its signature holds after the journey through either language's JSON.
                (saved := site.folder / "receipt.json").write_text(json.dumps(done["receipt"]))
                assert site.cli("verify", saved, "--partial").returncode == 0
    finally:
        python.end()
        typescript.end()


def test_the_typescript_api_is_frozen_and_is_pythons(app):
    code = """
        import * as sdk from "melra-sdk";
        const methods = Object.getOwnPropertyNames(sdk.MelraClient.prototype);
        console.log(JSON.stringify([Object.keys(sdk), methods.sort()]));
    """
    names, methods = json.loads(run(app, NODE, "--input-type=module", "-e", code))
    assert names == [name for name in melra.__all__ if name != "SyncMelraClient"]
    camel = [re.sub("_(.)", lambda found: found[1].upper(), name) for name in METHODS]
    assert methods == sorted([*camel, "close", "constructor"])


def test_the_tarball_has_the_supervisors_version_and_only_what_users_need(app):
    with tarfile.open(app.parent / f"melra-sdk-{melra.__version__}.tgz") as tarball:
        tops = {name.split("/")[1] for name in tarball.getnames()}
    assert tops == {"dist", "package.json", "README.md", "LICENSE"}
