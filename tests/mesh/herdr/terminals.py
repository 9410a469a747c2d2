"""Real terminals for the stand-in, in a tmux server of its own."""

import os
import signal
import subprocess
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.pause import has_ended

COLUMNS, ROWS = 120, 40
_SETTINGS = f"set -g status off\nset -g history-limit 5000\nset -g default-size {COLUMNS}x{ROWS}\n"


class Terminals:
    def __init__(self, folder, environment):
        self._socket, self._environment = f"{folder}/tmux", environment
        self._endings = []
        Path(folder, "tmux.conf").write_text(_SETTINGS)
        # This first window keeps the server alive with no panes, and ends it if the test run is killed.
        keeper = f"tail --pid {os.getpid()} -f /dev/null; tmux kill-server"
        self._tmux("-f", f"{folder}/tmux.conf", "new-session", "-d", "sh", "-c", keeper)

    def open(self, cwd, variables):
        """Start a shell. Gives tmux's name for its terminal, and its process id."""
        # Nothing inside is to know of tmux.
        argv = [
            "env",
            "-u",
            "TMUX",
            "-u",
            "TMUX_PANE",
            *(f"{name}={value}" for name, value in variables.items()),
        ]
        argv.append(self._environment.get("SHELL", "/bin/sh"))
        shown = "#{pane_id} #{pane_pid}"
        terminal, pid = self._tmux("new-window", "-d", "-P", "-F", shown, *argv, cwd=cwd).split()
        return terminal, int(pid)

    def titles(self):
        """Of the terminals that are still there."""
        lines = self._tmux(
            "list-panes", "-a", "-F", "#{pane_id} #{?#{==:#{pane_title},#{host}},,#{pane_title}}"
        )
        return dict(line.split(" ", 1) for line in lines.split("\n") if line)

    def screens(self, terminals):
        """All in one call, which is what keeps the stand-in cheap. Some may be missing, if one has closed."""
        mark, commands = uuid.uuid4().hex, []
        for terminal in terminals:
            commands += ["capture-pane", "-p", "-t", terminal, ";", "display-message", "-p", f"x{mark}", ";"]
        printed = self._tmux(*commands, check=False) if commands else ""
        return dict(zip(terminals, printed.split(f"x{mark}\n")[:-1], strict=False))

    def text(self, terminal, *flags):
        return self._tmux("capture-pane", "-p", *flags, "-t", terminal, check=False)

    def paste(self, terminal, text):
        """Bracketed if the program has asked for that, and with nothing taken out."""
        pasting = ["paste-buffer", "-d", "-p", "-r", "-b", "text", "-t", terminal]
        self._tmux("load-buffer", "-b", "text", "-", ";", *pasting, text=text, check=False)

    def press(self, terminal, *keys):
        self._tmux("send-keys", "-t", terminal, *keys, check=False)

    def close(self, terminal, shell_pid):
        processes = _members(os.getsid, shell_pid)
        self._tmux("kill-pane", "-t", terminal, check=False)
        self._endings.append(threading.Thread(target=_end, args=[processes]))
        self._endings[-1].start()

    def stop(self):
        for ending in self._endings:
            ending.join()
        self._tmux("kill-server")

    def _tmux(self, *arguments, cwd="/", text="", check=True):
        argv = ["tmux", "-u", "-S", self._socket, *arguments]
        done = subprocess.run(argv, env=self._environment, cwd=cwd, input=text.encode(), capture_output=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.decode(errors="replace")


def foreground_group(shell_pid):
    with suppress(OSError):
        return int(Path(f"/proc/{shell_pid}/stat").read_bytes().rpartition(b")")[2].split()[5])
    return None


def foreground_pids(shell_pid):
    return [process.pid for process in _members(os.getpgid, foreground_group(shell_pid))]


def _members(group_of, group):
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.NoSuchProcess):
            if group_of(pid) == group:
                found.append(psutil.Process(pid))
    return found


def _end(processes):
    for each in (signal.SIGHUP, signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(each)
        deadline = time.monotonic() + 1
        while not all(map(has_ended, processes)) and time.monotonic() < deadline:
            time.sleep(0.02)
