"""The default backend. Bubblewrap enforces only what its arguments say, so these are the model."""

import glob
import grp
import os
import pwd
import stat
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from melra.contract.errors import MelraError
from melra.sandbox import bwrap_program, covers, reach, stranded
from melra.sandbox.backend import ENTRY, PACKAGES, PRIVATE_HOME, Kind, Launch, SandboxUnavailable, Site
from melra.sandbox.profiles import Profile
from melra.sandbox.runtime import executor_code, interpreter, python_arguments
from melra.sandbox.seccomp import compile_filter, rename_filter
from melra_executors.view import BACKSTAGE, CACHES, EMPTY, HOST_CACHES, LAYER, LINKED_LOWER, LOWER, STAGE

CODE = f"{BACKSTAGE}/code.zip"
_PYTHON = f"{BACKSTAGE}/python"
_LAYERS = f"{BACKSTAGE}/layers"
_RIPGREP = f"{BACKSTAGE}/rg"
_ENGINE_SOCKETS = [
    Path("/run", name) for name in ("docker.sock", "podman/podman.sock", "containerd/containerd.sock")
]
_MAX_COPIED_BYTES = 200_000


class _Tools(NamedTuple):
    """Where the host's toolchains go in every command's sandbox."""

    mounts: list[Path]
    links: dict[Path, Path]


class Bubblewrap:
    name = "bubblewrap"
    confines = True
    _home = PRIVATE_HOME

    def __init__(self, site: Site, search_path: str) -> None:
        self._site = site
        self._search_path = search_path
        self._uid = os.geteuid()
        self._filters: dict[str, bytes] = {}
        self._host_paths: dict[str, list[str]] = {}
        self._tools: _Tools | None = None

    def explain(self, stderr: str) -> MelraError:
        return bwrap_program.explain(stderr)

    def sweep(self) -> None:
        stranded.end_stranded(self._site.home)

    def launch(self, kind: Kind, profile: Profile, layers: Path) -> Launch:
        program = self._program()
        if profile.name not in self._filters:
            self._filters[profile.name] = compile_filter(profile.syscalls)
            self._host_paths[profile.name] = self._system_paths(profile)

        launch = Launch(argv=[program, *profile.flags, *stranded.mark(self._site.home)])
        try:
            self._build(launch, kind, profile, layers)
        except BaseException:
            for fd in (launch.info_fd, *launch.fds):
                if fd is not None:
                    os.close(fd)
            raise
        return launch

    def _program(self) -> str:
        return bwrap_program.find(self._search_path, self._site.workspace)

    def _system_paths(self, profile: Profile) -> list[str]:
        return [path for each in profile.host for path in glob.glob(each)]

    def _code(self, kind: Kind) -> bytes:
        return executor_code(with_h11=kind == "proxy", besides=PACKAGES.get(kind, ()))

    def _build(self, launch: Launch, kind: Kind, profile: Profile, layers: Path) -> None:
        # Not a pipe: if its reader had died, so would bubblewrap, leaving its child to wait for ever.
        info = launch.passing(b"")
        launch.info_fd = os.dup(int(info))
        launch.argv += ["--info-fd", info, "--seccomp", launch.passing(self._filters[profile.name])]
        for folder in profile.private:
            launch.argv += ["--size", str(self._site.private_bytes), "--tmpfs", folder]
        for path in self._host_paths[profile.name]:
            self._show(launch, path)
        for source, target, writable in profile.binds:
            launch.argv += ["--bind" if writable else "--ro-bind", source, target]
        add_file(launch, CODE, self._code(kind))
        self._furnish(launch, kind, profile, layers)
        python = self._show_python(launch)
        launch.argv += ["--remount-ro", "/", "--chdir", "/", "--", python]
        launch.argv += python_arguments(CODE, ENTRY[kind])

    def _furnish(self, launch: Launch, kind: Kind, profile: Profile, layers: Path) -> None:
        if kind == "command":
            self._for_command(launch, profile, layers)
        elif kind in ("proxy", "http"):
            launch.argv += ["--dev-bind", os.devnull, os.devnull]
        elif kind in ("desktop", "browser"):
            self._show_etc(launch)
            launch.setup = {"sealed": profile.sealed, "writable": ["/dev", *profile.private], "caches": []}
        else:
            self._for_files(launch, kind, layers)

    def _for_files(self, launch: Launch, kind: Kind, layers: Path) -> None:
        site, bind = self._site, "--bind" if kind == "writer" else "--ro-bind"
        launch.argv += ["--dev-bind", os.devnull, os.devnull, bind, str(site.workspace), LOWER]
        for reserved in site.reserved:
            _mask(launch, f"{LOWER}/{reserved}")
        launch.setup = {"root": LOWER, "layers": _LAYERS, "linked": self._show_linked(launch, bind)}
        if kind == "reader":
            launch.argv += ["--ro-bind", str(layers), _LAYERS]
            if site.ripgrep:
                launch.argv += ["--ro-bind-try", str(site.ripgrep), _RIPGREP]
                launch.setup["ripgrep"] = _RIPGREP

    def _show_linked(self, launch: Launch, bind: str) -> list[str] | None:
        if (linked := self._site.linked) is None:
            return None
        launch.argv += [bind, str(linked.folder), LINKED_LOWER]
        return [LINKED_LOWER, str(linked.folder), linked.name]

    def _show_etc(self, launch: Launch) -> None:
        for name, text in self._etc.items():
            add_file(launch, f"/etc/{name}", text.encode())

    def _show_host(self, launch: Launch, profile: Profile) -> _Tools:
        self._show_etc(launch)
        self._tools = self._tools or self._place_tools(profile)
        self._show_tools(launch, profile, self._tools)
        for path, content in self._site.furnishings.files.items():
            add_file(launch, path, content, "0644")
        return self._tools

    def _for_command(self, launch: Launch, profile: Profile, layer: Path) -> None:
        site, tools = self._site, self._show_host(launch, profile)
        launch.argv += ["--bind", str(site.workspace), LOWER, "--bind", str(layer), LAYER, "--dir", EMPTY]
        launch.setup = {
            "sealed": profile.sealed,
            "masked": [str(site.workspace / reserved) for reserved in site.reserved],
            "writable": ["/dev", *profile.private],
            "linked": self._show_linked(launch, "--ro-bind"),
            "caches": self._show_caches(launch, tools),
            "renames": rename_filter(),
        }

    @property
    def _roots(self) -> list[Path]:
        return [self._site.workspace, *([self._site.linked.folder] if self._site.linked else [])]

    def _place_tools(self, profile: Profile) -> _Tools:
        site, tools = self._site, _Tools([], {})
        own = [Path(path) for path in ("/proc", "/dev", BACKSTAGE, *profile.private)]
        listed = {path: self._real_tools(path, own) for path in site.read_only}
        shown = [*map(Path, self._host_paths[profile.name]), *self._roots]
        # Each is mounted where it really is, so the workspace and the home have one place each.
        for real in sorted({*filter(None, listed.values()), *site.furnishings.mounts}):
            if not any(map(real.is_relative_to, shown)):
                tools.mounts.append(real)
                shown.append(real)
        shown += [Path("/etc", name) for name in self._etc]
        made = [*own, *map(Path, site.furnishings.files), *(Path(c.target) for c in site.furnishings.caches)]
        spellings = {**site.furnishings.links, **{path: real for path, real in listed.items() if real}}
        for alias, real in sorted((spellings | dict.fromkeys(site.aliases, site.workspace)).items()):
            # Bubblewrap gives up if a link would replace, or lie in, anything that it has placed.
            if not any(map(alias.is_relative_to, shown)) and not _holds_any(alias, [*shown, *made]):
                tools.links[alias] = real
                shown.append(alias)
        return tools

    def _show_tools(self, launch: Launch, profile: Profile, tools: _Tools) -> None:
        for real in tools.mounts:
            if not _copy_if_small(launch, real):
                self._bind(launch, real, real)
        shown = [*map(Path, self._host_paths[profile.name]), *tools.mounts]
        for path in covers.to_cover(self._site.furnishings.covered, shown):
            # What the operator lists is shown whole.
            if any(map(path.is_relative_to, self._site.read_only)):
                continue
            if path.is_dir():
                _mask(launch, str(path))
            else:
                launch.argv += ["--ro-bind-data", launch.passing(covers.stand_in(path)), str(path)]
        for root in self._roots:
            launch.argv += ["--dir", str(root)]
        for alias, real in tools.links.items():
            launch.argv += ["--symlink", str(real), str(alias)]

    def _show_caches(self, launch: Launch, tools: _Tools) -> list[tuple[str, str, bool]]:
        site, shown = self._site, []
        if site.stage:
            # An agent's commands have written those, and a build cache can say that a test has passed.
            launch.argv += [word for cache in site.furnishings.caches for word in ("--dir", cache.target)]
            launch.argv += ["--bind", str(site.stage), STAGE]
            return []
        for name, target, host in site.furnishings.caches:
            # Made each time, so that a cache can be deleted whenever the user likes.
            for folder in (site.caches.parents[1], site.caches.parent, site.caches, site.caches / name):
                folder.mkdir(0o700, exist_ok=True)
            launch.argv += ["--dir", target]
            below = f"{HOST_CACHES}/{name}"
            if host and os.path.isdir(host):
                arguments = ["--ro-bind-try", str(host), below]
            else:
                # Links in its folder, which mounting it would cover.
                arguments = []
                for alias, real in tools.links.items():
                    if str(alias).startswith(f"{target}/"):
                        arguments += ["--symlink", str(real), below + str(alias).removeprefix(target)]
            launch.argv += arguments
            shown.append((name, target, bool(arguments)))
        launch.argv += ["--ro-bind", str(site.caches), CACHES] if shown else []
        return shown

    def _real_tools(self, path: Path, own: list[Path]) -> Path | None:
        """Where an entry of `sandbox.readOnly` leads, or None if there is nothing to show."""
        real, site = Path(os.path.realpath(path)), self._site
        if real.is_relative_to(site.home) or not os.access(real, os.R_OK):
            return None
        if real.is_relative_to(site.workspace):
            return real
        if reach.leads_through(str(path), site.workspace):
            raise _not_allowed(path, "goes through a link in the workspace, which the agent can change")
        if real.is_socket() or _holds_any(real, [path for path in _ENGINE_SOCKETS if os.path.exists(path)]):
            raise _not_allowed(path, "is or holds a socket such as Docker's, which leads out of the sandbox")
        if _holds_any(real, own) or real.is_relative_to("/proc"):
            raise _not_allowed(path, "would replace a folder that each sandbox has for itself")
        return real

    def _show(self, launch: Launch, path: str) -> None:
        """Show a system path read-only, if it leads anywhere."""
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self._site.home) or not os.access(real, os.R_OK):
            return
        if os.path.islink(path) and os.path.dirname(path) == "/" and real.is_relative_to("/usr"):
            launch.argv += ["--symlink", str(real), path]
        elif real.is_file():
            # A copy costs a tenth of what a mount does.
            add_file(launch, path, real.read_bytes())
        else:
            self._bind(launch, real, Path(path))

    def _bind(self, launch: Launch, real: Path, path: Path) -> None:
        launch.argv += ["--ro-bind-try", str(real), str(path)]
        if self._site.home.is_relative_to(real):
            _mask(launch, str(path / self._site.home.relative_to(real)))

    def _show_python(self, launch: Launch) -> str:
        program = interpreter()
        if program.startswith(("/usr/", "/nix/store/")):
            return program
        # Backstage, a Python from the user's home shows nothing else of that home.
        for libraries in {"lib", sys.platlibdir}:
            launch.argv += ["--ro-bind-try", f"{sys.base_prefix}/{libraries}", f"{_PYTHON}/{libraries}"]
        launch.argv += ["--ro-bind", program, f"{_PYTHON}/bin/python"]
        launch.argv += ["--setenv", "LD_LIBRARY_PATH", f"{_PYTHON}/lib"]
        return f"{_PYTHON}/bin/python"

    @cached_property
    def _etc(self) -> dict[str, str]:
        """Files that programs expect, made up so as to tell nothing of the host's users or network."""
        uid, gid = self._uid, os.getegid()
        try:
            group = grp.getgrgid(gid).gr_name
        except KeyError:
            group = "user"
        return {
            "passwd": f"{user_name()}:x:{uid}:{gid}::{self._home}:/bin/sh\n",
            "group": f"{group}:x:{gid}:\n",
            "hosts": f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "resolv.conf": "",
        }


def user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return "user"


def _holds_any(folder: Path, paths: list[Path]) -> bool:
    return any(path.is_relative_to(folder) for path in paths)


def _not_allowed(path: Path, reason: str) -> MelraError:
    return SandboxUnavailable(
        "read_only_path_not_allowed",
        f"{str(path)!r}, in the policy's `sandbox.readOnly`, {reason}. Nothing ran.",
        "List the real folder that holds the tools, and no more.",
    )


def add_file(launch: Launch, path: str, content: bytes, mode: str = "0444") -> None:
    launch.argv += ["--perms", mode, "--file", launch.passing(content), path]


def _copy_if_small(launch: Launch, path: Path) -> bool:
    """A copy costs a tenth of what a mount does."""
    with suppress(OSError):
        status = path.stat()
        # Not a program: a copy is always new, and builds start again when their compiler is.
        if (
            stat.S_ISREG(status.st_mode)
            and not status.st_mode & 0o111
            and status.st_size <= _MAX_COPIED_BYTES
        ):
            add_file(launch, str(path), path.read_bytes())
            return True
    return False


def _mask(launch: Launch, folder: str) -> None:
    launch.argv += ["--tmpfs", folder, "--remount-ro", folder]
