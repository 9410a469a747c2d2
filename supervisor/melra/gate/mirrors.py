"""The runner's mirrors for pip and Go. Those for npm and Cargo come with the toolchains' settings."""

import configparser
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from melra.toolchains.layouts import located
from melra.toolchains.settings import go_variables, public, read_text

_PIP_KEYS = ("index-url", "extra-index-url", "trusted-host")
# In the order in which pip reads them. The last wins.
_PIP_FILES = (
    ("/etc/xdg/pip/pip.conf",),
    ("/etc/pip.conf",),
    ("~/.pip/pip.conf",),
    ("$XDG_CONFIG_HOME/pip/pip.conf", "~/.config/pip/pip.conf"),
    ("$PIP_CONFIG_FILE",),
)


def pip_mirror(host: Mapping[str, str], workspace: Path) -> dict[str, str]:
    """As variables, with no password. A file in the checkout is the change's, whoever points at it."""
    files = configparser.RawConfigParser(strict=False)
    for spellings in _PIP_FILES if host.get("PIP_CONFIG_FILE") != os.devnull else ():
        path = located(host, *spellings)
        if path and not Path(os.path.realpath(path)).is_relative_to(workspace):
            with suppress(configparser.Error):
                files.read_string(read_text(path))
    found = {"PIP_INDEX_URL": host.get("UV_DEFAULT_INDEX") or host.get("UV_INDEX_URL") or ""}
    for section in filter(files.has_section, ("global", "install", "download")):
        found |= {_variable(key): value for key, value in files.items(section)}
    found |= {name: value for name, value in host.items() if value}
    names = (name for name in map(_variable, _PIP_KEYS) if found.get(name))
    return {name: " ".join(map(public, found[name].split())) for name in names}


def _variable(key: str) -> str:
    return f"PIP_{key.removeprefix('--').upper().replace('-', '_')}"


def go_mirror(host: Mapping[str, str]) -> dict[str, str]:
    listed = host.get("GOPROXY") or go_variables(host).get("GOPROXY", "").strip()
    # A pipe differs from a comma in when Go moves on to the next.
    cleaned = ",".join("|".join(map(public, each.split("|"))) for each in listed.split(","))
    return {"GOPROXY": cleaned} if cleaned else {}
