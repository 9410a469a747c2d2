"""A user with one client and one project, who runs `melra setup` and then the client."""

import json
import os
import subprocess
import sys

from tests.clients_real.clients import CLIENTS
from tests.support.installing import CHECKOUT
from tests.support.sandboxes import on_altered_host
from tests.support.site import MELRA, SYSTEM_PATH, Site

PROGRAMS = CHECKOUT / ".tools" / "clients" / "bin"
# The sockets in /run lead to the host's resolver and buses, which a network namespace does not hide.
_ONLY_LOOPBACK = ("--unshare-net", "--tmpfs", "/run")
# Clients treat root, and root's files, differently. Under another number, root can still read the checkout.
_NOT_ROOT = ("--unshare-user", "--uid", os.geteuid() or 1000, "--cap-drop", "ALL")
OFFLINE_USER = (*_ONLY_LOOPBACK, *_NOT_ROOT)


class User(Site):
    def __init__(self, folder, client_name):
        assert PROGRAMS.exists(), f"{PROGRAMS} is missing: run `scripts/setup --tests`"
        super().__init__(folder)
        self.home = self.user_home / ".melra"
        self.client_name = client_name
        self.client = CLIENTS[client_name]
        (folder / "tmp").mkdir()
        self.git("init")
        for name, text in self.client.settings(self.workspace).items():
            path = self.user_home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    @property
    def environment(self):
        """Nothing of MELRA's: all that the server knows must come from what setup wrote."""
        return {
            "PATH": f"{PROGRAMS}:{SYSTEM_PATH}",
            "HOME": str(self.user_home),
            "TMPDIR": str(self.folder / "tmp"),
        }

    def set_up(self, *options):
        setup = (MELRA, "setup", "--client", self.client_name, "--preset", "careful", "--write", *options)
        self._run_offline(setup, self.workspace)

    def run_client(self, script, *wrapper):
        """Gives the tools that the model was `offered`, and what the script saw."""
        argv = (sys.executable, "-m", "tests.clients_real.in_namespace", self.client_name, script.__name__)
        return json.loads(
            self._run_offline((*argv, self.workspace, *wrapper), CHECKOUT, **self.client.environment)
        )

    def _run_offline(self, argv, cwd, **environment):
        done = subprocess.run(
            on_altered_host(OFFLINE_USER, *argv),
            cwd=cwd,
            env=self.environment | environment,
            input="",
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        # Shown if the test fails later.
        print(done.stdout, done.stderr)
        return done.stdout
