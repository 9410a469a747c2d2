"""How each kind of bootstrap fetches its dependencies.

No step runs the change's code or a package's, and none starts in the tree, where a file such as `.npmrc` or
`.cargo/config.toml` could name a program to run while the network is open.
"""

import json
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from melra.contract.errors import MelraError
from melra.gate import locks, mirrors
from melra.gate.file import Bootstrap
from melra.sandbox.backend import PRIVATE_HOME

# Where a bootstrap's own folder is while it is made, and where Python's packages are in the checks too.
BENCH = f"{PRIVATE_HOME}/gate/bench"
VENV = f"{PRIVATE_HOME}/gate/venv"
_MAX_MANIFESTS = 5000
# All that is taken from a project's .npmrc: a lock that was made with one of these needs it.
_NPM_SWITCHES = re.compile(r"^[ \t]*(legacy-peer-deps)[ \t]*=[ \t]*true\b", re.MULTILINE)


class Source(Protocol):
    """The tree whose dependencies are wanted."""

    async def read(self, path: str) -> bytes | None: ...

    async def has(self, path: str) -> bool: ...

    async def named(self, *names: str) -> list[str]: ...

    async def moved(self) -> list[str]: ...


class Workshop(Protocol):
    workspace: Path
    # The runner's environment.
    host: Mapping[str, str]

    def put(self, path: str, content: bytes) -> None:
        """A new file on the bench."""

    def read(self, path: str) -> bytes: ...

    def lay(self, path: str) -> None:
        """Keep this folder of the bench's `tree`, if there is one, to lay over the checked tree."""

    async def run(self, *argv: str, cwd: str = ".", online: bool = False, **variables: str) -> str:
        """Gives its output, and raises if it fails."""


@dataclass(frozen=True)
class Recipe:
    hosts: str
    # All of the tree that decides what it makes, by path.
    inputs: dict[str, bytes]
    build: Callable[[Workshop], Awaitable[None]]
    # A command that tells which version of the tool there is.
    version: tuple[str, ...]
    # What it makes, each with where it is shown: a path, or the name of one of the toolchains' caches.
    products: dict[str, str] = field(default_factory=dict)
    # The folders that it lays over the checked tree.
    laid: tuple[str, ...] = ()
    # For the checks.
    environment: dict[str, str] = field(default_factory=dict)


async def _required(source: Source, path: str) -> bytes:
    if (content := await source.read(path)) is None:
        raise MelraError(
            "gate_lock_not_found", f"The tree has no file {path!r}.", "Commit it. A link does not count."
        )
    return content


async def _all_named(source: Source, *names: str) -> dict[str, bytes]:
    if len(paths := await source.named(*names)) > _MAX_MANIFESTS:
        cause = f"The tree has over {_MAX_MANIFESTS:,} files named {' or '.join(names)}."
        raise MelraError("gate_tree_too_large", cause, "The gate takes no more.")
    return {path: await _required(source, path) for path in paths}


def _within(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))


def _put_all(shop: Workshop, inputs: dict[str, bytes]) -> None:
    for path, content in inputs.items():
        shop.put(f"tree/{path}", content)


async def _python(source: Source, declared: Bootstrap) -> Recipe:
    lock, folder = declared.lock, os.path.dirname(declared.lock)
    inputs = {lock: await _required(source, lock)}
    if declared.is_uvs:
        await _required(source, _within(folder, "pyproject.toml"))
        inputs |= await _all_named(source, "pyproject.toml")

    async def exported(shop: Workshop) -> bytes:
        _put_all(shop, inputs)
        flags = ("--frozen", "--no-config", "--no-build", "--all-packages", "--no-emit-local", "--quiet")
        chosen = (
            *(f"--group={each}" for each in declared.groups),
            *(f"--extra={each}" for each in declared.extras),
        )
        await shop.run("uv", "export", *flags, *chosen, "-o", f"{BENCH}/export.txt", cwd=f"tree/{folder}")
        return shop.read("export.txt")

    async def build(shop: Workshop) -> None:
        content = await exported(shop) if declared.is_uvs else inputs[lock]
        pinned = locks.pinned_requirements(lock, locks.text_of(lock, content))
        shop.put("requirements.txt", pinned.encode())
        await shop.run("python3", "-I", "-m", "venv", *(() if pinned else ("--without-pip",)), VENV)
        pip = (f"{VENV}/bin/python", "-I", "-m", "pip", "--disable-pip-version-check", "--no-cache-dir")
        wanted = ("--no-input", "--require-hashes", "--only-binary=:all:", "--no-deps", "-rrequirements.txt")
        if pinned:
            # In two steps, since a wheel can replace a part of pip while it is being installed.
            settings = {"PIP_RETRIES": "3", **mirrors.pip_mirror(shop.host, shop.workspace)}
            await shop.run(*pip, "download", *wanted, "--dest=wheels", cwd=".", online=True, **settings)
            await shop.run(*pip, "install", *wanted, "--no-index", "--find-links=wheels")

    version = ("python3", "-I", "-c", "import sys; print(sys.version, sys.executable)")
    return Recipe("@pypi", inputs, build, version, {"venv": VENV}, environment={"VIRTUAL_ENV": VENV})


def _without_scripts(path: str, content: bytes) -> bytes:
    """Before version 11, npm runs a workspace's `prepare` even when told to run no script."""
    try:
        manifest = dict(json.loads(locks.text_of(path, content)))
    except (ValueError, TypeError, RecursionError):
        raise locks.refusal(path, "is not a JSON object", "Correct it.") from None
    return json.dumps({key: value for key, value in manifest.items() if key != "scripts"}).encode()


async def _npm(source: Source, declared: Bootstrap) -> Recipe:
    lock, folder = declared.lock, os.path.dirname(declared.lock)
    text = locks.text_of(lock, await _required(source, lock))
    packages, inputs = locks.npm_packages(lock, text), {lock: text.encode()}
    for package in packages:
        manifest, modules = (_within(package, name) for name in ("package.json", "node_modules"))
        inputs[manifest] = _without_scripts(manifest, await _required(source, manifest))
        if await source.has(modules):
            fix = f"Remove it with `git rm -r --cached {modules}`, or drop the bootstrap."
            raise locks.refusal(lock, f"would be installed over the tree's own {modules!r}", fix)
    settings = _within(folder, ".npmrc")
    theirs = (await source.read(settings) or b"").decode("utf-8-sig", errors="replace")
    inputs[settings] = "".join(f"{each}=true\n" for each in _NPM_SWITCHES.findall(theirs)).encode()

    async def build(shop: Workshop) -> None:
        _put_all(shop, inputs)
        # npm links a workspace's program only if it finds a file there.
        for package, entry in packages.items():
            programs = entry.get("bin")
            for program in map(str, programs.values()) if isinstance(programs, dict) else ():
                with suppress(OSError, ValueError):
                    shop.put(f"tree/{package}{os.path.normpath(f'/./{program}')}", b"")
        # With no shell and no Git, it can run no script and prepare nothing from a repository.
        inert = ("--ignore-scripts", "--script-shell=false", "--git=false")
        flags = ("--no-audit", "--no-fund", "--fetch-retries=2", "--fetch-retry-mintimeout=250")
        # npm 9.0 to 9.4 would copy a `file:` dependency, which the lock has as a link.
        await shop.run(
            "npm", "ci", "--install-links=false", *inert, *flags, cwd=f"tree/{folder}", online=True
        )
        for each in laid:
            shop.lay(each)

    laid = tuple(_within(package, "node_modules") for package in packages)
    return Recipe("@npm", inputs, build, ("node", "--version"), laid=laid)


async def _cargo(source: Source, declared: Bootstrap) -> Recipe:
    lock = declared.lock
    manifest = _within(os.path.dirname(lock), "Cargo.toml")
    inputs = {lock: await _required(source, lock)} | await _all_named(source, "Cargo.toml")
    await _required(source, manifest)
    locks.require_cargo_checksums(lock, locks.text_of(lock, inputs[lock]))

    async def build(shop: Workshop) -> None:
        # Cargo looks for its settings from where it starts, and not from the manifest.
        await shop.run(
            "cargo", "fetch", "--locked", f"--manifest-path={shop.workspace}/{manifest}", online=True
        )

    products = {"registry": "cargo-registry", "git": "cargo-git"}
    return Recipe("@crates", inputs, build, ("cargo", "--version"), products)


async def _go(source: Source, declared: Bootstrap) -> Recipe:
    folder, name = os.path.split(declared.lock)
    is_workspace = name == "go.work"
    # A module that needs no other has no go.sum.
    await _required(source, _within(folder, name if is_workspace else "go.mod"))
    # A `replace` can lead to any module of the tree.
    inputs = await _all_named(source, "go.mod", "go.sum", "go.work", "go.work.sum")
    # Or a line in go.mod would have another Go fetched and run.
    local = {"GOTOOLCHAIN": "local"}

    async def build(shop: Workshop) -> None:
        _put_all(shop, inputs)
        # go.sum is what is believed. A check refuses a module that it lacks.
        settings = {"GOVCS": "*:off", "GOSUMDB": "off", "GOWORK": "" if is_workspace else "off", **local}
        settings |= mirrors.go_mirror(shop.host)
        await shop.run("go", "mod", "download", "-modcacherw", cwd=f"tree/{folder}", online=True, **settings)

    return Recipe("@go", inputs, build, ("go", "version"), {"modules": "go"}, environment=local)


RECIPES: dict[str, Callable[[Source, Bootstrap], Awaitable[Recipe]]] = {
    "python": _python,
    "npm": _npm,
    "cargo": _cargo,
    "go": _go,
}
