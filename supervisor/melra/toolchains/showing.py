"""Choose the host paths that commands may read, so that whatever is on PATH runs."""

import glob
import os
import pwd
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from melra.sandbox.backend import PRIVATE_HOME
from melra.sandbox.covers import EVERYTHING_BUT_PROGRAMS, is_program
from melra.toolchains.layouts import layouts

SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix/store")))
_IN_SYSTEM = tuple(f"{folder}/" for folder in SYSTEM)
# The sandbox has its own of these.
_NEVER = tuple(map(Path, ("/dev", "/proc", "/sys", "/etc", PRIVATE_HOME)))
_MAX_LINKS = 40
# Each mount costs every command's sandbox about half a millisecond.
_MAX_MOUNTS = 300
_MAX_SHEBANG_BYTES = 256
_SHARED_IN_HOME = (".local", ".local/share", ".config", ".cache")


class Shown:
    """Real paths to mount, the links that lead to them, and what to cover inside them."""

    def __init__(self, workspace: Path, melra_home: Path, user_home: Path | None) -> None:
        self._workspace = workspace
        self._melra_home = melra_home
        self._homes = {Path(os.path.realpath(home)) for home in (user_home, _account_home()) if home}
        # Folders that many programs share, which are never shown whole.
        self._shared = {Path("/tmp"), Path("/var/tmp"), Path("/run"), Path("/var"), Path("/")}
        for home in self._homes:
            self._shared |= {home, *home.parents, *(home / name for name in _SHARED_IN_HOME)}
        self._mounts: set[Path] = set()
        self._links: dict[Path, Path] = {}
        self._prefixes: set[Path] = set()
        # Patterns, since what they match may come and go.
        self.covered: set[Path] = set()
        # Folders on PATH that belong to no one toolchain.
        self.loose: set[Path] = set()

    @property
    def mounts(self) -> tuple[Path, ...]:
        return tuple(sorted(path for path in self._mounts if self._mounts.isdisjoint(path.parents)))

    @property
    def links(self) -> dict[Path, Path]:
        return {link: target for link, target in self._links.items() if not self.has(link)}

    def has(self, real: Path) -> bool:
        return _in_any(real, SYSTEM) or not self._mounts.isdisjoint((real, *real.parents))

    def follow(self, path: Path) -> Path | None:
        """Where a path leads. None if the agent could change that, and so choose what is shown."""
        links: dict[Path, Path] = {}
        current, rest = Path("/"), list(path.parts[:0:-1])
        for _ in range(_MAX_LINKS * 100):
            if not rest:
                self._links |= {link: to for link, to in links.items() if not _in_any(link, _NEVER)}
                return current
            step = Path(os.path.normpath(current / rest.pop()))
            if _in_any(step, (self._workspace, self._melra_home)) or len(links) > _MAX_LINKS:
                break
            if os.path.islink(step):
                target = Path(os.readlink(step))
                links[step] = Path(os.path.normpath(current / target))
                rest += reversed(target.parts)
            else:
                current = step
        return None

    def is_narrow(self, real: Path) -> bool:
        """Whether a folder can be one toolchain's, and is not where all sorts of things are kept."""
        return not (real in self._shared or _in_any(real, _NEVER) or self._melra_home.is_relative_to(real))

    def add(self, path: Path) -> bool:
        real = self.follow(path) if os.path.exists(path) else None
        if real is None or not self.is_narrow(real):
            return False
        if not self.has(real) and len(self._mounts) < _MAX_MOUNTS:
            self._mounts.add(real)
        return self.has(real)

    def add_parts(self, folder: Path, globs: Iterable[str]) -> bool:
        found = [path for each in globs for path in ([folder] if each == "." else sorted(folder.glob(each)))]
        return sum(self.add(path) for path in found) > 0

    def cover(self, folder: Path, globs: Iterable[str]) -> None:
        self.covered |= {Path(glob.escape(str(folder)), each) for each in globs}

    def add_prefix(self, prefix: Path) -> None:
        real = self.follow(prefix)
        if real is None or real in self._shared or real in self._prefixes:
            return
        self._prefixes.add(real)
        layout = layouts()["prefix"]
        whole = any(os.path.exists(real / marker) for marker in layout["wholeIfItHas"])
        self.add_parts(real, ["."] if whole else layout["show"])
        # A virtual environment's Python is a link to the real one.
        if os.path.exists(real / "pyvenv.cfg"):
            self.add_program(real / "bin" / "python")

    def add_programs(self, folder: Path) -> None:
        """A folder on PATH."""
        real = self.follow(folder)
        if real is None or real in self._shared or not os.access(real, os.R_OK | os.X_OK):
            return
        with suppress(OSError), os.scandir(real) as listing:
            entries = list(listing)
            if not self.has(real):
                if self._is_installed(real):
                    self.add_prefix(real.parent)
                else:
                    self._add_loose(real, entries)
            for entry in entries:
                if entry.is_symlink() and "/" in os.readlink(entry):
                    self.add_program(real / entry.name)

    def _is_installed(self, folder: Path) -> bool:
        prefix = folder.parent
        if folder.name not in ("bin", "sbin") or prefix in self._shared:
            return False
        return any(os.path.isdir(prefix / name) for name in ("lib", "lib64", "libexec", "share", "pkg/tool"))

    def _add_loose(self, folder: Path, entries: list[os.DirEntry[str]]) -> None:
        """People keep notes and tokens among their scripts, so only the programs are shown."""
        plain = [entry for entry in entries if not entry.is_symlink()]
        programs = [folder / entry.name for entry in plain if is_program(entry.path)]
        if not _in_any(folder, self._homes):
            self.add(folder)
        # A covered folder could hold another toolchain, or the workspace.
        elif 2 * len(programs) >= len(plain) and not any(entry.is_dir() for entry in plain):
            if self.add(folder):
                self.cover(folder, [EVERYTHING_BUT_PROGRAMS])
                self.loose.add(folder)
        else:
            self.add(folder / "lib")
            for program in [*programs, *(folder / entry.name for entry in entries if entry.is_symlink())]:
                self.add_program(program)
        for program in programs:
            self._add_interpreter(program)

    def _add_interpreter(self, script: Path) -> None:
        with suppress(OSError), script.open("rb") as file:
            if named := re.match(rb"#![ \t]*(/[^\s\0]+)", file.read(_MAX_SHEBANG_BYTES)):
                interpreter = Path(os.fsdecode(named[1]))
                if os.path.exists(interpreter.parent.parent / "pyvenv.cfg"):
                    self.add_prefix(interpreter.parent.parent)
                self.add_program(interpreter)

    def add_program(self, program: Path) -> None:
        if _stays_in_system(str(program)):
            return
        if not is_program(program) or (real := self.follow(program)) is None or self.has(real):
            return
        if "node_modules" in real.parts:
            self.add(Path(*real.parts[: real.parts.index("node_modules") + 1]))
        elif self._is_installed(real.parent):
            self.add_prefix(real.parent.parent)
        if self.add(real):
            self._add_interpreter(real)


def _stays_in_system(program: str) -> bool:
    """Quickly, since /usr/bin has hundreds of links: the kernel follows one faster than `realpath` does."""
    with suppress(OSError):
        fd = os.open(program, os.O_PATH)
        try:
            return all(path.startswith(_IN_SYSTEM) for path in (program, os.readlink(f"/proc/self/fd/{fd}")))
        finally:
            os.close(fd)
    return False


def _account_home() -> str | None:
    """$HOME may be unset, or name another folder."""
    with suppress(KeyError):
        home = pwd.getpwuid(os.geteuid()).pw_dir
        return home if home != "/" else None
    return None


def _in_any(path: Path, folders: Iterable[Path]) -> bool:
    text = f"{path}/"
    return any(text.startswith(f"{folder}/") for folder in folders)
