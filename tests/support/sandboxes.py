"""Real sandboxes with no policy in front of them, and ways to take one guard away for a control."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest

import melra
import melra_executors
import melra_profiles
from melra.policy.container import ContainerPolicy
from melra.policy.model import Limits
from melra.sandbox import backend, bwrap_program
from melra.sandbox.bubblewrap import Bubblewrap
from melra.sandbox.container import Container
from melra.sandbox.pool import open_pool
from melra.sandbox.unconfined import UnsafeUnconfined
from tests.support.podman import BASE
from tests.support.site import MELRA, SYSTEM_PATH, Site

VIEWS = ("overlay", "readonly", "direct")
NOBODY = 65534
# In tests/sandbox, a test runs on both backends unless it has one of these.
ONLY_BUBBLEWRAP = pytest.mark.parametrize("backend", ["bubblewrap"])
ONLY_CONTAINER = pytest.mark.parametrize("backend", [pytest.param("container", marks=pytest.mark.slow)])

# For probes: `attempt(f, ...)` gives "ok", or the name of the error.
PRELUDE = """
import errno, json, os, socket, sys

def attempt(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"

def read(path):
    with open(path) as file:
        return file.read()

def write(path):
    with open(path, "w") as file:
        file.write("changed")

def connect(address):
    with socket.socket(socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX) as client:
        client.connect(address)

def feed(fifo):
    os.write(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), b"x")
"""


class Altered:
    """A backend whose profile, or whose finished launch, is edited first."""

    def __init__(self, inner, edit_launch=None, **profile_fields):
        self._inner, self._edit_launch, self._profile_fields = inner, edit_launch, profile_fields
        self.name, self.confines, self.explain = inner.name, inner.confines, inner.explain
        self.sweep = inner.sweep

    def launch(self, kind, profile, layers):
        launch = self._inner.launch(kind, replace(profile, **self._profile_fields), layers)
        if self._edit_launch:
            self._edit_launch(launch)
        return launch


def before_main(code):
    """An edit that runs code in the executor, inside its sandbox, before its `main`."""

    def edit(launch):
        start, main = launch.argv[-1].rsplit("; ", 1)
        launch.argv[-1] = f"{start}\n{textwrap.dedent(code)}\n{main}"

    return edit


WITHOUT_LANDLOCK = before_main("from melra_executors import landlock; landlock.version = lambda: 0")


@dataclass
class Ran:
    status: int
    ended_by: str | None
    stdout: str
    stderr: str


class Rig:
    """Given a podman, its sandboxes are containers."""

    def __init__(self, folder, podman=None):
        self.folder, self.podman = folder, podman
        self.image, self.limits = BASE, Limits()
        self.workspace, self.home, self.outside = (folder / name for name in ("work", "state", "outside"))
        for each in (self.workspace, self.home, self.outside):
            each.mkdir()
        self.read_only = ()
        self.private_bytes = 1 << 30
        self.protected = []

    def move_home(self, home):
        home.mkdir(parents=True)
        self.home = home

    def backend(self, site):
        if self.podman:
            return Container(site, ContainerPolicy(image=self.image), self.limits, self.podman.environment)
        return Bubblewrap(site, SYSTEM_PATH)

    @asynccontextmanager
    async def pool(self, *, confined=True, edit=None, **profile_fields):
        site = backend.Site(self.workspace, self.home, (), tuple(self.read_only), self.private_bytes)
        chosen = self.backend(site) if confined else UnsafeUnconfined(site)
        setup = {"protected": self.protected}
        async with open_pool(Altered(chosen, edit, **profile_fields), site, setup) as pool:
            yield pool

    def request(self, pool, argv, view="overlay", limits=None):
        return {
            "type": "run",
            "argv": list(map(str, argv)),
            "cwd": str(self.workspace),
            "env": {"PATH": SYSTEM_PATH},
            "input": "",
            "timeoutMs": 60_000,
            "maxOutputChars": 100_000,
            "limits": limits or {},
            "view": view,
            "direct": ["."] if view == "direct" else [],
            **dict.fromkeys(("pty", "job", "interactive"), False),
            **{name: [] for name in ("scratch", "hidden", "indexes")},
            "protected": self.protected,
            "reserved": pool.site.reserved,
        }

    async def run_in(self, pool, argv, view="overlay", limits=None):
        async with pool.command() as sandbox:
            await sandbox.channel.send(self.request(pool, argv, view, limits))
            _, ending, streams = await sandbox.channel.receive("result")
        split = ending["stdoutBytes"]
        return Ran(ending["status"], ending["endedBy"], streams[:split].decode(), streams[split:].decode())

    async def run(self, *argv, view="overlay", limits=None, **how):
        async with self.pool(**how) as pool:
            return await self.run_in(pool, argv, view, limits)

    async def python(self, code, *arguments, **how):
        return await self.run("python3", "-ISc", PRELUDE + textwrap.dedent(code), *arguments, **how)

    async def probe(self, expression, *arguments, first="", **how):
        """The value of an expression, worked out by a command."""
        code = f"{textwrap.dedent(first)}\nprint(json.dumps({expression}))"
        ran = await self.python(code, *arguments, **how)
        assert ran.status == 0, ran
        return json.loads(ran.stdout)


class ContainerSite(Site):
    """Whatever else its policy says, it names the backend `container`."""

    def __init__(self, folder, podman):
        self.podman, self.container = podman, {"image": BASE}
        super().__init__(folder)

    def set_policy(self, **keys):
        super().set_policy(**self._in_a_container(keys))

    def use_preset(self, preset, **keys):
        super().use_preset(preset, **self._in_a_container(keys))

    def _in_a_container(self, keys):
        chosen = {"backend": "container", "container": self.container}
        return keys | {"sandbox": chosen | keys.get("sandbox", {})}

    @property
    def environment(self):
        return self.podman.variables | super().environment


def on_altered_host(mounts, *argv):
    """The command line that runs a program on this host as it would be with other mounts."""
    bwrap = bwrap_program.find(SYSTEM_PATH, Path("/nonexistent"))
    return [bwrap, "--die-with-parent", "--dev-bind", "/", "/", *map(str, mounts), "--", *map(str, argv)]


def as_ordinary_user(folder, *argv, also=()):
    """The command line that runs a program without root, as the owner of `folder`."""
    if os.geteuid():
        return list(argv)
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, NOBODY, NOBODY)
    # What the program needs may lie in a folder that only root can enter.
    code = [Path(package.__file__).parent for package in (melra, melra_executors, melra_profiles)]
    needed = [folder, Path(sys.prefix), Path(sys.base_prefix), *code, *also]
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}
    mounts = [word for above in sorted(closed) for word in ("--tmpfs", above)]
    for path in needed:
        if closed.intersection(path.parents):
            mounts += [word for above in reversed(path.parents[:-1]) for word in ("--dir", above)]
            mounts += ["--bind", path, path]
    become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--inh-caps=-all"]
    return on_altered_host([*mounts, "--chdir", "/"], *become, *argv)


_DO = """
import json, os, sys, trio
from melra.contract.request import parse_request
from melra.kernel.approvals import Answer
from melra.kernel.caller import Caller
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel

async def main():
    async with open_kernel(load_settings(os.environ)) as kernel:
        for operation in json.load(sys.stdin):
            request = parse_request({"goal": "test", "operation": operation})
            task, _ = await kernel.plan(request, Caller.local())
            asked = task.present(with_phrase=True).get("approval")
            answer = asked and Answer(asked["phrase"], asked["approvalId"])
            print(json.dumps((await kernel.execute(task.id, Caller.local(), answer)).present()))

trio.run(main)
"""
# A supervisor in a process of its own, which approves and carries out the operations on its input.
SUPERVISOR = (str(Path(MELRA).with_name("python")), "-c", _DO)


def supervise(site, argv, *operations):
    done = subprocess.run(
        argv, input=json.dumps(operations), env=site.environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def running_with(word):
    """Processes with this word in their command line. Zombies have none."""
    return [each for each in psutil.process_iter(["cmdline"]) if word in " ".join(each.info["cmdline"] or ())]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (held := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return held
