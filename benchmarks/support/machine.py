"""Where a benchmark runs: its scratch folder, and the facts that make its figures comparable."""

import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import psutil

# /tmp is often in memory, where the syncs that MELRA pays for would be free.
SCRATCH_ROOT = Path(os.environ.get("TMPDIR", "/var/tmp")).resolve()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="melra-bench-", dir=SCRATCH_ROOT) as path:
        yield Path(path).resolve()


def describe(scratch: Path) -> dict[str, str]:
    memory_gib = psutil.virtual_memory().total / 2**30
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "Hardware": f"{_processor()}, {len(os.sched_getaffinity(0))} cores, {memory_gib:.0f} GiB",
        "System": f"{system}, Linux {platform.release()}, files on {_filesystem_type(scratch)}",
        "Load average at the start": f"{os.getloadavg()[0]:.2f}",
        "Software": f"MELRA {version('melra-supervisor')}, Python {platform.python_version()}, "
        f"{_version_of('bwrap')}, Node.js {_version_of('node')}",
    }


def _processor() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()


def _filesystem_type(path: Path) -> str:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    return max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else "an unknown file system"


def _version_of(program: str) -> str:
    return subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout.strip()
