"""A command that stops half way until the test lets it go on, so that no test depends on timing."""

import time
import uuid

import psutil

from tests.support.site import shell

PATIENCE_SECONDS = 60


def eventually(look, explain=lambda: ""):
    """What `look` returns, once that is true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline, f"it never happened\n{explain()}"
        time.sleep(0.02)
    return found


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Pause:
    """Writes `before.txt`, waits, then writes `after.txt` and prints `finished`."""

    def __init__(self):
        # The digits tell this sleep from every other.
        self._sleep = ["sleep", f"200.{uuid.uuid4().int}"]
        script = f"touch before.txt; {' '.join(self._sleep)}; touch after.txt; echo finished"
        self.operation = shell(script, timeoutMs=200_000)
        self.arguments = {name: self.operation[name] for name in ("command", "args", "timeoutMs")}

    def reached(self):
        """The waiting process, once there is one."""
        return eventually(self._waiting)[0]

    def release(self):
        self.reached().terminate()

    def _waiting(self):
        ours = psutil.Process().children(recursive=True)
        return [process for process in ours if _arguments(process) == self._sleep]


def _arguments(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return None
