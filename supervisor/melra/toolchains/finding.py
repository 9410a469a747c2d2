"""Look at the supervisor's environment once, and work out what its commands are given."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from melra.contract.errors import MelraError
from melra.sandbox.backend import PRIVATE_HOME, Cache, Furnishings
from melra.sandbox.bwrap_program import leads_through
from melra.toolchains import settings
from melra.toolchains.layouts import layouts, located
from melra.toolchains.showing import SYSTEM, Shown

# Variables that change only how a program speaks.
PASSED_ON = ("CI", "LANG", "LC_ALL", "NO_COLOR", "TERM")


@dataclass(frozen=True)
class Toolchains:
    environment: dict[str, str]
    furnishings: Furnishings
    _visible: tuple[Path, ...]
    _host_path: str

    def require(self, command: str, cwd: str) -> None:
        """Refuse a program that the sandbox is sure not to have."""
        if "/" in command:
            name = os.path.join(cwd, command)
            found = name if os.path.exists(name) else None
        else:
            paths = self.environment["PATH"], self._host_path
            found = next(filter(None, (shutil.which(command, path=path) for path in paths)), None)
        code = f"terminal_command_not_found:{command}"
        if found is None:
            hint = "Arguments go in `args`; there is no shell. " if " " in command.strip() else ""
            raise MelraError(
                code, f"There is no program {command!r}.", f"{hint}Check its name, or install it."
            )
        if not self.shows(real := os.path.realpath(found)):
            raise MelraError(
                code,
                f"{command!r} is {real}, which the sandbox does not show.",
                "The operator can add its installation folder to `sandbox.readOnly` in the policy.",
            )

    def executable(self, command: str) -> str:
        return command if "/" in command else shutil.which(command, path=self.environment["PATH"]) or command

    def shows(self, path: str) -> bool:
        return any(Path(path).is_relative_to(folder) for folder in self._visible)


def host_toolchains(host: Mapping[str, str]) -> Toolchains:
    """With no sandbox, everything is where it always is."""
    names = (*PASSED_ON, "PATH", "HOME", *layouts()["passedOn"], *layouts()["prefixVariables"])
    environment = {"PATH": os.defpath} | {name: host[name] for name in names if name in host}
    return Toolchains(environment, Furnishings(), (Path("/"),), environment["PATH"])


def find_toolchains(
    host: Mapping[str, str], workspace: Path, melra_home: Path, git_folder: Path, listed: Sequence[Path]
) -> Toolchains:
    """`listed` are the paths in the policy's `sandbox.readOnly`."""
    shown = Shown(workspace, melra_home, located(host, "~"))
    environment = {name: host[name] for name in (*PASSED_ON, *layouts()["passedOn"]) if name in host}
    environment |= {rule["name"]: rule["value"] for rule in layouts()["set"]} | {"HOME": PRIVATE_HOME}
    for install in layouts()["installs"]:
        folder = located(host, f"${install['variable']}", install["default"])
        if folder and shown.add_parts(folder, install["show"]):
            environment[install["variable"]] = str(folder)
    for name in layouts()["prefixVariables"]:
        if prefix := located(host, f"${name}"):
            shown.add_prefix(prefix)
            environment[name] = str(prefix)

    host_path = host.get("PATH", os.defpath)
    folders = [Path(folder) for folder in dict.fromkeys(host_path.split(os.pathsep)) if os.path.isabs(folder)]
    for folder in folders:
        shown.add_programs(folder)
    environment["PATH"] = os.pathsep.join(map(str, folders)) or os.defpath

    def has(program: str) -> bool:
        return shutil.which(program, path=environment["PATH"]) is not None

    files = {f"{PRIVATE_HOME}/{name}": data for name, data in settings.git_files(host, git_folder).items()}
    files[f"{PRIVATE_HOME}/.npmrc"] = settings.npm_config(host) if has("npm") else b""
    files[f"{PRIVATE_HOME}/.m2/settings.xml"] = settings.maven_settings(host) if has("mvn") else b""
    if has("cargo"):
        theirs = located(host, "$CARGO_HOME", "~/.cargo")
        environment["CARGO_HOME"] = _cargo_home(shown, theirs, workspace)
        files[f"{environment['CARGO_HOME']}/config.toml"] = settings.cargo_config(theirs) if theirs else b""
    caches = [
        _cache(layout, host, environment, shown)
        for layout in layouts()["caches"]
        if "program" not in layout or has(layout["program"])
    ]
    furnishings = Furnishings(
        shown.mounts,
        shown.links,
        tuple(sorted(shown.covered)),
        {path: data for path, data in files.items() if data},
        tuple(caches),
    )
    environment |= {each["variable"]: c.target for c in caches for each in _naming(c)}
    visible = (*SYSTEM, workspace, *shown.mounts, *(Path(os.path.realpath(path)) for path in listed))
    return Toolchains(environment, furnishings, visible, host_path)


def find_ripgrep(host: Mapping[str, str], workspace: Path) -> Path | None:
    """Not one that the agent could have written: it runs beside MELRA's own code."""
    for folder in filter(os.path.isabs, host.get("PATH", os.defpath).split(os.pathsep)):
        found = shutil.which("rg", path=folder)
        if found and not leads_through(found, workspace):
            return Path(os.path.realpath(found))
    return None


def _naming(cache: Cache) -> list[Mapping[str, str]]:
    return [each for each in layouts()["caches"] if each["name"] == cache.name and "variable" in each]


def _cargo_home(shown: Shown, theirs: Path | None, workspace: Path) -> str:
    # At the same path inside and out, or each side would rebuild what the other has built.
    real = theirs and shown.follow(theirs)
    if real is None or shown.has(real) or workspace.is_relative_to(real):
        return f"{PRIVATE_HOME}/.cargo"
    return str(real)


def _cache(
    layout: Mapping[str, str], host: Mapping[str, str], inside: Mapping[str, str], shown: Shown
) -> Cache:
    target = located(inside, layout["at"]) or Path(PRIVATE_HOME, layout["at"])
    theirs = located(host, *layout.get("host", ()))
    real = shown.follow(theirs) if theirs and os.path.isdir(theirs) else None
    return Cache(layout["name"], str(target), real if real and shown.is_narrow(real) else None)
