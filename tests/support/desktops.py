"""Desktops: actions, programs to act on, and an X server that stands for the user's."""

import json
import os
import re
import secrets
import shutil
import signal
import struct
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import jeepney
import psutil

from melra.effects.desktop.desktops import Desktops
from tests.support.jobs import Job
from tests.support.site import CALLER, SYSTEM_PATH, command

PROGRAMS = Path(__file__).parents[1] / "desktop" / "programs"
PATIENT_MS = 60_000
# GTK would otherwise spend most of its start on OpenGL.
_QUICK = {"GDK_GL": "disable", "GSK_RENDERER": "cairo"}


def computer(action, **fields):
    return {"kind": "computer", "action": action, "timeoutMs": PATIENT_MS, **fields}


def on(action, role=None, name=None, **fields):
    target = {key: value for key, value in (("role", role), ("name", name)) if value}
    return computer(action, target=target, **fields)


def at(action, x, y, **fields):
    return computer(action, x=x, y=y, coordinateSpace="pixel", **fields)


def showing(text):
    return {"requiredEvidence": [{"type": "page_contains", "text": text}]}


def program(name, *args, env=None, **fields):
    fields = {"action": "start", "desktop": True, "env": _QUICK | (env or {}), **fields}
    return command("/usr/bin/python3", name, *args, **fields)


def furnish(site, preset="coding", **keys):
    site.use_preset(preset, **keys)
    shutil.copytree(PROGRAMS, site.workspace, dirs_exist_ok=True)
    shutil.copytree(Path(jeepney.__file__).parent, site.workspace / "jeepney", dirs_exist_ok=True)


async def opened(agent, name="form.py", argument="Sign up", **fields):
    job = Job(agent, (await agent.ok(program(name, argument, **fields)))["output"]["jobId"])
    await job.says("shown")
    return job


@asynccontextmanager
async def with_form(site, **fields):
    furnish(site)
    async with site.kernel() as agent:
        yield agent, await opened(agent, **fields)


def servers_of(agent):
    desktop = agent.kernel.surroundings.shared(Desktops).kept.find(CALLER.owner)
    executor, *children = psutil.Process(desktop.sandbox._process.pid).children(recursive=True)
    return executor, children


def points_in(text):
    return [(int(x), int(y)) for x, y in re.findall(r"@(\d+),(\d+)", text)]


async def place_of(agent, role, name):
    return points_in((await agent.ok(on("inspect", role, name)))["output"]["text"])[0]


async def submitted(job):
    said = await job.says("]\n")
    return json.loads(said.rpartition("submitted ")[2].partition("\n")[0])


def evidence(done):
    return {item["type"]: (item["passed"], item["strength"]) for item in done["receipt"]["evidence"]}


class UsersDisplay:
    """An Xvfb that asks for a cookie, as a session's server does."""

    def __init__(self, folder):
        self._processes = []
        authority = folder / "Xauthority"
        parts = (b"", b"", b"MIT-MAGIC-COOKIE-1", secrets.token_bytes(16))
        authority.write_bytes(b"\xff\xff" + b"".join(struct.pack(">H", len(each)) + each for each in parts))
        self.environment = {"PATH": SYSTEM_PATH, "HOME": str(folder), "LANG": "C.UTF-8", **_QUICK}
        self.environment |= {"XAUTHORITY": str(authority), "XDG_RUNTIME_DIR": str(folder)}
        options = ("-screen", "0", "1024x768x24", "-nolisten", "tcp", "-noreset", "-extension", "GLX")
        self.server = self.start("Xvfb", "-displayfd", "1", "-auth", authority, *options)
        self.name = self.environment["DISPLAY"] = f":{int(self.server.stdout.readline())}"

    def start(self, *argv):
        options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        self._processes.append(subprocess.Popen(argv, env=self.environment, **options))
        return self._processes[-1]

    def run(self, *argv):
        return subprocess.run(argv, env=self.environment, capture_output=True, text=True, check=True).stdout

    def open(self, name="form.py", title="Sign up"):
        """The session's bus starts the accessibility bus, which tells the display where it is."""
        if "DBUS_SESSION_BUS_ADDRESS" not in self.environment:
            address = f"--address=unix:abstract=melra-test-{secrets.token_hex(8)}"
            session = self.start("dbus-daemon", "--session", "--nofork", "--print-address", address)
            self.environment["DBUS_SESSION_BUS_ADDRESS"] = session.stdout.readline().strip()
        form = self.start("/usr/bin/python3", PROGRAMS / name, title)
        assert form.stdout.readline() == "shown\n"
        return form

    def give_to(self, site, preset="coding", **keys):
        site.use_preset(preset, unsafeRealDisplay=self.name, **keys)
        site.extra_environment["XAUTHORITY"] = self.environment["XAUTHORITY"]

    def close(self):
        for process in reversed(self._processes):
            if process.poll() is None:
                # The server is let remove its socket.
                os.killpg(process.pid, signal.SIGTERM if process is self.server else signal.SIGKILL)
            process.wait()
            process.stdout.close()
