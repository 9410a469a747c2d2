"""Give a worktree its own copies of what the base's bootstraps make, for commands that have no network."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.gate import reports
from melra.gate.beginning import Begun, Order, begin
from melra.gate.bootstraps import Bootstraps, drop_unused
from melra.gate.file import NAME, parse_gate_file
from melra.gate.recipes import VENV
from melra.gate.results import BootstrapResult
from melra.gate.setting import gate_settings
from melra.gate.stage import Stage
from melra.kernel.startup import open_kernel
from melra.mesh.checkouts import Checkout, Done
from melra.mesh.worktrees import linked_worktree
from melra.store.home import make_workspace_folder

_TAIL_CHARS = 1000


async def provide(environment: Mapping[str, str], worktree: Path, base: str) -> list[JsonObject]:
    """The gate file is the base's, and the locks are HEAD's. Dependencies that are there are replaced."""
    checkout = linked_worktree(environment, str(worktree))
    async with checkout.opened() as opened:
        content = (await opened.file(NAME, base)).content
    if content is None or not parse_gate_file(content, f"the base's {NAME}").bootstraps:
        return []
    async with begin(gate_settings(checkout.settings), Order(base)) as begun:
        bootstraps, results = await _bootstrap(begun)
        await _stock(checkout, begun, bootstraps)
    return [{"name": each.name, "kind": each.kind, "cached": each.cached} for each in results]


async def _bootstrap(begun: Begun) -> tuple[Bootstraps, list[BootstrapResult]]:
    settings, stage_folder = begun.settings, begun.settings.home / "gate"
    drop_unused(stage_folder, begun.folder)
    stage, results = Stage(str(begun.patch.relative_to(stage_folder))), []
    async with open_kernel(settings, layout=begun.layout, kinds=[stage.handler]) as kernel:
        await begun.status()
        stage.tree = (await begun.laid()).checked_tree
        run_step = partial(stage.run, kernel)
        bootstraps = Bootstraps(
            begun.layout, begun.repository, begun.folder, run_step, (), settings.environment
        )
        for name, declared in begun.gate.bootstraps.items():
            results.append(result := BootstrapResult(name, declared.kind, declared.lock))
            try:
                await bootstraps.provide(declared, result)
            except MelraError as error:
                result.error = error
                said = (step := reports.failed_step(result)) and reports.tail(step)[-_TAIL_CHARS:]
                raise MelraError(error.code, error.cause, f"{error.fix}\n{said or ''}".strip()) from None
    return bootstraps, results


async def _stock(checkout: Checkout, begun: Begun, bootstraps: Bootstraps) -> None:
    site, stage_folder, scene = begun.layout.site, begun.settings.home / "gate", bootstraps.scene
    folders, venv = [(str(source), path) for path, source in bootstraps.laid.items()], None
    for declared in begun.gate.bootstraps.values():
        if declared.kind == "python":
            # uv looks for it beside the lock.
            venv = os.path.join(os.path.dirname(declared.lock) if declared.is_uvs else "", ".venv")
            folders.append((str(stage_folder / scene.overlays[VENV][0]), venv))
    caches = [
        (str(stage_folder / source), str(site.caches / cache.name))
        for cache in site.furnishings.caches
        for source in scene.overlays.get(cache.target, ())
    ]
    make_workspace_folder(site.caches.parent)
    site.caches.mkdir(0o700, exist_ok=True)
    request = {"type": "stock", "folders": folders, "caches": caches, "venv": venv, "venvWasAt": VENV}
    sources = [Path(source) for source, _ in (*folders, *caches)]
    await checkout.ask(request, Done, writable=[checkout.top, site.caches], readable=sources)
