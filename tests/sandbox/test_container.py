"""The container's own walls, and whole effects within them."""

import json
import os
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import trio

from melra.policy.model import Limits
from melra.sandbox import runtime
from tests.support.jobs import started
from tests.support.payments import TOKEN, Payments
from tests.support.podman import BASE
from tests.support.sandboxes import ONLY_CONTAINER, Rig, as_ordinary_user
from tests.support.site import command, file, http, request, sh
from tests.support.web import make_authority, serving

pytestmark = ONLY_CONTAINER
CAP_SETFCAP = 1 << 31
MIB = 1 << 20


def the_container(rig):
    """As the engine describes the one container that has this rig's workspace."""
    names = rig.podman.containers("status=running")
    every = (rig.podman("container", "inspect", name, check=False).stdout for name in names)
    [found] = [json.loads(text)[0] for text in every if str(rig.home) in text]
    return found


async def test_around_the_sandbox_the_container_has_no_privilege_network_or_other_host_path(rig):
    rig.limits, rig.read_only = Limits(memoryBytes=64 * MIB, processes=16), [rig.outside]
    async with rig.pool() as pool, pool.command() as sandbox:
        container = the_container(rig)
        first = Path("/proc", str(container["State"]["Pid"]))
        status = dict(
            map(str.strip, line.split(":", 1)) for line in (first / "status").read_text().splitlines()
        )
        interfaces = [line.split(":")[0].strip() for line in (first / "net/dev").read_text().splitlines()[2:]]
        mounts = [line.split() for line in (first / "mountinfo").read_text().splitlines()]
        unenforced = pool.report(sandbox)["unenforced"]
    assert {int(status[f"Cap{name}"], 16) & ~CAP_SETFCAP for name in ("Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"], interfaces) == ("1", "2", ["lo"])
    assert [fields[5][:2] for fields in mounts if fields[4] == "/"] == ["ro"]
    assert {each["Source"]: each["RW"] for each in container["Mounts"]} == {
        str(rig.workspace): True,
        str(sandbox.layers): True,
        str(rig.outside): False,
        str(rig.home / "containers" / container["Name"]): False,
    }
    limits = container["HostConfig"]["Memory"], container["HostConfig"]["PidsLimit"]
    assert (limits == (640 * MIB, 96)) is ("container_limits" not in unenforced)


async def test_the_cgroup_stops_what_the_executor_does_not_or_the_receipt_says_so(rig):
    spawn = ["sh", "-c", "for each in $(seq 100); do sleep 600 & done"]
    assert (await rig.run(*spawn)).status == 0
    rig.limits = Limits(processes=2)
    async with rig.pool() as pool:
        ran = await rig.run_in(pool, spawn)
        with await pool.one_shot("reader") as executor:
            assert ("fork" in ran.stderr) is ("container_limits" not in executor.report["unenforced"])


async def test_no_path_can_add_an_option_to_a_mount(backend, podman, tmp_path):
    folder = tmp_path / "a,readonly=false,target=/usr:rw \"b\" 'c' \\d\né"
    folder.mkdir(parents=True)
    rig = Rig(folder, podman)
    rig.read_only = [rig.outside]
    (rig.outside / "a").write_text("kept")
    ran = await rig.run("sh", "-c", "echo x > ../outside/a; cat ../outside/a > b", view="direct")
    assert "Read-only file system" in ran.stderr
    assert (rig.workspace / "b").read_text() == "kept"


async def test_programs_and_variables_are_the_images_and_its_entry_point_is_not_run(site):
    script = "mkdir -p /opt/sdk/bin; cd /opt/sdk/bin; printf '#!/bin/sh\necho $SDK $PATH' > sdk; chmod +x sdk"
    changes = ["ENV SDK=7", "ENV PATH=/opt/sdk/bin:bin:/usr/bin", "ENTRYPOINT /bin/false", "USER 1234"]
    site.container = {"image": site.podman.derive("with-sdk", script, *changes, "VOLUME /data")}
    site.use_preset("coding")
    async with site.kernel() as agent:
        done = await agent.ok(command("sdk"))
        # The host has it.
        absent = await agent.do(command("podman", "--version"))
        me = await agent.ok(sh("id -u; test ! -w /opt/sdk/bin"))
    assert done["output"]["stdout"] == "7 /opt/sdk/bin:/usr/bin\n"
    assert absent["task"]["error"] == "terminal_command_not_found:podman"
    assert me["output"]["stdout"] == f"{os.geteuid()}\n"


async def test_an_image_with_another_version_of_python_runs_the_executors_from_source(rig, monkeypatch):
    monkeypatch.setattr(runtime, "_HEADER", b"\0\0\r\n" + runtime._HEADER[4:])
    runtime.executor_code.cache_clear()
    try:
        assert (await rig.run("echo", "ran")).stdout == "ran\n"
    finally:
        runtime.executor_code.cache_clear()


async def test_files_change_sets_hiding_and_undo_work_and_receipts_name_what_ran(site):
    site.use_preset("coding")
    site.put(".env", "secret")
    async with site.kernel() as agent:
        wrote = await agent.ok(file("write", "a", content="first"))
        ran = await agent.ok(sh("cat a .env > b; mkdir d; mv d e; git init -q /tmp/r"))
        read = await agent.ok(file("read", "b"))
        await agent.ok({"kind": "history", "action": "undo", "taskId": ran["task"]["id"]})
    assert (read["output"]["content"], ran["receipt"]["undoable"]) == ("first", True)
    assert sorted(os.listdir(site.workspace)) == [".env", "a"]
    assert (site.workspace / "a").stat().st_mode == (site.workspace / ".env").stat().st_mode
    image = site.podman("image", "inspect", "--format=sha256:{{.Id}}", BASE).stdout.strip()
    for done in (wrote, ran, read):
        named = [done["receipt"]["sandbox"][key] for key in ("backend", "engine", "image")]
        assert named == ["container", "podman", image]


async def test_requests_and_commands_reach_their_hosts_with_a_credential_that_they_never_hold(site):
    authority, key = make_authority(site.folder)
    site.extra_environment = {"SSL_CERT_FILE": str(authority), "PAY_TOKEN": TOKEN}
    with serving(None, key, Payments) as server:
        host = f"one.localhost:{server.server_port}"
        inject = {"header": "Authorization", "scheme": "Bearer"}
        pay = {"source": {"env": "PAY_TOKEN"}, "inject": inject, "hosts": [host]}
        site.use_preset("coding", allowLocalhost=True, allowedDomains=["localhost"], credentials={"pay": pay})
        script = f'curl -fsS -d "" https://{host}/refunds && echo " $PAY_TOKEN"'
        async with site.kernel() as agent:
            fetched = await agent.ok(http(f"https://{host}/refunds", "POST", content="{}"))
            ran = await agent.ok(sh(script, hosts=[host], credentials=["pay"]))
            without = await agent.do(sh(script))
    assert [headers["Authorization"] for _, _, headers in server.seen] == [f"Bearer {TOKEN}"] * 2
    assert ran["output"]["stdout"].endswith(" melra-placeholder\n")
    assert without["output"]["exitCode"] != 0
    assert fetched["receipt"]["sandbox"]["backend"] == "container"


async def test_a_job_serves_a_port_until_it_is_stopped(site):
    site.use_preset("coding", allowLocalhost=True)
    site.put("a", "hello")
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        async with site.kernel() as agent:
            job = await started(agent, f"python3 -um http.server -b 127.0.0.1 {port}", ports=[port])
            await job.says("Serving")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with await trio.to_thread.run_sync(opener.open, f"http://127.0.0.1:{port}/a") as reply:
                assert await trio.to_thread.run_sync(reply.read) == b"hello"
            await job.ask("stop")
            assert not (await job.ended())["running"]


def test_enforced_mode_proves_its_boundary_and_runs(site):
    site.use_preset("coding")
    done = site.cli("--mode", "enforced", "run", stdin=request(sh("echo x > made")))
    assert done.returncode == 0, done.stdout + done.stderr
    receipt = json.loads(done.stdout)["receipt"]
    assert (receipt["mode"], receipt["sandbox"]["backend"]) == ("enforced", "container")
    assert (site.workspace / "made").read_text() == "x\n"


def test_the_doctor_runs_a_command_in_a_container_or_says_why_not(site):
    def sandbox_check():
        checks = json.loads(site.cli("doctor", "--json").stdout)["checks"]
        return next((each["status"], each["detail"]) for each in checks if each["name"] == "sandbox")

    status, detail = sandbox_check()
    assert (status, "a podman container of sha256:" in detail) == ("pass", True)
    site.container = {"image": "localhost/absent"}
    site.set_policy()
    status, detail = sandbox_check()
    assert (status, "podman pull localhost/absent" in detail) == ("fail", True)


ROOTLESS = """
import json, sys
from pathlib import Path
sys.path.insert(0, sys.argv[2])
from tests.support.podman import isolated_podman
from tests.support.sandboxes import SUPERVISOR, ContainerSite, supervise
from tests.support.site import file, shell

with isolated_podman() as podman:
    work = file("write", "a", content="first"), shell("id -u; grep CapEff /proc/self/status; cat a > b")
    print(json.dumps(supervise(ContainerSite(Path(sys.argv[1]), podman), SUPERVISOR, *work)))
"""


def test_an_ordinary_user_runs_it_with_rootless_podman(backend, tmp_path):
    checkout = Path(__file__).parents[2]
    argv = as_ordinary_user(tmp_path, sys.executable, "-Bc", ROOTLESS, tmp_path, checkout, also=[checkout])
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    wrote, ran = json.loads(done.stdout)
    assert {each["task"]["status"] for each in (wrote, ran)} == {"verified_success"}, ran["task"]
    uid, _, capabilities = ran["output"]["stdout"].split()
    assert int(uid) == (tmp_path / "workspace/b").stat().st_uid != 0
    assert (int(capabilities, 16), ran["receipt"]["undoable"]) == (0, True)
    # The tests' podman does without systemd.
    assert "container_limits" in ran["receipt"]["sandbox"]["unenforced"]
