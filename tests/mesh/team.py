"""A coordinator: the official MCP client on `melra mesh serve`, with a repository and scripted agents."""

import hashlib
import itertools
import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from tests.mesh import agent
from tests.mesh.herdr.stand_in import running_herdr
from tests.mesh.multiplexer import running_tmux
from tests.support.pause import eventually, has_ended
from tests.support.records import sql
from tests.support.site import MELRA, SYSTEM_PATH, Site

DIGEST = hashlib.sha256(b"ticket").hexdigest()
CLEAN = hashlib.sha256(b"").hexdigest()
AUTHORITY = {"authority_ref": "ticket 1", "authority_sha256": DIGEST}
CHECKPOINT = {"checkpoint_ref": "comment 2", "checkpoint_sha256": DIGEST}
# A busy machine takes its time to start a jail.
PATIENT = {"start_timeout_ms": 90_000}
# A bridge under it has another parent than the test.
ANOTHER_PROCESS = ("sh", "-c", '"$@"; true', "sh")
FILES = {
    "melra-gate.toml": '[checks.test]\nargv = ["./check"]\n',
    "check": "#!/bin/sh\n! grep -r broken src\n",
    ".gitignore": "node_modules/\n",
    "src/a/a.txt": "a\n",
    "src/b/b.txt": "b\n",
    "api/schema.txt": "schema\n",
    "deps.lock": "1\n",
}


def running(script):
    """A message that has an agent run a script through MELRA, and answer with its status."""
    return do(f"call('run_command', command='sh', args=['-c', {script!r}])['status']")


def do(code):
    return f"do\n{code}"


@contextmanager
def assembled(folder, backend, prepare=lambda site: {}, **variables):
    """`prepare` has the site once its repository is made, and gives variables for the first bridge alone."""
    site = Site(folder)
    site.use_preset("coding")
    agent.install(folder / "bin", "claude", "pi")
    site.extra_environment = {"PATH": f"{folder}/bin:{SYSTEM_PATH}", "SHELL": "/bin/sh", **variables}
    for path, text in FILES.items():
        site.put(path, text, 0o755 if path == "check" else None)
    for command in (["init"], ["add", "-A"], ["commit", "-m", "Base"]):
        site.git(*command)
    own_variables = prepare(site)
    multiplexer = running_herdr if backend == "herdr" else running_tmux
    with multiplexer(site.environment, site.workspace) as panes, start_blocking_portal("trio") as portal:
        if backend == "herdr":
            panes.session.grace_seconds = 0.5
        team = Team(site, backend, panes, portal, **own_variables)
        try:
            team.use(
                team.bridge.call("controller_acquire", controller_id="lead", ttl_seconds=1800, **AUTHORITY)
            )
            yield team
        finally:
            team.bridge.close()
            lanes = sql(site, "SELECT pid FROM leases WHERE resource LIKE 'mesh-lane:%'")
    # They end with their panes, and take a moment to.
    eventually(lambda: not any(map(_runs, lanes)))


def _runs(row):
    with suppress(psutil.NoSuchProcess):
        return not has_ended(psutil.Process(row[0]))
    return False


class Refused(Exception):
    @property
    def code(self):
        return self.args[0]


class Bridge:
    """One `melra mesh serve`. `through` is a program that stands between the test and it."""

    _numbers = itertools.count()

    def __init__(self, site, portal, environment, through=()):
        self._portal, self._stack = portal, ExitStack()
        self._pid_file = site.folder / f"bridge-{next(self._numbers)}.pid"
        script = 'echo $$ >"$0"; exec "$1" mesh serve 2>>"$2"'
        argv = [*through, "sh", "-c", script, str(self._pid_file), MELRA, str(site.folder / "bridge.log")]
        server = StdioServerParameters(command=argv[0], args=argv[1:], env=environment)
        self.client = self._stack.enter_context(
            portal.wrap_async_context_manager(Client(server, mode="legacy"))
        )

    @property
    def pid(self):
        return int(self._pid_file.read_text())

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self.client.list_tools).tools}

    def begin(self, tool, **arguments):
        return self._portal.start_task_soon(self.client.call_tool, f"herdr_{tool}", arguments)

    def call(self, tool, **arguments):
        return result_of(self.begin(tool, **arguments))

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def close(self):
        # One that was killed has a broken pipe to complain of.
        with suppress(Exception):
            self._stack.close()


def result_of(future):
    result = future.result()
    if result.is_error:
        raise Refused(*(block.text for block in result.content))
    [block] = result.content
    return json.loads(block.text) if block.text.startswith("{\n") else block.text


def refusal(call, *arguments, **named):
    """Its code."""
    try:
        result = call(*arguments, **named)
    except Refused as refused:
        return refused.code
    raise AssertionError(f"it was not refused: {result}")


class Team:
    def __init__(self, site, backend, panes, portal, **own_variables):
        self.site, self.backend, self.panes, self._portal = site, backend, panes, portal
        self.environment = site.environment | panes.environment
        self.bridge, self.credentials = self.new_bridge(**own_variables), {}

    def new_bridge(self, through=(), **variables):
        return Bridge(self.site, self._portal, self.environment | variables, through)

    def crash(self):
        """Kills the bridge, and starts another."""
        self.bridge.kill()
        self.bridge.close()
        self.bridge = self.new_bridge()

    def use(self, result):
        self.credentials = credentials_of(result)

    def look(self, tool, **arguments):
        return self.bridge.call(tool, **arguments)

    def begin(self, tool, **arguments):
        return self.bridge.begin(tool, **self.credentials | arguments)

    def act(self, tool, **arguments):
        return result_of(self.begin(tool, **arguments))

    def expire(self, controller_id):
        update = "UPDATE leases SET expires_at = '2001-01-01T00:00:00.000Z' WHERE resource = ?"
        sql(self.site, update, f"mesh-controller:{controller_id}")

    def reviewer(self, name, kind="claude", cwd=None, **more):
        where = {"cwd": str(cwd or self.site.workspace), "parent_pane_id": self.panes.root_pane}
        return self.act(
            "owned_reviewer_start", purpose="review", name=name, kind=kind, **where | PATIENT | more
        )["lease"]

    def writer(self, name, *owned, kind="claude", **more):
        return self.act(
            "lane_start", purpose="write", name=name, kind=kind, owned_scopes=list(owned), **PATIENT | more
        )["lease"]

    def adopted(self, name, cwd=None):
        cwd = str(cwd or self.site.workspace)
        pane_id = self.panes.open_agent(name, "pi", [self.site.folder / "bin/pi"], cwd)
        return self.act("owned_pane_adopt", **self.adoption(name, pane_id, cwd))["lease"]

    def adoption(self, name, pane_id, cwd):
        expected = {"expected_pane_id": pane_id, "expected_name": name, "expected_kind": "pi"}
        expected |= {"expected_cwd": cwd, "expected_state_change_seq": self.seq(name)}
        return {
            "purpose": "adopt",
            "target": name,
            "controller_pane_id": self.panes.root_pane,
            **expected,
            **AUTHORITY,
        }

    def seq(self, name):
        """Once it has settled."""
        return self.look("agent_wait_settled", target=name, timeout_ms=60_000)["agent"]["stateChangeSeq"]

    def ask(self, name, message):
        return self.answer(self.act("handoff", target=name, message=message))

    def answer(self, result):
        """On a busy machine a message can be taken late, which collecting then finds."""
        if late := [each["receipt"] for each in result["failed"] if each["error"] == "delivery_ambiguous"]:
            eventually(lambda: self.receipt(late[0])["state"] != "reserved")
            result = self.act("collect_handoffs", receipts=late)
        assert len(result["completed"]) == 1, result
        return result["completed"][0]["output"]

    def tell(self, name, message):
        """Gives the receipt."""
        result = self.act("relay", target=name, text=message)
        [token] = result["pendingReceipts"] or [each["receipt"] for each in result["failed"]]
        eventually(lambda: self.receipt(token)["state"] != "reserved", lambda: result)
        return token

    def receipts(self):
        return self.look("handoff_receipt_list")["receipts"]

    def receipt(self, token):
        return next(each for each in self.receipts() if each["receipt"] == token)

    def lease(self, name):
        lists = (self.look(f"owned_{kind}_list")["leases"] for kind in ("reviewer", "worker", "pane"))
        return next((each for leases in lists for each in leases[::-1] if each["agentName"] == name), None)

    def evidence(self, lease):
        found = self.look("lane_inspect", controller_id="lead", lease_id=lease["leaseId"])
        expected = {"expected_head": found["headCommit"], "expected_status_sha256": found["gitStatusSha256"]}
        return {"lease_id": lease["leaseId"], "expected_worktree_sha256": found["worktreeSha256"], **expected}

    def verify(self, lease):
        return self.act("owned_worker_verify", base_commit=lease["baseCommit"], **self.evidence(lease))

    def closing(self, lease):
        given = {"lease_id": lease["leaseId"], "expected_state_change_seq": self.seq(lease["agentName"])}
        given |= {} if lease["leaseType"] == "reviewer" else CHECKPOINT
        return given | (self.evidence(lease) if lease["leaseType"] == "writer" else {})

    def close(self, lease, **more):
        tools = {"reviewer": "reviewer_close", "writer": "worker_release", "adopted-pane": "pane_close"}
        return self.act(f"owned_{tools[lease['leaseType']]}", **self.closing(lease) | more)

    def status(self):
        done = subprocess.run([MELRA, "mesh", "status"], env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def reconcile(self, lease, **more):
        return self.act("lease_reconcile", lease_type=lease["leaseType"], lease_id=lease["leaseId"], **more)


def credentials_of(result):
    lease = result["lease"]
    return {
        "controller_id": lease["controllerId"],
        "controller_lease_id": lease["leaseId"],
        "controller_fence_token": lease["fenceToken"],
    }
