"""Run Git, from an executor."""

from __future__ import annotations

import os
import select
import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

from melra_executors.failure import Failure

_PATIENCE_SECONDS = 300
_ERROR_BYTES = 2000


class Said(NamedTuple):
    code: int
    out: bytes
    error: str


def git(
    arguments: list[str],
    cwd: str,
    environment: dict[str, str],
    pulse: Callable[[], None],
    *,
    given: bytes = b"",
    sink: Callable[[bytes], object] | None = None,
) -> Said:
    """With a `sink`, the output goes there as it comes, and is not kept."""
    out, error = bytearray(), b""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with _started(arguments, cwd, environment, given) as process:
        out_fd, error_fd = (pipe.fileno() for pipe in (process.stdout, process.stderr) if pipe)
        # Its exit comes last, so that a Git which has closed its output is still held to the deadline.
        waiting, exit_fd = [out_fd, error_fd], os.pidfd_open(process.pid)
        try:
            while time.monotonic() < deadline:
                pulse()
                for fd in select.select(waiting or [exit_fd], [], [], 1)[0]:
                    if fd == exit_fd:
                        return Said(process.wait(), bytes(out), error.decode(errors="replace").strip()[-500:])
                    if not (piece := os.read(fd, 1 << 16)):
                        waiting.remove(fd)
                    elif fd == error_fd:
                        error = (error + piece)[-_ERROR_BYTES:]
                    else:
                        (sink or out.extend)(piece)
        finally:
            os.close(exit_fd)
            process.kill()
    raise Failure(
        "gate_git_timed_out",
        f"`git {arguments[0]}` was still running after {_PATIENCE_SECONDS} s.",
        "Look at the repository's configuration, or run the gate in a new clone.",
    )


def _started(
    arguments: list[str], cwd: str, environment: dict[str, str], given: bytes
) -> subprocess.Popen[bytes]:
    # A replacement would make one commit's id stand for another's files.
    plain = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
    argv = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", *arguments]
    with open(os.memfd_create("input"), "w+b") as file:
        file.write(given)
        file.seek(0)
        try:
            piped = subprocess.PIPE
            return subprocess.Popen(
                argv, cwd=cwd, env=environment | plain, stdin=file, stdout=piped, stderr=piped
            )
        except OSError as error:
            # The fault may be the folder's, or a shortage of processes.
            if error.filename != argv[0]:
                raise
            raise Failure(
                "gate_git_missing", "The gate needs Git, and there is none on PATH.", "Install it."
            ) from None
