"""One running sandbox."""

import fcntl
import json
import os
import select
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import trio
from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.sandbox.backend import Backend, Kind, Launch, SandboxUnavailable, start_failed
from melra.sandbox.channel import Channel, ExecutorFault
from melra.sandbox.profiles import Bind, load_profile

_STDERR_BYTES = 16384
_GRACE_SECONDS = 2.0
_POLL_SECONDS = 0.001


class _Ready(Wire):
    landlock: Annotated[int, Field(ge=0, le=1000)]


class Sandbox:
    """Starts at once and without waiting. No request may be sent before `ready` returns.

    Only a ready executor is sure to die with the supervisor. One that is still starting when the
    supervisor is killed finds its pipe closed, with no request in it, and exits.
    """

    def __init__(
        self, backend: Backend, kind: Kind, layers: Path, setup: JsonObject, binds: Sequence[Bind] = ()
    ) -> None:
        self.profile = replace(load_profile(kind), binds=binds)
        self.layers = layers
        self.landlock: int | None = None
        self._backend = backend
        self._inner_pidfd: int | None = None
        self._killed = False
        self._ended = False
        try:
            self._start(backend.launch(kind, self.profile, layers), setup)
        except OSError as error:
            raise start_failed(str(error)) from None

    def _start(self, launch: Launch, setup: JsonObject) -> None:
        self.facts, self.unenforced = launch.facts, launch.unenforced
        with ExitStack() as on_failure:
            self._info_fd = launch.info_fd
            if self._info_fd is not None:
                on_failure.callback(os.close, self._info_fd)
            with ExitStack() as once_started:
                for fd in launch.fds:
                    once_started.callback(os.close, fd)
                self._stderr = _bounded_file()
                on_failure.callback(os.close, self._stderr)
                ours, theirs = socket.socketpair()
                on_failure.enter_context(ours)
                once_started.enter_context(theirs)
                self.channel = Channel(ours, self.kill)
                confined = self._backend.confines
                self.channel.start_sending({"type": "setup", "confined": confined, **launch.setup, **setup})
                # Not trio's `open_process`: it forks on a thread, and `--die-with-parent` would kill
                # the sandbox when that thread retires.
                self._process = subprocess.Popen(
                    launch.argv,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=self._stderr,
                    pass_fds=launch.fds,
                    env={},
                    cwd="/",
                    start_new_session=True,
                )
            self._pidfd = os.pidfd_open(self._process.pid)
            on_failure.pop_all()

    @property
    def alive(self) -> bool:
        return not (self._killed or _has_exited(self._inner_pidfd or self._pidfd))

    async def ready(self) -> None:
        if self.landlock is not None:
            return
        try:
            await self.channel.flush()
            _, message, _ = await self.channel.receive("ready")
            self.landlock = self.channel.checked(_Ready, message).landlock
        except ExecutorFault as fault:
            if fault.code != "executor_lost":
                raise SandboxUnavailable.of(fault) from None
            raise await self._why_not_started() from None
        self._find_inner()

    def _find_inner(self) -> None:
        """Take hold of the sandbox's first process, if the backend has named it by now."""
        if self._info_fd is None or self._inner_pidfd is not None or self._ended:
            return
        with suppress(OSError, ValueError, KeyError):
            inner = os.pidfd_open(json.loads(os.pread(self._info_fd, 4096, 0))["child-pid"])
            # Once its parent has gone, the number may be another process's.
            if _has_exited(self._pidfd):
                os.close(inner)
            else:
                self._inner_pidfd = inner

    async def _why_not_started(self) -> MelraError:
        with trio.move_on_after(_GRACE_SECONDS):
            while self.alive:  # noqa: ASYNC110  # `end` may be waiting on the pidfd, and only one can.
                await trio.sleep(_POLL_SECONDS)
        if self._killed:
            return start_failed("it was ended while starting")
        stderr = os.pread(self._stderr, _STDERR_BYTES, 0).rstrip(b"\0").decode(errors="replace")
        return self._backend.explain(stderr)

    def kill(self) -> None:
        self._killed = True
        # An unconfined executor has to end its own children, which it does when its pipe closes.
        if self._backend.confines and not self._ended:
            self._find_inner()
            # Killing a bubblewrap that has not yet named its child could leave that waiting for ever.
            if pidfd := self._pidfd if self._info_fd is None else self._inner_pidfd:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(pidfd, signal.SIGKILL)

    async def end(self) -> None:
        """Returns when nothing of the sandbox is left running, even if cancelled."""
        if self._ended:
            return
        self.kill()
        self.channel.close()
        with trio.CancelScope(shield=True):
            with trio.move_on_after(_GRACE_SECONDS):
                while self._info_fd is not None and not (self._inner_pidfd or _has_exited(self._pidfd)):
                    await trio.sleep(_POLL_SECONDS)
                    self.kill()
                await trio.lowlevel.wait_readable(self._pidfd)
            self._process.kill()
            # Bubblewrap can exit before its process 1, which exits only after all the others.
            await trio.lowlevel.wait_readable(self._inner_pidfd or self._pidfd)
        self._process.wait()
        self._ended = True
        for fd in (self._pidfd, self._stderr, self._info_fd, self._inner_pidfd):
            if fd is not None:
                os.close(fd)


def _has_exited(pidfd: int) -> bool:
    exits = select.poll()
    exits.register(pidfd, select.POLLIN)
    return bool(exits.poll(0))


def _bounded_file() -> int:
    """Takes the start of what is written to it and refuses the rest, with nobody reading."""
    fd = os.memfd_create("stderr", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, _STDERR_BYTES)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
    return fd
