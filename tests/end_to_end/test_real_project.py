"""The main job on real input: a project from PyPI has its test suite run in the sandbox."""

import json
import re
import shutil
import subprocess

import pytest

from tests.support.commands import error_code, printed
from tests.support.installing import downloaded
from tests.support.served import served
from tests.support.site import command

pytestmark = pytest.mark.slow

SUITE = command("python3", "-m", "unittest", env={"PYTHONPATH": "src"}, timeoutMs=120_000)
SOURCE = "src/cachetools/__init__.py"


def test_a_real_test_suite_runs_in_the_sandbox_and_its_receipt_verifies_offline(site):
    sdist = downloaded("sdist/cachetools-5.5.2.tar.gz")
    subprocess.run(
        ["tar", "xf", sdist, "--strip-components=1", "--no-same-owner"], cwd=site.workspace, check=True
    )

    with served(site) as server:
        plan = server.plan(SUITE)
        assert plan["status"] == "awaiting_approval"
        green = server.execute(plan)
        source = server.call("read_file", path=SOURCE)["result"]["content"]
        server.approved("write_file", path=SOURCE, content=source.replace("> maxsize:", "> maxsize + 1:"))
        red = server.execute(server.plan(SUITE))

    assert green["task"]["status"] == "verified_success", green
    assert re.search(r"Ran 216 tests in \S+\n\nOK\n", green["output"]["stderr"])
    assert green["receipt"]["sandbox"]["backend"] == "bubblewrap"
    assert list(site.workspace.glob("tests/__pycache__/test_lru.*.pyc"))
    assert (red["task"]["status"], red["output"]["exitCode"]) == ("failed", 1)
    assert "FAILED (failures=" in red["output"]["stderr"]

    key, export = site.folder / "melra.pem", site.folder / "task.json"
    key.write_text(site.cli("key").stdout)
    document = printed(site.cli("export", plan["id"]))
    assert document["receipts"] == [green["receipt"]]
    shutil.rmtree(site.home)

    export.write_text(json.dumps(document))
    assert printed(site.cli("verify", export, "--key", key))["counts"] == {"receipt": 1}
    document["receipts"][0]["observedEffect"]["args"] = ["-m", "pytest"]
    export.write_text(json.dumps(document))
    assert error_code(site.cli("verify", export, "--key", key)) == "signature_invalid"
