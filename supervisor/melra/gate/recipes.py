"""How each kind of bootstrap fetches its dependencies.

No step runs the change's code or a package's, and none starts in the tree, where a file such as `.npmrc` or
`.cargo/config.toml` could name a program to run while the network is open.
"""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from melra.contract.errors import MelraError
from melra.gate import locks
from melra.gate.repository import Repository
from melra.sandbox.backend import PRIVATE_HOME

# Where a bootstrap's own folder is, while it is made and in the checks.
BENCH = f"{PRIVATE_HOME}/gate/bench"
VENV = f"{PRIVATE_HOME}/gate/venv"


class Workshop(Protocol):
    workspace: str

    def put(self, path: str, content: bytes) -> None:
        """A new file on the bench."""

    async def run(self, *argv: str, cwd: str = ".", online: bool = False, **variables: str) -> str:
        """Gives its output, and raises if it fails."""


@dataclass(frozen=True)
class Recipe:
    hosts: str
    # All that decides what it makes, by path.
    inputs: dict[str, bytes]
    build: Callable[[Workshop], Awaitable[None]]
    # What it makes, each with where it is shown: a path, or the name of one of the toolchains' caches.
    products: dict[str, str] = field(default_factory=dict)
    # Whether the bench's `tree` is laid over the checked one.
    is_layer: bool = False
    # A command whose output is among its inputs.
    version: tuple[str, ...] = ()


async def _required(repository: Repository, path: str) -> bytes:
    if (content := await repository.read(path)) is None:
        raise MelraError(
            "gate_lock_not_found", f"The tree has no file {path!r}.", "Commit it. A link does not count."
        )
    return content


def _beside(lock: str, name: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(lock), name))


def _put_all(shop: Workshop, inputs: dict[str, bytes]) -> None:
    for path, content in inputs.items():
        shop.put(f"tree/{path}", content)


async def _python(repository: Repository, lock: str) -> Recipe:
    inputs = {lock: await _required(repository, lock)}
    if is_uvs := os.path.basename(lock) == "uv.lock":
        await _required(repository, _beside(lock, "pyproject.toml"))
        inputs |= {
            path: await _required(repository, path) for path in await repository.named("pyproject.toml")
        }
    else:
        locks.pinned_requirements(lock, locks.text_of(lock, inputs[lock]))

    async def build(shop: Workshop) -> None:
        text = locks.text_of(lock, inputs[lock])
        if is_uvs:
            _put_all(shop, inputs)
            flags = (
                "--frozen",
                "--no-config",
                "--all-packages",
                "--no-emit-local",
                "--no-annotate",
                "--no-header",
            )
            text = await shop.run("uv", "export", *flags, cwd=f"tree/{os.path.dirname(lock)}")
        shop.put("requirements.txt", (pinned := locks.pinned_requirements(lock, text)).encode())
        await shop.run("python3", "-I", "-m", "venv", VENV)
        pip = (
            f"{VENV}/bin/python",
            "-I",
            "-m",
            "pip",
            "--disable-pip-version-check",
            "--no-cache-dir",
            "--no-input",
        )
        wanted = ("--require-hashes", "--only-binary=:all:", "--no-deps", "-r", "requirements.txt")
        if pinned:
            # In two steps, since a wheel can replace a part of pip while it is being installed.
            await shop.run(*pip, "download", *wanted, "--dest=wheels", online=True)
            await shop.run(*pip, "install", *wanted, "--no-index", "--find-links=wheels")

    return Recipe(
        "@pypi",
        inputs,
        build,
        {"venv": VENV},
        version=("python3", "-I", "-c", "import sys; print(sys.version, sys.base_prefix)"),
    )


async def _npm(repository: Repository, lock: str) -> Recipe:
    inputs = {lock: await _required(repository, lock)}
    folders = locks.npm_workspaces(lock, locks.text_of(lock, inputs[lock]))
    for folder in (".", *folders):
        path = _beside(lock, f"{folder}/package.json")
        inputs[path] = await _required(repository, path)

    async def build(shop: Workshop) -> None:
        _put_all(shop, inputs)
        # With no Git to run, nothing can be prepared from a repository.
        flags = ("--ignore-scripts", "--git=false", "--no-audit", "--no-fund", "--no-update-notifier")
        await shop.run("npm", "ci", *flags, cwd=f"tree/{os.path.dirname(lock)}", online=True)

    return Recipe("@npm", inputs, build, is_layer=True)


async def _cargo(repository: Repository, lock: str) -> Recipe:
    inputs = {lock: await _required(repository, lock)}
    locks.require_cargo_checksums(lock, locks.text_of(lock, inputs[lock]))

    async def build(shop: Workshop) -> None:
        manifest = f"{shop.workspace}/{_beside(lock, 'Cargo.toml')}"
        await shop.run("cargo", "fetch", "--locked", "--manifest-path", manifest, online=True)

    return Recipe("@crates", inputs, build, {"registry": "cargo-registry", "git": "cargo-git"})


async def _go(repository: Repository, lock: str) -> Recipe:
    await _required(repository, _beside(lock, "go.mod"))
    # A `replace` can lead to any module of the tree.
    inputs = {path: await _required(repository, path) for path in await repository.named("go.mod", "go.sum")}

    async def build(shop: Workshop) -> None:
        _put_all(shop, inputs)
        settings = {"GOVCS": "*:off", "GOTOOLCHAIN": "local", "GOWORK": "off", "GOSUMDB": "off"}
        folder = f"tree/{os.path.dirname(lock)}"
        await shop.run("go", "mod", "download", "-modcacherw", cwd=folder, online=True, **settings)

    return Recipe("@go", inputs, build, {"modules": "go"})


RECIPES: dict[str, Callable[[Repository, str], Awaitable[Recipe]]] = {
    "python": _python,
    "npm": _npm,
    "cargo": _cargo,
    "go": _go,
}
