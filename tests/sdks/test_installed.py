"""Each SDK, installed from its package, in a user's own program."""

import json
import re
import shutil
import sys
import tarfile
from contextlib import contextmanager

import pytest

import melra
from tests.sdks.driving import Driver, raised
from tests.sdks.packages import NODE, PROGRAMS, tsc
from tests.sdks.test_python import METHODS
from tests.support.installing import CHECKOUT, run
from tests.support.listening import listening
from tests.support.site import file, request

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


@contextmanager
def options_for(site, transport, venv):
    if transport == "stdio":
        yield {"command": str(venv / "melra"), "environment": site.environment}
        return
    with listening(site, transport) as listener:
        where = {"socket": str(listener.path)} if listener.path else {"url": listener.url}
        yield where | {"token": listener.token}


# Python's ways of waiting share all that touches a transport, so each takes one.
@pytest.mark.parametrize(("transport", "way"), [("stdio", "asyncio"), ("http", "trio"), ("socket", "sync")])
def test_each_sdk_completes_an_approved_task_and_a_workflow(venv, compiled, site, transport, way):
    python = [venv / "python", shutil.copy(PROGRAMS / "journey.py", site.folder), way]
    with options_for(site, transport, venv) as options:
        in_typescript = {name.replace("environment", "env"): value for name, value in options.items()}
        for program, given in ((python, options), ([NODE, compiled], in_typescript)):
            said = run(site.folder, *program, json.dumps(given))
            assert said == "verified_success confirm verified_complete\n"
            written = {each.name: each.read_text() for each in site.workspace.iterdir()}
            assert written == {"task": "approved", "flow": "answered"}
            for name in written:
                (site.workspace / name).unlink()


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
