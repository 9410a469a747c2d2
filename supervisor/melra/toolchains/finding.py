"""Look at the supervisor's environment once, and work out what its commands are given."""

import glob
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from melra.contract.errors import MelraError
from melra.sandbox.backend import PRIVATE_HOME, Cache, Furnishings
from melra.sandbox.reach import leads_through
from melra.toolchains import settings
from melra.toolchains.layouts import layouts, located
from melra.toolchains.showing import SYSTEM, Shown

# Variables that change only how a program speaks.
PASSED_ON = ("CI", "LANG", "LC_ALL", "NO_COLOR", "TERM")
# Cargo makes these in its home, which is read-only.
_CARGO_LOCKS = (".package-cache", ".package-cache-mutate", ".global-cache")


@dataclass(frozen=True)
class Toolchains:
    environment: dict[str, str]
    furnishings: Furnishings
    _visible: tuple[Path, ...]
    _host_path: str
    user_home: Path | None = None

    def require(self, command: str, cwd: str) -> None:
        """Refuse a program that the sandbox is sure not to have."""
        code = f"terminal_command_not_found:{command}"
        if "/" in command:
            found: str | None = os.path.join(cwd, command)
        else:
            paths = self.environment["PATH"], self._host_path
            found = next(filter(None, (shutil.which(command, path=path) for path in paths)), None)
        # Before looking whether it exists, so that a plan cannot probe the host.
        if found and not self.shows(os.path.realpath(found)):
            raise MelraError(
                code,
                f"{command!r}, if it exists, leads outside what the sandbox shows.",
                "The operator can add its installation folder to `sandbox.readOnly` in the policy, "
                "or restart MELRA if it was put on PATH since the start.",
            )
        if not (found and os.path.exists(found)):
            hint = "Arguments go in `args`; there is no shell. " if " " in command.strip() else ""
            raise MelraError(
                code, f"There is no program {command!r}.", f"{hint}Check its name, or install it."
            )

    def online(self) -> dict[str, str]:
        """The environment, without what tells tools that there is no network."""
        offline = {rule["name"] for rule in layouts()["set"] if rule.get("offline")}
        return {name: value for name, value in self.environment.items() if name not in offline}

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
    host: Mapping[str, str],
    workspace: Path,
    melra_home: Path,
    git_folder: Path,
    listed: Sequence[Path],
    programs: Sequence[str] = (),
) -> Toolchains:
    """`listed` are the paths in the policy's `sandbox.readOnly`. `programs` are shown though not on PATH."""
    host = {**settings.go_variables(host), **settings.npm_variables(host), **host}
    user_home = located(host, "~")
    shown = Shown(workspace, melra_home, user_home)
    environment = {name: host[name] for name in (*PASSED_ON, *layouts()["passedOn"]) if name in host}
    environment |= {rule["name"]: rule["value"] for rule in layouts()["set"]} | {"HOME": PRIVATE_HOME}
    environment |= _show_programs(host, shown)
    for program in programs:
        shown.add_program(Path(program))

    def has(program: str) -> bool:
        return shutil.which(program, path=environment["PATH"]) is not None

    at_home = settings.git_files(host, git_folder)
    at_home |= {name: make(host) for program, name, make in settings.FILES if has(program)}
    files = {f"{PRIVATE_HOME}/{name}": data for name, data in at_home.items()}
    links = _home_links(shown, user_home, listed)
    read_only = [Path(os.path.realpath(path)) for path in listed]
    places = dict(environment)
    if has("cargo"):
        theirs = located(host, "$CARGO_HOME", "~/.cargo")
        own = _cargo_home(shown, theirs, workspace, read_only)
        places["CARGO_HOME"] = str(own or f"{PRIVATE_HOME}/.cargo")
        environment["CARGO_HOME"] = str(theirs) if own else places["CARGO_HOME"]
        files[f"{places['CARGO_HOME']}/config.toml"] = settings.cargo_config(theirs) if theirs else b""
        links |= {own / name: Path(PRIVATE_HOME, name) for name in _CARGO_LOCKS} if own else {}
    caches = []
    for layout in layouts()["caches"]:
        if "program" not in layout or has(layout["program"]):
            caches.append(_cache(layout, host, places, shown, workspace))
            environment |= {layout["variable"]: caches[-1].target} if "variable" in layout else {}
    furnishings = Furnishings(
        shown.mounts,
        shown.links | links,
        tuple(sorted(shown.covered)),
        {path: data for path, data in files.items() if data},
        tuple(caches),
    )
    visible = (*SYSTEM, workspace, *shown.mounts, *read_only, *(Path(c.target) for c in caches if c.host))
    return Toolchains(environment, furnishings, visible, host.get("PATH", os.defpath), user_home)


def find_ripgrep(host: Mapping[str, str], workspace: Path) -> Path | None:
    """Not one that the agent could have written: it runs beside MELRA's own code."""
    for folder in filter(os.path.isabs, host.get("PATH", os.defpath).split(os.pathsep)):
        found = shutil.which("rg", path=folder)
        if found and not leads_through(found, workspace):
            return Path(os.path.realpath(found))
    return None


def _show_programs(host: Mapping[str, str], shown: Shown) -> dict[str, str]:
    """Returns the variables that say where they are."""
    variables = {}
    for install in layouts()["installs"]:
        folder = located(host, f"${install['variable']}", *install["default"])
        if folder and shown.add_parts(folder, install["show"]):
            shown.cover(folder, install.get("cover", ()))
            variables[install["variable"]] = str(folder)
    for name in layouts()["prefixVariables"]:
        if prefix := located(host, f"${name}"):
            shown.add_prefix(prefix)
            variables[name] = str(prefix)
    literal = {name: glob.escape(value) for name, value in host.items()}
    shown.covered.update(filter(None, (located(literal, path) for path in layouts()["cover"]["paths"])))
    entries = dict.fromkeys(host.get("PATH", os.defpath).split(os.pathsep))
    folders = [Path(entry) for entry in entries if os.path.isabs(entry)]
    for folder in folders:
        shown.add_programs(folder)
    return variables | {"PATH": os.pathsep.join(map(str, folders)) or os.defpath}


def _home_links(shown: Shown, user_home: Path | None, listed: Sequence[Path]) -> dict[Path, Path]:
    """What is shown of the user's home is under `~` too, where scripts look for it.

    Not a folder of loose programs: `go install` and its like expect to write there.
    """
    homes = {user_home, Path(os.path.realpath(user_home))} if user_home else set()
    return {
        PRIVATE_HOME / path.relative_to(home): path
        for path in (*shown.mounts, *listed)
        for home in homes
        if path.is_relative_to(home) and path not in shown.loose
    }


def _cargo_home(shown: Shown, theirs: Path | None, workspace: Path, read_only: list[Path]) -> Path | None:
    """At the same path inside and out if it can be, or each side would rebuild what the other has built."""
    real = theirs and shown.follow(theirs)
    if real is None or shown.has(real) or workspace.is_relative_to(real):
        return None
    # Nothing can be put in a folder that is mounted read-only.
    taken = [path for path in read_only if real.is_relative_to(path) or path.is_relative_to(real)]
    return None if taken else real


def _cache(
    layout: Mapping[str, str],
    host: Mapping[str, str],
    inside: Mapping[str, str],
    shown: Shown,
    workspace: Path,
) -> Cache:
    target = located(inside, layout["at"]) or Path(PRIVATE_HOME, layout["at"])
    theirs = located(host, *layout.get("host", ()))
    # It need not exist yet: the user may be asked to fetch something into it.
    real = theirs and shown.follow(theirs)
    usable = real and shown.is_narrow(real) and not workspace.is_relative_to(real)
    return Cache(layout["name"], str(target), real if usable else None)
