"""The backend `container`: each sandbox is built by bubblewrap inside a container of its own.

An executor has to mount its overlay, and a container that could do so would hold CAP_SYS_ADMIN
on the host. Nested, it needs no privilege. The system is the image's; of the host, the container
is given only the paths that the sandbox binds.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from melra.contract.errors import MelraError
from melra.policy.container import ContainerPolicy
from melra.policy.model import Limits
from melra.sandbox import engine
from melra.sandbox.backend import Kind, Launch, Site
from melra.sandbox.bubblewrap import Bubblewrap
from melra.sandbox.layers import discard, is_in_use
from melra.sandbox.profiles import Bind, Profile
from melra.sandbox.runtime import executor_code, interpreter, python_arguments
from melra.sandbox.walls import outer_filter, walls
from melra_executors.entering import CODE, DOOR, HOST, PYTHON, SECCOMP

_LABEL = "melra.home"
# Of a container, and of its door. It holds the name of its supervisor's folder of layers.
_NAME = re.compile(r"melra-([0-9a-f]{32})-[0-9a-f]{12}")
# The proxy resolves names as the host does.
_FROM_THE_HOST = ("/etc/resolv.conf", "/etc/hosts", "/etc/host.conf", "/etc/gai.conf")
_BINDS = ("--bind", "--ro-bind", "--ro-bind-try")
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Container(Bubblewrap):
    name = "container"

    def __init__(self, site: Site, policy: ContainerPolicy, limits: Limits, host: Mapping[str, str]) -> None:
        # The host's ripgrep may not run on the image's libraries.
        super().__init__(replace(site, ripgrep=None), "")
        self._policy, self._limits, self._host = policy, limits, host
        self._doors = site.home / "containers"
        self._label = f"{_LABEL}={hashlib.sha256(bytes(site.home)).hexdigest()}"

    @cached_property
    def _engine(self) -> engine.Engine:
        return engine.find(self._policy.engine, self._host, self._site.workspace)

    @cached_property
    def _image(self) -> engine.Image:
        """Looked up once and then run by its id, so that receipts hold even if the name is moved."""
        return self._engine.image(self._policy.image)

    def explain(self, stderr: str) -> MelraError:
        return engine.explain(self._policy.engine, stderr)

    def sweep(self) -> None:
        """Containers end with their supervisor. This is for when the engine was killed too."""
        # The folder is made before the first container is.
        with suppress(MelraError, OSError):
            for door in filter(self._is_litter, os.listdir(self._doors)):
                discard(self._doors / door)
            names = self._engine.ask("ps", "--all", f"--filter=label={self._label}", "--format={{.Names}}")
            if litter := list(filter(self._is_litter, names.split())):
                self._engine.ask("rm", "--force", "--volumes", *litter)

    def _is_litter(self, name: str) -> bool:
        ours = _NAME.fullmatch(name)
        return ours is not None and not is_in_use(self._site.home / "run" / ours[1])

    def _program(self) -> str:
        return "bwrap"

    def _system_paths(self, profile: Profile) -> list[str]:
        return [path for path in profile.host if path in _FROM_THE_HOST]

    def _code(self, kind: Kind) -> bytes:
        return executor_code(with_h11=kind == "proxy", with_source=True)

    def _show_python(self, launch: Launch) -> str:
        return PYTHON

    def _build(self, launch: Launch, kind: Kind, profile: Profile, layers: Path) -> None:
        image, able = self._image, engine.abilities(self._engine)
        super()._build(launch, kind, profile, layers)
        end = launch.argv.index("--")
        options, mounts, placed = _translate(launch.argv[1:end])
        # To a rootless engine's container the user is root. A command is the user again.
        options += ["--uid", str(os.geteuid()), "--gid", str(os.getegid())]

        supervisor = layers.parent if kind == "command" else layers
        name = f"melra-{supervisor.name}-{uuid.uuid4().hex[:12]}"
        self._doors.mkdir(0o700, exist_ok=True)
        door = self._doors / name
        variables = _variables(image.environment)
        limits = self._limits if kind == "command" else Limits()
        run = [self._engine.program, "run", f"--name={name}", f"--label={self._label}"]
        run += walls(self._engine.name, able, profile, limits, [Bind(str(door), DOOR), *mounts])
        run += [f"--security-opt=seccomp={door / SECCOMP}", f"--env=PATH={variables['PATH']}", image.id]
        order = {
            "engine": [*run, *python_arguments(f"{DOOR}/{CODE}", "entering")],
            "environment": dict(self._engine.environment),
            "door": str(door),
            "seccomp": outer_filter(profile),
            # The first is where bubblewrap would name its child, by a number that means nothing on the host.
            "info": launch.fds[0],
            "fds": launch.fds[1:],
            "inside": {"placed": [*placed, HOST]},
        }
        code = launch.passing(executor_code(with_source=True))
        keeper = [interpreter(), *python_arguments(f"/proc/self/fd/{code}", "keeping")]
        launch.argv = [*keeper, launch.passing(json.dumps(order).encode()), *options, *launch.argv[end:]]
        launch.setup["environment"] = variables
        launch.facts = {"engine": self._engine.name, "image": image.id}
        launch.unenforced = [] if able.limits else ["container_limits"]


def _translate(arguments: list[str]) -> tuple[list[str], list[Bind], list[str]]:
    """Bubblewrap's options as they must be in a container, the mounts they need, and the paths they fill."""
    translated: list[str] = []
    mounts: list[Bind] = []
    placed: list[str] = []
    for option, *values in _options(arguments):
        if option == "--info-fd" or (option == "--ro-bind-try" and not os.path.exists(values[0])):
            continue
        if option in _BINDS:
            mounts.append(Bind(values[0], f"{HOST}/{len(mounts)}", writable=option == "--bind"))
            values[0] = mounts[-1].target
        translated += [option, *values]
        placed += [path for path in values[-1:] if path.startswith("/")]
    return translated, mounts, placed


def _options(arguments: list[str]) -> Iterator[list[str]]:
    """Each with its values. Those are numbers, names and absolute paths, so none starts with a dash."""
    starts = [index for index, word in enumerate(arguments) if word.startswith("--")]
    return (arguments[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True))


def _variables(image: Mapping[str, str]) -> dict[str, str]:
    # A relative folder would let a file in the workspace stand in for an allowed program.
    folders = filter(os.path.isabs, image.get("PATH", "").split(os.pathsep))
    return {**image, "PATH": os.pathsep.join(folders) or _DEFAULT_PATH}
