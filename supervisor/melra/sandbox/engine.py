"""Find podman or docker, ask it what it has, and say why it refused."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from melra.contract.errors import MelraError
from melra.sandbox.backend import SandboxUnavailable
from melra.sandbox.bubblewrap import user_name
from melra.sandbox.reach import leads_through
from melra_executors.entering import UNFIT

_ANSWER_SECONDS = 20
# Each names a file or folder that says what the engine runs.
_SETTINGS = ("CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_STORAGE_CONF", "DOCKER_CONFIG")
_FOLDERS = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR")
_ADDRESSES = ("DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST", "DOCKER_CONTEXT")
_NO_IMAGE = re.compile(r"image not known|no such (image|object)", re.IGNORECASE)
_NO_PYTHON = re.compile(r"python3.*not found")


class Image(NamedTuple):
    id: str
    environment: dict[str, str]


class Abilities(NamedTuple):
    # Whether a container's root is the user, and not the host's root.
    rootless: bool
    # Whether it can give a container a cgroup that limits memory and processes.
    limits: bool


@dataclass(frozen=True)
class Engine:
    name: str
    program: str
    environment: tuple[tuple[str, str], ...]

    def ask(self, *arguments: str) -> str:
        # Not pipes: Python leaks the first if it cannot make the second.
        with _in_memory() as nothing, _in_memory() as stdout, _in_memory() as stderr:
            try:
                done = subprocess.run(
                    [self.program, *arguments],
                    stdin=nothing,
                    stdout=stdout,
                    stderr=stderr,
                    env=dict(self.environment),
                    cwd="/",
                    timeout=_ANSWER_SECONDS,
                    start_new_session=True,
                )
            except subprocess.TimeoutExpired:
                raise self.unavailable(f"no answer in {_ANSWER_SECONDS} seconds") from None
            if done.returncode:
                raise self.unavailable(_last_line(_text(stderr)))
            return _text(stdout)

    def image(self, name: str) -> Image:
        try:
            [found] = json.loads(self.ask("image", "inspect", name))
            variables = (each.partition("=") for each in found["Config"].get("Env") or ())
            return Image(f"sha256:{found['Id'].removeprefix('sha256:')}", {k: v for k, _, v in variables})
        except MelraError as error:
            raise (self._no_image(name) if _NO_IMAGE.search(error.cause) else error) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self.unavailable("it described the image in an unknown form") from None

    def unavailable(self, said: str) -> MelraError:
        return SandboxUnavailable(
            "container_engine_unavailable",
            f"{self.name} does not work ({said}), so nothing ran.",
            f"Make `{self.name} info` work for the user that MELRA runs as.",
        )

    def _no_image(self, name: str) -> MelraError:
        return SandboxUnavailable(
            "container_image_not_found",
            f"{self.name} has no image {name!r}, so nothing ran. MELRA never pulls one.",
            f"Build it, or run `{self.name} pull {name}`, as the user that MELRA runs as.",
        )


@cache
def abilities(engine: Engine) -> Abilities:
    try:
        info: Any = json.loads(engine.ask("info", "--format={{json .}}"))
        if engine.name == "docker":
            rootless = "name=rootless" in info["SecurityOptions"]
            return Abilities(rootless, bool(info["MemoryLimit"] and info["PidsLimit"]))
        host = info["host"]
        rootless = bool(host["security"]["rootless"])
        # Only systemd hands an ordinary user a cgroup.
        delegated = not rootless or (host["cgroupVersion"], host["cgroupManager"]) == ("v2", "systemd")
        return Abilities(rootless, delegated and {"memory", "pids"} <= set(host["cgroupControllers"] or ()))
    except (ValueError, LookupError, TypeError):
        raise engine.unavailable("it described itself in an unknown form") from None


def find(name: str, host: Mapping[str, str], workspace: Path) -> Engine:
    """It runs outside any sandbox, so the agent must have no say in it, its helpers or its settings."""
    searched = filter(os.path.isabs, host.get("PATH", os.defpath).split(os.pathsep))
    folders = [folder for folder in searched if not leads_through(f"{folder}/{name}", workspace)]
    if not (program := shutil.which(name, path=os.pathsep.join(folders))):
        raise SandboxUnavailable(
            "container_engine_not_found",
            f"{name} is not on PATH outside the workspace, so nothing ran.",
            f"Install {name}, or change `sandbox.container.engine` in the policy.",
        )
    environment = {each: host[each] for each in (*_SETTINGS, *_FOLDERS, *_ADDRESSES) if host.get(each)}
    for path in _settings(environment):
        if leads_through(f"/{path}/any", workspace) or workspace.is_relative_to(os.path.realpath(path)):
            raise SandboxUnavailable(
                "container_engine_not_trusted",
                f"{name} obeys what is in {path!r}, which the agent could change, so nothing ran.",
                "Choose a workspace that does not hold the engine's settings or storage.",
            )
    environment["PATH"] = os.pathsep.join([*folders, "/usr/sbin", "/sbin"])
    return Engine(name, os.path.realpath(program), tuple(environment.items()))


def _settings(environment: Mapping[str, str]) -> list[str]:
    home = environment.get("HOME") or os.path.expanduser(f"~{user_name()}")
    shared = [f"{home}/.config", f"{home}/.local/share", *map(environment.get, _FOLDERS[1:]), "/etc"]
    named = filter(None, map(environment.get, _SETTINGS))
    return [*named, f"{home}/.docker", *(f"{folder}/containers" for folder in shared if folder)]


def explain(name: str, stderr: str) -> MelraError:
    said = _last_line(stderr)
    if UNFIT in stderr or _NO_PYTHON.search(stderr) or "bwrap: Unknown option" in stderr:
        return SandboxUnavailable(
            "container_image_unfit",
            f"The image cannot run an executor ({said}), so nothing ran.",
            "Add Python 3.11 or later, as `python3`, and bubblewrap 0.8 or later to the image.",
        )
    inside = "Allow user namespaces in containers: see docs/containers.md."
    outside = f"Make `{name} run --rm --network none IMAGE true` work for the user that MELRA runs as."
    return refused(said, inside if said.startswith("bwrap:") else outside)


def refused(said: str, fix: str) -> MelraError:
    return SandboxUnavailable(
        "container_start_failed", f"The container did not start ({said}), so nothing ran.", fix
    )


def _last_line(stderr: str) -> str:
    # Docker ends with a line on how to get help.
    lines = [line for line in stderr.splitlines() if line.strip() and "--help'" not in line[-40:]]
    return (lines or stderr.strip().splitlines() or ["it ended without a word"])[-1][:400]


def _in_memory() -> BinaryIO:
    return open(os.memfd_create("engine"), "w+b")


def _text(file: BinaryIO) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
