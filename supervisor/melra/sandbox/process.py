"""One running sandbox."""

import fcntl
import json
import os
import select
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import trio
from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.sandbox.backend import Backend, Kind, SandboxUnavailable, start_failed
from melra.sandbox.channel import Channel, ExecutorFault
from melra.sandbox.profiles import load_profile

_STDERR_BYTES = 16384
_GRACE_SECONDS = 2.0


class _Ready(Wire):
    landlock: Annotated[int, Field(ge=0, le=1000)]


class Sandbox:
    """Starts at once and without waiting. No request may be sent before `ready` returns.

    Only a ready executor is sure to die with the supervisor. One that is still starting when the
    supervisor is killed finds its pipe closed, with no request in it, and exits.
    """

    def __init__(self, backend: Backend, kind: Kind, layers: Path, setup: JsonObject) -> None:
        self.profile = load_profile(kind)
        self.layers = layers
        self.landlock: int | None = None
        self._backend = backend
        self._inner_pidfd: int | None = None
        self._killed = False
        launch = backend.launch(kind, self.profile, layers)
        self._info_fd = launch.info_fd
        self._stderr = _bounded_file()
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours, self.kill)
        try:
            self.channel.send_now({"type": "setup", "confined": backend.confines, **launch.setup, **setup})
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
        except OSError as error:
            self._close()
            raise start_failed(str(error)) from None
        finally:
            theirs.close()
            for fd in launch.fds:
                os.close(fd)
        self._pidfd = os.pidfd_open(self._process.pid)

    @property
    def alive(self) -> bool:
        if self._killed:
            return False
        exits = select.poll()
        exits.register(self._inner_pidfd or self._pidfd, select.POLLIN)
        return not exits.poll(0)

    async def ready(self) -> None:
        if self.landlock is not None:
            return
        try:
            _, message, _ = await self.channel.receive("ready")
        except ExecutorFault as fault:
            if fault.code != "executor_lost":
                raise SandboxUnavailable.of(fault) from None
            raise await self._why_not_started() from None
        self.landlock = self.channel.checked(_Ready, message).landlock
        if self._info_fd is not None:
            os.set_blocking(self._info_fd, False)
            with suppress(OSError, ValueError, KeyError):
                self._inner_pidfd = os.pidfd_open(json.loads(os.read(self._info_fd, 4096))["child-pid"])

    async def _why_not_started(self) -> MelraError:
        with trio.move_on_after(_GRACE_SECONDS):
            await trio.lowlevel.wait_readable(self._pidfd)
        stderr = os.pread(self._stderr, _STDERR_BYTES, 0).rstrip(b"\0").decode(errors="replace")
        return self._backend.explain(stderr)

    def kill(self) -> None:
        if self._killed:
            return
        self._killed = True
        # An unconfined executor has to end its own children, which it does when its pipe closes.
        if self._backend.confines:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._inner_pidfd or self._pidfd, signal.SIGKILL)

    async def end(self) -> None:
        """Returns when nothing of the sandbox is left running, even if cancelled."""
        if self._process.returncode is not None:
            return
        self.kill()
        self.channel.close()
        with trio.CancelScope(shield=True):
            with trio.move_on_after(_GRACE_SECONDS):
                await trio.lowlevel.wait_readable(self._pidfd)
            self._process.kill()
            # Bubblewrap can exit before its process 1, which exits only after all the others.
            await trio.lowlevel.wait_readable(self._inner_pidfd or self._pidfd)
        self._process.wait()
        os.close(self._pidfd)
        self._close()

    def _close(self) -> None:
        self.channel.close()
        for fd in (self._stderr, self._info_fd, self._inner_pidfd):
            if fd is not None:
                os.close(fd)


def _bounded_file() -> int:
    """Takes the start of what is written to it and refuses the rest, with nobody reading."""
    fd = os.memfd_create("stderr", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, _STDERR_BYTES)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
    return fd
