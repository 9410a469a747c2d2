"""The jail's sandbox: a command's, with a home that lasts and the workspace read-only."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from melra.jail.agents import Agent
from melra.kernel.layout import git_folder_of
from melra.kernel.settings import Settings
from melra.sandbox.backend import PRIVATE_HOME, Kind, Launch, Site
from melra.sandbox.bubblewrap import CODE, Bubblewrap, add_file, user_name
from melra.sandbox.profiles import Profile
from melra.sandbox.reach import leads_through
from melra.sandbox.runtime import interpreter
from melra.toolchains.finding import find_toolchains
from melra.toolchains.layouts import located
from melra_executors import jailer
from melra_executors.view import EMPTY, LOWER

_PROGRAMS = "/run/melra/bin"
_OF_THE_TERMINAL = ("COLORTERM", "LC_CTYPE", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TZ")
_CONNECT = f"import sys; sys.path.insert(0, {CODE!r}); import melra_executors.bridge as m; "
_CONNECT += "sys.exit(m.main(sys.argv[1:]))"
_MELRA = """\
#!/bin/sh
[ "$1" = connect ] || {{ echo 'melra: usage: In a jail there is only `melra connect`.' >&2; exit 1; }}
shift
MELRA_SOCKET={socket} LD_LIBRARY_PATH={libraries} exec {python} -ISc {code} "$@"
"""
HOOK = f"{_PROGRAMS}/melra-hook"
_REPORT = f"import sys; sys.path.insert(0, {CODE!r}); import melra_executors.hook as m; "
_REPORT += f"m.main({jailer.SOCKET!r})"
# What a hook prints may reach the model, and a failure may stop the agent.
_HOOK = """\
#!/bin/sh
LD_LIBRARY_PATH={libraries} {python} -ISc {code} >/dev/null 2>&1
exit 0
"""


class Cell(Bubblewrap):
    """Always bubblewrap, whichever backend runs effects: the agent is a program of this host's."""

    _home = jailer.HOME

    def __init__(self, settings: Settings, site: Site, agent: Agent, home: Path) -> None:
        host = settings.environment
        program = [os.path.abspath(agent.argv[0])] if "/" in agent.argv[0] else []
        self.toolchains = find_toolchains(
            host,
            site.workspace,
            site.home,
            git_folder_of(site.workspace, site.linked),
            site.read_only,
            program,
        )
        furnishings = replace(self.toolchains.furnishings, caches=())
        super().__init__(replace(site, furnishings=furnishings), host.get("PATH", os.defpath))
        self._own_home = home
        if agent.needs_uid_zero:
            # Only the user's number inside. The name stays, since Gemini CLI encrypts its login with it.
            self._uid = 0
        self._files, self._has_hooks = agent.files, agent.has_hooks
        self.instructions = _instructions(agent, host, site)
        self.environment = self._environment(host)

    def _environment(self, host: Mapping[str, str]) -> dict[str, str]:
        usual = self.toolchains.online()
        has_git_config = (config := f"{PRIVATE_HOME}/.gitconfig") in self._site.furnishings.files
        return {
            **usual,
            **{name: host[name] for name in _OF_THE_TERMINAL if name in host},
            **({"GIT_CONFIG_GLOBAL": config} if has_git_config else {}),
            # A screened folder is on another filesystem than one that is shown whole.
            "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            "HOME": jailer.HOME,
            "MELRA_SOCKET": jailer.SOCKET,
            "PATH": f"{_PROGRAMS}:{usual['PATH']}",
            "USER": user_name(),
        }

    def _furnish(self, launch: Launch, kind: Kind, profile: Profile, layers: Path) -> None:
        launch.argv += ["--uid", str(self._uid)]
        self._show_host(launch, profile)
        launch.argv += ["--ro-bind", str(self._site.workspace), LOWER, "--dir", EMPTY]
        launch.argv += ["--bind", str(self._own_home), jailer.HOME]
        for number, real in enumerate(self.instructions.values()):
            launch.argv += ["--ro-bind", str(real), f"{jailer.INSTRUCTIONS}/{number}"]
        for path, content in self._files.items():
            add_file(launch, path, content)
        python = self._show_python(Launch())
        libraries = "" if python == interpreter() else str(Path(python).parents[1] / "lib")
        script = _MELRA.format(
            socket=jailer.SOCKET, libraries=libraries, python=python, code=shlex.quote(_CONNECT)
        )
        add_file(launch, f"{_PROGRAMS}/melra", script.encode(), "0555")
        if self._has_hooks:
            script = _HOOK.format(libraries=libraries, python=python, code=shlex.quote(_REPORT))
            add_file(launch, HOOK, script.encode(), "0555")
        launch.setup = {
            "sealed": profile.sealed,
            "writable": ["/dev", *profile.private],
            "linked": self._show_linked(launch, "--ro-bind"),
            "caches": [],
            "instructions": list(self.instructions),
        }


def _instructions(agent: Agent, host: Mapping[str, str], site: Site) -> dict[str, Path]:
    """Each by its name under the home, with where it really is. Not one that would show more than itself."""
    user_home, found = located(host, "~"), {}
    for name in agent.instructions if user_home else ():
        path = Path(user_home or "", name)
        real = Path(os.path.realpath(path))
        shows_more = any(each.is_relative_to(real) for each in (site.workspace, site.home, path.parent))
        is_reserved = real.is_relative_to(site.home) or leads_through(str(path), site.workspace)
        is_readable = os.access(real, os.R_OK) and (real.is_file() or real.is_dir())
        if is_readable and not (shows_more or is_reserved):
            found[name] = real
    return found
