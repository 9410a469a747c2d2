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

from melra.contract.canonical import JsonObject
from melra.toolchains.layouts import located
from melra_executors import gitconfig
from melra_executors.patterns import Patterns

_MAX_BYTES = 1 << 20
_MAX_INCLUDE_DEPTH = 10
_GIT_KEYS = re.compile(
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|quotepath)"
    r"|pull\.(rebase|ff)|merge\.conflictstyle|filter\.lfs\.(clean|smudge|process|required)"
)
_COMPARING_GIT_KEYS = re.compile(
    _GIT_KEYS.pattern + r"|core\.(filemode|symlinks|ignorecase|bigfilethreshold|(loose)?compression)"
    r"|status\.rename(s|limit)|diff\.(?!orderfile).+|color\.(ui|diff)|filter\.[^.]+\.\w+"
)
# Git would do this in the background, where it dies with the sandbox.
_GIT_FIXED = {"gc.auto": "0", "maintenance.auto": "false"}
_CARGO_KEYS = re.compile(
    r"source\..+\.(replace-with|registry)|registries\..+\.(index|protocol)|profile\..+|alias\..+"
    r"|build\.(jobs|rustflags|target|incremental)|target\..+\.(linker|rustflags)"
)
_NPM_SETTING = re.compile(r"""^[ \t]*([^\s=]+)[ \t]*=[ \t]*["']?([^\s"']+)""", re.MULTILINE)
# Besides the registries, what changes the tree that an install makes, or what it may run.
_NPM_KEYS = re.compile(r"(@[\w.-]+:)?registry|legacy-peer-deps|save-exact|save-prefix|ignore-scripts")
_GO_SETTING = re.compile(r"^(GO[A-Z]+|CGO_ENABLED)=(.*)", re.MULTILINE)
_UV_KEYS = ("index-url", "extra-index-url", "index-strategy", "python-preference", "exclude-newer")
_UV_INDEX_KEYS = ("name", "url", "default", "explicit")
_MAVEN_PATHS = re.compile(
    r"/mirrors(/mirror(/(id|url|mirrorOf|blocked))?)?|/activeProfiles(/activeProfile)?"
    r"|/profiles(/profile(/id|/activation(/activeByDefault)?"
    r"|/(r|pluginR)epositories(/\w+(/id|/url|/(releases|snapshots)(/enabled)?)?)?)?)?"
)
# A password may hold a `/` that nobody escaped. It then shows as a port that is no number.
_USER_INFO = re.compile(r"(?<=://)(?:[^/]*|[^/:\[]*:(?![0-9]*/)[^\s@]*)@|\?.*")


def _read(path: Path | None) -> bytes:
    with suppress(OSError):
        if path and path.is_file() and path.stat().st_size <= _MAX_BYTES:
            return path.read_bytes()
    return b""


def read_text(path: Path | None) -> str:
    return _read(path).decode("utf-8-sig", errors="replace").replace("\0", "")


def git_files(host: Mapping[str, str], git_folder: Path) -> dict[str, bytes]:
    """By their paths in the private home."""
    return _git_files(host, _users_git_settings(host, git_folder), _GIT_KEYS, {"ignore": "excludesfile"})


def comparing_git_files(host: Mapping[str, str], git_folder: Path, common: Path) -> dict[str, bytes]:
    """The same, with all that makes `git status` and `git diff` print what they print for the user."""
    # The repository's own settings can name files that no sandbox shows.
    own = dict(_git_settings(host, common / "config", git_folder, 0))
    named = {"ignore": "excludesfile", "attributes": "attributesfile"}
    return _git_files(host, _users_git_settings(host, git_folder) | own, _COMPARING_GIT_KEYS, named)


def _users_git_settings(host: Mapping[str, str], git_folder: Path) -> dict[str, str]:
    xdg = located(host, "$XDG_CONFIG_HOME/git", "~/.config/git")
    sources = [located(host, "$GIT_CONFIG_GLOBAL")]
    if sources == [None]:
        sources = [xdg and xdg / "config", located(host, "~/.gitconfig")]
    if host.get("GIT_CONFIG_NOSYSTEM", "").lower() in gitconfig.OFF:
        sources.insert(0, located(host, "$GIT_CONFIG_SYSTEM", "/etc/gitconfig"))
    return {key: value for path in sources for key, value in _git_settings(host, path, git_folder, 0)}


def _git_files(
    host: Mapping[str, str], found: dict[str, str], keys: re.Pattern[str], named: dict[str, str]
) -> dict[str, bytes]:
    kept = {key: value for key, value in found.items() if keys.fullmatch(key)} | _GIT_FIXED
    files = {".gitconfig": os.fsencode("".join(_git_line(key, value) for key, value in kept.items()))}
    xdg = located(host, "$XDG_CONFIG_HOME/git", "~/.config/git")
    for name, key in named.items():
        spelt = found.get(f"core.{key}")
        if content := _read(located(host, spelt) if spelt else xdg and xdg / name):
            files[f".config/git/{name}"] = content
    return files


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
    inner = re.sub(r'["\\]', r"\\\g<0>", ".".join(subsection))
    header = f'{section} "{inner}"' if subsection else section
    return f'[{header}]\n\t{name} = "{escaped}"\n'


def cargo_config(cargo_home: Path) -> bytes:
    """Cargo finds its cache by the registry's address, and rebuilds when its flags differ."""
    with suppress(ValueError):
        data = _read(cargo_home / "config") or _read(cargo_home / "config.toml")
        lines = (
            f"{'.'.join(map(_as_toml, key))} = {_as_toml(value)}\n"
            for key, value in _flattened(tomllib.loads(data.decode("utf-8-sig")))
            # An alias can spell out `publish --token`.
            if _CARGO_KEYS.fullmatch(".".join(key)) and "--token" not in str(value)
        )
        return "".join(lines).encode()
    return b""


def _as_toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(public(value) if isinstance(value, str) else value, ensure_ascii=False, default=str)


def _flattened(
    table: Mapping[str, object], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], object]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*above, name))
        else:
            yield (*above, name), value


def uv_config(host: Mapping[str, str]) -> bytes:
    """uv finds its cache by the index's address, and rewrites a lock file that names another."""
    theirs: JsonObject = {}
    with suppress(ValueError):
        path = located(host, "$UV_CONFIG_FILE", "$XDG_CONFIG_HOME/uv/uv.toml", "~/.config/uv/uv.toml")
        theirs = tomllib.loads(_read(path).decode("utf-8-sig"))
    listed = theirs.get("index")
    indexes = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    if url := host.get("UV_DEFAULT_INDEX") or host.get("UV_INDEX_URL"):
        indexes.insert(0, {"url": url, "default": True})
    tables = [("", theirs, _UV_KEYS), *(("[[index]]\n", index, _UV_INDEX_KEYS) for index in indexes)]
    return "".join(
        header + "".join(f"{key} = {_as_toml(table[key])}\n" for key in keys if key in table)
        for header, table, keys in tables
    ).encode(errors="replace")


def go_variables(host: Mapping[str, str]) -> dict[str, str]:
    """What `go env -w` has stored."""
    path = located(host, "$GOENV", "$XDG_CONFIG_HOME/go/env", "~/.config/go/env")
    return dict(_GO_SETTING.findall(read_text(path)))


def npm_variables(host: Mapping[str, str]) -> dict[str, str]:
    cache = located(host, _npm_settings(host).get("cache", ""))
    return {"npm_config_cache": str(cache)} if cache else {}


def _npm_settings(host: Mapping[str, str]) -> dict[str, str]:
    path = located(host, "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig", "~/.npmrc")
    prefix = "npm_config_"
    # As npm reads them: `_` stands for `-`, and an empty one sets nothing.
    variables = {
        name.lower().removeprefix(prefix).replace("_", "-"): value
        for name, value in host.items()
        if name.lower().startswith(prefix) and value
    }
    return dict(_NPM_SETTING.findall(read_text(path))) | variables


def npm_config(host: Mapping[str, str]) -> bytes:
    found = _npm_settings(host).items()
    kept = "".join(f"{key}={public(value)}\n" for key, value in found if _NPM_KEYS.fullmatch(key))
    # With no network, npm would try again for over a minute before saying so.
    return os.fsencode(f"{kept}fetch-retries=0\naudit=false\nupdate-notifier=false\n")


def maven_settings(host: Mapping[str, str]) -> bytes:
    """Offline, Maven uses an artifact only if it came from a repository or mirror that it still knows."""
    settings = ElementTree.Element("settings")
    for spelling in ("~/.m2/settings.xml", "/etc/maven/settings.xml"):
        with suppress(ElementTree.ParseError, ValueError, LookupError):
            _copy_maven(ElementTree.fromstring(_read(located(host, spelling))), settings, "")
    return bytes(ElementTree.tostring(settings)) if len(settings) else b""


def _copy_maven(source: ElementTree.Element, copy: ElementTree.Element, path: str) -> None:
    for child in source:
        name = child.tag.rpartition("}")[2]
        if _MAVEN_PATHS.fullmatch(f"{path}/{name}"):
            # Maven refuses a second list of one kind, so the user's and the system's are joined.
            made = None if path else copy.find(name)
            made = ElementTree.SubElement(copy, name) if made is None else made
            made.text = public((child.text or "").strip())
            _copy_maven(child, made, f"{path}/{name}")


def asdf_versions(host: Mapping[str, str]) -> bytes:
    return _read(located(host, "~/.tool-versions"))


def public(text: str) -> str:
    return _USER_INFO.sub("", text) if "://" in text else text


# A program, a file of its in the private home, and what to put there.
FILES = (
    ("npm", ".npmrc", npm_config),
    ("uv", ".config/uv/uv.toml", uv_config),
    ("mvn", ".m2/settings.xml", maven_settings),
    ("asdf", ".tool-versions", asdf_versions),
)
