"""A scratch workspace and home, and the three ways in: the kernel, the command line and MCP."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from melra.contract.request import parse_request
from melra.contract.states import Status
from melra.kernel.approvals import Answer
from melra.kernel.caller import Caller
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel

MELRA = str(Path(sys.executable).with_name("melra"))
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
CALLER = Caller.local()


def file(action, path, **fields):
    return {"kind": "file", "action": action, "path": path, **fields}


def command(program, *args, **fields):
    return {"kind": "terminal", "action": "run", "command": program, "args": list(args), **fields}


def python(code, *args, **fields):
    return command("python3", "-c", code, *args, **fields)


def shell(script, **fields):
    """The `careful` preset admits no shell by name, so Python starts one."""
    return python("import os, sys; os.execv('/bin/sh', ['sh', '-c', sys.argv[1]])", script, **fields)


def sh(script, **fields):
    """For the presets that admit a shell."""
    return command("sh", "-c", script, **fields)


def http(url, method="GET", **fields):
    return {"kind": "http", "action": "request", "method": method, "url": url, **fields}


def request(operation, **fields):
    return {"goal": "test", "operation": operation, **fields}


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        self.home = folder / "home"
        self.user_home = folder / "user"
        self.user_home.mkdir()
        self.extra_environment = {}
        self.database = self.new_database()
        self.set_policy()

    def new_database(self):
        """None stands for SQLite. See the fixture `store_kind`."""

    def set_policy(self, **keys):
        """Replaces the policy. Besides the usual reads, it allows `python3` unless `keys` say otherwise."""
        allowed = ["cat", "echo", "git", "ls", "pwd", "python3"]
        (self.folder / "policy.json").write_text(json.dumps({"allowedCommands": allowed, **keys}))

    def use_preset(self, preset, **keys):
        (self.folder / "policy.json").write_text(json.dumps({"preset": preset, **keys}))

    def git(self, *arguments, cwd=None):
        """Git outside the sandbox, as the user would run it. The first call gives the user a name."""
        config = self.user_home / ".gitconfig"
        if not config.exists():
            config.write_text(
                "[user]\nname = Test User\nemail = user@example.com\n[init]\ndefaultBranch = main\n"
            )
        done = subprocess.run(
            ["git", *map(str, arguments)],
            cwd=cwd or self.workspace,
            env={"PATH": SYSTEM_PATH, "HOME": str(self.user_home)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    @property
    def environment(self):
        return {
            "PATH": SYSTEM_PATH,
            "HOME": str(self.user_home),
            "MELRA_HOME": str(self.home),
            "MELRA_WORKSPACE": str(self.workspace),
            "MELRA_POLICY": str(self.folder / "policy.json"),
            **({"MELRA_DATABASE_URL": self.database.url} if self.database else {}),
            **self.extra_environment,
        }

    def put(self, path, content="", mode=None):
        target = self.workspace / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        if mode is not None:
            target.chmod(mode)
        return target

    @asynccontextmanager
    async def kernel(self, *, unsafe_local=False, **options):
        async with open_kernel(
            load_settings(self.environment, unsafe_local=unsafe_local), **options
        ) as kernel:
            yield Agent(kernel)

    def cli(self, *arguments, stdin=None):
        """`stdin` is text, or a value to send as JSON."""
        text = stdin if isinstance(stdin, str) else "" if stdin is None else json.dumps(stdin)
        argv = [MELRA, *map(str, arguments)]
        return subprocess.run(
            argv, input=text, env=self.environment, capture_output=True, text=True, timeout=120
        )

    @asynccontextmanager
    async def mcp(self, mode="auto"):
        """The official client, on stdio, with the harness tools on."""
        from mcp import Client, StdioServerParameters

        environment = {"MELRA_HARNESS_TOOLS": "1", **self.environment}
        async with Client(
            StdioServerParameters(command=MELRA, args=["serve"], env=environment), mode=mode
        ) as client:
            yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return json.loads(result.content[0].text)


class Agent:
    """A kernel in this process. Results are in their wire form."""

    def __init__(self, kernel):
        self.kernel = kernel

    async def plan(self, operation, **fields):
        task, _ = await self.kernel.plan(parse_request(request(operation, **fields)), CALLER)
        return task.present(with_phrase=True)

    async def execute(self, task, **options):
        """Answers the task's challenge, if it has one."""
        asks = task["status"] == Status.AWAITING_APPROVAL
        answer = Answer(task["approval"]["phrase"], task["approval"]["approvalId"]) if asks else None
        return (await self.kernel.execute(task["id"], CALLER, answer, **options)).present()

    async def do(self, operation, **fields):
        return await self.execute(await self.plan(operation, **fields))

    async def ok(self, operation, **fields):
        done = await self.do(operation, **fields)
        assert done["task"]["status"] == "verified_success", json.dumps(done, indent=1)
        return done
