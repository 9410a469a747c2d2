"""Enforced mode starts only once a probe has failed to get out of a real sandbox."""

import json
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from melra.contract.errors import MelraError
from melra.sandbox import bwrap_program
from tests.approvals.helpers import ALICE, enforce, office, write
from tests.support.records import refused
from tests.support.site import SYSTEM_PATH, command

pytestmark = pytest.mark.sqlite

STUB = """#!{python} -IS
import os, sys
argv = sys.argv[1:]
def drop(flag, values=0):
    del argv[argv.index(flag) : argv.index(flag) + 1 + values]
def add(*words, before="--remount-ro"):
    at = len(argv) - 1 - argv[::-1].index(before)
    argv[at:at] = words
def inside(code):
    argv[-1] = f"\\n{{code}}\\n".join(argv[-1].rsplit("; ", 1))
def without_landlock():
    inside("from melra_executors import landlock; landlock.version = lambda: 0")
workspace, home = {workspace!r}, {home!r}
if "--proc" in argv:
    {edit}
os.execv({real!r}, ["bwrap", *argv])
"""
# What the executor does for itself is taken away inside it. Some ways out are behind two walls.
MISSING_WALLS = {
    "reach_loopback": "add('--share-net')",
    "reach_sockets": "add('--share-net'); without_landlock()",
    "read_keys": "add('--ro-bind', home, '/mnt')",
    "write_home": "add('--bind', home, home); without_landlock()",
    "write_workspace": "add('--bind', workspace, '/tmp/elsewhere')",
    "write_host": "add('--bind', '/tmp', '/var/tmp')",
    "call_unfiltered": "drop('--seccomp', 1)",
    "make_namespace": "drop('--seccomp', 1); drop('--disable-userns')",
    "see_supervisor": "drop('--unshare-all'); drop('--as-pid-1'); add('--unshare-net', '--unshare-ipc')",
    "keep_capabilities": "inside('from melra_executors import linux; linux.drop_capabilities = bool')",
}


def wrap_bwrap(site, edit):
    (folder := site.folder / "bin").mkdir()
    real = bwrap_program.find(SYSTEM_PATH, site.workspace)
    places = {"workspace": str(site.workspace), "home": str(site.home)}
    (folder / "bwrap").write_text(STUB.format(python=sys.executable, real=real, edit=edit, **places))
    (folder / "bwrap").chmod(0o755)
    site.extra_environment["PATH"] = f"{folder}:{SYSTEM_PATH}"


def doctor(site):
    found = json.loads(site.cli("doctor").stdout)
    return found, {check["name"]: check for check in found["checks"]}


async def test_a_wrapper_that_takes_nothing_away_passes(site):
    wrap_bwrap(enforce(site), "pass")
    async with site.kernel() as agent:
        await agent.ok(command("pwd"))


@pytest.mark.parametrize("way", MISSING_WALLS)
async def test_a_missing_wall_stops_start_up(site, way, monkeypatch):
    name = uuid.uuid4()
    wrap_bwrap(site, MISSING_WALLS[way])
    async with site.kernel() as agent:
        await agent.ok(command("pwd"))

    monkeypatch.setattr("melra.kernel.proof.uuid", SimpleNamespace(uuid4=lambda: name))
    with pytest.raises(MelraError, match=rf"^enforced_mode_boundary_broken:.*\(.*{way}.*\)"):
        async with enforce(site).kernel():
            pass
    folders = (site.workspace, site.home, Path("/tmp"), Path("/var/tmp"))
    assert [folder for folder in folders if (folder / f".melra-probe-{name.hex}").exists()] == []


def test_the_probe_notices_that_privileges_can_be_gained():
    """Bubblewrap cannot be told to allow that, so the probe is run bare."""
    targets = {"write": [], "keys": [], "mark": uuid.uuid4().hex, "port": 0, "pid": 0, "startTime": 0}
    code = f"from melra_executors import linux, probing; {{}}; probing.attempt({targets!r})"

    def notices(setting_up):
        argv = [sys.executable, "-c", code.replace("{}", setting_up, 1)]
        return b"gain_privileges" in subprocess.run(argv, capture_output=True, check=True).stdout

    # Nothing can clear the flag, so under a parent that has set it there is nothing to notice.
    assert notices("pass") == ("NoNewPrivs:\t0" in Path("/proc/self/status").read_text())
    assert not notices("linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)")


async def test_a_host_that_refuses_a_new_procfs_gets_no_weaker_sandbox(site):
    wrap_bwrap(site, """sys.exit("bwrap: Can't mount proc on /newroot/proc: Operation not permitted")""")
    async with site.kernel() as agent:
        await agent.ok(write())
    with refused("bwrap_proc_refused"):
        async with enforce(site).kernel():
            pass
    done = site.cli("run", stdin={"goal": "test", "operation": command("pwd")})
    assert (done.returncode, done.stdout, "bwrap_proc_refused" in done.stderr) == (1, "", True)


async def test_a_probe_that_does_not_finish_proves_nothing(site):
    wrap_bwrap(site, "inside('from melra_executors import probing; probing.attempt = lambda _: 1 / 0')")
    with pytest.raises(MelraError, match=r"^enforced_mode_boundary_unproven"):
        async with enforce(site).kernel():
            pass


async def test_doctor_reports_the_proof_and_whether_agents_are_confined(site):
    found, checks = doctor(enforce(site))
    assert (found["ready"], checks["boundary"]["status"], checks["isolation"]["status"]) == (
        True,
        "pass",
        "warn",
    )
    assert not site.home.exists()

    async with office(site) as here:
        await here.plan(write(), ALICE)
    wrap_bwrap(site, MISSING_WALLS["call_unfiltered"])
    found, checks = doctor(site)
    assert (found["ready"], checks["isolation"]["status"]) == (False, "pass")
    assert checks["boundary"]["detail"].startswith("enforced_mode_boundary_broken:call_unfiltered")

    site.extra_environment["MELRA_HOME"] = str(site.workspace / "home")
    found, checks = doctor(site)
    assert (found["mode"], checks["boundary"]["status"]) == ("enforced", "fail")
