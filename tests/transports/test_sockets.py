"""The socket's file, and the flags that choose a transport."""

import os
import socket
import stat
import subprocess

import pytest

from melra.contract.errors import MelraError
from melra.kernel.settings import load_settings
from melra.serve.binding import socket_listener
from tests.support.commands import error_code, printed
from tests.support.listening import socket_folder, until
from tests.support.site import MELRA


@pytest.fixture
def folder():
    with socket_folder() as made:
        yield made


def bind(site, path, group=None, mode=None):
    return socket_listener(path, group, load_settings(site.environment, mode=mode))


def outcome(*arguments, **options):
    try:
        with bind(*arguments, **options):
            return "bound"
    except MelraError as error:
        return error.code


@pytest.mark.parametrize(("group", "mode"), [(None, 0o600), (str(os.getgid()), 0o660)])
def test_the_file_is_never_wider_than_its_mode_whatever_the_umask(site, folder, monkeypatch, group, mode):
    seen, real_bind = [], socket.socket.bind

    def watched(self, path):
        real_bind(self, path)
        seen.append(stat.S_IMODE(os.stat(path).st_mode))

    monkeypatch.setattr(socket.socket, "bind", watched)
    umask = os.umask(0)
    try:
        with socket.socket(socket.AF_UNIX) as control, bind(site, folder / "s", group):
            control.bind(str(folder / "control"))
            assert stat.S_IMODE((folder / "s").stat().st_mode) == mode
    finally:
        os.umask(umask)
    assert seen == [0o600, 0o777]
    assert not (folder / "s").exists()


def test_only_a_stale_socket_is_replaced(site, folder):
    (folder / "file").write_text("mine")
    (folder / "link").symlink_to("s")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(folder / "s"))
        other.listen()
        assert outcome(site, folder / "s") == "socket_in_use"
    assert outcome(site, folder / "file") == outcome(site, folder / "link") == "socket_path_exists"
    assert (folder / "file").read_text() == "mine"
    assert outcome(site, folder / "s") == "bound"


def test_a_socket_that_is_no_longer_ours_is_not_removed(site, folder):
    with bind(site, folder / "s"), socket.socket(socket.AF_UNIX) as successor:
        (folder / "s").unlink()
        successor.bind(str(folder / "s"))
    assert (folder / "s").is_socket()


def test_a_place_that_cannot_be_used_has_a_code(site, folder):
    site.extra_environment["MELRA_WORKSPACE"] = str(workspace := folder / "workspace")
    workspace.mkdir()
    (folder / "in").symlink_to(workspace)
    (workspace / "out").symlink_to(folder)
    for inside in (workspace, folder / "in", workspace / "out"):
        assert outcome(site, inside / "s") == "socket_inside_workspace"
    assert outcome(site, folder / ("s" * 108)) == "socket_path_too_long"
    (folder / "unreachable").symlink_to("n" * 256)
    for name in ("missing", "unreachable"):
        assert outcome(site, folder / name / "s") == "socket_unavailable"
    assert outcome(site, folder / "s", "no-such-group") == "socket_group_unknown"
    assert outcome(site, folder / "s") == "bound"


@pytest.mark.parametrize(
    ("outer", "inner", "is_safe"),
    [
        (0o755, 0o750, True),
        (0o1777, 0o755, True),
        (0o755, 0o770, False),
        (0o755, 0o1777, False),
        (0o777, 0o755, False),
    ],
)
def test_enforced_mode_refuses_a_folder_where_others_could_replace_it(site, folder, outer, inner, is_safe):
    (folder / "run").mkdir()
    (folder / "run").chmod(inner)
    folder.chmod(outer)
    assert outcome(site, folder / "run/s", mode="enforced") == (
        "bound" if is_safe else "socket_folder_unsafe"
    )
    assert outcome(site, folder / "run/s") == "bound"


@pytest.mark.parametrize(
    "flags",
    ["--http --socket s", "--port 1", "--socket-group 0", "--http --port 65536", "--http --host 0.0.0.0"],
)
def test_flags_that_make_no_sense_are_refused(site, flags):
    assert error_code(site.cli("serve", *flags.split())) == "usage"


def test_a_taken_address_is_refused_and_status_sees_who_listens(site, on_port, on_socket):
    port = on_port.url.rpartition(":")[2]
    site.extra_environment |= {"MELRA_HTTP_PORT": port, "MELRA_SOCKET": str(on_socket.path)}
    assert error_code(site.cli("serve", "--http")) == "port_in_use"
    assert error_code(site.cli("serve", "--socket", on_socket.path)) == "socket_in_use"
    assert printed(site.cli("status"))["server"] == {
        "http": {"address": f"127.0.0.1:{port}", "state": "listening"},
        "socket": {"address": str(on_socket.path), "state": "listening"},
    }
    site.extra_environment |= {"MELRA_HTTP_PORT": "1", "MELRA_SOCKET": str(site.folder / "s")}
    assert {each["state"] for each in printed(site.cli("status"))["server"].values()} == {"absent"}


def test_melra_socket_selects_the_socket_unless_a_client_is_on_stdin(site, folder):
    site.extra_environment["MELRA_SOCKET"] = str(folder / "s")
    assert '"id":1' in site.cli("serve", stdin='{"jsonrpc": "2.0", "id": 1, "method": 5}\n').stdout
    with subprocess.Popen([MELRA, "serve"], env=site.environment, stdin=subprocess.DEVNULL) as process:
        try:
            until((folder / "s").is_socket)
        finally:
            process.terminate()
    assert (process.returncode, (folder / "s").exists()) == (0, False)
