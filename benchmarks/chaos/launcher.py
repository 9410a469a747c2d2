"""Starts `melra` commands by forking a process that has already imported them, which saves seconds each time.

It is also a subreaper. Whatever outlives a supervisor becomes its child, and so is known to be ours.
"""

import ctypes
import gc
import importlib
import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from benchmarks.chaos import patches
from melra.cli.main import main as melra
from melra.contract.wire import Wire
from melra.sandbox.runtime import executor_code

_PR_SET_CHILD_SUBREAPER = 36
_MESSAGE_BYTES = 1 << 16
_PRELOADED = (
    "cli.parser",
    "cli.serve",
    "cli.verify",
    "effects.registry",
    "kernel.startup",
    "serve.server",
    "serve.stdio",
)


class Launcher:
    def __init__(self, pid: int, line: socket.socket) -> None:
        self.pid = pid
        self._line = line

    def start(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        streams: Sequence[int],
        patched: Sequence[str] = (),
    ) -> tuple[int, int]:
        """Gives the new process's id, and a pidfd."""
        order = {"arguments": arguments, "environment": environment, "patched": patched}
        socket.send_fds(self._line, [json.dumps(order).encode()], streams)
        pid, [pidfd], _, _ = socket.recv_fds(self._line, _MESSAGE_BYTES, 1)
        return int(pid), pidfd


@contextmanager
def open_launcher() -> Iterator[Launcher]:
    """Before any thread or event loop exists, since a fork would copy their state."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if (pid := os.fork()) == 0:
        ours.close()
        with _never_returning():
            _serve(theirs)
    theirs.close()
    try:
        with ours:
            yield Launcher(pid, ours)
    finally:
        os.waitpid(pid, 0)


@contextmanager
def _never_returning() -> Iterator[None]:
    try:
        yield
    except SystemExit:
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _serve(line: socket.socket) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, _reap)
    for module in _PRELOADED:
        importlib.import_module(f"melra.{module}")
    _build(Wire)
    for with_h11 in (False, True):
        executor_code(with_h11=with_h11, besides=())
    gc.freeze()
    while True:
        order, streams, _, _ = socket.recv_fds(line, _MESSAGE_BYTES, 3)
        if not order:
            return
        if os.fork() == 0:
            with _never_returning():
                _become_melra(line, streams, json.loads(order))
        for fd in streams:
            os.close(fd)


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _build(model: type[Wire]) -> None:
    model.model_rebuild()
    for each in model.__subclasses__():
        _build(each)


def _become_melra(line: socket.socket, streams: list[int], order: dict[str, Any]) -> NoReturn:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Opened by the process itself, so that it cannot be of another that has taken the number.
    pidfd = os.pidfd_open(os.getpid())
    socket.send_fds(line, [b"%d" % os.getpid()], [pidfd])
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
    for fd in (*streams, pidfd, line.detach()):
        os.close(fd)
    # The inherited ones remember what kind of file they were opened on.
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(fd, mode, 1) for fd, mode in enumerate("rww"))
    os.environ.clear()
    os.environ.update(order["environment"])
    for name in order["patched"]:
        getattr(patches, name)()
    sys.argv = ["melra", *order["arguments"]]
    melra()
    sys.exit()
