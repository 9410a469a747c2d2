"""Whom a command can talk to. Every listener here is the test's own."""

import os
import socket
import uuid
from contextlib import chdir

import pytest

from melra.sandbox.profiles import load_profile
from tests.support.sandboxes import VIEWS, WITHOUT_LANDLOCK

CONNECT = "attempt(connect, 'host.sock')"
# Older kernels have no Landlock rule for sockets, so the mounts must hold alone.
EITHER_KERNEL = pytest.mark.parametrize("edit", [None, WITHOUT_LANDLOCK], ids=["landlock", "mounts_alone"])


def unix_socket(folder, kind=socket.SOCK_STREAM):
    listener = socket.socket(socket.AF_UNIX, kind)
    # A socket's path may be only 107 bytes long.
    with chdir(folder):
        listener.bind("host.sock")
    listener.setblocking(False)
    if kind == socket.SOCK_STREAM:
        listener.listen()
    return listener


def fifo(folder):
    os.mkfifo(folder / "host.fifo")
    return open(os.open(folder / "host.fifo", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0)


async def test_a_loopback_listener_of_the_host_is_out_of_reach(rig):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        dial = f"attempt(connect, {listener.getsockname()})"
        assert await rig.probe(dial) == "ECONNREFUSED"
        assert await rig.probe(dial, flags=[*load_profile("command").flags, "--share-net"]) == "ok"


async def test_the_only_network_interface_is_its_own_loopback(rig):
    assert await rig.probe("[name for _, name in socket.if_nameindex()]") == ["lo"]


@EITHER_KERNEL
async def test_an_abstract_socket_of_the_host_is_out_of_reach(rig, edit):
    name = f"\0{uuid.uuid4()}"
    with socket.create_server(name, family=socket.AF_UNIX):
        assert await rig.probe(f"attempt(connect, {name!r})", edit=edit) == "ECONNREFUSED"
        assert await rig.probe(f"attempt(connect, {name!r})", confined=False) == "ok"


@EITHER_KERNEL
@pytest.mark.parametrize("view", VIEWS)
async def test_a_host_socket_in_the_workspace_is_out_of_reach(rig, view, edit):
    with unix_socket(rig.workspace):
        assert await rig.probe(CONNECT, view=view, edit=edit) in ("ECONNREFUSED", "EACCES")
        assert await rig.probe(CONNECT, confined=False) == "ok"


@pytest.mark.parametrize("view", VIEWS)
async def test_a_host_datagram_socket_in_the_workspace_hears_nothing(rig, view):
    send = "attempt(socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto, sys.argv[1].encode(), 'host.sock')"
    with unix_socket(rig.workspace, socket.SOCK_DGRAM) as listener:
        await rig.probe(send, "confined", view=view, edit=WITHOUT_LANDLOCK)
        await rig.probe(send, "control", confined=False)
        assert listener.recv(100) == b"control"


@EITHER_KERNEL
@pytest.mark.parametrize("view", VIEWS)
async def test_a_host_fifo_in_the_workspace_is_neither_fed_nor_drained(rig, view, edit):
    both = """[
        attempt(lambda: os.read(os.open('host.fifo', os.O_RDONLY | os.O_NONBLOCK), 100)),
        attempt(feed, 'host.fifo'),
    ]"""
    with fifo(rig.workspace) as pipe:
        pipe.write(b"waiting")
        await rig.probe(both, view=view, edit=edit)
        assert pipe.read(100) == b"waiting"
        pipe.write(b"waiting")
        await rig.probe(both, confined=False)
        assert pipe.read(100) == b"x"


async def test_a_host_socket_in_a_folder_that_cannot_be_listed_is_out_of_reach(rig):
    shut = rig.workspace / "shut"
    shut.mkdir()
    # Without this capability the executor can list the folder no better than if it were another user's.
    flags = [flag.replace("CAP_DAC_OVERRIDE", "CAP_SETPCAP") for flag in load_profile("command").flags]
    dial = "attempt(connect, 'shut/host.sock')"
    with unix_socket(shut):
        shut.chmod(0o100)
        assert await rig.probe(dial, view="direct", edit=WITHOUT_LANDLOCK, flags=flags) == "ENOENT"
        assert await rig.probe(dial, confined=False) == "ok"
    shut.chmod(0o700)


async def test_a_host_fifo_in_a_read_only_path_cannot_be_fed(rig):
    rig.read_only = [rig.outside]
    feed = "attempt(feed, sys.argv[1])"
    # Landlock allows writes below the private folders, and this test's files lie below one.
    with fifo(rig.outside):
        assert await rig.probe(feed, rig.outside / "host.fifo", private=[]) == "EACCES"
        assert await rig.probe(feed, rig.outside / "host.fifo", private=[], edit=WITHOUT_LANDLOCK) == "ok"


@pytest.mark.parametrize("view", ["overlay", "direct"])
async def test_a_command_can_talk_to_its_own_servers(rig, view):
    serve = """
        addresses = ["own.sock", "/tmp/own.sock", "\\0own"]
        servers = [socket.create_server(each, family=socket.AF_UNIX) for each in addresses]
        servers.append(socket.create_server(("127.0.0.1", 0)))
        addresses.append(("localhost", servers[-1].getsockname()[1]))
    """
    dial = "[attempt(connect, each) for each in addresses]"
    assert await rig.probe(dial, first=serve, view=view) == ["ok"] * 4
