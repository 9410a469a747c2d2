"""Make each bootstrap's dependencies, or find them made. No check can write this cache."""

import hashlib
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from melra.contract.canonical import digest
from melra.contract.errors import MelraError
from melra.gate.file import Bootstrap, milliseconds
from melra.gate.recipes import BENCH, RECIPES, VENV, Recipe
from melra.gate.repository import Repository
from melra.gate.results import BootstrapResult, reason_of
from melra.gate.stage import Ran, Scene, Step
from melra.kernel.layout import Layout
from melra.sandbox.layers import discard
from melra_executors.failure import printable

KEPT_DAYS = 14
_CACHE = "dependencies"
_MAX_OUTPUT_CHARS = 1_000_000


@dataclass
class _Workshop:
    workspace: str
    folder: Path
    step: Step
    hosts: Sequence[str]
    run_step: Callable[[Step], Awaitable[Ran]]
    result: BootstrapResult
    began: float = field(default_factory=time.monotonic)

    def put(self, path: str, content: bytes) -> None:
        target = self.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(content)

    async def run(self, *argv: str, cwd: str = ".", online: bool = False, **variables: str) -> str:
        left = self.step.timeout_ms - round((time.monotonic() - self.began) * 1000)
        scene = Scene(writable=self.step.scene.writable, environment=variables)
        ran = await self.run_step(
            self.step._replace(
                argv=argv,
                cwd=f"{BENCH}/{cwd}",
                timeout_ms=max(100, left),
                scene=scene,
                hosts=self.hosts if online else (),
            )
        )
        self.result.steps.append(ran)
        if not ran.passed or ran.output["truncated"]:
            refused = [
                each["host"] for each in (ran.executed.receipt or {}).get("network", {}).get("refused", ())
            ]
            fix = f"It was refused {', '.join(refused[:3])}: name that in its `hosts`, or pass --host."
            cause = f"The bootstrap {self.step.name!r} failed: {reason_of(ran)[1]}"
            raise MelraError("gate_bootstrap_failed", cause, fix if refused else "Its output says why.")
        return str(ran.output["stdout"])


class Bootstraps:
    def __init__(
        self,
        layout: Layout,
        repository: Repository,
        folder: Path,
        run_step: Callable[[Step], Awaitable[Ran]],
        more_hosts: Sequence[str],
    ) -> None:
        """`folder` is this run's own, under the stage."""
        self._site, self._repository, self._folder = layout.site, repository, folder
        self._stage = layout.site.home / "gate"
        self._run_step, self._more_hosts = run_step, more_hosts
        self._caches = {cache.name: cache.target for cache in layout.site.furnishings.caches}
        # What the checks are given.
        self.scene = Scene(environment={"PATH": layout.toolchains.environment["PATH"]})

    async def provide(self, declared: Bootstrap, result: BootstrapResult) -> None:
        recipe = await RECIPES[declared.kind](self._repository, declared.lock)
        result.hosts = [*(declared.hosts or [recipe.hosts]), *self._more_hosts]
        shown = {name: self._shown_at(where, declared) for name, where in recipe.products.items()}
        bench = self._folder / f"bootstrap-{result.name}"
        for folder in (bench, *(bench / name for name in shown)):
            folder.mkdir()
        writable = {BENCH: self._source(bench)} | {
            at: self._source(bench / name) for name, at in shown.items()
        }
        timeout_ms = milliseconds(declared.timeout)
        step = Step("gate.bootstrap", result.name, (), "", timeout_ms, Scene(writable=writable))
        step = step._replace(max_output_chars=_MAX_OUTPUT_CHARS)
        shop = _Workshop(str(self._site.workspace), bench, step, result.hosts, self._run_step, result)

        inputs = {
            printable(path): hashlib.sha256(content).hexdigest() for path, content in recipe.inputs.items()
        }
        version = await shop.run(*recipe.version) if recipe.version else ""
        result.key = digest(
            [declared.kind, declared.lock, inputs, sorted(result.hosts), version, os.uname().machine]
        )
        made = self._stage / _CACHE / f"{declared.kind}-{result.key}"
        result.cached = made.is_dir()
        if not result.cached:
            await recipe.build(shop)
            discard(bench / "wheels")
            made.parent.mkdir(exist_ok=True)
            # Another run may have made the same meanwhile.
            with suppress(OSError):
                bench.rename(made)
        os.utime(made)
        self._give(declared, recipe, made, shown)

    def _shown_at(self, where: str, declared: Bootstrap) -> str:
        if not (at := where if where.startswith("/") else self._caches.get(where)):
            raise MelraError(
                f"terminal_command_not_found:{declared.kind}",
                f"There is no {declared.kind} on PATH.",
                "Install it.",
            )
        return at

    def _give(self, declared: Bootstrap, recipe: Recipe, made: Path, shown: dict[str, str]) -> None:
        scene = self.scene
        for name, at in shown.items():
            scene.overlays.setdefault(at, []).append(self._source(made / name))
        if recipe.is_layer:
            scene.layers.append(self._source(made / "tree"))
            # Last, so that a change cannot put its own `node` there.
            programs = self._site.workspace / os.path.dirname(declared.lock) / "node_modules/.bin"
            scene.environment["PATH"] += f":{programs}"
        if VENV in shown.values():
            scene.environment |= {"PATH": f"{VENV}/bin:{scene.environment['PATH']}", "VIRTUAL_ENV": VENV}

    def _source(self, folder: Path) -> str:
        return str(folder.relative_to(self._stage))


def drop_unused(stage: Path, scratch: Path) -> None:
    """Each is moved away first, so that no run finds half of one."""
    with suppress(OSError):
        for made in list((stage / _CACHE).iterdir()):
            if time.time() - made.lstat().st_mtime > KEPT_DAYS * 86_400:
                made.rename(scratch / made.name)
