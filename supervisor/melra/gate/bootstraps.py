"""Make each bootstrap's dependencies, or find them made. No check can write this cache."""

import fcntl
import hashlib
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from melra.contract.canonical import digest
from melra.gate.file import Bootstrap, milliseconds
from melra.gate.recipes import BENCH, RECIPES, VENV, Recipe, Source
from melra.gate.results import BootstrapResult
from melra.gate.stage import Ran, Scene, Step
from melra.gate.workshop import Bench
from melra.kernel.layout import Layout
from melra.sandbox.layers import discard
from melra.store.home import home_unwritable

KEPT_DAYS = 14
_CACHE = "dependencies"
# Raised when a recipe comes to make something else of the same inputs.
_FORMAT = 1


class Bootstraps:
    def __init__(
        self,
        layout: Layout,
        repository: Source,
        folder: Path,
        run_step: Callable[[Step], Awaitable[Ran]],
        more_hosts: Sequence[str],
        host: Mapping[str, str],
    ) -> None:
        """`folder` is this run's own, under the stage. `host` is the runner's environment."""
        self._site, self._repository, self._folder = layout.site, repository, folder
        self._stage = layout.site.home / "gate"
        self._run_step, self._more_hosts, self._host = run_step, more_hosts, host
        self._caches = {cache.name: cache.target for cache in layout.site.furnishings.caches}
        # What the checks are given.
        self.scene = Scene(environment={"PATH": layout.toolchains.environment["PATH"]})
        # The folders that its layers hold, by their paths in the tree.
        self.laid: dict[str, Path] = {}

    async def provide(self, declared: Bootstrap, result: BootstrapResult) -> None:
        recipe = await RECIPES[declared.kind](self._repository, declared)
        result.hosts = [*(declared.hosts or [recipe.hosts]), *self._more_hosts]
        try:
            made = await self._made(declared, recipe, result)
        except OSError as error:
            cause = f"The bootstrap {result.name!r} could not use {self._stage} ({error.strerror})."
            raise home_unwritable(cause) from None
        self._give(recipe, made)

    async def _made(self, declared: Bootstrap, recipe: Recipe, result: BootstrapResult) -> Path:
        own = self._folder / f"bootstrap-{result.name}"
        work, kept = own / "bench", own / "kept"
        for folder in (work, *(kept / name for name in ("tree", *recipe.products))):
            folder.mkdir(parents=True)
        writable = {BENCH: self._source(work)}
        writable |= {at: self._source(kept / name) for name, at in self._shown(recipe).items()}
        timeout_ms = milliseconds(declared.timeout)
        step = Step("gate.bootstrap", result.name, (), "", timeout_ms, Scene(writable=writable))
        bench = Bench(self._site.workspace, self._host, work, kept, step, self._run_step, result)

        result.key = self._key(declared, recipe, result.hosts, await bench.run(*recipe.version))
        made = self._stage / _CACHE / f"{declared.kind}-{result.key}"
        with _locked_cache(self._stage), suppress(FileNotFoundError):
            os.utime(made)
            result.cached = True
            return made
        await recipe.build(bench)
        discard(work)
        # Cargo has read the checkout, which may by then have held another lock than the key is of.
        if await self._repository.moved():
            return kept
        with _locked_cache(self._stage):
            # Another run may have made the same meanwhile.
            if not made.is_dir():
                kept.rename(made)
            os.utime(made)
        return made

    def _key(self, declared: Bootstrap, recipe: Recipe, hosts: list[str], version: str) -> str:
        inputs = {
            os.fsencode(path).hex(): hashlib.sha256(each).hexdigest() for path, each in recipe.inputs.items()
        }
        # Cargo files a crate under the address of the mirror that it came from.
        files = self._site.furnishings.files.items() if declared.kind == "cargo" else ()
        mirrors = [content.hex() for path, content in files if path.endswith("/config.toml")]
        chosen = [declared.kind, declared.lock, declared.groups, declared.extras, sorted(hosts)]
        return digest([_FORMAT, chosen, inputs, mirrors, version, os.uname().machine])

    def _shown(self, recipe: Recipe) -> dict[str, str]:
        """A tool that is not installed has no cache, and its first step says so."""
        places = {VENV: VENV, **self._caches}
        return {name: places[where] for name, where in recipe.products.items() if where in places}

    def _give(self, recipe: Recipe, made: Path) -> None:
        scene = self.scene
        # An overlay takes no folder twice.
        for name, at in self._shown(recipe).items():
            scene.overlays[at] = [*dict.fromkeys([*scene.overlays.get(at, ()), self._source(made / name)])]
        if recipe.laid:
            scene.layers = [*dict.fromkeys([*scene.layers, self._source(made / "tree")])]
        for folder in recipe.laid:
            if (made / "tree" / folder).is_dir():
                self.laid[folder] = made / "tree" / folder
            if os.path.lexists(made / "tree" / folder / ".bin") and ":" not in folder:
                # Last, so that a lock cannot bring its own `node` or `sh`.
                scene.environment["PATH"] += f":{self._site.workspace / folder}/.bin"
        if VENV in recipe.products.values():
            scene.environment["PATH"] = f"{VENV}/bin:{scene.environment['PATH']}"
        scene.environment |= recipe.environment

    def _source(self, folder: Path) -> str:
        return str(folder.relative_to(self._stage))


@contextmanager
def _locked_cache(stage: Path) -> Iterator[None]:
    """Held for a few renames at most, so that no entry is dropped as another run takes it up."""
    (stage / _CACHE).mkdir(0o700, exist_ok=True)
    fd = os.open(stage / _CACHE, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


def drop_unused(stage: Path, scratch: Path) -> None:
    """Each is moved away first, so that no run finds half of one."""
    with suppress(OSError), _locked_cache(stage):
        for made in list((stage / _CACHE).iterdir()):
            if time.time() - made.lstat().st_mtime > KEPT_DAYS * 86_400:
                made.rename(scratch / made.name)
