"""The command line on a real terminal: a tmux server of the test's own."""

import json
import re
import shlex
import subprocess
import tempfile
from contextlib import contextmanager

from tests.support.pause import eventually
from tests.support.site import MELRA

COLUMNS, ROWS = 100, 30


@contextmanager
def on_terminal(site, *arguments):
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="melra-tmux-") as folder:
        terminal = Terminal(f"{folder}/socket", {"LC_ALL": "C.UTF-8", **site.environment})
        # The shell survives Ctrl-C, to report the exit code, and then keeps the screen.
        melra = shlex.join([MELRA, *map(str, arguments)])
        script = rf"trap : INT; {melra}; printf '\n[exit %s]\n' $?; sleep 300"
        terminal.tmux("new-session", "-d", "-x", str(COLUMNS), "-y", str(ROWS), "sh", "-c", script)
        try:
            yield terminal
        finally:
            terminal.tmux("kill-server")


class Terminal:
    def __init__(self, socket, environment):
        self._socket = socket
        self._environment = environment

    def tmux(self, *arguments):
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *arguments]
        done = subprocess.run(argv, env=self._environment, capture_output=True, encoding="utf-8", check=True)
        return done.stdout

    def screen(self):
        """What is in view, line by line as the terminal has wrapped it."""
        return self.tmux("capture-pane", "-p")

    def transcript(self):
        """All that was printed, with wrapped lines joined again."""
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def title(self):
        return self.tmux("display-message", "-p", "#{pane_title}").strip()

    def wait_for(self, text):
        eventually(lambda: text in self.transcript(), self.transcript)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def exit_code(self):
        found = eventually(lambda: re.search(r"^\[exit (\d+)\]", self.transcript(), re.M), self.transcript)
        assert "Traceback" not in self.transcript(), self.transcript()
        return int(found[1])

    def printed_json(self):
        self.exit_code()
        text = self.transcript()
        return json.JSONDecoder().raw_decode(text, re.search(r"^\{", text, re.M).start())[0]
