"""What all kinds of bootstrap share, tried with Go, which is the quickest."""

import os
import select
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler

import pytest

from melra.gate.bootstraps import KEPT_DAYS
from melra.gate.mirrors import go_mirror, pip_mirror
from tests.egress.test_tools import put
from tests.support.registries import equipped, gate_file, mirrored
from tests.support.site import MELRA
from tests.support.web import serving

pytestmark = pytest.mark.slow

SOURCE = "~/go/pkg/mod/tiny.invalid/tiny@*/tiny.go"
READS = f"grep 'N = [12]' {SOURCE}"


@pytest.fixture
def project(tmp_path):
    return equipped(tmp_path)


@pytest.fixture
def registry(project):
    with mirrored(project) as found:
        yield found


def entries(project):
    return sorted(project.home.glob("gate/dependencies/*"))


def started(project, name):
    argv = [MELRA, "gate", "run", "--base", "main", "--output", project.folder / name]
    return subprocess.Popen(argv, env=project.environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def test_only_a_named_host_is_reached_and_only_by_the_bootstrap(project, registry):
    project.start(
        gate_file("go", "go.sum", f"{READS} && ! {registry.trap}", ["two.localhost"]), registry.go_module()
    )

    refused = project.gate()
    assert (refused.code, refused.reasons) == (1, ["gate_bootstrap_failed"]), refused.log
    assert f"It was refused {registry.host}" in refused.log
    assert "--host" in refused.log
    assert (registry.asked, entries(project)) == ([], [])

    allowed = project.gate("--host", registry.host)
    assert allowed.code == 0, allowed.log
    assert registry.asked
    assert "/trap" not in registry.asked


def test_a_second_run_contacts_nothing_and_sees_nothing_that_a_check_wrote(project, registry):
    poisons = f"{READS} && chmod u+w {SOURCE} && echo poison | tee {SOURCE} && grep poison {SOURCE}"
    project.start(gate_file("go", "go.sum", poisons, [registry.host]), registry.go_module())
    first = project.gate()
    registry.server.seen.clear()
    second = project.gate()

    assert [(run.code, run.predicate["bootstraps"][0]["cached"]) for run in (first, second)] == [
        (0, False),
        (0, True),
    ], second.log
    assert registry.asked == []

    [old] = entries(project)
    (recent := old.with_name("recent")).mkdir()
    for entry, days in ((old, KEPT_DAYS + 1), (recent, KEPT_DAYS - 1)):
        os.utime(entry, (time.time() - days * 86_400,) * 2)
    project.commit(registry.go_module("v1.1.0", 2))
    third = project.gate()
    assert third.code == 0, third.log
    assert "/go/tiny.invalid/tiny/@v/v1.1.0.zip" in registry.asked
    assert (old.exists(), recent.exists(), len(entries(project))) == (False, True, 2)


def test_a_go_workspace_gets_the_modules_of_its_members(project, registry):
    files = {f"a/{path}": text for path, text in registry.go_module().items()}
    project.start(
        gate_file("go", "go.work", READS, [registry.host]), files | {"go.work": "go 1.19\nuse ./a\n"}
    )
    run = project.gate()
    assert run.code == 0, run.log


class Held(list):
    """As a server's `seen`, it holds each answer with a module's archive back until it is let go."""

    def __init__(self):
        self.arrived, self.free = threading.Semaphore(0), threading.Event()

    def append(self, request):
        if request[1].endswith(".zip"):
            self.arrived.release()
            self.free.wait(120)


def test_a_killed_run_leaves_no_entry_and_two_that_race_leave_one(project, registry):
    project.start(gate_file("go", "go.sum", READS, [registry.host]), registry.go_module())
    held = registry.server.seen = Held()
    with started(project, "killed") as killed:
        assert held.arrived.acquire(timeout=120)
        killed.kill()
    assert entries(project) == []

    with started(project, "a") as one, started(project, "b") as other:
        both_fetch = held.arrived.acquire(timeout=60) and held.arrived.acquire(timeout=60)
        held.free.set()
        logs = [each.communicate()[1] for each in (one, other)]

    assert (both_fetch, one.returncode, other.returncode) == (True, 0, 0), logs
    assert len(entries(project)) == 1
    assert list(project.home.glob("gate/run/*")) == []


def test_nothing_is_kept_of_a_bootstrap_during_which_the_checkout_changed(project, registry):
    project.start(gate_file("go", "go.sum", READS, [registry.host]), registry.go_module())
    held = registry.server.seen = Held()
    with started(project, "a") as run:
        arrived = held.arrived.acquire(timeout=120)
        project.put("go.sum", "")
        held.free.set()
        log = run.communicate()[1]
    assert (arrived, run.returncode, entries(project)) == (True, 3, []), log


def test_it_goes_through_the_runners_proxy(project, registry):
    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.server.seen.append(self.path)
            with socket.create_connection(registry.server.server_address) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                ends = {far: self.connection, self.connection: far}
                while data := (ready := select.select(list(ends), [], [])[0][0]).recv(65536):
                    ends[ready].sendall(data)

    project.start(gate_file("go", "go.sum", READS, ["behind.invalid"]), registry.go_module())
    with serving(None, handler=Tunnel) as proxy:
        project.extra_environment |= {
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_port}",
            "GOPROXY": "https://behind.invalid/go",
        }
        run = project.gate()
    assert run.code == 0, run.log
    assert set(proxy.seen) == {"behind.invalid:443"}


def test_mirrors_are_read_as_their_tools_read_them_but_for_passwords(tmp_path):
    host, workspace = {"HOME": str(tmp_path)}, tmp_path / "workspace"
    put(
        tmp_path / ".config/pip/pip.conf",
        "\ufeff[global]\r\nindex_url = https://me:secret@a.invalid/%7E\r\nno-binary = :all:\r\n"
        "[install]\r\nextra-index-url =\r\n  https://b.invalid\r\n  https://token@c.invalid\r\n",
    )
    found = pip_mirror(host, workspace)
    assert found["PIP_INDEX_URL"] == "https://a.invalid/%7E"
    assert found["PIP_EXTRA_INDEX_URL"] == "https://b.invalid https://c.invalid"
    assert "PIP_NO_BINARY" not in found
    assert "a.invalid" not in str(pip_mirror(host, workspace=tmp_path / ".config"))
    given = {"PIP_INDEX_URL": "https://d.invalid"}
    assert pip_mirror(host | given | {"PIP_CONFIG_FILE": os.devnull}, workspace) == given
    assert go_mirror({"GOPROXY": "https://a:b@a.invalid|https://c@b.invalid,direct"}) == {
        "GOPROXY": "https://a.invalid|https://b.invalid,direct"
    }
