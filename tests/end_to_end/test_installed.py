"""MELRA installed outside the checkout, and run by a user who is not root."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.support.commands import printed
from tests.support.installing import install
from tests.support.site import Site, call

pytestmark = pytest.mark.slow

# It needs no account.
UNPRIVILEGED_ID = 54321
DROP_ROOT = ["setpriv", f"--reuid={UNPRIVILEGED_ID}", f"--regid={UNPRIVILEGED_ID}", "--clear-groups"]


@pytest.fixture(params=["wheel", "git"])
def installed(request):
    """A site, and the words that start an installed `melra` there as an ordinary user."""
    # Another user cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(prefix="melra-installed-", dir="/tmp") as name:
        folder = Path(name).resolve()
        melra = str(install(folder, request.param))
        site = Site(folder)
        if os.getuid() == 0:
            subprocess.run(["chown", "-hR", f"{UNPRIVILEGED_ID}:{UNPRIVILEGED_ID}", folder], check=True)
        yield site, [*DROP_ROOT, melra] if os.getuid() == 0 else [melra]


async def test_an_installed_melra_does_the_main_job_for_an_ordinary_user(installed):
    site, melra = installed
    environment = site.environment | {"MELRA_HARNESS_TOOLS": "1"}

    def cli(*arguments):
        argv = [*melra, *arguments]
        return subprocess.run(argv, cwd=site.folder, env=environment, capture_output=True, text=True)

    demo = cli("demo")
    assert demo.stdout.endswith("All four held.\n"), demo.stdout + demo.stderr

    server = StdioServerParameters(
        command=melra[0], args=[*melra[1:], "serve"], env=environment, cwd=site.folder
    )
    async with Client(server) as client:
        code = "open('made.txt', 'w').write('made')"
        asked = await call(client, "run_command", command="python3", args=["-c", code])
        done = await call(client, "approve", taskId=asked["taskId"], phrase=asked["phrase"])
    assert done["status"] == "verified_success", done
    made = site.workspace / "made.txt"
    user = os.getuid() or UNPRIVILEGED_ID
    assert (made.read_text(), made.stat().st_uid) == ("made", user)
    [receipt] = printed(cli("inspect", done["taskId"]))["receipts"]
    assert (receipt["owner"], receipt["sandbox"]["backend"]) == (f"uid:{user}", "bubblewrap")
    assert printed(cli("verify"))["counts"]["receipt"] == 1
