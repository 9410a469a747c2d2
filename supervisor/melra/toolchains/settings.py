"""The user's settings that tools need inside, written afresh from a short list of keys.

The files themselves are never shown, because they hold tokens too.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from melra.toolchains.layouts import located
from melra_executors import gitconfig
from melra_executors.patterns import Patterns

_MAX_BYTES = 1 << 20
_MAX_INCLUDE_DEPTH = 10
_GIT_KEYS = re.compile(
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|quotepath)"
    r"|pull\.(rebase|ff)|merge\.conflictstyle|filter\.lfs\.(clean|smudge|process|required)"
)
# Git would do this in the background, where it dies with the sandbox.
_GIT_FIXED = {"gc.auto": "0", "maintenance.auto": "false"}
_CARGO_KEYS = re.compile(
    r"source\..+\.(replace-with|registry)|registries\..+\.(index|protocol)|profile\..+|alias\..+"
    r"|build\.(jobs|rustflags|target|incremental)|target\..+\.(linker|rustflags)"
)
_NPM_KEY = re.compile(r"^[ \t]*((?:@[\w.-]+:)?registry)[ \t]*=[ \t]*(\S+)", re.MULTILINE)
_USER_INFO = re.compile(r"(?<=://)[^/]*@|\?.*")


def _read(path: Path | None) -> bytes:
    with suppress(OSError):
        if path and path.is_file() and path.stat().st_size <= _MAX_BYTES:
            return path.read_bytes()
    return b""


def git_files(host: Mapping[str, str], git_folder: Path) -> dict[str, bytes]:
    """By their paths in the private home."""
    xdg = located(host, "$XDG_CONFIG_HOME/git", "~/.config/git")
    sources = [located(host, "$GIT_CONFIG_GLOBAL")]
    if sources == [None]:
        sources = [xdg and xdg / "config", located(host, "~/.gitconfig")]
    found = {key: value for path in sources for key, value in _git_settings(host, path, git_folder, 0)}
    kept = {key: value for key, value in found.items() if _GIT_KEYS.fullmatch(key)} | _GIT_FIXED
    text = "".join(_git_line(key, value) for key, value in kept.items())
    named = found.get("core.excludesfile")
    ignores = _read(located(host, named) if named else xdg and xdg / "ignore")
    files = {".gitconfig": os.fsencode(text)}
    return files | ({".config/git/ignore": ignores} if ignores else {})


def _git_settings(
    host: Mapping[str, str], path: Path | None, git_folder: Path, depth: int
) -> Iterator[tuple[str, str]]:
    if path is None or depth > _MAX_INCLUDE_DEPTH:
        return
    for key, value in gitconfig.settings(_read(path)) or ():
        condition = re.fullmatch(r"includeif\.gitdir(/i)?:(.+)\.path", key)
        if key == "include.path" or (condition and _is_in(host, condition, path.parent, git_folder)):
            included = located(host, value) if value.startswith("~/") else path.parent / value
            yield from _git_settings(host, included, git_folder, depth + 1)
        else:
            yield key, value


def _is_in(host: Mapping[str, str], condition: re.Match[str], beside: Path, git_folder: Path) -> bool:
    pattern = condition[2] + ("**" if condition[2].endswith("/") else "")
    if pattern.startswith(("~/", "./")):
        pattern = os.path.realpath(host.get("HOME", "/") if pattern[0] == "~" else beside) + pattern[1:]
    elif not pattern.startswith("/"):
        pattern = f"**/{pattern}"
    return bool(Patterns([pattern], ignore_case=bool(condition[1])).verdict(str(git_folder)[1:], folder=True))


def _git_line(key: str, value: str) -> str:
    section, *subsection, name = key.split(".")
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    header = " ".join([section, *(f'"{each}"' for each in subsection)])
    return f'[{header}]\n\t{name} = "{escaped}"\n'


def cargo_config(cargo_home: Path) -> bytes:
    """Cargo finds its cache by the registry's address, and rebuilds when its flags differ."""
    with suppress(ValueError):
        data = _read(cargo_home / "config") or _read(cargo_home / "config.toml")
        lines = (
            f"{'.'.join(map(_as_toml, key))} = {_as_toml(value)}\n"
            for key, value in _flattened(tomllib.loads(data.decode("utf-8-sig")))
            if _CARGO_KEYS.fullmatch(".".join(key))
        )
        return "".join(lines).encode()
    return b""


def _as_toml(value: object) -> str:
    return json.dumps(_public(value) if isinstance(value, str) else value, ensure_ascii=False, default=str)


def _flattened(
    table: Mapping[str, object], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], object]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*above, name))
        else:
            yield (*above, name), value


def npm_config(host: Mapping[str, str]) -> bytes:
    text = _read(located(host, "$NPM_CONFIG_USERCONFIG", "~/.npmrc")).decode("utf-8-sig", errors="replace")
    registries = "".join(f"{key}={_public(url)}\n" for key, url in _NPM_KEY.findall(text))
    # With no network, npm would try again for over a minute before saying so.
    return f"{registries}fetch-retries=0\naudit=false\nupdate-notifier=false\n".encode()


def maven_settings(host: Mapping[str, str]) -> bytes:
    """Offline, Maven uses an artifact only if it came from a repository or mirror that it still knows."""
    settings = ElementTree.Element("settings")
    mirrors = ElementTree.SubElement(settings, "mirrors")
    with suppress(ElementTree.ParseError, ValueError):
        source = ElementTree.fromstring(_read(located(host, "~/.m2/settings.xml")))
        for mirror in source.iterfind("{*}mirrors/{*}mirror"):
            copy = ElementTree.SubElement(mirrors, "mirror")
            for name in ("id", "url", "mirrorOf"):
                ElementTree.SubElement(copy, name).text = _public(mirror.findtext(f"{{*}}{name}", "").strip())
    return bytes(ElementTree.tostring(settings)) if len(mirrors) else b""


def _public(text: str) -> str:
    return _USER_INFO.sub("", text) if "://" in text else text
