"""deploy/compose.yaml on podman. Every flag comes from that file, and a key that is not known here fails."""

import json
import os
import re
import time
import uuid
from contextlib import contextmanager

from ruamel.yaml import YAML

from tests.support.installing import CHECKOUT, downloaded
from tests.support.podman import BASE

DEPLOY = CHECKOUT / "deploy"
OWNER = 10001
_FLAGS = {
    "environment": "--env",
    "init": "--init",
    "read_only": "--read-only",
    "cap_drop": "--cap-drop",
    "security_opt": "--security-opt",
    "network_mode": "--network",
    "tmpfs": "--tmpfs",
    "user": "--user",
    "volumes": "--volume",
}
# These say when a container runs, and not how.
_SCHEDULING = ("build", "depends_on", "profiles", "restart", "stop_grace_period")


def variables(workspace):
    return {"MELRA_UID": str(OWNER), "MELRA_GID": str(OWNER), "MELRA_WORKSPACE": str(workspace)}


def services(workspace):
    """Without those of a fleet, whose database is an image from a registry."""
    text = (DEPLOY / "compose.yaml").read_text()
    filled = re.sub(r"\$\{(\w+):\?[^}]*\}", lambda found: variables(workspace)[found[1]], text)
    found = YAML(typ="safe").load(re.sub(r"\$\{\w+:-\}", '""', filled))["services"]
    return {name: each for name, each in found.items() if each.get("profiles") != ["postgres"]}


def require_many_users(podman):
    has_more = os.geteuid() == 0 or podman("unshare", "cat", "/proc/self/uid_map").stdout.count("\n") > 1
    assert has_more, "These tests need several user ids: run them as root, or get a range in /etc/subuid."


def build(podman):
    require_many_users(podman)
    for name, service in services("/unused").items():
        offline = {"BASE": BASE, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": "/wheels"}
        podman(
            *("build", "--format=docker", "--layers", "--network=none", "--pull=never"),
            *(f"--build-arg={key}={value}" for key, value in (service["build"]["args"] | offline).items()),
            f"--volume={downloaded('wheels')}:/wheels:ro",
            *(f"--target={service['build']['target']}", f"--tag=localhost/melra-{name}"),
            (DEPLOY / service["build"]["context"]).resolve(),
            timeout=600,
        )


class Project:
    def __init__(self, podman):
        self.podman, self.name = podman, f"melra-{uuid.uuid4().hex[:8]}"
        # A volume stands in for the project's folder, since it comes owned by the image's user.
        self.services = services("workspace")

    def run(self, service, *options):
        """The arguments of `podman run`, up to the command."""
        arguments = ["run", "--pull=never", f"--label={self.name}"]
        for key, values in self.services[service].items():
            for value in () if key in _SCHEDULING else values if isinstance(values, list) else [values]:
                value = f"{self.name}-{value}" if key == "volumes" else str(value)
                arguments.append(f"{_FLAGS[key]}={value.replace('=./', f'={DEPLOY}/')}")
        # Docker adds no writable folders of its own to a read-only root.
        return [*arguments, "--read-only-tmpfs=false", *options, f"localhost/melra-{service}"]

    def up(self, *options):
        self.podman(*self.run("supervisor", "--detach", f"--name={self.name}", *options))
        deadline = time.monotonic() + 120
        while self.podman("healthcheck", "run", self.name, check=False).returncode:
            alive = self.podman.containers(f"name={self.name}", "status=running")
            assert alive and time.monotonic() < deadline, self.podman("logs", self.name).stderr
            time.sleep(0.5)

    def melra(self, *arguments, **options):
        return self.podman("exec", "-i", self.name, "melra", *arguments, **options).stdout

    def receipts(self):
        entries = map(json.loads, self.melra("export", "--all").splitlines())
        return [entry for entry in entries if entry["type"] == "receipt"]


@contextmanager
def composed(podman):
    project = Project(podman)
    try:
        yield project
    finally:
        # One that has joined another's namespaces keeps that from being removed.
        for name in podman.containers(f"label={project.name}"):
            podman("rm", "--force", "--depend", "--time=0", name, check=False)
        assert podman.containers(f"label={project.name}") == []
