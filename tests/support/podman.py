"""A podman of the tests' own, with its own storage, that holds the base image of `scripts/setup --tests`."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

BASE = "localhost/melra-test-base"
BASE_ARCHIVE = Path(__file__).parents[2] / ".tools/images/base.tar"
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

# These work with no systemd and on any cgroup layout. The limits are low enough for any host to grant.
CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]

[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{folder}/tmp"

[network]
network_config_dir = "{folder}/networks"
"""
# A user with no subordinate ids can give files to nobody else.
STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{folder}/storage"
rootless_storage_path = "{folder}/storage"
runroot = "{folder}/run"

[storage.options.overlay]
ignore_chown_errors = "true"
"""


class Podman:
    """Call it with podman's arguments. Any other program reaches the same podman through `variables`."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "containers.conf").write_text(CONTAINERS_CONF.format(folder=folder))
        (folder / "storage.conf").write_text(STORAGE_CONF.format(folder=folder))
        (folder / "runtime").mkdir(mode=0o700)
        self.variables = {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "XDG_RUNTIME_DIR": str(folder / "runtime"),
        }
        self.environment = {"PATH": PATH, "HOME": str(folder), **self.variables}

    def __call__(self, *arguments, check=True, **options):
        options = {"env": self.environment, "capture_output": True, "text": True, "timeout": 280, **options}
        done = subprocess.run(["podman", *map(str, arguments)], **options)
        assert not (check and done.returncode), f"podman {arguments}: {done.stdout}{done.stderr}"
        return done

    def containers(self, *filters):
        """Names, whatever their state."""
        chosen = [f"--filter={each}" for each in filters]
        return self("ps", "--all", "--format={{.Names}}", *chosen).stdout.split()

    def derive(self, name, script, *changes):
        """An image made by running a script in the base. `changes` are lines as in a Dockerfile."""
        self("run", f"--name={name}", "--network=none", BASE, "sh", "-ec", script)
        self("commit", "--quiet", *(f"--change={each}" for each in changes), name, f"localhost/{name}")
        self("rm", name)
        return f"localhost/{name}"

    def _is_mine(self, process):
        settings = (process.info["environ"] or {}).get("CONTAINERS_CONF")
        return process.info["name"] in ("podman", "conmon") and settings == self.variables["CONTAINERS_CONF"]

    def remove(self):
        self("rm", "--all", "--force", "--time=0", check=False)
        # A podman that is still tidying up after its container would make the folders again.
        psutil.wait_procs(list(filter(self._is_mine, psutil.process_iter(["name", "environ"]))), timeout=20)
        if os.geteuid():
            # Its files may belong to subordinate ids, and a process holds its user namespace open.
            self("unshare", "rm", "-rf", self.folder / "storage", check=False)
            for record in self.folder.rglob("pause.pid"):
                with suppress(ProcessLookupError):
                    os.kill(int(record.read_text()), signal.SIGKILL)
        else:
            subprocess.run(["umount", "--lazy", self.folder / "storage/overlay"], capture_output=True)
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def isolated_podman():
    assert BASE_ARCHIVE.exists(), "The base image is missing. Run scripts/setup --tests."
    # Not pytest's folder: podman refuses a long path for its sockets.
    engine = Podman(Path(tempfile.mkdtemp(prefix="podman-", dir="/var/tmp")))
    try:
        engine("import", "--quiet", f"--change=ENV PATH={PATH}", BASE_ARCHIVE, BASE)
        yield engine
    finally:
        engine.remove()


@pytest.fixture(scope="session")
def podman():
    """Each xdist worker has its own."""
    with isolated_podman() as engine:
        yield engine
