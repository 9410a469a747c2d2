"""Real users at a socket that is open to a group, in enforced mode."""

import json
import os
import shutil
import struct
import subprocess

import pytest

from melra_executors import bridge
from tests.support.listening import listening, socket_folder, until
from tests.support.site import SYSTEM_PATH, Site, file, request
from tests.transports.wire import bridged, initialize, text_of, tool

# Group 0 is our own group in both cases.
NAMESPACE = ["unshare", "--map-root-user", "--map-auto"] if os.geteuid() else []
ALICE, BOB = 54321, 54322
GREEDY = """
import socket, sys
held = []
while True:
    held.append(each := socket.socket(socket.AF_UNIX))
    each.connect(sys.argv[1])
    each.sendall(b"GET /api/tasks?limit=1 HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n")
    if (status := each.recv(65536)[9:12]) != b"200" or len(held) > 500:
        break
print(len(held) - 1, status.decode(), flush=True)
sys.stdin.read()
"""


def as_user(uid, *argv, gid=0, groups=(), inside=()):
    others = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return [*NAMESPACE, *inside, "setpriv", f"--reuid={uid}", f"--regid={gid}", others, *map(str, argv)]


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    tried = subprocess.run(as_user(ALICE, "true"), capture_output=True, text=True)
    assert not tried.returncode, f"A second user needs root, or ids in /etc/subuid: {tried.stderr}"
    site = Site(tmp_path_factory.mktemp("office"))
    site.use_preset("coding")
    for path, mode in ((site.folder, 0o755), (site.workspace, 0o755), (site.folder / "policy.json", 0o644)):
        path.chmod(mode)
    site.put("a", "hello")
    flags = ("--socket-group", os.getgid(), "--mode", "enforced")
    with socket_folder() as folder, listening(site, "socket", *flags) as listener:
        listener.script = shutil.copyfile(bridge.__file__, folder / "bridge.py")
        listener.script.chmod(0o644)
        yield listener


def agent(office, uid, **options):
    return bridged(office.path, token="", program=as_user(uid, "python3", office.script, **options))


def boundary(office, uid=ALICE, **options):
    with agent(office, uid, **options) as client:
        done = client.greet().call("read_file", path="a")
        return client.call("melra_receipt", taskId=done["taskId"])["receipts"][0]["boundary"]


def get(office, uid, path):
    argv = as_user(uid, "curl", "-qs", "--unix-socket", office.path, f"http://localhost{path}")
    return json.loads(subprocess.run(argv, env={"PATH": SYSTEM_PATH}, capture_output=True, check=True).stdout)


def test_only_the_group_gets_in(office):
    with agent(office, ALICE, gid=1) as outsider:
        assert outsider.ask(initialize())["error"]["message"].startswith("socket_permission_denied")
    assert boundary(office, gid=1, groups=[0]) == "user"


def test_one_user_cannot_read_cancel_or_undo_the_tasks_of_another(office):
    def attempts(client):
        calls = [("melra_task_status", done), ("melra_execute", done), ("melra_task_cancel", planned)]
        replies = [client.ask(tool(1, name, taskId=task)) for name, task in [*calls, ("undo", done)]]
        return ["task_not_found" not in text_of(reply) for reply in replies]

    with agent(office, ALICE) as alice, agent(office, BOB) as bob:
        done = alice.greet().call("write_file", path="hers", content="x")["taskId"]
        planned = alice.call("melra_plan", **request(file("write", "later", content="x")))["id"]

        assert attempts(bob.greet()) == [False] * 4
        assert bob.call("melra_receipt", taskId=done) == {"receipts": []}
        for path in (done, f"{done}/receipts"):
            assert get(office, BOB, f"/api/tasks/{path}")["error"] == "task_not_found"
            assert "error" not in get(office, ALICE, f"/api/tasks/{path}")
        assert {done, planned}.isdisjoint(task["id"] for task in get(office, BOB, "/api/tasks")["tasks"])
        assert {done, planned} <= {task["id"] for task in get(office, ALICE, "/api/tasks")["tasks"]}
        assert (office.site.workspace / "hers").exists()
        assert alice.call("melra_task_status", taskId=planned)["status"] == "planned"

        assert attempts(alice) == [True] * 4
        assert not (office.site.workspace / "hers").exists()
        assert alice.call("melra_task_status", taskId=planned)["status"] == "cancelled"


def test_a_user_at_its_limit_of_connections_does_not_stop_another(office):
    argv, pipes = as_user(54323, "python3", "-c", GREEDY, office.path), subprocess.PIPE
    with subprocess.Popen(argv, env={"PATH": SYSTEM_PATH}, stdin=pipes, stdout=pipes, cwd="/") as greedy:
        assert greedy.stdout.readline() == b"128 429\n"
        assert get(office, 54323, "/api/tasks")["error"] == "too_many_connections"
        assert boundary(office, BOB) == "user"
    until(lambda: "tasks" in get(office, 54323, "/api/tasks"))


def test_another_pid_namespace_is_a_container(office):
    assert boundary(office, inside=["unshare", "--pid", "--fork", "--kill-child"]) == "container"


@pytest.mark.parametrize(
    ("name", "bits"),
    [("workspace", 0o020), ("workspace", 0o022), ("policy.json", 0o020), (".", 0o020), ("home", 0o010)],
)
def test_a_user_with_a_way_round_has_no_boundary(office, name, bits):
    path = office.site.folder / name
    mode = path.stat().st_mode
    assert boundary(office) == "user"
    path.chmod(mode | bits)
    try:
        assert boundary(office) == boundary(office, gid=1, groups=[0]) == "none"
    finally:
        path.chmod(mode)


def test_an_acl_counts_as_its_mask(office):
    from melra.serve.web.peers import Peer

    path, stranger = office.site.folder / "listed", Peer(1, ALICE, frozenset())
    path.touch()
    path.chmod(0o660)
    assert not stranger.may(path, os.W_OK)
    owner, group, named_group, mask, other = 0x01, 0x04, 0x08, 0x10, 0x20
    entries = [(owner, 6, -1), (group, 0, -1), (named_group, 6, os.getgid()), (mask, 6, -1), (other, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", acl)
    assert stranger.may(path, os.W_OK)


def test_the_supervisors_own_user_has_no_boundary_and_is_warned_of_once(office):
    assert [boundary(office, 0), boundary(office, 0), boundary(office, BOB)] == ["none", "none", "user"]
    warned = [each for each in office.events("caller_unconfined") if "same user" in each["reason"]]
    assert [each["owner"] for each in warned] == [f"uid:{os.geteuid()}"]
    [bobs] = {task["owner"] for task in get(office, BOB, "/api/tasks")["tasks"]}
    assert bobs not in [each["owner"] for each in office.events("caller_unconfined")]
