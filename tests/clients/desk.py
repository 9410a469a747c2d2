"""A user's scratch home and project, with setup run on them in this process or as a command."""

import subprocess
from pathlib import Path

from melra.clients.catalog import CLIENTS
from melra.clients.host import Host
from melra.clients.planning import Planner
from melra.clients.states import client_states
from melra.clients.writing import carry_out
from tests.support.site import MELRA


class Desk:
    def __init__(self, folder):
        self.folder = folder
        self.user, self.project, self.bin = folder / "user", folder / "project", folder / "bin"
        for each in (self.user, self.project, self.bin):
            each.mkdir()
        self.home = self.user / ".melra"
        self.program = Path(MELRA)
        # No system folder is on PATH, so no client of the host's is found.
        self.environment = {"HOME": str(self.user), "PATH": str(self.bin)}

    @property
    def planner(self):
        return Planner(Host(self.environment, self.project), self.home, self.program)

    def config(self, name):
        return self.planner.host.file(CLIENTS[name].place)

    def put(self, where, content):
        """`where` is a path, or the name of a client."""
        path = self.config(where) if isinstance(where, str) else where
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def edit(self, name, old, new):
        content = self.config(name).read_bytes()
        assert old.encode() in content
        self.put(name, content.replace(old.encode(), new.encode(), 1))

    def add_program(self, name):
        program = self.put(self.bin / name, "#!/bin/sh\n")
        program.chmod(0o755)
        return program

    def install(self, name, *, builtin_off=False):
        return carry_out(self.planner.install(CLIENTS[name], disable_builtin_tools=builtin_off), self.home)

    def remove(self, name):
        return carry_out(self.planner.remove(CLIENTS[name], in_every_project=False), self.home)

    def state(self, name):
        return next(each for each in client_states(self.environment, self.project) if each.name == name)

    def everything(self):
        """Every file and folder outside MELRA's home."""
        paths = (path for path in self.folder.rglob("*") if not path.is_relative_to(self.home))
        return {path: path.read_bytes() if path.is_file() else None for path in paths}

    def cli(self, *arguments):
        return subprocess.run(
            [MELRA, *arguments],
            input="",
            cwd=self.project,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
