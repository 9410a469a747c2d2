"""One face for every client, so that each is held to the same behaviour. The drivers are in programs/."""

import itertools
import json
import os
import subprocess
import tempfile
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from tests.support.site import MELRA, SYSTEM_PATH


class Raised(Exception):
    """`kind` is the error's class, and `shown` is all that printing it could show."""

    def __init__(self, error):
        super().__init__(error["shown"])
        vars(self).update(error)


class Driver:
    """Names are Python's. The TypeScript driver turns them into its own."""

    def __init__(self, argv, **environment):
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115  # It is closed with the process.
        self._process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env={"PATH": SYSTEM_PATH, **environment},
            text=True,
        )
        self._ids, self._waiting = itertools.count(), {}
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            answer = json.loads(line)
            future = self._waiting.pop(answer["id"])
            if "error" in answer:
                future.set_exception(Raised(answer["error"]))
            else:
                future.set_result(answer.get("result"))
        for future in self._waiting.values():
            future.set_exception(AssertionError(f"The driver died: {self.stderr}"))

    @property
    def stderr(self):
        return os.pread(self._stderr.fileno(), 1 << 20, 0).decode()

    def start(self, client, method, *args, **options):
        """A future, with the `id` by which it can be aborted."""
        future = Future()
        future.id = next(self._ids)
        self._waiting[future.id] = future
        order = {"id": future.id, "client": client, "method": method, "args": args, "options": options}
        print(json.dumps(order, default=str), file=self._process.stdin, flush=True)
        return future

    def abort(self, future):
        self.start(None, "abort", future.id).result()

    @contextmanager
    def connected(self, **options):
        client = Client(self, self.start(None, "connect", **options).result())
        try:
            yield client
        finally:
            client.close()

    def on_stdio(self, site, **environment):
        return self.connected(command=MELRA, environment=site.environment | environment)

    def to(self, listener, **options):
        where = {"socket": listener.path} if listener.path else {"url": listener.url}
        return self.connected(**where | {"token": listener.token} | options)

    def end(self):
        """With its clients closed, nothing of an SDK's may keep a program from exiting."""
        with self._stderr, self._process:
            self._process.stdin.close()
            try:
                assert self._process.wait(60) == 0, self.stderr
            finally:
                self._process.kill()
                self._reader.join()


class Client:
    def __init__(self, driver, name):
        self.start = partial(driver.start, name)

    def __getattr__(self, method):
        return lambda *args, **options: self.start(method, *args, **options).result(240)


def raised(call, *args, **options):
    try:
        result = call(*args, **options)
    except Raised as error:
        return error
    raise AssertionError(f"It gave {result}")


def refused_connection(driver, **options):
    return raised(driver.start(None, "connect", **options).result, 240)
