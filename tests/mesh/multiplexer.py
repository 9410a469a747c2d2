"""A tmux server of the test's own, with the face of the Herdr stand-in."""

import shlex
import subprocess
import tempfile
from contextlib import contextmanager, suppress

from melra.mesh.tmux.server import Pane
from tests.support.pause import eventually


@contextmanager
def running_tmux(environment, cwd):
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="melra-tmux-") as folder:
        tmux = Tmux(f"{folder}/socket", environment, cwd)
        try:
            yield tmux
        finally:
            # A test may have ended it.
            with suppress(subprocess.CalledProcessError):
                tmux.run("kill-server")


class Tmux:
    def __init__(self, socket, environment, cwd):
        self.socket, self._environment = socket, {"LC_ALL": "C.UTF-8", **environment}
        self.environment = {"TMUX": f"{socket},0,0"}
        self.run("new-session", "-d", "-x", "120", "-y", "40", "-c", str(cwd), "sleep", "86400")
        self.root_pane = self.pane_ids()[0]

    def run(self, *arguments):
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *arguments]
        done = subprocess.run(argv, env=self._environment, capture_output=True, encoding="utf-8", check=True)
        return done.stdout

    def pane_ids(self):
        rows = self.run("list-panes", "-a", "-F", "#{start_time} #{pid}|#{pane_id}").splitlines()
        return [Pane(*row.split("|"), *[""] * (len(Pane._fields) - 2)).pane_id for row in rows]

    def open_agent(self, name, kind, argv, cwd):
        """As a person would, in a new window's shell."""
        native = self.run(
            "new-window", "-d", "-P", "-F", "#{pane_id}", "-n", name, "-c", str(cwd), "sh", "-i"
        )
        [pane_id] = [each for each in self.pane_ids() if _native(each) == native.strip()]
        self.press(pane_id, shlex.join(map(str, argv)), "Enter")
        eventually(lambda: "for shortcuts" in self.screen(pane_id), lambda: self.screen(pane_id))
        return pane_id

    def press(self, pane_id, *keys):
        self.run("send-keys", "-t", _native(pane_id), *keys)

    def screen(self, pane_id):
        return self.run("capture-pane", "-p", "-t", _native(pane_id))

    def kill_pane(self, pane_id):
        self.run("kill-pane", "-t", _native(pane_id))


def _native(pane_id):
    return f"%{pane_id.rpartition(':p')[2]}"
