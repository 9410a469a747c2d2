import json
import subprocess
import sys

import pytest

from tests.support.site import file
from tests.support.trees import error_of, script

IN_A_NAMESPACE = [
    "bwrap",
    "--unshare-user",
    "--uid",
    "0",
    "--gid",
    "0",
    "--cap-add",
    "ALL",
    "--dev-bind",
    "/",
    "/",
]
CASES = {
    "write": ("bytes", file("write", "a", content="x" * 20_000)),
    "command": ("bytes", script("rm b; echo new > a; mkdir -p n/m; seq 5000 > n/m/big")),
    "mkdir": ("inodes", file("mkdir", "n/m/o")),
    "move": ("inodes", file("move", "a", destination="n/m/a")),
    "command that makes folders": ("inodes", script("rm b; mkdir -p n/m/o")),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_full_disk_gives_a_stable_code_and_changes_nothing(tmp_path, pytestconfig, name):
    short_of, operation = CASES[name]
    scenario = [
        sys.executable,
        "-m",
        "tests.workspace.on_a_small_disk",
        tmp_path,
        short_of,
        json.dumps(operation),
    ]
    ran = subprocess.run(
        [*IN_A_NAMESPACE, *scenario], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    seen = json.loads(ran.stdout)
    assert error_of(seen["full"]).startswith("ENOSPC: no space left on device")
    assert ".melra" not in seen["full"]["task"]["error"]
    assert (seen["unchanged"], seen["full"]["receipt"]["changes"]) == (True, [])
    assert seen["withRoom"]["task"]["status"] == "verified_success"
