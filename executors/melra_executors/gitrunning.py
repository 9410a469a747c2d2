"""Run Git, from an executor."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

from melra_executors.failure import Failure

_PATIENCE_SECONDS = 300


class Said(NamedTuple):
    code: int
    out: bytes
    error: str


def git(arguments: list[str], cwd: str, environment: dict[str, str], pulse: Callable[[], None]) -> Said:
    # A replacement would make one commit's id stand for another's files.
    plain = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
    argv = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", *arguments]
    piped, deadline = subprocess.PIPE, time.monotonic() + _PATIENCE_SECONDS
    try:
        process = subprocess.Popen(argv, cwd=cwd, env=environment | plain, stdout=piped, stderr=piped)
    except OSError:
        raise Failure(
            "gate_git_missing", "The gate needs Git, and there is none on PATH.", "Install it."
        ) from None
    while time.monotonic() < deadline:
        try:
            out, error = process.communicate(timeout=1)
            return Said(process.returncode, out, error.decode(errors="replace").strip()[-500:])
        except subprocess.TimeoutExpired:
            pulse()
    process.kill()
    raise Failure(
        "gate_git_timed_out",
        f"`git {arguments[0]}` was still running after {_PATIENCE_SECONDS} s.",
        "Look at the repository's configuration, or run the gate in a new clone.",
    )
