"""Supervisors in processes of their own, to be killed, stopped and raced."""

import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

PATIENCE_SECONDS = 90


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def _status(process):
    try:
        return process.status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE


class Supervisor:
    def __init__(self, pid, log):
        self._process = psutil.Process(pid)
        self._pidfd = os.pidfd_open(pid)
        self._log = log

    def notes(self, kind):
        lines = self._log.read_text().split("\n")[:-1]
        return [value for noted, value in map(json.loads, lines) if noted == kind]

    @property
    def signalled_at(self):
        return next(iter(self.notes("signalled")), None)

    def stopped(self):
        """Waits for the step at which it stops itself. False if it ended without meeting one."""
        wait_until(lambda: _status(self._process) in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        return self.signalled_at is not None

    def send(self, number):
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._pidfd, number)
        return self

    def ended(self):
        exits = select.poll()
        exits.register(self._pidfd, select.POLLIN)
        assert exits.poll(PATIENCE_SECONDS * 1000), "the supervisor never ended"
        assert not self.notes("traceback"), self.notes("traceback")[0]
        return self

    def close(self):
        self.send(signal.SIGKILL)
        os.close(self._pidfd)


class Supervisors:
    def __init__(self, driver, logs):
        self._driver = driver
        self._logs = logs
        self._started = []
        self.pid = int(driver.stdout.readline())

    def start(self, site, request=None, **options):
        """Plans `request`, or takes a planned `task`, and executes it `executes` times, approving each.

        At the step with the number or name `at` it sends itself `signal`. Steps count from when the
        kernel is up, or `from_start`; that is also where it waits at a `gate`. With `only`, the steps
        are those whose names start so. With a `stage`, a query, the count starts anew at each commit that
        changes its answer, and not before the first. A `workflow` holds the arguments of `play`.
        """
        log = self._logs / str(len(self._started))
        log.touch()
        order = {
            "environment": site.environment,
            "unsafe_local": False,
            "log": str(log),
            "request": request,
            "task": None,
            "executes": 1,
            "at": None,
            "signal": signal.SIGKILL,
            "from_start": False,
            "gate": None,
            "only": None,
            "stage": None,
            "workflow": None,
        }
        assert options.keys() <= order.keys()
        print(json.dumps(order | options), file=self._driver.stdin, flush=True)
        self._started.append(Supervisor(int(self._driver.stdout.readline()), log))
        return self._started[-1]

    def run(self, site, request=None, **options):
        return self.start(site, request, **options).ended()

    def stop_at(self, step, site, request=None, **options):
        supervisor = self.start(site, request, at=step, signal=signal.SIGSTOP, **options)
        assert supervisor.stopped(), supervisor.notes("refused") or supervisor.notes("executed")
        return supervisor

    def race(self, site, orders):
        gate = site.folder / "gate"
        with gate.open("w") as closed:
            fcntl.flock(closed, fcntl.LOCK_EX)
            racers = [self.start(site, gate=str(gate), **order) for order in orders]
            wait_until(lambda: all(racer.notes("waiting") or racer.notes("refused") for racer in racers))
        return [racer.ended() for racer in racers]

    def living(self):
        """Every supervisor, and everything that one has started."""
        found = psutil.Process(self.pid).children(recursive=True)
        return [process for process in found if _status(process) != psutil.STATUS_ZOMBIE]

    def close(self):
        for supervisor in self._started:
            supervisor.close()


@contextmanager
def open_supervisors(*wrapper):
    argv = [*map(str, wrapper), sys.executable, "-m", "tests.support.supervisor_driver"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as logs,
        subprocess.Popen(argv, cwd=Path(__file__).parents[2], **pipes) as driver,
    ):
        supervisors = Supervisors(driver, Path(logs))
        try:
            yield supervisors
        finally:
            supervisors.close()
